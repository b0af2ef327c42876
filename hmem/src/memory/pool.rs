//! A fixed amount of memory, lent out in chunks.

use parking_lot::Mutex;

use super::{Layout, Range};

/// Chunks start and end on multiples of this.
const GRAIN: usize = 4096;

pub(crate) struct Pool {
    memory: Layout,
    /// In order, and never adjacent.
    free: Mutex<Vec<Range>>,
}

impl Pool {
    pub fn new(memory: Layout) -> Self {
        Self { free: Mutex::new(vec![Range { offset: 0, len: memory.len() }]), memory }
    }

    pub fn memory(&self) -> &Layout {
        &self.memory
    }

    /// How many bytes are not lent out.
    pub fn free(&self) -> usize {
        self.free.lock().iter().map(|gap| gap.len).sum()
    }

    /// The first gap that fits `len` bytes, at least one. Low addresses stay warm in the cache.
    pub fn take(&'static self, len: usize) -> Option<Chunk> {
        let rounded = len.next_multiple_of(GRAIN);
        let mut free = self.free.lock();
        let index = free.iter().position(|gap| gap.len >= rounded)?;
        let offset = free[index].offset;
        free[index] = Range { offset: offset + rounded, len: free[index].len - rounded };
        if free[index].len == 0 {
            free.remove(index);
        }
        Some(Chunk { pool: self, offset, len })
    }

    fn give_back(&self, mut range: Range) {
        let mut free = self.free.lock();
        let index = free.partition_point(|gap| gap.offset < range.offset);
        if free.get(index).is_some_and(|next| next.offset == range.offset + range.len) {
            range.len += free.remove(index).len;
        }
        match free[..index].last_mut() {
            Some(before) if before.offset + before.len == range.offset => before.len += range.len,
            _ => free.insert(index, range),
        }
    }
}

/// Part of a pool, which goes back when this is dropped.
pub(crate) struct Chunk {
    pool: &'static Pool,
    pub offset: usize,
    pub len: usize,
}

impl Chunk {
    pub fn layout(&self) -> Layout {
        self.pool.memory.window(self.offset, self.len)
    }

    pub fn address(&self) -> usize {
        self.pool.memory.runs().all()[0].address + self.offset
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        self.pool.give_back(Range { offset: self.offset, len: self.len.next_multiple_of(GRAIN) });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Buffer, Place};

    #[test]
    fn chunks_never_overlap_and_all_come_back() {
        let len = 64 * GRAIN;
        let memory = Buffer::alloc(len, Place::Host).unwrap().layout();
        let pool: &'static Pool = Box::leak(Box::new(Pool::new(memory)));
        let (mut rng, mut held) = (fastrand::Rng::with_seed(2), Vec::<Chunk>::new());
        for _ in 0..5000 {
            match pool.take(rng.usize(1..9 * GRAIN)) {
                Some(new) => {
                    let apart = |old: &Chunk| {
                        old.offset + old.len <= new.offset || new.offset + new.len <= old.offset
                    };
                    assert!(held.iter().all(apart) && new.offset + new.len <= len);
                    held.push(new);
                }
                None => held.retain(|_| rng.bool()),
            }
        }
        held.clear();
        assert!(pool.take(len).is_some());
    }
}
