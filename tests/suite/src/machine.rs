//! What this process can see.

use std::time::{Duration, Instant};

use hmem::{Allocator, Place};
use serde_json::Value;

use crate::skip;

/// Whether `TEST_GPU=real` asks for the real CUDA driver.
pub fn real_gpu() -> bool {
    match std::env::var("TEST_GPU").unwrap_or_default().trim().to_lowercase().as_str() {
        "real" => true,
        "" | "simulated" => false,
        other => panic!("TEST_GPU is {other:?}: write real or simulated"),
    }
}

/// For a test that only simulators can show. Says why, if it is to be skipped.
pub fn skipped_on_real_gpu(why: &str) -> bool {
    if real_gpu() {
        skip(why);
    }
    real_gpu()
}

/// What `hmem info --json` would print.
pub fn info() -> Value {
    serde_json::to_value(hmem::info().unwrap()).unwrap()
}

fn devices() -> Vec<Value> {
    let info = info();
    let backends = info["backends"].as_array().unwrap();
    backends.iter().flat_map(|backend| backend["devices"].as_array().unwrap().clone()).collect()
}

/// What `hmem info` says of one GPU.
pub fn device(place: Place) -> Value {
    devices().into_iter().find(|device| device["place"] == place.to_string()).unwrap()
}

/// The allocators that a GPU claims.
pub fn allocators(place: Place) -> Vec<Allocator> {
    serde_json::from_value(device(place)["allocators"].take()).unwrap()
}

/// Host, pinned and every GPU that hmem lists. Fails if a vendor is missing, as a loop over the
/// result would then pass without it.
pub fn places() -> Vec<Place> {
    let listed = devices().into_iter().map(|device| device["place"].as_str().unwrap().parse());
    let gpus = listed.map(Result::<Place, _>::unwrap).filter(|place| place.is_gpu());
    let places: Vec<_> = [Place::Host, Place::Pinned].into_iter().chain(gpus).collect();
    let intel = std::env::var_os("HMEM_LEVEL_ZERO_LIBRARY").map(|_| Place::LevelZero(0));
    let mut expected = [Place::Cuda(0), Place::Rocm(0)].into_iter().chain(intel);
    assert!(expected.all(|gpu| places.contains(&gpu)), "a GPU is missing: {}", info());
    places
}

/// One GPU of each vendor.
pub fn first_gpus() -> Vec<Place> {
    places().into_iter().filter(|place| place.to_string().ends_with(":0")).collect()
}

/// Host memory and a GPU, for rules that do not depend on the vendor.
pub const HOST_AND_GPU: [Place; 2] = [Place::Host, Place::Cuda(0)];

/// Every ordered pair, an item with itself included.
pub fn pairs<A: Copy, B: Copy>(firsts: &[A], seconds: &[B]) -> Vec<(A, B)> {
    firsts.iter().flat_map(|&a| seconds.iter().map(move |&b| (a, b))).collect()
}

/// Waits for something that other threads or processes bring about.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(20);
    while !holds() {
        assert!(Instant::now() < deadline, "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(1));
    }
}
