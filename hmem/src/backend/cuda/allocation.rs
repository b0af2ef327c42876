//! Memory that one driver call gives and another takes back.
//!
//! Except for pool memory, taking it back waits for every running kernel, and until then the driver
//! holds up the copies of all other threads too.

use std::ffi::c_void;

use hmem_sys::cuda::*;

use super::driver::{Context, call};
use crate::backend::Held;

/// Plain, pool or managed memory.
pub(super) struct Allocation {
    pub context: Context,
    pub address: CUdeviceptr,
}

impl Held for Allocation {
    fn address(&self) -> usize {
        self.address as usize
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: we own the allocation.
        self.context.undo(|driver| unsafe { call!(driver, cuMemFree_v2(self.address)) });
    }
}

/// Host memory that we have pinned.
pub(super) struct Pinning {
    pub context: Context,
    pub host: usize,
    pub alias: usize,
}

impl Held for Pinning {
    fn address(&self) -> usize {
        self.alias
    }
}

impl Drop for Pinning {
    fn drop(&mut self) {
        let host = self.host as *mut c_void;
        // SAFETY: we registered this range, and it is still mapped.
        self.context.undo(|driver| unsafe { call!(driver, cuMemHostUnregister(host)) });
    }
}

/// Another process's plain allocation.
pub(super) struct Opened {
    pub context: Context,
    pub address: CUdeviceptr,
}

impl Held for Opened {
    fn address(&self) -> usize {
        self.address as usize
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        // SAFETY: this undoes our one open.
        self.context.undo(|driver| unsafe { call!(driver, cuIpcCloseMemHandle(self.address)) });
    }
}
