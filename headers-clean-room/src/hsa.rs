//! Made from `hsa.h` by `regenerate`. Do not edit.

pub type __uint32_t = ::core::ffi::c_uint;
pub type __uint64_t = ::core::ffi::c_ulong;
pub const HSA_STATUS_SUCCESS: hsa_status_t = 0;
pub const HSA_STATUS_ERROR_INVALID_ALLOCATION: hsa_status_t = 4099;
pub const HSA_STATUS_ERROR_OUT_OF_RESOURCES: hsa_status_t = 4104;
pub const HSA_STATUS_ERROR_NOT_INITIALIZED: hsa_status_t = 4107;
pub type hsa_status_t = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct hsa_agent_t {
    pub handle: u64,
}
pub const HSA_EXT_POINTER_TYPE_UNKNOWN: hsa_amd_pointer_type_t = 0;
pub const HSA_EXT_POINTER_TYPE_HSA: hsa_amd_pointer_type_t = 1;
pub const HSA_EXT_POINTER_TYPE_LOCKED: hsa_amd_pointer_type_t = 2;
pub const HSA_EXT_POINTER_TYPE_GRAPHICS: hsa_amd_pointer_type_t = 3;
pub const HSA_EXT_POINTER_TYPE_IPC: hsa_amd_pointer_type_t = 4;
pub type hsa_amd_pointer_type_t = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct hsa_amd_pointer_info_t {
    pub size: u32,
    pub type_: hsa_amd_pointer_type_t,
    pub agentBaseAddress: *mut ::core::ffi::c_void,
    pub hostBaseAddress: *mut ::core::ffi::c_void,
    pub sizeInBytes: usize,
    pub userData: *mut ::core::ffi::c_void,
    pub agentOwner: hsa_agent_t,
    pub global_flags: u32,
}
impl Default for hsa_amd_pointer_info_t {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub const HSA_AGENT_INFO_DEVICE: hsa_agent_info_t = 17;
pub type hsa_agent_info_t = ::core::ffi::c_uint;
pub const HSA_DEVICE_TYPE_CPU: hsa_device_type_t = 0;
pub const HSA_DEVICE_TYPE_GPU: hsa_device_type_t = 1;
pub type hsa_device_type_t = ::core::ffi::c_uint;
pub const HSA_AMD_SYSTEM_INFO_DMABUF_SUPPORTED: hsa_system_info_t = 516;
pub type hsa_system_info_t = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct hsa_amd_vmem_alloc_handle_t {
    pub handle: u64,
}

table! {
    extern "C" {
        pub fn hsa_amd_pointer_info(
            address: *const ::core::ffi::c_void,
            info: *mut hsa_amd_pointer_info_t,
            allocate: ::std::option::Option<
                unsafe extern "C" fn(arg1: usize) -> *mut ::core::ffi::c_void,
            >,
            agent_count: *mut u32,
            agents: *mut *mut hsa_agent_t,
        ) -> hsa_status_t;
    }
    extern "C" {
        pub fn hsa_agent_get_info(
            agent: hsa_agent_t,
            attribute: hsa_agent_info_t,
            value: *mut ::core::ffi::c_void,
        ) -> hsa_status_t;
    }
    extern "C" {
        pub fn hsa_system_get_info(
            attribute: hsa_system_info_t,
            value: *mut ::core::ffi::c_void,
        ) -> hsa_status_t;
    }
    extern "C" {
        pub fn hsa_amd_portable_export_dmabuf(
            address: *const ::core::ffi::c_void,
            len: usize,
            descriptor: *mut ::core::ffi::c_int,
            offset: *mut u64,
        ) -> hsa_status_t;
    }
    extern "C" {
        pub fn hsa_amd_vmem_retain_alloc_handle(
            chunk: *mut hsa_amd_vmem_alloc_handle_t,
            address: *mut ::core::ffi::c_void,
        ) -> hsa_status_t;
    }
    extern "C" {
        pub fn hsa_amd_vmem_handle_release(chunk: hsa_amd_vmem_alloc_handle_t) -> hsa_status_t;
    }
    extern "C" {
        pub fn hsa_amd_vmem_export_shareable_handle(
            descriptor: *mut ::core::ffi::c_int,
            chunk: hsa_amd_vmem_alloc_handle_t,
            flags: u64,
        ) -> hsa_status_t;
    }
}
