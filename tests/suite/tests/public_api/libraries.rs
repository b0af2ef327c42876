//! Machines with little or no vendor software.

use std::ffi::OsString;

use hmem::{Buffer, ErrorKind, Place};
use hmem_suite::*;

/// Each vendor's setting, and the one file that its driver package is sure to install.
const LIBRARIES: [(&str, &str); 3] = [
    ("HMEM_CUDA_LIBRARY", "libcuda.so.1"),
    ("HMEM_ROCM_LIBRARY", "libamdhip64.so.6"),
    ("HMEM_LEVEL_ZERO_LIBRARY", "libze_loader.so.1"),
];

#[test]
fn the_versioned_library_alone_is_enough() {
    let job = Job::simulated().prepare(|command, rank, directory| {
        let directory = directory.join(format!("lib-{rank}"));
        std::fs::create_dir(&directory).unwrap();
        for (setting, value) in hmem_simulators::environment() {
            if let Some((_, file)) = LIBRARIES.iter().find(|library| library.0 == setting) {
                std::os::unix::fs::symlink(value, directory.join(file)).unwrap();
                command.env_remove(setting);
            }
        }
        command.env("LD_LIBRARY_PATH", OsString::from(directory));
    });
    job.pair(|link| {
        Session::each(link, |session| {
            for (gpu, operation) in pairs(&first_gpus(), &Operation::ALL) {
                session.verify(operation, gpu, gpu, LARGE);
            }
        });
    });
}

#[test]
fn with_no_vendor_library_each_back_end_says_why_and_the_host_works_in_silence() {
    let missing = |job: Job, (setting, file)| job.env(setting, format!("/nonexistent/{file}"));
    LIBRARIES.into_iter().fold(Job::simulated(), missing).pair(|link| {
        let info = info();
        let simulated = hmem_simulators::environment();
        let vendors = ["cuda", "rocm", "level-zero"].into_iter().zip(LIBRARIES);
        for (place, (_, file)) in
            vendors.filter(|(_, it)| simulated.iter().any(|set| set.0 == it.0))
        {
            let backends = info["backends"].as_array().unwrap();
            let backend = backends.iter().find(|backend| backend["name"] == place).unwrap();
            assert_eq!(backend["available"], false);
            assert_mentions(backend["reason"].as_str().unwrap(), file);
            let refusal = failure(Buffer::alloc(8, place.parse().unwrap()), ErrorKind::Unavailable);
            assert_mentions(&refusal, file);
        }
        Session::each(link, |session| {
            session.assert_usable();
            session.verify(Operation::Send, Place::Pinned, Place::Host, LARGE);
        });

        let mapped = std::fs::read_to_string("/proc/self/maps").unwrap();
        for vendors in ["libcuda", "libamdhip", "libhsa", "libze_", "hmem_sim"] {
            assert!(!mapped.contains(vendors), "{vendors} is linked in:\n{mapped}");
        }
    });
}
