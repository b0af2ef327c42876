//! What a pointer is.

use std::ffi::{c_int, c_uint};

use hmem_sim_model::{Fault, Kind, Out, Region, Result, ensure, exports, machine};

use crate::{since, started};

#[repr(C)]
#[derive(Default)]
struct Attributes {
    memory_type: c_uint,
    device: c_int,
    device_pointer: usize,
    host_pointer: usize,
    is_managed: c_int,
    flags: c_uint,
}

fn region(address: usize) -> Result<Region> {
    machine()?.region(address).cloned().ok_or(Fault::InvalidValue)
}

/// Host or device, which ROCm 6 renumbered to make room for "unregistered".
fn side(region: &Region) -> c_uint {
    c_uint::from(region.host_base().is_none()) + c_uint::from(since(6, 0))
}

fn attributes(region: &Region, address: usize) -> Attributes {
    let (offset, is_managed) = (address - region.base, region.kind == Kind::Managed);
    let managed = if since(6, 0) { 3 } else { 4 };
    Attributes {
        memory_type: if is_managed && since(5, 3) { managed } else { side(region) },
        device: region.device as c_int,
        device_pointer: region.device_base + offset,
        host_pointer: region.host_base().map_or(0, |base| base + offset),
        is_managed: is_managed.into(),
        flags: 0,
    }
}

/// Each attribute is written at the width that HIP uses, which is often less than its type's.
fn answer(value: &Out<()>, which: c_uint, address: usize) -> Result {
    const MEMORY_TYPE: c_uint = 2;
    const DEVICE_POINTER: c_uint = 3;
    const BUFFER_ID: c_uint = 7;
    const IS_MANAGED: c_uint = 8;
    const DEVICE_ORDINAL: c_uint = 9;
    const RANGE_START: c_uint = 11;
    const RANGE_SIZE: c_uint = 12;
    ensure((1..=17).contains(&which), Fault::InvalidValue)?;
    match (which, region(address)) {
        (MEMORY_TYPE, region) => value.cast().set(side(&region?)),
        (DEVICE_POINTER, region) => value.cast().set(attributes(&region?, address).device_pointer),
        (BUFFER_ID, region) => value.cast().set(region?.identity as u32),
        (IS_MANAGED, region) => value.cast().set(region?.kind == Kind::Managed),
        (DEVICE_ORDINAL, region) => value.cast().set(region?.device as c_int),
        (RANGE_START, region) => {
            value.cast().set(region.map(|it| it.host_base().unwrap_or(it.base))?)
        }
        (RANGE_SIZE, region) => value.cast().set(region?.len as u32),
        _ => Err(Fault::NotSupported),
    }
}

exports! { started;
    fn hipPointerGetAttributes(found: Out<Attributes>, address: usize) {
        ensure(address != 0, Fault::InvalidValue)?;
        found.set(Attributes::default())?;
        match region(address) {
            Err(_) if since(6, 0) => found.set(Attributes { device: -2, ..Default::default() }),
            region => found.set(attributes(&region?, address)),
        }
    }
    fn hipPointerGetAttribute(value: Out<()>, which: c_uint, address: usize) {
        answer(&value, which, address)
    }
    fn hipMemGetAddressRange(base: Out<usize>, len: Out<usize>, address: usize) {
        let region = region(address).map_err(|_| Fault::NotFound)?;
        base.set(if matches!(region.kind, Kind::Registered | Kind::Alias) { 0 } else { region.base })?;
        len.set(region.len)
    }
    fn hipHostGetDevicePointer(alias: Out<usize>, address: usize, flags: c_uint) {
        ensure(flags == 0, Fault::InvalidValue)?;
        alias.set(attributes(&region(address)?, address).device_pointer)
    }
}
