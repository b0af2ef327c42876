//! Finds the vendors' real libraries and headers, for the tests of any crate.

use std::env::var_os;
use std::path::PathBuf;

/// What `tests/install.d/VENDOR` unpacked under `name`, or else says that the test is skipped.
pub fn installed(vendor: &str, name: &str) -> Option<PathBuf> {
    let variable = |name| var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let root = cache.unwrap_or_default().join("hmem").join(vendor).join(name);
    if root.join("installed").exists() {
        return Some(root);
    }
    if let Ok(why) = std::fs::read_to_string(root.join("skipped")) {
        eprintln!("skipped: {}", why.trim());
        return None;
    }
    let is_required = var_os("REQUIRE_TEST_TOOLS").is_some_and(|value| value == "1");
    let why = format!("no {}; tests/install makes it on x86_64", root.display());
    assert!(!(is_required && cfg!(target_arch = "x86_64")), "{why}");
    eprintln!("skipped: {why}");
    None
}
