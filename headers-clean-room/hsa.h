/* The part of the HSA runtime (libhsa-runtime64.so.1) that hmem calls. README.md gives the sources.
 * hmem never starts it. Until HIP has, every call answers HSA_STATUS_ERROR_NOT_INITIALIZED. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef enum {
    HSA_STATUS_SUCCESS = 0,
    HSA_STATUS_ERROR_INVALID_ALLOCATION = 0x1003,
    HSA_STATUS_ERROR_OUT_OF_RESOURCES = 0x1008,
    HSA_STATUS_ERROR_NOT_INITIALIZED = 0x100B,
} hsa_status_t;

/* ---- What a pointer is ---- */

typedef struct {
    uint64_t handle;
} hsa_agent_t;

/* HIP's plain memory is _HSA, and _IPC once opened elsewhere. A VMM chunk is _UNKNOWN up to 7.0
 * and has a later value from then on. Managed memory may be _UNKNOWN too. */
typedef enum {
    HSA_EXT_POINTER_TYPE_UNKNOWN = 0,
    HSA_EXT_POINTER_TYPE_HSA = 1,
    HSA_EXT_POINTER_TYPE_LOCKED = 2,
    HSA_EXT_POINTER_TYPE_GRAPHICS = 3,
    HSA_EXT_POINTER_TYPE_IPC = 4,
} hsa_amd_pointer_type_t;

/* The caller sets `size`, and the runtime writes no more than that. */
typedef struct {
    uint32_t size;
    hsa_amd_pointer_type_t type;
    void *agentBaseAddress;
    void *hostBaseAddress;
    size_t sizeInBytes;
    void *userData;
    hsa_agent_t agentOwner;
    uint32_t global_flags;
} hsa_amd_pointer_info_t;

typedef enum { HSA_AGENT_INFO_DEVICE = 17 } hsa_agent_info_t;
typedef enum { HSA_DEVICE_TYPE_CPU = 0, HSA_DEVICE_TYPE_GPU = 1 } hsa_device_type_t;

/* The last three arguments may be null. */
hsa_status_t hsa_amd_pointer_info(const void *address, hsa_amd_pointer_info_t *info,
                                  void *(*allocate)(size_t), uint32_t *agent_count,
                                  hsa_agent_t **agents);
hsa_status_t hsa_agent_get_info(hsa_agent_t agent, hsa_agent_info_t attribute, void *value);

/* ---- dma-buf. Not in ROCm 5.2. ---- */

/* The value is one byte: whether the kernel's driver can export. */
typedef enum { HSA_AMD_SYSTEM_INFO_DMABUF_SUPPORTED = 0x204 } hsa_system_info_t;

hsa_status_t hsa_system_get_info(hsa_system_info_t attribute, void *value);
/* A range of any alignment inside one plain allocation. The dma-buf may hold its neighbours too. */
hsa_status_t hsa_amd_portable_export_dmabuf(const void *address, size_t len, int *descriptor,
                                            uint64_t *offset);

/* ---- The chunks beneath HIP's virtual memory management. From ROCm 6. ---- */

typedef struct {
    uint64_t handle;
} hsa_amd_vmem_alloc_handle_t;

/* Takes a reference. HSA_STATUS_ERROR_INVALID_ALLOCATION unless a mapped chunk starts there. */
hsa_status_t hsa_amd_vmem_retain_alloc_handle(hsa_amd_vmem_alloc_handle_t *chunk, void *address);
hsa_status_t hsa_amd_vmem_handle_release(hsa_amd_vmem_alloc_handle_t chunk);
/* A dma-buf of the whole chunk, whatever handle type HIP was asked for. HIP can import it. */
hsa_status_t hsa_amd_vmem_export_shareable_handle(int *descriptor,
                                                  hsa_amd_vmem_alloc_handle_t chunk, uint64_t flags);
