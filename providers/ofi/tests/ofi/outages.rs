//! Leases, when messages fail to arrive or their sends never end.

use std::time::{Duration, Instant};

use hmem_provider_api::{
    Abilities, Direction, EventKind, Instance, Link, Memory, Services as _, Span, Status, Transfer,
};
use hmem_suite::*;

use crate::demanding::{Services, as_provider, open, poll};

const LEN: usize = 3 * MIB;

/// A write whose lease is granted, though the writer has yet to hear so.
struct Granted {
    writer: (Instance, Link),
    owner: (Instance, Link),
    registration: u64,
    // After the instances, which use them until they are dropped.
    source: Vec<u8>,
    target: Vec<u8>,
}

impl Granted {
    fn new() -> Self {
        let (mut source, mut target) = (pattern(1, LEN), vec![BLANK; LEN]);
        let (mut writer, mut owner) = (open(), open());
        let (near, mut far) = (writer.connect(owner.address()).unwrap(), None);
        while poll(&mut writer).is_none_or(|event| event.kind != EventKind::CONNECTED) {
            far = poll(&mut owner).map(|accepted| accepted.link).or(far);
        }
        let far = far.unwrap();
        writer.admit(near);
        owner.admit(far);
        let register = |instance: &mut Instance, bytes: &mut [u8]| {
            let memory = Memory::host(bytes.as_mut_ptr() as u64, LEN as u64, Memory::REMOTE_WRITE);
            // SAFETY: the instances are dropped before the vectors.
            unsafe { instance.register(&memory) }.unwrap()
        };
        let (ours, theirs) =
            (register(&mut writer, &mut source), register(&mut owner, &mut target));
        let (key, whole) = (theirs.key.as_bytes(), [Span { local: 0, remote: 0, len: LEN as u64 }]);
        writer.transfer(&Transfer::new(near, Direction::WRITE, ours.id, key, &whole, 1)).unwrap();
        for_a_while(|| _ = poll(&mut owner));
        assert_eq!(owner.deregister(theirs.id).unwrap_err().status, Status::AGAIN);
        Self {
            writer: (writer, near),
            owner: (owner, far),
            registration: theirs.id,
            source,
            target,
        }
    }

    /// Polls the owner, and says whether it has its memory back.
    fn is_given_back(&mut self) -> bool {
        poll(&mut self.owner.0);
        self.owner.0.deregister(self.registration).is_ok()
    }

    /// `ofi_rxm` leaves a message that is longer than its buffers for the receiver to fetch. If
    /// that dies first, the send never ends.
    fn send_longest_frames(&mut self, count: usize) {
        let frame = vec![0; Abilities::MIN_FRAME as usize];
        for _ in 0..count {
            // SAFETY: the frame is a slice.
            unsafe { self.owner.0.send(self.owner.1, &[frame[..].into()]) }.unwrap();
        }
    }

    /// The writer's endpoint closes without a word, as if its process were killed.
    fn kill_writer(&mut self) {
        close_unheard(&mut self.writer);
        self.writer.0 = open();
    }
}

fn for_a_while(mut step: impl FnMut()) {
    let started = Instant::now();
    for _ in (0..).take_while(|&steps| steps < 100 || started.elapsed().as_millis() < 100) {
        step();
    }
}

fn close_unheard((instance, link): &mut (Instance, Link)) {
    let outage = std::env::var("DEMANDING_OUTAGE").unwrap();
    std::fs::write(&outage, "").unwrap();
    instance.close(*link);
    std::fs::remove_file(&outage).unwrap();
}

fn run(body: impl Fn(Granted)) {
    let Some(job) = as_provider("cxi") else { return };
    let job = job.env("FI_OFI_RXM_BUFFER_SIZE", "4096");
    job.env("DEMANDING_CACHE", "1").solo(|| body(Granted::new()));
}

#[test]
fn a_lease_comes_back_from_a_peer_whose_goodbye_was_lost() {
    run(|mut granted| {
        close_unheard(&mut granted.writer);
        granted.owner.0.close(granted.owner.1);
        eventually("the lease has come back", || {
            poll(&mut granted.writer.0);
            granted.is_given_back()
        });
    });
}

#[test]
fn a_lease_comes_back_though_messages_vanished_both_ways_and_its_holder_knows_of_no_end() {
    run(|mut granted| {
        let loss = std::env::var("DEMANDING_LOSS").unwrap();
        std::fs::write(&loss, "").unwrap();
        for_a_while(|| _ = (poll(&mut granted.writer.0), poll(&mut granted.owner.0)));
        granted.owner.0.close(granted.owner.1);
        std::fs::remove_file(&loss).unwrap();
        eventually("the lease has come back", || {
            poll(&mut granted.writer.0);
            granted.is_given_back()
        });
    });
}

#[test]
fn a_writer_that_slept_through_its_loss_writes_nothing_though_its_key_works() {
    run(|mut granted| {
        close_unheard(&mut granted.owner);
        eventually("the lease has lapsed", || granted.is_given_back());
        for_a_while(|| _ = (poll(&mut granted.writer.0), poll(&mut granted.owner.0)));
        assert_same(&granted.target, &vec![BLANK; LEN]);
    });
}

#[test]
fn a_writer_that_slept_past_its_term_renews_it_and_ends_its_write() {
    run(|mut granted| {
        std::thread::sleep(Duration::from_millis(600));
        let polls =
            std::iter::repeat_with(|| poll(&mut granted.owner.0).or(poll(&mut granted.writer.0)));
        let ended = polls.flatten().next().unwrap();
        assert_eq!((ended.kind, ended.status), (EventKind::TRANSFERRED, Status::OK));
        assert_same(&granted.target, &granted.source);
    });
}

fn assert_dead_holder_gives_back(frames: usize) {
    run(|mut granted| {
        granted.send_longest_frames(frames);
        granted.kill_writer();
        for_a_while(|| _ = poll(&mut granted.owner.0));
        granted.owner.0.close(granted.owner.1);
        eventually("the lease has come back", || granted.is_given_back());
    });
}

#[test]
fn a_lease_comes_back_from_a_dead_holder_though_a_send_to_it_never_ends() {
    assert_dead_holder_gives_back(1);
}

#[test]
fn a_lease_comes_back_from_a_dead_holder_though_such_sends_fill_its_links_share() {
    assert_dead_holder_gives_back(64);
}

#[test]
fn a_holder_that_only_takes_no_messages_keeps_its_lease_until_it_dies() {
    run(|mut granted| {
        granted.send_longest_frames(64);
        granted.owner.0.close(granted.owner.1);
        // A peer may be out of reach for only half of it.
        let (started, timeout) = (Instant::now(), Services.timeout());
        while started.elapsed() < timeout * 2 / 3 {
            assert!(!granted.is_given_back());
            std::thread::sleep(Duration::from_millis(1));
        }
        granted.kill_writer();
        eventually("the lease has come back", || granted.is_given_back());
    });
}
