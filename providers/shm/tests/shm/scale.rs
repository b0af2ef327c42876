//! Many links, many registrations, and very long transfers.

use std::fs;

use hmem_provider_api::{Direction, EventKind, Provider, Status};
use rustix::fs::MemfdFlags;
use rustix::mm::{MapFlags, ProtFlags};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::node::{Node, Region, alone, pattern};

/// The number after `name` in this process's status.
fn status(name: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}

fn descriptors() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

#[test]
fn a_thousand_links_are_small_and_idle_ones_still_deliver() {
    const LINKS: usize = 1000;
    alone(|| {
        let most = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
        let (mut node, resident) = (Node::open(), status("VmRSS:"));
        let ends: Vec<_> = (0..LINKS).map(|_| node.link_to_itself()).collect();
        for _ in 0..2 {
            // Long enough for the links to be left to the doorbell.
            (0..1000).for_each(|_| node.poll(false));
            for (from, to) in ends.iter().flat_map(|&(near, far)| [(near, far), (far, near)]) {
                node.send(from, &from.to_le_bytes());
                node.poll(false);
                let report = node.reports.pop_front().expect("one quick poll finds the frame");
                assert_eq!((report.event.link, report.bytes), (to, from.to_le_bytes().to_vec()));
            }
        }
        let kib_per_end = (status("VmRSS:") - resident) / (2 * LINKS);
        assert!(kib_per_end < 64, "{kib_per_end} KiB");
    });
}

#[test]
fn threads_start_on_demand_and_nothing_outlives_the_instance() {
    alone(|| {
        let (threads, open) = (status("Threads:"), descriptors());
        let mut node = Node::open();
        let (near, _) = node.link_to_itself();
        let key = node.register(&Region::new(vec![1; 16 << 20])).key;
        let mut threads_after_reading = |len| {
            node.transfer(near, Direction::READ, &Region::new(vec![0; len]), key.as_bytes())
                .unwrap();
            status("Threads:") - threads
        };
        assert_eq!(threads_after_reading(64 << 10), 0);
        let spare_cores = std::thread::available_parallelism().unwrap().get() - 1;
        assert_eq!(threads_after_reading(16 << 20), spare_cores.min(8));
        drop(node);
        crate::node::until("the threads to end", || status("Threads:") == threads);
        assert_eq!(descriptors(), open);
        assert!(!fs::read_to_string("/proc/self/maps").unwrap().contains("hmem-shm-"));
    });
}

#[test]
fn each_of_200_000_keys_names_its_own_memory() {
    let mut node = Node::open();
    let (near, _) = node.link_to_itself();
    let (bytes, target) = (pattern(1, 200_007), Region::new(vec![0; 8]));
    let all = Region::new(bytes.clone());
    let word = |at| Region { base: all.base.wrapping_add(at), len: 8 };
    let registrations: Vec<_> = (0..200_000).map(|at| node.register(&word(at))).collect();
    registrations.iter().step_by(2).for_each(|even| node.shm.deregister(even.id).unwrap());
    for (at, registration) in registrations.iter().enumerate().rev().step_by(997) {
        match node.transfer(near, Direction::READ, &target, registration.key.as_bytes()) {
            Ok(()) => assert_eq!((at % 2, &target.to_vec()[..]), (1, &bytes[at..at + 8])),
            Err(error) => assert_eq!((at % 2, error.status), (0, Status::DENIED)),
        }
    }
    assert!(node.reports.iter().all(|report| report.event.kind != EventKind::ENDED));
}

const WINDOW: usize = 16 << 20;

/// 4 GiB that show the same `window` again and again, and then `last`.
fn huge(window: &[u8], last: u8) -> Region {
    let file = rustix::fs::memfd_create("window", MemfdFlags::CLOEXEC).unwrap();
    assert_eq!(rustix::io::write(&file, window), Ok(WINDOW));
    let (len, access) = ((4 << 30) + 1, ProtFlags::READ | ProtFlags::WRITE);
    let (reserve, alias) =
        (MapFlags::PRIVATE | MapFlags::NORESERVE, MapFlags::SHARED | MapFlags::FIXED);
    // SAFETY: the windows replace only parts of the fresh mapping.
    unsafe {
        let base = rustix::mm::mmap_anonymous(std::ptr::null_mut(), len, access, reserve).unwrap();
        for at in (0..len - 1).step_by(WINDOW) {
            let alias = alias | MapFlags::POPULATE;
            rustix::mm::mmap(base.byte_add(at), WINDOW, access, alias, &file, 0).unwrap();
        }
        base.byte_add(len - 1).cast::<u8>().write(last);
        Region { base: base.cast(), len }
    }
}

#[test]
fn a_transfer_passes_4_gib() {
    let mut node = Node::open();
    let (near, _) = node.link_to_itself();
    let window = pattern(1, WINDOW);
    let (source, target) = (huge(&window, !window[0]), huge(&vec![0; WINDOW], window[0]));
    let key = node.register(&source).key;
    node.transfer(near, Direction::READ, &target, key.as_bytes()).unwrap();
    let end = Region { base: target.base.wrapping_add(target.len - WINDOW - 1), len: WINDOW + 1 };
    assert!(end.to_vec() == [&window[..], &[!window[0]]].concat());
}
