//! Drivers that are older than ours, or lack something.

use std::ffi::{c_int, c_uint, c_void};
use std::sync::OnceLock;

use hmem_sys::cuda::*;

use super::*;

const SYMBOLS: usize = size_of::<Api>() / size_of::<usize>();

fn without(mut api: Api, symbol: usize) -> Api {
    // SAFETY: the table is nothing but optional function pointers, for which zero is `None`.
    unsafe { (&raw mut api).cast::<usize>().add(symbol).write(0) };
    api
}

fn changed(api: Api) -> &'static Cuda {
    Box::leak(Box::new(Cuda::new(api).unwrap()))
}

/// Tries each ability, and returns the refusals. Bytes must move whatever is refused.
fn refusals(cuda: &'static Cuda) -> Vec<crate::Error> {
    let gpu = cuda.open_gpu(0).unwrap();
    let (queue, event) = (gpu.create_queue().unwrap(), gpu.create_event().unwrap());
    let rig = Rig { staging: Pinned::new(&gpu, 100), gpu, queue, event };
    // SAFETY: a queue is a stream.
    let mut outcomes = vec![rig.gpu.load_kernel(), unsafe { rig.gpu.record(queue.0, event) }];
    rig.wait(event);
    for &allocator in &cuda.devices().unwrap()[0].allocators {
        let memory = rig.allocate(100, allocator);
        rig.write(memory.address(), &pattern(1, 100));
        assert_eq!(rig.read(memory.address(), 100), pattern(1, 100));
        assert_eq!(cuda.locate(memory.address()).unwrap().unwrap().ordinal, Some(0));
        if matches!(allocator, Allocator::Plain | Allocator::Vmm) {
            let segments = rig.gpu.segments(memory.address(), 100);
            // SAFETY: the segment is live.
            outcomes.push(segments.and_then(|all| unsafe { rig.gpu.export(all[0]) }).map(drop));
        }
    }
    outcomes.into_iter().filter_map(Result::err).collect()
}

#[test]
fn a_missing_symbol_is_named_and_turns_off_only_what_needs_it() {
    with_driver(|whole| {
        let api = whole.driver.api;
        for symbol in 0..SYMBOLS {
            let lacking = without(api, symbol);
            let Some(name) = lacking.missing().into_iter().find(|it| !api.missing().contains(it))
            else {
                continue;
            };
            let (errors, kind) = match Cuda::new(lacking) {
                Ok(cuda) => (refusals(Box::leak(Box::new(cuda))), ErrorKind::Unsupported),
                Err(error) => (vec![error], ErrorKind::Unavailable),
            };
            assert!(errors.len() <= 1, "{name}: {errors:?}");
            for error in errors {
                assert!(
                    error.kind() == kind && error.to_string().contains(name),
                    "{name}: {error}"
                );
            }
        }
    });
}

#[test]
fn a_driver_without_the_newer_pointer_attributes_serves() {
    static WHOLE: OnceLock<Api> = OnceLock::new();
    unsafe extern "C" fn as_in_11_0(
        count: c_uint,
        names: *mut CUpointer_attribute,
        values: *mut *mut c_void,
        address: CUdeviceptr,
    ) -> CUresult {
        // SAFETY: the arguments are those of the call that this stands in for.
        unsafe {
            let asked = std::slice::from_raw_parts(names, count as usize);
            if asked.iter().any(|&name| name >= CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE) {
                return CUDA_ERROR_INVALID_VALUE;
            }
            WHOLE.get().unwrap().cuPointerGetAttributes.unwrap()(count, names, values, address)
        }
    }
    with_driver(|whole| {
        let api = *WHOLE.get_or_init(|| whole.driver.api);
        let cuda = changed(Api { cuPointerGetAttributes: Some(as_in_11_0), ..api });
        assert!(refusals(cuda).is_empty());
        let rig = Rig::open(cuda, 0);
        let memory = rig.allocate(6 * MIB, Allocator::Vmm);
        assert_eq!(rig.gpu.segments(memory.address(), 6 * MIB).unwrap().len(), 3);
    });
}

#[test]
fn an_old_driver_and_one_with_no_device_say_so() {
    unsafe extern "C" fn version_10_2(version: *mut c_int) -> CUresult {
        // SAFETY: the caller gives room for one integer.
        unsafe { version.write(10_020) };
        CUDA_SUCCESS
    }
    extern "C" fn no_device(_flags: c_uint) -> CUresult {
        CUDA_ERROR_NO_DEVICE
    }
    with_driver(|whole| {
        let api = whole.driver.api;
        let old = Cuda::new(Api { cuDriverGetVersion: Some(version_10_2), ..api }).err().unwrap();
        assert!(old.to_string().contains("10.2 is too old"), "{old}");
        let empty = Cuda::new(Api { cuInit: Some(no_device), ..api }).unwrap();
        let error = empty.devices().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unavailable);
        assert!(
            ["no device", &empty.version()].iter().all(|part| error.to_string().contains(part))
        );
    });
}

#[test]
fn chunks_without_a_shareable_handle_are_refused_with_the_reason() {
    extern "C" fn only_vmm(value: *mut c_int, name: CUdevice_attribute, _: CUdevice) -> CUresult {
        // SAFETY: the caller gives room for one integer.
        unsafe {
            value.write((name == CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED).into())
        };
        CUDA_SUCCESS
    }
    with_driver(|whole| {
        let rig =
            Rig::open(changed(Api { cuDeviceGetAttribute: Some(only_vmm), ..whole.driver.api }), 0);
        let memory = rig.allocate(MIB, Allocator::Vmm);
        let error = rig.gpu.segments(memory.address(), MIB).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.to_string().contains("POSIX_FILE_DESCRIPTOR"), "{error}");
        assert_eq!(kind_of(rig.gpu.allocate(1, Allocator::Pool)), Some(ErrorKind::Unsupported));
    });
}

#[test]
fn a_failed_copy_leaves_nothing_running() {
    extern "C" fn refuse(_: CUevent, _: CUstream) -> CUresult {
        CUDA_ERROR_INVALID_HANDLE
    }
    with_driver(|whole| {
        let failing =
            Rig::open(changed(Api { cuEventRecord: Some(refuse), ..whole.driver.api }), 0);
        let (rig, bytes) = (Rig::open(whole, 0), pattern(1, 8 * MIB));
        let memory = rig.allocate(bytes.len(), Allocator::Plain);
        rig.write(memory.address(), &bytes);
        let Rig { gpu, queue, event, staging } = &failing;
        let blocks = [Block { to: staging.host, from: memory.address(), len: bytes.len() }];
        // SAFETY: the ranges are live to the end of the test.
        let outcome = unsafe { gpu.copy(*queue, Direction::DeviceToHost, &blocks, *event) };
        assert_eq!(kind_of(outcome), Some(ErrorKind::Driver));
        assert!(staging.load(bytes.len()) == bytes);
    });
}
