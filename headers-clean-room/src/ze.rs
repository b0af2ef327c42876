//! Made from `ze.h` by `regenerate`. Do not edit.

pub type __uint8_t = ::core::ffi::c_uchar;
pub type __uint32_t = ::core::ffi::c_uint;
pub type __uint64_t = ::core::ffi::c_ulong;
pub const ZE_RESULT_SUCCESS: ze_result_t = 0;
pub const ZE_RESULT_NOT_READY: ze_result_t = 1;
pub const ZE_RESULT_ERROR_DEVICE_LOST: ze_result_t = 1879048193;
pub const ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY: ze_result_t = 1879048194;
pub const ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY: ze_result_t = 1879048195;
pub const ZE_RESULT_ERROR_INSUFFICIENT_PERMISSIONS: ze_result_t = 1879113728;
pub const ZE_RESULT_ERROR_DEPENDENCY_UNAVAILABLE: ze_result_t = 1879179264;
pub const ZE_RESULT_ERROR_UNINITIALIZED: ze_result_t = 2013265921;
pub const ZE_RESULT_ERROR_UNSUPPORTED_VERSION: ze_result_t = 2013265922;
pub const ZE_RESULT_ERROR_UNSUPPORTED_FEATURE: ze_result_t = 2013265923;
pub const ZE_RESULT_ERROR_INVALID_ARGUMENT: ze_result_t = 2013265924;
pub const ZE_RESULT_ERROR_UNSUPPORTED_SIZE: ze_result_t = 2013265929;
pub const ZE_RESULT_ERROR_UNSUPPORTED_ENUMERATION: ze_result_t = 2013265933;
pub const ZE_RESULT_ERROR_UNKNOWN: ze_result_t = 2147483646;
pub type ze_result_t = ::core::ffi::c_uint;
pub const ZE_STRUCTURE_TYPE_DRIVER_PROPERTIES: ze_structure_type_t = 1;
pub const ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES: ze_structure_type_t = 3;
pub const ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES: ze_structure_type_t = 6;
pub const ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES: ze_structure_type_t = 7;
pub const ZE_STRUCTURE_TYPE_DEVICE_MEMORY_ACCESS_PROPERTIES: ze_structure_type_t = 8;
pub const ZE_STRUCTURE_TYPE_DEVICE_EXTERNAL_MEMORY_PROPERTIES: ze_structure_type_t = 12;
pub const ZE_STRUCTURE_TYPE_CONTEXT_DESC: ze_structure_type_t = 13;
pub const ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC: ze_structure_type_t = 14;
pub const ZE_STRUCTURE_TYPE_EVENT_POOL_DESC: ze_structure_type_t = 16;
pub const ZE_STRUCTURE_TYPE_EVENT_DESC: ze_structure_type_t = 17;
pub const ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC: ze_structure_type_t = 21;
pub const ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC: ze_structure_type_t = 22;
pub const ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES: ze_structure_type_t = 23;
pub const ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_DESC: ze_structure_type_t = 24;
pub const ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMPORT_FD: ze_structure_type_t = 25;
pub const ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_FD: ze_structure_type_t = 26;
pub const ZE_STRUCTURE_TYPE_PCI_EXT_PROPERTIES: ze_structure_type_t = 65544;
pub const ZE_STRUCTURE_TYPE_MEMORY_COMPRESSION_HINTS_EXT_DESC: ze_structure_type_t = 65547;
pub const ZE_STRUCTURE_TYPE_DEVICE_IP_VERSION_EXT: ze_structure_type_t = 65551;
pub const ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC: ze_structure_type_t = 131073;
pub type ze_structure_type_t = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct _ze_driver_handle_t {
    _unused: [u8; 0],
}
pub type ze_driver_handle_t = *mut _ze_driver_handle_t;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct _ze_device_handle_t {
    _unused: [u8; 0],
}
pub type ze_device_handle_t = *mut _ze_device_handle_t;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct _ze_context_handle_t {
    _unused: [u8; 0],
}
pub type ze_context_handle_t = *mut _ze_context_handle_t;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct _ze_command_list_handle_t {
    _unused: [u8; 0],
}
pub type ze_command_list_handle_t = *mut _ze_command_list_handle_t;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct _ze_event_pool_handle_t {
    _unused: [u8; 0],
}
pub type ze_event_pool_handle_t = *mut _ze_event_pool_handle_t;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct _ze_event_handle_t {
    _unused: [u8; 0],
}
pub type ze_event_handle_t = *mut _ze_event_handle_t;
pub const ZE_API_VERSION_1_3: ze_api_version_t = 65539;
pub type ze_api_version_t = ::core::ffi::c_uint;
pub const ZE_INIT_FLAG_GPU_ONLY: ze_init_flag_t = 1;
pub type ze_init_flag_t = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct zel_version_t {
    pub major: ::core::ffi::c_int,
    pub minor: ::core::ffi::c_int,
    pub patch: ::core::ffi::c_int,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct zel_component_version_t {
    pub component_name: [::core::ffi::c_char; 64usize],
    pub spec_version: ze_api_version_t,
    pub component_lib_version: zel_version_t,
}
impl Default for zel_component_version_t {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct ze_driver_uuid_t {
    pub id: [u8; 16usize],
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ze_driver_properties_t {
    pub stype: ze_structure_type_t,
    pub pNext: *mut ::core::ffi::c_void,
    pub uuid: ze_driver_uuid_t,
    pub driverVersion: u32,
}
impl Default for ze_driver_properties_t {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ze_context_desc_t {
    pub stype: ze_structure_type_t,
    pub pNext: *const ::core::ffi::c_void,
    pub flags: u32,
}
impl Default for ze_context_desc_t {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type zexDriverImportExternalPointer_t = ::std::option::Option<
    unsafe extern "C" fn(
        arg1: ze_driver_handle_t,
        arg2: *mut ::core::ffi::c_void,
        arg3: usize,
    ) -> ze_result_t,
>;
pub type zexDriverReleaseImportedPointer_t = ::std::option::Option<
    unsafe extern "C" fn(arg1: ze_driver_handle_t, arg2: *mut ::core::ffi::c_void) -> ze_result_t,
>;
pub const ZE_DEVICE_TYPE_GPU: ze_device_type_t = 1;
pub type ze_device_type_t = ::core::ffi::c_uint;
pub const ZE_MEMORY_ACCESS_CAP_FLAG_RW: ze_memory_access_cap_flag_t = 1;
pub type ze_memory_access_cap_flag_t = ::core::ffi::c_uint;
pub const ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF: ze_external_memory_type_flag_t = 2;
pub type ze_external_memory_type_flag_t = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct ze_device_uuid_t {
    pub id: [u8; 16usize],
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ze_device_properties_t {
    pub stype: ze_structure_type_t,
    pub pNext: *mut ::core::ffi::c_void,
    pub type_: ze_device_type_t,
    pub vendorId: u32,
    pub reserved_identity: [u32; 4usize],
    pub maxMemAllocSize: u64,
    pub reserved_compute: [u64; 6usize],
    pub uuid: ze_device_uuid_t,
    pub name: [::core::ffi::c_char; 256usize],
}
impl Default for ze_device_properties_t {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ze_device_ip_version_ext_t {
    pub stype: ze_structure_type_t,
    pub pNext: *const ::core::ffi::c_void,
    pub ipVersion: u32,
}
impl Default for ze_device_ip_version_ext_t {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ze_device_memory_properties_t {
    pub stype: ze_structure_type_t,
    pub pNext: *mut ::core::ffi::c_void,
    pub reserved: [u32; 3usize],
    pub totalSize: u64,
    pub name: [::core::ffi::c_char; 256usize],
}
impl Default for ze_device_memory_properties_t {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ze_device_memory_access_properties_t {
    pub stype: ze_structure_type_t,
    pub pNext: *mut ::core::ffi::c_void,
    pub reserved_before: [u32; 2usize],
    pub sharedSingleDeviceAllocCapabilities: u32,
    pub reserved_after: [u32; 2usize],
}
impl Default for ze_device_memory_access_properties_t {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ze_device_external_memory_properties_t {
    pub stype: ze_structure_type_t,
    pub pNext: *mut ::core::ffi::c_void,
    pub memoryAllocationImportTypes: u32,
    pub memoryAllocationExportTypes: u32,
    pub reserved: [u32; 2usize],
}
impl Default for ze_device_external_memory_properties_t {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct ze_pci_address_ext_t {
    pub domain: u32,
    pub bus: u32,
    pub device: u32,
    pub function: u32,
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ze_pci_ext_properties_t {
    pub stype: ze_structure_type_t,
    pub pNext: *mut ::core::ffi::c_void,
    pub address: ze_pci_address_ext_t,
    pub reserved: [u64; 2usize],
}
impl Default for ze_pci_ext_properties_t {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub const ZE_MEMORY_TYPE_UNKNOWN: ze_memory_type_t = 0;
pub const ZE_MEMORY_TYPE_HOST: ze_memory_type_t = 1;
pub const ZE_MEMORY_TYPE_DEVICE: ze_memory_type_t = 2;
pub const ZE_MEMORY_TYPE_SHARED: ze_memory_type_t = 3;
pub type ze_memory_type_t = ::core::ffi::c_uint;
pub const ZE_MEMORY_ACCESS_ATTRIBUTE_NONE: ze_memory_access_attribute_t = 0;
pub type ze_memory_access_attribute_t = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ze_device_mem_alloc_desc_t {
    pub stype: ze_structure_type_t,
    pub pNext: *const ::core::ffi::c_void,
    pub flags: u32,
    pub ordinal: u32,
}
impl Default for ze_device_mem_alloc_desc_t {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ze_host_mem_alloc_desc_t {
    pub stype: ze_structure_type_t,
    pub pNext: *const ::core::ffi::c_void,
    pub flags: u32,
}
impl Default for ze_host_mem_alloc_desc_t {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub const ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE: ze_relaxed_allocation_limits_exp_flag_t =
    1;
pub type ze_relaxed_allocation_limits_exp_flag_t = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ze_relaxed_allocation_limits_exp_desc_t {
    pub stype: ze_structure_type_t,
    pub pNext: *const ::core::ffi::c_void,
    pub flags: u32,
}
impl Default for ze_relaxed_allocation_limits_exp_desc_t {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub const ZE_MEMORY_COMPRESSION_HINTS_EXT_FLAG_UNCOMPRESSED:
    ze_memory_compression_hints_ext_flag_t = 2;
pub type ze_memory_compression_hints_ext_flag_t = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ze_memory_compression_hints_ext_desc_t {
    pub stype: ze_structure_type_t,
    pub pNext: *const ::core::ffi::c_void,
    pub flags: u32,
}
impl Default for ze_memory_compression_hints_ext_desc_t {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ze_external_memory_export_desc_t {
    pub stype: ze_structure_type_t,
    pub pNext: *const ::core::ffi::c_void,
    pub flags: u32,
}
impl Default for ze_external_memory_export_desc_t {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ze_external_memory_import_fd_t {
    pub stype: ze_structure_type_t,
    pub pNext: *const ::core::ffi::c_void,
    pub flags: u32,
    pub fd: ::core::ffi::c_int,
}
impl Default for ze_external_memory_import_fd_t {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ze_memory_allocation_properties_t {
    pub stype: ze_structure_type_t,
    pub pNext: *mut ::core::ffi::c_void,
    pub type_: ze_memory_type_t,
    pub id: u64,
    pub pageSize: u64,
}
impl Default for ze_memory_allocation_properties_t {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ze_external_memory_export_fd_t {
    pub stype: ze_structure_type_t,
    pub pNext: *const ::core::ffi::c_void,
    pub flags: u32,
    pub fd: ::core::ffi::c_int,
}
impl Default for ze_external_memory_export_fd_t {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub const ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE: ze_command_queue_group_property_flag_t = 1;
pub const ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY: ze_command_queue_group_property_flag_t = 2;
pub type ze_command_queue_group_property_flag_t = ::core::ffi::c_uint;
pub const ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS: ze_command_queue_mode_t = 2;
pub type ze_command_queue_mode_t = ::core::ffi::c_uint;
pub const ZE_COMMAND_QUEUE_PRIORITY_NORMAL: ze_command_queue_priority_t = 0;
pub type ze_command_queue_priority_t = ::core::ffi::c_uint;
pub const ZE_EVENT_POOL_FLAG_HOST_VISIBLE: ze_event_pool_flag_t = 1;
pub type ze_event_pool_flag_t = ::core::ffi::c_uint;
pub const ZE_EVENT_SCOPE_FLAG_HOST: ze_event_scope_flag_t = 4;
pub type ze_event_scope_flag_t = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ze_command_queue_group_properties_t {
    pub stype: ze_structure_type_t,
    pub pNext: *mut ::core::ffi::c_void,
    pub flags: u32,
    pub reserved: usize,
    pub numQueues: u32,
}
impl Default for ze_command_queue_group_properties_t {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ze_command_queue_desc_t {
    pub stype: ze_structure_type_t,
    pub pNext: *const ::core::ffi::c_void,
    pub ordinal: u32,
    pub index: u32,
    pub flags: u32,
    pub mode: ze_command_queue_mode_t,
    pub priority: ze_command_queue_priority_t,
}
impl Default for ze_command_queue_desc_t {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ze_event_pool_desc_t {
    pub stype: ze_structure_type_t,
    pub pNext: *const ::core::ffi::c_void,
    pub flags: u32,
    pub count: u32,
}
impl Default for ze_event_pool_desc_t {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ze_event_desc_t {
    pub stype: ze_structure_type_t,
    pub pNext: *const ::core::ffi::c_void,
    pub index: u32,
    pub signal: u32,
    pub wait: u32,
}
impl Default for ze_event_desc_t {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}

table! {
    extern "C" {
        pub fn zelGetLoaderVersion(version: *mut zel_component_version_t) -> ze_result_t;
    }
    extern "C" {
        pub fn zeInit(flags: u32) -> ze_result_t;
    }
    extern "C" {
        pub fn zeDriverGet(count: *mut u32, drivers: *mut ze_driver_handle_t) -> ze_result_t;
    }
    extern "C" {
        pub fn zeDriverGetApiVersion(
            driver: ze_driver_handle_t,
            version: *mut ze_api_version_t,
        ) -> ze_result_t;
    }
    extern "C" {
        pub fn zeDriverGetProperties(
            driver: ze_driver_handle_t,
            properties: *mut ze_driver_properties_t,
        ) -> ze_result_t;
    }
    extern "C" {
        pub fn zeDriverGetExtensionFunctionAddress(
            driver: ze_driver_handle_t,
            name: *const ::core::ffi::c_char,
            function: *mut *mut ::core::ffi::c_void,
        ) -> ze_result_t;
    }
    extern "C" {
        pub fn zeContextCreate(
            driver: ze_driver_handle_t,
            description: *const ze_context_desc_t,
            context: *mut ze_context_handle_t,
        ) -> ze_result_t;
    }
    extern "C" {
        pub fn zeDeviceGet(
            driver: ze_driver_handle_t,
            count: *mut u32,
            devices: *mut ze_device_handle_t,
        ) -> ze_result_t;
    }
    extern "C" {
        pub fn zeDeviceGetSubDevices(
            device: ze_device_handle_t,
            count: *mut u32,
            tiles: *mut ze_device_handle_t,
        ) -> ze_result_t;
    }
    extern "C" {
        pub fn zeDeviceGetProperties(
            device: ze_device_handle_t,
            properties: *mut ze_device_properties_t,
        ) -> ze_result_t;
    }
    extern "C" {
        pub fn zeDeviceGetMemoryProperties(
            device: ze_device_handle_t,
            count: *mut u32,
            memories: *mut ze_device_memory_properties_t,
        ) -> ze_result_t;
    }
    extern "C" {
        pub fn zeDeviceGetMemoryAccessProperties(
            device: ze_device_handle_t,
            properties: *mut ze_device_memory_access_properties_t,
        ) -> ze_result_t;
    }
    extern "C" {
        pub fn zeDeviceGetExternalMemoryProperties(
            device: ze_device_handle_t,
            properties: *mut ze_device_external_memory_properties_t,
        ) -> ze_result_t;
    }
    extern "C" {
        pub fn zeDevicePciGetPropertiesExt(
            device: ze_device_handle_t,
            properties: *mut ze_pci_ext_properties_t,
        ) -> ze_result_t;
    }
    extern "C" {
        pub fn zeDeviceCanAccessPeer(
            device: ze_device_handle_t,
            peer: ze_device_handle_t,
            can: *mut u8,
        ) -> ze_result_t;
    }
    extern "C" {
        pub fn zeMemAllocDevice(
            context: ze_context_handle_t,
            description: *const ze_device_mem_alloc_desc_t,
            len: usize,
            alignment: usize,
            device: ze_device_handle_t,
            address: *mut *mut ::core::ffi::c_void,
        ) -> ze_result_t;
    }
    extern "C" {
        pub fn zeMemAllocShared(
            context: ze_context_handle_t,
            on_device: *const ze_device_mem_alloc_desc_t,
            on_host: *const ze_host_mem_alloc_desc_t,
            len: usize,
            alignment: usize,
            device: ze_device_handle_t,
            address: *mut *mut ::core::ffi::c_void,
        ) -> ze_result_t;
    }
    extern "C" {
        pub fn zeMemFree(
            context: ze_context_handle_t,
            address: *mut ::core::ffi::c_void,
        ) -> ze_result_t;
    }
    extern "C" {
        pub fn zeMemGetAllocProperties(
            context: ze_context_handle_t,
            address: *const ::core::ffi::c_void,
            properties: *mut ze_memory_allocation_properties_t,
            device: *mut ze_device_handle_t,
        ) -> ze_result_t;
    }
    extern "C" {
        pub fn zeMemGetAddressRange(
            context: ze_context_handle_t,
            address: *const ::core::ffi::c_void,
            base: *mut *mut ::core::ffi::c_void,
            len: *mut usize,
        ) -> ze_result_t;
    }
    extern "C" {
        pub fn zeVirtualMemGetAccessAttribute(
            context: ze_context_handle_t,
            address: *const ::core::ffi::c_void,
            len: usize,
            access: *mut ze_memory_access_attribute_t,
            alike: *mut usize,
        ) -> ze_result_t;
    }
    extern "C" {
        pub fn zeDeviceGetCommandQueueGroupProperties(
            device: ze_device_handle_t,
            count: *mut u32,
            groups: *mut ze_command_queue_group_properties_t,
        ) -> ze_result_t;
    }
    extern "C" {
        pub fn zeCommandListCreateImmediate(
            context: ze_context_handle_t,
            device: ze_device_handle_t,
            description: *const ze_command_queue_desc_t,
            list: *mut ze_command_list_handle_t,
        ) -> ze_result_t;
    }
    extern "C" {
        pub fn zeCommandListAppendMemoryCopy(
            list: ze_command_list_handle_t,
            to: *mut ::core::ffi::c_void,
            from: *const ::core::ffi::c_void,
            len: usize,
            done: ze_event_handle_t,
            count: u32,
            after: *mut ze_event_handle_t,
        ) -> ze_result_t;
    }
    extern "C" {
        pub fn zeCommandListAppendBarrier(
            list: ze_command_list_handle_t,
            done: ze_event_handle_t,
            count: u32,
            after: *mut ze_event_handle_t,
        ) -> ze_result_t;
    }
    extern "C" {
        pub fn zeCommandListHostSynchronize(
            list: ze_command_list_handle_t,
            nanoseconds: u64,
        ) -> ze_result_t;
    }
    extern "C" {
        pub fn zeEventPoolCreate(
            context: ze_context_handle_t,
            description: *const ze_event_pool_desc_t,
            count: u32,
            devices: *mut ze_device_handle_t,
            pool: *mut ze_event_pool_handle_t,
        ) -> ze_result_t;
    }
    extern "C" {
        pub fn zeEventCreate(
            pool: ze_event_pool_handle_t,
            description: *const ze_event_desc_t,
            event: *mut ze_event_handle_t,
        ) -> ze_result_t;
    }
    extern "C" {
        pub fn zeEventHostReset(event: ze_event_handle_t) -> ze_result_t;
    }
    extern "C" {
        pub fn zeEventQueryStatus(event: ze_event_handle_t) -> ze_result_t;
    }
    extern "C" {
        pub fn zeEventHostSynchronize(event: ze_event_handle_t, nanoseconds: u64) -> ze_result_t;
    }
}
