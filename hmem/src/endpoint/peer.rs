//! Another endpoint, as this one sees it.

use std::fmt;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use hmem_provider_api::Bytes;

use super::engine::{Engine, Outgoing, host_bytes};
use super::path::{SMALL, Side};
use super::progress::Shared;
use super::transfer::Target;
use super::{Completion, Key, Label, Local, OneSided, Request};
use crate::memory::Gate;
use crate::{Buffer, Error, Result, Stream};

/// Names a peer of one endpoint. A peer that is lost and comes back has another.
// Its low half is an index, and its high half a serial number.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct PeerId(NonZeroU64);

/// Counted across the process, so that no endpoint takes another's peer for its own.
pub(super) fn next_serial() -> u32 {
    static SERIAL: AtomicU32 = AtomicU32::new(1);
    SERIAL.fetch_add(1, Ordering::Relaxed)
}

impl PeerId {
    pub(super) const NONE: Self = Self(NonZeroU64::MAX);

    pub(super) fn new(index: usize, serial: u32) -> Self {
        let serial = if serial == 0 { u32::MAX } else { serial };
        Self::from_bits(u64::from(serial) << 32 | u64::from(index as u32)).unwrap_or(Self::NONE)
    }

    #[inline]
    pub(crate) fn index(self) -> usize {
        self.0.get() as u32 as usize
    }

    pub(crate) fn serial(self) -> u32 {
        (self.0.get() >> 32) as u32
    }

    /// As a number, which is never 0.
    #[doc(hidden)]
    #[inline]
    pub fn to_bits(self) -> u64 {
        self.0.get()
    }

    /// The reverse. An endpoint takes a peer that it never had for a lost one.
    #[doc(hidden)]
    #[inline]
    pub fn from_bits(bits: u64) -> Option<Self> {
        NonZeroU64::new(bits).filter(|_| bits >> 32 != 0).map(Self)
    }
}

impl fmt::Display for PeerId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "peer {}", self.serial())
    }
}

impl fmt::Debug for PeerId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "PeerId({})", self.serial())
    }
}

/// Another endpoint. It may be used at once: operations wait until it has been reached, and fail
/// with [`PeerLost`](crate::ErrorKind::PeerLost) if it cannot be. Dropping this closes nothing.
#[derive(Clone)]
pub struct Peer {
    pub(super) shared: Arc<Shared>,
    pub(super) id: PeerId,
}

impl Peer {
    /// Its name in completions and filters.
    pub fn id(&self) -> PeerId {
        self.id
    }

    /// Waits until it has been reached, or cannot be.
    pub fn wait_connected(&self, timeout: Duration) -> Result<()> {
        self.shared.process.check("endpoint")?;
        let reached = |engine: &mut Engine| {
            engine.is_connected(self.id).map(|it| it.then_some(())).transpose()
        };
        let outcome = self.shared.wait(timeout, reached);
        outcome.ok_or_else(|| Error::timed_out("connecting", timeout))?
    }

    /// The provider that reaches it, while one does.
    pub fn provider(&self) -> Option<String> {
        self.shared.process.check("endpoint").ok()?;
        self.shared.lock().provider_of(self.id).map(str::to_owned)
    }

    /// Ends the connection. Its requests fail, and its messages that were not received are dropped.
    pub fn close(&self) {
        if self.shared.process.is_current() {
            self.shared.lock().close_peer(self.id);
            self.shared.run_mover();
        }
    }

    /// Sends `buffer` as a tagged message. The peer matches our messages in the order of these
    /// calls. The bytes must be ready, and stay as they are until the request ends.
    #[inline]
    pub fn send(&self, buffer: &Buffer, tag: u64) -> Result<Request> {
        self.shared.send(self.id, buffer, tag)
    }

    /// A [`send`](Peer::send) on any channel, with or without data.
    #[doc(hidden)]
    #[inline]
    pub fn send_labelled(&self, buffer: &Buffer, label: Label) -> Result<Request> {
        if self.shared.try_send(self.id, &label, buffer) {
            return Ok(Request::ended(Ok(Completion::new(self.id, label, buffer.len()))));
        }
        self.send_behind(buffer, label, Gate::default(), false)
    }

    /// A [`send`](Peer::send) whose bytes are read after the work now queued on `stream`. It
    /// keeps its place in the order of matching.
    pub fn send_after(&self, buffer: &Buffer, tag: u64, stream: Stream) -> Result<Request> {
        self.shared.process.check("endpoint")?;
        self.send_behind(buffer, tag.into(), Gate::after(Some(stream))?, false)
    }

    #[inline(never)]
    pub(super) fn send_behind(
        &self,
        buffer: &Buffer,
        label: Label,
        gate: Gate,
        confirmed: bool,
    ) -> Result<Request> {
        self.shared.process.check("endpoint")?;
        let side = Side::at(buffer.place())?;
        if buffer.is_gpu() && buffer.len() <= SMALL && gate.is_open() {
            let send = if confirmed { Self::send_confirmed } else { Self::send_labelled };
            return send(self, &buffer.to_vec()?.into(), label);
        }
        let message = Outgoing { label, side, sharing: buffer.sharing(), gate, confirmed };
        let mut engine = self.shared.lock();
        let slot = engine.send_message(self.id, buffer, message)?;
        Ok(Request::pending(engine.share(&self.shared), slot))
    }

    /// Copies bytes of the peer's region into `local`. The peer need do nothing. Reads and writes
    /// are in no order among themselves, or with messages.
    pub fn read<'a>(
        &self,
        local: impl Into<Local<'a>>,
        key: &Key,
        what: &OneSided,
    ) -> Result<Request> {
        self.operate_by_key(local.into(), key, what, false)
    }

    /// Copies bytes of `local` into the peer's region. If it fails, the remote ranges are
    /// undefined.
    pub fn write<'a>(
        &self,
        local: impl Into<Local<'a>>,
        key: &Key,
        what: &OneSided,
    ) -> Result<Request> {
        self.operate_by_key(local.into(), key, what, true)
    }

    fn operate_by_key(
        &self,
        local: Local<'_>,
        key: &Key,
        what: &OneSided,
        writes: bool,
    ) -> Result<Request> {
        self.shared.process.check("endpoint")?;
        let Some(plain) = what.plain(&self.shared, local, key, writes) else {
            return self.operate(local, Target::Known(key.clone()), what, writes);
        };
        let mut engine = self.shared.lock_for_message();
        let slot = engine.admit_operation(self.id, Some(key), local)?;
        engine.start_plain(self.id, slot, plain);
        Ok(Request::started(&self.shared, engine, slot))
    }

    pub(super) fn operate(
        &self,
        local: Local<'_>,
        target: Target,
        what: &OneSided,
        writes: bool,
    ) -> Result<Request> {
        self.shared.process.check("endpoint")?;
        // Declared first, so that one which is refused is dropped after the lock.
        let operation = what.check(&self.shared, local, target, writes)?;
        let mut engine = self.shared.lock_for_message();
        let slot = engine.admit_operation(self.id, operation.target.key(), local)?;
        engine.start_operation(self.id, slot, operation);
        Ok(Request::started(&self.shared, engine, slot))
    }
}

impl Shared {
    #[inline(never)]
    pub(super) fn send(self: &Arc<Self>, to: PeerId, buffer: &Buffer, tag: u64) -> Result<Request> {
        if self.send_express(to, tag, buffer) {
            return Ok(Request::ended(Ok(Completion::new(to, tag.into(), buffer.len()))));
        }
        self.send_later(to, buffer, tag)
    }

    #[inline(never)]
    fn send_later(self: &Arc<Self>, id: PeerId, buffer: &Buffer, tag: u64) -> Result<Request> {
        Peer { shared: self.clone(), id }.send_behind(buffer, tag.into(), Gate::default(), false)
    }

    /// Sends a small host message at once, if nothing stands in its way.
    #[inline(never)]
    pub(super) fn try_send(&self, to: PeerId, label: &Label, buffer: &Buffer) -> bool {
        // SAFETY: the caller holds the buffer.
        host_bytes(buffer).is_some_and(|bytes| unsafe { self.try_send_bytes(to, label, bytes) })
    }

    /// # Safety
    /// `bytes` is readable host memory.
    #[inline(always)]
    pub(super) unsafe fn try_send_bytes(&self, to: PeerId, label: &Label, bytes: Bytes) -> bool {
        if !self.process.is_current() {
            return false;
        }
        let mut engine = self.lock_for_message();
        // SAFETY: the caller's promise.
        let sent = unsafe { engine.try_send(to, label, bytes) };
        engine.count_send();
        sent
    }
}

impl fmt::Debug for Peer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Peer({})", self.id.serial())
    }
}
