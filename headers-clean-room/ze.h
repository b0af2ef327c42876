/* The part of the Level Zero loader (libze_loader.so.1) that hmem calls. README.md gives the sources.
 * Until some code in the process has started a driver, every call but zeInit and
 * zelGetLoaderVersion answers ZE_RESULT_ERROR_UNINITIALIZED. So does zeInit if there is no GPU.
 * A call that lists things takes a count: 0 asks how many there are. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef enum {
    ZE_RESULT_SUCCESS = 0,
    ZE_RESULT_NOT_READY = 1,
    ZE_RESULT_ERROR_DEVICE_LOST = 0x70000001,
    ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY = 0x70000002,
    ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY = 0x70000003,
    ZE_RESULT_ERROR_INSUFFICIENT_PERMISSIONS = 0x70010000,
    ZE_RESULT_ERROR_DEPENDENCY_UNAVAILABLE = 0x70020000,
    ZE_RESULT_ERROR_UNINITIALIZED = 0x78000001,
    ZE_RESULT_ERROR_UNSUPPORTED_VERSION = 0x78000002,
    ZE_RESULT_ERROR_UNSUPPORTED_FEATURE = 0x78000003,
    ZE_RESULT_ERROR_INVALID_ARGUMENT = 0x78000004,
    ZE_RESULT_ERROR_UNSUPPORTED_SIZE = 0x78000009,
    ZE_RESULT_ERROR_UNSUPPORTED_ENUMERATION = 0x7800000d,
    ZE_RESULT_ERROR_UNKNOWN = 0x7ffffffe,
} ze_result_t;

/* Each structure starts with its type, and a link to the next of a chain of extensions. */
typedef enum {
    ZE_STRUCTURE_TYPE_DRIVER_PROPERTIES = 0x1,
    ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES = 0x3,
    ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES = 0x6,
    ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES = 0x7,
    ZE_STRUCTURE_TYPE_DEVICE_MEMORY_ACCESS_PROPERTIES = 0x8,
    ZE_STRUCTURE_TYPE_DEVICE_EXTERNAL_MEMORY_PROPERTIES = 0xc,
    ZE_STRUCTURE_TYPE_CONTEXT_DESC = 0xd,
    ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC = 0xe,
    ZE_STRUCTURE_TYPE_EVENT_POOL_DESC = 0x10,
    ZE_STRUCTURE_TYPE_EVENT_DESC = 0x11,
    ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC = 0x15,
    ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC = 0x16,
    ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES = 0x17,
    ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_DESC = 0x18,
    ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMPORT_FD = 0x19,
    ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_FD = 0x1a,
    ZE_STRUCTURE_TYPE_PCI_EXT_PROPERTIES = 0x10008,
    ZE_STRUCTURE_TYPE_MEMORY_COMPRESSION_HINTS_EXT_DESC = 0x1000b,
    ZE_STRUCTURE_TYPE_DEVICE_IP_VERSION_EXT = 0x1000f,
    ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC = 0x20001,
} ze_structure_type_t;

typedef struct _ze_driver_handle_t *ze_driver_handle_t;
typedef struct _ze_device_handle_t *ze_device_handle_t;
typedef struct _ze_context_handle_t *ze_context_handle_t;
typedef struct _ze_command_list_handle_t *ze_command_list_handle_t;
typedef struct _ze_event_pool_handle_t *ze_event_pool_handle_t;
typedef struct _ze_event_handle_t *ze_event_handle_t;

/* ---- The loader and its drivers. Intel's gives one driver for each family of GPU. ---- */

/* The major number is in the upper half. */
typedef enum { ZE_API_VERSION_1_3 = 0x10003 } ze_api_version_t;
typedef enum { ZE_INIT_FLAG_GPU_ONLY = 1 } ze_init_flag_t;

typedef struct { int major, minor, patch; } zel_version_t;
typedef struct {
    char component_name[64];
    ze_api_version_t spec_version;
    zel_version_t component_lib_version;
} zel_component_version_t;

typedef struct { uint8_t id[16]; } ze_driver_uuid_t;
typedef struct {
    ze_structure_type_t stype;
    void *pNext;
    ze_driver_uuid_t uuid;
    uint32_t driverVersion;
} ze_driver_properties_t;

typedef struct {
    ze_structure_type_t stype;
    const void *pNext;
    uint32_t flags;
} ze_context_desc_t;

/* Not in old loaders. */
ze_result_t zelGetLoaderVersion(zel_component_version_t *version);
ze_result_t zeInit(uint32_t flags);
ze_result_t zeDriverGet(uint32_t *count, ze_driver_handle_t *drivers);
ze_result_t zeDriverGetApiVersion(ze_driver_handle_t driver, ze_api_version_t *version);
ze_result_t zeDriverGetProperties(ze_driver_handle_t driver, ze_driver_properties_t *properties);
ze_result_t zeDriverGetExtensionFunctionAddress(ze_driver_handle_t driver, const char *name,
                                                void **function);
/* It spans the driver's devices. With Intel's, it is bookkeeping on the host and touches none. */
ze_result_t zeContextCreate(ze_driver_handle_t driver, const ze_context_desc_t *description,
                            ze_context_handle_t *context);

/* Intel's own calls to pin and unpin host memory, found by name through the driver. */
typedef ze_result_t (*zexDriverImportExternalPointer_t)(ze_driver_handle_t, void *, size_t);
typedef ze_result_t (*zexDriverReleaseImportedPointer_t)(ze_driver_handle_t, void *);

/* ---- Devices ---- */

typedef enum { ZE_DEVICE_TYPE_GPU = 1 } ze_device_type_t;
typedef enum { ZE_MEMORY_ACCESS_CAP_FLAG_RW = 1 } ze_memory_access_cap_flag_t;
typedef enum { ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF = 2 } ze_external_memory_type_flag_t;

typedef struct { uint8_t id[16]; } ze_device_uuid_t;
typedef struct {
    ze_structure_type_t stype;
    void *pNext;
    ze_device_type_t type;
    uint32_t vendorId;
    uint32_t reserved_identity[4];
    uint64_t maxMemAllocSize;
    uint64_t reserved_compute[6];
    ze_device_uuid_t uuid;
    char name[256];
} ze_device_properties_t;

/* Extends the above; a driver that is too old leaves it alone. Intel's top ten bits give the
 * architecture: 12 up to Ponte Vecchio and Alchemist, 20 for Xe2. */
typedef struct {
    ze_structure_type_t stype;
    const void *pNext;
    uint32_t ipVersion;
} ze_device_ip_version_ext_t;

typedef struct {
    ze_structure_type_t stype;
    void *pNext;
    uint32_t reserved[3];
    uint64_t totalSize;
    char name[256];
} ze_device_memory_properties_t;

typedef struct {
    ze_structure_type_t stype;
    void *pNext;
    uint32_t reserved_before[2];
    uint32_t sharedSingleDeviceAllocCapabilities;
    uint32_t reserved_after[2];
} ze_device_memory_access_properties_t;

typedef struct {
    ze_structure_type_t stype;
    void *pNext;
    uint32_t memoryAllocationImportTypes, memoryAllocationExportTypes;
    uint32_t reserved[2];
} ze_device_external_memory_properties_t;

typedef struct { uint32_t domain, bus, device, function; } ze_pci_address_ext_t;
typedef struct {
    ze_structure_type_t stype;
    void *pNext;
    ze_pci_address_ext_t address;
    uint64_t reserved[2];
} ze_pci_ext_properties_t;

ze_result_t zeDeviceGet(ze_driver_handle_t driver, uint32_t *count, ze_device_handle_t *devices);
ze_result_t zeDeviceGetSubDevices(ze_device_handle_t device, uint32_t *count,
                                  ze_device_handle_t *tiles);
ze_result_t zeDeviceGetProperties(ze_device_handle_t device, ze_device_properties_t *properties);
ze_result_t zeDeviceGetMemoryProperties(ze_device_handle_t device, uint32_t *count,
                                        ze_device_memory_properties_t *memories);
ze_result_t zeDeviceGetMemoryAccessProperties(ze_device_handle_t device,
                                              ze_device_memory_access_properties_t *properties);
ze_result_t zeDeviceGetExternalMemoryProperties(ze_device_handle_t device,
                                                ze_device_external_memory_properties_t *properties);
ze_result_t zeDevicePciGetPropertiesExt(ze_device_handle_t device,
                                        ze_pci_ext_properties_t *properties);
/* There is nothing to turn on. Where the answer is no, the driver does not stage a copy either. */
ze_result_t zeDeviceCanAccessPeer(ze_device_handle_t device, ze_device_handle_t peer, uint8_t *can);

/* ---- Memory ---- */

typedef enum {
    ZE_MEMORY_TYPE_UNKNOWN = 0,
    ZE_MEMORY_TYPE_HOST = 1,
    ZE_MEMORY_TYPE_DEVICE = 2,
    ZE_MEMORY_TYPE_SHARED = 3,
} ze_memory_type_t;

typedef enum { ZE_MEMORY_ACCESS_ATTRIBUTE_NONE = 0 } ze_memory_access_attribute_t;

typedef struct {
    ze_structure_type_t stype;
    const void *pNext;
    uint32_t flags, ordinal;
} ze_device_mem_alloc_desc_t;

typedef struct {
    ze_structure_type_t stype;
    const void *pNext;
    uint32_t flags;
} ze_host_mem_alloc_desc_t;

/* The next four extend ze_device_mem_alloc_desc_t. This one lifts maxMemAllocSize. */
typedef enum {
    ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE = 1
} ze_relaxed_allocation_limits_exp_flag_t;
typedef struct {
    ze_structure_type_t stype;
    const void *pNext;
    uint32_t flags;
} ze_relaxed_allocation_limits_exp_desc_t;

/* From Xe2 on, Intel's driver compresses by default, and a dma-buf does not say so. */
typedef enum {
    ZE_MEMORY_COMPRESSION_HINTS_EXT_FLAG_UNCOMPRESSED = 2
} ze_memory_compression_hints_ext_flag_t;
typedef struct {
    ze_structure_type_t stype;
    const void *pNext;
    uint32_t flags;
} ze_memory_compression_hints_ext_desc_t;

/* Intel's driver exports memory without this too, but may then have cut it from a pool. */
typedef struct {
    ze_structure_type_t stype;
    const void *pNext;
    uint32_t flags;
} ze_external_memory_export_desc_t;

/* The allocation is the whole dma-buf, whatever size is asked. Intel's newer drivers close the
 * descriptor on success; its older ones do not. */
typedef struct {
    ze_structure_type_t stype;
    const void *pNext;
    uint32_t flags;
    int fd;
} ze_external_memory_import_fd_t;

/* The pieces of a pool have the pool's id, and the pool's dma-buf. */
typedef struct {
    ze_structure_type_t stype;
    void *pNext;
    ze_memory_type_t type;
    uint64_t id, pageSize;
} ze_memory_allocation_properties_t;

/* Extends the above. Intel's older drivers make a descriptor for each call; its newer ones keep
 * one, and close it with the allocation. Of memory over several tiles it holds the first's part. */
typedef struct {
    ze_structure_type_t stype;
    const void *pNext;
    uint32_t flags;
    int fd;
} ze_external_memory_export_fd_t;

ze_result_t zeMemAllocDevice(ze_context_handle_t context,
                             const ze_device_mem_alloc_desc_t *description, size_t len,
                             size_t alignment, ze_device_handle_t device, void **address);
ze_result_t zeMemAllocShared(ze_context_handle_t context,
                             const ze_device_mem_alloc_desc_t *on_device,
                             const ze_host_mem_alloc_desc_t *on_host, size_t len, size_t alignment,
                             ze_device_handle_t device, void **address);
/* Waits for nothing. */
ze_result_t zeMemFree(ze_context_handle_t context, void *address);
/* The specification lets a driver disown another context's memory, here and in copies. Intel's
 * keeps one table for all contexts. The device may be a tile, or null. */
ze_result_t zeMemGetAllocProperties(ze_context_handle_t context, const void *address,
                                    ze_memory_allocation_properties_t *properties,
                                    ze_device_handle_t *device);
ze_result_t zeMemGetAddressRange(ze_context_handle_t context, const void *address, void **base,
                                 size_t *len);
/* Fails unless the range lies in reserved addresses. */
ze_result_t zeVirtualMemGetAccessAttribute(ze_context_handle_t context, const void *address,
                                           size_t len, ze_memory_access_attribute_t *access,
                                           size_t *alike);

/* ---- Lists and events ---- */

typedef enum {
    ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE = 1,
    ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY = 2,
} ze_command_queue_group_property_flag_t;
typedef enum { ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS = 2 } ze_command_queue_mode_t;
typedef enum { ZE_COMMAND_QUEUE_PRIORITY_NORMAL = 0 } ze_command_queue_priority_t;
typedef enum { ZE_EVENT_POOL_FLAG_HOST_VISIBLE = 1 } ze_event_pool_flag_t;
typedef enum { ZE_EVENT_SCOPE_FLAG_HOST = 4 } ze_event_scope_flag_t;

typedef struct {
    ze_structure_type_t stype;
    void *pNext;
    uint32_t flags;
    size_t reserved;
    uint32_t numQueues;
} ze_command_queue_group_properties_t;

/* `ordinal` picks a group of engines, and `index` one of them. */
typedef struct {
    ze_structure_type_t stype;
    const void *pNext;
    uint32_t ordinal, index, flags;
    ze_command_queue_mode_t mode;
    ze_command_queue_priority_t priority;
} ze_command_queue_desc_t;

typedef struct {
    ze_structure_type_t stype;
    const void *pNext;
    uint32_t flags, count;
} ze_event_pool_desc_t;

/* `signal` says how far caches are flushed before the event is set. */
typedef struct {
    ze_structure_type_t stype;
    const void *pNext;
    uint32_t index, signal, wait;
} ze_event_desc_t;

ze_result_t zeDeviceGetCommandQueueGroupProperties(ze_device_handle_t device, uint32_t *count,
                                                   ze_command_queue_group_properties_t *groups);
/* A list serves one thread at a time, and only barriers order its commands. */
ze_result_t zeCommandListCreateImmediate(ze_context_handle_t context, ze_device_handle_t device,
                                         const ze_command_queue_desc_t *description,
                                         ze_command_list_handle_t *list);
/* Intel's driver also takes host memory that it does not know, and pins it for the one copy. */
ze_result_t zeCommandListAppendMemoryCopy(ze_command_list_handle_t list, void *to, const void *from,
                                          size_t len, ze_event_handle_t done, uint32_t count,
                                          ze_event_handle_t *after);
ze_result_t zeCommandListAppendBarrier(ze_command_list_handle_t list, ze_event_handle_t done,
                                       uint32_t count, ze_event_handle_t *after);
/* From version 1.6 of the interface. */
ze_result_t zeCommandListHostSynchronize(ze_command_list_handle_t list, uint64_t nanoseconds);

ze_result_t zeEventPoolCreate(ze_context_handle_t context, const ze_event_pool_desc_t *description,
                              uint32_t count, ze_device_handle_t *devices,
                              ze_event_pool_handle_t *pool);
/* A pool serves one thread at a time. An event stays set until it is reset. */
ze_result_t zeEventCreate(ze_event_pool_handle_t pool, const ze_event_desc_t *description,
                          ze_event_handle_t *event);
ze_result_t zeEventHostReset(ze_event_handle_t event);
ze_result_t zeEventQueryStatus(ze_event_handle_t event);
ze_result_t zeEventHostSynchronize(ze_event_handle_t event, uint64_t nanoseconds);
