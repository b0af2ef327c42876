//! Starts the command, and reads what it prints.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

pub const HMEM: &str = env!("CARGO_BIN_EXE_hmem");

/// A command that has none of the caller's settings, and stops by itself if it hangs.
pub fn clean(program: &str) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        if name.to_string_lossy().starts_with("HMEM_") {
            command.env_remove(name);
        }
    }
    // SAFETY: `alarm` is async-signal-safe.
    unsafe {
        command.pre_exec(|| {
            libc::alarm(180);
            Ok(())
        })
    };
    command
}

/// `hmem` with these space-separated arguments, on host memory and loopback only.
pub fn hmem(arguments: &str) -> Command {
    let mut command = clean(HMEM);
    command.args(arguments.split_whitespace());
    command.env("HMEM_BACKEND", "host").env("HMEM_TCP_INTERFACE", "lo");
    command
}

/// The same with two simulated GPUs of each vendor.
pub fn simulated(arguments: &str) -> Command {
    let mut command = hmem(arguments);
    command.env_remove("HMEM_BACKEND").envs(hmem_simulators::environment());
    command
}

/// The same with no vendor's library, whatever this machine has.
pub fn without_vendors(arguments: &str) -> Command {
    let mut command = hmem(arguments);
    let settings = ["HMEM_CUDA_LIBRARY", "HMEM_ROCM_LIBRARY", "HMEM_LEVEL_ZERO_LIBRARY"];
    command.env_remove("HMEM_BACKEND").envs(settings.map(|name| (name, "/missing/library.so")));
    command
}

#[derive(Debug)]
pub struct Ended {
    pub status: Option<i32>,
    pub out: String,
    pub err: String,
}

pub trait Run {
    fn end(&mut self) -> Ended;

    /// The standard output of a run that succeeds in silence.
    #[track_caller]
    fn text(&mut self) -> String {
        let Ended { status, out, err } = self.end();
        let failures: Vec<_> = out.lines().filter(|line| line.contains(r#""error": ""#)).collect();
        assert!(status == Some(0) && err.is_empty(), "status {status:?}: {err}{failures:#?}");
        out
    }

    #[track_caller]
    fn json(&mut self) -> Value {
        serde_json::from_str(&self.text()).unwrap()
    }

    /// Expects this exit status, no results, and an error that holds each of `words`.
    #[track_caller]
    fn refused(&mut self, status: i32, words: &[&str]) {
        let ended = self.end();
        let explained = words.iter().all(|word| ended.err.contains(word));
        assert!(ended.status == Some(status) && explained && ended.out.is_empty(), "{ended:?}");
    }
}

impl Run for Command {
    fn end(&mut self) -> Ended {
        let output = self.output().unwrap();
        let [out, err] =
            [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
        Ended { status: output.status.code(), out, err }
    }
}

/// A process that is killed when this is dropped.
pub struct Running(pub Child);

impl Running {
    /// Starts a process and returns its first line, which is empty if it ends without one.
    pub fn until_first_line(command: &mut Command) -> (Self, String) {
        let mut running = Self(command.stdout(Stdio::piped()).spawn().unwrap());
        let mut line = String::new();
        BufReader::new(running.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        (running, line.trim().to_owned())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn rows(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

/// The distinct values that `rows` have in these fields, each joined by spaces.
pub fn column<'a>(rows: impl IntoIterator<Item = &'a Value>, fields: &[&str]) -> Vec<String> {
    let cell = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let line =
        |row: &Value| fields.iter().map(|field| cell(&row[field])).collect::<Vec<_>>().join(" ");
    rows.into_iter().map(line).collect::<BTreeSet<_>>().into_iter().collect()
}

#[track_caller]
pub fn assert_fields(object: &Value, names: &str) {
    for name in names.split(' ') {
        assert!(object.get(name).is_some(), "no {name} in {object}");
    }
}

#[track_caller]
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(start.elapsed() < Duration::from_secs(30), "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

pub fn skip_for_missing_tool(why: &str) {
    assert!(std::env::var("REQUIRE_TEST_TOOLS").as_deref() != Ok("1"), "{why}");
    // Straight to the stream, since the harness hides what a passing test prints.
    std::io::Write::write_all(&mut std::io::stderr(), format!("skipped: {why}\n").as_bytes())
        .unwrap();
}
