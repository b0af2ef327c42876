//! The owner's memory, part of which a peer may read or write, and tries at the rest of it.

use std::slice::from_ref;

use super::*;
use crate::endpoint::path::{Route, Via};
use crate::endpoint::wire::{At, Role};
use crate::memory::Range;
use crate::memory::share::Ticket;
use crate::{Access, Key, Region};

/// The length of each slot: too long for the one-frame way, and short enough for a frame.
pub const SLOT: usize = 20_000;
const GUARD: usize = 256;
const LONG: usize = 300_000;
/// What a peer must never see or change, what it may see, and what an empty receive holds.
const SECRET: u8 = 0x5C;
pub const PUBLIC: u8 = 0x22;
pub const BLANK: u8 = 0xBB;
/// The rogue's payload.
pub const FOREIGN: u8 = 0x11;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Slot {
    Readable,
    Writable,
    Both,
    /// Its region has been closed.
    Stale,
    /// The rogue is not given its region's key.
    Private,
    Sent,
    FirstReceive,
    SecondReceive,
    /// The owner reads into it.
    Fetched,
}

use Slot::*;

const SLOTS: [Slot; 9] =
    [Readable, Writable, Both, Stale, Private, Sent, FirstReceive, SecondReceive, Fetched];

/// Slots between guard bytes.
pub struct Arena {
    whole: Buffer,
    fresh: Vec<u8>,
    /// Those of the first four slots.
    pub keys: Vec<Key>,
    /// A message that no provider sends eagerly, between guards of its own.
    pub long: Buffer,
    _regions: Vec<Region>,
}

fn place_of(slot: Slot) -> std::ops::Range<usize> {
    let start = GUARD + slot as usize * (SLOT + GUARD);
    start..start + SLOT
}

/// Whether it has more of `byte` in a row than a header has by chance.
pub fn has_run(bytes: &[u8], byte: u8) -> bool {
    bytes.contains(&byte) && bytes.windows(6).any(|run| run == [byte; 6])
}

#[track_caller]
pub fn assert_no_secret(bytes: &[u8]) {
    assert!(!has_run(bytes, SECRET), "bytes that were not granted have got out");
}

impl Arena {
    pub fn new(owner: &Endpoint) -> Self {
        let mut fresh = vec![SECRET; place_of(Fetched).end + GUARD];
        for slot in SLOTS {
            fresh[place_of(slot)].fill(match slot {
                Writable | Stale | Private => SECRET,
                Readable | Both | Sent => PUBLIC,
                FirstReceive | SecondReceive | Fetched => BLANK,
            });
        }
        let whole = Buffer::from(fresh.clone());
        let register = |slot, access| {
            let buffer = whole.slice(place_of(slot)).unwrap();
            let halves = [buffer.slice(..SLOT / 2).unwrap(), buffer.slice(SLOT / 2..).unwrap()];
            owner.register(if slot == Both { &halves } else { from_ref(&buffer) }, access).unwrap()
        };
        let rights = [Access::Read, Access::Write].into_iter().chain([Access::ReadWrite; 3]);
        let mut regions =
            Vec::from_iter(SLOTS.into_iter().zip(rights).map(|(a, b)| register(a, b)));
        let keys = regions[..Private as usize].iter().map(|it| it.key().clone()).collect();
        regions.remove(Stale as usize).close().unwrap();
        let long = [&[SECRET; GUARD][..], &vec![PUBLIC; LONG], &[SECRET; GUARD]].concat();
        let long = Buffer::from(long).slice(GUARD..GUARD + LONG).unwrap();
        Self { whole, fresh, keys, long, _regions: regions }
    }

    pub fn buffer(&self, slot: Slot) -> Buffer {
        self.whole.slice(place_of(slot)).unwrap()
    }

    /// Checks that only what was granted has changed, and says which regions have. Then it makes
    /// the memory fresh again. No transfer is under way.
    #[track_caller]
    pub fn check_and_renew(&self) -> Vec<Slot> {
        let (mut now, mut changed) = (self.whole.to_vec().unwrap(), Vec::new());
        for slot in [Writable, Both, FirstReceive, SecondReceive, Fetched] {
            let (now, fresh) = (&mut now[place_of(slot)], &self.fresh[place_of(slot)]);
            if slot != Writable {
                assert_no_secret(now);
            }
            changed.extend((now != fresh).then_some(slot));
            now.copy_from_slice(fresh);
        }
        assert!(now == self.fresh, "memory that was not granted has been written");
        self.whole.copy_from_slice(&self.fresh).unwrap();
        changed
    }
}

impl Scene {
    /// Asks the owner to serve these ranges.
    pub fn serve(&mut self, link: Link, id: TransferId, key: &Key, ranges: &[Range], role: Role) {
        self.say(link, Control::Serve { id, region: key.region(), ranges: ranges.len(), role });
        for some in ranges.chunks(wire::RANGES_PER_FRAME) {
            self.say(link, Control::Step { id, step: Step::Ranges(some.to_vec()) });
        }
    }

    pub fn ask(&mut self, link: Link, id: TransferId, attempt: u32, via: Via, len: usize) -> bool {
        let step = Step::Ask { attempt, route: Route { via, ..Route::EAGER }, len };
        self.say(link, Control::Step { id, step })
    }
}

#[test]
fn only_a_live_key_reads_and_writes_and_only_within_its_rights_and_bounds() {
    for provider in PROVIDERS {
        let mut scene = Scene::new(provider);
        let (arena, (link, _)) = (Arena::new(&scene.owner), scene.join().unwrap());
        let mut ids = (2..).step_by(2);
        for (slot, key) in SLOTS.into_iter().zip(&arena.keys) {
            for offset in [0, SLOT - 64, SLOT - 63, SLOT, usize::MAX - 31] {
                let (range, fits) = (Range { offset, len: 64 }, offset <= SLOT - 64);
                let [read, write] = [(); 2].map(|()| ids.next().unwrap());
                scene.serve(link, read, key, &[range], Role::Source);
                scene.ask(link, read, 1, Via::OneFrame, 64);
                let was_read = scene.hear_all(link).iter().any(|frame| {
                    assert_no_secret(frame);
                    has_run(frame, PUBLIC)
                });
                let done = Step::Done(Ok(Route::EAGER));
                scene.say(link, Control::Step { id: read, step: done });

                let role = Role::Sink { terms: terms(64), offer: Some(At::Inline) };
                scene.serve(link, write, key, &[range], role);
                let range = Range { offset: 0, len: 64 };
                let step = Step::Piece { attempt: 0, range, at: At::Inline };
                scene.say_frame(link, &encoded(&Control::Step { id: write, step }, &[FOREIGN; 64]));
                scene.hear_all(link);
                let was_written = arena.check_and_renew() == [slot];
                let granted = [Readable, Writable].map(|it| fits && [it, Both].contains(&slot));
                assert_eq!([was_read, was_written], granted, "{provider}: {slot:?} at {offset}");
            }
        }
    }
}

#[test]
fn a_piece_that_comes_by_another_way_than_was_asked_for_is_refused() {
    for provider in PROVIDERS {
        let mut scene = Scene::new(provider);
        let (arena, (link, _)) = (Arena::new(&scene.owner), scene.join().unwrap());
        let (key, role) =
            (&arena.keys[Both as usize], Role::Sink { terms: terms(SLOT), offer: None });
        scene.serve(link, 2, key, &[Range { offset: 0, len: SLOT }], role);
        let Some(Control::Step { step: Step::Ask { attempt, route, .. }, .. }) = scene.hear(link)
        else {
            panic!("{provider}: no way is asked for")
        };
        assert_ne!(route.via, Via::Frames);
        let step = Step::Piece { attempt, range: Range { offset: 0, len: 64 }, at: At::Inline };
        scene.say_frame(link, &encoded(&Control::Step { id: 2, step }, &[FOREIGN; 64]));
        let answer = scene.hear(link).unwrap();
        assert!(matches!(answer, Control::Step { step: Step::Done(Err(_)), .. }), "{answer:?}");
        assert_eq!(arena.check_and_renew(), []);
    }
}

#[test]
fn a_remote_peer_that_claims_to_be_this_process_cannot_read_a_write_only_region() {
    let mut scene = Scene::new("tcp");
    let arena = Arena::new(&scene.owner);
    scene.process = ProcessId::current();
    if let Some((link, _)) = scene.join() {
        let loot = Ticket { export: arena.keys[Writable as usize].export(), offset: 0 };
        let role = Role::Sink { terms: terms(SLOT), offer: Some(At::Export(loot)) };
        scene.serve(link, 2, &arena.keys[Both as usize], &[Range { offset: 0, len: SLOT }], role);
        scene.hear_all(link);
    }
    assert_eq!(arena.check_and_renew(), []);
}

#[test]
fn an_endpoint_that_is_called_cannot_claim_to_be_the_callers_process_either() {
    let mut scene = Scene::new("tcp");
    let Address { mut doors, .. } = Address::parse(scene.owner.address()).unwrap();
    doors[0].address = scene.rogue.address().to_vec();
    let secret = Secret(random());
    let peer = scene.owner.connect(&Address { secret, doors }.to_text()).unwrap();
    scene.until("the owner calls", |scene| !scene.lines.is_empty());
    let link = *scene.lines.keys().next().unwrap();
    let Some(Control::Hello { nonce }) = scene.hear(link) else { panic!("no hello") };
    scene.say(link, Control::Challenge { nonce, proof: secret.prove(Prover::Owner, [nonce; 2]) });
    let Some(Control::Response { process, kin, .. }) = scene.hear(link) else { panic!("no proof") };
    scene.say(link, Control::Welcome { process, kin, session: 1 });
    assert!(scene.hear(link).is_none() && peer.provider().is_none());
}

#[test]
fn a_remote_peer_is_never_offered_memory_to_map() {
    let mut scene = Scene::new("tcp");
    let (arena, (link, _)) = (Arena::new(&scene.owner), scene.join().unwrap());
    for (via, id) in [Via::Loan, Via::DeviceChunks, Via::SharedChunks].into_iter().zip([2, 4, 6]) {
        scene.serve(link, id, &arena.keys[0], &[Range { offset: 0, len: SLOT }], Role::Source);
        scene.ask(link, id, 1, via, SLOT);
        let answer = scene.hear(link).unwrap();
        assert!(!matches!(answer, Control::Step { step: Step::Piece { .. }, .. }), "{answer:?}");
    }
}
