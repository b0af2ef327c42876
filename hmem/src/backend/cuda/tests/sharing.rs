//! Export to a second process, and dma-buf.

use std::os::fd::{FromRawFd, IntoRawFd, OwnedFd, RawFd};

use base64::prelude::*;
use rustix::io::{FdFlags, fcntl_getfd, fcntl_setfd};

use super::*;
use crate::backend::SegmentHandle;

/// A range that starts in one VMM chunk and ends in a third.
const WHOLE: usize = 7 * MIB;
const START: usize = 3 * MIB + 5;
const LEN: usize = 3 * MIB + 1;

/// Handles with inherited descriptors, and where the range starts in them.
type Parcel = (Vec<(usize, Vec<u8>, Option<RawFd>)>, usize);

fn importer(rig: &Rig, (parts, offset): Parcel) {
    let import = |len, change: fn(&mut Vec<SegmentHandle>)| {
        let handles = parts.iter().cloned().map(|(len, bytes, number)| {
            // SAFETY: the parent left this descriptor open, and the copy is ours.
            let descriptor = number.map(|it| unsafe { OwnedFd::from_raw_fd(libc::dup(it)) });
            SegmentHandle { len, bytes, descriptor }
        });
        let mut handles = handles.collect();
        change(&mut handles);
        rig.gpu.import(len, &mut handles.into_iter().map(Ok))
    };
    let len = parts.iter().map(|part| part.0).sum();
    let changes: [fn(&mut Vec<SegmentHandle>); 4] = [
        |handles| drop(handles.pop()),
        |handles| handles[0].bytes.clear(),
        |handles| handles[0].bytes.push(0),
        |handles| handles.last_mut().unwrap().len += 2 * MIB,
    ];
    for change in changes {
        assert_eq!(kind_of(import(len, change)), Some(ErrorKind::Invalid));
    }
    assert!(import(len + 2 * MIB, |handles| handles[0].len += 2 * MIB).is_err());

    // One mapping outlives the closing of another.
    let (first, second) = (import(len, |_| ()).unwrap(), import(len, |_| ()).unwrap());
    drop(first);
    assert!(rig.read(second.address() + offset, LEN) == pattern(1, WHOLE)[START..][..LEN]);
    rig.write(second.address() + offset, &pattern(2, LEN));
}

fn share(cuda: &'static Cuda, allocator: Allocator, segment_count: usize) {
    let rig = Rig::open(cuda, 0);
    if let Some(parcel) = std::env::var(ROLE).unwrap().strip_prefix("import ") {
        return importer(
            &rig,
            postcard::from_bytes(&BASE64_STANDARD.decode(parcel).unwrap()).unwrap(),
        );
    }
    let (memory, mut model) = (rig.allocate(WHOLE, allocator), pattern(1, WHOLE));
    rig.write(memory.address(), &model);
    let segments = rig.gpu.segments(memory.address() + START, LEN).unwrap();
    assert_eq!(segments.len(), segment_count, "{segments:?}");
    let parts = segments.iter().map(|&segment| {
        // SAFETY: the segment is live.
        let SegmentHandle { len, bytes, descriptor } = unsafe { rig.gpu.export(segment) }.unwrap();
        if let Some(descriptor) = &descriptor {
            assert_eq!(fcntl_getfd(descriptor).unwrap(), FdFlags::CLOEXEC);
            fcntl_setfd(descriptor, FdFlags::empty()).unwrap();
        }
        (len, bytes, descriptor.map(OwnedFd::into_raw_fd))
    });
    let parcel: Parcel = (parts.collect(), memory.address() + START - segments[0].base);
    let parcel = BASE64_STANDARD.encode(postcard::to_stdvec(&parcel).unwrap());
    run_again(format!("import {parcel}").as_ref(), &[]);
    model[START..][..LEN].copy_from_slice(&pattern(2, LEN));
    assert!(rig.read(memory.address(), WHOLE) == model);
}

#[test]
fn another_process_maps_plain_memory() {
    with_driver(|cuda| share(cuda, Allocator::Plain, 1));
}

#[test]
fn another_process_maps_a_range_over_three_chunks() {
    with_driver(|cuda| share(cuda, Allocator::Vmm, 3));
}

#[test]
fn what_cannot_be_exported_is_refused_by_name() {
    with_driver(|cuda| {
        let rig = Rig::open(cuda, 0);
        let served = &cuda.devices().unwrap()[0].allocators;
        for &allocator in
            served.iter().filter(|it| [Allocator::Pool, Allocator::Managed].contains(it))
        {
            let memory = rig.allocate(MIB, allocator);
            let error = rig.gpu.segments(memory.address(), MIB).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Unsupported);
            assert!(error.to_string().contains(&allocator.to_string()), "{error}");
        }
        assert_eq!(kind_of(rig.gpu.segments(rig.staging.host, 1)), Some(ErrorKind::Invalid));
        let memory = rig.allocate(2 * MIB, Allocator::Plain);
        assert!(rig.gpu.segments(memory.address(), 2 * MIB + 1).is_err());
    });
}

#[test]
fn a_dma_buf_holds_a_range_of_any_alignment() {
    with_driver(|cuda| {
        if !cuda.devices().unwrap()[0].dma_buf {
            return eprintln!("skipped: this GPU gives no dma-buf");
        }
        let rig = Rig::open(cuda, 0);
        for (allocator, whole, start, len) in [
            (Allocator::Plain, WHOLE, START, LEN),
            (Allocator::Vmm, WHOLE, START, LEN),
            (Allocator::Plain, WHOLE + 1, WHOLE, 1),
            (Allocator::Plain, 100, 1, 99),
        ] {
            // The second of two small allocations starts in the middle of a page.
            for memory in [(); 2].map(|()| rig.allocate(whole, allocator)) {
                let address = memory.address() + start;
                // SAFETY: the range is live.
                let (descriptor, offset) = unsafe { rig.gpu.dma_buf(address, len) }
                    .unwrap_or_else(|error| panic!("{allocator}, {whole} bytes: {error}"));
                assert_eq!(offset as usize % 4096, address % 4096);
                assert_eq!(fcntl_getfd(&descriptor).unwrap(), FdFlags::CLOEXEC);
                let size = rustix::fs::seek(&descriptor, rustix::fs::SeekFrom::End(0)).unwrap();
                assert!(size >= offset + len as u64);
            }
        }
    });
}
