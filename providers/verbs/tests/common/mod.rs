//! What the tests on Soft-RoCE and on the simulated library share.

pub mod command;
pub mod failover;
pub mod library;
#[path = "../../../../tests/support/loadable.rs"]
mod loadable;

use std::time::{Duration, Instant};

use hmem_provider_api::{Table, conformance};
use hmem_suite::{Job, KIB, Link, PATIENCE, Route};
use hmem_verbs::Verbs;

pub const VERBS: Route = Route::Loaded("verbs");

/// Two sides with two ports each, on one switch. The first side has ports 0 and 1.
pub trait Rig: Copy {
    /// Whether a cable is pulled at the very byte, however busy the machine is.
    const IS_PUNCTUAL: bool = false;

    /// Each process sees only its own side's ports.
    fn job(self) -> Job;
    /// The bytes that a port's cable has carried, in both directions.
    fn traffic(self) -> [u64; 4];
    /// Returns at once, and pulls the cable when it has carried this much more.
    fn pull_after(self, port: usize, bytes: usize);
    fn is_pulled(self, port: usize) -> bool;
    fn plug(self, port: usize);

    /// What each cable carried during `work`.
    fn measure(self, work: impl FnOnce()) -> [usize; 4] {
        let before = self.traffic();
        work();
        let after = self.traffic();
        std::array::from_fn(|port| (after[port] - before[port]) as usize)
    }
}

/// Simulated GPUs, and the provider from its file.
pub fn job() -> Job {
    loadable::job("verbs")
}

/// Runs the conformance kit, with the two sides of each link on these devices.
pub fn conform([first, other]: [&str; 2]) {
    // From 9 s on, adapters wait longest for an answer, which a busy guest needs.
    let settings =
        [("HMEM_VERBS_DEVICE", first), ("HMEM_VERBS_DEVICE", other), ("HMEM_TIMEOUT", "9")];
    conformance::run_matching(Table::of::<Verbs>(), &settings, "", Duration::from_secs(90))
        .assert_passed();
}

/// Whether each cable took a chunk or more of `bytes`, which must have crossed the switch. How many
/// it takes depends on its delays, and so on when the machine is busy.
#[track_caller]
fn is_spread(carried: [usize; 4], bytes: usize) -> bool {
    let crossed = carried.chunks(2).all(|side| side[0] + side[1] >= bytes);
    assert!(crossed, "{carried:?} for {bytes} bytes");
    carried.iter().all(|&each| each >= 64 * KIB)
}

/// For many transfers together.
#[track_caller]
pub fn assert_spread(carried: [usize; 4], bytes: usize) {
    assert!(is_spread(carried, bytes), "{carried:?} for {bytes} bytes");
}

/// Repeats one transfer until it is spread. It may end before a rail is ready.
#[track_caller]
pub fn await_spread(link: &Link, bytes: usize, transfer: impl FnMut() -> [usize; 4]) {
    let what = format!("{bytes} bytes are not spread");
    repeat_until(link, &what, transfer, |carried| is_spread(carried, bytes));
}

/// Repeats a transfer until both sides find that what the cables carried `is_right`.
/// On a busy machine a rail can seem slow, and get next to nothing for several transfers.
#[track_caller]
pub fn repeat_until(
    link: &Link,
    complaint: &str,
    mut transfer: impl FnMut() -> [usize; 4],
    is_right: impl Fn([usize; 4]) -> bool,
) {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let carried = transfer();
        if link.both(is_right(carried)) {
            return;
        }
        assert!(Instant::now() < deadline, "{complaint}: {carried:?}");
    }
}
