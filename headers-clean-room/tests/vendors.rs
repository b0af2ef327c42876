//! Our declarations agree with the vendors' open headers: ROCm 5, 6 and 7, and Level Zero.

#[path = "../../tests/support/unpacked.rs"]
mod support;

use std::path::Path;
use std::process::Command;

use support::installed;

fn probe(ours: &str, include: &Path, theirs: &str, options: &[&str]) {
    let here = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut probe = Command::new(here.join("probe"));
    probe.arg(here.join(ours)).arg(include.join(theirs)).arg("-I").arg(include);
    let output = probe.arg("-D__HIP_PLATFORM_AMD__").args(options).output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "against {}:\n{text}", include.display());
}

#[test]
fn rocm_5_agrees() {
    let Some(root) = installed("rocm", "hip-5.2") else { return };
    let include = root.join("usr/include");
    let options = [
        "-DHMEM_ROCM_5",
        // These hmem uses only on later versions.
        "--skip=hipMemAllocationProp|hipDeviceAttributeVirtualMemoryManagementSupported|\\w+R0600",
        // This it never reads, and the flag it gives in both forms.
        "--skip=hipPointerAttribute_t.type|hipIpcMemLazyEnablePeerAccess",
    ];
    probe("hip.h", &include, "hip/hip_runtime_api.h", &options);
    probe(
        "hsa.h",
        &include,
        "hsa/hsa_ext_amd.h",
        &["--skip=hsa_amd_vmem\\w+|\\w+(dmabuf|DMABUF)\\w*"],
    );
    probe("hiprtc.h", &include, "hip/hiprtc.h", &[]);
}

/// Later headers give these names to another layout and symbol.
const ROCM_5_ONLY: &str = "--skip=hipDeviceProp_t|hipGetDeviceProperties";

#[test]
fn rocm_6_agrees() {
    let Some(root) = installed("rocm", "headers-6.2") else { return };
    probe("hip.h", &root.join("include"), "hip/hip_runtime_api.h", &[ROCM_5_ONLY]);
    probe("hiprtc.h", &root.join("include"), "hip/hiprtc.h", &[]);
    // Of 6.3, only HSA's headers are packaged.
    let Some(root) = installed("rocm", "hip-6.3") else { return };
    probe("hsa.h", &root.join("include"), "hsa/hsa_ext_amd.h", &[]);
}

#[test]
fn rocm_7_agrees() {
    let Some(root) = installed("rocm", "headers-7.1") else { return };
    probe("hip.h", &root.join("include"), "hip/hip_runtime_api.h", &[ROCM_5_ONLY]);
    probe("hsa.h", &root.join("include"), "hsa/hsa_ext_amd.h", &[]);
}

#[test]
fn level_zero_agrees() {
    let Some(root) = installed("level-zero", "loader-1.8") else { return };
    let options = [
        // These came after the only release whose headers are packaged.
        "--skip=zelGetLoaderVersion|zeCommandListHostSynchronize|\\w+(ip_version|IP_VERSION)\\w+",
        // These are the Intel driver's own.
        "--skip=zex\\w+",
    ];
    probe("ze.h", &root.join("usr/include/level_zero"), "loader/ze_loader.h", &options);
}
