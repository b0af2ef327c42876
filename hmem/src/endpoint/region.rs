//! Memory that peers may read and write by themselves.

use std::fmt;
use std::sync::{Arc, Weak};

use hmem_provider_api::{Abilities, Memory};
use serde::{Deserialize, Serialize};

use super::engine::Exposure;
use super::key::{Contents, Key};
use super::path::Side;
use super::progress::Shared;
use super::request::Request;
use super::transfer::{Closing, Start, describe};
use crate::memory::share::{self, Export, Registered, Sharing};
use crate::memory::{Layout, Runs};
use crate::process::random;
use crate::{Allocator, Buffer, Error, ErrorKind, Result};

const MAX_BUFFERS: usize = 1 << 17;

/// What peers may do with a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Access {
    /// Read it.
    Read,
    /// Write it.
    Write,
    /// Both.
    ReadWrite,
}

impl Access {
    pub(super) fn check(self, writes: bool) -> Result<()> {
        let (is, needs) = match (self, writes) {
            (Self::Read, true) => ("read-only", "write"),
            (Self::Write, false) => ("write-only", "read"),
            _ => return Ok(()),
        };
        let message = format!("the region is {is}: its owner must register it with {needs} access");
        Err(Error::new(ErrorKind::Denied, message))
    }

    fn flags(self) -> u32 {
        match self {
            Self::Read => Memory::REMOTE_READ,
            Self::Write => Memory::REMOTE_WRITE,
            Self::ReadWrite => Memory::REMOTE_READ | Memory::REMOTE_WRITE,
        }
    }
}

pub(super) fn closed() -> Error {
    Error::new(ErrorKind::Closed, "this key's region has been closed: ask its owner for a new key")
}

/// A region, as its endpoint and the transfers that use it hold it.
pub(super) struct Registration {
    pub memory: Arc<Layout>,
    /// The buffers, by their offsets in the region.
    pub buffers: Runs,
    pub access: Access,
    pub export: Export,
    /// For each provider, one for each buffer, or none.
    pub exposures: Vec<Vec<Exposure>>,
    _listed: Option<Registered>,
}

/// One buffer or many, end to end behind one [`Key`]. Dropping it closes it without waiting, and
/// its buffers stay allocated until every peer has let go.
pub struct Region {
    pub(super) shared: Arc<Shared>,
    pub(super) registration: Weak<Registration>,
    pub(super) key: Key,
}

impl Region {
    pub(super) fn register(
        shared: &Arc<Shared>,
        buffers: &[Buffer],
        access: Access,
    ) -> Result<Self> {
        shared.process.check("endpoint")?;
        if buffers.len() > MAX_BUFFERS {
            return Err(Error::invalid(format!(
                "a region takes at most {MAX_BUFFERS} buffers, not {}: register several",
                buffers.len()
            )));
        }
        let memory = Buffer::concatenate(buffers)?;
        let side = Side::at(memory.site.place())?;
        let (export, sharing) = export(&memory, buffers);
        let mappable = matches!(sharing, Sharing::Mappable(_));
        let listed =
            (mappable || memory.site.is_gpu()).then(|| Registered::new(&memory, &export, mappable));

        let providers = shared.lock().providers();
        let expose = |(port, (_, abilities)): (usize, &(_, Abilities))| {
            expose_all(shared, port, *abilities, &memory, access)
        };
        let exposures: Vec<_> = providers.iter().enumerate().map(expose).collect();
        let reaching = providers.iter().zip(&exposures).filter(|(_, each)| !each.is_empty());
        let keys = |each: &[Exposure]| each.iter().map(|exposure| exposure.key.clone()).collect();
        let key = Key::new(Contents {
            owner: shared.id,
            region: u128::from_ne_bytes(random()),
            access,
            side,
            export: export.ticket(0).export,
            sharing,
            lengths: memory.runs().all().iter().map(|run| run.len).collect(),
            providers: reaching.map(|((name, _), each)| ((*name).to_owned(), keys(each))).collect(),
        });
        let (memory, buffers) = (Arc::new(memory), key.buffers().clone());
        let registration =
            Arc::new(Registration { memory, buffers, access, export, exposures, _listed: listed });
        let weak = Arc::downgrade(&registration);
        shared.mover.lock().resources.regions.insert(key.region(), registration);
        Ok(Self { shared: shared.clone(), registration: weak, key })
    }

    /// What a peer needs to use it.
    pub fn key(&self) -> &Key {
        &self.key
    }

    /// Its length in bytes.
    pub fn len(&self) -> usize {
        self.key.len()
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.key.is_empty()
    }

    /// Closes it, and waits until no peer can touch it.
    ///
    /// A stopped process on this host may hold it for longer than `HMEM_TIMEOUT`. Then this
    /// fails with [`ErrorKind::TimedOut`], and the buffers stay allocated until it lets go or ends.
    pub fn close(self) -> Result<()> {
        let Some(mut closing) = self.start_closing() else { return Ok(()) };
        let timeout = self.shared.timeout;
        closing.wait_timeout(timeout).map(drop).map_err(|error| match error.kind() {
            ErrorKind::TimedOut => Error::new(
                ErrorKind::TimedOut,
                format!("a peer still holds the region after {timeout:?}; is it stopped?"),
            ),
            _ => error,
        })
    }

    fn start_closing(&self) -> Option<Request> {
        let shared = Some(&self.shared).filter(|shared| shared.process.is_current())?;
        let registration = shared.mover.lock().resources.regions.remove(&self.key.region())?;
        let slot = shared.lock().run_alone(|id| Start::new(id, Closing::new(registration)));
        shared.run_mover();
        Some(Request::pending(shared, slot))
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        self.start_closing();
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Region({} bytes, {:?})", self.len(), self.key.access())
    }
}

/// Offers the memory to other processes if it can be, and otherwise to this one.
fn export(memory: &Layout, buffers: &[Buffer]) -> (Export, Sharing) {
    let exported = Export::new(memory.clone()).and_then(|export| share::serve().map(|()| export));
    let sharing = match &exported {
        Ok(export) => Sharing::Mappable(export.ticket(0)),
        Err(_) if !memory.site.is_gpu() => Sharing::Unregistered,
        Err(why) => {
            log::info!("a region on {} cannot be mapped by its peers: {why}", memory.site.place());
            let allocators = buffers.iter().map(Buffer::allocator);
            let hardest =
                allocators.max_by_key(|&it| (it != Allocator::Plain, it != Allocator::Vmm));
            Sharing::Unexportable(hardest.unwrap_or_default())
        }
    };
    (exported.unwrap_or_else(|_| Export::local(memory.clone())), sharing)
}

/// Registers every buffer with a provider, or none if it refuses one.
fn expose_all(
    shared: &Shared,
    port: usize,
    abilities: Abilities,
    memory: &Layout,
    access: Access,
) -> Vec<Exposure> {
    let needed = Abilities::BULK | if memory.site.is_gpu() { Abilities::DEVICE_MEMORY } else { 0 };
    let mut exposures = Vec::new();
    for run in memory.runs().all().iter().take_while(|_| abilities.flags & needed == needed) {
        let described = describe(&memory.window(run.start, run.len), access.flags());
        // SAFETY: the registration keeps the memory until `Closing` has withdrawn the exposures.
        match described.and_then(|(it, _dma_buf)| unsafe { shared.lock().expose(port, &it) }) {
            Ok(exposure) => exposures.push(exposure),
            Err(why) => {
                log::info!("a region is out of a provider's reach: {why}");
                // No peer has seen their keys, so none can be using them.
                for exposure in exposures.drain(..) {
                    shared.lock().withdraw(&exposure);
                }
                break;
            }
        }
    }
    exposures
}
