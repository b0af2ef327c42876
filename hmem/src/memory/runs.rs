//! The arithmetic of scattered bytes: selecting ranges of them, and pairing two sequences.

use std::cell::RefCell;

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

/// Runs, end to end. Those of real memory are never joined: a driver refuses a copy across two
/// allocations.
#[derive(Clone, Debug, Default)]
pub(crate) struct Runs {
    runs: SmallVec<[Run; 1]>,
    len: usize,
}

thread_local! {
    /// Long lists to use again. The allocator gives such memory back to the kernel, and faulting
    /// it in anew takes longer than the GPU takes to copy the blocks.
    static SPARE: RefCell<Vec<Vec<Run>>> = const { RefCell::new(Vec::new()) };
}
const SPARE_LISTS: usize = 4;
const SPARE_CAPACITY: std::ops::RangeInclusive<usize> = 512..=1 << 17;

impl Drop for Runs {
    #[inline]
    fn drop(&mut self) {
        if self.runs.spilled() && SPARE_CAPACITY.contains(&self.runs.capacity()) {
            let mut list = std::mem::take(&mut self.runs).into_vec();
            list.clear();
            let _ = SPARE.try_with(|spare| {
                let mut spare = spare.borrow_mut();
                spare.truncate(SPARE_LISTS - 1);
                spare.push(list);
            });
        }
    }
}

/// Builds a long sequence quickly.
pub(crate) struct RunsBuilder {
    runs: Vec<Run>,
    len: usize,
}

impl RunsBuilder {
    pub fn with_capacity(count: usize) -> Self {
        let spare = || SPARE.try_with(|spare| spare.borrow_mut().pop()).ok()?;
        let mut runs = SPARE_CAPACITY.contains(&count).then(spare).flatten().unwrap_or_default();
        runs.reserve(count);
        Self { runs, len: 0 }
    }

    #[inline]
    pub fn push(&mut self, address: usize, len: usize) {
        if len != 0 {
            self.runs.push(Run { start: self.len, address, len });
            self.len += len;
        }
    }

    /// Like `push`, but lengthens the last run if this one follows it. Only for offsets.
    #[inline]
    pub fn join(&mut self, Range { offset, len }: Range) {
        match self.runs.last_mut() {
            Some(last) if last.address + last.len == offset => {
                (last.len, self.len) = (last.len + len, self.len + len);
            }
            _ => self.push(offset, len),
        }
    }

    /// The length in bytes so far.
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn finish(self) -> Runs {
        Runs { runs: SmallVec::from_vec(self.runs), len: self.len }
    }
}

/// From addresses and lengths.
impl FromIterator<(usize, usize)> for Runs {
    fn from_iter<I: IntoIterator<Item = (usize, usize)>>(parts: I) -> Self {
        let parts = parts.into_iter();
        let mut runs = RunsBuilder::with_capacity(parts.size_hint().0);
        parts.for_each(|(address, len)| runs.push(address, len));
        runs.finish()
    }
}

impl Runs {
    /// One run, or none, with no allocation.
    pub fn one(address: usize, len: usize) -> Self {
        let run = [Run { start: 0, address, len }];
        Self { runs: SmallVec::from_buf_and_len(run, usize::from(len != 0)), len }
    }

    /// Runs of these lengths, whose addresses are their offsets.
    pub fn of_lengths(lengths: impl Iterator<Item = usize>) -> Self {
        lengths.scan(0, |end, len| Some((std::mem::replace(end, *end + len), len))).collect()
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

    /// The bytes that `wanted` names, whose addresses are offsets in this sequence. Panics if one
    /// is not there.
    pub fn select(&self, mut wanted: Self) -> Self {
        let (runs, total) = (self.all(), self.len);
        let locate = |part: &Run| {
            let range = Range { offset: part.address, len: part.len };
            assert!(range.fits(total), "ranges are checked before they are used");
            self.find(range.offset)
        };
        // Usually each range lies within one run, and only its address changes.
        let parts = &mut wanted.runs[..];
        let mut done = 0;
        for part in parts.iter_mut() {
            let (index, within) = locate(part);
            if part.len > runs[index].len - within {
                break;
            }
            part.address = runs[index].address + within;
            done += 1;
        }
        if done == parts.len() {
            return wanted;
        }
        let mut selected = RunsBuilder::with_capacity(parts.len() + 1);
        parts[..done].iter().for_each(|part| selected.push(part.address, part.len));
        for part in &parts[done..] {
            let ((mut index, mut within), mut left) = (locate(part), part.len);
            while left != 0 {
                let taken = left.min(runs[index].len - within);
                selected.push(runs[index].address + within, taken);
                (index, within, left) = (index + 1, 0, left - taken);
            }
        }
        selected.finish()
    }

    /// The blocks that copy `from` to this sequence, which is as long: those from the byte at
    /// `offset` on, cut to at most `longest` bytes.
    #[inline]
    pub fn pair<'a>(
        &'a self,
        from: &'a Self,
        mut offset: usize,
        longest: usize,
    ) -> impl Iterator<Item = Block> + 'a {
        assert_eq!(self.len, from.len);
        let (to_runs, from_runs, total) = (self.all(), from.all(), self.len);
        let first = |runs: &Self| if offset < total { runs.find(offset).0 } else { 0 };
        let (mut i, mut j) = (first(self), first(from));
        std::iter::from_fn(move || {
            if offset >= total {
                return None;
            }
            let (a, b) = (to_runs[i], from_runs[j]);
            let (in_a, in_b) = (offset - a.start, offset - b.start);
            let len = (a.len - in_a).min(b.len - in_b).min(longest);
            i += usize::from(in_a + len == a.len);
            j += usize::from(in_b + len == b.len);
            offset += len;
            Some(Block { to: a.address + in_a, from: b.address + in_b, len })
        })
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
            let mut wanted = RunsBuilder::with_capacity(ranges.len());
            ranges.into_iter().for_each(|range| wanted.join(range));
            let selected = a.select(wanted.finish());
            assert_eq!(addresses(&selected), expected);

            let common = Runs::one(0, selected.len().min(b.len()));
            let (skipped, longest) = (rng.usize(..=common.len()), rng.usize(1..30));
            let (to, from) = (selected.select(common.clone()), b.select(common));
            let blocks: Vec<_> = to.pair(&from, skipped, longest).collect();
            assert!(blocks.iter().all(|block| (1..=longest).contains(&block.len)));
            let bytes =
                |block: Block| (0..block.len).map(move |at| (block.to + at, block.from + at));
            let model = expected.into_iter().zip(addresses(&b)).skip(skipped);
            assert!(blocks.into_iter().flat_map(bytes).eq(model));
        }
    }
}
