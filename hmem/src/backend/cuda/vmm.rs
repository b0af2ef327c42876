//! CUDA's virtual memory management. Callers have entered the context.

use hmem_sys::cuda::*;

use super::driver::{Context, call};
use super::has_attribute;
use crate::Result;
use crate::backend::Held;
use crate::backend::common::vmm::{self, Vmm};

pub(super) fn has_symbols(api: &Api) -> bool {
    api.cuMemGetAllocationGranularity.is_some()
        && api.cuMemAddressReserve.is_some()
        && api.cuMemCreate.is_some()
        && api.cuMemMap.is_some()
        && api.cuMemSetAccess.is_some()
        && api.cuMemUnmap.is_some()
        && api.cuMemRelease.is_some()
        && api.cuMemAddressFree.is_some()
}

/// One reference to a physical chunk.
pub(super) struct Chunk {
    pub context: Context,
    pub handle: CUmemGenericAllocationHandle,
}

impl Drop for Chunk {
    fn drop(&mut self) {
        // SAFETY: we own this reference.
        self.context.undo(|driver| unsafe { call!(driver, cuMemRelease(self.handle)) });
    }
}

impl Vmm for Context {
    type Chunk = Chunk;

    fn reserve(self, len: usize) -> Result<usize> {
        let mut base = 0;
        // SAFETY: it writes one address.
        unsafe { call!(self.driver, cuMemAddressReserve(&mut base, len, 0, 0, 0))? };
        Ok(base as usize)
    }

    unsafe fn map(self, address: usize, len: usize, chunk: &Chunk) -> Result<()> {
        // SAFETY: the caller's promise.
        Ok(unsafe {
            call!(self.driver, cuMemMap(address as CUdeviceptr, len, 0, chunk.handle, 0))
        }?)
    }

    unsafe fn grant(self, base: usize, len: usize) -> Result<()> {
        let grant =
            CUmemAccessDesc { location: location(self), flags: CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
        // SAFETY: the caller's promise, and there is one grant.
        unsafe { call!(self.driver, cuMemSetAccess(base as CUdeviceptr, len, &grant, 1)) }
            .map_err(|failure| failure.refusal("this GPU cannot reach the memory"))
    }

    unsafe fn give_up(self, base: usize, len: usize, mapped: impl Iterator<Item = (usize, usize)>) {
        // SAFETY: the caller's promise.
        self.undo(|driver| unsafe {
            for (address, len) in mapped {
                call!(driver, cuMemUnmap(address as CUdeviceptr, len))?;
            }
            call!(driver, cuMemAddressFree(base as CUdeviceptr, len))
        });
    }
}

pub(super) fn location(context: Context) -> CUmemLocation {
    CUmemLocation { type_: CU_MEM_LOCATION_TYPE_DEVICE, id: context.device }
}

/// Allocates chunks that other processes and network adapters can map, where the device allows.
pub(super) fn allocate(context: Context, len: usize) -> Result<Box<dyn Held>> {
    let driver = context.driver;
    let has = |attribute| has_attribute(driver, context.device, attribute);
    let mut properties = CUmemAllocationProp {
        type_: CU_MEM_ALLOCATION_TYPE_PINNED,
        location: location(context),
        ..Default::default()
    };
    if has(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED) {
        properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    }
    properties.allocFlags.gpuDirectRDMACapable =
        has(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED).into();

    let (mut granule, which) = (0, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    // SAFETY: it reads the properties and writes one size.
    unsafe { call!(driver, cuMemGetAllocationGranularity(&mut granule, &properties, which))? };
    vmm::allocate(context, len, granule, |len| {
        let mut handle = 0;
        // SAFETY: it reads the properties and writes one handle.
        unsafe { call!(driver, cuMemCreate(&mut handle, len, &properties, 0))? };
        Ok(Chunk { context, handle })
    })
}
