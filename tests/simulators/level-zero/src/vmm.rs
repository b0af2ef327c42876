//! Reserved addresses and physical memory, as far as an application needs them to make a buffer.
//! An imported dma-buf is such a mapping to the model, though not to the caller.

use std::ffi::c_int;

use hmem_sim_model::{Access, Fault, Handle, Kind, Out, Result, ensure, exports, machine};

use crate::{Chain, device, memory, started};

pub fn map_descriptor(descriptor: c_int, len: usize, ordinal: usize) -> Result<usize> {
    let mut machine = machine()?;
    let physical = machine.import_physical(descriptor)?;
    let base = machine.reserve(len, 0)?;
    machine.map(base, len, physical)?;
    machine.release_physical(physical)?;
    let outcome = machine.set_access(base, len, ordinal, Access::ReadWrite);
    drop(machine);
    outcome.map(|()| base).or_else(|fault| unmap_whole(base, len).and(Err(fault)))
}

pub fn unmap_whole(base: usize, len: usize) -> Result {
    let mut machine = machine()?;
    machine.unmap(base, len)?;
    machine.unreserve(base, len)
}

#[repr(C)]
struct Physical {
    flags: u32,
    len: usize,
}

const READ_WRITE: u32 = 1;

exports! { started;
    fn zeVirtualMemReserve(context: Handle, _wish: usize, len: usize, out: Out<usize>) {
        device::driver_of_context(context)?;
        out.set(machine()?.reserve(len, 0)?)
    }
    fn zePhysicalMemCreate(context: Handle, device: Handle, wanted: Chain<Physical>, out: Out<Handle>) {
        device::use_gpu(context, device)?;
        let (ordinal, len) = (device::ordinal(device)?, wanted.head(0x20)?.len);
        out.set(machine()?.create_physical(ordinal, len, true, true)?)
    }
    fn zeVirtualMemMap(
        context: Handle, base: usize, len: usize, physical: Handle, offset: usize, access: u32,
    ) {
        device::driver_of_context(context)?;
        ensure(offset == 0 && access == READ_WRITE, Fault::NotSupported)?;
        let mut machine = machine()?;
        machine.map(base, len, physical)?;
        let ordinal = machine.region(base).ok_or(Fault::InvalidValue)?.device;
        machine.set_access(base, len, ordinal, Access::ReadWrite)?;
        drop(machine);
        memory::note_mapped(base, device::handle(ordinal));
        Ok(())
    }
    fn zeVirtualMemGetAccessAttribute(
        context: Handle, base: usize, len: usize, access: Out<u32>, alike: Out<usize>,
    ) {
        device::driver_of_context(context)?;
        let reserved = machine()?.reservation(base).ok_or(Fault::InvalidValue)?;
        let is_inside = (1..=reserved.end - base).contains(&len);
        ensure(is_inside && !memory::is_imported(reserved.start), Fault::InvalidValue)?;
        let is_mapped = machine()?.region(base).is_some_and(|it| matches!(it.kind, Kind::Mapped(_)));
        access.set(if is_mapped { READ_WRITE } else { 0 })?;
        alike.set(reserved.len())
    }
}
