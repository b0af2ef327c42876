//! Over `demanding.c`, which makes libfabric's tcp ask for what the real fabrics' providers do.

use std::process::Command;
use std::sync::Arc;

use hmem_ofi::Ofi;
use hmem_provider_api as api;
use hmem_provider_api::{Direction, Event, EventKind, Events, Instance, Memory, MemoryKind, Span};
use hmem_suite::*;

use crate::{SETTINGS, conform, job, row};

/// The library stands in for `libfabric.so.1`, and calls its provider `name`.
pub fn as_provider(name: &str) -> Option<Job> {
    Some(job("tcp")?.env("DEMANDING_NAME", name).prepare(|command, _, directory| {
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/ofi/demanding.c");
        let real = Command::new("cc").arg("-print-file-name=libfabric.so.1").output().unwrap();
        let mut compiler = Command::new("cc");
        compiler.args(["-shared", "-fPIC", "-Wall", "-Werror", source, "-o"]);
        assert!(compiler.arg(directory.join("libfabric.so.1")).status().unwrap().success());
        command.env("DEMANDING_REAL", String::from_utf8(real.stdout).unwrap().trim());
        command.env("DEMANDING_LOG", directory.join("log")).env("LD_LIBRARY_PATH", directory);
        command.env("DEMANDING_OUTAGE", directory.join("outage"));
        command.env("DEMANDING_LOSS", directory.join("loss"));
    }))
}

#[test]
fn conforms_where_registrations_are_local_bound_and_keyed_by_the_provider() {
    as_provider("cxi").into_iter().for_each(|job| job.solo(conform));
}

#[test]
fn it_never_picks_hmem_itself() {
    for job in ["hmem", "hmem;ofi_rxm"].into_iter().filter_map(as_provider) {
        job.env("HMEM_PROVIDER", "ofi,tcp").solo(|| {
            assert_mentions(
                row(&info())["reason"].as_str().unwrap(),
                "no provider other than hmem",
            );
        });
    }
}

pub struct Services;

impl api::Services for Services {
    fn log(&self, _: api::LogLevel, _: &str) {}

    fn setting(&self, name: &str) -> Option<String> {
        SETTINGS.iter().find(|setting| setting.0 == name).map(|setting| setting.1.into())
    }

    fn locate(&self, _: u64, _: u64) -> api::Result<Memory> {
        panic!("the provider is told what memory is")
    }

    unsafe fn copy(&self, _: u64, _: u64, _: u64) -> api::Result<()> {
        panic!("the provider copies no GPU memory")
    }
}

pub fn try_open() -> api::Result<Instance> {
    Instance::open(api::Table::of::<Ofi>(), Arc::new(Services))
}

pub fn open() -> Instance {
    try_open().unwrap()
}

/// Polls once, and gives the event if there was one.
pub fn poll(instance: &mut Instance) -> Option<Event> {
    let mut slots = [Event::new(EventKind(0), 0)];
    instance.poll(&mut Events::new(&mut slots), true);
    Some(slots[0]).filter(|event| event.kind != EventKind(0))
}

fn await_event(instance: &mut Instance, kind: EventKind) -> Event {
    std::iter::repeat_with(|| poll(instance)).flatten().find(|event| event.kind == kind).unwrap()
}

#[test]
fn gpu_memory_is_registered_as_such_and_read_once_after_it_is_written() {
    let Some(job) = as_provider("efa") else { return };
    move_to_gpus(job, &[Direction::READ, Direction::WRITE], 3 * MIB);
}

#[test]
fn a_gpu_is_read_once_after_a_read_into_it_has_failed_half_way() {
    let Some(job) = as_provider("efa") else { return };
    move_to_gpus(job.env("DEMANDING_SHORT", "1"), &[Direction::READ], 2 * MIB);
}

/// Transfers of 3 MiB, of which so many bytes arrive. The "GPU" memory is the host's, since it is
/// tcp that moves it in the end.
fn move_to_gpus(job: Job, directions: &[Direction], arriving: usize) {
    job.solo(|| {
        let mut ofi = open();
        assert_ne!(ofi.abilities().flags & api::Abilities::DEVICE_MEMORY, 0);
        let link = ofi.connect(&Vec::from(ofi.address())).unwrap();
        let accepted = await_event(&mut ofi, EventKind::ACCEPTED).link;
        await_event(&mut ofi, EventKind::CONNECTED);
        [link, accepted].into_iter().for_each(|link| ofi.admit(link));
        let log = std::env::var("DEMANDING_LOG").unwrap();
        let kinds = [(MemoryKind::CUDA, 1), (MemoryKind::ROCM, 2), (MemoryKind::LEVEL_ZERO, 3)];
        for ((kind, interface), direction) in pairs(&kinds, directions) {
            std::fs::write(&log, "").unwrap();
            let (mut source, mut target) = (pattern(1, 3 * MIB), vec![BLANK; 3 * MIB]);
            let describe =
                |bytes: &mut [u8], access| Memory::host(bytes.as_mut_ptr() as u64, 3 << 20, access);
            let mut gpu = describe(&mut target, Memory::REMOTE_WRITE);
            (gpu.kind, gpu.ordinal) = (kind, 5);
            let host = describe(&mut source, Memory::REMOTE_READ);
            // SAFETY: both are deregistered before their vectors are dropped.
            let [gpu, host] = [gpu, host].map(|memory| unsafe { ofi.register(&memory) }.unwrap());
            let (ours, theirs) =
                if direction == Direction::READ { (gpu, host) } else { (host, gpu) };
            let whole = [Span { local: 0, remote: 0, len: 3 << 20 }];
            let transfer =
                api::Transfer::new(link, direction, ours.id, theirs.key.as_bytes(), &whole, 1);
            ofi.transfer(&transfer).unwrap();
            let status = await_event(&mut ofi, EventKind::TRANSFERRED).status;
            assert_eq!(status == api::Status::OK, arriving == source.len(), "{status:?}");
            let expected = format!("register {interface} on 5\nread 1 of {interface}\n");
            assert_eq!(std::fs::read_to_string(&log).unwrap(), expected);
            eventually("the lease has come back", || {
                poll(&mut ofi);
                [gpu, host].iter().all(|it| ofi.deregister(it.id).is_ok())
            });
            assert_same(&target[..arriving], &source[..arriving]);
        }
    });
}
