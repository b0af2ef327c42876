//! Processes that are shown different GPUs, or the same ones under different numbers.

use hmem::{Buffer, Path, Place};
use hmem_suite::*;

const NEEDS_MORE: &str = "it needs several GPUs";

fn shown(lists: [&'static str; 2]) -> Job {
    Job::simulated().env("SIM_GPUS", "3").prepare(move |command, rank, _| {
        command.env("CUDA_VISIBLE_DEVICES", lists[rank]).env("HIP_VISIBLE_DEVICES", lists[rank]);
    })
}

#[test]
fn reversed_device_numbers_still_map_the_right_gpu() {
    if skipped_on_real_gpu(NEEDS_MORE) {
        return;
    }
    shown(["0,1", "1,0"]).pair(|link| {
        let session = Session::open(link, Route::Shm);
        for vendor in [Place::Cuda, Place::Rocm] {
            for (operation, (from, to)) in pairs(&Operation::ALL, &pairs(&[0, 1], &[0, 1])) {
                session.verify(operation, vendor(from), vendor(to), LARGE);
            }
            let mine = holding(&pattern(1, LARGE), vendor(0));
            let theirs = Buffer::open(&link.swap(mine.export().unwrap())).unwrap();
            assert_eq!(theirs.place(), vendor(1));
            assert_holds(&theirs, &pattern(1, LARGE));
            link.meet();
        }
    });
}

#[test]
fn data_arrives_between_processes_that_share_no_gpu() {
    if skipped_on_real_gpu(NEEDS_MORE) {
        return;
    }
    shown(["0", "1"]).pair(|link| {
        let session = Session::open(link, Route::Shm);
        for (place, operation) in pairs(&APPLICATION_GPUS, &Operation::ALL) {
            let own = Gpu::open(place).alloc(MIB, hmem::Allocator::Plain);
            for arena in [own, blank(MIB, place)] {
                let way = session.carry(operation, &arena, LARGE);
                // Staging through the host is allowed, but not in silence.
                assert!(way.path != Path::HostStaged || way.is_fallback, "{way:?}");
            }
        }
        take_warnings();
    });
}

#[test]
fn a_process_shown_only_the_third_gpu_reports_that_gpu() {
    if skipped_on_real_gpu(NEEDS_MORE) {
        return;
    }
    shown(["0,1,2", "2"]).pair(|link| {
        for vendor in [Place::Cuda, Place::Rocm] {
            let identity =
                |ordinal| ["uuid", "pci_address"].map(|it| device(vendor(ordinal))[it].take());
            let third = identity(link.pick(2, 0));
            assert_eq!(link.swap(third.clone()), third);
            if link.is_first() {
                assert!(identity(0).iter().zip(&third).all(|(first, third)| first != third));
            }
        }
    });
}
