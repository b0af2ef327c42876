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
    /// The same for the ranges between them.
    gaps: BTreeMap<usize, usize>,
}

impl Space {
    pub fn new() -> Result<Space> {
        let whole = Mapping::inaccessible(1 << 40)?;
        let gaps = BTreeMap::from([(whole.address, whole.address + whole.len)]);
        Ok(Space { whole, taken: BTreeMap::new(), gaps })
    }

    pub fn contains(&self, address: usize) -> bool {
        address.wrapping_sub(self.whole.address) < self.whole.len
    }

    /// Takes the lowest range that fits, so that a freed address comes back at once and
    /// neighbours have no gap between them.
    pub fn take(&mut self, len: usize, alignment: usize) -> Result<usize> {
        let len = len.checked_next_multiple_of(alignment.min(PAGE)).ok_or(Fault::OutOfMemory)?;
        let mut gaps = self.gaps.iter().map(|(&start, &end)| start..end);
        let gap =
            gaps.find(|gap| gap.start.next_multiple_of(alignment).saturating_add(len) <= gap.end);
        let gap = gap.ok_or(Fault::OutOfMemory)?;
        let start = gap.start.next_multiple_of(alignment);
        self.gaps.remove(&gap.start);
        let rests = [(gap.start, start), (start + len, gap.end)];
        self.gaps.extend(rests.into_iter().filter(|(start, end)| start < end));
        self.taken.insert(start, start + len);
        Ok(start)
    }

    /// Gives back the range that holds an address, if any does.
    pub fn give_back(&mut self, address: usize) {
        let holder = self.taken.range(..=address).next_back().filter(|&(_, &end)| address < end);
        let Some((&start, &end)) = holder else { return };
        self.taken.remove(&start);
        let end = self.gaps.remove(&end).unwrap_or(end);
        let before = self.gaps.range(..start).next_back().filter(|&(_, &end)| end == start);
        self.gaps.insert(before.map_or(start, |(&start, _)| start), end);
    }
}
