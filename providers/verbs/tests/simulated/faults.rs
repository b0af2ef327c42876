//! Hosts that lack something, calls that fail, and peers that die.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use hmem::{Buffer, Endpoint, ErrorKind, Place, Settings};
use hmem_sim_verbs::{Cable, Host};
use hmem_suite::*;
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::common::{self, VERBS};
use crate::hosts::*;

/// The provider is listed as unavailable for this cause, with no warning, and the others serve.
fn assert_unavailable(cause: &str) {
    let row = listed();
    assert_eq!(row["state"], "unavailable", "{row}");
    assert_mentions(row["reason"].as_str().unwrap(), cause);
    Endpoint::open().unwrap();
}

#[test]
fn with_no_library_adapter_or_port_it_is_unavailable_and_says_which() {
    let broken = common::job().prepare(|command, _, directory| {
        std::fs::write(directory.join("libibverbs.so.1"), "").unwrap();
        command.env("LD_LIBRARY_PATH", directory);
    });
    broken.solo(|| assert_unavailable("libibverbs.so.1"));
    on(two_hosts())
        .env("SIM_ABSENT", "ibv_create_srq")
        .solo(|| assert_unavailable("ibv_create_srq"));
    on([Host::default()]).solo(|| assert_unavailable("no RDMA adapter"));
    let no_kernel = format!("ibv_get_device_list:1+:{}", libc::ENOSYS);
    on(two_hosts()).env("SIM_FAIL", no_kernel).solo(|| assert_unavailable("has no RDMA support"));
    on(two_hosts()).solo(|| {
        ports(0).iter().for_each(|port| port.set_cable(Cable::Pulled));
        assert_unavailable("no usable port");
    });
}

#[test]
fn an_old_library_serves_host_memory() {
    let newer = "ibv_reg_dmabuf_mr,ibv_reg_mr_iova2,_ibv_query_gid_ex,_ibv_query_gid_table";
    on(two_hosts()).env("SIM_ABSENT", newer).pair(|link| {
        let (session, arena) = (Session::open(link, VERBS), blank(MIB, Place::Host));
        Operation::ALL
            .iter()
            .for_each(|&it| session.carry(it, &arena, LARGE).assert_took(hmem::Path::Direct));
    });
}

fn with_locked_memory_limit() -> Job {
    on(two_hosts().map(|host| Host { limits_locked_memory: true, ..host }))
}

fn limit_locked_memory(bytes: usize) {
    let limit = Some(bytes as u64);
    setrlimit(Resource::Memlock, Rlimit { current: limit, maximum: limit }).unwrap();
}

#[test]
fn with_64_kib_of_locked_memory_it_names_the_limit_and_shm_and_tcp_still_work() {
    with_locked_memory_limit().pair(|link| {
        limit_locked_memory(64 * KIB);
        let cause = "`ulimit -l` is 64";
        assert_mentions(listed()["reason"].as_str().unwrap(), cause);
        assert_mentions(&Endpoint::open_with(&settings(VERBS)).err().unwrap().to_string(), cause);
        for (providers, route) in [("", Route::Shm), ("verbs,tcp", Route::Tcp)] {
            Session::open_with(link, route, &[("HMEM_PROVIDER", providers)]).assert_usable();
        }
        let warnings = take_warnings();
        assert!(!warnings.is_empty(), "an adapter was passed over in silence");
        warnings.iter().for_each(|warning| assert_mentions(warning, cause));
    });
}

#[test]
fn a_buffer_past_the_locked_memory_limit_still_arrives() {
    with_locked_memory_limit().env("HMEM_VERBS_DEVICE", "mlx5_0").pair(|link| {
        // Linux's default.
        limit_locked_memory(8 * MIB);
        let (session, arena) = (Session::open(link, VERBS), blank(16 * MIB + GUARDS, Place::Host));
        for operation in Operation::ALL {
            assert_eq!(session.carry(operation, &arena, 16 * MIB).path, hmem::Path::HostStaged);
        }
        assert_mentions(&[take_notes(), take_warnings().concat()].concat(), "`ulimit -l` is 8192");
    });
}

#[test]
fn read_only_memory_is_sent_in_place() {
    static BYTES: [u8; LARGE] = [0x5a; LARGE];
    on(two_hosts()).pair(|link| {
        // SAFETY: the bytes last for ever, and a send only reads them.
        let source = unsafe { Buffer::wrap(BYTES.as_ptr().cast_mut(), LARGE, ()) }.unwrap();
        let mine = link.pick(source, blank(LARGE, Place::Host));
        Session::open(link, VERBS).transfer(Operation::Send, &mine).assert_took(hmem::Path::Direct);
        assert_holds(&mine, &BYTES);
    });
}

#[test]
fn a_read_that_soft_roce_falsely_reports_as_done_is_made_again() {
    let mut hosts = two_hosts();
    hosts.iter_mut().flat_map(|host| &mut host.adapters).for_each(|it| it.is_software = true);
    on(hosts).env("HMEM_VERBS_DEVICE", "mlx5_0").pair(|link| {
        let (session, fuse) = (Session::open(link, VERBS), &port(2).reads_to_false_success);
        // A lone read, which no error follows, and reads among many.
        for (len, nth) in [(40 * KIB, 1), (MIB, 1), (MIB, 2), (MIB, 3), (MIB, 7), (MIB, 16)] {
            if !link.is_first() {
                fuse.store(nth, SeqCst);
            }
            common::failover::carry(Simulated(Cable::Cut), &session, Operation::Read, len);
            assert!(link.is_first() || fuse.load(SeqCst) == 0, "no read was misreported");
        }
    });
}

#[test]
fn a_killed_peer_is_lost() {
    on(two_hosts()).env("HMEM_TIMEOUT", "3").killing(1).pair(|link| {
        let session = Session::open(link, VERBS);
        let mine = blank(64 * MIB, Place::Host);
        let _region = session.share(std::slice::from_ref(&mine), hmem::Access::Write);
        let key = session.key();
        if !link.is_first() {
            eventually("bytes flow", || port(2).traffic() > MIB as u64);
            rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL)
                .unwrap();
        }
        let write = || finish(session.peer.write(&mine, &key, &Default::default()));
        failure(std::iter::repeat_with(write).find(Result::is_err).unwrap(), ErrorKind::PeerLost);
        take_warnings();
    });
}

/// The calls that set something up or start it.
const CALLS: [&str; 15] = [
    "ibv_open_device",
    "ibv_query_device",
    "ibv_query_port",
    "ibv_query_gid",
    "ibv_alloc_pd",
    "ibv_reg_mr_iova2",
    "ibv_reg_dmabuf_mr",
    "ibv_create_comp_channel",
    "ibv_create_cq",
    "ibv_create_srq",
    "ibv_create_qp",
    "ibv_modify_qp",
    "ibv_create_ah",
    "ibv_post_send",
    "ibv_post_recv",
];

/// One side's calls fail, one at a time. A request may then fail, but must not hang, succeed with
/// wrong bytes, or leave anything behind.
#[test]
fn a_call_that_fails_never_brings_wrong_bytes_a_hang_or_a_leak() {
    on(two_hosts()).pair(|link| {
        // SAFETY: the simulator's initialiser is harmless, and its controls have these types.
        let (library, fail, calls) = unsafe {
            let library = libloading::Library::new("libibverbs.so.1").unwrap();
            let fail: extern "C" fn(*const libc::c_char, u64, u64, i32) =
                *library.get(b"sim_fail").unwrap();
            let calls: extern "C" fn(*const libc::c_char) -> u64 =
                *library.get(b"sim_calls").unwrap();
            (library, fail, calls)
        };
        let names = CALLS.map(|name| std::ffi::CString::new(name).unwrap());
        // The short timeout ends a failed attempt soon, but may lose a sound peer on a busy machine.
        let [patient, hasty] =
            ["20", "2"].map(|it| settings(VERBS).set("HMEM_TIMEOUT", it).unwrap());
        assert!(attempt(link, &patient), "it fails with nothing failing");
        let counts = names.each_ref().map(|name| calls(name.as_ptr()));
        assert!(counts.iter().all(|&count| count > 0), "a call is never made: {counts:?}");
        let counts = [counts, link.swap(counts)];
        let mut turn = 0;
        for (index, name) in names.iter().enumerate() {
            for fraction in [0.0, 0.5, 0.9] {
                turn = 1 - turn;
                let nth =
                    1 + (counts[usize::from(turn != link.rank())][index] as f64 * fraction) as u64;
                case((name, nth, "on rank", turn));
                fail(name.as_ptr(), nth, (turn == link.rank()).into(), libc::ENOMEM);
                attempt(link, &hasty);
                fail(name.as_ptr(), 1, 0, 0);
            }
        }
        assert!(attempt(link, &patient), "it fails with nothing failing any more");
        take_warnings();
        std::mem::forget(library);
    });
}

/// Opens an endpoint, and moves a message between GPUs and one between hosts. Whether all worked.
fn attempt(link: &Link, settings: &Settings) -> bool {
    let endpoint = Endpoint::open_with(settings).ok();
    let theirs: Option<String> = link.swap(endpoint.as_ref().map(|it| it.address().into()));
    let peer =
        endpoint.as_ref().zip(theirs).and_then(|(endpoint, theirs)| endpoint.connect(&theirs).ok());
    let connected = peer.filter(|peer| peer.wait_connected(PATIENCE).is_ok());
    let mut has_worked = link.both(connected.is_some());
    for (tag, place) in (0..).zip(HOST_AND_GPU) {
        if !has_worked {
            break;
        }
        let (peer, bytes) = (connected.as_ref().unwrap(), pattern(tag, MIB));
        let mine = link.pick(holding(&bytes, place), blank(MIB, place));
        let request = match link.is_first() {
            true => peer.send(&mine, tag),
            false => endpoint.as_ref().unwrap().recv(&mine, hmem::Filter::tag(tag).peer(peer.id())),
        };
        let outcome = request.and_then(|mut request| request.wait_timeout(Duration::from_secs(30)));
        match &outcome {
            Ok(_) => assert_holds(&mine, &bytes),
            Err(error) => assert_ne!(error.kind(), ErrorKind::TimedOut, "{error}"),
        }
        has_worked = link.both(outcome.is_ok());
    }
    link.meet();
    drop((connected, endpoint));
    eventually("nothing is left", || {
        total(link.rank(), |port| &port.queue_pairs)
            + total(link.rank(), |port| &port.registrations)
            == 0
    });
    has_worked
}
