//! Gives the library the real one's soname, by which a process finds the copy that it has loaded.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libamdhip64.so.6,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
