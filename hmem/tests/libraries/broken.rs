//! A library that cannot be used turns off its back end with its own reason, and nothing else.

use super::*;

/// Each back end, its setting and one of its library's names.
const VENDORS: [(&str, &str, &str); 3] = [
    ("cuda", "HMEM_CUDA_LIBRARY", "libcuda.so.1"),
    ("rocm", "HMEM_ROCM_LIBRARY", "libamdhip64.so.6"),
    ("level-zero", "HMEM_LEVEL_ZERO_LIBRARY", "libze_loader.so.1"),
];

/// A sound library's bytes.
fn library(source: &str, flags: &[&str]) -> Vec<u8> {
    let directory = tempfile::tempdir().unwrap();
    compile(&directory.path().join("library.so"), source, flags);
    std::fs::read(directory.path().join("library.so")).unwrap()
}

fn for_another_machine(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes[18..20].copy_from_slice(&libc::EM_S390.to_le_bytes());
    bytes
}

/// Offers `bytes` to each vendor, by its setting and on the loader's path.
#[track_caller]
fn assert_refused(bytes: &[u8], cause: &str) {
    for (backend, setting, soname) in VENDORS {
        let directory = tempfile::tempdir().unwrap();
        let file = directory.path().join(soname);
        std::fs::write(&file, bytes).unwrap();
        for (variable, value) in [(setting, &*file), ("LD_LIBRARY_PATH", directory.path())] {
            let seen = ask(&[(BACKEND, &backend), (variable, &value)]);
            if seen.library.as_ref() != Some(&file)
                && cause.contains("architecture")
                && has_own(backend)
            {
                continue;
            }
            seen.assert_says(cause);
            seen.assert_says(file.to_str().unwrap());
            assert!(
                matches!(&seen.warnings[..], [only] if only.contains(cause)),
                "{:?}",
                seen.warnings
            );
        }
    }
}

#[test]
fn an_absent_library_gives_a_reason_and_no_warning() {
    for (backend, setting, soname) in VENDORS {
        let seen = ask(&[(BACKEND, &backend), (setting, &"/nowhere/on/this/node.so")]);
        seen.assert_says(&format!("{setting} names /nowhere/on/this/node.so"));
        assert!(seen.warnings.is_empty() && seen.library.is_none());
        if !has_own(backend) {
            let seen = ask(&[(BACKEND, &backend), (setting, &"")]);
            seen.assert_says(soname);
            seen.assert_says(setting);
            assert!(seen.warnings.is_empty());
        }
    }
}

#[test]
fn a_file_that_is_no_library() {
    assert_refused(b"INPUT(libother.so.1)\n", "not a shared library");
}

#[test]
fn a_directory_in_place_of_the_file() {
    ask(&[("HMEM_ROCM_LIBRARY", &std::env::temp_dir())]).assert_says("name the library itself");
}

#[test]
fn a_truncated_library() {
    let whole = library("char data[1 << 16] = {1};", &[]);
    for len in [0, 30, 100, 5000, whole.len() / 2] {
        assert_refused(&whole[..len], "truncated");
    }
}

#[test]
fn a_library_of_another_architecture() {
    let mut narrow = library("int any;", &[]);
    assert_refused(&for_another_machine(narrow.clone()), "another architecture");
    narrow[libc::EI_CLASS] = libc::ELFCLASS32;
    assert_refused(&narrow, "another architecture");
}

#[test]
fn another_architecture_s_copy_is_passed_over_for_a_later_one() {
    let root = tempfile::tempdir().unwrap();
    let [foreign, native] = ["foreign", "native"].map(|name| root.path().join(name));
    let file = native.join("libamdhip64.so.6");
    compile(&file, &hip_source(6, 0, &[]), &[]);
    std::fs::create_dir(&foreign).unwrap();
    let bytes = for_another_machine(std::fs::read(&file).unwrap());
    std::fs::write(foreign.join("libamdhip64.so.6"), bytes).unwrap();
    let seen = ask(&[("LD_LIBRARY_PATH", &std::env::join_paths([foreign, native]).unwrap())]);
    assert_eq!((seen.library, seen.warnings.len()), (Some(file), 0));
}

#[test]
fn a_library_whose_dependency_is_missing_or_too_old() {
    let directory = tempfile::tempdir().unwrap();
    let dependency = directory.path().join("libgone.so.3");
    compile(&dependency, "int gone(void) { return 0; }", &["-Wl,-soname,libgone.so.3"]);
    let caller = "int gone(void); int call(void) { return gone(); }";
    assert_refused(&library(caller, &[dependency.to_str().unwrap()]), "libgone.so.3");
    assert_refused(&library(caller, &[]), "undefined symbol: gone");
}

#[test]
fn some_other_library() {
    assert_refused(&library("int any;", &[]), "lacks");
}

fn ask_hip(major: u32, minor: u32, without: &[&str]) -> Seen {
    let file = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    compile(&file, &hip_source(major, minor, without), &[]);
    ask(&[("HMEM_ROCM_LIBRARY", &file.as_os_str())])
}

#[test]
fn a_required_symbol_is_named_and_an_optional_one_is_not_missed() {
    ask_hip(6, 0, &["hipMemcpyAsync"]).assert_says("lacks hipMemcpyAsync");
    let seen = ask_hip(6, 0, &["hipMemCreate", "hipMallocAsync", "hipGetErrorName"]);
    assert_eq!((&*seen.reason, seen.warnings.len()), ("no device on HIP 6.0.0", 0));
}

#[test]
fn a_runtime_that_is_too_old() {
    ask_hip(5, 1, &[]).assert_says("HIP 5.1.0 is too old");
}
