//! Transfers that must be refused before any byte moves, and withdrawing a registration.

use super::bulk::{BOTH, DIRECTIONS, Route, must_hold, new_region, register, span};
use super::pattern::{Arena, GUARD, Region, pattern};
use super::rig::Rig;
use super::{Check, Checked};
use crate::{Abilities, Direction, Key, Memory, MemoryKind, Span, Status};

pub(super) const CHECKS: &[Check] = &[
    ("memory that it cannot serve is UNSUPPORTED", unsupported_memory),
    ("a link gets no bulk access before admit", not_admitted),
    ("a key grants only its rights", rights),
    ("bounds are checked before any byte moves", bounds),
    ("a garbage key reaches nothing", garbage_keys),
    ("a stale key is DENIED", stale_keys),
    ("deregister waits for transfers", deregister_in_flight),
];

const LEN: usize = 100_000;

fn unsupported_memory(rig: &mut Rig) -> Checked {
    let node = rig.open()?;
    let flags = rig.node(node).instance.abilities().flags;
    let mut kinds = vec![MemoryKind(1000)];
    if flags & Abilities::DEVICE_MEMORY == 0 {
        kinds.extend([MemoryKind::CUDA, MemoryKind::ROCM, MemoryKind::LEVEL_ZERO]);
    }
    rig.arenas.push(Arena::new(0, LEN));
    for kind in kinds {
        let memory = Memory { kind, ..rig.arenas[0].memory(BOTH) };
        // SAFETY: the rig drops its instances before its arenas.
        let status = unsafe { rig.node(node).instance.register(&memory) }.err().map(|e| e.status);
        ensure!(status == Some(Status::UNSUPPORTED), "memory of {kind:?} gave {status:?}");
    }
    Ok(())
}

/// Runs a transfer to its end, which the call itself may report.
fn attempt(rig: &mut Rig, route: Route, direction: Direction, spans: &[Span]) -> Checked<Status> {
    match route.start(rig, direction, spans) {
        Ok(token) => Ok(route.wait(rig, token)?.status),
        Err(error) => Ok(error.status),
    }
}

/// The transfer must fail with one of `statuses`, and change nothing.
fn must_refuse(
    rig: &mut Rig,
    route: Route,
    (direction, spans): (Direction, &[Span]),
    statuses: &[Status],
) -> Checked {
    let [source, destination] = route.sides(direction);
    rig.arenas[source.arena].paint(10);
    let before = rig.arenas[destination.arena].paint(11);
    let status = attempt(rig, route, direction, spans)?;
    let last = spans.last();
    ensure!(
        statuses.contains(&status),
        "{direction:?} of {last:?} gave {status:?}, not {statuses:?}"
    );
    must_hold(rig, destination, &before, "the destination of a refused transfer")
}

fn not_admitted(rig: &mut Rig) -> Checked {
    for direction in DIRECTIONS {
        let (from, to) = (rig.open()?, rig.open()?);
        let (near, far) = rig.connect(from, to)?;
        rig.admit(near);
        let route = Route::new(rig, (near, far), LEN)?;
        let [_, destination] = route.sides(direction);
        let before = rig.arenas[destination.arena].snapshot();
        // The provider may refuse at once, or hold the transfer until the link is admitted or ends.
        let token = route.start(rig, direction, &[span(0, 0, LEN)]);
        rig.linger()?;
        rig.close(far);
        if let Ok(token) = token {
            ensure!(route.wait(rig, token)?.status != Status::OK, "the transfer succeeded");
        }
        must_hold(rig, destination, &before, "the destination of a refused transfer")?;
    }
    Ok(())
}

fn rights(rig: &mut Rig) -> Checked {
    let (near, far) = rig.pair()?;
    let route = Route::new(rig, (near, far), LEN)?;
    let whole = [span(0, 0, LEN)];
    for access in [0, Memory::REMOTE_READ, Memory::REMOTE_WRITE] {
        // Memory that is also registered with every right, under another key.
        let route = Route { remote: register(rig, far.node, route.remote.arena, access)?, ..route };
        for (direction, right) in
            DIRECTIONS.into_iter().zip([Memory::REMOTE_READ, Memory::REMOTE_WRITE])
        {
            match access & right {
                0 => must_refuse(rig, route, (direction, &whole), &[Status::DENIED])?,
                _ => route.verify(rig, direction, &whole)?,
            }
        }
    }
    rig.exchange((near, far))
}

fn bounds(rig: &mut Rig) -> Checked {
    const BIG: usize = 3 << 20;
    let link = rig.pair()?;
    let route = Route::new(rig, link, BIG)?;
    let roomy = Route { local: new_region(rig, link.0.node, BIG + 1, 0)?, ..route };
    let (denied, either) = (&[Status::DENIED][..], &[Status::DENIED, Status::INVALID][..]);
    let cases = [
        (roomy, span(0, 0, BIG + 1), denied),
        (route, span(0, BIG, 1), denied),
        (route, span(0, BIG - 1, 2), denied),
        (route, span(0, usize::MAX, 2), either),
        (route, span(BIG, 0, 1), either),
        (route, span(usize::MAX, 0, 2), either),
        (route, span(1, 1, usize::MAX), either),
    ];
    // Enough good spans before the bad one that a provider would move them in several steps.
    let good: Vec<Span> = (1..3000).map(|at| span(at * 1000, at * 1000, 900)).collect();
    for direction in DIRECTIONS {
        for (route, bad, statuses) in cases {
            must_refuse(rig, route, (direction, &[bad]), statuses)?;
            must_refuse(rig, route, (direction, &[&good[..], &[bad]].concat()), statuses)?;
        }
        route.verify(rig, direction, &[span(0, BIG - 1, 1), span(BIG - 1, 0, 1)])?;
    }
    Ok(())
}

fn garbage_keys(rig: &mut Rig) -> Checked {
    let link = rig.pair()?;
    let route = Route::new(rig, link, LEN)?;
    let (real, whole) = (route.remote.key, [span(0, 0, LEN)]);
    let with_key = |key| Route { remote: Region { key, ..route.remote }, ..route };
    let len = real.as_bytes().len();
    let garbage = [vec![], pattern(1, len), pattern(2, 124), real.as_bytes()[..len / 2].to_vec()];
    for key in garbage.iter().filter_map(|bytes| Key::new(bytes)) {
        for direction in DIRECTIONS {
            must_refuse(
                rig,
                with_key(key),
                (direction, &whole),
                &[Status::DENIED, Status::INVALID],
            )?;
        }
    }
    // A changed bit may be one that does not count, but it must not lead to other memory.
    let owned = rig.arenas[route.remote.arena].snapshot();
    for at in 0..len {
        let mut key = real;
        key.bytes[at] ^= 1;
        let mut expected = rig.arenas[route.local.arena].paint(12);
        if attempt(rig, with_key(key), Direction::READ, &whole)? == Status::OK {
            expected[GUARD..GUARD + LEN].copy_from_slice(&owned[GUARD..GUARD + LEN]);
        }
        must_hold(rig, route.local, &expected, "what a key with a changed bit read")?;
    }
    route.verify(rig, Direction::WRITE, &whole)
}

/// Whether the registration is gone, or the answer was `AGAIN`.
fn try_deregister(rig: &mut Rig, region: Region) -> Checked<bool> {
    match rig.node(region.node).instance.deregister(region.id) {
        Err(error) if error.status == Status::AGAIN => Ok(false),
        outcome => Ok(outcome.map(|()| true)?),
    }
}

fn deregister(rig: &mut Rig, region: Region) -> Checked {
    rig.until("deregister", |rig| Ok(try_deregister(rig, region)?.then_some(())))
}

fn stale_keys(rig: &mut Rig) -> Checked {
    let (near, far) = rig.pair()?;
    let mut route = Route::new(rig, (near, far), LEN)?;
    let whole = [span(0, 0, LEN)];
    for direction in DIRECTIONS.repeat(2) {
        route.verify(rig, direction, &whole)?;
        let stale = route;
        deregister(rig, stale.remote)?;
        must_refuse(rig, stale, (direction, &whole), &[Status::DENIED])?;
        // The same memory, and most likely the same slot.
        route.remote = register(rig, far.node, stale.remote.arena, BOTH)?;
        must_refuse(rig, stale, (direction, &whole), &[Status::DENIED])?;
    }
    Ok(())
}

fn deregister_in_flight(rig: &mut Rig) -> Checked {
    const BIG: usize = 8 << 20;
    let (near, far) = rig.pair()?;
    for (direction, polls, remote) in (0..8).map(|case| (DIRECTIONS[case % 2], case & 2, case < 4))
    {
        let route = Route::new(rig, (near, far), BIG)?;
        let [source, destination] = route.sides(direction);
        let withdrawn = if remote { route.remote } else { route.local };
        let sent = rig.arenas[source.arena].snapshot();
        let token = route.start(rig, direction, &[span(0, 0, BIG)])?;
        for _ in 0..polls {
            rig.node(near.node).poll()?;
            rig.node(far.node).poll()?;
        }

        let gone = try_deregister(rig, withdrawn)?;
        let late = route.start(rig, direction, &[span(0, 0, 1)]);
        if remote && !gone {
            // Settled before the registration is gone, if the provider allows.
            late.iter().try_for_each(|&late| route.wait(rig, late).map(drop))?;
        }
        if !gone {
            deregister(rig, withdrawn)?;
        }
        let found = rig.arenas[withdrawn.arena].snapshot();
        let painted = rig.arenas[withdrawn.arena].paint(60);

        let ended = route.wait(rig, token)?;
        if let Ok(late) = late {
            let status = route.wait(rig, late)?.status;
            ensure!(status != Status::OK, "a transfer that started after deregister succeeded");
        }
        must_hold(rig, withdrawn, &painted, "deregistered memory")?;
        let written = withdrawn.arena == destination.arena;
        let found = if written { found } else { rig.arenas[destination.arena].snapshot() };
        let arrived = found[GUARD..GUARD + BIG] == sent[GUARD..GUARD + BIG];
        ensure!(arrived || ended.status != Status::OK, "OK, but not with the registered bytes");
    }
    Ok(())
}
