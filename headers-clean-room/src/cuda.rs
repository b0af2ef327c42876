//! Made from `cuda.h` by `regenerate`. Do not edit.

pub const CU_MEMHOSTREGISTER_PORTABLE: u32 = 1;
pub const CU_MEMHOSTREGISTER_DEVICEMAP: u32 = 2;
pub type CUdevice = ::core::ffi::c_int;
pub type CUdeviceptr = ::core::ffi::c_ulonglong;
pub type CUmemGenericAllocationHandle = ::core::ffi::c_ulonglong;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct CUarray_st {
    _unused: [u8; 0],
}
pub type CUarray = *mut CUarray_st;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct CUctx_st {
    _unused: [u8; 0],
}
pub type CUcontext = *mut CUctx_st;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct CUevent_st {
    _unused: [u8; 0],
}
pub type CUevent = *mut CUevent_st;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct CUfunc_st {
    _unused: [u8; 0],
}
pub type CUfunction = *mut CUfunc_st;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct CUmod_st {
    _unused: [u8; 0],
}
pub type CUmodule = *mut CUmod_st;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct CUstream_st {
    _unused: [u8; 0],
}
pub type CUstream = *mut CUstream_st;
pub const CUDA_SUCCESS: CUresult = 0;
pub const CUDA_ERROR_INVALID_VALUE: CUresult = 1;
pub const CUDA_ERROR_OUT_OF_MEMORY: CUresult = 2;
pub const CUDA_ERROR_NOT_INITIALIZED: CUresult = 3;
pub const CUDA_ERROR_DEINITIALIZED: CUresult = 4;
pub const CUDA_ERROR_STUB_LIBRARY: CUresult = 34;
pub const CUDA_ERROR_NO_DEVICE: CUresult = 100;
pub const CUDA_ERROR_INVALID_DEVICE: CUresult = 101;
pub const CUDA_ERROR_INVALID_CONTEXT: CUresult = 201;
pub const CUDA_ERROR_PEER_ACCESS_UNSUPPORTED: CUresult = 217;
pub const CUDA_ERROR_INVALID_HANDLE: CUresult = 400;
pub const CUDA_ERROR_NOT_READY: CUresult = 600;
pub const CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED: CUresult = 704;
pub const CUDA_ERROR_NOT_PERMITTED: CUresult = 800;
pub const CUDA_ERROR_NOT_SUPPORTED: CUresult = 801;
pub const CUDA_ERROR_STREAM_CAPTURE_IMPLICIT: CUresult = 906;
pub type CUresult = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct CUuuid {
    pub bytes: [::core::ffi::c_char; 16usize],
}
pub const CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY: CUdevice_attribute = 83;
pub const CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED: CUdevice_attribute = 102;
pub const CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED: CUdevice_attribute = 103;
pub const CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED: CUdevice_attribute = 110;
pub const CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED: CUdevice_attribute = 115;
pub const CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED: CUdevice_attribute = 124;
pub type CUdevice_attribute = ::core::ffi::c_uint;
pub const CU_STREAM_NON_BLOCKING: CUstream_flags = 1;
pub type CUstream_flags = ::core::ffi::c_uint;
pub const CU_EVENT_DISABLE_TIMING: CUevent_flags = 2;
pub type CUevent_flags = ::core::ffi::c_uint;
pub const CU_STREAM_CAPTURE_MODE_GLOBAL: CUstreamCaptureMode = 0;
pub const CU_STREAM_CAPTURE_MODE_THREAD_LOCAL: CUstreamCaptureMode = 1;
pub const CU_STREAM_CAPTURE_MODE_RELAXED: CUstreamCaptureMode = 2;
pub type CUstreamCaptureMode = ::core::ffi::c_uint;
pub const CU_STREAM_CAPTURE_STATUS_NONE: CUstreamCaptureStatus = 0;
pub const CU_STREAM_CAPTURE_STATUS_ACTIVE: CUstreamCaptureStatus = 1;
pub const CU_STREAM_CAPTURE_STATUS_INVALIDATED: CUstreamCaptureStatus = 2;
pub type CUstreamCaptureStatus = ::core::ffi::c_uint;
pub const CU_MEMORYTYPE_HOST: CUmemorytype = 1;
pub const CU_MEMORYTYPE_DEVICE: CUmemorytype = 2;
pub type CUmemorytype = ::core::ffi::c_uint;
pub const CU_POINTER_ATTRIBUTE_CONTEXT: CUpointer_attribute = 1;
pub const CU_POINTER_ATTRIBUTE_MEMORY_TYPE: CUpointer_attribute = 2;
pub const CU_POINTER_ATTRIBUTE_IS_MANAGED: CUpointer_attribute = 8;
pub const CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: CUpointer_attribute = 9;
pub const CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE: CUpointer_attribute = 10;
pub const CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: CUpointer_attribute = 11;
pub const CU_POINTER_ATTRIBUTE_RANGE_SIZE: CUpointer_attribute = 12;
pub const CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE: CUpointer_attribute = 17;
pub const CU_POINTER_ATTRIBUTE_MAPPING_SIZE: CUpointer_attribute = 18;
pub const CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR: CUpointer_attribute = 19;
pub type CUpointer_attribute = ::core::ffi::c_uint;
pub const CU_MEM_ATTACH_GLOBAL: CUmemAttach_flags = 1;
pub type CUmemAttach_flags = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct CUDA_MEMCPY2D_st {
    pub srcXInBytes: usize,
    pub srcY: usize,
    pub srcMemoryType: CUmemorytype,
    pub srcHost: *const ::core::ffi::c_void,
    pub srcDevice: CUdeviceptr,
    pub srcArray: CUarray,
    pub srcPitch: usize,
    pub dstXInBytes: usize,
    pub dstY: usize,
    pub dstMemoryType: CUmemorytype,
    pub dstHost: *mut ::core::ffi::c_void,
    pub dstDevice: CUdeviceptr,
    pub dstArray: CUarray,
    pub dstPitch: usize,
    pub WidthInBytes: usize,
    pub Height: usize,
}
impl Default for CUDA_MEMCPY2D_st {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type CUDA_MEMCPY2D = CUDA_MEMCPY2D_st;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct CUipcMemHandle {
    pub reserved: [::core::ffi::c_char; 64usize],
}
impl Default for CUipcMemHandle {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub const CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS: CUipcMem_flags = 1;
pub type CUipcMem_flags = ::core::ffi::c_uint;
pub const CU_MEM_ALLOCATION_TYPE_PINNED: CUmemAllocationType = 1;
pub type CUmemAllocationType = ::core::ffi::c_uint;
pub const CU_MEM_HANDLE_TYPE_NONE: CUmemAllocationHandleType = 0;
pub const CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR: CUmemAllocationHandleType = 1;
pub type CUmemAllocationHandleType = ::core::ffi::c_uint;
pub const CU_MEM_LOCATION_TYPE_DEVICE: CUmemLocationType = 1;
pub type CUmemLocationType = ::core::ffi::c_uint;
pub const CU_MEM_ACCESS_FLAGS_PROT_READWRITE: CUmemAccess_flags = 3;
pub type CUmemAccess_flags = ::core::ffi::c_uint;
pub const CU_MEM_ALLOC_GRANULARITY_MINIMUM: CUmemAllocationGranularity_flags = 0;
pub type CUmemAllocationGranularity_flags = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct CUmemLocation {
    pub type_: CUmemLocationType,
    pub id: ::core::ffi::c_int,
}
impl Default for CUmemLocation {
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
pub struct CUmemAllocationProp {
    pub type_: CUmemAllocationType,
    pub requestedHandleTypes: CUmemAllocationHandleType,
    pub location: CUmemLocation,
    pub win32HandleMetaData: *mut ::core::ffi::c_void,
    pub allocFlags: CUmemAllocationProp__bindgen_ty_1,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct CUmemAllocationProp__bindgen_ty_1 {
    pub compressionType: ::core::ffi::c_uchar,
    pub gpuDirectRDMACapable: ::core::ffi::c_uchar,
    pub usage: ::core::ffi::c_ushort,
    pub reserved: [::core::ffi::c_uchar; 4usize],
}
impl Default for CUmemAllocationProp {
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
pub struct CUmemAccessDesc {
    pub location: CUmemLocation,
    pub flags: CUmemAccess_flags,
}
impl Default for CUmemAccessDesc {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub const CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD: CUmemRangeHandleType = 1;
pub type CUmemRangeHandleType = ::core::ffi::c_uint;

table! {
    extern "C" {
        pub fn cuInit(flags: ::core::ffi::c_uint) -> CUresult;
    }
    extern "C" {
        pub fn cuDriverGetVersion(version: *mut ::core::ffi::c_int) -> CUresult;
    }
    extern "C" {
        pub fn cuGetErrorName(code: CUresult, name: *mut *const ::core::ffi::c_char) -> CUresult;
    }
    extern "C" {
        pub fn cuDeviceGetCount(count: *mut ::core::ffi::c_int) -> CUresult;
    }
    extern "C" {
        pub fn cuDeviceGet(device: *mut CUdevice, ordinal: ::core::ffi::c_int) -> CUresult;
    }
    extern "C" {
        pub fn cuDeviceGetName(
            name: *mut ::core::ffi::c_char,
            capacity: ::core::ffi::c_int,
            device: CUdevice,
        ) -> CUresult;
    }
    extern "C" {
        pub fn cuDeviceGetPCIBusId(
            address: *mut ::core::ffi::c_char,
            capacity: ::core::ffi::c_int,
            device: CUdevice,
        ) -> CUresult;
    }
    extern "C" {
        pub fn cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice) -> CUresult;
    }
    extern "C" {
        pub fn cuDeviceGetAttribute(
            value: *mut ::core::ffi::c_int,
            attribute: CUdevice_attribute,
            device: CUdevice,
        ) -> CUresult;
    }
    extern "C" {
        pub fn cuDeviceCanAccessPeer(
            can: *mut ::core::ffi::c_int,
            device: CUdevice,
            peer: CUdevice,
        ) -> CUresult;
    }
    extern "C" {
        pub fn cuDeviceGetUuid(uuid: *mut CUuuid, device: CUdevice) -> CUresult;
    }
    extern "C" {
        pub fn cuDeviceGetUuid_v2(uuid: *mut CUuuid, device: CUdevice) -> CUresult;
    }
    extern "C" {
        pub fn cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice) -> CUresult;
    }
    extern "C" {
        pub fn cuDevicePrimaryCtxGetState(
            device: CUdevice,
            flags: *mut ::core::ffi::c_uint,
            active: *mut ::core::ffi::c_int,
        ) -> CUresult;
    }
    extern "C" {
        pub fn cuCtxGetCurrent(context: *mut CUcontext) -> CUresult;
    }
    extern "C" {
        pub fn cuCtxPushCurrent_v2(context: CUcontext) -> CUresult;
    }
    extern "C" {
        pub fn cuCtxPopCurrent_v2(context: *mut CUcontext) -> CUresult;
    }
    extern "C" {
        pub fn cuCtxEnablePeerAccess(peer: CUcontext, flags: ::core::ffi::c_uint) -> CUresult;
    }
    extern "C" {
        pub fn cuStreamCreateWithPriority(
            stream: *mut CUstream,
            flags: ::core::ffi::c_uint,
            priority: ::core::ffi::c_int,
        ) -> CUresult;
    }
    extern "C" {
        pub fn cuStreamSynchronize(stream: CUstream) -> CUresult;
    }
    extern "C" {
        pub fn cuStreamIsCapturing(stream: CUstream, status: *mut CUstreamCaptureStatus) -> CUresult;
    }
    extern "C" {
        pub fn cuThreadExchangeStreamCaptureMode(mode: *mut CUstreamCaptureMode) -> CUresult;
    }
    extern "C" {
        pub fn cuEventCreate(event: *mut CUevent, flags: ::core::ffi::c_uint) -> CUresult;
    }
    extern "C" {
        pub fn cuEventRecord(event: CUevent, stream: CUstream) -> CUresult;
    }
    extern "C" {
        pub fn cuEventQuery(event: CUevent) -> CUresult;
    }
    extern "C" {
        pub fn cuPointerGetAttributes(
            count: ::core::ffi::c_uint,
            attributes: *mut CUpointer_attribute,
            values: *mut *mut ::core::ffi::c_void,
            address: CUdeviceptr,
        ) -> CUresult;
    }
    extern "C" {
        pub fn cuMemGetAddressRange_v2(
            base: *mut CUdeviceptr,
            len: *mut usize,
            address: CUdeviceptr,
        ) -> CUresult;
    }
    extern "C" {
        pub fn cuMemAlloc_v2(address: *mut CUdeviceptr, len: usize) -> CUresult;
    }
    extern "C" {
        pub fn cuMemAllocManaged(
            address: *mut CUdeviceptr,
            len: usize,
            flags: ::core::ffi::c_uint,
        ) -> CUresult;
    }
    extern "C" {
        pub fn cuMemAllocAsync(address: *mut CUdeviceptr, len: usize, stream: CUstream) -> CUresult;
    }
    extern "C" {
        pub fn cuMemFree_v2(address: CUdeviceptr) -> CUresult;
    }
    extern "C" {
        pub fn cuMemHostRegister_v2(
            address: *mut ::core::ffi::c_void,
            len: usize,
            flags: ::core::ffi::c_uint,
        ) -> CUresult;
    }
    extern "C" {
        pub fn cuMemHostUnregister(address: *mut ::core::ffi::c_void) -> CUresult;
    }
    extern "C" {
        pub fn cuMemHostGetDevicePointer_v2(
            alias: *mut CUdeviceptr,
            address: *mut ::core::ffi::c_void,
            flags: ::core::ffi::c_uint,
        ) -> CUresult;
    }
    extern "C" {
        pub fn cuMemcpyHtoDAsync_v2(
            to: CUdeviceptr,
            from: *const ::core::ffi::c_void,
            len: usize,
            stream: CUstream,
        ) -> CUresult;
    }
    extern "C" {
        pub fn cuMemcpyDtoHAsync_v2(
            to: *mut ::core::ffi::c_void,
            from: CUdeviceptr,
            len: usize,
            stream: CUstream,
        ) -> CUresult;
    }
    extern "C" {
        pub fn cuMemcpyDtoDAsync_v2(
            to: CUdeviceptr,
            from: CUdeviceptr,
            len: usize,
            stream: CUstream,
        ) -> CUresult;
    }
    extern "C" {
        pub fn cuMemcpyPeerAsync(
            to: CUdeviceptr,
            to_context: CUcontext,
            from: CUdeviceptr,
            from_context: CUcontext,
            len: usize,
            stream: CUstream,
        ) -> CUresult;
    }
    extern "C" {
        pub fn cuMemcpy2DAsync_v2(copy: *const CUDA_MEMCPY2D, stream: CUstream) -> CUresult;
    }
    extern "C" {
        pub fn cuModuleLoadData(module: *mut CUmodule, image: *const ::core::ffi::c_void) -> CUresult;
    }
    extern "C" {
        pub fn cuModuleGetFunction(
            function: *mut CUfunction,
            module: CUmodule,
            name: *const ::core::ffi::c_char,
        ) -> CUresult;
    }
    extern "C" {
        pub fn cuLaunchKernel(
            function: CUfunction,
            grid_x: ::core::ffi::c_uint,
            grid_y: ::core::ffi::c_uint,
            grid_z: ::core::ffi::c_uint,
            group_x: ::core::ffi::c_uint,
            group_y: ::core::ffi::c_uint,
            group_z: ::core::ffi::c_uint,
            shared_bytes: ::core::ffi::c_uint,
            stream: CUstream,
            arguments: *mut *mut ::core::ffi::c_void,
            extra: *mut *mut ::core::ffi::c_void,
        ) -> CUresult;
    }
    extern "C" {
        pub fn cuIpcGetMemHandle(handle: *mut CUipcMemHandle, address: CUdeviceptr) -> CUresult;
    }
    extern "C" {
        pub fn cuIpcOpenMemHandle_v2(
            address: *mut CUdeviceptr,
            handle: CUipcMemHandle,
            flags: ::core::ffi::c_uint,
        ) -> CUresult;
    }
    extern "C" {
        pub fn cuIpcCloseMemHandle(address: CUdeviceptr) -> CUresult;
    }
    extern "C" {
        pub fn cuMemGetAllocationGranularity(
            granularity: *mut usize,
            properties: *const CUmemAllocationProp,
            which: CUmemAllocationGranularity_flags,
        ) -> CUresult;
    }
    extern "C" {
        pub fn cuMemAddressReserve(
            address: *mut CUdeviceptr,
            len: usize,
            alignment: usize,
            hint: CUdeviceptr,
            flags: ::core::ffi::c_ulonglong,
        ) -> CUresult;
    }
    extern "C" {
        pub fn cuMemAddressFree(address: CUdeviceptr, len: usize) -> CUresult;
    }
    extern "C" {
        pub fn cuMemCreate(
            chunk: *mut CUmemGenericAllocationHandle,
            len: usize,
            properties: *const CUmemAllocationProp,
            flags: ::core::ffi::c_ulonglong,
        ) -> CUresult;
    }
    extern "C" {
        pub fn cuMemRelease(chunk: CUmemGenericAllocationHandle) -> CUresult;
    }
    extern "C" {
        pub fn cuMemMap(
            address: CUdeviceptr,
            len: usize,
            offset: usize,
            chunk: CUmemGenericAllocationHandle,
            flags: ::core::ffi::c_ulonglong,
        ) -> CUresult;
    }
    extern "C" {
        pub fn cuMemUnmap(address: CUdeviceptr, len: usize) -> CUresult;
    }
    extern "C" {
        pub fn cuMemSetAccess(
            address: CUdeviceptr,
            len: usize,
            grants: *const CUmemAccessDesc,
            count: usize,
        ) -> CUresult;
    }
    extern "C" {
        pub fn cuMemGetAccess(
            flags: *mut ::core::ffi::c_ulonglong,
            by: *const CUmemLocation,
            address: CUdeviceptr,
        ) -> CUresult;
    }
    extern "C" {
        pub fn cuMemRetainAllocationHandle(
            chunk: *mut CUmemGenericAllocationHandle,
            address: *mut ::core::ffi::c_void,
        ) -> CUresult;
    }
    extern "C" {
        pub fn cuMemGetAllocationPropertiesFromHandle(
            properties: *mut CUmemAllocationProp,
            chunk: CUmemGenericAllocationHandle,
        ) -> CUresult;
    }
    extern "C" {
        pub fn cuMemExportToShareableHandle(
            shareable: *mut ::core::ffi::c_void,
            chunk: CUmemGenericAllocationHandle,
            kind: CUmemAllocationHandleType,
            flags: ::core::ffi::c_ulonglong,
        ) -> CUresult;
    }
    extern "C" {
        pub fn cuMemImportFromShareableHandle(
            chunk: *mut CUmemGenericAllocationHandle,
            shareable: *mut ::core::ffi::c_void,
            kind: CUmemAllocationHandleType,
        ) -> CUresult;
    }
    extern "C" {
        pub fn cuMemGetHandleForAddressRange(
            descriptor: *mut ::core::ffi::c_void,
            address: CUdeviceptr,
            len: usize,
            kind: CUmemRangeHandleType,
            flags: ::core::ffi::c_ulonglong,
        ) -> CUresult;
    }
}
