//! What joins the workers of a round, and the cables in it.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::Ordering::SeqCst;

use hmem_sim_verbs::{Adapter, Cable, Fabric, Host, Port, Slot};

use crate::plan::{Network, VETERAN, WORKERS};

pub enum Wiring {
    Loopback,
    /// Each host's two interfaces lead to two bridges in the switch.
    Namespaces {
        switch: Namespace,
        hosts: Vec<Namespace>,
    },
    Fabric(Fabric),
}

impl Wiring {
    /// Fails with what this machine lacks.
    pub fn new(network: Network, directory: &Path) -> Result<Self, String> {
        if matches!(network, Network::Verbs | Network::Ofi) {
            let file = format!("libhmem_provider_{}.so", network.provider());
            let built = std::env::current_exe().unwrap().with_file_name(&file);
            std::os::unix::fs::symlink(built, directory.join(file)).unwrap();
        }
        match network {
            Network::Rails => Self::namespaces(),
            Network::Verbs => {
                let hosts = [(); WORKERS].map(|()| simulated_host());
                Ok(Self::Fabric(Fabric::create(&directory.join("fabric"), &hosts)))
            }
            Network::Ofi => {
                let found = shell(tool("sh"), "ldconfig -p | grep -q libfabric.so.1");
                found.map(|()| Self::Loopback).map_err(|_| "libfabric is not installed".into())
            }
            Network::Shm | Network::Tcp => Ok(Self::Loopback),
        }
    }

    fn namespaces() -> Result<Self, String> {
        let mut unshare = tool("unshare");
        unshare.args(["--user", "--map-root-user"]);
        let switch = Namespace::new(unshare)?;
        switch.run("for rail in 0 1; do ip link add bridge$rail up type bridge; done")?;
        let host = |worker| {
            let host = Namespace::new(switch.command("unshare"))?;
            let (process, number) = (host.0.id(), worker + 1);
            switch.run(&format!(
                "for rail in 0 1; do ip link add port{worker}$rail up master bridge$rail \
                 type veth peer name eth$rail netns {process}; done"
            ))?;
            host.run(&format!(
                "ip link set lo up; for rail in 0 1; do
                 ip address add 10.0.$rail.{number}/24 dev eth$rail; ip link set eth$rail up; done"
            ))?;
            Ok::<_, String>(host)
        };
        let hosts = (0..WORKERS).map(host).collect::<Result<Vec<_>, _>>()?;
        // The kernel may take a second to announce a carrier.
        for namespace in hosts.iter().chain([&switch]) {
            namespace.run(
                "while ip link show | grep -Eq ': (eth|port|bridge).*DOWN'; do sleep 0.05; done",
            )?;
        }
        Ok(Self::Namespaces { switch, hosts })
    }

    /// Runs `program` where this worker lives.
    pub fn command(&self, worker: usize, program: &Path) -> Command {
        let mut command = match self {
            Self::Namespaces { hosts, .. } => hosts[worker].command(program),
            _ => Command::new(program),
        };
        let interfaces = if matches!(self, Self::Namespaces { .. }) { "eth0,eth1" } else { "lo" };
        if let Self::Fabric(fabric) = self {
            command.envs(fabric.environment(worker));
        }
        command
            .env("HMEM_TCP_INTERFACE", interfaces)
            .envs([("FI_PROVIDER", "tcp"), ("FI_TCP_IFACE", "lo")])
            // By default libfabric fills 70 MiB for each endpoint, which takes a busy machine seconds.
            .env("FI_OFI_RXM_MSG_RX_SIZE", "128");
        command
    }

    /// Between namespaces, a cable that is not pulled but fails otherwise is cut at the switch.
    pub fn set_cable(&self, worker: usize, rail: usize, cable: Cable) {
        match self {
            Self::Loopback => {}
            Self::Fabric(fabric) => fabric.ports(worker)[rail].set_cable(cable),
            Self::Namespaces { switch, .. } => {
                let state = match cable {
                    Cable::Sound => format!("up master bridge{rail}"),
                    Cable::Pulled => "down".into(),
                    _ => "nomaster".into(),
                };
                switch.run(&format!("ip link set port{worker}{rail} {state}")).unwrap();
            }
        }
    }

    /// The queue pairs and registrations that the veteran has.
    pub fn adapter_objects(&self) -> u64 {
        let Self::Fabric(fabric) = self else { return 0 };
        let ports = fabric.ports(VETERAN).into_iter();
        ports.map(|port| port.queue_pairs.load(SeqCst) + port.registrations.load(SeqCst)).sum()
    }
}

fn simulated_host() -> Host {
    let slot = |bus| Slot { socket: 0, switch: 0, bus };
    let adapter =
        |rail: u8| Adapter::new(&format!("mlx5_{rail}"), slot(2 + rail), Port::infiniband());
    let gpus = [0, 1, 8, 9, 16, 17].map(|number| slot(0x1a + 7 * number));
    Host { adapters: [0, 1].map(adapter).into(), gpus: gpus.into(), ..Host::default() }
}

/// A network namespace with no way out. A process holds it, until its input ends.
pub struct Namespace(Child);

impl Namespace {
    fn new(mut unshare: Command) -> Result<Self, String> {
        unshare.args(["--net", "sh", "-c", "echo ready; exec cat"]);
        let holder = unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut namespace = Self(holder.map_err(|why| format!("{unshare:?}: {why}"))?);
        let ready = BufReader::new(namespace.0.stdout.take().unwrap()).lines().next();
        ready.map(|_| namespace).ok_or_else(|| format!("{unshare:?} does not work here"))
    }

    fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = tool("nsenter");
        command.args(["--user", "--net", "--preserve-credentials", "--target"]);
        command.arg(self.0.id().to_string()).arg(program);
        command
    }

    fn run(&self, script: &str) -> Result<(), String> {
        shell(self.command("sh"), script)
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

fn tool(name: &str) -> Command {
    let mut command = Command::new(name);
    command.env("PATH", format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap_or_default()));
    command
}

fn shell(mut sh: Command, script: &str) -> Result<(), String> {
    match sh.args(["-ec", script]).output() {
        Ok(output) if output.status.success() => Ok(()),
        failure => Err(format!("`{script}` failed: {failure:?}")),
    }
}
