//! A sequence of bytes that lies in runs of memory, and the selecting and pairing of such runs.

use std::any::Any;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::pinned::PinnedBlock;
use crate::Place;
use crate::backend::Block;
use crate::place::Kind;

/// Keeps memory alive.
pub(crate) type Keep = Arc<dyn Any + Send + Sync>;

/// Where memory is, as far as a copy cares.
#[derive(Clone)]
pub(crate) enum Site {
    Pageable,
    /// Within one block of ours, which each vendor pins when it first meets it.
    Pinned(Arc<PinnedBlock>),
    /// Within one block that the application pinned with this vendor.
    PinnedBy(Kind),
    Gpu {
        place: Place,
        reach: Reach,
    },
}

/// Whose kernels can address some GPU memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reach {
    Nobody,
    OwnDevice,
    Peers,
}

impl Site {
    pub fn place(&self) -> Place {
        match self {
            Self::Pageable => Place::Host,
            Self::Pinned(_) | Self::PinnedBy(_) => Place::Pinned,
            Self::Gpu { place, .. } => *place,
        }
    }

    #[inline]
    pub fn is_gpu(&self) -> bool {
        matches!(self, Self::Gpu { .. })
    }

    /// What holds for both, or `None` if they are in different places.
    pub fn common(&self, other: &Self) -> Option<Self> {
        match (self, other) {
            (Self::Gpu { place, reach }, Self::Gpu { place: there, reach: theirs }) => {
                (place == there).then_some(Self::Gpu { place: *place, reach: *reach.min(theirs) })
            }
            (Self::Gpu { .. }, _) | (_, Self::Gpu { .. }) => None,
            (Self::Pinned(a), Self::Pinned(b)) if Arc::ptr_eq(a, b) => Some(self.clone()),
            _ => Some(Self::Pageable),
        }
    }
}

/// Some bytes of a layout, by their offset in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Range {
    pub offset: usize,
    pub len: usize,
}

impl Range {
    pub fn fits(self, len: usize) -> bool {
        self.offset <= len && self.len <= len - self.offset
    }
}

/// Adjacent bytes within one allocation. Never empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Run {
    /// Its offset in the layout.
    pub start: usize,
    pub address: usize,
    pub len: usize,
}

/// Live memory in one place: the runs, end to end.
#[derive(Clone)]
pub(crate) struct Layout {
    pub site: Site,
    runs: SmallVec<[Run; 1]>,
    len: usize,
    keep: Keep,
}

impl Layout {
    /// # Safety
    /// The range is memory at `site` that may be read and written while `keep` lives.
    pub unsafe fn contiguous(site: Site, address: usize, len: usize, keep: Keep) -> Self {
        let runs = if len == 0 { smallvec![] } else { smallvec![Run { start: 0, address, len }] };
        Self { site, runs, len, keep }
    }

    /// # Safety
    /// Each address and length is as for [`Layout::contiguous`].
    pub unsafe fn scattered(
        site: Site,
        parts: impl Iterator<Item = (usize, usize)>,
        keep: Keep,
    ) -> Self {
        let mut layout = Self { site, runs: SmallVec::new(), len: 0, keep };
        parts.filter(|(_, len)| *len != 0).for_each(|(address, len)| layout.push(address, len));
        layout
    }

    #[inline]
    fn push(&mut self, address: usize, len: usize) {
        self.runs.push(Run { start: self.len, address, len });
        self.len += len;
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    /// The address of its first byte, if it is one run.
    pub fn address(&self) -> Option<usize> {
        if let [run] = self.runs() { Some(run.address) } else { None }
    }

    /// The same memory, held through `keep` too.
    pub fn kept_by(mut self, keep: Keep) -> Self {
        self.keep = Arc::new((self.keep, keep));
        self
    }

    /// `len` bytes from `offset` on. Panics if they are not all there.
    pub fn window(&self, offset: usize, len: usize) -> Self {
        self.select(&[Range { offset, len }])
    }

    /// The bytes of these ranges, in their order. Panics if one is not all there.
    pub fn select(&self, ranges: &[Range]) -> Self {
        let runs = SmallVec::with_capacity(ranges.len());
        let mut selected = Self { site: self.site.clone(), runs, len: 0, keep: self.keep.clone() };
        for &range in ranges {
            self.visit(range, |index, within, len| {
                selected.push(self.runs[index].address + within, len);
            });
        }
        selected
    }

    /// Calls `part` with the run's index, the offset in it and the length, for each run that
    /// `range` touches. Runs are never joined: a driver refuses a copy across two allocations.
    #[inline]
    pub fn visit(&self, range: Range, mut part: impl FnMut(usize, usize, usize)) {
        assert!(range.fits(self.len), "ranges are checked before they are used");
        let Range { mut offset, mut len } = range;
        if len == 0 {
            return;
        }
        let runs = self.runs();
        let mut index = runs[1..].partition_point(|run| run.start <= offset);
        while len != 0 {
            let within = offset - runs[index].start;
            let taken = len.min(runs[index].len - within);
            part(index, within, taken);
            (index, offset, len) = (index + 1, offset + taken, len - taken);
        }
    }

    /// Calls `each` with the blocks that copy `from` to this layout, which is as long.
    #[inline]
    pub fn pair(&self, from: &Self, mut each: impl FnMut(Block)) {
        assert_eq!(self.len, from.len);
        let (to, from) = (self.runs(), from.runs());
        let (mut i, mut j, mut offset) = (0, 0, 0);
        while offset < self.len {
            let (a, b) = (to[i], from[j]);
            let (a_end, b_end) = (a.start + a.len, b.start + b.len);
            let end = a_end.min(b_end);
            each(Block {
                to: a.address + (offset - a.start),
                from: b.address + (offset - b.start),
                len: end - offset,
            });
            i += usize::from(a_end == end);
            j += usize::from(b_end == end);
            offset = end;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn addresses(layout: &Layout) -> Vec<usize> {
        layout.runs().iter().flat_map(|run| run.address..run.address + run.len).collect()
    }

    fn random_layout(rng: &mut fastrand::Rng) -> Layout {
        let parts: Vec<_> = (0..rng.usize(1..6)).map(|i| (i * 100, rng.usize(..20))).collect();
        // SAFETY: these addresses are only compared.
        unsafe { Layout::scattered(Site::Pageable, parts.into_iter(), Arc::new(())) }
    }

    #[test]
    fn selecting_and_pairing_agree_with_a_list_of_addresses() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (a, b) = (random_layout(&mut rng), random_layout(&mut rng));
            let ranges: Vec<_> = (0..rng.usize(..5))
                .map(|_| {
                    let offset = rng.usize(..=a.len());
                    Range { offset, len: rng.usize(..=a.len() - offset) }
                })
                .collect();
            let all = addresses(&a);
            let expected: Vec<_> = ranges
                .iter()
                .flat_map(|range| &all[range.offset..][..range.len])
                .copied()
                .collect();
            let selected = a.select(&ranges);
            assert_eq!(addresses(&selected), expected);

            let len = selected.len().min(b.len());
            let mut pairs = Vec::new();
            selected.window(0, len).pair(&b.window(0, len), |block| {
                pairs.extend((0..block.len).map(|at| (block.to + at, block.from + at)));
            });
            assert_eq!(pairs, expected.into_iter().zip(addresses(&b)).collect::<Vec<_>>());
        }
    }
}
