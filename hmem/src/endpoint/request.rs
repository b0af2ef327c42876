//! An operation under way, and how it ended.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::PeerId;
use super::engine::{Engine, SlotId};
use super::path::{Path, Reason, Route};
use super::progress::Shared;
use crate::{Error, Result};

/// What a request did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Completion {
    /// How many bytes moved.
    pub len: usize,
    /// The message's tag. For a read or a write, the notice's, or 0.
    pub tag: u64,
    /// The other side.
    pub peer: PeerId,
    /// The way that the bytes took.
    pub path: Path,
    /// Why they took it.
    pub reason: Reason,
}

impl Completion {
    #[inline]
    pub(super) fn new(peer: PeerId, tag: u64, len: usize, route: Route) -> Self {
        Self { len, tag, peer, path: route.path(), reason: Reason(route.cause) }
    }
}

/// A send, receive, read or write. Once it has ended, well or badly, nothing writes its buffer,
/// and the source may be overwritten.
///
/// Dropping a request lets it go on, and keeps its buffers until it ends.
#[must_use = "only the request tells when the operation has ended, and how"]
pub struct Request(State);

enum State {
    Pending(Arc<Shared>, SlotId),
    Ended(Result<Completion>),
}

impl Request {
    #[inline]
    pub(super) fn pending(shared: &Arc<Shared>, slot: SlotId) -> Self {
        Self(State::Pending(shared.clone(), slot))
    }

    #[inline]
    pub(super) fn ended(outcome: Result<Completion>) -> Self {
        Self(State::Ended(outcome))
    }

    /// Whether it has ended. This makes progress, and never waits.
    #[inline]
    pub fn is_done(&mut self) -> bool {
        self.settle(Duration::ZERO).is_some()
    }

    /// Waits until it has ended.
    #[inline]
    pub fn wait(mut self) -> Result<Completion> {
        self.wait_timeout(Duration::MAX)
    }

    /// Waits at most `timeout`. [`TimedOut`](crate::ErrorKind::TimedOut) ends the wait, not the
    /// request.
    #[inline]
    pub fn wait_timeout(&mut self, timeout: Duration) -> Result<Completion> {
        self.settle(timeout)
            .cloned()
            .unwrap_or_else(|| Err(Error::timed_out("the request", timeout)))
    }

    /// Asks for it to end before any byte moves. Waiting then shows which came first: it gives
    /// [`Cancelled`](crate::ErrorKind::Cancelled), or the usual outcome.
    pub fn cancel(&mut self) {
        if let State::Pending(shared, slot) = &self.0
            && shared.process.is_current()
        {
            shared.lock().cancel(*slot);
            shared.run_mover();
        }
    }

    #[inline]
    fn settle(&mut self, timeout: Duration) -> Option<&Result<Completion>> {
        if matches!(self.0, State::Pending(..)) {
            self.await_end(timeout);
        }
        if let State::Ended(outcome) = &self.0 { Some(outcome) } else { None }
    }

    fn await_end(&mut self, timeout: Duration) {
        let State::Pending(shared, slot) = &self.0 else { return };
        if let Err(forked) = shared.process.check("request") {
            self.0 = State::Ended(Err(forked));
            return;
        }
        let (slot, mut ended) = (*slot, None);
        let look =
            |engine: &mut Engine| engine.has_ended(slot).then(|| ended = engine.take_outcome(slot));
        shared.wait(timeout, look);
        if let Some((outcome, _buffer)) = ended {
            self.0 = State::Ended(outcome);
        }
    }
}

#[cfg(test)]
impl Request {
    /// How it has ended, if it has, with no progress made.
    pub(super) fn look(&mut self) -> Option<Result<Completion>> {
        if let State::Pending(shared, slot) = &self.0 {
            let taken = shared.lock().take_outcome(*slot);
            self.0 = State::Ended(taken?.0);
        }
        self.settle(Duration::ZERO).cloned()
    }
}

impl Drop for Request {
    #[inline]
    fn drop(&mut self) {
        if let State::Pending(shared, slot) = &self.0
            && shared.process.is_current()
        {
            let buffer = shared.lock().detach(*slot);
            drop(buffer);
        }
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            State::Pending(..) => out.write_str("Request(pending)"),
            State::Ended(outcome) => write!(out, "Request({outcome:?})"),
        }
    }
}
