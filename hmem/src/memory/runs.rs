//! The arithmetic of scattered bytes: selecting ranges of them, and pairing two sequences.

use smallvec::SmallVec;

use crate::backend::Block;

/// Some bytes of a sequence, by their offset in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Range {
    pub offset: usize,
    pub len: usize,
}

impl Range {
    #[inline]
    pub fn fits(self, len: usize) -> bool {
        self.offset <= len && self.len <= len - self.offset
    }
}

/// Adjacent bytes within one allocation. Never empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Run {
    /// Its offset in the sequence.
    pub start: usize,
    pub address: usize,
    pub len: usize,
}

/// Runs, end to end. They are never joined: a driver refuses a copy across two allocations.
#[derive(Clone, Debug, Default)]
pub(crate) struct Runs {
    runs: SmallVec<[Run; 1]>,
    len: usize,
}

/// From addresses and lengths.
impl FromIterator<(usize, usize)> for Runs {
    fn from_iter<I: IntoIterator<Item = (usize, usize)>>(parts: I) -> Self {
        let mut runs = Self::default();
        for (address, len) in parts.into_iter().filter(|(_, len)| *len != 0) {
            runs.push(address, len);
        }
        runs
    }
}

impl Runs {
    /// Runs of these lengths, whose addresses are their offsets.
    pub fn of_lengths(lengths: impl Iterator<Item = usize>) -> Self {
        lengths.scan(0, |end, len| Some((std::mem::replace(end, *end + len), len))).collect()
    }

    #[inline]
    fn push(&mut self, address: usize, len: usize) {
        self.runs.push(Run { start: self.len, address, len });
        self.len += len;
    }

    /// The length in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn all(&self) -> &[Run] {
        &self.runs
    }

    /// The index of the run that holds the byte at `offset`, and the byte's offset in that run.
    #[inline]
    pub fn find(&self, offset: usize) -> (usize, usize) {
        let index = self.runs[1..].partition_point(|run| run.start <= offset);
        (index, offset - self.runs[index].start)
    }

    /// The bytes of these ranges, in their order. Panics if one is not all there.
    pub fn select(&self, ranges: &[Range]) -> Self {
        let mut selected = Self { runs: SmallVec::with_capacity(ranges.len()), len: 0 };
        let runs = self.all();
        for range in ranges {
            assert!(range.fits(self.len), "ranges are checked before they are used");
            if range.len == 0 {
                continue;
            }
            let ((mut index, mut within), mut left) = (self.find(range.offset), range.len);
            while left != 0 {
                let taken = left.min(runs[index].len - within);
                selected.push(runs[index].address + within, taken);
                (index, within, left) = (index + 1, 0, left - taken);
            }
        }
        selected
    }

    /// Calls `each` with the blocks that copy `from` to this sequence, which is as long.
    #[inline]
    pub fn pair(&self, from: &Self, mut each: impl FnMut(Block)) {
        assert_eq!(self.len, from.len);
        let (to, from) = (self.all(), from.all());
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

    fn addresses(runs: &Runs) -> Vec<usize> {
        runs.all().iter().flat_map(|run| run.address..run.address + run.len).collect()
    }

    fn random_runs(rng: &mut fastrand::Rng) -> Runs {
        (0..rng.usize(1..6)).map(|i| (i * 100, rng.usize(..20))).collect()
    }

    #[test]
    fn selecting_and_pairing_agree_with_a_list_of_addresses() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (a, b) = (random_runs(&mut rng), random_runs(&mut rng));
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

            let common = [Range { offset: 0, len: selected.len().min(b.len()) }];
            let mut pairs = Vec::new();
            selected.select(&common).pair(&b.select(&common), |block| {
                pairs.extend((0..block.len).map(|at| (block.to + at, block.from + at)));
            });
            assert_eq!(pairs, expected.into_iter().zip(addresses(&b)).collect::<Vec<_>>());
        }
    }
}
