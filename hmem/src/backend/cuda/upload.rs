//! Small copies to a GPU.
//!
//! The driver gives a short, plain upload to the compute engine, where it waits for the time slices
//! of every other process on that GPU: 150 µs on an H200. The same bytes as two rows go to a copy
//! engine, and take 7.

use std::ffi::c_void;

use hmem_sys::cuda::*;

use super::driver::{Driver, call};
use crate::backend::Block;

/// From this length on, a plain upload goes to a copy engine too.
const LONG: usize = 32 << 10;

/// Queues a short block as rows, and says whether it did. If not, copy all of it plainly.
///
/// # Safety
/// The block goes from live host memory to live device memory, and `stream` is current and ours.
#[inline]
pub(super) unsafe fn as_rows(driver: &'static Driver, block: Block, stream: CUstream) -> bool {
    let two_rows = |offset: usize, width: usize| {
        let rows = CUDA_MEMCPY2D {
            srcMemoryType: CU_MEMORYTYPE_HOST,
            srcHost: (block.from + offset) as *const c_void,
            srcPitch: width,
            dstMemoryType: CU_MEMORYTYPE_DEVICE,
            dstDevice: (block.to + offset) as CUdeviceptr,
            dstPitch: width,
            WidthInBytes: width,
            Height: 2,
            ..Default::default()
        };
        // SAFETY: both rows lie within the block.
        unsafe { call!(driver, cuMemcpy2DAsync_v2(&rows, stream)) }.is_ok()
    };
    // An odd last byte travels with the one before it, which is thus copied twice.
    (2..LONG).contains(&block.len)
        && two_rows(0, block.len / 2)
        && (block.len.is_multiple_of(2) || two_rows(block.len - 2, 1))
}
