//! What a pointer is. Nothing here reads the memory type, whose values changed in ROCm 6.

use std::ffi::c_void;
use std::ptr;

use hmem_sys::hip::*;
use hmem_sys::hsa::{
    HSA_EXT_POINTER_TYPE_GRAPHICS, HSA_EXT_POINTER_TYPE_HSA, HSA_EXT_POINTER_TYPE_IPC,
};

use super::runtime::{Runtime, Version};
use crate::backend::Location;
use crate::backend::common::failure::call;
use crate::{Allocator, Error, Result};

pub(super) fn locate(hip: &Runtime, address: usize) -> Result<Option<Location>> {
    if hip.fork.is_inherited() {
        return hip.fork.locate_in_child(address);
    }
    // HIP's own query would start the runtime. Until something has, it holds no memory.
    if !hip.fork.has_started() {
        if hip.hsa.is_running() == Some(false) {
            return Ok(None);
        }
        hip.version();
    }
    let (pointer, mut found) = (address as *mut c_void, hipPointerAttribute_t::default());
    // SAFETY: it fills the structure, and does not dereference the address.
    if let Err(failure) = unsafe { call!(hip, hipPointerGetAttributes(&mut found, pointer)) } {
        return match failure.code {
            Some(hipErrorInvalidValue | hipErrorNoDevice | hipErrorInvalidDevice) => Ok(None),
            _ => Err(failure.into()),
        };
    }
    let Ok(ordinal) = u32::try_from(found.device) else { return Ok(None) };
    if found.devicePointer.is_null() {
        return Ok(None);
    }
    let is_pinned = found.isManaged == 0 && !found.hostPointer.is_null();
    let Some((base, len)) = extent(hip, address)? else { return beneath_hip(hip, address) };
    let allocator = match (is_pinned, found.isManaged) {
        (true, _) => Allocator::Plain,
        (false, 0) => device_allocator(hip, base),
        (false, _) => Allocator::Managed,
    };
    Ok(Some(Location {
        ordinal: (!is_pinned).then_some(ordinal),
        allocator,
        base,
        len,
        kernel_reaches: true,
    }))
}

/// The GPU that was current when this host memory was pinned, if it is pinned.
pub(super) fn pinner(hip: &Runtime, address: usize) -> Option<u32> {
    let (pointer, mut found) = (address as *mut c_void, hipPointerAttribute_t::default());
    // SAFETY: it fills the structure, and does not dereference the address.
    unsafe { call!(hip, hipPointerGetAttributes(&mut found, pointer)) }.ok()?;
    u32::try_from(found.device).ok().filter(|_| !found.devicePointer.is_null())
}

/// The base and length of the allocation or chunk, or `None` if it is not HIP's own.
pub(super) fn extent(hip: &Runtime, address: usize) -> Result<Option<(usize, usize)>> {
    let (pointer, mut base, mut len) = (address as *mut c_void, ptr::null_mut(), 0);
    // SAFETY: they write a base and a length, and do not dereference the address.
    unsafe {
        call!(hip, hipMemGetAddressRange(&mut base, &mut len, pointer))?;
        if len == usize::MAX {
            return Ok(None);
        }
        if base.is_null() {
            let (out, start) = ((&raw mut base).cast(), HIP_POINTER_ATTRIBUTE_RANGE_START_ADDR);
            call!(hip, hipPointerGetAttribute(out, start, pointer))?;
        }
    }
    Ok((address.wrapping_sub(base.addr()) < len).then_some((base.addr(), len)))
}

/// HIP calls any memory that HSA can reach "device 0", wherever it is.
#[cold]
fn beneath_hip(hip: &Runtime, address: usize) -> Result<Option<Location>> {
    if hip.hsa.is_on_gpu(address) {
        return Err(Error::unsupported(format!(
            "{address:#x} is AMD GPU memory that HIP did not allocate; allocate it with HIP"
        )));
    }
    Ok(None)
}

/// Up to ROCm 6 a pool hands out ordinary allocations, which can be shared like any other. ROCm 7's
/// cuts pieces from mapped chunks.
fn device_allocator(hip: &Runtime, base: usize) -> Allocator {
    let is_ordinary = hip.hsa.pointer_info(base).ok().is_none_or(|info| {
        matches!(
            info.type_,
            HSA_EXT_POINTER_TYPE_HSA | HSA_EXT_POINTER_TYPE_IPC | HSA_EXT_POINTER_TYPE_GRAPHICS
        )
    });
    if is_ordinary {
        Allocator::Plain
    } else if !names_its_pool(hip, base) && hip.hsa.chunk_at(base).is_ok() {
        Allocator::Vmm
    } else {
        Allocator::Pool
    }
}

fn names_its_pool(hip: &Runtime, base: usize) -> bool {
    let mut pool = 0usize;
    let (out, which) = ((&raw mut pool).cast(), HIP_POINTER_ATTRIBUTE_MEMPOOL_HANDLE);
    hip.version() >= Version::new(7, 0)
        // SAFETY: it writes one handle, and does not dereference the address.
        && unsafe { call!(hip, hipPointerGetAttribute(out, which, base as *mut c_void)) }.is_ok()
        && pool != 0
}
