//! Memory that the application allocates, and hmem only wraps.

use hmem::{Allocator, Buffer};
use hmem_sys::cuda;

use super::Gpu;

/// Runs when hmem lets go of a buffer, on whichever thread that happens.
struct Owner<F: Fn()>(Gpu, F);

impl<F: Fn()> Drop for Owner<F> {
    fn drop(&mut self) {
        self.0.visit(&self.1);
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
struct IpcHandle([u8; 64]);

impl Gpu {
    /// The size of each chunk of VMM memory: a multiple of every driver's granularity.
    pub const CHUNK: usize = 2 * crate::MIB;

    fn wrap(self, address: usize, len: usize, free: impl Fn() + Send + Sync + 'static) -> Buffer {
        // SAFETY: the callers pass memory that lives until `free` runs.
        unsafe { Buffer::wrap(address as *mut u8, len, Owner(self, free)) }.unwrap()
    }

    /// Allocates plain memory for the life of the process, without a word to hmem.
    pub fn alloc_unseen(self, len: usize) -> usize {
        let mut address = 0usize;
        call!(self.driver, cuMemAlloc_v2 | hipMalloc(&raw mut address, len));
        address
    }

    /// Allocates and wraps memory of this GPU.
    pub fn alloc(self, len: usize, allocator: Allocator) -> Buffer {
        const ATTACH_GLOBAL: u32 = 1;
        let (driver, mut address) = (self.driver, 0usize);
        let out = &raw mut address;
        match allocator {
            Allocator::Vmm => return self.alloc_chunks(len, true),
            Allocator::Managed => {
                call!(driver, cuMemAllocManaged | hipMallocManaged(out, len, ATTACH_GLOBAL));
            }
            Allocator::Pool => {
                let stream = self.stream();
                call!(driver, cuMemAllocAsync | hipMallocAsync(out, len, stream.handle));
                stream.synchronize();
            }
            _ => address = self.alloc_unseen(len),
        }
        self.wrap(address, len, move || call!(driver, cuMemFree_v2 | hipFree(address)))
    }

    /// Allocates and wraps host memory that this vendor has pinned.
    pub fn alloc_pinned(self, len: usize) -> Buffer {
        let (driver, address) = (self.driver, self.pinned_unseen(len));
        self.wrap(address, len, move || call!(driver, cuMemFreeHost | hipHostFree(address)))
    }

    pub(super) fn pinned_unseen(self, len: usize) -> usize {
        const MAPPED: u32 = 2;
        let mut address = 0usize;
        call!(self.driver, cuMemHostAlloc | hipHostMalloc(&raw mut address, len, MAPPED));
        address
    }

    /// Maps VMM chunks end to end, as PyTorch's expandable segments do, and wraps them.
    pub fn alloc_chunks(self, len: usize, exportable: bool) -> Buffer {
        const PINNED: u32 = 1;
        const DEVICE: u32 = 1;
        const READ_WRITE: u32 = 3;
        let location = cuda::CUmemLocation { type_: DEVICE, id: self.ordinal };
        let kind = cuda::CUmemAllocationProp {
            type_: PINNED,
            requestedHandleTypes: exportable.into(),
            location,
            ..Default::default()
        };
        let access = cuda::CUmemAccessDesc { location, flags: READ_WRITE };

        let (driver, span, mut base) = (self.driver, len.next_multiple_of(Self::CHUNK), 0usize);
        let (size, zero, flags) = (Self::CHUNK, 0usize, 0u64);
        let out = &raw mut base;
        call!(driver, cuMemAddressReserve | hipMemAddressReserve(out, span, size, zero, flags));
        let starts = (base..base + span).step_by(size);
        for start in starts.clone() {
            let mut chunk = 0u64;
            call!(driver, cuMemCreate | hipMemCreate(&raw mut chunk, size, &raw const kind, flags));
            call!(driver, cuMemMap | hipMemMap(start, size, zero, chunk, flags));
            call!(driver, cuMemRelease | hipMemRelease(chunk));
            call!(driver, cuMemSetAccess | hipMemSetAccess(start, size, &raw const access, 1usize));
        }
        self.wrap(base, len, move || {
            starts.clone().for_each(|start| call!(driver, cuMemUnmap | hipMemUnmap(start, size)));
            call!(driver, cuMemAddressFree | hipMemAddressFree(base, span));
        })
    }

    /// The driver's own handle for a whole plain allocation.
    pub fn export(self, buffer: &Buffer) -> Vec<u8> {
        let (mut handle, address) = (IpcHandle([0; 64]), buffer.as_ptr());
        call!(self.driver, cuIpcGetMemHandle | hipIpcGetMemHandle(&raw mut handle, address));
        handle.0.to_vec()
    }

    /// Opens and wraps what another process gave with [`Gpu::export`].
    pub fn import(self, handle: &[u8], len: usize) -> Buffer {
        const LAZY_PEER_ACCESS: u32 = 1;
        let (driver, mut address) = (self.driver, 0usize);
        let (out, handle) = (&raw mut address, IpcHandle(handle.try_into().unwrap()));
        call!(driver, cuIpcOpenMemHandle_v2 | hipIpcOpenMemHandle(out, handle, LAZY_PEER_ACCESS));
        let close = move || call!(driver, cuIpcCloseMemHandle | hipIpcCloseMemHandle(address));
        self.wrap(address, len, close)
    }
}
