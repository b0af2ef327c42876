//! Holds the Rust API, the JSON, the settings and the stored formats to `tests/compatibility`.

#[path = "../../../tests/compatibility/0.1/user.rs"]
mod frozen_in_rust;
#[path = "../../../tests/compatibility/listing.rs"]
mod listing;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use hmem::{Buffer, Endpoint, Key, Settings};
use listing::{assert_kept, releases};
use serde_json::Value;
use tempfile::tempdir;

use crate::ranks;
use crate::running::*;

fn frozen(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/compatibility/0.1").join(name)
}

fn text(file: PathBuf) -> String {
    std::fs::read_to_string(file).unwrap()
}

/// The path of each value, with its type unless it is null.
fn shape(path: &str, value: &Value) -> BTreeSet<String> {
    let kind = match value {
        Value::Object(fields) => {
            return fields
                .iter()
                .flat_map(|(key, it)| shape(&format!("{path}.{key}"), it))
                .collect();
        }
        Value::Array(items) => {
            return items.iter().flat_map(|item| shape(&format!("{path}[]"), item)).collect();
        }
        Value::Null => "",
        Value::Bool(_) => ": bool",
        Value::Number(_) => ": number",
        Value::String(_) => ": string",
    };
    [format!("{path}{kind}")].into()
}

#[test]
fn no_frozen_file_has_changed() {
    for release in releases() {
        clean("sha256sum").args(["--check", "--quiet", "SHA256SUMS"]).current_dir(release).text();
    }
}

#[test]
fn the_json_keeps_its_keys_and_types() {
    let directory = tempdir().unwrap();
    std::fs::copy(frozen("telemetry.json"), directory.path().join("sample")).unwrap();
    std::fs::write(directory.path().join("to be skipped"), "").unwrap();
    const EXCLUDING: [(&str, &str); 2] = [("HMEM_PROVIDER", "tcp"), ("HMEM_BACKEND", "cuda")];
    let runs = [
        ("info", simulated("info --json").envs(EXCLUDING).end()),
        ("check", without_vendors("check --provider shm --json").end()),
        ("bench", hmem("bench latency --size 8 --json").end()),
        ("report", hmem("report --json").arg(directory.path()).end()),
    ];
    let lines = |(name, ended): &(&str, Ended)| {
        assert_eq!(ended.status, Some(0), "{ended:?}");
        shape(name, &serde_json::from_str(&ended.out).unwrap())
    };
    assert_kept("json.txt", runs.iter().flat_map(lines).collect());
}

#[test]
fn each_setting_keeps_its_default_and_spellings() {
    for line in text(frozen("settings.txt")).lines() {
        let (setting, expected) = line.split_once(" -> ").unwrap();
        let (name, typed) = setting.split_once('=').unwrap();
        let settings = Settings::default().set(name, typed).unwrap();
        assert_eq!(settings.get(name).unwrap_or("unset"), expected, "{line}");
    }
}

#[test]
fn a_telemetry_file_is_read_and_written_with_nothing_lost() {
    let read = hmem::telemetry::Snapshot::read(&frozen("telemetry.json")).unwrap();
    let sample = serde_json::from_str(&text(frozen("telemetry.json"))).unwrap();
    let written = shape("", &serde_json::to_value(read).unwrap());
    assert_eq!(Vec::from_iter(shape("", &sample).difference(&written)), [""; 0]);
}

/// A metric's type, or its name with one of its labels, and that label's value if it is a fixed word.
fn metric_lines(line: &str) -> Vec<String> {
    let Some((name, labels)) = line.split_once('{') else {
        return Vec::from_iter(line.strip_prefix("# TYPE ").map(str::to_owned));
    };
    let labels = labels.split("\",").map(|label| label.split_once("=\"").unwrap());
    let line = |(label, value): (&str, &str)| match (name, label) {
        ("hmem_peer_bytes_total", "operation") | (_, "direction") => {
            format!("{name} {label}={}", value.split('"').next().unwrap())
        }
        _ => format!("{name} {label}"),
    };
    labels.map(line).collect()
}

#[test]
fn the_prometheus_and_anp_files_keep_their_names() {
    let directory = tempdir().unwrap();
    let mut commands = ranks::numbered(2, "", directory.path());
    for command in &mut commands {
        command.env("RCCL_ANP_CONFIG_FILE", frozen("anp-config.json")).current_dir(&directory);
    }
    assert_eq!(ranks::run(&mut commands), [""; 2]);
    let status = text(directory.path().join("anp/device_status_0.json"));
    assert_kept("anp-status.txt", shape("", &serde_json::from_str(&status).unwrap()));

    let mut fallback = simulated("bench read --from cuda:0 --to cuda:0 --allocator pool --size 1M");
    assert_eq!(fallback.env("HMEM_TELEMETRY", directory.path()).end().status, Some(0));
    let files = directory.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
    let pages: String =
        files.filter(|it| it.extension() == Some("prom".as_ref())).map(text).collect();
    assert_kept("prometheus.txt", pages.lines().flat_map(metric_lines).collect());
}

#[test]
fn an_address_a_key_and_a_handle_are_understood_or_refused_for_their_version() {
    // The address offers only shm, so nothing is dialled.
    let settings = Settings::default().set("HMEM_PROVIDER", "tcp").unwrap();
    let endpoint = Endpoint::open_with(&settings.set("HMEM_TCP_INTERFACE", "lo").unwrap()).unwrap();
    let bytes = |name| std::fs::read(frozen(name)).unwrap();
    let is_for_its_version = |why: &hmem::Error| {
        ["has format", "use the same hmem release"].iter().all(|it| why.to_string().contains(it))
    };
    if let Err(why) = endpoint.connect(&text(frozen("address.txt"))) {
        assert!(is_for_its_version(&why), "{why}");
    }
    match Key::from_bytes(&bytes("key.bin")) {
        Ok(key) => assert_eq!(key.region_len(), 96),
        Err(why) => assert!(is_for_its_version(&why), "{why}"),
    }
    // A restart makes even this host another.
    let why = Buffer::open(&bytes("handle.bin")).unwrap_err();
    assert!(why.to_string().contains("from another host") || is_for_its_version(&why), "{why}");
}

#[test]
fn the_frozen_provider_carries_transfers() {
    let directory = tempdir().unwrap();
    let mut compile = clean("cc");
    compile.current_dir(frozen("provider")).args(["-shared", "-fPIC", "-I.", "unix.c", "-o"]);
    compile.arg(directory.path().join("libhmem_provider_unix.so")).text();
    let mut check = hmem("check --provider unix --json");
    let report = check.env("HMEM_PROVIDER_PATH", directory.path()).json();
    assert_eq!(column(rows(&report["results"]), &["provider", "ok"]), ["unix true"]);
}
