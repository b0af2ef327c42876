//! Patterns to send, and targets that show a stray or missing byte. Quick without optimisation.

use hmem::{Buffer, Place};

/// 1,024 bytes.
pub const KIB: usize = 1 << 10;
/// 1,048,576 bytes.
pub const MIB: usize = 1 << 20;
/// What a target holds before a transfer.
pub const BLANK: u8 = 0xEE;
/// The most that [`Guarded`] needs beyond its payload.
pub const GUARDS: usize = 2 * ALIGNED_GUARD;

const ALIGNED_GUARD: usize = 256;
/// A prime, so that no chunk can land in another's place unnoticed.
const TILE: usize = 8191;

/// Bytes that differ for each seed.
pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let mut tile = vec![0; len.min(TILE)];
    fastrand::Rng::with_seed(seed).fill(&mut tile);
    let mut bytes = tile.repeat(len.div_ceil(TILE));
    bytes.truncate(len);
    bytes
}

/// A new buffer that holds `bytes`.
#[track_caller]
pub fn holding(bytes: &[u8], place: Place) -> Buffer {
    let buffer = Buffer::alloc(bytes.len(), place).unwrap();
    buffer.copy_from_slice(bytes).unwrap();
    buffer
}

/// A new buffer of [`BLANK`] bytes.
#[track_caller]
pub fn blank(len: usize, place: Place) -> Buffer {
    holding(&vec![BLANK; len], place)
}

/// Fails with the first difference, not with megabytes of both sides.
#[track_caller]
pub fn assert_same(seen: &[u8], expected: &[u8]) {
    assert_eq!(seen.len(), expected.len(), "lengths differ");
    if seen != expected {
        let at = seen.iter().zip(expected).position(|(a, b)| a != b).unwrap();
        let shown = at..seen.len().min(at + 8);
        let (len, seen, expected) = (seen.len(), &seen[shown.clone()], &expected[shown]);
        panic!("at byte {at} of {len}: {seen:02x?}, expected {expected:02x?}");
    }
}

/// Fails unless `buffer` holds `expected`.
#[track_caller]
pub fn assert_holds(buffer: &Buffer, expected: &[u8]) {
    assert_same(&buffer.to_vec().unwrap(), expected);
}

/// A slice between guard bytes.
pub struct Guarded {
    whole: Buffer,
    guard: usize,
    /// What lies between the guards.
    pub inside: Buffer,
}

impl Guarded {
    /// Blanks the start of `arena` for `len` bytes and their guards. `skew` unaligns the slice.
    #[track_caller]
    pub fn blank(arena: &Buffer, len: usize, skew: usize) -> Self {
        let guard = ALIGNED_GUARD - skew % 64;
        let whole = arena.slice(..len + 2 * guard).unwrap();
        whole.copy_from_slice(&vec![BLANK; whole.len()]).unwrap();
        Self { inside: whole.slice(guard..guard + len).unwrap(), whole, guard }
    }

    /// The same, with `bytes` inside.
    #[track_caller]
    pub fn holding(arena: &Buffer, bytes: &[u8], skew: usize) -> Self {
        let guarded = Self::blank(arena, bytes.len(), skew);
        guarded.inside.copy_from_slice(bytes).unwrap();
        guarded
    }

    /// Fails unless the slice starts with `expected` and all else is still blank.
    #[track_caller]
    pub fn assert_holds(&self, expected: &[u8]) {
        let mut model = vec![BLANK; self.whole.len()];
        model[self.guard..][..expected.len()].copy_from_slice(expected);
        assert_holds(&self.whole, &model);
    }
}
