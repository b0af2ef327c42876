//! The state of each request, from its start until its owner has seen how it ended.

use std::any::Any;

use super::Engine;
use crate::endpoint::transfer::{JobId, Operation, Signal, Start, Work};
use crate::endpoint::wire::TransferId;
use crate::endpoint::{Completion, PeerId};
use crate::{Buffer, Error, ErrorKind, Result};

pub(crate) type SlotId = usize;

pub(super) struct Slot {
    pub stage: Stage,
    pub peer: Option<PeerId>,
    /// A tagged request's. It leaves with the outcome, since dropping it may call a driver.
    pub buffer: Option<Buffer>,
    /// Nobody will ask for the outcome.
    detached: bool,
}

pub(super) enum Stage {
    /// A receive, by its number among the posted ones.
    Posted(usize),
    /// A send in its peer's queue.
    Queued(TransferId),
    /// A one-sided operation that waits for a link, by its place among its peer's.
    Unlinked(usize),
    Running(JobId),
    /// Too late to cancel.
    Committed,
    Ended(Result<Completion>),
}

pub(super) fn cancelled() -> Error {
    Error::new(ErrorKind::Cancelled, "the request was cancelled")
}

impl Engine {
    #[inline]
    pub(super) fn new_slot(&mut self, peer: Option<PeerId>, buffer: Option<Buffer>) -> SlotId {
        if let Some(peer) = peer.and_then(|peer| self.peer(peer)) {
            peer.pending += 1;
        }
        self.slots.insert(Slot { stage: Stage::Committed, peer, buffer, detached: false })
    }

    #[inline]
    pub fn complete(&mut self, id: SlotId, outcome: Result<Completion>) {
        let slot = &mut self.slots[id];
        slot.stage = Stage::Ended(outcome);
        let (peer, detached) = (slot.peer.take(), slot.detached);
        if let Some(peer) = peer.and_then(|peer| self.peer(peer)) {
            peer.pending -= 1;
        }
        if detached {
            self.discard_slot(id);
        }
        self.stirred = true;
    }

    #[inline(never)]
    fn discard_slot(&mut self, id: SlotId) {
        let buffer = self.slots.remove(id).buffer;
        self.discard(buffer);
    }

    /// Has the mover drop something that may hold the last reference to a buffer.
    pub(super) fn discard(&mut self, garbage: impl Any + Send) {
        self.push_work(Work::Discard(Box::new(garbage)));
    }

    #[inline]
    pub fn has_ended(&self, id: SlotId) -> bool {
        matches!(self.slots[id].stage, Stage::Ended(_))
    }

    /// If the request has ended, frees its slot. Drop the buffer outside the lock.
    #[inline]
    pub fn take_outcome(&mut self, id: SlotId) -> Option<(Result<Completion>, Option<Buffer>)> {
        if !self.has_ended(id) {
            return None;
        }
        let Slot { stage: Stage::Ended(outcome), buffer, .. } = self.slots.remove(id) else {
            return None;
        };
        Some((outcome, buffer))
    }

    /// Lets the request go on with no owner. Drop the buffer outside the lock.
    pub fn detach(&mut self, id: SlotId) -> Option<Buffer> {
        self.slots[id].detached = true;
        self.take_outcome(id)?.1
    }

    pub fn cancel(&mut self, id: SlotId) {
        let peer = self.slots[id].peer.map(PeerId::index);
        match (&self.slots[id].stage, peer) {
            (&Stage::Posted(node), _) => drop(self.posted.remove(node)),
            (&Stage::Queued(transfer), Some(peer)) => {
                let sends = &mut self.peers[peer].sends;
                sends.remove(sends.partition_point(|send| send.transfer < transfer));
            }
            (&Stage::Unlinked(index), Some(peer)) => {
                let operation = self.peers[peer].operations[index].take();
                self.discard(operation);
            }
            (&Stage::Running(job), _) => {
                return self.push_work(Work::Signal(job, Signal::Cancel(cancelled())));
            }
            _ => return,
        }
        self.complete(id, Err(cancelled()));
    }

    /// Hands a request to the mover.
    pub(super) fn run(&mut self, slot: SlotId, start: Start) {
        self.slots[slot].stage = Stage::Running(start.id);
        self.push_work(Work::Start(Start { slot: Some(slot), ..start }));
    }

    /// Runs a job that involves no peer, as a request.
    pub fn run_alone(&mut self, start: impl FnOnce(JobId) -> Start) -> SlotId {
        let slot = self.new_slot(None, None);
        let id = JobId { link: super::LinkId::NONE, transfer: self.next_transfer() };
        self.run(slot, start(id));
        slot
    }

    /// Starts a one-sided operation, now or when the peer has been reached. On failure it is left
    /// with the caller, to be dropped outside the lock.
    pub fn operate(&mut self, peer: PeerId, operation: &mut Option<Operation>) -> Result<SlotId> {
        let endpoint = self.working_peer(peer)?.endpoint;
        let operation = operation.take_if(|operation| operation.key.owner() == endpoint);
        let operation = operation.ok_or_else(|| {
            Error::invalid("this key is another endpoint's: use the peer that registered it")
        })?;
        let slot = self.new_slot(Some(peer), None);
        let waiting = &mut self.peers[peer.index()].operations;
        self.slots[slot].stage = Stage::Unlinked(waiting.len());
        waiting.push(Some((slot, operation)));
        self.start_waiting_operations(peer);
        Ok(slot)
    }

    pub(super) fn start_waiting_operations(&mut self, peer: PeerId) {
        let Some(link) = self.peers[peer.index()].sending_on.clone() else { return };
        let mut operations = std::mem::take(&mut self.peers[peer.index()].operations);
        for (slot, operation) in operations.drain(..).flatten() {
            let id = JobId { link: link.id, transfer: self.next_transfer() };
            self.run(slot, operation.start(link.clone(), id));
        }
        self.peers[peer.index()].operations = operations;
    }
}
