//! Made from `hip.h` by `regenerate`. Do not edit.

pub const hipMemAttachGlobal: u32 = 1;
pub const hipHostRegisterPortable: u32 = 1;
pub const hipHostRegisterMapped: u32 = 2;
pub const hipStreamNonBlocking: u32 = 1;
pub const hipEventDisableTiming: u32 = 2;
pub const hipEventReleaseToSystem: u32 = 2147483648;
pub const hipIpcMemLazyEnablePeerAccess: u32 = 1;
pub type hipDevice_t = ::core::ffi::c_int;
pub type hipDeviceptr_t = *mut ::core::ffi::c_void;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ihipEvent_t {
    _unused: [u8; 0],
}
pub type hipEvent_t = *mut ihipEvent_t;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ihipMemGenericAllocationHandle {
    _unused: [u8; 0],
}
pub type hipMemGenericAllocationHandle_t = *mut ihipMemGenericAllocationHandle;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ihipModule_t {
    _unused: [u8; 0],
}
pub type hipModule_t = *mut ihipModule_t;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ihipModuleSymbol_t {
    _unused: [u8; 0],
}
pub type hipFunction_t = *mut ihipModuleSymbol_t;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct ihipStream_t {
    _unused: [u8; 0],
}
pub type hipStream_t = *mut ihipStream_t;
pub const hipSuccess: hipError_t = 0;
pub const hipErrorInvalidValue: hipError_t = 1;
pub const hipErrorOutOfMemory: hipError_t = 2;
pub const hipErrorNoDevice: hipError_t = 100;
pub const hipErrorInvalidDevice: hipError_t = 101;
pub const hipErrorNotReady: hipError_t = 600;
pub const hipErrorPeerAccessAlreadyEnabled: hipError_t = 704;
pub const hipErrorNotSupported: hipError_t = 801;
pub const hipErrorStreamCaptureImplicit: hipError_t = 906;
pub type hipError_t = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct hipUUID {
    pub bytes: [::core::ffi::c_char; 16usize],
}
pub const hipDeviceAttributeManagedMemory: hipDeviceAttribute_t = 24;
pub const hipDeviceAttributeMemoryPoolsSupported: hipDeviceAttribute_t = 88;
pub const hipDeviceAttributeVirtualMemoryManagementSupported: hipDeviceAttribute_t = 89;
pub type hipDeviceAttribute_t = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct hipDeviceProp_tR0600 {
    pub reserved_first: [usize; 145usize],
    pub gcnArchName: [::core::ffi::c_char; 256usize],
    pub reserved_last: [usize; 7usize],
}
impl Default for hipDeviceProp_tR0600 {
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
pub struct hipDeviceProp_t {
    pub reserved_first: [usize; 49usize],
    pub reserved_next: ::core::ffi::c_int,
    pub gcnArchName: [::core::ffi::c_char; 256usize],
    pub reserved_last: [usize; 17usize],
}
impl Default for hipDeviceProp_t {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub const hipMemoryTypeUnregistered: hipMemoryType = 0;
pub const hipMemoryTypeHost: hipMemoryType = 1;
pub const hipMemoryTypeDevice: hipMemoryType = 2;
pub const hipMemoryTypeManaged: hipMemoryType = 3;
pub type hipMemoryType = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct hipPointerAttribute_t {
    pub type_: hipMemoryType,
    pub device: ::core::ffi::c_int,
    pub devicePointer: *mut ::core::ffi::c_void,
    pub hostPointer: *mut ::core::ffi::c_void,
    pub isManaged: ::core::ffi::c_int,
    pub allocationFlags: ::core::ffi::c_uint,
}
impl Default for hipPointerAttribute_t {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub const HIP_POINTER_ATTRIBUTE_RANGE_START_ADDR: hipPointer_attribute = 11;
pub const HIP_POINTER_ATTRIBUTE_MEMPOOL_HANDLE: hipPointer_attribute = 17;
pub type hipPointer_attribute = ::core::ffi::c_uint;
pub const hipMemcpyDefault: hipMemcpyKind = 4;
pub type hipMemcpyKind = ::core::ffi::c_uint;
pub const hipStreamCaptureModeRelaxed: hipStreamCaptureMode = 2;
pub type hipStreamCaptureMode = ::core::ffi::c_uint;
pub const hipStreamCaptureStatusNone: hipStreamCaptureStatus = 0;
pub type hipStreamCaptureStatus = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct hipIpcMemHandle_t {
    pub reserved: [::core::ffi::c_char; 64usize],
}
impl Default for hipIpcMemHandle_t {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub const hipMemAllocationTypePinned: hipMemAllocationType = 1;
pub type hipMemAllocationType = ::core::ffi::c_uint;
pub const hipMemHandleTypePosixFileDescriptor: hipMemAllocationHandleType = 1;
pub type hipMemAllocationHandleType = ::core::ffi::c_uint;
pub const hipMemLocationTypeDevice: hipMemLocationType = 1;
pub type hipMemLocationType = ::core::ffi::c_uint;
pub const hipMemAccessFlagsProtReadWrite: hipMemAccessFlags = 3;
pub type hipMemAccessFlags = ::core::ffi::c_uint;
pub const hipMemAllocationGranularityRecommended: hipMemAllocationGranularity_flags = 1;
pub type hipMemAllocationGranularity_flags = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct hipMemLocation {
    pub type_: hipMemLocationType,
    pub id: ::core::ffi::c_int,
}
impl Default for hipMemLocation {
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
pub struct hipMemAllocationProp {
    pub type_: hipMemAllocationType,
    pub requestedHandleType: hipMemAllocationHandleType,
    pub location: hipMemLocation,
    pub win32HandleMetaData: *mut ::core::ffi::c_void,
    pub reserved: ::core::ffi::c_uint,
}
impl Default for hipMemAllocationProp {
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
pub struct hipMemAccessDesc {
    pub location: hipMemLocation,
    pub flags: hipMemAccessFlags,
}
impl Default for hipMemAccessDesc {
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
        pub fn hipInit(flags: ::core::ffi::c_uint) -> hipError_t;
    }
    extern "C" {
        pub fn hipRuntimeGetVersion(version: *mut ::core::ffi::c_int) -> hipError_t;
    }
    extern "C" {
        pub fn hipGetErrorName(code: hipError_t) -> *const ::core::ffi::c_char;
    }
    extern "C" {
        pub fn hipGetLastError() -> hipError_t;
    }
    extern "C" {
        pub fn hipGetDeviceCount(count: *mut ::core::ffi::c_int) -> hipError_t;
    }
    extern "C" {
        pub fn hipDeviceGetName(
            name: *mut ::core::ffi::c_char,
            capacity: ::core::ffi::c_int,
            device: hipDevice_t,
        ) -> hipError_t;
    }
    extern "C" {
        pub fn hipDeviceGetUuid(uuid: *mut hipUUID, device: hipDevice_t) -> hipError_t;
    }
    extern "C" {
        pub fn hipDeviceGetPCIBusId(
            address: *mut ::core::ffi::c_char,
            capacity: ::core::ffi::c_int,
            device: ::core::ffi::c_int,
        ) -> hipError_t;
    }
    extern "C" {
        pub fn hipDeviceTotalMem(bytes: *mut usize, device: hipDevice_t) -> hipError_t;
    }
    extern "C" {
        pub fn hipDeviceGetAttribute(
            value: *mut ::core::ffi::c_int,
            attribute: hipDeviceAttribute_t,
            device: ::core::ffi::c_int,
        ) -> hipError_t;
    }
    extern "C" {
        pub fn hipGetDeviceProperties(
            properties: *mut hipDeviceProp_t,
            device: ::core::ffi::c_int,
        ) -> hipError_t;
    }
    extern "C" {
        pub fn hipGetDevicePropertiesR0600(
            properties: *mut hipDeviceProp_tR0600,
            device: ::core::ffi::c_int,
        ) -> hipError_t;
    }
    extern "C" {
        pub fn hipGetDevice(device: *mut ::core::ffi::c_int) -> hipError_t;
    }
    extern "C" {
        pub fn hipSetDevice(device: ::core::ffi::c_int) -> hipError_t;
    }
    extern "C" {
        pub fn hipDeviceCanAccessPeer(
            can: *mut ::core::ffi::c_int,
            device: ::core::ffi::c_int,
            peer: ::core::ffi::c_int,
        ) -> hipError_t;
    }
    extern "C" {
        pub fn hipDeviceEnablePeerAccess(
            peer: ::core::ffi::c_int,
            flags: ::core::ffi::c_uint,
        ) -> hipError_t;
    }
    extern "C" {
        pub fn hipPointerGetAttributes(
            attributes: *mut hipPointerAttribute_t,
            address: *const ::core::ffi::c_void,
        ) -> hipError_t;
    }
    extern "C" {
        pub fn hipPointerGetAttribute(
            value: *mut ::core::ffi::c_void,
            attribute: hipPointer_attribute,
            address: hipDeviceptr_t,
        ) -> hipError_t;
    }
    extern "C" {
        pub fn hipMemGetAddressRange(
            base: *mut hipDeviceptr_t,
            len: *mut usize,
            address: hipDeviceptr_t,
        ) -> hipError_t;
    }
    extern "C" {
        pub fn hipMalloc(address: *mut *mut ::core::ffi::c_void, len: usize) -> hipError_t;
    }
    extern "C" {
        pub fn hipMallocManaged(
            address: *mut *mut ::core::ffi::c_void,
            len: usize,
            flags: ::core::ffi::c_uint,
        ) -> hipError_t;
    }
    extern "C" {
        pub fn hipMallocAsync(
            address: *mut *mut ::core::ffi::c_void,
            len: usize,
            stream: hipStream_t,
        ) -> hipError_t;
    }
    extern "C" {
        pub fn hipFree(address: *mut ::core::ffi::c_void) -> hipError_t;
    }
    extern "C" {
        pub fn hipFreeAsync(address: *mut ::core::ffi::c_void, stream: hipStream_t) -> hipError_t;
    }
    extern "C" {
        pub fn hipHostRegister(
            address: *mut ::core::ffi::c_void,
            len: usize,
            flags: ::core::ffi::c_uint,
        ) -> hipError_t;
    }
    extern "C" {
        pub fn hipHostUnregister(address: *mut ::core::ffi::c_void) -> hipError_t;
    }
    extern "C" {
        pub fn hipHostGetDevicePointer(
            alias: *mut *mut ::core::ffi::c_void,
            address: *mut ::core::ffi::c_void,
            flags: ::core::ffi::c_uint,
        ) -> hipError_t;
    }
    extern "C" {
        pub fn hipDeviceGetStreamPriorityRange(
            least: *mut ::core::ffi::c_int,
            greatest: *mut ::core::ffi::c_int,
        ) -> hipError_t;
    }
    extern "C" {
        pub fn hipStreamCreateWithPriority(
            stream: *mut hipStream_t,
            flags: ::core::ffi::c_uint,
            priority: ::core::ffi::c_int,
        ) -> hipError_t;
    }
    extern "C" {
        pub fn hipStreamSynchronize(stream: hipStream_t) -> hipError_t;
    }
    extern "C" {
        pub fn hipStreamIsCapturing(
            stream: hipStream_t,
            status: *mut hipStreamCaptureStatus,
        ) -> hipError_t;
    }
    extern "C" {
        pub fn hipThreadExchangeStreamCaptureMode(mode: *mut hipStreamCaptureMode) -> hipError_t;
    }
    extern "C" {
        pub fn hipEventCreateWithFlags(
            event: *mut hipEvent_t,
            flags: ::core::ffi::c_uint,
        ) -> hipError_t;
    }
    extern "C" {
        pub fn hipEventRecord(event: hipEvent_t, stream: hipStream_t) -> hipError_t;
    }
    extern "C" {
        pub fn hipEventQuery(event: hipEvent_t) -> hipError_t;
    }
    extern "C" {
        pub fn hipMemcpyAsync(
            to: *mut ::core::ffi::c_void,
            from: *const ::core::ffi::c_void,
            len: usize,
            kind: hipMemcpyKind,
            stream: hipStream_t,
        ) -> hipError_t;
    }
    extern "C" {
        pub fn hipModuleLoadData(
            module: *mut hipModule_t,
            code: *const ::core::ffi::c_void,
        ) -> hipError_t;
    }
    extern "C" {
        pub fn hipModuleGetFunction(
            function: *mut hipFunction_t,
            module: hipModule_t,
            name: *const ::core::ffi::c_char,
        ) -> hipError_t;
    }
    extern "C" {
        pub fn hipModuleLaunchKernel(
            function: hipFunction_t,
            groups_x: ::core::ffi::c_uint,
            groups_y: ::core::ffi::c_uint,
            groups_z: ::core::ffi::c_uint,
            threads_x: ::core::ffi::c_uint,
            threads_y: ::core::ffi::c_uint,
            threads_z: ::core::ffi::c_uint,
            shared_bytes: ::core::ffi::c_uint,
            stream: hipStream_t,
            arguments: *mut *mut ::core::ffi::c_void,
            extra: *mut *mut ::core::ffi::c_void,
        ) -> hipError_t;
    }
    extern "C" {
        pub fn hipIpcGetMemHandle(
            handle: *mut hipIpcMemHandle_t,
            address: *mut ::core::ffi::c_void,
        ) -> hipError_t;
    }
    extern "C" {
        pub fn hipIpcOpenMemHandle(
            address: *mut *mut ::core::ffi::c_void,
            handle: hipIpcMemHandle_t,
            flags: ::core::ffi::c_uint,
        ) -> hipError_t;
    }
    extern "C" {
        pub fn hipIpcCloseMemHandle(address: *mut ::core::ffi::c_void) -> hipError_t;
    }
    extern "C" {
        pub fn hipMemGetAllocationGranularity(
            granularity: *mut usize,
            kind: *const hipMemAllocationProp,
            which: hipMemAllocationGranularity_flags,
        ) -> hipError_t;
    }
    extern "C" {
        pub fn hipMemAddressReserve(
            address: *mut *mut ::core::ffi::c_void,
            len: usize,
            alignment: usize,
            hint: *mut ::core::ffi::c_void,
            flags: ::core::ffi::c_ulonglong,
        ) -> hipError_t;
    }
    extern "C" {
        pub fn hipMemAddressFree(address: *mut ::core::ffi::c_void, len: usize) -> hipError_t;
    }
    extern "C" {
        pub fn hipMemCreate(
            chunk: *mut hipMemGenericAllocationHandle_t,
            len: usize,
            kind: *const hipMemAllocationProp,
            flags: ::core::ffi::c_ulonglong,
        ) -> hipError_t;
    }
    extern "C" {
        pub fn hipMemRelease(chunk: hipMemGenericAllocationHandle_t) -> hipError_t;
    }
    extern "C" {
        pub fn hipMemMap(
            address: *mut ::core::ffi::c_void,
            len: usize,
            offset: usize,
            chunk: hipMemGenericAllocationHandle_t,
            flags: ::core::ffi::c_ulonglong,
        ) -> hipError_t;
    }
    extern "C" {
        pub fn hipMemUnmap(address: *mut ::core::ffi::c_void, len: usize) -> hipError_t;
    }
    extern "C" {
        pub fn hipMemSetAccess(
            address: *mut ::core::ffi::c_void,
            len: usize,
            access: *const hipMemAccessDesc,
            count: usize,
        ) -> hipError_t;
    }
    extern "C" {
        pub fn hipMemImportFromShareableHandle(
            chunk: *mut hipMemGenericAllocationHandle_t,
            descriptor: *mut ::core::ffi::c_void,
            type_: hipMemAllocationHandleType,
        ) -> hipError_t;
    }
}
