//! Simulated hosts, and jobs that run on them.

use std::net::IpAddr;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use hmem_sim_verbs::{Adapter, Cable, Fabric, Host, Port, PortState, Slot};
use hmem_suite::Job;
use serde_json::Value;

use crate::common::{self, Rig};

/// Where the simulated GPU with this number is. Each vendor has eight numbers, CUDA's first.
pub fn gpu(number: u8, socket: u8, switch: u8) -> Slot {
    Slot { socket, switch, bus: 0x1a + 7 * number }
}

pub fn adapter(number: u8, port: Port) -> Adapter {
    Adapter::new(&format!("mlx5_{number}"), Slot { socket: 0, switch: 0, bus: 2 + number }, port)
}

pub fn address(text: &str) -> IpAddr {
    text.parse().unwrap()
}

/// A RoCE port. A router lies between the two sides.
pub fn roce(side: u8, number: u8) -> Port {
    let own = address(&format!("10.0.{side}.{}", number + 1));
    Port { segment: side, ..Port::roce(u16::from_be_bytes([side, number]), &[own]) }
}

/// An adapter for each port, and two GPUs of each vendor, all behind one PCIe switch.
pub fn host(ports: impl IntoIterator<Item = Port>) -> Host {
    Host {
        adapters: (0..).zip(ports).map(|(number, port)| adapter(number, port)).collect(),
        gpus: [0, 1, 8, 9, 16, 17].map(|number| gpu(number, 0, 0)).into(),
        ..Host::default()
    }
}

/// Two hosts with two RoCE adapters each.
pub fn two_hosts() -> [Host; 2] {
    [0, 1].map(|side| host([roce(side, 0), roce(side, 1)]))
}

/// Each rank runs on the host with its number.
pub fn on(hosts: impl Into<Vec<Host>>) -> Job {
    let hosts = hosts.into();
    common::job().prepare(move |command, rank, directory| {
        let directory = directory.join("fabric");
        let fabric =
            if rank == 0 { Fabric::create(&directory, &hosts) } else { Fabric::open(&directory) };
        command.envs(fabric.environment(rank));
    })
}

pub fn ports(host: usize) -> Vec<&'static PortState> {
    static FABRIC: LazyLock<Fabric> = LazyLock::new(Fabric::current);
    FABRIC.ports(host)
}

/// A counter's sum over a host's ports.
pub fn total(host: usize, counter: impl Fn(&PortState) -> &AtomicU64) -> u64 {
    ports(host).into_iter().map(|port| counter(port).load(Ordering::SeqCst)).sum()
}

/// The provider's row in `hmem info`.
pub fn listed() -> Value {
    let providers = hmem_suite::info()["providers"].take();
    providers.as_array().unwrap().iter().find(|row| row["name"] == "verbs").unwrap().clone()
}

/// [`two_hosts`], whose cables fail in this way.
#[derive(Clone, Copy)]
pub struct Simulated(pub Cable);

pub fn port(number: usize) -> &'static PortState {
    ports(number / 2)[number % 2]
}

impl Rig for Simulated {
    const IS_PUNCTUAL: bool = true;

    fn job(self) -> Job {
        on(two_hosts())
    }

    fn traffic(self) -> [u64; 4] {
        std::array::from_fn(|number| port(number).traffic())
    }

    fn pull_after(self, number: usize, bytes: usize) {
        port(number).set_cable_after(self.0, bytes as u64);
    }

    fn is_pulled(self, number: usize) -> bool {
        port(number).cable() != Cable::Sound
    }

    fn plug(self, number: usize) {
        port(number).set_cable(Cable::Sound);
    }
}
