//! Transfers that succeed: the right bytes, nowhere else, and one event for each.

use super::pattern::{Arena, GUARD, Region, difference};
use super::rig::{End, Rig};
use super::{Check, Checked};
use crate::{Abilities, Direction, Error, Memory, Span, Status, Transfer};

pub(super) const CHECKS: &[Check] = &[
    ("transfers of every size arrive whole", sizes),
    ("an instance transfers to itself", to_itself),
    ("scattered spans touch nothing else", scattered),
    ("a transfer may have the most spans", most_spans),
    ("many transfers queue", many_at_once),
    ("each transfer ends after its link", after_close),
];

pub(super) const BOTH: u32 = Memory::REMOTE_READ | Memory::REMOTE_WRITE;
pub(super) const DIRECTIONS: [Direction; 2] = [Direction::READ, Direction::WRITE];

pub(super) fn span(local: usize, remote: usize, len: usize) -> Span {
    Span { local: local as u64, remote: remote as u64, len: len as u64 }
}

pub(super) fn register(rig: &mut Rig, node: usize, arena: usize, access: u32) -> Checked<Region> {
    rig.require(node, Abilities::BULK, "BULK")?;
    let memory = rig.arenas[arena].memory(access);
    // SAFETY: the rig drops its instances before its arenas.
    let registration = unsafe { rig.node(node).instance.register(&memory) }?;
    Ok(Region { node, arena, id: registration.id, key: registration.key })
}

pub(super) fn new_region(rig: &mut Rig, node: usize, len: usize, access: u32) -> Checked<Region> {
    rig.arenas.push(Arena::new(rig.arenas.len(), len));
    register(rig, node, rig.arenas.len() - 1, access)
}

/// A link, and a region on each side of it.
#[derive(Clone, Copy)]
pub(super) struct Route {
    pub near: End,
    pub local: Region,
    pub remote: Region,
}

impl Route {
    /// The local region grants peers nothing, since its own transfers need no rights.
    pub fn new(rig: &mut Rig, (near, far): (End, End), len: usize) -> Checked<Self> {
        let local = new_region(rig, near.node, len, 0)?;
        Ok(Self { near, local, remote: new_region(rig, far.node, len, BOTH)? })
    }

    /// The source and the destination.
    pub fn sides(&self, direction: Direction) -> [Region; 2] {
        match direction {
            Direction::READ => [self.remote, self.local],
            _ => [self.local, self.remote],
        }
    }

    /// Starts a transfer and returns its token. The key and the spans are then overwritten.
    pub fn start(&self, rig: &mut Rig, direction: Direction, spans: &[Span]) -> Result<u64, Error> {
        let node = rig.node(self.near.node);
        let token = u64::MAX - node.transfers.len() as u64;
        let (mut key, mut spans) = (self.remote.key.as_bytes().to_vec(), spans.to_vec());
        let transfer = Transfer::new(self.near.link, direction, self.local.id, &key, &spans, token);
        node.instance.transfer(&transfer)?;
        node.transfers.insert(token, None);
        key.fill(0);
        spans.fill(span(0, 0, 0));
        std::hint::black_box((&key, &spans));
        Ok(token)
    }

    /// How the transfer ended. The status may be `OK`.
    pub fn wait(&self, rig: &mut Rig, token: u64) -> Checked<Error> {
        rig.until("TRANSFERRED", |rig| Ok(rig.node(self.near.node).transfers[&token].clone()))
    }

    /// Runs one transfer, and compares both regions with a model.
    pub fn verify(&self, rig: &mut Rig, direction: Direction, spans: &[Span]) -> Checked {
        self.verify_many(rig, direction, spans, spans.len())
    }

    /// The same with several transfers at once, each of `group` spans.
    fn verify_many(
        &self,
        rig: &mut Rig,
        direction: Direction,
        spans: &[Span],
        group: usize,
    ) -> Checked {
        let [from, to] = self.sides(direction);
        let seed = 100 + rig.node(self.near.node).transfers.len();
        let source = rig.arenas[from.arena].paint(seed);
        let mut expected = rig.arenas[to.arena].paint(99);
        for span in spans {
            let (local, remote) = (GUARD + span.local as usize, GUARD + span.remote as usize);
            let (from, to) =
                if direction == Direction::READ { (remote, local) } else { (local, remote) };
            let len = span.len as usize;
            expected[to..to + len].copy_from_slice(&source[from..from + len]);
        }
        let tokens = spans.chunks(group).map(|spans| self.start(rig, direction, spans));
        for token in tokens.collect::<Result<Vec<_>, _>>()? {
            let ended = self.wait(rig, token)?;
            ensure!(ended.status == Status::OK, "a transfer failed: {ended}");
        }
        must_hold(rig, to, &expected, "the destination of a finished transfer")?;
        must_hold(rig, from, &source, "the source of a transfer")
    }
}

/// Compares a region, guards included, with what it should hold.
pub(super) fn must_hold(rig: &Rig, region: Region, expected: &[u8], what: &str) -> Checked {
    match difference(&rig.arenas[region.arena].snapshot(), expected) {
        Some(at) => Err(format!("{what} is wrong at offset {}", at as i64 - GUARD as i64).into()),
        None => Ok(()),
    }
}

fn sizes(rig: &mut Rig) -> Checked {
    let (near, far) = rig.pair()?;
    let lens = [1, 7, 4096, 65_537, (1 << 20) - 1, (9 << 20) + 3];
    for (link, len) in
        [(near, far), (far, near)].into_iter().flat_map(|link| lens.map(|len| (link, len)))
    {
        let route = Route::new(rig, link, len)?;
        DIRECTIONS.into_iter().try_for_each(|way| route.verify(rig, way, &[span(0, 0, len)]))?;
    }
    Ok(())
}

fn to_itself(rig: &mut Rig) -> Checked {
    let node = rig.open()?;
    let (near, far) = rig.connect(node, node)?;
    rig.admit(near);
    rig.admit(far);
    let route = Route::new(rig, (near, far), 3 << 20)?;
    DIRECTIONS.into_iter().try_for_each(|way| route.verify(rig, way, &[span(1, 2, 2 << 20)]))
}

/// Spans of random length and alignment, each in a slot of its own on both sides.
fn scatter(count: usize, slot: usize) -> Vec<Span> {
    let mut random = fastrand::Rng::with_seed(count as u64);
    let mut remote_slots: Vec<usize> = (0..count).collect();
    random.shuffle(&mut remote_slots);
    let spans = remote_slots.into_iter().enumerate().map(|(local, remote)| {
        let len = if random.u8(..4) == 0 { slot } else { random.usize(1..=slot) };
        let mut place = |index: usize| index * slot + random.usize(..=slot - len);
        span(place(local), place(remote), len)
    });
    let mut spans: Vec<Span> = spans.collect();
    random.shuffle(&mut spans);
    spans
}

fn scattered(rig: &mut Rig) -> Checked {
    let link = rig.pair()?;
    for (count, slot) in [(2, 10), (1025, 3), (5000, 900), (7, 1_200_000)] {
        let (route, spans) = (Route::new(rig, link, count * slot)?, scatter(count, slot));
        DIRECTIONS.into_iter().try_for_each(|way| route.verify(rig, way, &spans))?;
    }
    Ok(())
}

fn most_spans(rig: &mut Rig) -> Checked {
    let link = rig.pair()?;
    let route = Route::new(rig, link, 2 * Transfer::MAX_SPANS)?;
    let spans: Vec<Span> = (0..Transfer::MAX_SPANS).map(|at| span(2 * at, at, 1)).collect();
    route.verify(rig, Direction::READ, &spans)
}

fn many_at_once(rig: &mut Rig) -> Checked {
    let link = rig.pair()?;
    rig.node(link.0.node).batch = 3;
    for (count, slot) in [(3000, 700), (24, 500_000)] {
        let (route, spans) = (Route::new(rig, link, count * slot)?, scatter(count, slot));
        DIRECTIONS.into_iter().try_for_each(|way| route.verify_many(rig, way, &spans, 2))?;
    }
    rig.exchange(link)
}

fn after_close(rig: &mut Rig) -> Checked {
    const PIECE: usize = 1 << 20;
    let endings: [fn(&mut Rig, End, End); 3] = [
        |rig, near, _| rig.close(near),
        |rig, _, far| rig.close(far),
        |rig, _, far| rig.destroy(far.node),
    ];
    for (direction, end) in DIRECTIONS.into_iter().flat_map(|way| endings.map(|end| (way, end))) {
        let (near, far) = rig.pair()?;
        let route = Route::new(rig, (near, far), 8 * PIECE)?;
        let [source, destination] = route.sides(direction);
        let sent = rig.arenas[source.arena].snapshot();
        let offsets = (0..8).map(|index| index * PIECE);
        let tokens = offsets.clone().map(|at| route.start(rig, direction, &[span(at, at, PIECE)]));
        let tokens = tokens.collect::<Result<Vec<_>, _>>()?;
        end(rig, near, far);

        let endings = tokens.into_iter().map(|token| route.wait(rig, token));
        let endings = endings.collect::<Checked<Vec<_>>>()?;
        let found = rig.arenas[destination.arena].snapshot();
        for (at, ended) in offsets.zip(endings) {
            let piece = GUARD + at..GUARD + at + PIECE;
            let arrived = found[piece.clone()] == sent[piece];
            ensure!(arrived || ended.status != Status::OK, "a transfer cut short reported OK");
        }
        let painted = rig.arenas[route.local.arena].paint(50);
        rig.linger()?;
        must_hold(rig, route.local, &painted, "local memory after TRANSFERRED")?;
    }
    Ok(())
}
