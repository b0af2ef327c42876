//! The back end's contract, on the simulator in each way that Intel's drivers and GPUs differ.
//! Each case has a process of its own, since a driver starts once.

mod application;
mod copies;
mod guest;
mod sharing;

use std::process::Command;

use crate::backend::{self, Backend, Device, support};
use crate::place::Kind;
use crate::{Allocator, Buffer, ErrorKind, Place, Result};
use application::Application;

const MIB: usize = 1 << 20;
const GPU: Place = Place::LevelZero(1);
const ROLE: &str = "LEVEL_ZERO_TEST_ROLE";
const VARIANT: &str = "SIM_LEVEL_ZERO";
const EVERY_VARIANT: [(&str, &str); 5] =
    [(VARIANT, ""), (VARIANT, "old"), (VARIANT, "xe2"), (VARIANT, "tiles"), (VARIANT, "mixed")];

/// Runs the current test in a child process, after `prepare`.
fn spawn(role: &str, prepare: impl FnOnce(&mut Command) -> &mut Command) {
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", std::thread::current().name().unwrap()]).env(ROLE, role);
    let output = prepare(&mut child).output().unwrap();
    let [out, error] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(out.contains("1 passed") && output.status.success(), "{child:?}: {out}{error}");
}

/// Runs `test` once with each variable set. The loader is open, and no driver has started.
fn with_each(variables: &[(&str, &str)], test: fn(&Application)) {
    if std::env::var_os(ROLE).is_some() {
        return test(&Application::load());
    }
    let simulated = hmem_simulators::environment_of(&["level-zero"]);
    for (name, value) in variables {
        spawn("", |child| child.envs(simulated.clone()).env(name, value));
    }
}

fn with_driver(test: fn(&Application)) {
    with_each(&EVERY_VARIANT[..1], test);
}

fn plays(variant: &str) -> bool {
    std::env::var(VARIANT).is_ok_and(|value| value == variant)
}

fn level_zero() -> &'static dyn Backend {
    backend::get(Kind::LevelZero).unwrap()
}

fn device() -> Box<dyn Device> {
    level_zero().open(GPU.device().1).unwrap()
}

fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(seed);
    std::iter::repeat_with(|| random.u128(..).to_ne_bytes()).flatten().take(len).collect()
}

/// Writes bytes to a buffer and reads them back.
#[track_caller]
fn assert_holds_bytes(buffer: &Buffer) {
    let bytes = noise(buffer.len() as u64, buffer.len());
    buffer.copy_from_slice(&bytes).unwrap();
    assert!(buffer.to_vec().unwrap() == bytes);
}

#[track_caller]
fn assert_fails<T>(outcome: Result<T>, kind: ErrorKind, part: &str) {
    let error = outcome.err().expect("it should fail");
    assert!(error.kind() == kind && error.to_string().contains(part), "{error:?}");
}

#[test]
fn the_real_loaders_lack_only_the_symbols_that_came_later() {
    let later = ["zelGetLoaderVersion", "zeCommandListHostSynchronize"];
    let loaders =
        [("loader-1.8", "usr/lib/x86_64-linux-gnu", &later[..]), ("loader-1.33", "lib", &[][..])];
    // A loaded library would serve this process's other tests too.
    let Ok(role) = std::env::var(ROLE) else {
        let present = loaders.iter().filter(|it| support::installed("level-zero", it.0).is_some());
        return present.for_each(|(name, ..)| spawn(name, |child| child));
    };
    let (name, directory, absent) = loaders.into_iter().find(|it| it.0 == role).unwrap();
    let root = support::installed("level-zero", name).unwrap();
    let library = backend::open_library(&root.join(directory).join("libze_loader.so.1")).unwrap();
    assert_eq!(super::LevelZero::new(library).unwrap().ze.api.missing(), absent);
}
