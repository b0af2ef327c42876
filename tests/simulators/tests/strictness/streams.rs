//! When queued work runs, and what spoils a capture.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::harness::*;

#[test]
fn work_runs_at_the_second_query_and_reads_its_source_then() {
    passes(|gpu| {
        let (host, other, device) = (gpu.on(0).pinned(1), gpu.pinned(1), gpu.alloc(1));
        let stream = gpu.stream();
        poke(host, 1);
        poke(other, 1);
        gpu.queue_fill(other, 2, 1, gpu.stream());
        ok!(gpu, cuMemcpyHtoDAsync_v2 | hipMemcpyHtoDAsync(device, host, 1, stream));
        let event = gpu.recorded(stream);
        gpu.queue_fill(device, 4, 1, stream);
        assert_eq!(gpu.query(event), NOT_READY);
        poke(host, 3);
        assert_eq!(gpu.query(event), 0);
        assert_eq!(gpu.read(device, 1), [3], "work after the event has not run");
        assert_eq!(peek(other), 1, "nor has another stream's");
        ok!(gpu, cuCtxSynchronize | hipDeviceSynchronize());
        assert_eq!((gpu.read(device, 1)[0], peek(other)), (4, 2));
    });
}

#[test]
fn the_default_stream_takes_turns_with_blocking_streams() {
    passes(|gpu| {
        let host = gpu.on(0).pinned(2);
        let blocking = made!(gpu, cuStreamCreate | hipStreamCreateWithFlags(0));
        gpu.queue_fill(host, 1, 1, 0);
        gpu.wait(gpu.stream());
        assert_ne!(peek(host), 1);
        ok!(gpu, cuEventSynchronize | hipEventSynchronize(gpu.recorded(blocking)));
        gpu.queue_fill(host + 1, 2, 1, blocking);
        assert_eq!(peek(host), 1);
        gpu.wait(0);
        assert_eq!(peek(host + 1), 2);
    });
}

#[test]
fn a_blocking_cuda_upload_returns_before_its_bytes_arrive() {
    passes_on(&["cuda"], &[], |gpu| {
        let (device, host, stream) = (gpu.on(0).alloc(1), gpu.pinned(1), gpu.stream());
        ok!(gpu, cuMemcpyHtoD_v2(device, [7u8].as_ptr(), 1));
        ok!(gpu, cuMemcpyDtoHAsync_v2(host, device, 1, stream));
        gpu.wait(stream);
        assert_ne!(peek(host), 7);
        assert_eq!(gpu.read(device, 1), [7]);
    });
}

#[test]
fn a_word_holds_back_one_stream_and_those_that_wait_for_it() {
    passes(|gpu| {
        let (word, held, follower) = (gpu.on(0).pinned(4), gpu.stream(), gpu.stream());
        gpu.fill(word, 0, 4);
        ok!(gpu, cuStreamWaitValue32_v2 | hipStreamWaitValue32(held, word, 1, 0, u32::MAX));
        ok!(gpu, cuStreamWaitEvent | hipStreamWaitEvent(follower, gpu.recorded(held), 0));
        let event = gpu.recorded(follower);
        assert_eq!([gpu.query(event), gpu.query(event)], [NOT_READY; 2]);
        gpu.fill(word, 1, 4);
        assert_eq!(gpu.query(event), 0);
    });
}

#[test]
fn a_host_function_holds_back_its_stream_and_any_free() {
    static RELEASED: AtomicBool = AtomicBool::new(false);
    extern "C" fn hold(_: usize) {
        while !RELEASED.load(SeqCst) {
            std::thread::yield_now();
        }
    }
    passes(|gpu| {
        let (memory, stream) = (gpu.on(0).alloc(8), gpu.stream());
        ok!(gpu, cuLaunchHostFunc | hipLaunchHostFunc(stream, hold as *const (), 0));
        let event = gpu.recorded(stream);
        let freeing = std::thread::spawn(move || {
            ok!(gpu.on(0), cuMemFree_v2 | hipFree(memory));
            RELEASED.load(SeqCst)
        });
        std::thread::sleep(std::time::Duration::from_millis(50));
        assert_eq!([gpu.query(event), gpu.query(event)], [NOT_READY; 2]);
        RELEASED.store(true, SeqCst);
        assert!(freeing.join().unwrap(), "the free waited");
        assert_eq!(gpu.query(event), 0);
    });
}

#[test]
fn a_global_capture_is_spoilt_by_another_threads_allocation_unless_that_is_relaxed() {
    passes(|gpu| {
        let (host, stream) = (gpu.on(0).pinned(1), gpu.stream());
        let mut graph = 0usize;
        for (mut mode, allocation, ending) in [(0u32, 900, 901), (2, 0, 0)] {
            ok!(gpu, cuStreamBeginCapture_v2 | hipStreamBeginCapture(stream, 0));
            gpu.queue_fill(host, 7, 1, stream);
            let other = std::thread::spawn(move || {
                let (gpu, mode, mut address) = (gpu.on(0), &raw mut mode, 0usize);
                ok!(
                    gpu,
                    cuThreadExchangeStreamCaptureMode | hipThreadExchangeStreamCaptureMode(mode)
                );
                status!(gpu, cuMemAlloc_v2 | hipMalloc(&raw mut address, 8))
            });
            assert_eq!(other.join().unwrap(), allocation);
            let ended =
                status!(gpu, cuStreamEndCapture | hipStreamEndCapture(stream, &raw mut graph));
            assert_eq!(ended, ending);
        }
        gpu.wait(stream);
        assert_ne!(peek(host), 7, "captured work does not run");
        let instance =
            made!(gpu, cuGraphInstantiateWithFlags | hipGraphInstantiateWithFlags(graph));
        ok!(gpu, cuGraphLaunch | hipGraphLaunch(instance, stream));
        gpu.wait(stream);
        assert_eq!(peek(host), 7);
    });
}

#[test]
fn the_default_stream_spoils_a_blocking_streams_capture_but_asking_does_not() {
    passes(|gpu| {
        let (memory, mut state) = (gpu.on(0).alloc(1), 0u32);
        let stream = made!(gpu, cuStreamCreate | hipStreamCreateWithFlags(0));
        ok!(gpu, cuStreamBeginCapture_v2 | hipStreamBeginCapture(stream, 2));
        let mut ask = |on| {
            (status!(gpu, cuStreamIsCapturing | hipStreamIsCapturing(on, &raw mut state)), state)
        };
        assert_eq!([ask(0), ask(stream)], [(906, 0), (0, 1)]);
        assert_eq!(status!(gpu, cuMemsetD8Async | hipMemsetAsync(memory, 0, 1, 0)), 906);
        assert_eq!(ask(stream), (0, 2));
    });
}
