//! The interface between hmem's core and its transports.
//!
//! A provider moves bytes. It knows no tags, no GPU vendor and no other provider. It offers
//! reliable, ordered frames over links and, if it can, bulk reads and writes of registered
//! memory. [`Provider`] states the contract.

mod error;
mod event;
mod memory;
mod provider;

pub use error::{Error, Result, Status};
pub use event::{Bytes, Event, EventKind, Events, Link};
pub use memory::{Direction, Key, Memory, MemoryKind, Registration, Span, Transfer};
pub use provider::{Abilities, LogLevel, Provider, Services};
