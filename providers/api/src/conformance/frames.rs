//! Frames: whole, in order, and bounded.

use super::node::{Pace, read};
use super::rig::Rig;
use super::{Check, Checked};
use crate::EventKind;

pub(super) const CHECKS: &[Check] = &[
    ("frames of every size arrive whole", sizes),
    ("frames keep their order", order),
    ("a full link says AGAIN and loses nothing", back_pressure),
    ("a full link holds up no other", independent_links),
    ("a quick poll finds frames", quick_poll),
    ("an event's bytes last until the next poll", bytes_last),
];

fn sizes(rig: &mut Rig) -> Checked {
    let (near, far) = rig.pair()?;
    let longest = rig.max_frame(near);
    let edges =
        (8..usize::BITS - 1).flat_map(|power| [(1 << power) - 1, 1 << power, (1 << power) + 1]);
    let sizes = (1..=200).chain(edges.filter(|&len| len < longest)).chain(longest - 8..=longest);
    for (seed, len) in sizes.enumerate() {
        for (from, to) in [(near, far), (far, near)] {
            rig.send(from, seed, len)?;
            rig.expect(to, seed, len)?;
        }
    }
    Ok(())
}

fn order(rig: &mut Rig) -> Checked {
    let (near, far) = rig.pair()?;
    let longest = rig.max_frame(near);
    let mut random = fastrand::Rng::with_seed(2);
    for batch in [1, 3, 64] {
        rig.node(near.node).batch = batch;
        rig.node(far.node).batch = batch;
        let mut pick =
            |_| if random.u8(..8) == 0 { random.usize(1..=longest) } else { random.usize(1..300) };
        let lens: Vec<usize> = (0..1000).map(&mut pick).collect();
        for (seed, &len) in lens.iter().enumerate() {
            rig.send(near, seed, len)?;
            rig.send(far, seed + 1, len)?;
        }
        for (seed, &len) in lens.iter().enumerate() {
            rig.expect(far, seed, len)?;
            rig.expect(near, seed + 1, len)?;
        }
    }
    Ok(())
}

fn back_pressure(rig: &mut Rig) -> Checked {
    let (near, far) = rig.pair()?;
    for len in [rig.max_frame(near), 1021] {
        let refused = rig.fill(near, 0, len)?;
        // Not the frame that was refused, so that any part of that one would show.
        rig.send(near, refused + 1, 77)?;
        (0..refused).try_for_each(|seed| rig.expect(far, seed, len))?;
        rig.expect(far, refused + 1, 77)?;
    }
    Ok(())
}

fn independent_links(rig: &mut Rig) -> Checked {
    let (near, stalled) = rig.pair()?;
    let len = rig.max_frame(near);
    rig.node(stalled.node).pace = Pace::Never;
    rig.fill(near, 0, len)?;
    let third = rig.open()?;
    let link = rig.connect(near.node, third)?;
    rig.exchange(link)?;
    rig.close(stalled);
    Ok(())
}

fn quick_poll(rig: &mut Rig) -> Checked {
    let (near, far) = rig.pair()?;
    rig.exchange((near, far))?;
    rig.node(near.node).pace = Pace::Quick;
    rig.node(far.node).pace = Pace::Quick;
    (0..100).try_for_each(|_| rig.exchange((near, far)))
}

fn bytes_last(rig: &mut Rig) -> Checked {
    let (near, far) = rig.pair()?;
    let len = rig.max_frame(near);
    rig.send(near, 0, 1000)?;
    rig.until("a frame", |rig| Ok(rig.state(far).frames.front().map(|_| ())))?;
    let event = rig.node(far.node).events.iter().find(|event| event.kind == EventKind::FRAME);
    let held = event.ok_or("a frame came outside a poll".to_owned())?.bytes;
    let before = read(held);

    // The core answers while it still reads a batch, and the sender does not wait for it.
    let answers = rig.fill(far, 0, len)?;
    let refused = rig.fill(near, 1, len)?;
    ensure!(read(held) == before, "a frame changed before the next poll");
    rig.expect(far, 0, 1000)?;
    (1..refused).try_for_each(|seed| rig.expect(far, seed, len))?;
    (0..answers).try_for_each(|seed| rig.expect(near, seed, len))
}
