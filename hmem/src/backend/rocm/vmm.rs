//! HIP's virtual memory management. Callers have entered the context.

use std::ffi::c_void;
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr;

use hmem_sys::hip::*;

use super::runtime::{Context, Runtime, Version};
use crate::backend::Held;
use crate::backend::common::failure::call;
use crate::backend::common::sharing::CANNOT_MAP;
use crate::backend::common::vmm::{self, Vmm};
use crate::{Error, Result};

const DESCRIPTOR: hipMemAllocationHandleType = hipMemHandleTypePosixFileDescriptor;

/// Earlier releases cannot import a chunk, and ROCm 5 has another layout.
const OLDEST_VERSION: Version = Version::new(6, 3);

/// HIP recommends 4 KiB chunks, but the GPU translates addresses faster in pieces of this size.
const LARGE_PAGE: usize = 2 << 20;

/// Fails if this runtime cannot make, map and import chunks.
pub(super) fn require(hip: &Runtime) -> Result<()> {
    if hip.version() < OLDEST_VERSION {
        let reason = format!("sharing vmm memory needs HIP 6.3, and this is {}", hip.version());
        return Err(Error::unsupported(reason));
    }
    let is_ours = |symbol: &&str| {
        [
            "hipMemAddress",
            "hipMemCreate",
            "hipMemGetAlloc",
            "hipMemImport",
            "hipMemMap",
            "hipMemSetAccess",
        ]
        .iter()
        .any(|start| symbol.starts_with(start))
    };
    hip.api
        .missing()
        .into_iter()
        .find(is_ours)
        .map_or(Ok(()), |symbol| Ok(hip.check(symbol, None)?))
}

/// One reference to a physical chunk.
pub(super) struct Chunk {
    context: Context,
    handle: usize,
}

impl Drop for Chunk {
    fn drop(&mut self) {
        let handle = self.handle as hipMemGenericAllocationHandle_t;
        // SAFETY: we own this reference.
        self.context.undo(|hip| unsafe { call!(hip, hipMemRelease(handle)) });
    }
}

impl Vmm for Context {
    type Chunk = Chunk;

    fn reserve(self, len: usize) -> Result<usize> {
        let mut base = ptr::null_mut();
        // SAFETY: it writes one address.
        unsafe { call!(self.hip, hipMemAddressReserve(&mut base, len, 0, ptr::null_mut(), 0))? };
        Ok(base as usize)
    }

    unsafe fn map(self, address: usize, len: usize, chunk: &Chunk) -> Result<()> {
        let handle = chunk.handle as hipMemGenericAllocationHandle_t;
        // SAFETY: the caller's promise, and the chunk is live.
        Ok(unsafe { call!(self.hip, hipMemMap(address as *mut c_void, len, 0, handle, 0)) }?)
    }

    unsafe fn grant(self, base: usize, len: usize) -> Result<()> {
        let grant =
            hipMemAccessDesc { location: location(self), flags: hipMemAccessFlagsProtReadWrite };
        // SAFETY: the caller's promise, and there is one grant.
        unsafe { call!(self.hip, hipMemSetAccess(base as *mut c_void, len, &grant, 1)) }
            .map_err(|failure| failure.refusal("this GPU cannot reach the memory"))
    }

    unsafe fn give_up(self, base: usize, len: usize, mapped: impl Iterator<Item = (usize, usize)>) {
        // SAFETY: the caller's promise.
        self.undo(|hip| unsafe {
            for (address, len) in mapped {
                // HIP hides a failure to map, and ROCm 6 crashes when it unmaps that range.
                let (address, mut start) = (address as *mut c_void, ptr::null_mut());
                if call!(hip, hipMemGetAddressRange(&mut start, &mut 0, address)).is_ok()
                    && start == address
                {
                    call!(hip, hipMemUnmap(address, len))?;
                }
            }
            call!(hip, hipMemAddressFree(base as *mut c_void, len))
        });
    }
}

fn location(context: Context) -> hipMemLocation {
    hipMemLocation { type_: hipMemLocationTypeDevice, id: context.ordinal }
}

pub(super) fn allocate(context: Context, len: usize) -> Result<Box<dyn Held>> {
    let kind = hipMemAllocationProp {
        type_: hipMemAllocationTypePinned,
        requestedHandleType: DESCRIPTOR,
        location: location(context),
        ..Default::default()
    };
    let (mut granule, which) = (0, hipMemAllocationGranularityRecommended);
    // SAFETY: it reads the properties and writes one size.
    unsafe { call!(context.hip, hipMemGetAllocationGranularity(&mut granule, &kind, which))? };
    vmm::allocate(context, len, granule.max(LARGE_PAGE), |len| {
        let mut handle = ptr::null_mut();
        // SAFETY: it reads the properties and writes one handle.
        unsafe { call!(context.hip, hipMemCreate(&mut handle, len, &kind, 0))? };
        Ok(Chunk { context, handle: handle as usize })
    })
}

pub(super) fn import(context: Context, descriptor: &OwnedFd) -> Result<Chunk> {
    let (hip, mut handle, mut number) = (context.hip, ptr::null_mut(), descriptor.as_raw_fd());
    require(hip)?;
    let argument = if hip.version() < Version::new(7, 1) {
        (&raw mut number).cast()
    } else {
        number as usize as *mut c_void
    };
    // SAFETY: the descriptor is in the form that this version reads, and stays ours.
    unsafe { call!(hip, hipMemImportFromShareableHandle(&mut handle, argument, DESCRIPTOR)) }
        .map_err(|failure| failure.refusal(CANNOT_MAP))?;
    Ok(Chunk { context, handle: handle as usize })
}
