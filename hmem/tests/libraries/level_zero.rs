//! The real Level Zero loader on a machine with no Intel GPU, and drivers that are unfit.

use super::*;

const SETTING: &str = "HMEM_LEVEL_ZERO_LIBRARY";

/// `file` is within what was unpacked as `name`.
fn assert_no_device(name: &str, file: &str, version: &str) {
    if Path::new("/dev/dri").exists() {
        return eprintln!("skipped: this machine may have an Intel GPU");
    }
    let Some(file) = support::installed("level-zero", name).map(|root| root.join(file)) else {
        return;
    };
    let directory = file.parent().unwrap();
    // An application's own copy is also asked about pointers before anything has started it.
    for (variable, value) in
        [(SETTING, &*file), ("LD_LIBRARY_PATH", directory), (APPLICATION_LOADS, &*file)]
    {
        let seen = ask(&[(BACKEND, &"level-zero"), (variable, &value)]);
        seen.assert_says(&format!("no device on Level Zero {version}"));
        assert!(seen.version.unwrap().starts_with(version));
        assert_eq!(seen.warnings, [""; 0]);
    }
}

#[test]
fn loader_1_8_gives_its_version_and_no_device() {
    assert_no_device("loader-1.8", "usr/lib/x86_64-linux-gnu/libze_loader.so.1", "1.8.");
}

#[test]
fn loader_1_33_gives_its_version_and_no_device() {
    assert_no_device("loader-1.33", "lib/libze_loader.so.1", "1.33.");
}

#[test]
fn an_unfit_loader_or_driver_gives_its_own_reason() {
    let simulator = hmem_simulators::library("level-zero");
    for (variable, value, reason) in [
        ("SIM_ABSENT", "zeEventHostReset", "lacks zeEventHostReset"),
        ("SIM_LEVEL_ZERO", "ancient", "too old: the driver's interface is 1.1"),
        ("SIM_GPUS", "0", "no device on Level Zero 1.24.0"),
        ("SIM_FAIL", "zeInit:1+:1879179264", "zeInit failed with ZE_RESULT_ERROR_DEPENDENCY_UNAV"),
        ("SIM_FAIL", "zeContextCreate:1+:1879048193", "Level Zero 1.24.0 with driver 1.3.30000"),
    ] {
        ask(&[(BACKEND, &"level-zero"), (SETTING, &simulator), (variable, &value)])
            .assert_says(reason);
    }
}
