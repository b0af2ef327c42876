//! What a pointer is, from one query that needs no context and never starts the driver.

use std::ffi::{c_int, c_uint, c_void};
use std::sync::OnceLock;

use hmem_sys::cuda::*;

use super::Cuda;
use super::driver::{Driver, Failure, call};
use crate::backend::Location;
use crate::process::PerProcess;
use crate::{Allocator, Result};

/// The driver's answers. Each starts at zero, since a boolean may be written as one byte.
#[derive(Default)]
pub(super) struct Attributes {
    context: usize,
    memory_type: CUmemorytype,
    is_managed: c_uint,
    pub ordinal: c_int,
    is_ipc_capable: c_uint,
    range: (usize, usize),
    pool: usize,
    mapping: (usize, usize),
}

impl Attributes {
    pub fn of(driver: &Driver, address: usize) -> std::result::Result<Self, Failure<'_>> {
        let mut it = Self::default();
        let questions: [(CUpointer_attribute, *mut c_void); 10] = [
            (CU_POINTER_ATTRIBUTE_CONTEXT, (&raw mut it.context).cast()),
            (CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (&raw mut it.memory_type).cast()),
            (CU_POINTER_ATTRIBUTE_IS_MANAGED, (&raw mut it.is_managed).cast()),
            (CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, (&raw mut it.ordinal).cast()),
            (CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, (&raw mut it.is_ipc_capable).cast()),
            (CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, (&raw mut it.range.0).cast()),
            (CU_POINTER_ATTRIBUTE_RANGE_SIZE, (&raw mut it.range.1).cast()),
            (CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, (&raw mut it.pool).cast()),
            (CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR, (&raw mut it.mapping.0).cast()),
            (CU_POINTER_ATTRIBUTE_MAPPING_SIZE, (&raw mut it.mapping.1).cast()),
        ];
        let (mut names, mut values) = (questions.map(|it| it.0), questions.map(|it| it.1));
        // SAFETY: each value has room for its attribute. The address is not dereferenced.
        let mut ask = |count| unsafe {
            let (names, values) = (names.as_mut_ptr(), values.as_mut_ptr());
            call!(driver, cuPointerGetAttributes(count, names, values, address as CUdeviceptr))
        };
        // An older driver refuses the whole list for the attributes at its end.
        let mut outcome = ask(10);
        for count in [8, 7] {
            if outcome.is_err_and(|failure| failure.code == Some(CUDA_ERROR_INVALID_VALUE)) {
                outcome = ask(count);
            }
        }
        outcome.map(|()| it)
    }

    pub fn is_on_device(&self) -> bool {
        self.memory_type == CU_MEMORYTYPE_DEVICE || self.is_managed != 0
    }

    pub fn is_ipc_capable(&self) -> bool {
        self.is_ipc_capable != 0
    }

    pub fn allocator(&self) -> Allocator {
        if self.is_managed != 0 {
            Allocator::Managed
        } else if self.pool != 0 {
            Allocator::Pool
        } else if self.context == 0 && self.is_on_device() {
            Allocator::Vmm
        } else {
            Allocator::Plain
        }
    }

    /// The base and length of the allocation or chunk. The range of VMM memory is its whole
    /// reservation, and the mapping of any other memory is a block that it may share.
    pub fn extent(&self) -> (usize, usize) {
        if self.allocator() == Allocator::Vmm && self.mapping.1 != 0 {
            self.mapping
        } else {
            self.range
        }
    }
}

pub(super) fn locate(cuda: &Cuda, address: usize) -> Result<Option<Location>> {
    let driver = &cuda.driver;
    if driver.fork.is_inherited() {
        return driver.fork.locate_in_child(address);
    }
    let found = match Attributes::of(driver, address) {
        Ok(found) => found,
        Err(failure) => {
            return match failure.code {
                Some(CUDA_ERROR_NOT_INITIALIZED) if holds_driver_files() => {
                    driver.fork.locate_in_child(address)
                }
                Some(CUDA_ERROR_INVALID_VALUE) => Ok(None),
                _ if is_running(driver) => Err(failure.into()),
                _ => Ok(None),
            };
        }
    };
    driver.fork.note_started();
    let ((base, len), allocator) = (found.extent(), found.allocator());
    let ordinal = match found.memory_type {
        _ if found.is_on_device() => Some(found.ordinal.max(0) as u32),
        CU_MEMORYTYPE_HOST => None,
        _ => return Ok(None),
    };
    let kernel_reaches = match (ordinal, allocator) {
        (Some(ordinal), Allocator::Plain) => existing_primary(cuda, ordinal) == Some(found.context),
        _ => true,
    };
    Ok(Some(Location { ordinal, allocator, base, len, kernel_reaches }))
}

/// A driver that is not started, failed to start or has shut down holds no memory.
fn is_running(driver: &Driver) -> bool {
    // SAFETY: it writes one integer.
    unsafe { call!(driver, cuDeviceGetCount(&mut 0)).is_ok() }
}

/// The device's primary context, unless asking would make it.
fn existing_primary(cuda: &Cuda, ordinal: u32) -> Option<usize> {
    cuda.retained(ordinal).or_else(|| {
        let (device, mut active) = (cuda.device(ordinal).ok()?, 0);
        // SAFETY: it writes two integers.
        unsafe {
            call!(&cuda.driver, cuDevicePrimaryCtxGetState(device, &mut 0, &mut active)).ok()?
        };
        (active != 0).then(|| cuda.retain(ordinal).ok())?
    })
}

/// A driver that a fork has disabled answers as if it had never started, but its files stay open.
fn holds_driver_files() -> bool {
    static ANSWER: PerProcess<OnceLock<bool>> = PerProcess::new(OnceLock::new);
    *ANSWER.get().get_or_init(|| {
        let descriptors = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
        let mut files = descriptors.filter_map(|entry| entry.path().read_link().ok());
        files.any(|file| file.as_os_str() == "/dev/nvidia-uvm")
    })
}
