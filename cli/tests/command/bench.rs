use std::process::Stdio;

use crate::running::*;

#[test]
fn each_benchmark_reports_the_fixed_names_and_figures_that_agree() {
    for (arguments, expected) in [
        ("copy --size 1MiB", "copy none 1048576 1 local"),
        ("latency --size 8", "latency shm 8 1 eager"),
        ("bandwidth --size 1MiB --provider tcp", "bandwidth tcp 1048576 1 direct"),
        ("read --size 4k --blocks 64", "read shm 4096 64 direct"),
        ("write --size 1MiB --provider tcp", "write tcp 1048576 1 direct"),
    ] {
        let report = hmem(&format!("bench {arguments} --json")).json();
        let results = rows(&report["results"]);
        assert_eq!(
            column(results, &["operation", "provider", "bytes", "blocks", "path"]),
            [expected]
        );
        assert_eq!(column(results, &["from", "to"]), ["host host"]);
        let figure = |name: &str| results[0][name].as_f64().unwrap();
        let bytes = figure("gb_per_s") * figure("median_us") * 1e3;
        assert!((bytes / (figure("bytes") * figure("blocks")) - 1.0).abs() < 1e-9);
        assert!((figure("messages_per_s") * figure("median_us") - 1e6).abs() < 1e-3);
    }
}

#[test]
fn places_and_allocators_decide_the_path() {
    for (arguments, path) in [
        ("write --from cuda:0 --to cuda:1 --blocks 50 --size 4KiB", "ipc"),
        ("bandwidth --from cuda:0 --to cuda:0 --size 1MiB --allocator pool", "device-staged"),
        ("latency --from rocm:0 --to host --size 1MiB --allocator VMM", "host-staged"),
    ] {
        let ended = simulated(&format!("bench {arguments}")).end();
        assert_eq!(ended.status, Some(0), "{ended:?}");
        assert!(ended.out.lines().any(|line| line.starts_with(&format!("{path} "))), "{ended:?}");
    }
}

#[test]
fn without_a_size_it_sweeps_and_plots_each() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("a <plot>.svg");
    let report = hmem("bench copy --json --plot").arg(&file).json();
    let results = rows(&report["results"]);
    assert!(results[0]["bytes"] == 8 && results[results.len() - 1]["bytes"] == 16 << 20);
    let svg = std::fs::read_to_string(file).unwrap();
    assert!(svg.starts_with("<svg") && svg.contains("GB/s") && svg.contains("1 MiB"), "{svg}");
    assert_eq!(svg.matches("<circle").count(), results.len());
}

#[test]
fn the_second_process_ends_with_a_first_that_is_killed() {
    let first =
        Running(hmem("bench read").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    let read = |file: String| std::fs::read_to_string(file).unwrap_or_default();
    let second: u32 = eventually("a second process starts", || {
        read(format!("/proc/{0}/task/{0}/children", first.0.id())).trim().parse().ok()
    });
    eventually("it opens its endpoint", || {
        (std::fs::read_dir(format!("/proc/{second}/task")).ok()?.count() > 1).then_some(())
    });
    drop(first);
    eventually("it ends", || {
        let status = read(format!("/proc/{second}/status"));
        (status.is_empty() || status.contains("zombie")).then_some(())
    });
}
