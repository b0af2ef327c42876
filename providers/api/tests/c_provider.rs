//! The example in C keeps the contract, which also shows that the header is enough to write one.

use std::process::Command;

use hmem_provider_api::conformance::{self, Outcome};
use hmem_provider_api::{Entry, Table};

#[test]
fn the_example_in_c_conforms() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("libhmem_provider_unix.so");
    let mut compile = Command::new("cc");
    compile.current_dir(env!("CARGO_MANIFEST_DIR"));
    compile.args(["-std=c99", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-Iinclude"]);
    assert!(compile.args(["examples/unix.c", "-o"]).arg(&file).status().unwrap().success());

    // SAFETY: it is our own provider, and is never unloaded.
    let table = unsafe {
        let library = Box::leak(Box::new(libloading::Library::new(&file).unwrap()));
        Table::from_entry(*library.get::<Entry>(b"hmem_provider_entry").unwrap()).unwrap()
    };
    let report = conformance::run(table, &[]);
    report.assert_passed();
    let outcome = |name| &report.outcomes().iter().find(|(check, _)| *check == name).unwrap().1;
    assert_eq!(*outcome("frames keep their order"), Outcome::Passed);
    assert!(
        matches!(outcome("many transfers queue"), Outcome::Skipped(why) if why.contains("BULK"))
    );
}
