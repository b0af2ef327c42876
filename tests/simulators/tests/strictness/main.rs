//! The simulators catch what they claim to. No hmem code takes part.

#[macro_use]
mod harness;

mod controls;
mod memory;
mod rocm;
mod sharing;
mod streams;
