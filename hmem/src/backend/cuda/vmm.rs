//! Virtual memory management: physical chunks, ours or imported, mapped end to end.
//! Callers have entered the context.

use hmem_sys::cuda::*;

use super::driver::{Context, call};
use super::has_attribute;
use crate::backend::Held;
use crate::{Error, ErrorKind, Result};

/// An allocation is cut into up to this many chunks, as a framework's would be.
const CHUNKS: usize = 4;

pub(super) fn has_symbols(api: &Api) -> bool {
    api.cuMemGetAllocationGranularity.is_some()
        && api.cuMemAddressReserve.is_some()
        && api.cuMemCreate.is_some()
        && api.cuMemMap.is_some()
        && api.cuMemSetAccess.is_some()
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

/// A range of addresses, and the chunks mapped so far from its start.
pub(super) struct Mapping {
    context: Context,
    base: CUdeviceptr,
    len: usize,
    mapped: usize,
    chunks: Vec<(Chunk, usize)>,
}

impl Mapping {
    pub fn reserve(context: Context, len: usize) -> Result<Self> {
        let mut base = 0;
        // SAFETY: it writes one address.
        unsafe { call!(context.driver, cuMemAddressReserve(&mut base, len, 0, 0, 0))? };
        Ok(Self { context, base, len, mapped: 0, chunks: Vec::new() })
    }

    pub fn unmapped(&self) -> usize {
        self.len - self.mapped
    }

    pub fn append(&mut self, chunk: Chunk, len: usize) -> Result<()> {
        if len > self.unmapped() {
            return Err(Error::invalid("a handle's chunks are longer than it says"));
        }
        let address = self.base + self.mapped as CUdeviceptr;
        // SAFETY: the range is ours and unmapped.
        unsafe { call!(self.context.driver, cuMemMap(address, len, 0, chunk.handle, 0))? };
        self.mapped += len;
        self.chunks.push((chunk, len));
        Ok(())
    }

    /// Lets the context's device read and write the whole range.
    pub fn finish(self) -> Result<Box<dyn Held>> {
        if self.unmapped() != 0 {
            return Err(Error::invalid("a handle's chunks are shorter than it says"));
        }
        let location = location(self.context);
        let grant = CUmemAccessDesc { location, flags: CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
        // SAFETY: the range is ours and mapped, and there is one grant.
        unsafe { call!(self.context.driver, cuMemSetAccess(self.base, self.len, &grant, 1)) }
            .map_err(|failure| failure.refusal("this GPU cannot reach the memory"))?;
        Ok(Box::new(self))
    }
}

impl Held for Mapping {
    fn address(&self) -> usize {
        self.base as usize
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: we own the range and each mapping in it.
        self.context.undo(|driver| unsafe {
            let mut address = self.base;
            for &(_, len) in &self.chunks {
                call!(driver, cuMemUnmap(address, len))?;
                address += len as CUdeviceptr;
            }
            call!(driver, cuMemAddressFree(self.base, self.len))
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
    let len = len.checked_next_multiple_of(granule).ok_or_else(|| {
        Error::new(ErrorKind::OutOfMemory, format!("no GPU can hold {len} bytes"))
    })?;
    let longest = len.div_ceil(CHUNKS).next_multiple_of(granule);

    let mut mapping = Mapping::reserve(context, len)?;
    while mapping.unmapped() != 0 {
        let (mut handle, len) = (0, longest.min(mapping.unmapped()));
        // SAFETY: it reads the properties and writes one handle.
        unsafe { call!(driver, cuMemCreate(&mut handle, len, &properties, 0))? };
        mapping.append(Chunk { context, handle }, len)?;
    }
    mapping.finish()
}
