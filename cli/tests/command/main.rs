//! The `hmem` command, run as a user runs it.

mod bad_input;
mod bench;
mod check;
mod info;
mod running;
mod serve;
