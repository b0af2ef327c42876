//! What is particular to HIP, and to each release of ROCm.

use crate::harness::*;

fn on_each_release(body: impl Fn(Driver, usize)) {
    for release in ["5", "6", "7"] {
        passes_on(&["rocm"], &[("SIM_ROCM_VERSION", release)], |gpu| {
            let major = made!(gpu, hipRuntimeGetVersion()) / 10_000_000;
            assert_eq!(std::env::var("SIM_ROCM_VERSION"), Ok(major.to_string()));
            body(gpu, major);
        });
    }
}

#[test]
fn any_hip_call_starts_the_runtime_and_no_hsa_call_does() {
    passes_on(&["rocm"], &[], |gpu| {
        let (mut info, mut attributes) = ([56u64, 0, 0, 0, 0, 0, 0], [0u64; 4]);
        let (info, attributes) = (&raw mut info, &raw mut attributes);
        assert_eq!(status!(gpu, hsa_amd_pointer_info(info, info)), 0x100b);
        assert_eq!(status!(gpu, sim_is_started()), 0);
        ok!(gpu, hipPointerGetAttributes(attributes, info));
        ok!(gpu, hsa_amd_pointer_info(info, info));
        assert_eq!([status!(gpu, sim_is_started()), status!(gpu, sim_has_context(0))], [1, 0]);
    });
}

#[test]
fn rocm_6_renumbers_memory_types_and_knows_the_heap() {
    on_each_release(|gpu, major| {
        let heap = Box::new(0u8);
        let managed = made!(gpu, hipMallocManaged(8, 1));
        let types =
            [&raw const *heap as usize, gpu.pinned(8), gpu.alloc(8), managed].map(|address| {
                let mut found = [0u32; 8];
                let code = status!(gpu, hipPointerGetAttributes(&raw mut found, address));
                (code == 0).then_some(found[0])
            });
        let before = [None, Some(0), Some(1), Some(4)];
        assert_eq!(types, if major == 5 { before } else { [0, 1, 2, 3].map(Some) });
    });
}

#[test]
fn each_release_has_its_own_symbols_pools_and_last_error() {
    on_each_release(|gpu, major| {
        assert_eq!(gpu.has("hipGetDevicePropertiesR0600"), major >= 6);
        assert_eq!(gpu.has("hsa_amd_vmem_retain_alloc_handle"), major >= 6);
        let (pool, mut handle) = (made!(gpu, hipMallocAsync(8, 0)), [0u8; 64]);
        assert_eq!(status!(gpu, hipIpcGetMemHandle(&raw mut handle, pool)) == 0, major < 7);
        assert_eq!(status!(gpu, hipSetDevice(9)), 101);
        ok!(gpu, hipSetDevice(0));
        assert_eq!(status!(gpu, hipGetLastError()), if major == 7 { 101 } else { 0 });
    });
}

#[test]
fn code_for_another_gpu_does_not_load() {
    passes_on(&["rocm"], &[], |gpu| {
        let mut module = 0usize;
        let code = gpu.compile("gfx942");
        assert_eq!(status!(gpu, hipModuleLoadData(&raw mut module, code.as_ptr())), 209);
    });
}
