//! Peers that lie, stall and flood. Every name in their messages is one of the test's endpoints.

use hmem_provider_api::{Bytes, Event};
use hmem_suite::{Job, assert_same, eventually, pattern, skip_for_missing_tool};

use super::*;
use crate::fabric::{Library, Port, Wish, offers};
use crate::wire::{LONGEST_FRAME, LONGEST_PART, WINDOW};

fn open(library: &'static Library, instance: u64) -> Links {
    let wish = Wish { by_name: true, tcp_interfaces: None, verbs_devices: None };
    let port = offers(library, &wish).into_iter().flat_map(Port::open).next().unwrap();
    let address = Address { instance, fabric: "tcp".into(), name: port.name.clone() };
    let common = Common { port, regions: Default::default(), reports: Default::default() };
    Links::new(common, address, Duration::MAX)
}

/// The kinds of all that there is to report.
fn poll(links: &mut Links) -> Vec<EventKind> {
    links.progress(true);
    let mut kinds = Vec::new();
    while !links.common.reports.is_empty() {
        let mut room = [Event::new(EventKind::ENDED, 0); 64];
        let mut events = Events::new(&mut room);
        links.deliver(&mut events);
        let count = events.filled();
        kinds.extend(room[..count].iter().map(|event| event.kind));
    }
    kinds
}

/// An instance, a friend whose link is admitted, and a stranger. The link is number 0 on both sides.
struct Scene {
    owner: Links,
    friend: Links,
    stranger: Links,
}

impl Scene {
    fn play(body: impl FnOnce(Self)) {
        Self::play_in(Job::host_only(), body);
    }

    fn play_in(job: Job, body: impl FnOnce(Self)) {
        job.env("FI_PROVIDER", "tcp").env("FI_TCP_IFACE", "lo").solo(|| {
            let library = match Library::get() {
                Ok(library) => library,
                Err(why) => return skip_for_missing_tool(&why.message),
            };
            let [mut owner, mut friend, stranger] = [1, 2, 3].map(|it| open(library, it));
            friend.dial(&owner.address).unwrap();
            eventually("the friend has connected", || {
                poll(&mut owner);
                poll(&mut friend) == [EventKind::CONNECTED]
            });
            owner.admit(0);
            body(Self { owner, friend, stranger });
        });
    }

    /// The owner gets a hello for this instance from the stranger.
    fn call(&mut self, instance: u64, link: u64) {
        let hello = Message::Hello { link, from: self.stranger.address.clone() };
        self.owner.receive(&Header::uncounted(instance, hello).encode());
    }

    fn assert_the_friend_is_served(&mut self) {
        let pass = |from: &mut Links, to: &mut Links| {
            let parts = [Bytes::from(&b"frame"[..])];
            // SAFETY: the part is a constant.
            from.with(0, |link, common| unsafe { link.send_frame(common, &parts, 5) }).unwrap();
            eventually("the frame has arrived", || {
                poll(from);
                poll(to) == [EventKind::FRAME]
            });
        };
        pass(&mut self.friend, &mut self.owner);
        pass(&mut self.owner, &mut self.friend);
    }
}

#[test]
fn a_caller_without_the_instances_number_gets_no_link() {
    Scene::play(|mut scene| {
        let right = scene.owner.address.instance;
        (0..64).for_each(|bit| scene.call(right ^ 1 << bit, bit));
        assert_eq!((poll(&mut scene.owner), scene.owner.entries.len()), (vec![], 1));
        scene.call(right, 0);
        assert_eq!(poll(&mut scene.owner), [EventKind::ACCEPTED]);
    });
}

/// The stranger is never polled, so it takes no answer.
#[test]
fn a_flood_of_callers_that_stall_leaves_only_so_many_links_and_holds_up_no_peer() {
    Scene::play(|mut scene| {
        let instance = scene.owner.address.instance;
        let flood = |scene: &mut Scene, callers: usize| {
            (0..callers as u64).for_each(|link| scene.call(instance, link));
            let kinds = poll(&mut scene.owner);
            assert!(kinds.iter().all(|&kind| kind == EventKind::ACCEPTED), "{kinds:?}");
            kinds.len()
        };
        assert_eq!(flood(&mut scene, 2 * MOST_UNADMITTED), MOST_UNADMITTED);
        assert_eq!(scene.owner.entries.len(), 1 + MOST_UNADMITTED);
        scene.assert_the_friend_is_served();

        scene.owner.admit(1);
        assert_eq!(flood(&mut scene, 10), 1, "an admitted link gives up its place");

        // As the core does with callers that prove nothing in time.
        (1..MOST_UNADMITTED as u32 + 2).for_each(|number| scene.owner.close(number));
        scene.owner.patience = Duration::ZERO;
        eventually("the callers are forgotten", || {
            poll(&mut scene.owner);
            scene.owner.entries.len() == 1
        });
        scene.owner.patience = Duration::MAX;
        assert_eq!(flood(&mut scene, 10), 10);
        scene.assert_the_friend_is_served();
    });
}

#[test]
fn a_caller_that_floods_frames_is_lost_after_one_window() {
    Scene::play(|mut scene| {
        scene.call(scene.owner.address.instance, 0);
        let to = scene.owner.numbers[1];
        for number in 1..=4 * WINDOW {
            let header = Header { to, number, taken: 0, message: Message::Frame };
            scene.owner.receive(&[header.encode(), vec![1]].concat());
        }
        let frames = [EventKind::FRAME; WINDOW as usize];
        let expected = [&[EventKind::ACCEPTED][..], &frames, &[EventKind::ENDED]].concat();
        assert_eq!(poll(&mut scene.owner), expected);
        scene.assert_the_friend_is_served();
    });
}

#[test]
fn a_flood_of_pings_has_only_so_many_answers_under_way() {
    Scene::play(|mut scene| {
        // In the friend's name, since libfabric takes no answer until it has a connection.
        let ping = Message::Ping { link: 0, from: scene.friend.address.clone() };
        let ping = Header::uncounted(0, ping).encode();
        (0..10 * MOST_REPLIES).for_each(|_| scene.owner.receive(&ping));
        assert_eq!((scene.owner.replies, scene.owner.entries.len()), (MOST_REPLIES, 1));
        scene.assert_the_friend_is_served();
        eventually("the answers have left", || {
            poll(&mut scene.owner);
            scene.owner.replies == 0
        });
    });
}

#[test]
fn a_long_frame_that_is_never_finished_or_too_long_loses_its_sender() {
    for second in [Message::FrameStart, Message::Frame] {
        Scene::play(|mut scene| {
            scene.call(scene.owner.address.instance, 0);
            let to = scene.owner.numbers[1];
            for (number, message) in [(1, Message::FrameStart), (2, second)] {
                let header = Header { to, number, taken: 0, message };
                scene.owner.receive(&[header.encode(), vec![1; LONGEST_PART]].concat());
            }
            assert_eq!(poll(&mut scene.owner), [EventKind::ACCEPTED, EventKind::ENDED]);
        });
    }
}

fn send(links: &mut Links, frame: &[u8]) {
    let parts = [Bytes::from(frame)];
    // SAFETY: the part is a slice.
    links.with(0, |link, common| unsafe { link.send_frame(common, &parts, frame.len()) }).unwrap();
}

#[test]
fn frames_on_both_sides_of_the_split_arrive_whole() {
    Scene::play(|Scene { mut owner, mut friend, .. }| {
        for len in [LONGEST_PART, LONGEST_PART + 1, 1, LONGEST_FRAME] {
            let (frame, mut room) = (pattern(len as u64, len), [Event::new(EventKind::ENDED, 0)]);
            send(&mut owner, &frame);
            eventually("the frame has arrived", || {
                poll(&mut owner);
                friend.progress(true);
                friend.deliver(&mut Events::new(&mut room));
                room[0].kind == EventKind::FRAME
            });
            let Bytes { data, len } = room[0].bytes;
            // SAFETY: an event's bytes last until the next delivery.
            assert_same(unsafe { std::slice::from_raw_parts(data, len) }, &frame);
        }
    });
}

#[test]
fn the_longest_frame_leaves_without_its_receivers_help() {
    Scene::play(|Scene { mut owner, friend: _stalled, .. }| {
        send(&mut owner, &[0; LONGEST_FRAME]);
        eventually("its sends have ended", || {
            poll(&mut owner);
            !owner.is_working()
        });
    });
}

/// With short buffers, `ofi_rxm` ends no such send until its receiver is polled.
#[test]
fn a_closed_link_whose_sends_never_end_is_forgotten() {
    for frames in [1, WINDOW] {
        let job = Job::host_only().env("FI_OFI_RXM_BUFFER_SIZE", "4096");
        Scene::play_in(job, |Scene { mut owner, friend: _stalled, .. }| {
            (0..frames).for_each(|_| send(&mut owner, &[0; LONGEST_FRAME]));
            owner.close(0);
            owner.patience = TICK;
            eventually("the link is forgotten", || {
                poll(&mut owner);
                owner.entries.is_empty() && !owner.is_busy()
            });
        });
    }
}

#[test]
fn a_peer_that_does_not_answer_is_blamed_only_for_the_time_in_which_we_listened() {
    Scene::play(|Scene { mut owner, stranger, .. }| {
        let long = Duration::from_secs(200);
        owner.patience = long / 2;
        owner.dial(&stranger.address).unwrap();
        for (absence, reported) in [(long, vec![]), (TICK, vec![EventKind::ENDED])] {
            owner.entries.values_mut().for_each(|entry| entry.opened -= long);
            owner.last_tick -= absence;
            assert_eq!(poll(&mut owner), reported);
        }
    });
}
