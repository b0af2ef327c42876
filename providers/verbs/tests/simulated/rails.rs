//! Rails that fail in each way, also those that a real cable shows only rarely.

use std::sync::atomic::Ordering::SeqCst;

use hmem::{Access, OneSided, Path, Place};
use hmem_sim_verbs::{Cable, Host, Port};
use hmem_suite::*;

use crate::common::{Rig, VERBS, await_spread, failover};
use crate::hosts::*;

fn a_transfer_outlives(cable: Cable) {
    for (operation, port) in
        [(Operation::Write, 0), (Operation::Write, 3), (Operation::Read, 1), (Operation::Send, 2)]
    {
        failover::one_cable(Simulated(cable), operation, port, 32 * MIB);
    }
}

#[test]
fn a_transfer_outlives_a_port_that_goes_down() {
    a_transfer_outlives(Cable::Pulled);
}

#[test]
fn a_transfer_outlives_a_path_that_dies_in_silence() {
    a_transfer_outlives(Cable::Cut);
}

#[test]
fn with_every_cable_pulled_requests_fail_within_the_timeout() {
    failover::every_cable(Simulated(Cable::Pulled), Operation::Send);
    failover::every_cable(Simulated(Cable::Cut), Operation::Read);
}

#[test]
fn frames_arrive_in_order_and_once_though_some_were_lost_or_never_acknowledged() {
    for rig in [Cable::Pulled, Cable::Cut, Cable::Unanswered].map(Simulated) {
        failover::frames(rig, |port, bytes| rig.pull_after(port, bytes));
    }
}

#[test]
fn no_write_that_was_held_up_lands_after_success() {
    const LEN: usize = 16 * MIB;
    // Whether it came to that. On a busy machine the write may keep off the rail.
    let is_held_up = |session: &Session, place, stalled| {
        let (bytes, later) = (session.fresh_bytes(LEN), session.fresh_bytes(LEN));
        if session.link.is_first() {
            let (key, how) = (session.key(), OneSided::new().notify(1));
            let write = session.peer.write(&holding(&bytes, place), &key, &how);
            Way::from(finish(write).unwrap()).assert_took(Path::Direct);
            return session.link.hear();
        }
        let target = blank(LEN, place);
        // It stays open, so its key would still let a late write in.
        let region = session.share(std::slice::from_ref(&target), Access::Write);
        finish(session.endpoint.recv(&hmem::Buffer::empty(), 1)).unwrap();
        assert_holds(&target, &bytes);
        target.copy_from_slice(&later).unwrap();

        let held = || total(1, |port| &port.stalled_writes);
        let was_held = held() > 0;
        if was_held {
            port(stalled).set_cable(Cable::Sound);
            eventually("the writes have arrived", || held() == 0);
        }
        // That pushes through whatever is still on its way to a GPU.
        region.close().unwrap();
        assert_holds(&target, &later);
        session.link.tell(was_held);
        was_held
    };
    for (place, stalled) in [(Place::Host, 0), (Place::Cuda(0), 3)] {
        on(two_hosts()).pair(|link| {
            let session = Session::open(link, VERBS);
            if link.is_first() {
                port(stalled).set_cable_after(Cable::Stalled, MIB as u64);
            }
            eventually("a write is held up", || is_held_up(&session, place, stalled));
            assert_warned_once(link, "rail");
        });
    }
}

/// A failure destroys its own queue pair, which pushes that adapter's writes through. So the read
/// must fail on one rail alone, after the other has done its part.
#[test]
fn no_write_to_a_gpu_lands_after_its_read_has_failed() {
    const LEN: usize = 8 * MIB;
    // Whether it came to that. On a busy machine the read may leave the cut rail, and succeed.
    let fails_midway = |session: &Session| {
        let (link, bytes) = (session.link, session.fresh_bytes(LEN));
        if !link.is_first() {
            let region = session.share(&[holding(&bytes, Place::Host)], Access::Read);
            link.meet();
            region.close().unwrap();
            link.meet();
            return link.hear();
        }
        let (key, target) = (session.key(), blank(LEN, Place::Cuda(0)));
        let region = session.endpoint.register(std::slice::from_ref(&target), Access::Read);
        let region = region.unwrap();
        let read = || session.peer.read(&region, &key, &OneSided::new());
        // This opens lanes on both rails.
        finish(read()).unwrap();
        let nothing = vec![BLANK; LEN];
        target.copy_from_slice(&nothing).unwrap();

        port(1).set_cable(Cable::Cut);
        let (before, request) = (port(0).traffic(), read());
        eventually("the sound rail has done its part", || {
            let carried = port(0).traffic();
            std::thread::sleep(MOMENT);
            carried > before + 32 * KIB as u64 && carried == port(0).traffic()
        });
        // Between these the owner withdraws its key.
        link.meet();
        link.meet();
        port(1).set_cable(Cable::Sound);
        let has_failed = finish(request).is_err();

        let at_the_end = target.to_vec().unwrap();
        // That pushes through whatever is still on its way to a GPU.
        region.close().unwrap();
        assert_holds(&target, &at_the_end);
        assert!(at_the_end != nothing, "nothing arrived, so this shows nothing");
        link.tell(has_failed);
        has_failed
    };
    on(two_hosts()).pair(|link| {
        eventually("a read fails midway", || fails_midway(&Session::open(link, VERBS)));
        take_warnings().iter().for_each(|warning| assert_mentions(warning, "rail"));
    });
}

#[test]
fn a_notice_follows_the_writes_to_host_memory_that_took_another_rail() {
    for devices in ["mlx5_0,mlx5_1", "mlx5_0"] {
        let hosts = two_hosts().map(|host| Host { slow_host_writes: true, ..host });
        on(hosts).env("HMEM_VERBS_DEVICE", devices).pair(|link| {
            let (session, target) = (Session::open(link, VERBS), blank(4 * MIB, Place::Host));
            // It stays open, since closing it would push the writes through.
            let _region = session.share(std::slice::from_ref(&target), Access::Write);
            let key = session.key();
            let write = || {
                link.meet();
                let bytes = session.fresh_bytes(target.len());
                if link.is_first() {
                    let (source, how) = (holding(&bytes, Place::Host), OneSided::new());
                    finish(session.peer.write(&source, &key, &how.notify(1))).unwrap();
                } else {
                    finish(session.endpoint.recv(&hmem::Buffer::empty(), 1)).unwrap();
                    assert_holds(&target, &bytes);
                }
                link.meet();
            };
            let writes = || Simulated(Cable::Cut).measure(|| (0..8).for_each(|_| write()));
            match devices.contains(',') {
                true => await_spread(link, 8 * target.len(), writes),
                false => assert_eq!(writes()[3], 0),
            }
        });
    }
}

#[test]
fn connections_are_made_though_datagrams_are_lost() {
    on(two_hosts()).pair(|link| {
        let lose =
            || ports(link.rank()).iter().for_each(|port| port.datagrams_to_lose.store(2, SeqCst));
        lose();
        let session = Session::open(link, VERBS);
        lose();
        for operation in Operation::ALL {
            failover::carry(Simulated(Cable::Cut), &session, operation, 4 * MIB);
        }
        assert!(total(link.rank(), |port| &port.datagrams_to_lose) < 4);
        // A rail that loses this many may be given up for a while.
        take_warnings().iter().for_each(|warning| assert_mentions(warning, "rail"));
    });
}

#[test]
fn rails_that_do_not_reach_each_other_are_all_used() {
    let roce_planes =
        [0, 1].map(|side| host([0, 1].map(|plane| Port { plane, ..roce(side, plane) })));
    let crossed = [[0, 1], [1, 0]]
        .map(|planes| host(planes.map(|plane| Port { plane, ..Port::infiniband() })));
    for hosts in [roce_planes, crossed] {
        on(hosts).pair(|link| {
            let session = Session::open(link, VERBS);
            let carry =
                || failover::carry(Simulated(Cable::Cut), &session, Operation::Write, 16 * MIB);
            eventually("both planes are found", || {
                link.both(carry().iter().all(|&bytes| bytes > MIB))
            });
        });
    }
}

#[test]
fn a_peer_costs_one_queue_pair_until_it_moves_bulk_data_and_none_once_closed() {
    on(two_hosts()).pair(|link| {
        let pairs = || total(link.rank(), |port| &port.queue_pairs);
        let endpoint = hmem::Endpoint::open_with(&settings(VERBS)).unwrap();
        let alone = pairs();
        let address = link.swap(endpoint.address().to_owned());
        let peer = match link.is_first() {
            true => finish(endpoint.connect(&address).unwrap().send(&vec![7; 8].into(), 1)),
            false => finish(endpoint.recv(&blank(8, Place::Host), 1)),
        };
        let peer = endpoint.peer(peer.unwrap().peer);
        link.meet();
        assert_eq!(pairs(), alone + 1);
        link.meet();

        let (rig, bulk) = (Simulated(Cable::Cut), blank(16 * MIB, Place::Host));
        let transfer = || {
            link.meet();
            finish(if link.is_first() { peer.send(&bulk, 2) } else { endpoint.recv(&bulk, 2) })
                .unwrap();
        };
        await_spread(link, bulk.len(), || rig.measure(transfer));
        assert!(
            pairs() > alone + 1 + 2,
            "only {} queue pairs, so not several on each rail",
            pairs()
        );
        link.meet();
        peer.close();
        eventually("its queue pairs are gone", || pairs() == alone);
        link.meet();
    });
}

#[test]
fn an_idle_link_outlives_each_cable_in_turn_however_long_apart() {
    const TIMEOUT: u64 = 4;
    on(two_hosts()).env("HMEM_TIMEOUT", TIMEOUT.to_string()).pair(|link| {
        let (session, rig) = (Session::open(link, VERBS), Simulated(Cable::Pulled));
        let pause = |seconds| std::thread::sleep(std::time::Duration::from_secs(seconds));
        failover::carry(rig, &session, Operation::Write, 4 * MIB);
        if link.is_first() {
            port(0).set_cable(Cable::Pulled);
            pause(1);
            port(0).set_cable(Cable::Sound);
            pause(TIMEOUT);
            port(1).set_cable(Cable::Pulled);
            pause(1);
        }
        link.meet();
        failover::carry(rig, &session, Operation::Write, 4 * MIB);
        take_warnings().iter().for_each(|warning| assert_mentions(warning, "rail"));
    });
}
