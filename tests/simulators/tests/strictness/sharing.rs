//! Memory that other processes and adapters see.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::FromRawFd;
use std::os::unix::fs::FileExt;
use std::process::Stdio;

use crate::harness::*;

const CHUNK: usize = 2 * MIB;

#[repr(C)]
#[derive(Clone, Copy)]
struct Handle([u8; 64]);

fn export(gpu: Driver, address: usize) -> Result<Handle, i32> {
    let mut handle = Handle([0; 64]);
    match status!(gpu, cuIpcGetMemHandle | hipIpcGetMemHandle(&raw mut handle, address)) {
        0 => Ok(handle),
        code => Err(code),
    }
}

fn open(gpu: Driver, handle: Handle) -> Result<usize, i32> {
    type Open = extern "C" fn(&mut usize, Handle, u32) -> i32;
    let name = if gpu.is_cuda { "cuIpcOpenMemHandle_v2" } else { "hipIpcOpenMemHandle" };
    let mut address = 0;
    // SAFETY: that is the function's type.
    match unsafe { gpu.library.get::<Open>(name.as_bytes()) }.unwrap()(&mut address, handle, 1) {
        0 => Ok(address),
        code => Err(code),
    }
}

fn import_until_killed(gpu: Driver) {
    let mut handle = Handle([0; 64]);
    std::io::stdin().read_exact(&mut handle.0).unwrap();
    let address = open(gpu, handle).unwrap();
    assert_eq!(open(gpu, handle), Ok(address));
    ok!(gpu, cuIpcCloseMemHandle | hipIpcCloseMemHandle(address));
    assert_eq!(status!(gpu, sim_mappings()), 1);
    gpu.fill(address, gpu.read(address, 1)[0] + 1, 1);
    println!("mapped");
    let _ = std::io::stdin().read(&mut [0]);
}

#[test]
fn a_handle_works_in_another_process_and_keeps_the_memory_in_use_until_that_ends() {
    passes(|gpu| {
        if std::env::var_os("TEST_IMPORTER").is_some() {
            return import_until_killed(gpu.on(1));
        }
        let memory = gpu.on(0).alloc(MIB);
        gpu.fill(memory, 1, MIB);
        let handle = export(gpu, memory + 2).unwrap();
        let mut importer = this_test();
        importer.env("TEST_IMPORTER", "1").stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut importer = importer.spawn().unwrap();
        importer.stdin.as_ref().unwrap().write_all(&handle.0).unwrap();
        let mut lines = BufReader::new(importer.stdout.take().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().ends_with("mapped")));
        // Only HIP's handle keeps the offset.
        assert_eq!(gpu.read(memory, 3), if gpu.is_cuda { [2, 1, 1] } else { [1, 1, 2] });
        ok!(gpu, cuMemFree_v2 | hipFree(memory));
        assert_eq!(gpu.in_use(), MIB);
        importer.kill().unwrap();
        importer.wait().unwrap();
        assert_eq!(gpu.in_use(), 0);
    });
}

#[test]
fn ipc_refuses_its_own_process_a_mangled_handle_and_pool_and_managed_memory() {
    passes(|gpu| {
        let mut handle = export(gpu, gpu.on(0).alloc(8)).unwrap();
        assert_eq!(open(gpu, handle), Err(201));
        handle.0[0] ^= 1;
        assert_eq!(open(gpu, handle), Err(1));
        let pool = made!(gpu, cuMemAllocAsync | hipMallocAsync(8, 0));
        let managed = made!(gpu, cuMemAllocManaged | hipMallocManaged(8, 1));
        assert_eq!([export(gpu, pool).err(), export(gpu, managed).err()], [Some(1); 2]);
    });
}

#[test]
fn mapped_chunks_need_access_join_up_and_last_until_unmapped() {
    passes(|gpu| {
        let (properties, grant) = ([1u32, 1, 1, 0, 0, 0, 0, 0], [1u32, 0, 3]);
        let chunk = made!(gpu.on(0), cuMemCreate | hipMemCreate(CHUNK, properties.as_ptr()));
        let mut descriptor = 0i32;
        let to = &raw mut descriptor;
        ok!(gpu, cuMemExportToShareableHandle | hipMemExportToShareableHandle(to, chunk, 1));
        let again = made!(
            gpu,
            cuMemImportFromShareableHandle | hipMemImportFromShareableHandle(descriptor, 1)
        );
        let base = made!(gpu, cuMemAddressReserve | hipMemAddressReserve(2 * CHUNK));
        for (address, handle) in [(base, chunk), (base + CHUNK, again)] {
            ok!(gpu, cuMemMap | hipMemMap(address, CHUNK, 0, handle));
            ok!(gpu, cuMemRelease | hipMemRelease(handle));
        }
        assert_eq!(status!(gpu, cuMemsetD8_v2 | hipMemsetD8(base, 0, 1)), 1);
        ok!(gpu, cuMemSetAccess | hipMemSetAccess(base, 2 * CHUNK, grant.as_ptr(), 1));
        gpu.fill(base + CHUNK - 1, 6, 2);
        assert_eq!((gpu.read(base, 1), gpu.read(base + 2 * CHUNK - 1, 1)), (vec![6], vec![6]));
        assert_eq!(gpu.in_use(), CHUNK);
        assert_eq!(status!(gpu, cuMemAddressFree | hipMemAddressFree(base, 2 * CHUNK)), 1);
        ok!(gpu, cuMemUnmap | hipMemUnmap(base, 2 * CHUNK));
        assert_eq!(gpu.in_use(), 0);
    });
}

#[test]
fn a_dma_buf_holds_the_range_at_its_offset() {
    passes(|gpu| {
        let (_neighbour, memory) = (gpu.on(0).alloc(1), gpu.alloc(10_000));
        gpu.fill(memory, 1, 10_000);
        let start = memory + 9000;
        gpu.fill(start, 2, 1);
        let (mut descriptor, mut offset) = (-1, start % 4096);
        let to = &raw mut descriptor;
        if gpu.is_cuda {
            assert_eq!(status!(gpu, cuMemGetHandleForAddressRange(to, start, 4096, 1)), 1);
            ok!(gpu, cuMemGetHandleForAddressRange(to, start - offset, 4096, 1));
        } else {
            ok!(gpu, hsa_amd_portable_export_dmabuf(start, 2, to, &raw mut offset));
        }
        let mut bytes = [0; 2];
        // SAFETY: the descriptor is new and ours.
        unsafe { File::from_raw_fd(descriptor) }.read_exact_at(&mut bytes, offset as u64).unwrap();
        assert_eq!(bytes, [2, 1]);
    });
}
