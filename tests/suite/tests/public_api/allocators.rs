//! Memory from every allocator, hmem's and the application's own.

use hmem::{Allocator, Buffer, Path, Place};
use hmem_suite::*;

const LEN: usize = 3 * MIB + 5;
const ARENA: usize = LEN + GUARDS;

fn is_exportable(allocator: Allocator) -> bool {
    matches!(allocator, Allocator::Plain | Allocator::Vmm)
}

/// Locates, copies, sends, reads and writes `arena`, which both sides made alike.
fn exercise(session: &Session, arena: &Buffer, place: Place, made_by: Allocator, by_hmem: bool) {
    case((place, made_by, by_hmem));
    assert_eq!((arena.place(), arena.allocator()), (place, made_by));
    assert_eq!(hmem::locate(arena.as_ptr().wrapping_add(LEN)).unwrap(), place);
    let (bytes, copy) = (session.fresh_bytes(ARENA), blank(ARENA, place));
    hmem::copy(arena, &holding(&bytes, place)).unwrap();
    hmem::copy(&copy, arena).unwrap();
    assert_holds(&copy, &bytes);

    let usual = session.route.bulk_path(place, place);
    for operation in Operation::ALL {
        session.carry(operation, arena, 100);
        let way = session.carry(operation, arena, LEN);
        if usual == Path::Ipc && operation == Operation::Send && !by_hmem {
            // Unregistered memory is staged whatever made it, so nothing is lost.
            way.assert_took(Path::DeviceStaged);
        } else if usual == Path::Ipc && !is_exportable(made_by) {
            way.assert_fell_to(Path::DeviceStaged);
            assert_mentions(&way.reason, &made_by.to_string());
        } else if made_by == Allocator::Shared && session.route == Route::Shm {
            way.assert_took(Path::Ipc);
        } else {
            way.assert_took(usual);
        }
    }
    let warnings = take_warnings();
    assert!(warnings.is_empty() || usual == Path::Ipc && !is_exportable(made_by), "{warnings:?}");
}

#[test]
fn memory_from_each_of_hmems_allocators_goes_everywhere() {
    Job::with_gpus().pair(|link| {
        let mut kinds = pairs(&[Place::Host], &[Allocator::Plain, Allocator::Shared]);
        first_gpus().into_iter().for_each(|gpu| kinds.extend(pairs(&[gpu], &allocators(gpu))));
        assert!(kinds.contains(&(Place::Cuda(0), Allocator::Vmm)), "{kinds:?}");
        Session::each(link, |session| {
            for &(place, allocator) in &kinds {
                let arena = Buffer::alloc_with(ARENA, place, allocator).unwrap();
                exercise(session, &arena, place, allocator, true);
            }
        });
    });
}

#[test]
fn memory_from_each_of_the_applications_allocators_goes_everywhere() {
    Job::with_gpus().pair(|link| {
        Session::each(link, |session| {
            exercise(session, &Buffer::from(vec![0; ARENA]), Place::Host, Allocator::Plain, false);
            for gpu in APPLICATION_GPUS.map(Gpu::open) {
                exercise(session, &gpu.alloc_pinned(ARENA), Place::Pinned, Allocator::Plain, false);
                for allocator in allocators(gpu.place) {
                    let arena = gpu.alloc(ARENA, allocator);
                    exercise(session, &arena, gpu.place, allocator, false);
                    // hmem and the driver agree on what is there.
                    assert_holds(&arena, &gpu.stream().read(&arena));
                }
            }
        });
    });
}

#[test]
fn the_applications_memory_is_mapped_for_a_send_only_while_it_is_registered() {
    Job::with_gpus().pair(|link| {
        let session = Session::open(link, Route::Shm);
        for gpu in APPLICATION_GPUS.map(Gpu::open) {
            let arena = [gpu.alloc(ARENA, Allocator::Plain)];
            let region = session.endpoint.register(&arena, hmem::Access::Read).unwrap();
            session.carry(Operation::Send, &arena[0], LEN).assert_took(Path::Ipc);
            region.close().unwrap();
            session.carry(Operation::Send, &arena[0], LEN).assert_took(Path::DeviceStaged);
        }
    });
}

#[test]
fn a_range_from_the_middle_of_one_vmm_chunk_into_a_third_is_read_and_exported_whole() {
    Job::with_gpus().pair(|link| {
        let range = Gpu::CHUNK + Gpu::CHUNK / 2 + 3..3 * Gpu::CHUNK + 1001;
        Session::each(link, |session| {
            for gpu in APPLICATION_GPUS.map(Gpu::open) {
                let mut model = vec![BLANK; 4 * Gpu::CHUNK];
                let (stream, whole) = (gpu.stream(), gpu.alloc(model.len(), Allocator::Vmm));
                let mine = whole.slice(range.clone()).unwrap();
                for operation in Operation::ONE_SIDED {
                    case((gpu.place, operation));
                    let before = model.clone();
                    model[range.clone()].copy_from_slice(&session.fresh_bytes(range.len()));
                    stream.write(&whole, link.pick(&model, &before));
                    let way = session.transfer(operation, &mine);
                    way.assert_took(session.route.bulk_path(gpu.place, gpu.place));
                    assert_same(&stream.read(&whole), &model);
                }
                let theirs = Buffer::open(&link.swap(mine.export().unwrap())).unwrap();
                assert_holds(&theirs, &model[range.clone()]);
                drop(theirs);
                link.meet();
            }
        });
    });
}

#[test]
fn managed_memory_arrives_intact_whoever_touched_it_last() {
    Job::with_gpus().pair(|link| {
        Session::each(link, |session| {
            for gpu in APPLICATION_GPUS.map(Gpu::open) {
                let (stream, mine) = (gpu.stream(), gpu.alloc(LARGE, Allocator::Managed));
                let on_gpu = gpu.alloc(LARGE, Allocator::Plain);
                let touches = pairs(&[false, true], &[false, true]);
                for (operation, (from, to)) in pairs(&Operation::ALL, &touches) {
                    case((gpu.place, operation, from, to));
                    let (bytes, blank) = (session.fresh_bytes(LARGE), vec![BLANK; LARGE]);
                    let start = link.pick(&bytes, &blank);
                    let by_host = link.pick(from, to);
                    if by_host {
                        // SAFETY: the host may touch managed memory, and nothing else is.
                        unsafe { mine.as_ptr().copy_from(start.as_ptr(), LARGE) };
                    } else {
                        stream.write(&on_gpu, start);
                        stream.queue_copy(&mine, &on_gpu);
                        stream.synchronize();
                    }
                    session.transfer(operation, &mine);
                    // SAFETY: as above.
                    assert_same(
                        unsafe { std::slice::from_raw_parts(mine.as_ptr(), LARGE) },
                        &bytes,
                    );
                }
            }
        });
        take_warnings().iter().for_each(|warning| assert_mentions(warning, "managed"));
    });
}
