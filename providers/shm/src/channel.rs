//! What the two ends of a link share, and what a copy needs to know of the peer.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

use hmem_provider_api::{Link, Result};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::SendFlags;

use crate::board::Board;
use crate::copy::Landmark;
use crate::mapping::Mapping;
use crate::ring::{BACKED_AT_FIRST, RING_BYTES, Ring};
use crate::workers::MAX_WORKERS;

const SIDES_BYTES: usize = 4096;
/// A link's shared memory: two `Side`s, then the ring that each of them consumes.
pub(crate) const SEGMENT_BYTES: usize = SIDES_BYTES + 2 * RING_BYTES;

/// Has a pair of cache lines to itself, since processors fetch lines in pairs.
#[repr(C, align(128))]
pub(crate) struct Alone<T>(pub T);

/// What one end tells the other. The fields up to `released` rarely change.
#[repr(C)]
pub(crate) struct Side {
    closed: AtomicU32,
    /// Nonzero once the other end may make bulk transfers.
    pub admitted: AtomicU32,
    /// Nonzero while this end waits to be woken by a release.
    pub wants_room: AtomicU32,
    /// Nonzero while this end is not polling: ring once the producer has reached this position.
    pub wants_bell: AtomicU64,
    /// The position up to which this end has finished with its frames.
    pub released: Alone<AtomicU64>,
    /// For each of this end's threads, 1 more than the slot through which it is writing, or 0.
    pub writing: Alone<[AtomicU32; MAX_WORKERS + 1]>,
}

const _: () = assert!(2 * size_of::<Side>() <= SIDES_BYTES);

impl Side {
    #[inline]
    pub fn is_closed(&self) -> bool {
        self.closed.load(Acquire) != 0
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Caller = 0,
    Listener = 1,
}

/// The other end of a link.
pub(crate) struct Peer {
    pub board: Board,
    /// The link's number over there.
    pub link: Link,
    /// 0 if it is outside our PID namespace.
    pub pid: libc::pid_t,
    /// Tells of its death even if a forked child keeps its socket open.
    pub pidfd: Option<OwnedFd>,
    pub landmark: Landmark,
}

/// Copies keep this alive, so a socket that has hung up means that no copy is under way.
pub(crate) struct Channel {
    pub socket: OwnedFd,
    pub peer: Peer,
    memory: Arc<Mapping>,
    role: Role,
}

pub(crate) fn create_segment() -> Result<(Mapping, OwnedFd)> {
    let (memory, file) = Mapping::create("hmem-shm-link", SEGMENT_BYTES)?;
    for ring in [SIDES_BYTES, SIDES_BYTES + RING_BYTES] {
        memory.back(ring..ring + BACKED_AT_FIRST)?;
    }
    memory.back(0..SIDES_BYTES)?;
    Ok((memory, file))
}

impl Channel {
    pub fn new(socket: OwnedFd, peer: Peer, memory: Mapping, role: Role) -> Self {
        assert!(memory.len() >= SEGMENT_BYTES);
        Self { socket, peer, memory: Arc::new(memory), role }
    }

    #[inline]
    fn sides(&self) -> &[Side; 2] {
        // SAFETY: the mapping starts with two `Side`s, which are all atomics and so take any bytes.
        unsafe { &*self.memory.at(0).cast() }
    }

    #[inline]
    pub fn ours(&self) -> &Side {
        &self.sides()[self.role as usize]
    }

    #[inline]
    pub fn theirs(&self) -> &Side {
        &self.sides()[1 - self.role as usize]
    }

    /// The incoming ring and the outgoing one.
    pub fn rings(&self) -> [Ring; 2] {
        [self.role as usize, 1 - self.role as usize]
            .map(|side| Ring::new(self.memory.clone(), SIDES_BYTES + side * RING_BYTES))
    }

    pub fn is_closed(&self) -> bool {
        self.ours().is_closed() || self.theirs().is_closed()
    }

    pub fn close(&self) {
        self.ours().closed.store(1, Relaxed);
        fence(SeqCst);
        self.wake_peer();
    }

    pub fn wake_peer(&self) {
        // If this fails, the socket is readable already or the peer is gone.
        let _ = rustix::net::send(&self.socket, &[0], SendFlags::NOSIGNAL | SendFlags::DONTWAIT);
    }

    /// Whether the peer has died, or has let go of the link altogether. Makes a system call.
    pub fn peer_is_gone(&self) -> bool {
        let socket = || PollFd::new(&self.socket, PollFlags::empty());
        let process = self.peer.pidfd.as_ref().map(AsFd::as_fd);
        let process = process.map_or_else(socket, |fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        let mut both = [socket(), process];
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut both, Some(&Timespec::default())))
            .is_ok_and(|ready| ready > 0)
    }

    /// Whether the peer may be writing through this slot of ours, or through any if there is none.
    pub fn peer_is_writing(&self, slot: Option<u32>) -> bool {
        let mut marks = self.theirs().writing.0.iter().map(|mark| mark.load(SeqCst));
        marks.any(|mark| mark != 0 && slot.is_none_or(|slot| slot == mark - 1))
            && !self.peer_is_gone()
    }
}
