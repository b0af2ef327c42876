//! The calls that only hmem's plugins make: what NCCL's and libfabric's interfaces need of an
//! endpoint, beyond what users are promised.

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use hmem_provider_api::Abilities;

use super::address::Brief;
use super::engine::{Call, Matched};
use super::progress::Shared;
use super::transfer::Target;
use super::{
    Access, BriefAddress, Endpoint, Envelope, Filter, Label, Local, OneSided, Peer, PeerId, Queue,
    Region, Request, start_receive, wire,
};
use crate::{Buffer, Error, Result, loader};

/// Names the endpoint at this address, as [`Peer::identity`] does.
pub fn identity(address: &BriefAddress) -> Result<[u8; 16]> {
    Ok(Brief::decode(address)?.0.id().0)
}

#[doc(hidden)]
impl Endpoint {
    /// The address in 64 bytes. The first call opens a TCP side door, whatever `HMEM_PROVIDER`
    /// says, at which a caller learns the full address.
    pub fn brief_address(&self) -> Result<BriefAddress> {
        self.shared.process.check("endpoint")?;
        let mut known = self.brief_address.lock();
        if let Some(address) = *known {
            return Ok(address);
        }
        let side_door = loader::open_side_door(&self.settings)?;
        let mut engine = self.shared.lock();
        let address = Brief::encode(engine.secret, side_door.address())?;
        engine.add_side_door(side_door);
        Ok(*known.insert(address))
    }

    /// As [`Endpoint::connect`], except that a lost peer is given while it has messages here.
    pub fn connect_brief(&self, address: &BriefAddress) -> Result<Peer> {
        self.call(address, false)
    }

    /// A new peer on both sides, with a link of its own. The other side learns of it from its
    /// first message.
    pub fn connect_apart(&self, address: &BriefAddress) -> Result<Peer> {
        self.call(address, true)
    }

    fn call(&self, address: &BriefAddress, apart: bool) -> Result<Peer> {
        let (secret, side_door) = Brief::decode(address)?;
        self.brief_address()?;
        let id = self.shared.lock().connect_brief(Call { secret, apart }, side_door)?;
        Ok(self.peer(id))
    }

    /// A [`probe`](Endpoint::probe) that takes the message out of matching.
    pub fn claim(&self, filter: Filter) -> Option<Claimed> {
        self.shared.process.check("endpoint").ok()?;
        let matched =
            self.shared.wait(std::time::Duration::ZERO, |engine| engine.claim(&filter))?;
        let envelope = matched.envelope();
        Some(Claimed { shared: self.shared.clone(), envelope, matched: Some(matched) })
    }

    /// Waits, at most `timeout`, for the ends of injected messages and of dropped requests.
    pub fn await_detached(&self, timeout: std::time::Duration) {
        if self.shared.process.is_current() {
            self.shared.wait(timeout, |engine| (!engine.has_detached()).then_some(()));
        }
    }

    /// A [`send`](Peer::send) that makes no [`Peer`] unless the message has to wait.
    #[inline]
    pub fn send_to(&self, peer: PeerId, buffer: &Buffer, tag: u64) -> Result<Request> {
        self.shared.send(peer, buffer, tag)
    }

    /// A new queue for this endpoint's requests.
    pub fn queue(&self) -> Queue {
        Queue::new(&self.shared)
    }

    /// A region for transfers [in place](OneSided::in_place). It fails unless every provider takes
    /// the memory. No GPU is taken into use, and only this call asks a driver anything.
    ///
    /// # Safety
    /// As for [`Buffer::wrap`], until the region has been closed. `dma_buf` holds the memory from
    /// that offset on.
    pub unsafe fn register_in_place(
        &self,
        pointer: *mut u8,
        len: usize,
        on_gpu: bool,
        dma_buf: Option<(BorrowedFd<'_>, u64)>,
        access: Access,
    ) -> Result<Region> {
        // SAFETY: the caller's promise.
        let buffer = unsafe {
            if on_gpu { Buffer::wrap(pointer, len, ())? } else { Buffer::wrap_host(pointer, len) }
        };
        if on_gpu && !buffer.is_gpu() && len != 0 {
            return Err(Error::invalid(format!(
                "no GPU driver that hmem may use knows the memory at {pointer:p}: see \
                 HMEM_BACKEND and `hmem info`"
            )));
        }
        Region::register_in_place(&self.shared, &buffer, dma_buf, access)
    }
}

#[doc(hidden)]
impl Peer {
    /// Names its endpoint, unless it was lost long ago.
    pub fn identity(&self) -> Option<[u8; 16]> {
        self.shared.process.check("endpoint").ok()?;
        self.shared.lock().endpoint_of(self.id).map(|endpoint| endpoint.0)
    }

    /// Sends a copy of `bytes`, with no request. Says false if too many wait already.
    pub fn inject(&self, bytes: &[u8], label: Label) -> Result<bool> {
        // SAFETY: they are a slice.
        if unsafe { self.shared.try_send_bytes(self.id, &label, bytes.into()) } {
            return Ok(true);
        }
        self.shared.process.check("endpoint")?;
        self.shared.lock().inject_later(self.id, label, bytes)
    }

    /// A send that ends only when the peer has the message, and so all of ours before it.
    pub fn send_confirmed(&self, buffer: &Buffer, label: Label) -> Result<Request> {
        self.send_behind(buffer, label, Default::default(), true)
    }

    /// A [`read`](Peer::read) of the region with this [`Region::brief_key`].
    pub fn read_brief<'a>(
        &self,
        local: impl Into<Local<'a>>,
        key: u64,
        what: &OneSided,
    ) -> Result<Request> {
        self.operate(local.into(), Target::Brief(key), what, false)
    }

    /// A [`write`](Peer::write) to the region with this [`Region::brief_key`].
    pub fn write_brief<'a>(
        &self,
        local: impl Into<Local<'a>>,
        key: u64,
        what: &OneSided,
    ) -> Result<Request> {
        self.operate(local.into(), Target::Brief(key), what, true)
    }
}

#[doc(hidden)]
impl Region {
    /// A random number by which peers can ask for the key, if that fits in a frame, as one
    /// buffer's does.
    pub fn brief_key(&self) -> u64 {
        let fits = self.key.as_bytes().len() + wire::HEADER_ROOM <= Abilities::MIN_FRAME as usize;
        if fits && self.shared.process.is_current() {
            self.shared.lock().brief_keys.insert(self.brief, self.key.clone());
        }
        self.brief
    }

    /// Gives a new region the caller's brief key, so that one can serve at several endpoints. It
    /// is random, and never used again at this one.
    pub fn with_brief_key(mut self, key: u64) -> Self {
        self.brief = key;
        self.brief_key();
        self
    }
}

/// A message that only its holder can receive. Dropping it discards the message.
pub struct Claimed {
    shared: Arc<Shared>,
    envelope: Envelope,
    matched: Option<Matched>,
}

impl Claimed {
    /// What is known of it.
    pub fn envelope(&self) -> Envelope {
        self.envelope
    }

    /// Receives it, or as much of it as fits.
    pub fn recv(mut self, buffer: &Buffer) -> Result<Request> {
        self.receive(buffer)
    }

    fn receive(&mut self, buffer: &Buffer) -> Result<Request> {
        start_receive(&self.shared, buffer, None, |engine, gate| {
            engine.check_open()?;
            let matched = self.matched.take().ok_or_else(|| Error::invalid("it was received"))?;
            Ok(engine.receive_matched(buffer, gate, true, matched))
        })
    }
}

impl Drop for Claimed {
    fn drop(&mut self) {
        if self.matched.is_some() {
            drop(self.receive(&Buffer::empty()));
        }
    }
}
