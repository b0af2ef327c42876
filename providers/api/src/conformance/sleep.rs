//! Arming and waking. Here an instance is polled only if `arm` refuses or its descriptor says so.

use super::node::Pace;
use super::rig::{End, Rig};
use super::{Check, Checked, bulk};
use crate::Direction;

pub(super) const CHECKS: &[Check] = &[
    ("a sleeper wakes for new and ended links", wakes_for_links),
    ("a sleeper wakes for frames", wakes_for_frames),
    ("arm does not hide what is waiting", arm_sees_waiting_frames),
    ("a sleeper wakes for room", wakes_for_room),
    ("a sleeper wakes for transfers", wakes_for_transfers),
];

fn sleeping_pair(rig: &mut Rig) -> Checked<(End, End)> {
    let (near, far) = rig.pair()?;
    rig.node(near.node).pace = Pace::Sleeping;
    rig.node(far.node).pace = Pace::Sleeping;
    rig.settle()?;
    Ok((near, far))
}

fn wakes_for_links(rig: &mut Rig) -> Checked {
    rig.pace = Pace::Sleeping;
    let (from, to) = (rig.open()?, rig.open()?);
    for dropped in [false, true] {
        rig.settle()?;
        let (near, far) = rig.connect(from, to)?;
        rig.settle()?;
        if dropped {
            rig.destroy(to)
        } else {
            rig.close(far)
        }
        rig.await_ended(near)?;
        rig.close(near);
    }
    rig.settle()
}

fn wakes_for_frames(rig: &mut Rig) -> Checked {
    let (near, far) = sleeping_pair(rig)?;
    for (seed, len) in [1, 100, rig.max_frame(near)].repeat(5).into_iter().enumerate() {
        let (from, to) = if seed % 2 == 0 { (near, far) } else { (far, near) };
        rig.send(from, seed, len)?;
        rig.expect(to, seed, len)?;
        rig.settle()?;
    }
    Ok(())
}

fn arm_sees_waiting_frames(rig: &mut Rig) -> Checked {
    let (near, far) = rig.pair()?;
    (0..20).try_for_each(|seed| rig.send(near, seed, 50))?;
    // Each poll leaves frames behind, perhaps already read from the wire.
    rig.node(far.node).batch = 1;
    rig.node(far.node).pace = Pace::Sleeping;
    rig.until("the waiting frames", |rig| Ok((rig.state(far).frames.len() >= 20).then_some(())))?;
    (0..20).try_for_each(|seed| rig.expect(far, seed, 50))
}

fn wakes_for_room(rig: &mut Rig) -> Checked {
    let (near, far) = sleeping_pair(rig)?;
    let len = rig.max_frame(near);
    // One thread sends while another sleeps, so AGAIN may come after `arm` as well as before it.
    for armed_first in [false, true] {
        rig.settle()?;
        if !armed_first {
            rig.node(near.node).poll()?;
        }
        let refused = rig.fill(near, 0, len)?;
        if !armed_first {
            let sender = rig.node(near.node);
            sender.armed = sender.instance.arm();
        }
        let what =
            format!("room, after AGAIN {} arm", if armed_first { "after" } else { "before" });
        rig.until(&what, |rig| {
            Ok((!rig.node(near.node).armed && rig.try_send(near, refused, len)?).then_some(()))
        })?;
        (0..=refused).try_for_each(|seed| rig.expect(far, seed, len))?;
    }
    rig.settle()
}

fn wakes_for_transfers(rig: &mut Rig) -> Checked {
    let (near, far) = sleeping_pair(rig)?;
    for len in [8, 5 << 20] {
        let route = bulk::Route::new(rig, (near, far), len)?;
        for direction in [Direction::READ, Direction::WRITE] {
            rig.settle()?;
            route.verify(rig, direction, &[bulk::span(0, 0, len)])?;
        }
    }
    rig.settle()
}
