//! Virtual memory management and stream-ordered pools.

use std::ffi::{c_int, c_uint};
use std::os::fd::IntoRawFd;

use hmem_sim_model::layouts::{DESCRIPTOR, Grant, Location, PoolProperties, Properties};
use hmem_sim_model::{Fault, Handle, Out, device, ensure, exports, list, machine};

use crate::{started, stream};

exports! { started;
    fn cuMemGetAllocationGranularity(unit: Out<usize>, of: Option<&Properties>, which: c_uint) {
        let machine = machine()?;
        of.ok_or(Fault::InvalidValue)?.device(&machine)?;
        ensure(which <= 1, Fault::InvalidValue)?;
        unit.set(machine.granularity())
    }
    fn cuMemAddressReserve(base: Out<usize>, len: usize, align: usize, _hint: usize, flags: u64) {
        ensure(flags == 0, Fault::InvalidValue)?;
        base.set(machine()?.reserve(len, align)?)
    }
    fn cuMemAddressFree(base: usize, len: usize) { machine()?.unreserve(base, len) }
    fn cuMemCreate(made: Out<Handle>, len: usize, properties: Option<&Properties>, flags: u64) {
        let properties = properties.filter(|_| flags == 0).ok_or(Fault::InvalidValue)?;
        made.set(properties.create(&mut *machine()?, len)?)
    }
    fn cuMemRelease(physical: Handle) { machine()?.release_physical(physical) }
    fn cuMemMap(base: usize, len: usize, offset: usize, physical: Handle, flags: u64) {
        ensure(flags == 0, Fault::InvalidValue)?;
        ensure(offset == 0, Fault::NotSupported)?;
        machine()?.map(base, len, physical)
    }
    fn cuMemUnmap(base: usize, len: usize) { machine()?.unmap(base, len) }
    fn cuMemSetAccess(base: usize, len: usize, grants: *const Grant, count: usize) {
        // SAFETY: the C caller passes an array of `count`.
        machine()?.grant(base, len, unsafe { list(grants, count) }?)
    }
    fn cuMemGetAccess(flags: Out<u64>, location: Option<&Location>, address: usize) {
        let machine = machine()?;
        let device = location.ok_or(Fault::InvalidValue)?.device(&machine)?;
        flags.set(machine.access(address, device)? as u64)
    }
    fn cuMemRetainAllocationHandle(found: Out<Handle>, address: usize) {
        let mut machine = machine()?;
        let physical = machine.physical_at(address)?;
        found.set(physical)?;
        machine.retain_physical(physical)
    }
    fn cuMemGetAllocationPropertiesFromHandle(properties: Out<Properties>, physical: Handle) {
        properties.set(machine()?.physical(physical)?.into())
    }
    fn cuMemExportToShareableHandle(to: Out<c_int>, physical: Handle, kind: c_uint, flags: u64) {
        ensure(kind == DESCRIPTOR && flags == 0, Fault::InvalidValue)?;
        ensure(machine()?.physical(physical)?.is_shareable, Fault::InvalidValue)?;
        to.set(machine()?.export_physical(physical)?.into_raw_fd())
    }
    fn cuMemImportFromShareableHandle(made: Out<Handle>, descriptor: usize, kind: c_uint) {
        let descriptor = c_int::try_from(descriptor).ok().filter(|_| kind == DESCRIPTOR);
        made.set(machine()?.import_physical(descriptor.ok_or(Fault::InvalidValue)?)?)
    }

    fn cuDeviceGetDefaultMemPool(pool: Out<Handle>, ordinal: c_int) {
        let device = device(ordinal)?;
        pool.set(machine()?.default_pool(device))
    }
    fn cuMemPoolCreate(pool: Out<Handle>, properties: Option<&PoolProperties>) {
        pool.set(properties.ok_or(Fault::InvalidValue)?.create(&mut *machine()?)?)
    }
    fn cuMemPoolDestroy(pool: Handle) { machine()?.destroy_pool(pool) }
    fn cuMemPoolSetAccess(pool: Handle, grants: *const Grant, count: usize) {
        // SAFETY: the C caller passes an array of `count`.
        machine()?.grant_pool(pool, unsafe { list(grants, count) }?)
    }
    fn cuMemPoolTrimTo(pool: Handle, _keep: usize) { machine()?.pool_device(pool).map(drop) }
    fn cuMemAllocAsync(address: Out<usize>, len: usize, on: Handle) {
        address.set(machine()?.allocate_in_order(stream(on), None, len)?)
    }
    fn cuMemAllocFromPoolAsync(address: Out<usize>, len: usize, pool: Handle, on: Handle) {
        address.set(machine()?.allocate_in_order(stream(on), Some(pool), len)?)
    }
    fn cuMemFreeAsync(address: usize, on: Handle) { machine()?.free_in_order(stream(on), address) }
}
