//! Copies and fills, with the vendors' rules on when each returns.

use crate::stream::wait_for;
use crate::work::{Work, move_bytes, span};
use crate::{Fault, Kind, Machine, Region, Result, Stream, ensure, machine, violation};

/// How much pageable memory a driver stages without waiting for the device.
const STAGING: usize = 64 << 10;

/// One end of a copy, with what the caller says is there.
#[derive(Clone, Copy, Debug)]
pub enum Side {
    /// Memory that the CPU can address.
    Host(usize),
    /// Memory that the driver knows.
    Device(usize),
    /// Either.
    Any(usize),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Memory {
    Pageable,
    Pinned,
    Device,
}

impl Machine {
    /// Aborts unless `device`, which runs a copy, was granted the mapped memory in one end of it.
    pub fn demand_grant(&self, device: usize, address: usize, len: usize, is_written: bool) {
        for region in self.regions_in(address, len) {
            let devices = if is_written { region.writers } else { region.readers };
            // With no grant at all, the copy is refused.
            if devices != 0 && (devices >> device) & 1 == 0 {
                violation(format!(
                    "a copy runs on device {device}, which was not granted {:#x}",
                    region.base
                ));
            }
        }
    }

    fn classify(&self, side: Side, len: usize, is_written: bool) -> Result<(usize, Memory)> {
        let (Side::Host(address) | Side::Device(address) | Side::Any(address)) = side;
        let Some(region) = self.region(address) else {
            let is_host = address != 0 && !self.space.contains(address);
            ensure(is_host && !matches!(side, Side::Device(_)), Fault::InvalidValue)?;
            return Ok((address, Memory::Pageable));
        };
        ensure(
            !matches!(side, Side::Host(_)) || region.host_base().is_some(),
            Fault::InvalidValue,
        )?;
        let allows = |region: &Region| {
            let devices = if is_written { region.writers } else { region.readers };
            !matches!(region.kind, Kind::Mapped(_)) || devices != 0
        };
        self.spans(address, len, allows).ok_or(Fault::InvalidValue)?;
        Ok((address, if region.is_host() { Memory::Pinned } else { Memory::Device }))
    }
}

/// Copies in a stream's order. Even a blocking copy does not wait if both ends are on devices,
/// and even a queued one may wait if an end is pageable.
///
/// # Safety
/// An end that the driver does not know is `len` bytes of the caller's memory.
pub unsafe fn copy(stream: Stream, to: Side, from: Side, len: usize, is_blocking: bool) -> Result {
    let mut state = machine()?;
    state.queue(stream)?;
    if len == 0 {
        return Ok(());
    }
    let (to, target) = state.classify(to, len, true)?;
    let (from, source) = state.classify(from, len, false)?;
    if to != from && to.abs_diff(from) < len {
        violation(format!("a copy of {len} bytes from {from:#x} to {to:#x} overlaps itself"));
    }
    if target != Memory::Pageable && source != Memory::Pageable {
        let mark = state.enqueue(stream, Work::Copy { to, from, len })?;
        drop(state);
        let waits = is_blocking && (target, source) != (Memory::Device, Memory::Device);
        return mark.filter(|_| waits).map_or(Ok(()), wait_for);
    }

    let may_return_early = !is_blocking || state.profile.uploads_return_early;
    let staged = if target == Memory::Device && may_return_early { len.min(STAGING) } else { 0 };
    let direct = len - staged;
    if is_blocking || direct > 0 {
        state.refuse_captured(stream)?;
        let mark = state.enqueue(stream, Work::Nothing)?;
        drop(state);
        mark.map_or(Ok(()), wait_for)?;
        state = machine()?;
        let spans = |address, memory| match memory {
            Memory::Pageable => span(address, direct),
            _ => state.live_spans(address, direct),
        };
        move_bytes(&spans(to, target), &spans(from, source));
    }
    if staged > 0 {
        let mut bytes = vec![0; staged];
        move_bytes(&span(bytes.as_mut_ptr() as usize, staged), &span(from + direct, staged));
        state.enqueue(stream, Work::Upload { to: to + direct, bytes })?;
    }
    Ok(())
}

/// Writes `pattern` `count` times in a stream's order. Even a blocking fill waits only if its
/// target is host memory.
pub fn fill(stream: Stream, to: usize, pattern: &[u8], count: usize, is_blocking: bool) -> Result {
    let mut state = machine()?;
    state.queue(stream)?;
    let len = count.checked_mul(pattern.len()).ok_or(Fault::InvalidValue)?;
    if len == 0 {
        return Ok(());
    }
    ensure(to.is_multiple_of(pattern.len()), Fault::InvalidValue)?;
    let (_, target) = state.classify(Side::Device(to), len, true)?;
    let mark = state.enqueue(stream, Work::Fill { to, len, pattern: pattern.to_vec() })?;
    drop(state);
    mark.filter(|_| is_blocking && target == Memory::Pinned).map_or(Ok(()), wait_for)
}
