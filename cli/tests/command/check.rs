use serde_json::Value;

use crate::running::*;

#[test]
fn with_no_settings_it_passes_in_silence() {
    let report = clean(HMEM).args(["check", "--json"]).json();
    assert_eq!(report["ok"], true);
    assert_fields(&report["results"][0], "operation provider from to bytes path ok");
    let on_host =
        rows(&report["results"]).iter().filter(|row| row["from"] == "host" && row["to"] == "host");
    assert_eq!(
        column(on_host, &["provider", "operation"]),
        ["none copy", "shm read", "shm send", "shm write", "tcp read", "tcp send", "tcp write"]
    );
}

#[test]
fn flags_narrow_it_and_the_tables_give_paths_with_reasons() {
    let text = hmem("check --provider TCP").env("HMEM_PROVIDER", "shm").text();
    assert!(!text.contains("shm") && text.contains("checks passed"), "{text}");
    assert!(text.lines().any(|line| line.starts_with("direct ") && line.len() > 20), "{text}");

    let report = simulated("check --from cuda:1 --to pinned --provider shm --json").json();
    assert_eq!(
        column(rows(&report["results"]), &["provider", "from", "to"]),
        ["shm cuda:1 pinned"]
    );
}

#[test]
fn every_pair_and_ability_passes_on_simulated_gpus() {
    let info = simulated("info --json").json();
    let gpus: Vec<_> =
        rows(&info["backends"]).iter().flat_map(|backend| rows(&backend["devices"])).collect();
    let places = [column(gpus.clone(), &["place"]), vec!["host".into(), "pinned".into()]].concat();
    assert!(
        ["cuda:1", "rocm:1"].iter().all(|gpu| places.iter().any(|place| place == gpu)),
        "{info}"
    );

    let report = simulated("check --json").json();
    let results = rows(&report["results"]);
    assert_eq!(column(results, &["ok"]), ["true"]);
    // Besides the copy, each of two providers sends, reads, writes, gathers and scatters.
    let covered = column(results, &["from", "to", "provider", "operation", "blocks"]);
    assert_eq!(covered.len(), places.len().pow(2) * (1 + 2 * 5));

    let paths = |provider: &str, from: &str, to: &str| {
        let large = |row: &&Value| row["bytes"].as_u64() > Some(512 << 10);
        let chosen =
            |row: &&Value| row["provider"] == provider && row["from"] == from && row["to"] == to;
        column(results.iter().filter(large).filter(chosen), &["path"])
    };
    assert_eq!(paths("shm", "cuda:0", "cuda:0"), ["ipc"]);
    assert_eq!(paths("tcp", "cuda:0", "cuda:0"), ["host-staged"]);
    assert_eq!(paths("shm", "cuda:0", "rocm:0"), ["host-staged"]);
    assert_eq!(paths("tcp", "host", "host"), ["direct"]);

    let tried = column(rows(&report["abilities"]), &["from", "allocator", "operation"]);
    for gpu in gpus {
        let mut claims = vec!["plain export".to_owned()];
        claims.extend((gpu["dma_buf"] == true).then(|| "plain dma-buf".to_owned()));
        if !gpu["place"].as_str().unwrap().starts_with("level-zero") {
            claims.extend(["plain kernel", "plain stream-copy", "vmm dma-buf"].map(str::to_owned));
        }
        for allocator in rows(&gpu["allocators"]).iter().filter_map(Value::as_str) {
            claims.extend(
                ["locate", "copy", "send", "read", "write"]
                    .map(|name| format!("{allocator} {name}")),
            );
        }
        for claim in claims {
            let claim = format!("{} {claim}", gpu["place"].as_str().unwrap());
            assert!(tried.contains(&claim), "{claim} was not tried");
        }
        let crosses = |row: &&Value| {
            row["from"] == gpu["place"] && row["to"] != gpu["place"] && row["to"] != "host"
        };
        let crossed = rows(&report["abilities"]).iter().filter(crosses);
        assert!(crossed.map(|row| &row["allocator"]).eq(rows(&gpu["allocators"])), "{gpu}");
    }
}

#[test]
fn strict_mode_does_not_fail_the_allocators_that_cannot_be_exported() {
    simulated("check --from cuda:0 --to cuda:0 --provider shm").env("HMEM_STRICT", "1").text();
}

#[test]
fn a_broken_ability_fails_only_its_rows_and_names_the_driver_call() {
    let broken = |arguments: &str| {
        let mut check =
            simulated(&format!("check --from cuda:0 --to cuda:0 --provider shm {arguments}"));
        let ended = check.env("SIM_FAIL", "cuMemAllocManaged:1+:999").end();
        assert!(ended.status == Some(1) && ended.err.contains("checks failed"), "{}", ended.err);
        ended.out
    };
    let report: Value = serde_json::from_str(&broken("--json")).unwrap();
    assert_eq!(report["ok"], false);
    for row in rows(&report["results"]).iter().chain(rows(&report["abilities"])) {
        let error = row["error"].as_str().unwrap_or_default();
        let named = error.contains("cuMemAllocManaged") && error.contains("999");
        assert_eq!(
            (row["ok"] == false, named),
            (row["allocator"] == "managed", row["ok"] == false),
            "{row}"
        );
    }
    let text = broken("");
    assert!(text.contains("FAILED") && text.contains("cuMemAllocManaged"), "{text}");
}

#[test]
fn it_passes_on_each_major_release_of_rocm() {
    for release in ["5", "6", "7"] {
        let mut check = simulated("check --from rocm:0 --to rocm:0 --provider shm");
        check.env("SIM_ROCM_VERSION", release).text();
    }
}

#[test]
fn a_provider_that_carries_only_frames_serves_every_operation() {
    let directory = tempfile::tempdir().unwrap();
    let api = concat!(env!("CARGO_MANIFEST_DIR"), "/../providers/api");
    let mut compile = std::process::Command::new("cc");
    compile.args([
        "-shared",
        "-fPIC",
        &format!("-I{api}/include"),
        &format!("{api}/examples/unix.c"),
    ]);
    compile.arg("-o").arg(directory.path().join("libhmem_provider_unix.so")).text();
    for (from, to) in [("host", "host"), ("cuda:0", "rocm:0")] {
        let mut check = simulated(&format!("check --from {from} --to {to} --provider unix --json"));
        let report = check.env("HMEM_PROVIDER_PATH", directory.path()).json();
        assert_eq!(column(rows(&report["results"]), &["path"]), ["eager", "host-staged"]);
    }
}
