//! Opening, connecting and closing.

use rustix::io::{FdFlags, fcntl_getfd};

use super::node::Pace;
use super::pattern::pattern;
use super::rig::{End, Rig};
use super::{Check, Checked};
use crate::{Abilities, Status};

pub(super) const CHECKS: &[Check] = &[
    ("an instance describes itself", describes_itself),
    ("an instance connects to itself", connects_to_itself),
    ("simultaneous connects stay apart", simultaneous_connects),
    ("a garbage address never connects", garbage_addresses),
    ("a dead address never connects", dead_address),
    ("a link's number is held until close", numbers),
    ("a link can be closed while it connects", close_while_connecting),
    ("frames arrive before a close", frames_before_close),
    ("frames arrive before a drop", frames_before_drop),
    ("CLOSED comes before AGAIN", closed_before_again),
    ("on one host, close fails the next send", same_host_close),
];

fn describes_itself(rig: &mut Rig) -> Checked {
    let (first, second) = (rig.open()?, rig.open()?);
    let address = rig.node(first).instance.address().to_vec();
    let instance = &rig.node(second).instance;
    ensure!(instance.address() != address, "two instances have one address");
    ensure!(!instance.describe().contains('\n'), "the description has more than one line");
    let flags = fcntl_getfd(instance.descriptor());
    ensure!(flags == Ok(FdFlags::CLOEXEC), "the descriptor is not open and close-on-exec");
    Ok(())
}

fn connects_to_itself(rig: &mut Rig) -> Checked {
    let node = rig.open()?;
    let link = rig.connect(node, node)?;
    rig.exchange(link)
}

fn simultaneous_connects(rig: &mut Rig) -> Checked {
    const LEN: usize = 32;
    let nodes = [rig.open()?, rig.open()?];
    let ends = (0..16).map(|seed| rig.start_connect(nodes[seed % 2], nodes[1 - seed % 2]));
    let ends = ends.collect::<Checked<Vec<_>>>()?;
    for (seed, &end) in ends.iter().enumerate() {
        rig.await_connected(end)?;
        rig.send(end, seed, LEN)?;
    }
    for index in 0..ends.len() {
        let far = rig.await_accepted(nodes[index % 2])?;
        let frame = rig.receive(far)?;
        let seed = (0..ends.len()).find(|&seed| frame == pattern(seed, LEN));
        let near = ends[seed.ok_or("a link's first frame is wrong".to_owned())?];
        rig.exchange((near, far))?;
    }
    Ok(())
}

fn must_not_connect(rig: &mut Rig, node: usize, address: &[u8]) -> Checked {
    match rig.node(node).instance.connect(address) {
        Ok(link) => {
            rig.node(node).adopt(link, false)?;
            let end = End { node, link };
            rig.until("ENDED", |rig| {
                ensure!(!rig.state(end).connected, "CONNECTED to {address:02x?}");
                Ok(rig.state(end).ended.as_ref().map(|_| ()))
            })?;
            rig.close(end);
        }
        Err(error) => {
            ensure!(error.status != Status::AGAIN, "AGAIN for an address that cannot work");
        }
    }
    Ok(())
}

fn garbage_addresses(rig: &mut Rig) -> Checked {
    let (node, other) = (rig.open()?, rig.open()?);
    let real = rig.node(other).instance.address().to_vec();
    // Nothing random: that could spell a stranger's host and port.
    let stub = real[..real.len().saturating_sub(1).min(2)].to_vec();
    let filled = [1, 3, real.len(), 1024, 5000].map(|len| [vec![0; len], vec![0xff; len]]);
    for address in filled.into_iter().flatten().chain([vec![], stub]) {
        must_not_connect(rig, node, &address)?;
    }
    let link = rig.connect(node, other)?;
    rig.exchange(link)
}

fn dead_address(rig: &mut Rig) -> Checked {
    let (node, dead) = (rig.open()?, rig.open()?);
    let address = rig.node(dead).instance.address().to_vec();
    rig.destroy(dead);
    must_not_connect(rig, node, &address)?;
    // The successor may well have the dead one's port or slot.
    let successor = rig.open()?;
    must_not_connect(rig, node, &address)
        .and_then(|()| rig.connect(node, successor))
        .and_then(|link| rig.exchange(link))
}

fn numbers(rig: &mut Rig) -> Checked {
    let (from, to) = (rig.open()?, rig.open()?);
    let mut ended = None;
    for round in 0..20 {
        // `Node::adopt` fails if this link takes the number of the one that has only ended.
        let (near, far) = rig.connect(from, to)?;
        rig.exchange((near, far))?;
        let (closer, other) = if round % 2 == 0 { (near, far) } else { (far, near) };
        // This frame must not turn up on a later link with the same number.
        rig.send(other, round, 10)?;
        rig.close(closer);
        rig.await_ended(other)?;
        if let Some(earlier) = ended.replace(other) {
            rig.close(earlier);
        }
    }
    Ok(())
}

fn close_while_connecting(rig: &mut Rig) -> Checked {
    let (from, to, other) = (rig.open()?, rig.open()?, rig.open()?);
    let abandoned = rig.start_connect(from, to)?;
    rig.close(abandoned);
    let link = rig.connect(from, other)?;
    rig.exchange(link)?;
    rig.linger()?;
    rig.until("the abandoned link to end", |rig| {
        Ok(rig.node(to).links.values().all(|state| state.ended.is_some()).then_some(()))
    })
}

fn frames_before_close(rig: &mut Rig) -> Checked {
    for unread in [false, true] {
        let (near, far) = rig.pair()?;
        let len = rig.max_frame(near);
        if unread {
            // A socket that is closed with unread bytes resets, and drops what it had to send.
            rig.send(far, 0, 100)?;
        }
        let count = rig.fill(near, 0, len)?;
        rig.close(near);
        (0..count).try_for_each(|seed| rig.expect(far, seed, len))?;
        rig.await_ended(far)?;
    }
    Ok(())
}

fn frames_before_drop(rig: &mut Rig) -> Checked {
    let (near, far) = rig.pair()?;
    (0..8).try_for_each(|seed| rig.send(near, seed, 100))?;
    rig.destroy(near.node);
    (0..8).try_for_each(|seed| rig.expect(far, seed, 100))?;
    rig.await_ended(far)
}

fn must_be_closed(rig: &mut Rig, end: End, len: usize) -> Checked {
    let status = rig.offer(end, 0, len).map_or_else(|error| error.status, |()| Status::OK);
    ensure!(status == Status::CLOSED, "send gave {status:?} instead of CLOSED");
    Ok(())
}

fn closed_before_again(rig: &mut Rig) -> Checked {
    let (near, far) = rig.pair()?;
    let len = rig.max_frame(near);
    rig.fill(near, 0, len)?;
    rig.close(far);
    rig.await_ended(near)?;
    must_be_closed(rig, near, len)
}

fn same_host_close(rig: &mut Rig) -> Checked {
    for (swap, full) in [(false, false), (false, true), (true, false), (true, true)] {
        let (near, far) = rig.pair()?;
        rig.require(near.node, Abilities::SAME_HOST, "SAME_HOST")?;
        let (sender, closer) = if swap { (far, near) } else { (near, far) };
        let len = rig.max_frame(sender);
        if full {
            rig.fill(sender, 0, len)?;
        }
        rig.close(closer);
        must_be_closed(rig, sender, len)?;
        rig.node(closer.node).pace = Pace::Never;
        rig.await_ended(sender)?;
    }
    Ok(())
}
