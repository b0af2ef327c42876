//! AMD's real runtimes on a machine with no AMD GPU.

use super::*;

fn assert_no_device(seen: &Seen, version: &str) {
    assert!(
        seen.version.as_ref().is_some_and(|ours| ours.starts_with(version)),
        "{:?}",
        seen.version
    );
    seen.assert_says(&format!("no device on HIP {version}"));
    assert_eq!(seen.warnings, [""; 0]);
}

fn runtime(name: &str) -> Option<PathBuf> {
    if Path::new("/dev/kfd").exists() {
        eprintln!("skipped: this machine has an AMD GPU");
        return None;
    }
    support::installed("rocm", name)
}

#[test]
fn hip_5_2_gives_its_version_and_no_device() {
    let Some(root) = runtime("hip-5.2") else { return };
    let directory = root.join("usr/lib/x86_64-linux-gnu");
    assert_no_device(&ask(&[("LD_LIBRARY_PATH", &directory)]), "5.2.");
}

#[test]
fn hip_6_3_gives_its_version_and_no_device() {
    let Some(root) = runtime("hip-6.3") else { return };
    assert_no_device(&ask(&[("HMEM_ROCM_LIBRARY", &root.join("lib/libamdhip64.so"))]), "6.3.");
    if !has_own("rocm") {
        assert_no_device(&ask(&[("ROCM_PATH", &root)]), "6.3.");
    }
}

#[test]
fn the_application_s_hip_6_keeps_the_system_s_hip_5_out() {
    let (Some(old), Some(new)) = (runtime("hip-5.2"), runtime("hip-6.3")) else { return };
    let (system, own) = (old.join("usr/lib/x86_64-linux-gnu"), new.join("lib/libamdhip64.so"));
    let seen = ask(&[("LD_LIBRARY_PATH", &system), (APPLICATION_LOADS, &own)]);
    assert_no_device(&seen, "6.3.");
    assert!(!seen.maps.contains(old.to_str().unwrap()), "{}", seen.maps);
}
