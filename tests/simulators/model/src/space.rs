//! Device addresses, which fault if the CPU touches them.

use std::collections::BTreeMap;

use crate::storage::Mapping;
use crate::{Fault, Result};

/// The unit in which device memory is given out.
pub const PAGE: usize = 4096;

pub(crate) struct Space {
    whole: Mapping,
    /// The end of each range in use, by its start.
    taken: BTreeMap<usize, usize>,
}

impl Space {
    pub fn new() -> Result<Space> {
        Ok(Space { whole: Mapping::inaccessible(1 << 40)?, taken: BTreeMap::new() })
    }

    pub fn contains(&self, address: usize) -> bool {
        address.wrapping_sub(self.whole.address) < self.whole.len
    }

    /// Takes the lowest range that fits, so that a freed address comes back at once and
    /// neighbours have no gap between them.
    pub fn take(&mut self, len: usize, alignment: usize) -> Result<usize> {
        let limit = self.whole.address + self.whole.len;
        let mut gap = self.whole.address;
        for (&next, &end) in self.taken.iter().chain(Some((&limit, &limit))) {
            let start = gap.next_multiple_of(alignment);
            if start.saturating_add(len) <= next {
                self.taken.insert(start, start + len);
                return Ok(start);
            }
            gap = end;
        }
        Err(Fault::OutOfMemory)
    }

    /// Gives back the range that holds an address.
    pub fn give_back(&mut self, address: usize) {
        if let Some((&start, _)) = self.taken.range(..=address).next_back() {
            self.taken.remove(&start);
        }
    }
}
