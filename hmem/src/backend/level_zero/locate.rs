//! What a pointer is, in whichever context it was allocated.

use std::ffi::c_void;
use std::ptr::null_mut;

use hmem_sys::ze::*;

use super::loader::{Loader, typed};
use super::survey::{Survey, Unit};
use crate::backend::Location;
use crate::backend::common::failure::call;
use crate::{Allocator, Error, Result};

pub(super) fn locate(ze: &Loader, survey: &Survey, address: usize) -> Result<Option<Location>> {
    for (index, driver) in survey.drivers.iter().enumerate() {
        let context = driver.context.0;
        let (found, device) = properties(ze, context, address, None)?;
        if found.type_ == ZE_MEMORY_TYPE_UNKNOWN {
            continue;
        }
        let (pointer, mut base, mut len) = (address as *const c_void, null_mut(), 0);
        // SAFETY: it writes a base and a length, and does not dereference the address.
        unsafe { call!(ze, zeMemGetAddressRange(context, pointer, &mut base, &mut len))? };
        // Shared memory may belong to no device. The first is then as good as any.
        let holds = |unit: &Unit| {
            let is_named = unit.tiles.iter().chain([&unit.handle]).any(|it| it.0 == device);
            unit.driver == index && (is_named || device.is_null())
        };
        let gpu = || match survey.units.iter().position(holds) {
            Some(ordinal) => Ok(Some(ordinal as u32)),
            None => Err(Error::unsupported(format!(
                "{address:#x} is on a Level Zero device that `hmem info` does not list"
            ))),
        };
        let (ordinal, allocator) = match found.type_ {
            ZE_MEMORY_TYPE_DEVICE if is_reserved(ze, context, base, len) => {
                (gpu()?, Allocator::Vmm)
            }
            ZE_MEMORY_TYPE_DEVICE => (gpu()?, Allocator::Plain),
            ZE_MEMORY_TYPE_SHARED => (gpu()?, Allocator::Managed),
            _ => (None, Allocator::Plain),
        };
        let base = base as usize;
        return Ok(Some(Location { ordinal, allocator, base, len, kernel_reaches: false }));
    }
    let pinned = survey.pinned.read();
    let holder = pinned.range(..=address).next_back().filter(|&(base, len)| address - base < *len);
    let (ordinal, allocator, kernel_reaches) = (None, Allocator::Plain, false);
    Ok(holder.map(|(&base, &len)| Location { ordinal, allocator, base, len, kernel_reaches }))
}

/// What the driver says of an address, and its device. `export` is filled too.
pub(super) fn properties(
    ze: &Loader,
    context: ze_context_handle_t,
    address: usize,
    export: Option<&mut ze_external_memory_export_fd_t>,
) -> Result<(ze_memory_allocation_properties_t, ze_device_handle_t)> {
    let mut found = typed!(
        ze_memory_allocation_properties_t,
        ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES,
        pNext: export.map_or(null_mut(), std::ptr::from_mut).cast()
    );
    let (pointer, mut device) = (address as *const c_void, null_mut());
    // SAFETY: it fills the structures and a handle, and does not dereference the address.
    unsafe { call!(ze, zeMemGetAllocProperties(context, pointer, &mut found, &mut device))? };
    Ok((found, device))
}

fn is_reserved(ze: &Loader, context: ze_context_handle_t, base: *mut c_void, len: usize) -> bool {
    // SAFETY: it writes two numbers, and does not dereference the address.
    unsafe { call!(ze, zeVirtualMemGetAccessAttribute(context, base, len, &mut 0, &mut 0)).is_ok() }
}
