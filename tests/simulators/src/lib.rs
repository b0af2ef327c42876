//! Finds the simulated GPU drivers, which cargo builds for any crate that depends on this one.
//!
//! A driver reads its settings once, so a test runs its own executable again with
//! [`environment`]. `README.md` lists what the drivers check and how to control them.

use std::ffi::OsString;
use std::path::PathBuf;

/// Each vendor's name, hmem's setting for its library, and the file that simulates it.
const VENDORS: [(&str, &str, &str); 3] = [
    ("cuda", "HMEM_CUDA_LIBRARY", "libhmem_sim_cuda.so"),
    ("rocm", "HMEM_ROCM_LIBRARY", "libhmem_sim_hip.so"),
    ("level-zero", "HMEM_LEVEL_ZERO_LIBRARY", "libhmem_sim_level_zero.so"),
];

/// The simulated driver of a vendor, such as `cuda` or `rocm`.
///
/// # Panics
/// If the vendor is unknown, or its file is neither beside this executable nor in `SIM_LIBRARY_DIR`.
pub fn library(vendor: &str) -> PathBuf {
    let known = VENDORS.iter().find(|(name, ..)| *name == vendor);
    let (.., file) = known.unwrap_or_else(|| panic!("no simulator for the vendor {vendor:?}"));
    let executable = std::env::current_exe().expect("the path of this executable");
    // Tests lie in cargo's `deps` with the libraries, commands above it and examples beside it.
    let places = match variable("SIM_LIBRARY_DIR") {
        Some(directory) => vec![PathBuf::from(directory)],
        None => ["deps", "", "../deps"].map(|place| executable.with_file_name(place)).into(),
    };
    let found = places.iter().find_map(|place| place.join(file).canonicalize().ok());
    found.unwrap_or_else(|| panic!("{file} is not in {places:?}; set SIM_LIBRARY_DIR"))
}

/// The variables under which a process has two simulated GPUs of each vendor, or of those that
/// `SIM_VENDORS` lists.
///
/// Processes started from one thread, which is to say from one test, share a machine: they see
/// each other's use of GPU memory, and not that of other tests.
pub fn environment() -> Vec<(&'static str, OsString)> {
    let all = || VENDORS.map(|(name, ..)| name).join(",");
    let listed = variable("SIM_VENDORS").unwrap_or_else(all).to_lowercase();
    environment_of(&listed.split([',', ' ']).filter(|name| !name.is_empty()).collect::<Vec<_>>())
}

/// Like [`environment`], for these vendors only. The others' real libraries stay in reach.
pub fn environment_of(vendors: &[&str]) -> Vec<(&'static str, OsString)> {
    let machine = format!("{}-{:?}", std::process::id(), std::thread::current().id());
    let mut variables = vec![("SIM_MACHINE", machine.into())];
    for vendor in vendors {
        let path = library(vendor).into_os_string();
        let settings = VENDORS.iter().filter(|(name, ..)| name == vendor);
        variables.extend(settings.map(|&(_, setting, _)| (setting, path.clone())));
    }
    variables
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}
