//! How hmem finds a vendor's library, and what it makes of a real or a broken one.
//!
//! A process has one library of each vendor, so each question is put to a fresh one: this
//! executable again, with a clean environment.

mod broken;
mod level_zero;
mod real_rocm;
mod search;
#[path = "../../../tests/support/unpacked.rs"]
mod support;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use hmem::{Buffer, Endpoint, Place};
use serde::{Deserialize, Serialize};

/// What a process learned of one back end.
#[derive(Debug, Serialize, Deserialize)]
struct Seen {
    library: Option<PathBuf>,
    version: Option<String>,
    reason: String,
    warnings: Vec<String>,
    /// The process's memory map at the end.
    maps: String,
}

impl Seen {
    #[track_caller]
    fn assert_says(&self, part: &str) {
        assert!(self.reason.contains(part), "no {part:?} in {:?}", self.reason);
    }
}

/// Variables for [`ask`], beside hmem's own: the back end to report on, by default `rocm`,
const BACKEND: &str = "TEST_BACKEND";
/// a file that the application opens after hmem's first look and before its search,
const APPLICATION_LOADS: &str = "TEST_APPLICATION_LOADS";
/// and one that it opens after that search.
const APPLICATION_LOADS_LATE: &str = "TEST_APPLICATION_LOADS_LATE";
const REPORT: &str = "TEST_REPORT";

/// Asks a fresh process, which must also move host bytes and print nothing.
fn ask(variables: &[(&str, &dyn AsRef<OsStr>)]) -> Seen {
    let report = tempfile::NamedTempFile::new().unwrap();
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", "a_process_moves_host_bytes_whatever_it_finds", "--format", "terse"]);
    child.env_clear().env(REPORT, report.path()).envs(variables.iter().copied());
    let output = child.output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{}: {printed}", output.status);
    let is_the_harness =
        |line: &str| matches!(line, "" | "." | "running 1 test") || line.starts_with("test result");
    assert!(printed.lines().all(is_the_harness), "{printed}");
    serde_json::from_reader(report).unwrap()
}

struct Warnings(Mutex<Vec<String>>);

impl log::Log for Warnings {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        self.0.lock().unwrap().push(record.args().to_string());
    }

    fn flush(&self) {}
}

/// Also the other side of [`ask`].
#[test]
fn a_process_moves_host_bytes_whatever_it_finds() {
    static WARNINGS: Warnings = Warnings(Mutex::new(Vec::new()));
    log::set_logger(&WARNINGS).unwrap();
    log::set_max_level(log::LevelFilter::Warn);

    let bytes: Vec<u8> = (0..=255).cycle().take(100_000).collect();
    assert_eq!(hmem::locate(bytes.as_ptr()).unwrap(), Place::Host);
    let load = |variable| {
        // SAFETY: the tests name only their own stubs and real runtimes.
        let open = |file| unsafe { libloading::Library::new(file) }.unwrap();
        std::mem::forget(std::env::var_os(variable).map(open));
    };
    load(APPLICATION_LOADS);
    // Twice, to show that a warning is not repeated.
    let info = hmem::info().and_then(|_| hmem::info()).unwrap();
    load(APPLICATION_LOADS_LATE);
    assert_eq!(hmem::locate(bytes.as_ptr()).unwrap(), Place::Host);
    let (sender, receiver) = (Endpoint::open().unwrap(), Endpoint::open().unwrap());
    let peer = sender.connect(receiver.address()).unwrap();
    for place in [Place::Host, Place::Pinned] {
        let target = Buffer::alloc(bytes.len(), place).unwrap();
        let sent = peer.send(&Buffer::from(bytes.clone()), 7).unwrap();
        receiver.recv(&target, 7).unwrap().wait().and(sent.wait()).unwrap();
        assert_eq!(target.to_vec().unwrap(), bytes);
    }

    let Some(report) = std::env::var_os(REPORT) else { return };
    let name = std::env::var(BACKEND).unwrap_or("rocm".into());
    let backend = info.backends.into_iter().find(|backend| backend.name == name).unwrap();
    let seen = Seen {
        library: backend.library.map(PathBuf::from),
        version: backend.version,
        reason: backend.reason.unwrap_or_default(),
        warnings: WARNINGS.0.lock().unwrap().clone(),
        maps: std::fs::read_to_string("/proc/self/maps").unwrap(),
    };
    std::fs::write(report, serde_json::to_vec(&seen).unwrap()).unwrap();
}

/// Builds a shared library from C.
fn compile(file: &Path, source: &str, flags: &[&str]) {
    std::fs::create_dir_all(file.parent().unwrap()).unwrap();
    let text = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
    std::fs::write(&text, source).unwrap();
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-o"]).arg(file).arg(text.path()).args(flags);
    assert!(cc.status().unwrap().success());
}

/// The C of a HIP of this version that finds no device, and lacks the symbols in `without`.
fn hip_source(major: u32, minor: u32, without: &[&str]) -> String {
    let version = major * 10_000_000 + minor * 100_000;
    let every = hmem_sys::hip::Api::load(libloading::os::unix::Library::this().into()).missing();
    let define = |name: &str| match name {
        "hipRuntimeGetVersion" => {
            format!("int {name}(int *out) {{ *out = {version}; return 0; }}\n")
        }
        "hipGetErrorName" => format!("const char *{name}(int code) {{ return \"stub\"; }}\n"),
        _ => format!("int {name}(void) {{ return 100; }}\n"),
    };
    every.into_iter().filter(|name| !without.contains(name)).map(define).collect()
}

/// Whether the machine has a library of its own that would be found first.
fn has_own(backend: &str) -> bool {
    let library = ask(&[(BACKEND, &backend)]).library;
    library.inspect(|file| eprintln!("skipped: this machine has {}", file.display())).is_some()
}
