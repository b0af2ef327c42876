//! One build serves every machine.

use crate::running::*;

#[test]
fn the_command_and_the_providers_link_only_glibc_and_libgcc() {
    const ALLOWED: [&str; 8] = [
        "ld-linux",
        "libc.so",
        "libdl.so",
        "libgcc_s.so",
        "libm.so",
        "libpthread.so",
        "librt.so",
        "libutil.so",
    ];
    let beside = |file| std::env::current_exe().unwrap().with_file_name(file);
    for file in [HMEM.into(), beside("libhmem_provider_shm.so"), beside("libhmem_provider_tcp.so")]
    {
        let Ok(output) = clean("readelf").arg("-d").arg(&file).output() else {
            return skip_for_missing_tool("readelf, of binutils, is not installed");
        };
        let text = String::from_utf8(output.stdout).unwrap();
        let needed = text.lines().filter(|line| line.contains("(NEEDED)"));
        let needed: Vec<_> = needed.map(|line| line.split(['[', ']']).nth(1).unwrap()).collect();
        let is_allowed = |name: &&str| ALLOWED.iter().any(|start| name.starts_with(start));
        assert!(
            needed.contains(&"libc.so.6") && needed.iter().all(is_allowed),
            "{file:?}: {needed:?}"
        );
    }
}

#[test]
fn info_succeeds_in_silence_with_no_vendor_library() {
    let info = without_vendors("info --json").json();
    assert_eq!(
        column(rows(&info["backends"]), &["name", "available", "broken"]),
        ["cuda false false", "host true false", "level-zero false false", "rocm false false"]
    );
}
