//! Buffers, and copies within a process.

use hmem::{Buffer, ErrorKind, Place};
use hmem_suite::*;

fn verify_copy(to: &Buffer, from: &Buffer, len: usize, seed: usize) {
    case((from.place(), to.place(), len, seed));
    let bytes = pattern(seed as u64, len);
    let source = Guarded::holding(from, &bytes, seed % 3);
    // Room to spare in the target, which must stay blank.
    let target = Guarded::blank(to, len + seed % 2, seed % 5);
    if seed % 7 < 4 {
        hmem::copy(&target.inside, &source.inside).unwrap();
    } else {
        hmem::start_copy(&target.inside, &source.inside, None).unwrap().wait().unwrap();
    }
    target.assert_holds(&bytes);
    source.assert_holds(&bytes);
}

#[test]
fn copies_work_between_every_pair_of_places() {
    Job::with_gpus().solo(|| {
        let sizes = [0, 1, 8, 1021, 16 * KIB, 64 * KIB + 1, LARGE, MIB, 4 * MIB + 4099];
        let arena = |len: usize, place| Buffer::alloc(len + GUARDS + 1, place).unwrap();
        let mut seeds = 0..;
        for (from, to) in pairs(&places(), &places()) {
            let (from, to) = (arena(5 * MIB, from), arena(5 * MIB, to));
            sizes.iter().for_each(|&len| verify_copy(&to, &from, len, seeds.next().unwrap()));
        }

        let (host, cuda, len) = (Place::Host, Place::Cuda(0), 65 * MIB + 1);
        for (from, to) in [(host, host), (host, cuda), (cuda, host), (cuda, Place::Rocm(0))] {
            verify_copy(&arena(len, to), &arena(len, from), len, seeds.next().unwrap());
        }
    });
}

#[test]
fn buffers_know_their_place_and_refuse_what_does_not_fit() {
    Job::with_gpus().solo(|| {
        // GPUs first, since only a driver in use knows pinned memory from the heap.
        for place in places().into_iter().rev() {
            case(place);
            let bytes = pattern(1, 1000);
            let buffer = holding(&bytes, place);
            assert_eq!((buffer.len(), buffer.place()), (1000, place));
            for offset in [0, 500, 999] {
                assert_eq!(hmem::locate(buffer.as_ptr().wrapping_add(offset)).unwrap(), place);
            }
            assert!(Buffer::alloc(0, place).unwrap().is_empty());
            assert!(Buffer::alloc(usize::MAX, place).is_err());
            failure(Buffer::alloc(1 << 50, place), ErrorKind::OutOfMemory);

            for (start, end) in [(0, 1001), (1001, 1001), (6, 5), (1, usize::MAX)] {
                failure(buffer.slice(start..end), ErrorKind::Invalid);
            }
            failure(buffer.slice(..=usize::MAX), ErrorKind::Invalid);
            assert!(buffer.copy_from_slice(&[0; 1001]).is_err());
            assert!(buffer.copy_to_slice(&mut [0; 999]).is_err());
            let refusal = hmem::copy(&buffer, &blank(1001, place)).unwrap_err().to_string();
            assert_mentions(&refusal, "1001");
            assert_holds(&buffer, &bytes);

            let tail = buffer.slice(100..).unwrap().slice(23..).unwrap();
            drop(buffer);
            assert_holds(&tail, &bytes[123..]);
        }
        let Err(absent) = Buffer::alloc(1, Place::Cuda(99)) else { panic!("there is a GPU 99") };
        assert_mentions(&absent.to_string(), "cuda:99");
    });
}
