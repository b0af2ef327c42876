/* The part of the HIP runtime (libamdhip64.so.5, 6 and 7) that hmem calls. README.md gives the
 * sources. Each function is in HIP 5.2 unless its comment says.
 *
 * Every call but hipGetErrorName starts the runtime, and sets the thread's last error: up to
 * ROCm 6 to whatever it returns, from ROCm 7 only to a failure other than hipErrorNotReady. */
#pragma once

#include <stddef.h>

typedef int hipDevice_t;
typedef void *hipDeviceptr_t;
typedef struct ihipEvent_t *hipEvent_t;
typedef struct ihipMemGenericAllocationHandle *hipMemGenericAllocationHandle_t;
typedef struct ihipModule_t *hipModule_t;
typedef struct ihipModuleSymbol_t *hipFunction_t;
typedef struct ihipStream_t *hipStream_t;

/* ---- The runtime ---- */

typedef enum {
    hipSuccess = 0,
    hipErrorInvalidValue = 1,
    hipErrorOutOfMemory = 2,
    hipErrorNoDevice = 100,
    hipErrorInvalidDevice = 101,
    hipErrorNotReady = 600,
    hipErrorPeerAccessAlreadyEnabled = 704,
    hipErrorNotSupported = 801,
    hipErrorStreamCaptureImplicit = 906,
} hipError_t;

/* With no GPU: hipErrorInvalidDevice from the call that starts the runtime, and after 5.2
 * hipErrorNoDevice from later ones. */
hipError_t hipInit(unsigned flags);
/* 10,000,000 * major + 100,000 * minor + build. Answers with no GPU too. */
hipError_t hipRuntimeGetVersion(int *version);
const char *hipGetErrorName(hipError_t code);
/* Also clears it. */
hipError_t hipGetLastError(void);

/* ---- Devices ---- */

/* 16 hexadecimal digits as text, or "XX" and zeroes for every GPU that has no serial number. */
typedef struct {
    char bytes[16];
} hipUUID;

typedef enum {
    hipDeviceAttributeManagedMemory = 24,
    hipDeviceAttributeMemoryPoolsSupported = 88,
    hipDeviceAttributeVirtualMemoryManagementSupported = 89, /* not in 5.2 */
} hipDeviceAttribute_t;

/* gcnArchName is a target with its features, such as "gfx90a:sramecc+:xnack-". */
typedef struct {
    size_t reserved_first[145];
    char gcnArchName[256];
    size_t reserved_last[7];
} hipDeviceProp_tR0600;

/* ROCm 5's layout. Later headers give this name to the layout above. */
typedef struct {
    size_t reserved_first[49];
    int reserved_next;
    char gcnArchName[256];
    size_t reserved_last[17];
} hipDeviceProp_t;

hipError_t hipGetDeviceCount(int *count);
hipError_t hipDeviceGetName(char *name, int capacity, hipDevice_t device);
hipError_t hipDeviceGetUuid(hipUUID *uuid, hipDevice_t device);
hipError_t hipDeviceGetPCIBusId(char *address, int capacity, int device);
hipError_t hipDeviceTotalMem(size_t *bytes, hipDevice_t device);
hipError_t hipDeviceGetAttribute(int *value, hipDeviceAttribute_t attribute, int device);
hipError_t hipGetDeviceProperties(hipDeviceProp_t *properties, int device);
/* From ROCm 6. */
hipError_t hipGetDevicePropertiesR0600(hipDeviceProp_tR0600 *properties, int device);
/* HIP has no contexts: only a current device for each thread, which starts as 0. */
hipError_t hipGetDevice(int *device);
hipError_t hipSetDevice(int device);
hipError_t hipDeviceCanAccessPeer(int *can, int device, int peer);
hipError_t hipDeviceEnablePeerAccess(int peer, unsigned flags);

/* ---- What a pointer is ---- */

#if defined(HMEM_ROCM_5)
/* Only for the probe: hmem reads the pointers and isManaged, which mean the same on all. */
typedef enum { hipMemoryTypeHost = 0, hipMemoryTypeDevice = 1 } hipMemoryType;
#else
typedef enum {
    hipMemoryTypeUnregistered = 0,
    hipMemoryTypeHost = 1,
    hipMemoryTypeDevice = 2,
    hipMemoryTypeManaged = 3,
} hipMemoryType;
#endif

/* hostPointer is set for pinned and managed memory, and null for a device's own. */
typedef struct {
    hipMemoryType type;
    int device;
    void *devicePointer;
    void *hostPointer;
    int isManaged;
    unsigned allocationFlags;
} hipPointerAttribute_t;

typedef enum {
    HIP_POINTER_ATTRIBUTE_RANGE_START_ADDR = 11,
    HIP_POINTER_ATTRIBUTE_MEMPOOL_HANDLE = 17, /* hipErrorNotSupported on ROCm 5 and 6 */
} hipPointer_attribute;

/* For the heap, ROCm 5 fails with hipErrorInvalidValue. Later ones succeed, with null pointers. */
hipError_t hipPointerGetAttributes(hipPointerAttribute_t *attributes, const void *address);
hipError_t hipPointerGetAttribute(void *value, hipPointer_attribute attribute,
                                  hipDeviceptr_t address);
/* One allocation, or one mapped chunk. The base is null for registered host memory. The length is
 * SIZE_MAX for memory that HSA knows and HIP does not. */
hipError_t hipMemGetAddressRange(hipDeviceptr_t *base, size_t *len, hipDeviceptr_t address);

/* ---- Allocating and pinning. Whatever frees or unpins waits for all of the device's streams. ---- */

#define hipMemAttachGlobal 1
#define hipHostRegisterPortable 1
#define hipHostRegisterMapped 2

hipError_t hipMalloc(void **address, size_t len);
hipError_t hipMallocManaged(void **address, size_t len, unsigned flags);
hipError_t hipMallocAsync(void **address, size_t len, hipStream_t stream);
hipError_t hipFree(void *address);
hipError_t hipFreeAsync(void *address, hipStream_t stream);
hipError_t hipHostRegister(void *address, size_t len, unsigned flags);
hipError_t hipHostUnregister(void *address);
/* For registered memory the result may differ from the host's address. */
hipError_t hipHostGetDevicePointer(void **alias, void *address, unsigned flags);

/* ---- Streams and events ---- */

#define hipStreamNonBlocking 1
#define hipEventDisableTiming 2
#define hipEventReleaseToSystem 0x80000000

typedef enum { hipMemcpyDefault = 4 } hipMemcpyKind;
typedef enum { hipStreamCaptureModeRelaxed = 2 } hipStreamCaptureMode;
typedef enum { hipStreamCaptureStatusNone = 0 } hipStreamCaptureStatus;

/* Streams of one priority share a few hardware queues, each of which runs in order. */
hipError_t hipDeviceGetStreamPriorityRange(int *least, int *greatest);
hipError_t hipStreamCreateWithPriority(hipStream_t *stream, unsigned flags, int priority);
hipError_t hipStreamSynchronize(hipStream_t stream);
/* For the null stream, hipErrorStreamCaptureImplicit while a blocking stream captures. */
hipError_t hipStreamIsCapturing(hipStream_t stream, hipStreamCaptureStatus *status);
hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode *mode);
hipError_t hipEventCreateWithFlags(hipEvent_t *event, unsigned flags);
/* The event and the stream must be of one device. */
hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream);
hipError_t hipEventQuery(hipEvent_t event);
/* The kind is only validated: the pointers decide the direction. */
hipError_t hipMemcpyAsync(void *to, const void *from, size_t len, hipMemcpyKind kind,
                          hipStream_t stream);

/* ---- Kernels ---- */

hipError_t hipModuleLoadData(hipModule_t *module, const void *code);
hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name);
hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned groups_x, unsigned groups_y,
                                 unsigned groups_z, unsigned threads_x, unsigned threads_y,
                                 unsigned threads_z, unsigned shared_bytes, hipStream_t stream,
                                 void **arguments, void **extra);

/* ---- Sharing plain memory ---- */

/* The only flags that hipIpcOpenMemHandle accepts. The value was 0 in ROCm 5.2. */
#define hipIpcMemLazyEnablePeerAccess 1

/* Covers the whole allocation and, unlike CUDA's, keeps the offset of the address that it was
 * made from. hmem makes it from the base. The exporting process cannot open it. */
typedef struct {
    char reserved[64];
} hipIpcMemHandle_t;

hipError_t hipIpcGetMemHandle(hipIpcMemHandle_t *handle, void *address);
hipError_t hipIpcOpenMemHandle(void **address, hipIpcMemHandle_t handle, unsigned flags);
/* Waits for the null stream, and from ROCm 6 for all of the device's streams. */
hipError_t hipIpcCloseMemHandle(void *address);

/* ---- Virtual memory management. hmem uses it from 6.3, the first to import a chunk. ---- */

typedef enum { hipMemAllocationTypePinned = 1 } hipMemAllocationType;
typedef enum { hipMemHandleTypePosixFileDescriptor = 1 } hipMemAllocationHandleType;
typedef enum { hipMemLocationTypeDevice = 1 } hipMemLocationType;
typedef enum { hipMemAccessFlagsProtReadWrite = 3 } hipMemAccessFlags;
typedef enum { hipMemAllocationGranularityRecommended = 1 } hipMemAllocationGranularity_flags;

typedef struct {
    hipMemLocationType type;
    int id;
} hipMemLocation;

/* ROCm 5 orders these fields otherwise. */
typedef struct {
    hipMemAllocationType type;
    hipMemAllocationHandleType requestedHandleType;
    hipMemLocation location;
    void *win32HandleMetaData;
    unsigned reserved;
} hipMemAllocationProp;

typedef struct {
    hipMemLocation location;
    hipMemAccessFlags flags;
} hipMemAccessDesc;

hipError_t hipMemGetAllocationGranularity(size_t *granularity, const hipMemAllocationProp *kind,
                                          hipMemAllocationGranularity_flags which);
hipError_t hipMemAddressReserve(void **address, size_t len, size_t alignment, void *hint,
                                unsigned long long flags);
hipError_t hipMemAddressFree(void *address, size_t len);
hipError_t hipMemCreate(hipMemGenericAllocationHandle_t *chunk, size_t len,
                        const hipMemAllocationProp *kind, unsigned long long flags);
hipError_t hipMemRelease(hipMemGenericAllocationHandle_t chunk);
/* Succeeds even if the mapping fails. hipMemSetAccess then reports it. */
hipError_t hipMemMap(void *address, size_t len, size_t offset,
                     hipMemGenericAllocationHandle_t chunk, unsigned long long flags);
/* ROCm 6 lets go of only the first chunk in the range, so unmap them one by one. */
hipError_t hipMemUnmap(void *address, size_t len);
hipError_t hipMemSetAccess(void *address, size_t len, const hipMemAccessDesc *access, size_t count);
/* Up to 7.0 `descriptor` points to an int. From 7.1 it is the number itself.
 * Some releases after 7.10 read the descriptor only in hipMemSetAccess.
 * Chunks are exported through hsa.h: hipMemRetainAllocationHandle crashes on plain memory, and up
 * to 7.0 takes no reference. */
hipError_t hipMemImportFromShareableHandle(hipMemGenericAllocationHandle_t *chunk, void *descriptor,
                                           hipMemAllocationHandleType type);
