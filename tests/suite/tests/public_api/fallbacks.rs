//! Slower paths: named, warned of once, and refused in strict mode.

use hmem::{Allocator, Path, Place};
use hmem_suite::*;

#[test]
fn unexportable_memory_is_staged_with_one_warning_and_refused_in_strict_mode() {
    Job::with_gpus().pair(|link| {
        let mut kinds = pairs(&APPLICATION_GPUS, &[Allocator::Pool, Allocator::Managed]);
        kinds.push((Place::Cuda(0), Allocator::Vmm));
        for (place, allocator) in kinds {
            let (gpu, cause) = (Gpu::open(place), allocator.to_string());
            let arena = match allocator {
                Allocator::Vmm => gpu.alloc_chunks(LARGE + GUARDS, false),
                _ => gpu.alloc(LARGE + GUARDS, allocator),
            };
            // Unregistered VMM memory is staged in any case, so register it to learn the truth.
            let open = |strict| {
                let session = Session::open_with(link, Route::Shm, &[("HMEM_STRICT", strict)]);
                let region =
                    session.endpoint.register(std::slice::from_ref(&arena), hmem::Access::Read);
                (region.unwrap(), session)
            };

            let (_region, session) = &open("0");
            for operation in Operation::ALL.repeat(2) {
                let way = session.carry(operation, &arena, LARGE);
                way.assert_fell_to(Path::DeviceStaged);
                assert_mentions(&way.reason, &cause);
            }
            assert_warned_once(link, &cause);

            let (_region, session) = &open("1");
            for operation in Operation::ALL {
                assert_mentions(&session.refused(operation, &arena), &cause);
                session.verify(operation, place, place, LARGE);
            }
        }
    });
}

#[test]
fn strict_mode_allows_staging_that_is_no_fallback() {
    Job::with_gpus().env("HMEM_STRICT", "1").pair(|link| {
        Session::each(link, |session| {
            let (host, cuda) = (Place::Host, Place::Cuda(0));
            let ends = [(cuda, cuda), (cuda, Place::Rocm(0)), (host, cuda), (cuda, host)];
            for (operation, (from, to)) in pairs(&Operation::ALL, &ends) {
                session.verify(operation, from, to, LARGE);
            }
            let unregistered = Gpu::open(cuda).alloc(LARGE + GUARDS, Allocator::Plain);
            assert!(!session.carry(Operation::Send, &unregistered, LARGE).is_fallback);
        });
    });
}

#[test]
fn without_its_kernel_a_gpu_queues_copies_and_says_so() {
    if skipped_on_real_gpu("only a simulator can be told to refuse the kernel") {
        return;
    }
    let refusals = "cuModuleLoadData:1+:218,hipModuleLoadData:1+:218";
    Job::simulated().env("SIM_FAIL", refusals).pair(|link| {
        for (route, gpu) in pairs(&Route::PROVIDERS, &APPLICATION_GPUS) {
            let session = Session::open(link, route);
            session.verify(Operation::Write, gpu, gpu, LARGE);
            assert_eq!(take_warnings(), [""; 0], "one range needs no kernel");
            crate::ranges::random_lists(&session, (gpu, gpu, Allocator::Plain), 10);
            assert_warned_once(link, "kernel");
        }
    });
}
