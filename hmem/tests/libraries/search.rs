//! The order of the search. Copies of a stub HIP are told apart by their files and versions.

use tempfile::TempDir;

use super::*;

const SETTING: &str = "HMEM_ROCM_LIBRARY";
const PACKAGES: &str = "venv/lib/python3.12/site-packages";

struct Machine(TempDir);

impl Machine {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    fn install(&self, relative: &str, flags: &[&str]) -> PathBuf {
        compile(&self.path(relative), &hip_source(6, 4, &[]), flags);
        self.path(relative)
    }

    /// Fails unless the process used `expected`, in silence, and loaded no other copy.
    #[track_caller]
    fn assert_uses(&self, seen: Seen, expected: &Path) {
        assert_eq!(seen.library.as_deref(), Some(expected), "{}", seen.reason);
        assert_eq!((seen.version.as_deref(), &seen.warnings[..]), (Some("6.4.0"), &[][..]));
        let mut copies =
            seen.maps.lines().filter(|line| line.contains(self.0.path().to_str().unwrap()));
        assert!(copies.all(|line| line.ends_with(expected.to_str().unwrap())), "{}", seen.maps);
    }
}

#[test]
fn each_source_wins_over_those_after_it() {
    let machine = Machine::new();
    let [loaded, named, on_path, in_rocm_path, from_pip] = [
        "loaded/libamdhip64.so.5",
        "named/any-name.so",
        "path/libamdhip64.so.6",
        "rocm/lib/libamdhip64.so.7",
        &format!("{PACKAGES}/_rocm_sdk_core/lib/libamdhip64.so.7"),
    ]
    .map(|file| machine.install(file, &[]));
    let [path, rocm, venv] = ["path", "rocm/", "venv"].map(|name| machine.path(name));
    let variables: [(&str, &dyn AsRef<OsStr>); 5] = [
        (APPLICATION_LOADS, &loaded),
        (SETTING, &named),
        ("LD_LIBRARY_PATH", &path),
        ("ROCM_PATH", &rocm),
        ("VIRTUAL_ENV", &venv),
    ];
    let winners = [&loaded, &named, &on_path, &in_rocm_path, &from_pip];
    for (first, winner) in winners.into_iter().enumerate().take(if has_own("rocm") { 3 } else { 5 })
    {
        machine.assert_uses(ask(&variables[first..]), winner);
    }
}

#[test]
fn a_wheel_s_loaded_copy_wins_over_the_system_s_under_any_name() {
    let machine = Machine::new();
    machine.install("system/libamdhip64.so.7", &["-Wl,-soname,libamdhip64.so.7"]);
    for (file, soname) in [
        ("_rocm_sdk_core/lib/libamdhip64.so.7", "libamdhip64.so.7"),
        ("torch/lib/libamdhip64.so", "libamdhip64.so"),
        ("other.libs/libamdhip64-1a2b3c4d.so.6.4.1", "libamdhip64-1a2b3c4d.so.6.4.1"),
        ("renamed/runtime.bin", "libamdhip64.so.6"),
    ] {
        let flag = format!("-Wl,-soname,{soname}");
        let wheel = machine.install(&format!("{PACKAGES}/{file}"), &[&flag]);
        let seen =
            ask(&[(APPLICATION_LOADS, &wheel), ("LD_LIBRARY_PATH", &machine.path("system"))]);
        machine.assert_uses(seen, &wheel);
    }
}

#[test]
fn a_wheel_s_copy_is_found_when_it_is_alone() {
    if has_own("rocm") {
        return;
    }
    for wheel in ["_rocm_sdk_core/lib/libamdhip64.so.7", "torch/lib/libamdhip64.so"] {
        let machine = Machine::new();
        let file = machine.install(&format!("{PACKAGES}/{wheel}"), &[]);
        for (variable, value) in
            [("VIRTUAL_ENV", "venv"), ("CONDA_PREFIX", "venv"), ("PYTHONPATH", PACKAGES)]
        {
            machine.assert_uses(ask(&[(variable, &machine.path(value))]), &file);
        }
        // An environment that was never activated is known by the modules loaded from it.
        let module = machine.path(&format!("{PACKAGES}/hmem/_native.so"));
        compile(&module, "int module;", &[]);
        assert_eq!(ask(&[(APPLICATION_LOADS, &module)]).library, Some(file));
    }
}

#[test]
fn the_first_directory_on_the_path_wins_over_a_newer_version() {
    let machine = Machine::new();
    let chosen = machine.install("chosen/libamdhip64.so.6", &[]);
    machine.install("other/libamdhip64.so.7", &[]);
    let path = std::env::join_paths(["missing", "chosen", "other"].map(|name| machine.path(name)));
    machine.assert_uses(ask(&[("LD_LIBRARY_PATH", &path.unwrap())]), &chosen);
}

#[test]
fn a_second_runtime_that_comes_later_is_named_in_one_warning() {
    let machine = Machine::new();
    let [first, second] =
        ["libamdhip64.so.6", "torch/libamdhip64.so"].map(|file| machine.install(file, &[]));
    let seen = ask(&[(SETTING, &first), (APPLICATION_LOADS_LATE, &second)]);
    let names_both =
        |text: &str| [&first, &second].iter().all(|file| text.contains(file.to_str().unwrap()));
    assert!(matches!(&seen.warnings[..], [only] if names_both(only)), "{:?}", seen.warnings);
}

#[test]
fn the_setting_may_be_a_bare_name() {
    let machine = Machine::new();
    let chosen = machine.install("path/libamdhip64.so.5", &[]);
    machine.install("path/libamdhip64.so.7", &[]);
    let seen = ask(&[(SETTING, &"libamdhip64.so.5"), ("LD_LIBRARY_PATH", &machine.path("path"))]);
    machine.assert_uses(seen, &chosen);
}

#[test]
fn a_back_end_that_is_turned_off_loads_nothing() {
    let machine = Machine::new();
    let file = machine.install("libamdhip64.so.6", &[]);
    for list in ["^rocm", " Host, CUDA"] {
        let seen = ask(&[(SETTING, &file), ("HMEM_BACKEND", &list)]);
        seen.assert_says("HMEM_BACKEND");
        assert!(!seen.maps.contains("libamdhip64") && seen.warnings.is_empty());
    }
}

#[test]
fn a_library_s_symbols_stay_out_of_the_global_scope() {
    let machine = Machine::new();
    let witness = "#include <dlfcn.h>\n#include <stdio.h>\n\
        __attribute__((destructor)) static void look(void) {\n\
            if (dlsym(dlopen(0, RTLD_NOW), \"hipMalloc\")) puts(\"hipMalloc is global\"); }";
    let file = machine.path("libamdhip64.so.6");
    compile(&file, &(hip_source(6, 4, &[]) + witness), &["-ldl"]);
    machine.assert_uses(ask(&[(SETTING, &file)]), &file);
}
