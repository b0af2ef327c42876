//! What the application must not notice, and forks.

use std::ptr;

use hmem_sys::cuda::*;

use super::*;
use crate::backend::cuda::driver::call;

fn current_context(cuda: &Cuda) -> usize {
    let mut context = ptr::null_mut();
    // SAFETY: it writes one handle.
    assert!(unsafe { call!(&cuda.driver, cuCtxGetCurrent(&mut context)) }.is_ok());
    context as usize
}

fn has_context(cuda: &Cuda, device: CUdevice) -> bool {
    let mut active = 0;
    // SAFETY: it writes two integers.
    let asked =
        unsafe { call!(&cuda.driver, cuDevicePrimaryCtxGetState(device, &mut 0, &mut active)) };
    assert!(asked.is_ok());
    active != 0
}

/// Opens a GPU and makes most kinds of call on it.
fn use_gpu(cuda: &'static Cuda, ordinal: u32) {
    let rig = Rig::open(cuda, ordinal);
    rig.gpu.load_kernel().unwrap();
    for &allocator in &cuda.devices().unwrap()[ordinal as usize].allocators {
        let memory = rig.allocate(MIB, allocator);
        rig.write(memory.address(), &pattern(1, 100));
        assert_eq!(rig.read(memory.address(), 100), pattern(1, 100));
        if let Ok(segments) = rig.gpu.segments(memory.address(), MIB) {
            // SAFETY: the segment is live.
            unsafe { rig.gpu.export(segments[0]) }.unwrap();
        }
    }
}

fn in_forked_child(test: impl FnOnce()) {
    // SAFETY: this process runs one test, and the child leaves without running exit handlers.
    unsafe {
        let (child, mut status) = (libc::fork(), -1);
        if child == 0 {
            libc::_exit(
                std::panic::catch_unwind(std::panic::AssertUnwindSafe(test)).is_err().into(),
            );
        }
        libc::waitpid(child, &mut status, 0);
        assert_eq!(status, 0);
    }
}

fn assert_blames_the_fork<T>(outcome: Result<T>) {
    let error = outcome.err().unwrap();
    assert!(
        error.kind() == ErrorKind::Unavailable && error.to_string().contains("fork"),
        "{error}"
    );
}

#[test]
fn only_the_opened_gpu_gets_a_context_and_no_thread_keeps_it() {
    with_driver(|cuda| {
        let last = cuda.devices().unwrap().len() as CUdevice - 1;
        assert!((0..=last).all(|device| !has_context(cuda, device)));
        use_gpu(cuda, last as u32);
        assert!((0..=last).all(|device| has_context(cuda, device) == (device == last)));
        assert_eq!(current_context(cuda), 0);

        let memory = Rig::open(cuda, 0).allocate(1, Allocator::Plain);
        let dropper = std::thread::spawn(move || (drop(memory), current_context(cuda)).1);
        assert_eq!(dropper.join().unwrap(), 0);
    });
}

#[test]
fn memory_from_before_hmem_is_located_and_the_callers_context_stays() {
    with_driver(|cuda| {
        let (driver, mut context, mut address) = (&cuda.driver, ptr::null_mut(), 0);
        // SAFETY: an application's usual first calls.
        unsafe {
            assert!(call!(driver, cuInit(0)).is_ok());
            assert!(call!(driver, cuDevicePrimaryCtxRetain(&mut context, 0)).is_ok());
            assert!(call!(driver, cuCtxPushCurrent_v2(context)).is_ok());
            assert!(call!(driver, cuMemAlloc_v2(&mut address, MIB)).is_ok());
        }
        let found = cuda.locate(address as usize + MIB - 1).unwrap().unwrap();
        assert_eq!((found.base, found.len, found.kernel_reaches), (address as usize, MIB, true));
        use_gpu(cuda, cuda.devices().unwrap().len() as u32 - 1);
        assert_eq!(current_context(cuda), context as usize);
    });
}

#[test]
fn a_graph_capture_stays_valid_and_its_stream_is_refused() {
    with_driver(|cuda| {
        type Begin = unsafe extern "C" fn(usize, CUstreamCaptureMode) -> CUresult;
        type End = unsafe extern "C" fn(usize, *mut usize) -> CUresult;
        let (rig, library) = (Rig::open(cuda, 0), library());
        let _entered = rig.gpu.context.enter().unwrap();
        // SAFETY: the symbols have these prototypes, and a queue is a stream.
        unsafe {
            let begin = library.get::<Begin>(b"cuStreamBeginCapture_v2").unwrap();
            let end = library.get::<End>(b"cuStreamEndCapture").unwrap();
            let mut mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
            assert!(call!(&cuda.driver, cuThreadExchangeStreamCaptureMode(&mut mode)).is_ok());
            assert_eq!(begin(rig.queue.0, CU_STREAM_CAPTURE_MODE_GLOBAL), CUDA_SUCCESS);
            use_gpu(cuda, 0);
            std::thread::spawn(move || use_gpu(cuda, 0)).join().unwrap();
            assert_eq!(kind_of(rig.gpu.record(rig.queue.0, rig.event)), Some(ErrorKind::Invalid));
            assert_eq!(end(rig.queue.0, &mut 0), CUDA_SUCCESS);
            assert!(call!(&cuda.driver, cuThreadExchangeStreamCaptureMode(&mut mode)).is_ok());
            assert_eq!(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
        }
    });
}

#[test]
fn locating_starts_no_driver_so_a_forked_child_can_use_the_gpu() {
    with_driver(|cuda| {
        assert_eq!(cuda.locate(ptr::from_ref(cuda) as usize).unwrap(), None);
        in_forked_child(|| use_gpu(cuda, 0));
    });
}

#[test]
fn a_child_forked_after_gpu_work_gets_an_error_and_harms_nothing() {
    with_driver(|cuda| {
        let rig = Rig::open(cuda, 0);
        let mut memory = Some(rig.allocate(MIB, Allocator::Plain));
        let address = memory.as_ref().unwrap().address();
        rig.write(address, &pattern(1, MIB));
        in_forked_child(|| {
            assert_blames_the_fork(cuda.devices());
            assert_blames_the_fork(cuda.locate(address));
            assert_blames_the_fork(rig.gpu.allocate(1, Allocator::Plain));
            assert_blames_the_fork(rig.gpu.is_done(rig.event));
            assert_eq!(cuda.locate(ptr::from_ref(cuda) as usize).unwrap(), None);
            memory.take();
        });
        assert!(rig.read(address, MIB) == pattern(1, MIB));
    });
}

#[test]
fn a_fork_is_blamed_when_the_application_started_the_driver() {
    with_driver(|application| {
        let memory = Rig::open(application, 0).allocate(MIB, Allocator::Plain);
        let cuda = Cuda::new(application.driver.api).unwrap();
        in_forked_child(|| {
            assert_blames_the_fork(cuda.devices());
            assert_eq!(cuda.locate(ptr::from_ref(&cuda) as usize).unwrap(), None);
            // Only the real driver leaves its device files behind as evidence.
            if Path::new("/dev/nvidia-uvm").exists() {
                assert_blames_the_fork(cuda.locate(memory.address()));
            }
        });
    });
}

#[test]
fn memory_of_the_applications_own_context_is_not_given_to_the_kernel() {
    with_driver(|cuda| {
        type Create = unsafe extern "C" fn(*mut CUcontext, u32, CUdevice) -> CUresult;
        let (library, mut address) = (library(), 0);
        cuda.devices().unwrap();
        // SAFETY: the symbol has this prototype, and each call writes one value.
        unsafe {
            let create = library.get::<Create>(b"cuCtxCreate_v2").unwrap();
            assert_eq!(create(&mut ptr::null_mut(), 0, 0), CUDA_SUCCESS);
            assert!(call!(&cuda.driver, cuMemAlloc_v2(&mut address, MIB)).is_ok());
        }
        let (theirs, address) = (current_context(cuda), address as usize);
        assert!(!cuda.locate(address).unwrap().unwrap().kernel_reaches && !has_context(cuda, 0));
        let rig = Rig::open(cuda, 0);
        rig.write(address, &pattern(1, MIB));
        assert!(rig.read(address, MIB) == pattern(1, MIB));
        assert_eq!(current_context(cuda), theirs);
    });
}
