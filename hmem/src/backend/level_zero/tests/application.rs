//! The program that hmem is a guest of, with a context of its own, and the simulator's controls.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{null, null_mut};

use hmem_sys::ze::*;
use libloading::Library;

use super::super::loader::typed;
use super::*;

/// Calls the simulator by name, with the prototype that the arguments' types make.
macro_rules! simulator {
    ($application:expr, $name:literal($($argument:expr => $type:ty),*) -> $result:ty) => {
        // SAFETY: each use has the prototype of the specification or of the simulators' manual.
        unsafe {
            let function = $application.0.get::<unsafe extern "C" fn($($type),*) -> $result>($name);
            function.unwrap()($($argument),*)
        }
    };
}

pub(super) struct Application(Library, Api);

/// The application's hold on [`GPU`], or on its last tile.
pub(super) struct Own<'a> {
    application: &'a Application,
    context: ze_context_handle_t,
    device: ze_device_handle_t,
}

impl Application {
    pub fn load() -> Self {
        let open = || backend::open_library(&hmem_simulators::library("level-zero")).unwrap();
        Self(open(), Api::load(open()))
    }

    pub fn has_started(&self) -> bool {
        simulator!(self, b"sim_is_started"() -> c_int) != 0
    }

    pub fn gpus_in_use(&self) -> [bool; 2] {
        [0, 1].map(|gpu| simulator!(self, b"sim_has_context"(gpu => c_int) -> c_int) != 0)
    }

    pub fn pinned_bytes(&self) -> u64 {
        simulator!(self, b"sim_pinned_bytes"() -> u64)
    }

    pub fn mappings(&self) -> u64 {
        simulator!(self, b"sim_mappings"() -> u64)
    }

    /// Makes the nth call from now say that the device is lost.
    pub fn fail(&self, name: &CStr, nth: u64) {
        let (name, code) = (name.as_ptr(), ZE_RESULT_ERROR_DEVICE_LOST);
        simulator!(self, b"sim_fail"(name => *const c_char, nth => u64, 1 => u64, code => u32) -> ())
    }

    pub fn start(&self) -> Own<'_> {
        let (api, mut context) = (&self.1, null_mut());
        let last = |list: &dyn Fn(&mut u32, *mut *mut c_void) -> ze_result_t| {
            let (mut count, mut handles) = (2, [null_mut(); 2]);
            assert_eq!(list(&mut count, handles.as_mut_ptr()), 0);
            handles[..count as usize].last().copied()
        };
        let description = typed!(ze_context_desc_t, ZE_STRUCTURE_TYPE_CONTEXT_DESC);
        // SAFETY: each call writes at most two handles.
        unsafe {
            assert_eq!(api.zeInit.unwrap()(0), 0);
            let driver = last(&|n, out| api.zeDriverGet.unwrap()(n, out.cast())).unwrap().cast();
            let gpu = last(&|n, out| api.zeDeviceGet.unwrap()(driver, n, out.cast())).unwrap();
            let tile =
                last(&|n, out| api.zeDeviceGetSubDevices.unwrap()(gpu.cast(), n, out.cast()));
            assert_eq!(api.zeContextCreate.unwrap()(driver, &description, &mut context), 0);
            Own { application: self, context, device: tile.unwrap_or(gpu).cast() }
        }
    }
}

/// The memory is never freed.
fn wrap(address: *mut c_void, len: usize) -> Buffer {
    // SAFETY: the callers have just allocated it.
    unsafe { Buffer::wrap(address.cast(), len, ()) }.unwrap()
}

impl Own<'_> {
    pub fn allocate(&self, len: usize) -> Buffer {
        let wish = typed!(ze_device_mem_alloc_desc_t, ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC);
        let (allocate, mut address) = (self.application.1.zeMemAllocDevice.unwrap(), null_mut());
        // SAFETY: it writes one address.
        assert_eq!(unsafe { allocate(self.context, &wish, len, 0, self.device, &mut address) }, 0);
        wrap(address, len)
    }

    pub fn allocate_on_host(&self, len: usize) -> Buffer {
        let wish = typed!(ze_host_mem_alloc_desc_t, ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC);
        let mut address = null_mut();
        simulator!(self.application, b"zeMemAllocHost"(
            self.context => _, &wish => &_, len => usize, 0 => usize, &mut address => &mut _
        ) -> u32);
        wrap(address, len)
    }

    /// Two chunks of physical memory, mapped end to end.
    pub fn map_chunks(&self, each: usize) -> Buffer {
        const PHYSICAL_MEM_DESC: usize = 0x20;
        let (application, context, mut base) =
            (self.application, self.context, null_mut::<c_void>());
        simulator!(application, b"zeVirtualMemReserve"(
            context => _, null::<u8>() => _, 2 * each => usize, &mut base => &mut _
        ) -> u32);
        for start in [base as usize, base as usize + each] {
            let (wish, mut chunk) = ([PHYSICAL_MEM_DESC, 0, 0, each], 0);
            simulator!(application, b"zePhysicalMemCreate"(
                context => _, self.device => _, &wish => &_, &mut chunk => &mut usize
            ) -> u32);
            simulator!(application, b"zeVirtualMemMap"(
                context => _, start => usize, each => usize, chunk => usize, 0 => usize, 1 => u32
            ) -> u32);
        }
        wrap(base, 2 * each)
    }
}
