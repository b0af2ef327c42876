//! Over libfabric's verbs provider, in a guest with a Soft-RoCE device.
//!
//! Unlike tcp, that provider pins pages and caches its registrations, as the real fabrics' do.

use std::process::Command;

use crate::{check, conform, hmem, job, row, unpacked};

const INSIDE: &str = "TEST_IN_GUEST";
const SETTINGS: [(&str, &str); 6] = [
    ("HMEM_PROVIDER", "ofi"),
    ("HMEM_VERBS_DEVICE", "rxe0"),
    // By default libfabric asks for a longer completion queue than Soft-RoCE has.
    ("FI_UNIVERSE_SIZE", "16"),
    // Its own queues would take an emulated processor long to fill.
    ("FI_OFI_RXM_MSG_RX_SIZE", "64"),
    ("FI_OFI_RXM_RX_SIZE", "256"),
    ("FI_OFI_RXM_TX_SIZE", "256"),
];

#[test]
fn conforms_and_passes_hmem_check_over_verbs() {
    let Some(job) = job("verbs,ofi_rxm") else { return };
    if std::env::var_os(INSIDE).is_some() {
        let job = SETTINGS.into_iter().fold(job, |job, (name, value)| job.env(name, value));
        return job.env("HMEM_BACKEND", "host").solo(|| {
            let info = hmem("info");
            hmem_suite::assert_mentions(
                row(&info)["detail"].as_str().unwrap(),
                "verbs;ofi_rxm on rxe0",
            );
            check(&[("host", "direct")]);
            conform();
        });
    }
    if unpacked::installed("soft-roce", "linux-image-amd64").is_some() {
        let name = std::thread::current().name().unwrap().to_owned();
        let output =
            Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/with-soft-roce"))
                .envs([(INSIDE, "1"), ("TEST_DEADLINE", "800"), ("SOFT_ROCE_TIMEOUT", "900")])
                .envs([("SOFT_ROCE_CPUS", "1"), ("SOFT_ROCE_DEVICES", "1")])
                .arg(std::env::current_exe().unwrap())
                .args(["--exact", &name, "--format=pretty", "--color=never"])
                .output()
                .unwrap();
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(said.contains(&format!("test {name} ... ok")), "in the guest: {said}");
    }
}
