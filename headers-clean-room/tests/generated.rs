//! The committed files that tools make are current, and the probe tells right from wrong.

use std::path::Path;
use std::process::{Command, Output};

const HERE: &str = env!("CARGO_MANIFEST_DIR");
/// How a `regenerate` script says that its tool is missing.
const NO_TOOL: i32 = 77;

fn skip(why: &str) {
    assert!(std::env::var_os("REQUIRE_TEST_TOOLS").is_none_or(|value| value != "1"), "{why}");
    eprintln!("skipped: {why}");
}

fn text(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned()
}

fn assert_current(script: &str) {
    let output = Command::new(Path::new(HERE).join(script)).arg("--check").output().unwrap();
    if output.status.code() == Some(NO_TOOL) {
        return skip(&text(&output));
    }
    assert!(output.status.success(), "run {HERE}/{script}:\n{}", text(&output));
}

#[test]
fn bindings_match_the_headers() {
    assert_current("regenerate");
}

#[test]
fn ptx_matches_the_kernel() {
    assert_current("../hmem/src/backend/cuda/regenerate");
}

#[test]
fn the_probe_finds_each_kind_of_difference() {
    if Command::new("python3").arg("--version").output().is_err() {
        return skip("the probe needs python3");
    }
    let (ours, theirs) = (Path::new(HERE).join("cuda.h"), tempfile::NamedTempFile::new().unwrap());
    let probe = |changes: &[(&str, &str)]| {
        let header = std::fs::read_to_string(&ours).unwrap();
        let header = changes.iter().fold(header, |header, (old, new)| header.replace(old, new));
        std::fs::write(&theirs, header).unwrap();
        Command::new(Path::new(HERE).join("probe")).arg(&ours).arg(theirs.path()).output().unwrap()
    };
    let same = probe(&[]);
    assert!(same.status.success(), "{}", text(&same));

    let different = probe(&[
        ("READY = 600", "READY = 601"),
        ("DEVICEMAP 2", "DEVICEMAP 4"),
        ("reserved[64]", "reserved[128]"),
        ("short usage", "int usage"),
        ("cuInit(unsigned", "cuInit(long"),
        ("cuMemUnmap", "cuMemOther"),
        ("CUresult cuMemRelease", "#define cuMemRelease cuMemRelease_v2\nCUresult cuMemRelease"),
    ]);
    assert!(!different.status.success());
    for line in [
        "CUDA_ERROR_NOT_READY value: ours 600, theirs 601",
        "CU_MEMHOSTREGISTER_DEVICEMAP value: ours 2, theirs 4",
        "CUipcMemHandle size: ours 64, theirs 128",
        "CUmemAllocationProp.allocFlags.usage offset: ours 26, theirs 28",
        "cuInit prototype matches: ours 1, theirs 0",
        "cuMemUnmap prototype matches: ours 1, theirs absent",
        "cuMemRelease is that symbol: ours 1, theirs 0",
    ] {
        assert!(text(&different).contains(line), "no {line:?} in:\n{}", text(&different));
    }
}

#[test]
fn a_library_without_the_symbols_gives_an_empty_table() {
    let api = hmem_sys::cuda::Api::load(libloading::os::unix::Library::this().into());
    assert!(api.cuInit.is_none() && api.missing().contains(&"cuMemAlloc_v2"));
}
