//! Moves bytes between host, NVIDIA, AMD and Intel memory, within and between machines.

mod backend;
mod backoff;
mod endpoint;
mod error;
mod info;
mod loader;
mod memory;
mod place;
mod process;
mod sealed;
mod settings;
mod threads;

pub use endpoint::{
    Access, Completion, Endpoint, Envelope, Filter, Key, Local, OneSided, Path, Peer, PeerId,
    Reason, Region, Request,
};
pub use error::{Error, ErrorKind, Result};
pub use info::{BackendInfo, DeviceInfo, Info, ProviderInfo, ProviderState, info};
pub use memory::{Buffer, CopyRequest, Stream, copy, locate, start_copy};
pub use place::{Allocator, Place};
pub use settings::{Setting, Settings, configure};
