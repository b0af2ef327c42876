//! What the conformance kit leaves out: stalled peers, and the largest sizes and counts.

use std::os::fd::OwnedFd;

use hmem_provider_api::{
    Direction, EventKind, Link, Memory, Provider, Registration, Span, Status, Transfer,
};
use rustix::fs::{MemfdFlags, ftruncate, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};

use crate::node::Node;

const BOTH: u32 = Memory::REMOTE_READ | Memory::REMOTE_WRITE;

/// The memory must be declared before the node, so that it is dropped later.
fn register(node: &mut Node, start: *mut u8, len: usize) -> Registration {
    // SAFETY: the memory outlives the node.
    unsafe { node.tcp.register(&Memory::host(start as u64, len as u64, BOTH)) }.unwrap()
}

fn start(node: &mut Node, link: Link, way: Direction, sides: [Registration; 2], len: usize) {
    let spans = [Span { local: 0, remote: 0, len: len as u64 }];
    let transfer = Transfer::new(link, way, sides[0].id, sides[1].key.as_bytes(), &spans, 0);
    node.tcp.transfer(&transfer).unwrap();
}

/// Reads `len` random bytes of `owner`'s, and checks them.
pub fn read_and_verify(reader: &mut Node, link: Link, owner: &mut Node, len: usize) {
    let (mut source, mut target) = (vec![0; len], vec![0; len]);
    fastrand::Rng::with_seed(len as u64).fill(&mut source);
    let sides =
        [register(reader, target.as_mut_ptr(), len), register(owner, source.as_mut_ptr(), len)];
    start(reader, link, Direction::READ, sides, len);
    assert_eq!(reader.expect(EventKind::TRANSFERRED, &mut [owner]).status, Status::OK);
    reader.tcp.deregister(sides[0].id).unwrap();
    owner.until(&mut [], |owner| owner.tcp.deregister(sides[1].id).is_ok());
    assert!(source == target);
}

#[test]
fn closing_frees_memory_from_a_peer_that_does_nothing() {
    const LEN: usize = 1 << 20;
    let (mut ours, mut theirs) = (vec![0u8; LEN], vec![0u8; LEN]);
    let (mut near, mut stopped) = (Node::on_loopback(), Node::on_loopback());
    let (link, _) = near.link(&mut stopped);
    let sides = [
        register(&mut near, ours.as_mut_ptr(), LEN),
        register(&mut stopped, theirs.as_mut_ptr(), LEN),
    ];
    // More small ones than their window holds, and one that waits for lanes.
    let lens = [vec![100; 40], vec![LEN]].concat();
    lens.iter().for_each(|&len| start(&mut near, link, Direction::READ, sides, len));
    assert_eq!(near.tcp.deregister(sides[0].id).unwrap_err().status, Status::AGAIN);
    near.tcp.close(link);
    for _ in lens {
        assert_eq!(near.expect(EventKind::TRANSFERRED, &mut []).status, Status::CLOSED);
    }
    near.tcp.deregister(sides[0].id).unwrap();
}

#[test]
fn two_hundred_thousand_registrations_have_distinct_secrets() {
    let mut byte = 0;
    let mut node = Node::on_loopback();
    let all: Vec<_> = (0..200_000).map(|_| register(&mut node, &raw mut byte, 1)).collect();
    let secrets: std::collections::HashSet<_> =
        all.iter().map(|it| &it.key.as_bytes()[4..]).collect();
    assert_eq!(secrets.len(), all.len());
    all.iter().for_each(|it| node.tcp.deregister(it.id).unwrap());
}

/// A long range that takes little memory: one tile, mapped over and over, between a first and a
/// last tile of their own.
struct Tiled(*mut u8);

impl Tiled {
    const TILE: usize = 4 << 20;
    const LEN: usize = (4 << 30) + Self::TILE;

    fn new() -> Self {
        let file: OwnedFd = memfd_create("tile", MemfdFlags::CLOEXEC).unwrap();
        ftruncate(&file, Self::TILE as u64).unwrap();
        let both = ProtFlags::READ | ProtFlags::WRITE;
        let lazy = MapFlags::PRIVATE | MapFlags::NORESERVE;
        // SAFETY: the tiles replace only parts of the fresh mapping.
        unsafe {
            let start = mmap_anonymous(std::ptr::null_mut(), Self::LEN, both, lazy).unwrap();
            for offset in (Self::TILE..Self::LEN - Self::TILE).step_by(Self::TILE) {
                let fixed = MapFlags::SHARED | MapFlags::FIXED | MapFlags::POPULATE;
                mmap(start.byte_add(offset), Self::TILE, both, fixed, &file, 0).unwrap();
            }
            Self(start.cast())
        }
    }

    /// The first tile, the repeated one, or the last. No transfer may be running.
    fn tile(&mut self, which: usize) -> &mut [u8] {
        let offset = [0, Self::TILE, Self::LEN - Self::TILE][which];
        // SAFETY: the tile lies within the mapping.
        unsafe { std::slice::from_raw_parts_mut(self.0.add(offset), Self::TILE) }
    }
}

impl Drop for Tiled {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no longer in use.
        unsafe { munmap(self.0.cast(), Self::LEN) }.unwrap();
    }
}

#[test]
fn four_gibibytes_and_one_byte_arrive() {
    const LEN: usize = (4 << 30) + 1;
    let (mut source, mut target) = (Tiled::new(), Tiled::new());
    (0..3).for_each(|which| fastrand::Rng::with_seed(which as u64).fill(source.tile(which)));
    source.tile(2)[..2].fill(1);
    let (mut near, mut far) = (Node::on_loopback(), Node::on_loopback());
    let (link, _) = near.link(&mut far);
    let sides = [register(&mut near, target.0, LEN), register(&mut far, source.0, LEN)];
    start(&mut near, link, Direction::READ, sides, LEN);
    assert_eq!(near.expect(EventKind::TRANSFERRED, &mut [&mut far]).status, Status::OK);
    assert!(target.tile(0) == source.tile(0) && target.tile(1) == source.tile(1));
    assert_eq!(target.tile(2)[..2], [1, 0]);
}
