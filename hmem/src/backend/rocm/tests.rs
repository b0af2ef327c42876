//! What the real runtimes can show with no GPU, and the public interface cannot reach.

use std::process::Command;

use super::*;
use crate::backend::library::open_library;
use crate::backend::support;

const LIBRARY: &str = "ROCM_TEST_LIBRARY";

/// Runs `test` in a process of its own, since a loaded runtime would serve every other test too.
fn with_runtime(name: &str, file: &str, test: fn(&Rocm)) {
    if let Some(file) = std::env::var_os(LIBRARY) {
        return test(&Rocm::new(open_library(file.as_ref()).unwrap()).unwrap());
    }
    let Some(file) = support::installed("rocm", name).map(|root| root.join(file)) else { return };
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args([std::thread::current().name().unwrap(), "--exact"]).env(LIBRARY, &file);
    let output = child.env("LD_LIBRARY_PATH", file.parent().unwrap()).output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && text.contains("1 passed"), "{}: {text}", output.status);
}

fn with_hip_5(test: fn(&Rocm)) {
    with_runtime("hip-5.2", "usr/lib/x86_64-linux-gnu/libamdhip64.so.5", test);
}

fn with_hip_6(test: fn(&Rocm)) {
    with_runtime("hip-6.3", "lib/libamdhip64.so.6", test);
}

#[test]
fn hip_5_lacks_only_the_symbols_that_came_later() {
    with_hip_5(|rocm| {
        assert_eq!(rocm.hip.api.missing(), ["hipGetDevicePropertiesR0600"]);
        let is_later = |name: &&str| name.contains("vmem") || name.contains("dmabuf");
        assert!(rocm.hip.hsa.api.missing().iter().all(is_later));
        assert_eq!(rocm.compiler().unwrap().api.missing(), [""; 0]);
    });
}

#[test]
fn hip_6_has_every_symbol() {
    with_hip_6(|rocm| {
        let compiler = rocm.compiler().unwrap();
        let missing = [rocm.hip.api.missing(), rocm.hip.hsa.api.missing(), compiler.api.missing()];
        assert_eq!(missing.concat(), [""; 0]);
    });
}

fn locating_asks_only_hsa(rocm: &Rocm) {
    assert_eq!(rocm.hip.hsa.is_running(), Some(false));
    assert_eq!(rocm.locate(&raw const *rocm as usize).unwrap(), None);
    assert!(rocm.hip.hsa.version.get().is_none() && !rocm.hip.fork.has_started());
}

#[test]
fn locating_does_not_start_hip_5() {
    with_hip_5(locating_asks_only_hsa);
}

#[test]
fn locating_does_not_start_hip_6() {
    with_hip_6(locating_asks_only_hsa);
}

/// Checks that `code` is an AMD GPU's ELF file for `processor`, and holds our kernel.
fn assert_is_kernel(code: &[u8], processor: &str) {
    const EM_AMDGPU: u16 = 224;
    let holds = |text: &str| code.windows(text.len()).any(|part| part == text.as_bytes());
    assert!(code.starts_with(b"\x7fELF") && code[18..20] == EM_AMDGPU.to_le_bytes());
    assert!(holds("hmem_copy_blocks.kd") && holds(&format!("amdgcn-amd-amdhsa--{processor}")));
}

#[test]
fn hiprtc_compiles_the_kernel_once_for_each_target() {
    with_hip_6(|rocm| {
        let code = rocm.code_for("gfx90a:sramecc+:xnack-").unwrap();
        assert_is_kernel(code, "gfx90a");
        assert!(std::ptr::eq(code, rocm.code_for("gfx90a:sramecc+:xnack-").unwrap()));

        let error = rocm.compiler().unwrap().compile("#error on purpose", "gfx90a").unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        for part in ["gfx90a", "hiprtcCompileProgram", "HIP 6.3", "on purpose"] {
            assert!(error.to_string().contains(part), "{error}");
        }
    });
}

#[test]
fn hip_5_compiles_the_kernel() {
    with_hip_5(|rocm| assert_is_kernel(rocm.code_for("gfx90a:sramecc+:xnack-").unwrap(), "gfx90a"));
}

/// As on ROCm 7, whose HIP no longer exports the compiler.
#[test]
fn the_separate_hiprtc_beside_the_runtime_compiles_the_kernel() {
    with_hip_6(|rocm| {
        let library = rocm.family.member("libhiprtc.so.6", "not_in_libamdhip64").unwrap();
        let compiler =
            Compiler { api: hmem_sys::hiprtc::Api::load(library), version: rocm.hip.version() };
        let within_hip = rocm.compiler().unwrap().api.hiprtcCompileProgram;
        assert_ne!(format!("{:?}", compiler.api.hiprtcCompileProgram), format!("{within_hip:?}"));
        assert_is_kernel(&compiler.compile(KERNEL, "gfx942").unwrap(), "gfx942");
    });
}

#[test]
fn gpus_with_no_serial_number_are_told_apart_by_their_address() {
    let uuid = |text: &[u8; 16]| hipUUID { bytes: text.map(|byte| byte as _) };
    let (none, serial) = (uuid(b"XX\0\0\0\0\0\0\0\0\0\0\0\0\0\0"), b"9f3a5c0e71b2d486");
    assert_ne!(identity(none, "0000:03:00.0"), identity(none, "0000:04:00.0"));
    assert_eq!(identity(none, "0000:03:00.0"), identity(hipUUID::default(), "0000:03:00.0"));
    assert_eq!(&identity(uuid(serial), "0000:03:00.0"), serial);
}
