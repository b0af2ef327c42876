//! The memory that an instance shares with all its peers: a doorbell, and its registrations.

use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

use hmem_provider_api::{Link, Memory, Result};

use crate::channel::{Alone, SEGMENT_BYTES};
use crate::mapping::{self, Mapping};

/// Links whose numbers differ by a multiple of this share a bell.
pub(crate) const BELLS: usize = 512;
const MAX_SLOTS: usize = 1 << 20;
const HEAD_BYTES: usize = 4096;
/// The table is backed this many slots at a time.
const SLOTS_AT_A_TIME: usize = 1024;

#[repr(C)]
struct Head {
    bells: Alone<[AtomicU64; BELLS / 64]>,
    asleep: Alone<AtomicU32>,
    backed_slots: Alone<AtomicU32>,
}

/// One registration. Only `writers` is written by peers.
#[repr(C)]
pub(crate) struct Slot {
    /// Differs for each registration. Zero while there is none.
    tag: AtomicU64,
    address: AtomicU64,
    len: AtomicU64,
    access: AtomicU32,
    /// How many threads of peers are writing. Too high for ever once one of them is killed.
    pub writers: AtomicU32,
}

impl Slot {
    pub fn grant(&self, tag: u64, memory: &Memory) {
        self.address.store(memory.address, Relaxed);
        self.len.store(memory.len, Relaxed);
        self.access.store(memory.access, Relaxed);
        self.tag.store(tag, Release);
    }

    pub fn withdraw(&self) {
        self.tag.store(0, Relaxed);
        fence(SeqCst);
    }

    pub fn holds(&self, tag: u64) -> bool {
        tag != 0 && self.tag.load(SeqCst) == tag
    }

    /// The memory that `tag` stands for, if it still does.
    pub fn read(&self, tag: u64) -> Option<Memory> {
        let held = self.holds(tag);
        let (address, len) = (self.address.load(Relaxed), self.len.load(Relaxed));
        let memory = Memory::host(address, len, self.access.load(Relaxed));
        fence(Acquire);
        (held && self.holds(tag)).then_some(memory)
    }
}

pub(crate) struct Board(Mapping);

impl Board {
    /// Under a file size limit the table is shorter. One too low for any link fails here.
    pub fn create() -> Result<(Self, OwnedFd)> {
        let limit = mapping::file_size_limit(SEGMENT_BYTES)?;
        let len = limit.min(HEAD_BYTES + MAX_SLOTS * size_of::<Slot>());
        let (memory, file) = Mapping::create("hmem-shm-board", len)?;
        memory.back(0..HEAD_BYTES)?;
        Ok((Self(memory), file))
    }

    pub fn open(file: &OwnedFd) -> Result<Self> {
        Mapping::open(file, HEAD_BYTES).map(Self)
    }

    #[inline]
    fn head(&self) -> &Head {
        // SAFETY: the mapping starts with a `Head`, which is all atomics and so takes any bytes.
        unsafe { &*self.0.at(0).cast() }
    }

    /// Makes the owner look at its link of this number. True if the caller must also wake it.
    pub fn ring(&self, link: Link) -> bool {
        let (head, bell) = (self.head(), link as usize % BELLS);
        head.bells.0[bell / 64].fetch_or(1 << (bell % 64), SeqCst);
        // Left set: a peer that cleared it and was then stopped would silence all the others.
        head.asleep.0.load(SeqCst) != 0
    }

    #[inline]
    pub fn has_rung(&self) -> bool {
        self.head().bells.0.iter().fold(0, |all, word| all | word.load(Relaxed)) != 0
    }

    /// Silences each bell that has rung, and passes its number to `answer`.
    pub fn answer(&self, mut answer: impl FnMut(usize)) {
        for (index, word) in self.head().bells.0.iter().enumerate() {
            let mut rung = if word.load(Relaxed) == 0 { 0 } else { word.swap(0, SeqCst) };
            while rung != 0 {
                answer(index * 64 + rung.trailing_zeros() as usize);
                rung &= rung - 1;
            }
        }
    }

    pub fn set_asleep(&self, asleep: bool) {
        self.head().asleep.0.store(asleep.into(), Relaxed);
    }

    pub fn capacity(&self) -> usize {
        (self.0.len() - HEAD_BYTES) / size_of::<Slot>()
    }

    /// Makes the slot after the last one used so far exist.
    pub fn extend_to(&self, index: usize) -> Result<()> {
        if index >= self.head().backed_slots.0.load(Relaxed) as usize {
            let end = index + SLOTS_AT_A_TIME;
            self.0.back(offset(index)..offset(end))?;
            self.head().backed_slots.0.store(end as u32, Release);
        }
        Ok(())
    }

    pub fn slot(&self, index: u32) -> Option<&Slot> {
        let exists = index < self.head().backed_slots.0.load(Acquire);
        // SAFETY: the slot lies inside the mapping, and is all atomics.
        (exists && (index as usize) < self.capacity())
            .then(|| unsafe { &*self.0.at(offset(index as usize)).cast() })
    }
}

fn offset(slot: usize) -> usize {
    HEAD_BYTES + slot * size_of::<Slot>()
}
