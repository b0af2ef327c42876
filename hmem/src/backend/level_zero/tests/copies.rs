//! Allocating, pinning and queued copies.

use super::*;
use crate::backend::{Block, Direction};

#[test]
fn bytes_pass_between_gpus_whether_or_not_they_reach_each_other() {
    with_each(&[(VARIANT, ""), (VARIANT, "mixed"), ("SIM_PEER_ACCESS", "0")], |_| {
        for len in [1, 70_000, 3 * MIB + 1] {
            let bytes = noise(1, len);
            let places = [Place::Pinned, Place::LevelZero(0), GPU, GPU, Place::Pinned];
            let last = places.into_iter().fold(Buffer::from(bytes.clone()), |from, place| {
                let to = Buffer::alloc(len, place).unwrap();
                crate::start_copy(&to, &from, None).unwrap().wait().unwrap();
                to
            });
            assert!(last.to_vec().unwrap() == bytes);
        }
    });
}

#[test]
fn one_allocation_may_pass_the_usual_limit_and_not_the_gpu_s_memory() {
    with_each(&[("SIM_GPU_MEMORY_MIB", "64")], |_| {
        for allocator in [Allocator::Plain, Allocator::Managed, Allocator::Plain] {
            let large = Buffer::alloc_with(48 * MIB, GPU, allocator).unwrap();
            assert_holds_bytes(&large.slice(48 * MIB - 100..).unwrap());
            let too_large = Buffer::alloc_with(65 * MIB, GPU, allocator);
            assert_fails(too_large, ErrorKind::OutOfMemory, "ZE_RESULT_ERROR_UNSUPPORTED_SIZE");
        }
        assert_fails(device().allocate(1, Allocator::Pool), ErrorKind::Unsupported, "no pool");
    });
}

#[test]
fn pinned_memory_is_located_until_it_goes() {
    with_driver(|application| {
        let on_gpu = Buffer::alloc(MIB, GPU).unwrap();
        let (before, pinned) = (application.pinned_bytes(), Buffer::alloc(MIB, Place::Pinned));
        crate::copy(&on_gpu, pinned.as_ref().unwrap()).unwrap();
        assert_eq!(application.pinned_bytes(), before + MIB as u64);
        let last = pinned.as_ref().unwrap().as_ptr().wrapping_add(MIB - 1);
        assert_eq!(crate::locate(last).unwrap(), Place::Pinned);
        drop(pinned);
        assert_eq!(crate::locate(last).unwrap(), Place::Host);
        assert_eq!(application.pinned_bytes(), before);
    });
}

#[test]
fn threads_share_a_queue_and_use_events_again() {
    with_driver(|_| {
        let gpu = device();
        let queue = gpu.create_queue().unwrap();
        let work = |seed: u64| {
            let [to, from] = [(); 2].map(|()| Buffer::alloc(2000, GPU).unwrap());
            let (target, source) = (to.as_ptr() as usize, from.as_ptr() as usize);
            let block = |at| Block { to: target + at, from: source + at, len: 100 };
            let blocks: Vec<_> = (0..2000).step_by(100).map(block).collect();
            // Together they need more than one pool.
            let events: Vec<_> = (0..20).map(|_| gpu.create_event().unwrap()).collect();
            for (round, &event) in (0u64..).zip(events.iter().chain(&events)) {
                let bytes = noise(seed * 100 + round, 2000);
                from.copy_from_slice(&bytes).unwrap();
                // SAFETY: the blocks lie in the buffers, and we wait.
                unsafe { gpu.copy(queue, Direction::DeviceToDevice, &blocks, event) }.unwrap();
                while !gpu.is_done(event).unwrap() {}
                assert!(to.to_vec().unwrap() == bytes);
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|seed| drop(scope.spawn(move || work(seed)))));
    });
}

/// The simulator ends the process if memory is freed with work queued.
#[test]
fn a_failed_copy_leaves_nothing_running_and_its_event_usable() {
    with_each(&EVERY_VARIANT[..2], |application| {
        let gpu = device();
        let (queue, event) = (gpu.create_queue().unwrap(), gpu.create_event().unwrap());
        for (call, nth) in [
            (c"zeCommandListAppendMemoryCopy", 2),
            (c"zeCommandListAppendBarrier", 1),
            (c"zeEventHostReset", 1),
        ] {
            let memory = gpu.allocate(300, Allocator::Plain).unwrap();
            let from = memory.address();
            let blocks = [100, 200].map(|at| Block { to: from + at, from, len: 100 });
            // SAFETY: the blocks lie in the memory, and a copy that starts is waited for.
            let copy = || unsafe { gpu.copy(queue, Direction::DeviceToDevice, &blocks, event) };
            copy().unwrap();
            while !gpu.is_done(event).unwrap() {}
            application.fail(call, nth);
            let part =
                format!("{} failed with ZE_RESULT_ERROR_DEVICE_LOST", call.to_str().unwrap());
            assert_fails(copy(), ErrorKind::Driver, &part);
        }
    });
}
