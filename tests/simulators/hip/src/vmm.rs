//! Virtual memory management and stream-ordered pools.

use std::ffi::{c_int, c_uint};
use std::os::fd::IntoRawFd;

use hmem_sim_model::layouts::{DESCRIPTOR, Grant, Location, PoolProperties, Properties};
use hmem_sim_model::{Fault, Handle, Machine, Out, Result};
use hmem_sim_model::{device, ensure, exports, list, machine, violation};

use crate::{since, started, stream};

/// ROCm 5 has these symbols, but nothing behind them on Linux.
fn from_rocm_6(name: &str, body: impl FnOnce() -> Result) -> c_int {
    started(name, || ensure(since(6, 0), Fault::NotSupported).and_then(|()| body()))
}

/// ROCm 7 adds up the reservation's chunks from its first, wherever the range starts, and wants
/// to arrive at the range's length.
fn is_sum_of_first_chunks(machine: &Machine, base: usize, len: usize) -> bool {
    let whole = machine.reservation(base).unwrap_or_default();
    let lens: Vec<_> = machine.regions_in(whole.start, whole.len()).map(|it| it.len).collect();
    let mut sum = 0;
    lens.iter().rev().any(|chunk| {
        sum += chunk;
        sum == len
    })
}

exports! { from_rocm_6;
    fn hipMemGetAllocationGranularity(unit: Out<usize>, of: Option<&Properties>, which: c_uint) {
        let machine = machine()?;
        of.filter(|_| which <= 1).ok_or(Fault::InvalidValue)?.device(&machine)?;
        unit.set(machine.granularity())
    }
    fn hipMemAddressReserve(base: Out<usize>, len: usize, align: usize, _hint: usize, flags: u64) {
        ensure(flags == 0, Fault::InvalidValue)?;
        base.set(machine()?.reserve(len, align).map_err(|_| Fault::OutOfMemory)?)
    }
    fn hipMemAddressFree(base: usize, len: usize) { machine()?.unreserve(base, len) }
    fn hipMemCreate(made: Out<Handle>, len: usize, properties: Option<&Properties>, flags: u64) {
        ensure(flags == 0, Fault::InvalidValue)?;
        made.set(properties.ok_or(Fault::InvalidValue)?.create(&mut *machine()?, len)?)
    }
    fn hipMemRelease(physical: Handle) { machine()?.release_physical(physical) }
    fn hipMemMap(base: usize, len: usize, offset: usize, physical: Handle, flags: u64) {
        ensure(offset == 0 && flags == 0, Fault::InvalidValue)?;
        machine()?.map(base, len, physical)
    }
    fn hipMemUnmap(base: usize, len: usize) {
        let mut machine = machine()?;
        if machine.mappings(base, len)?.len() > 1 && !since(7, 0) {
            violation("ROCm 6 leaks all but the first of the chunks in one hipMemUnmap");
        }
        machine.unmap(base, len)
    }
    fn hipMemSetAccess(base: usize, len: usize, grants: *const Grant, count: usize) {
        let mut machine = machine()?;
        ensure(!since(7, 0) || is_sum_of_first_chunks(&machine, base, len), Fault::InvalidValue)?;
        // SAFETY: the C caller passes an array of `count`.
        machine.grant(base, len, unsafe { list(grants, count) }?)
    }
    fn hipMemGetAccess(flags: Out<u64>, location: Option<&Location>, address: usize) {
        let device = location.ok_or(Fault::InvalidValue)?.device(&*machine()?)?;
        flags.set(machine()?.access(address, device)? as u64)
    }
    fn hipMemRetainAllocationHandle(found: Out<Handle>, address: usize) {
        let mut machine = machine()?;
        machine.region(address).ok_or(Fault::InvalidValue)?;
        let Ok(physical) = machine.physical_at(address) else {
            violation("hipMemRetainAllocationHandle follows a null pointer for memory like this")
        };
        found.set(physical)?;
        if since(7, 1) { machine.retain_physical(physical) } else { Ok(()) }
    }
    fn hipMemGetAllocationPropertiesFromHandle(properties: Out<Properties>, physical: Handle) {
        properties.set(machine()?.physical(physical)?.into())
    }
    fn hipMemExportToShareableHandle(to: Out<c_int>, physical: Handle, kind: c_uint, flags: u64) {
        let machine = machine()?;
        let is_as_made = machine.physical(physical)?.is_shareable && kind == DESCRIPTOR;
        ensure(is_as_made && flags == 0, Fault::InvalidValue)?;
        to.set(machine.export_physical(physical)?.into_raw_fd())
    }
    fn hipMemImportFromShareableHandle(made: Out<Handle>, given: *const c_int, kind: c_uint) {
        ensure(!given.is_null() && kind == DESCRIPTOR, Fault::InvalidValue)?;
        // SAFETY: up to 7.0 the C caller passes a pointer to the descriptor.
        let descriptor = if since(7, 1) { given as c_int } else { unsafe { given.read() } };
        made.set(machine()?.import_physical(descriptor).map_err(|_| Fault::InvalidValue)?)
    }
}

exports! { started;
    fn hipDeviceGetDefaultMemPool(pool: Out<Handle>, ordinal: c_int) {
        device(ordinal).and_then(|device| pool.set(machine()?.default_pool(device)))
    }
    fn hipMemPoolCreate(pool: Out<Handle>, properties: Option<&PoolProperties>) {
        pool.set(properties.ok_or(Fault::InvalidValue)?.create(&mut *machine()?)?)
    }
    fn hipMemPoolDestroy(pool: Handle) { machine()?.destroy_pool(pool) }
    fn hipMemPoolTrimTo(pool: Handle, _keep: usize) { machine()?.pool_device(pool).map(drop) }
    fn hipMemPoolSetAccess(pool: Handle, grants: *const Grant, count: usize) {
        // SAFETY: the C caller passes an array of `count`.
        machine()?.grant_pool(pool, unsafe { list(grants, count) }?)
    }
    fn hipMallocAsync(address: Out<usize>, len: usize, on: Handle) {
        stream(on).and_then(|on| address.set(machine()?.allocate_in_order(on, None, len)?))
    }
    fn hipMallocFromPoolAsync(address: Out<usize>, len: usize, pool: Handle, on: Handle) {
        stream(on).and_then(|on| address.set(machine()?.allocate_in_order(on, Some(pool), len)?))
    }
    fn hipFreeAsync(address: usize, on: Handle) {
        stream(on).and_then(|on| machine()?.free_in_order(on, address))
    }
}
