use crate::running::*;

#[test]
fn a_usage_error_names_its_cause_and_exits_with_2() {
    for (arguments, words) in [
        ("", &["Usage"][..]),
        ("chekc", &["check"]),
        ("check --from gpu", &["\"gpu\"", "cuda:N"]),
        ("check --provider tpc", &["\"tpc\"", "shm, tcp"]),
        ("check --peer nonsense", &["--peer", "address"]),
        ("bench", &["OPERATION"]),
        ("bench latency --provider tpc", &["\"tpc\""]),
        ("bench latency --peer =", &["--peer", "address"]),
        ("bench copy --peer x", &["leave out --peer"]),
        ("bench copy --provider tcp", &["leave out --provider"]),
        ("bench copy --plot /missing/plot.png", &["plot.png", "ends in .svg"]),
        ("bench copy --size 16apples", &["16apples", "16MiB"]),
        ("bench copy --size 0", &["--size", "1 B"]),
        ("bench copy --size -1", &["--size", "1 B"]),
        ("bench copy --size 1TiB", &["16 GiB"]),
        ("bench copy --blocks 2", &["read and write"]),
        ("bench read --blocks 0", &["--blocks"]),
        ("bench read --blocks 1048577", &["1048576"]),
        ("bench read --blocks 1048576 --size 16GiB", &["lower --blocks or --size"]),
        ("bench copy --allocator slab", &["vmm"]),
        ("bench copy --allocator pool", &["pool", "host"]),
    ] {
        hmem(arguments).refused(2, words);
    }
}

#[test]
fn an_absent_place_fails_with_the_reason() {
    for command in ["check", "bench copy", "bench latency", "bench read"] {
        for flag in ["--from", "--to"] {
            hmem(&format!("{command} {flag} cuda:0")).refused(1, &["cuda", "HMEM_BACKEND"]);
        }
    }
    simulated("bench write --to cuda:7").refused(1, &["cuda:7"]);
}

#[test]
fn a_bad_setting_is_named_by_every_command() {
    for command in ["info", "check", "bench copy", "serve"] {
        for (name, value) in
            [("HMEM_TIMEOUT", "soon"), ("HMEM_LOG", "hmem=loud"), ("HMEM_LOG", "verbose")]
        {
            hmem(command).env(name, value).refused(2, &[name, value]);
        }
    }
    for command in ["check", "bench latency", "serve"] {
        for (name, value) in [("HMEM_PROVIDER", "tpc"), ("HMEM_TCP_INTERFACE", "eht0")] {
            hmem(command).env(name, value).refused(2, &[name, value]);
        }
    }
    hmem("check").env("HMEM_PROVIDER", "shm,tpc").refused(2, &["HMEM_PROVIDER", "tpc"]);
    hmem("check --provider tcp").env("HMEM_TCP_INTERFACE", "eht0").refused(2, &["eht0"]);
}

#[test]
fn warning_is_a_log_level() {
    let ended = hmem("info").env("HMEM_LOG", "WARNING").env("HMEM_TIMEOTU", "5").end();
    assert!(ended.status == Some(0) && ended.err.contains("HMEM_TIMEOTU"), "{ended:?}");
}

#[test]
fn a_misspelt_setting_warns_once_although_two_processes_see_it() {
    let ended = hmem("check --provider shm").env("HMEM_TIMEOTU", "5").end();
    assert_eq!((ended.status, ended.err.lines().count()), (Some(0), 1), "{}", ended.err);
    assert!(ended.err.contains("HMEM_TIMEOTU") && ended.err.contains("HMEM_TIMEOUT"));
}

#[test]
fn a_plot_that_cannot_be_written_loses_no_results() {
    let ended = hmem("bench copy --size 8 --json --plot /missing/plot.svg").end();
    assert!(ended.status == Some(1) && ended.err.contains("/missing/plot.svg"), "{ended:?}");
    assert!(ended.out.contains("median_us"));
}
