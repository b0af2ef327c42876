//! What the processes of a round share. It is all atomics, so a kill can leave nothing half done.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use rustix::mm::{MapFlags, ProtFlags};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::mail::Ring;
use crate::plan::{SITES, TIMEOUT, WORKERS, worker_of};
use crate::tally::Tally;

const NOISE: usize = 8 << 20;
/// A closed connection's last events may trail the first of the next one by this much.
const SETTLING: Duration = Duration::from_millis(250);

/// The machine's monotonic clock.
pub type Time = Duration;
/// The time of a fault that has not ended.
pub const ONGOING: Time = Duration::from_secs(1 << 32);

pub fn now() -> Time {
    clock_gettime(ClockId::Monotonic).try_into().unwrap()
}

/// A time, which starts at zero.
#[repr(transparent)]
pub struct Stamp(AtomicU64);

impl Stamp {
    pub fn get(&self) -> Time {
        Duration::from_nanos(self.0.load(SeqCst))
    }

    pub fn set(&self, time: Time) {
        self.0.store(time.as_nanos() as u64, SeqCst);
    }
}

/// How far the round is, or how far a worker has followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Starting,
    Faults,
    /// Work goes on with no faults, until every two sites have shown that they reach each other.
    Healing,
    Draining,
    Closing,
    Leaving,
}

#[repr(transparent)]
pub struct SharedPhase(AtomicU64);

impl SharedPhase {
    pub fn get(&self) -> Phase {
        use Phase::*;
        [Starting, Faults, Healing, Draining, Closing, Leaving][self.0.load(SeqCst) as usize]
    }

    pub fn set(&self, phase: Phase) {
        self.0.store(phase as u64, SeqCst);
    }
}

/// One endpoint's lifetime.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Life {
    pub site: usize,
    pub born: Time,
}

/// Each fault is entered before it begins, as [`ONGOING`], and gets its time when it has ended.
#[repr(C)]
pub struct WorkerState {
    pub phase: SharedPhase,
    pub killed: Stamp,
    pub cut_off: Stamp,
    pub driver_failed: Stamp,
    /// Set by a thread that does nothing else, so that a gap shows a stop or an overloaded machine.
    beat: Stamp,
    stalled: Stamp,
    /// Since when it has been opening an endpoint, or zero, and when a slow opening last ended.
    opening: Stamp,
    opened_slowly: Stamp,
    /// The last turn of its main loop.
    pub turned: Stamp,
}

impl WorkerState {
    const STALL: Duration = TIMEOUT.checked_div(4).unwrap();

    pub fn beat(&self) {
        let time = now();
        if time.saturating_sub(self.beat.get()) > Self::STALL {
            self.stalled.set(time);
        }
        self.beat.set(time);
    }

    pub fn while_opening<T>(&self, open: impl FnOnce() -> T) -> T {
        self.opening.set(now());
        let opened = open();
        self.opened_slowly.set(self.starved());
        self.opening.set(Duration::ZERO);
        opened
    }

    /// When it last ran too slowly to open an endpoint in good time, and so to answer a call.
    fn starved(&self) -> Time {
        let (opening, time) = (self.opening.get(), now());
        let is_slow = !opening.is_zero() && time.saturating_sub(opening) > 2 * Self::STALL;
        if is_slow { time } else { self.opened_slowly.get() }
    }

    /// When it was last held up or cut off for so long that a peer may have given up on it.
    pub fn absent(&self) -> Time {
        let (beat, time) = (self.beat.get(), now());
        let stalled =
            if time.saturating_sub(beat) > Self::STALL { time } else { self.stalled.get() };
        stalled.max(self.cut_off.get())
    }
}

#[repr(C)]
pub struct Board {
    /// Every payload is a part of this. It never changes.
    noise: [u8; NOISE],
    pub phase: SharedPhase,
    pub workers: [WorkerState; WORKERS],
    /// Zero while the site has no endpoint.
    pub born: [Stamp; SITES],
    /// When the first site last closed its peer, the second.
    pub closed: [[Stamp; SITES]; SITES],
    /// When the last message began that the first site got over its present peer, the second.
    pub proved: [[Stamp; SITES]; SITES],
    /// From the first worker to the second.
    pub rings: [[Ring; WORKERS]; WORKERS],
    pub tally: Tally,
}

impl Board {
    pub fn create(directory: &Path, seed: u64) -> &'static Self {
        let file = File::create(directory.join("board")).unwrap();
        file.set_len(size_of::<Self>() as u64).unwrap();
        // Its length is a prime, so no misplaced chunk lands on its like.
        let mut tile = vec![0; 262_139];
        fastrand::Rng::with_seed(seed).fill(&mut tile);
        file.write_all_at(&tile.repeat(NOISE.div_ceil(tile.len()))[..NOISE], 0).unwrap();
        Self::open(directory)
    }

    pub fn open(directory: &Path) -> &'static Self {
        let file = File::options().read(true).write(true).open(directory.join("board")).unwrap();
        let (len, rights) = (size_of::<Self>(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the file is as long as a board and stays mapped. Any bytes make a valid board,
        // and only its atomics are written from now on.
        unsafe {
            let start =
                rustix::mm::mmap(std::ptr::null_mut(), len, rights, MapFlags::SHARED, file, 0);
            &*start.unwrap().cast()
        }
    }

    pub fn noise(&self, seed: u64, len: usize) -> &[u8] {
        &self.noise[seed as usize % (NOISE - len)..][..len]
    }

    pub fn life(&self, site: usize) -> Option<Life> {
        let born = self.born[site].get();
        (born > self.workers[worker_of(site)].killed.get()).then_some(Life { site, born })
    }

    pub fn is_alive(&self, life: Life) -> bool {
        self.life(life.site) == Some(life)
    }

    /// Faults before this time no longer explain anything between these two.
    pub fn sound_since(&self, [a, b]: [Life; 2]) -> Time {
        let proved = self.proved[a.site][b.site].get().min(self.proved[b.site][a.site].get());
        proved.saturating_sub(SETTLING).max(a.born).max(b.born)
    }

    /// Whether a fault since then may have ended the connection between these two.
    pub fn is_disturbed(&self, [a, b]: [Life; 2], since: Time) -> bool {
        let is_hit = |one: Life, other: Life| {
            !self.is_alive(one)
                || self.closed[one.site][other.site].get() > since
                || self.workers[worker_of(one.site)].absent() > since
                || self.workers[worker_of(one.site)].starved() > since
        };
        is_hit(a, b) || is_hit(b, a)
    }

    /// The time since `start` in which every worker has been running and connected.
    pub fn undisturbed_for(&self, start: Time) -> Duration {
        let present = self.workers.iter().filter(|worker| worker.phase.get() != Phase::Starting);
        now().saturating_sub(present.map(WorkerState::absent).fold(start, Time::max))
    }
}
