//! A driver's life in a process, the controls, and the script.

use std::process::Command;
use std::sync::OnceLock;

use crate::harness::*;

#[test]
fn cuda_needs_starting_and_each_thread_a_context() {
    passes_on(&["cuda"], &[], |gpu| {
        let allocate = move || status!(gpu, cuMemAlloc_v2([0usize].as_mut_ptr(), 8));
        assert_eq!(allocate(), 3);
        ok!(gpu, cuInit(0));
        assert_eq!(allocate(), 201);
        gpu.on(1);
        assert_eq!([allocate(), std::thread::spawn(allocate).join().unwrap()], [0, 201]);
        let active = [0, 1].map(|device| {
            let mut state = [0i32; 2];
            ok!(gpu, cuDevicePrimaryCtxGetState(device, &raw mut state[0], &raw mut state[1]));
            state[1]
        });
        assert_eq!(active, [0, 1]);
    });
}

#[test]
fn only_a_child_forked_before_the_start_can_start() {
    passes(|gpu| {
        // SAFETY: no other thread is at work, and the child leaves without unwinding.
        let start_in_child = || unsafe {
            let (child, mut ending) = (libc::fork(), 0);
            if child == 0 {
                libc::_exit(status!(gpu, cuInit | hipInit(0)));
            }
            libc::waitpid(child, &mut ending, 0);
            libc::WIFEXITED(ending).then(|| libc::WEXITSTATUS(ending))
        };
        assert_eq!(start_in_child(), Some(0));
        gpu.on(0);
        assert_eq!(start_in_child(), Some(3));
    });
}

#[test]
fn a_call_from_a_late_exit_handler_is_caught() {
    static GPU: OnceLock<Driver> = OnceLock::new();
    extern "C" fn at_exit() {
        GPU.wait().wait(0);
    }
    is_caught("after the driver's shutdown", |gpu| {
        // SAFETY: the handler is part of the executable.
        unsafe { libc::atexit(at_exit) };
        GPU.get_or_init(|| gpu.on(0));
    });
}

#[test]
fn a_gpu_keeps_its_identity_under_any_ordinal() {
    let settings = [("SIM_GPUS", "3"), ("CUDA_VISIBLE_DEVICES", "2,0,7,1")];
    passes_on(&VENDORS, &settings, |gpu| {
        assert_eq!(made!(gpu.on(0), cuDeviceGetCount | hipGetDeviceCount()), 2);
        let (mut uuid, mut address) = ([0u8; 16], [0u8; 13]);
        ok!(gpu, cuDeviceGetUuid_v2 | hipDeviceGetUuid(&raw mut uuid, 0));
        ok!(gpu, cuDeviceGetPCIBusId | hipDeviceGetPCIBusId(&raw mut address, 13, 0));
        let third =
            if gpu.is_cuda { (b"02", b"0000:28:00.0\0") } else { (b"0a", b"0000:60:00.0\0") };
        assert_eq!((&[uuid[0], uuid[1]], &address), third);
    });
}

#[test]
fn with_no_gpu_starting_fails() {
    passes_on(&VENDORS, &[("SIM_GPUS", "0")], |gpu| {
        assert_eq!(status!(gpu, cuInit | hipInit(0)), 100);
    });
}

#[test]
fn a_call_fails_on_demand() {
    passes_on(
        &VENDORS,
        &[("SIM_FAIL", "cuInit:2:999, hipInit:2:999,cuInit:5+:2,hipInit:5+:2")],
        |gpu| {
            let start = |()| status!(gpu, cuInit | hipInit(0));
            assert_eq!([(); 6].map(start), [0, 999, 0, 0, 2, 2]);
            let name = if gpu.is_cuda { c"cuInit" } else { c"hipInit" }.as_ptr();
            status!(gpu, sim_fail(name, 2, 1, 304));
            assert_eq!([(); 3].map(start), [0, 304, 0]);
            assert_eq!(status!(gpu, sim_calls(name)), 9);
        },
    );
}

#[test]
fn a_symbol_is_absent_on_demand() {
    passes_on(&VENDORS, &[("SIM_ABSENT", "cuMemMap,hipMemMap,malloc")], |gpu| {
        let prefix = if gpu.is_cuda { "cu" } else { "hip" };
        assert!(!gpu.has(&format!("{prefix}MemMap")) && gpu.has(&format!("{prefix}MemUnmap")));
        assert!(gpu.has("malloc"), "other libraries keep theirs");
    });
}

#[test]
fn the_script_sets_only_the_listed_vendors_and_passes_on_the_status() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../simulated-gpus");
    if !std::path::Path::new(script).exists() {
        return eprintln!("skipped: this executable is away from its source tree");
    }
    let library = hmem_simulators::library("rocm");
    let run = |vendors: &str| {
        let mut command = Command::new(script);
        command.env("SIM_LIBRARY_DIR", library.parent().unwrap()).env("SIM_VENDORS", vendors);
        command.env("HMEM_CUDA_LIBRARY", "real").current_dir("/");
        command.args(["sh", "-c", r#"echo "$HMEM_CUDA_LIBRARY $HMEM_ROCM_LIBRARY"; exit 7"#]);
        let output = command.output().unwrap();
        (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    assert_eq!(run(" ROCm, "), (Some(7), format!("real {}\n", library.display())));
    assert!(run("").1.contains("libhmem_sim_cuda.so"));
    let (status, complaint) = run("amd");
    assert!(status == Some(2) && complaint.contains("amd is not one of: cuda rocm"), "{complaint}");
}
