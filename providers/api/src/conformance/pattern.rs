//! Bytes to send, and registered memory to move them between.

use std::sync::LazyLock;

use crate::{Key, Memory};

/// A prime, so that a pattern never lines up with a provider's chunks.
const PERIOD: usize = 262_139;
/// Bytes on each side of a registration that no transfer may touch. Odd, so that it is unaligned.
pub(super) const GUARD: usize = 4099;

/// `len` bytes that differ for each seed.
pub(super) fn pattern(seed: usize, len: usize) -> Vec<u8> {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut noise = vec![0; PERIOD];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        noise
    });
    let mut bytes = Vec::with_capacity(len);
    let mut start = seed.wrapping_mul(7919) % PERIOD;
    while bytes.len() < len {
        bytes.extend_from_slice(&NOISE[start..PERIOD.min(start + len - bytes.len())]);
        start = 0;
    }
    bytes
}

/// Where two byte strings part, or `None` if they are equal.
pub(super) fn difference(found: &[u8], expected: &[u8]) -> Option<usize> {
    (found != expected).then(|| found.iter().zip(expected).take_while(|(a, b)| a == b).count())
}

/// Memory that providers' threads and devices write, and that is therefore never borrowed.
pub(super) struct Arena(*mut [u8]);

impl Arena {
    pub fn new(seed: usize, len: usize) -> Self {
        Self(Box::into_raw(pattern(seed, len + 2 * GUARD).into_boxed_slice()))
    }

    /// The part between the guards.
    pub fn memory(&self, access: u32) -> Memory {
        let address = self.0.cast::<u8>().expose_provenance() + GUARD;
        Memory::host(address as u64, (self.0.len() - 2 * GUARD) as u64, access)
    }

    /// A copy of all of it, guards included.
    pub fn snapshot(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.0.len()];
        // SAFETY: both have this length.
        unsafe { self.0.cast::<u8>().copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) };
        bytes
    }

    /// Overwrites all of it, and returns what it now holds.
    pub fn paint(&self, seed: usize) -> Vec<u8> {
        let bytes = pattern(seed, self.0.len());
        // SAFETY: both have this length.
        unsafe { self.0.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        bytes
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // SAFETY: `new` boxed it, and the rig drops its instances first.
        drop(unsafe { Box::from_raw(self.0) });
    }
}

/// An arena, registered with one instance.
#[derive(Clone, Copy)]
pub(super) struct Region {
    pub node: usize,
    pub arena: usize,
    pub id: u64,
    pub key: Key,
}
