//! Which adapter, port and GID the provider chooses, and that `hmem info` shows it.

use std::sync::atomic::Ordering::SeqCst;

use hmem::{Endpoint, Path, Place};
use hmem_sim_verbs::{Adapter, Cable, Gid, Host, Network, Port, Slot};
use hmem_suite::*;

use crate::common::VERBS;
use crate::hosts::*;

/// The adapter beside each GPU, in an order that no rule about numbers would give.
const NEAREST: [usize; 8] = [3, 0, 6, 1, 7, 4, 2, 5];

/// Two sockets with four PCIe switches each. Behind each is a GPU and an adapter.
fn eight_gpus() -> Host {
    let gpus: Vec<_> = (0..8).map(|number| gpu(number, number / 4, number % 4)).collect();
    let beside = |number: u8| {
        let gpu = &gpus[NEAREST.iter().position(|&it| it == usize::from(number)).unwrap()];
        Adapter {
            slot: Slot { bus: 2 + number, ..gpu.clone() },
            ..adapter(number, Port::infiniband())
        }
    };
    Host { adapters: (0..8).map(beside).collect(), gpus, ..Host::default() }
}

fn on_large(hosts: [Host; 2]) -> Job {
    on(hosts).env("SIM_GPUS", "8").env("HMEM_BACKEND", "cuda")
}

/// This side's adapters that carried a part of a transfer, of each kind in turn.
fn used(session: &Session, place: Place) -> Vec<usize> {
    const LEN: usize = 4 * MIB;
    let (link, arena) = (session.link, blank(LEN + GUARDS, place));
    let traffic = || ports(link.rank()).iter().map(|port| port.traffic()).collect::<Vec<_>>();
    let before = traffic();
    link.meet();
    Operation::ALL.iter().for_each(|&it| session.carry(it, &arena, LEN).assert_took(Path::Direct));
    let after = traffic();
    link.meet();
    // Frames may take any rail, but are far smaller than a chunk.
    (0..before.len()).filter(|&port| after[port] - before[port] >= 32 * KIB as u64).collect()
}

/// What `hmem info` says of one adapter.
fn shown(adapter: usize) -> String {
    let detail = listed()["detail"].as_str().unwrap().to_owned();
    let found = detail.split("; ").find(|rail| rail.contains(&format!("mlx5_{adapter}:")));
    found.unwrap_or_else(|| panic!("no adapter {adapter} in {detail}")).into()
}

#[test]
fn each_of_eight_gpus_uses_the_adapter_behind_its_own_switch() {
    on_large([eight_gpus(), eight_gpus()]).pair(|link| {
        let session = Session::open(link, VERBS);
        for (from, to) in (0..8).map(|gpu| (gpu, gpu)).chain([(0, 7), (5, 2)]) {
            let gpu = link.pick(from, to);
            let place = Place::Cuda(gpu as u32);
            assert_eq!(used(&session, place), [NEAREST[gpu]], "from GPU {from} to GPU {to}");
            assert_mentions(&shown(NEAREST[gpu]), device(place)["pci_address"].as_str().unwrap());
        }
    });
}

#[test]
fn a_gpu_with_no_adapter_of_its_own_uses_those_of_its_socket() {
    let mut host = eight_gpus();
    host.gpus[5].switch = 9;
    on_large([host.clone(), host]).pair(|link| {
        let used = used(&Session::open(link, VERBS), Place::Cuda(5));
        assert!(!used.is_empty() && used.iter().all(|it| NEAREST[4..].contains(it)), "{used:?}");
    });
}

#[test]
fn a_gpu_whose_adapter_dies_uses_another() {
    on_large([eight_gpus(), eight_gpus()]).pair(|link| {
        let session = Session::open(link, VERBS);
        assert_eq!(used(&session, Place::Cuda(1)), [NEAREST[1]]);
        ports(0)[NEAREST[1]].set_cable(Cable::Pulled);
        let used = used(&session, Place::Cuda(1));
        assert!(!link.is_first() || !used.is_empty() && !used.contains(&NEAREST[1]), "{used:?}");
        take_warnings().iter().for_each(|warning| assert_mentions(warning, "rail"));
    });
}

#[test]
fn the_adapter_follows_the_gpu_whatever_its_number_in_the_process() {
    for lists in [[vec![0, 1], vec![1, 0]], [vec![2], vec![6]]] {
        let names = lists
            .clone()
            .map(|list| list.iter().map(usize::to_string).collect::<Vec<_>>().join(","));
        let job = on_large([eight_gpus(), eight_gpus()]);
        job.prepare(move |command, rank, _| _ = command.env("CUDA_VISIBLE_DEVICES", &names[rank]))
            .pair(|link| {
                let session = Session::open(link, VERBS);
                for (place, &number) in (0..).map(Place::Cuda).zip(&lists[link.rank()]) {
                    let address = eight_gpus().gpus[number].pci_address();
                    assert_eq!(device(place)["pci_address"], address);
                    assert_mentions(&shown(NEAREST[number]), &address);
                    assert_eq!(used(&session, place), [NEAREST[number]]);
                }
            });
    }
}

/// Both sides must show, and send from, the entry at `index` of their tables.
fn assert_chooses(index: usize, table: impl Fn(u8) -> Vec<Gid>) {
    let port = |side| Port { network: Network::Ethernet(table(side)), ..roce(side, 0) };
    on([0, 1].map(|side| host([port(side)]))).pair(|link| {
        let Gid::V2(address) = table(link.rank() as u8)[index] else { unreachable!() };
        assert_mentions(&shown(0), &format!("RoCE v2 {address} (GID {index})"));
        assert_eq!(used(&Session::open(link, VERBS), Place::Host), [0]);
        assert_eq!(ports(link.rank())[0].gids_used.load(SeqCst), 1 << index);
    });
}

#[test]
fn a_routable_roce_v2_gid_wins_over_those_before_it() {
    let both = |text: String| [Gid::V1(address(&text)), Gid::V2(address(&text))];
    let local = |side| both(format!("fe80::{side}:1"));
    assert_chooses(3, |side| [local(side), both(format!("10.0.{side}.1"))].concat());
    assert_chooses(3, |side| [local(side), both(format!("fd00:{side}::1"))].concat());
    // An address that the host gave itself, holes, and the versions in the other order.
    assert_chooses(6, |side| {
        let [old, new] = both(format!("10.0.{side}.1"));
        [local(side), both(format!("169.254.{side}.1")), [Gid::Empty; 2], [new, old]].concat()
    });
}

#[test]
fn a_link_local_gid_serves_where_there_is_no_other() {
    on([0, 1].map(|side| host([Port::roce(side, &[])]))).pair(|link| {
        assert_mentions(&shown(0), "RoCE v2 fe80::");
        assert_eq!(used(&Session::open(link, VERBS), Place::Host), [0]);
    });
}

#[test]
fn the_port_that_is_up_is_used_at_the_smaller_mtu() {
    let hosts = [(0, 1024), (1, 4096)].map(|(side, mtu)| {
        let mut host = host([roce(side, 0)]);
        host.adapters[0].ports.push(Port { mtu, ..roce(side, 1) });
        host.adapters[0].max_inline = 0;
        host
    });
    on(hosts).pair(|link| {
        ports(link.rank())[0].set_cable(Cable::Pulled);
        assert_mentions(listed()["detail"].as_str().unwrap(), "mlx5_0:2");
        assert_eq!(used(&Session::open(link, VERBS), Place::Host), [1]);
    });
}

#[test]
fn devices_can_be_named_or_left_out() {
    on([0, 1].map(|side| host([0, 1, 2].map(|number| roce(side, number))))).pair(|link| {
        for (list, expected) in [("mlx5_1", 1), (" ^MLX5_0, mlx5_1", 2), ("mlx5_0:1", 0)] {
            let session = Session::open_with(link, VERBS, &[("HMEM_VERBS_DEVICE", list)]);
            assert_eq!(used(&session, Place::Host), [expected]);
        }
        let unknown = settings(VERBS).set("HMEM_VERBS_DEVICE", "mlx5_9").unwrap();
        let why = Endpoint::open_with(&unknown).err().unwrap();
        ["HMEM_VERBS_DEVICE", "mlx5_9", "mlx5_2"]
            .iter()
            .for_each(|it| assert_mentions(&why.to_string(), it));
    });
}

#[test]
fn packets_have_the_traffic_class_and_service_level_that_were_set() {
    let job =
        on(two_hosts()).env("HMEM_VERBS_TRAFFIC_CLASS", "106").env("HMEM_VERBS_SERVICE_LEVEL", "3");
    job.pair(|link| {
        let session = Session::open(link, VERBS);
        eventually("both rails are used", || link.both(used(&session, Place::Host) == [0, 1]));
        for port in ports(link.rank()) {
            assert_eq!(
                (port.traffic_class.load(SeqCst), port.service_levels.load(SeqCst)),
                (106, 1 << 3)
            );
        }
    });
}
