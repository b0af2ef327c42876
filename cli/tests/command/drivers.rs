//! `hmem check` tells what is broken from what is absent.

use std::process::Command;

use serde_json::Value;

use crate::running::*;

fn check(from: &str, to: &str) -> Command {
    simulated(&format!("check --from {from} --to {to} --provider shm --json"))
}

/// Expects only this row to fail, with an error that holds each of `words`.
#[track_caller]
fn assert_fails(command: &mut Command, wanted: &str, words: &[&str]) {
    let ended = command.end();
    assert_eq!(ended.status, Some(1), "{}", ended.err);
    let report: Value = serde_json::from_str(&ended.out).unwrap();
    let all = rows(&report["results"]).iter().chain(rows(&report["abilities"]));
    let failed: Vec<_> = all.filter(|row| row["ok"] == false).collect();
    assert_eq!(column(failed.clone(), &["from", "operation"]).join(", "), wanted, "{failed:?}");
    for error in column(failed, &["error"]) {
        assert!(words.iter().all(|word| error.contains(word)), "{error}");
    }
}

/// Expects success, with each of these parts not checked, for a reason that holds its word.
#[track_caller]
fn assert_skips(command: &mut Command, parts: &[(&str, &str)]) {
    let report = command.json();
    for (name, word) in parts {
        let named = rows(&report["skipped"]).iter().filter(|part| part["name"] == *name);
        assert!(column(named, &["reason"]).concat().contains(word), "{}", report["skipped"]);
    }
}

#[test]
fn a_library_that_is_there_but_unusable_fails() {
    for (rule, row, words) in [
        ("cuInit:1+:803", "cuda:0 start", ["cuInit", "803"]),
        ("hipInit:1+:999", "rocm:0 start", ["hipInit", "999"]),
    ] {
        assert_fails(check("host", "host").env("SIM_FAIL", rule), row, &words);
    }
    let truncated = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&truncated, b"\x7fELF").unwrap();
    let file = truncated.path().to_str().unwrap();
    assert_fails(check("host", "host").env("HMEM_CUDA_LIBRARY", file), "cuda:0 start", &[file]);
}

#[test]
fn a_back_end_that_is_absent_excluded_or_without_a_device_passes_and_the_last_line_says_so() {
    let arguments = "check --provider shm";
    for command in [
        &mut without_vendors(arguments),
        simulated(arguments).env("SIM_FAIL", "cuInit:1+:803").env("HMEM_BACKEND", "host"),
        simulated(arguments).env("SIM_GPUS", "0"),
    ] {
        let text = command.text();
        assert!(text.ends_with("checks passed. No GPU was checked.\n"), "{text}");
    }
    let text = simulated("check --from level-zero:0 --to level-zero:0 --provider shm").text();
    assert!(text.ends_with("checks passed.\n"), "{text}");
}

#[test]
fn a_broken_kernel_fails_although_transfers_fall_back() {
    for (gpu, call, code, version) in [
        ("cuda:0", "cuModuleLoadData", "218", "CUDA 13.0"),
        ("rocm:0", "hiprtcCompileProgram", "6", "HIP 7"),
    ] {
        let mut check = check(gpu, gpu);
        check.env("SIM_FAIL", format!("{call}:1+:{code}"));
        assert_fails(&mut check, &format!("{gpu} kernel"), &[call, code, version]);
    }
}

#[test]
fn an_ability_that_the_machine_lacks_is_not_checked() {
    let mut without_hiprtc = check("rocm:0", "rocm:0");
    without_hiprtc.env("SIM_ABSENT", "hiprtcCompileProgram");
    // The transfers warn of their fallback.
    assert_skips(without_hiprtc.env("HMEM_LOG", "error"), &[("rocm:0 plain kernel", "hiprtc")]);
    assert_skips(
        &mut check("level-zero:0", "level-zero:0"),
        &[
            ("level-zero:0 plain kernel", "no copy kernel"),
            ("level-zero:0 plain stream-copy", "queue"),
        ],
    );
    // The first call is for plain memory.
    assert_skips(
        check("cuda:0", "cuda:0").env("SIM_FAIL", "cuMemGetHandleForAddressRange:2+:801"),
        &[("cuda:0 vmm dma-buf", "801")],
    );
}

#[test]
fn a_stream_that_cannot_be_followed_fails() {
    let mut check = check("cuda:0", "cuda:0");
    check.env("SIM_FAIL", "cuStreamIsCapturing:1+:999");
    assert_fails(&mut check, "cuda:0 stream-copy", &["cuStreamIsCapturing", "999"]);
}

#[test]
fn pinning_that_fails_gives_the_drivers_error_unless_the_driver_never_pins() {
    assert_fails(
        check("pinned", "cuda:0").env("SIM_FAIL", "cuMemHostRegister_v2:1+:304"),
        "cuda:0 kernel, pinned locate",
        &["cuMemHostRegister_v2", "304"],
    );
    let mut never = check("pinned", "level-zero:0");
    never.env("SIM_FAIL", "zeDriverGetExtensionFunctionAddress:1+:2013265924");
    assert_skips(&mut never, &[("pinned plain locate", "cannot pin")]);
    assert_skips(&mut check("pinned", "pinned"), &[("pinned plain locate", "no GPU")]);
}
