//! Addresses, bounds, and what a kernel may reach.

use crate::harness::*;

#[test]
fn the_cpu_faults_on_device_memory() {
    dies(libc::SIGSEGV, "", |gpu| {
        peek(gpu.on(0).alloc(8));
    });
}

#[test]
fn a_freed_address_comes_back_at_once_with_a_new_identity() {
    passes(|gpu| {
        let identity =
            |address| made!(gpu, cuPointerGetAttribute | hipPointerGetAttribute(7, address));
        let (first, neighbour) = (gpu.on(0).alloc(MIB), gpu.alloc(MIB));
        assert_eq!(neighbour, first + MIB);
        let old_identity = identity(first);
        gpu.fill(first, 1, MIB);
        ok!(gpu, cuMemFree_v2 | hipFree(first));
        assert_eq!(gpu.alloc(MIB), first);
        assert_ne!(identity(first), old_identity);
        assert_eq!(gpu.read(first, 8), [0xcd; 8]);
    });
}

#[test]
fn freed_neighbours_join_up() {
    passes(|gpu| {
        let pieces = [(); 4].map(|()| gpu.on(0).alloc(MIB));
        for index in [0, 2, 1] {
            ok!(gpu, cuMemFree_v2 | hipFree(pieces[index]));
        }
        assert_eq!([gpu.alloc(3 * MIB), gpu.alloc(1)], [pieces[0], pieces[3] + MIB]);
    });
}

#[test]
fn freeing_host_memory_frees_no_device_address() {
    passes(|gpu| {
        // Leaves room for the driver's host pages above its device addresses.
        let hole = std::hint::black_box(vec![0u8; 64 * MIB]);
        let device = gpu.on(0).alloc(MIB);
        drop(hole);
        let (pinned, managed) =
            (gpu.pinned(MIB), made!(gpu, cuMemAllocManaged | hipMallocManaged(MIB, 1)));
        ok!(gpu, cuMemFreeHost | hipHostFree(pinned));
        ok!(gpu, cuMemFree_v2 | hipFree(managed));
        assert_eq!(gpu.alloc(MIB), device + MIB);
    });
}

#[test]
fn a_copy_past_the_end_is_refused_even_into_a_neighbour() {
    passes(|gpu| {
        let (first, _neighbour, host) = (gpu.on(0).alloc(MIB), gpu.alloc(MIB), gpu.pinned(16));
        let copy = |to, from, len| status!(gpu, cuMemcpy | hipMemcpy(to, from, len, 4));
        assert_eq!(copy(host, first + MIB - 16, 16), 0);
        assert_eq!(copy(host, first + MIB - 15, 16), 1);
        assert_eq!(copy(first, host, 17), 1);
    });
}

#[test]
fn memory_runs_out() {
    passes_on(&VENDORS, &[("SIM_GPU_MEMORY_MIB", "8")], |gpu| {
        let (all, mut more) = (gpu.on(0).alloc(8 * MIB), 0usize);
        assert_eq!(status!(gpu, cuMemAlloc_v2 | hipMalloc(&raw mut more, 1)), 2);
        assert_eq!(gpu.on(1).in_use(), 0);
        ok!(gpu, cuMemFree_v2 | hipFree(all));
        gpu.on(0).alloc(8 * MIB);
    });
}

#[test]
fn freeing_with_work_queued_is_caught() {
    is_caught("went with work queued", |gpu| {
        let memory = gpu.on(0).alloc(8);
        gpu.queue_fill(memory, 1, 8, gpu.stream());
        status!(gpu, cuMemFree_v2 | hipFree(memory));
    });
}

#[test]
fn unpinning_what_a_queued_kernel_will_read_is_caught() {
    is_caught("went with work queued", |gpu| {
        let host = [0u8; 64];
        ok!(gpu.on(0), cuMemHostRegister_v2 | hipHostRegister(host.as_ptr(), 64, 3));
        let alias =
            made!(gpu, cuMemHostGetDevicePointer_v2 | hipHostGetDevicePointer(host.as_ptr()));
        gpu.launch(&[[gpu.alloc(8), alias + 8, 8]], gpu.stream());
        status!(gpu, cuMemHostUnregister | hipHostUnregister(host.as_ptr()));
    });
}

#[test]
fn pool_memory_is_not_there_before_its_stream_is() {
    is_caught("before its allocation", |gpu| {
        let memory = made!(gpu, cuMemAllocAsync | hipMallocAsync(8, gpu.on(0).stream()));
        gpu.fill(memory, 1, 8);
    });
}

#[test]
fn the_kernel_copies_from_pinned_memory_and_from_a_peer_with_access() {
    passes(|gpu| {
        let theirs = gpu.on(1).alloc(8);
        gpu.fill(theirs, 5, 8);
        let peer = if gpu.is_cuda { made!(gpu, cuCtxGetCurrent()) } else { 1 };
        ok!(gpu.on(0), cuCtxEnablePeerAccess | hipDeviceEnablePeerAccess(peer, 0));
        let (ours, host) = (gpu.alloc(6), gpu.pinned(1));
        gpu.fill(ours, 0, 6);
        poke(host, 9);
        gpu.launch(&[[ours + 1, theirs + 3, 2], [ours + 4, host, 1]], 0);
        assert_eq!(gpu.read(ours, 6), [0, 5, 5, 0, 9, 0]);
    });
}

fn kernel_cannot_read(source: impl Fn(Driver) -> usize) {
    is_caught("cannot reach 8 bytes", |gpu| {
        let from = source(gpu.on(1));
        gpu.launch(&[[gpu.on(0).alloc(8), from, 8]], 0);
        gpu.wait(0);
    });
}

#[test]
fn a_kernel_cannot_read_unpinned_host_memory() {
    kernel_cannot_read(|_| vec![0u8; 8].leak().as_ptr() as usize);
}

#[test]
fn a_kernel_cannot_read_a_peer_without_access() {
    kernel_cannot_read(|gpu| gpu.alloc(8));
}

#[test]
fn a_kernel_cannot_read_past_the_end() {
    kernel_cannot_read(|gpu| gpu.on(0).alloc(7));
}
