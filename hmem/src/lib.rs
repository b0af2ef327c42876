//! Moves bytes between host, NVIDIA, AMD and Intel memory, within and between machines.

mod backend;
mod error;
mod place;
mod process;
mod settings;

pub use error::{Error, ErrorKind, Result};
pub use place::{Allocator, Place};
pub use settings::{Setting, Settings, configure};
