//! What a stream can hold, and how each piece runs.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::machine::IN_HOST_FUNCTION;
use crate::stream::Mark;
use crate::{Fault, Handle, Machine, Region, Result, Stream, ensure, violation};

/// A caller's function that a stream calls in its turn.
pub type HostFunction = unsafe extern "C" fn(*mut c_void);

/// How a word in memory must compare with a value for a stream to go on.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Comparison {
    /// The word is not behind the value, counting in a circle.
    AtLeast,
    /// They are equal.
    Equal,
    /// They have a set bit in common.
    And,
    /// They have a clear bit in common.
    Nor,
}

#[derive(Clone)]
pub(crate) enum Work {
    Nothing,
    After(Mark),
    Copy {
        to: usize,
        from: usize,
        len: usize,
    },
    /// Bytes that were taken from pageable memory when the work was queued.
    Upload {
        to: usize,
        bytes: Vec<u8>,
    },
    Fill {
        to: usize,
        len: usize,
        pattern: Vec<u8>,
    },
    CopyBlocks {
        table: usize,
        count: usize,
    },
    Allocate(usize),
    Free(usize),
    Call {
        function: HostFunction,
        argument: usize,
        has_returned: Option<Arc<AtomicBool>>,
    },
    AwaitWord {
        address: usize,
        value: u32,
        comparison: Comparison,
    },
    WriteWord {
        address: usize,
        value: u32,
    },
}

impl Work {
    /// Whether a caller may wait for its effect without calling the driver.
    pub fn is_observable(&self) -> bool {
        matches!(self, Work::Call { .. } | Work::WriteWord { .. })
    }

    /// Whether it can hold its stream back for as long as the caller likes.
    pub fn can_hold(&self) -> bool {
        matches!(self, Work::Call { .. } | Work::AwaitWord { .. })
    }
}

impl Machine {
    /// Queues a call, which is made on a thread of its own and may block.
    ///
    /// # Safety
    /// Any thread may call `function` with `argument`.
    pub unsafe fn call(
        &mut self,
        stream: Stream,
        function: HostFunction,
        argument: usize,
    ) -> Result {
        self.enqueue(stream, Work::Call { function, argument, has_returned: None }).map(drop)
    }

    /// Holds a stream back until the word at a device address compares so with `value`.
    pub fn await_word(
        &mut self,
        stream: Stream,
        address: usize,
        value: u32,
        comparison: u32,
    ) -> Result {
        let all = [Comparison::AtLeast, Comparison::Equal, Comparison::And, Comparison::Nor];
        let comparison = *all.get(comparison as usize).ok_or(Fault::InvalidValue)?;
        self.check_word(address)?;
        self.enqueue(stream, Work::AwaitWord { address, value, comparison }).map(drop)
    }

    /// Queues a write to the word at a device address.
    pub fn write_word(&mut self, stream: Stream, address: usize, value: u32) -> Result {
        self.check_word(address)?;
        self.enqueue(stream, Work::WriteWord { address, value }).map(drop)
    }

    fn check_word(&self, address: usize) -> Result {
        let is_known = self.spans(address, 4, |_| true).is_some();
        ensure(is_known && address.is_multiple_of(4), Fault::InvalidValue)
    }

    /// Where the bytes of a range really are, if all of it is known and `allows` it. Only mapped
    /// physical memory may go on from one region into the next.
    pub(crate) fn spans(
        &self,
        address: usize,
        len: usize,
        allows: impl Fn(&Region) -> bool,
    ) -> Option<Vec<Range<usize>>> {
        let (mut spans, mut next, end) = (Vec::new(), address, address.checked_add(len)?);
        while next < end {
            let region = self.region(next).filter(|region| allows(region))?;
            if next != address && !self.reservation(address)?.contains(&next) {
                return None;
            }
            let (start, len) = (region.bytes + (next - region.base), end.min(region.end()) - next);
            spans.push(start..start + len);
            next += len;
        }
        Some(spans)
    }

    /// The spans of a range that was good when its work was queued.
    pub(crate) fn live_spans(&self, address: usize, len: usize) -> Vec<Range<usize>> {
        self.spans(address, len, |region| region.is_ready).unwrap_or_else(|| {
            violation(format!(
                "queued work used {address:#x} before its allocation or after its end"
            ))
        })
    }

    pub(crate) fn touches(&self, work: &Work, region: &Region) -> bool {
        let hits = |address: usize, len: usize| {
            let overlaps = |base| address < base + region.len && base < address.saturating_add(len);
            overlaps(region.base) || overlaps(region.device_base)
        };
        match *work {
            Work::Nothing | Work::After(_) | Work::Call { .. } => false,
            Work::Copy { to, from, len } => hits(to, len) || hits(from, len),
            Work::Upload { to, ref bytes } => hits(to, bytes.len()),
            Work::Fill { to, len, .. } => hits(to, len),
            Work::Allocate(address)
            | Work::Free(address)
            | Work::AwaitWord { address, .. }
            | Work::WriteWord { address, .. } => hits(address, 1),
            Work::CopyBlocks { table, count } => {
                let mut blocks = self.blocks(table, count).into_iter();
                hits(table, count * size_of::<[usize; 3]>())
                    || blocks.any(|[to, from, len]| hits(to, len) || hits(from, len))
            }
        }
    }

    /// Runs a queue's next work. Returns false if it is held back.
    pub(crate) fn run(&mut self, queue: Handle, work: &mut Work) -> bool {
        match *work {
            Work::Nothing => {}
            Work::After(mark) => return self.advance(mark),
            Work::Copy { to, from, len } => {
                move_bytes(&self.live_spans(to, len), &self.live_spans(from, len));
            }
            Work::Upload { to, ref bytes } => self.write(to, bytes),
            Work::WriteWord { address, value } => self.write(address, &value.to_ne_bytes()),
            Work::Fill { to, len, ref pattern } => {
                let chunk = pattern.repeat(len.min(64 << 10) / pattern.len());
                for done in (0..len).step_by(chunk.len()) {
                    self.write(to + done, &chunk[..chunk.len().min(len - done)]);
                }
            }
            Work::CopyBlocks { table, count } => {
                self.copy_blocks(self.queues[&queue].context, table, count);
            }
            Work::Allocate(base) => {
                self.regions.entry(base).and_modify(|region| region.is_ready = true);
            }
            Work::Free(base) => self.remove_region(base),
            Work::Call { function, argument, ref mut has_returned } => {
                return has_returned.get_or_insert_with(|| spawn(function, argument)).load(SeqCst);
            }
            Work::AwaitWord { address, value, comparison } => {
                let word = self.live_spans(address, 4)[0].start as *const u32;
                // SAFETY: the word is live and aligned.
                let word = unsafe { word.read_volatile() };
                return match comparison {
                    Comparison::AtLeast => word.wrapping_sub(value) as i32 >= 0,
                    Comparison::Equal => word == value,
                    Comparison::And => word & value != 0,
                    Comparison::Nor => !(word | value) != 0,
                };
            }
        }
        true
    }

    fn write(&self, to: usize, bytes: &[u8]) {
        let from = span(bytes.as_ptr() as usize, bytes.len());
        move_bytes(&self.live_spans(to, bytes.len()), &from);
    }
}

fn spawn(function: HostFunction, argument: usize) -> Arc<AtomicBool> {
    let has_returned = Arc::new(AtomicBool::new(false));
    let flag = has_returned.clone();
    std::thread::spawn(move || {
        IN_HOST_FUNCTION.set(true);
        // SAFETY: the promise of whoever queued the call.
        unsafe { function(argument as *mut c_void) };
        flag.store(true, SeqCst);
    });
    has_returned
}

/// Host memory as a list of one span.
pub(crate) fn span(address: usize, len: usize) -> Vec<Range<usize>> {
    std::iter::once(address..address + len).collect()
}

/// Copies between two lists of live spans, which are equally long in all.
pub(crate) fn move_bytes(to: &[Range<usize>], from: &[Range<usize>]) {
    let (mut sources, mut source) = (from.iter().cloned(), 0..0);
    for mut target in to.iter().cloned() {
        while !target.is_empty() {
            if source.is_empty() {
                source = sources.next().expect("the lists are equally long");
            }
            let len = target.len().min(source.len());
            // SAFETY: spans are the driver's own memory, or memory that a C caller vouched for.
            unsafe { std::ptr::copy(source.start as *const u8, target.start as *mut u8, len) };
            source.start += len;
            target.start += len;
        }
    }
}
