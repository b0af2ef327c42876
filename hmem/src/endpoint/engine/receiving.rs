//! Receiving tagged messages, and giving credit back for them.

use std::sync::Arc;

use smallvec::SmallVec;

use super::requests::{Stage, cancelled};
use super::sending::Credit;
use super::{Engine, LinkId, LinkInfo, SlotId};
use crate::endpoint::path::{Route, Terms};
use crate::endpoint::transfer::{JobId, Landing, Sink, Start};
use crate::endpoint::wire::{At, Control, Payload, Step};
use crate::endpoint::{Completion, Envelope, Filter, PeerId};
use crate::memory::Gate;
use crate::{Buffer, Error, ErrorKind, Result};

/// A message that no receive has matched yet.
pub(super) enum Arrival {
    Eager(LinkId, SmallVec<[u8; 32]>),
    Announced(Box<Announcement>),
}

pub(super) struct Announcement {
    link: Arc<LinkInfo>,
    id: JobId,
    terms: Terms,
    offer: Option<At>,
}

/// The sender's credit that is with us.
#[derive(Default)]
pub(super) struct Owed {
    /// For messages that we hold.
    held: Credit,
    /// For messages that were received. It goes back in batches.
    due: Credit,
}

/// How a receive began.
pub(crate) enum Receiving {
    Ended(Result<Completion>),
    Pending(SlotId),
}

impl Engine {
    #[inline]
    pub fn receive(&mut self, to: &Buffer, filter: Filter, gate: Gate) -> Result<Receiving> {
        self.check_open()?;
        let Some(node) = self.unexpected.find(&filter) else {
            if let Some(peer) = filter.peer.filter(|&peer| self.is_buried(peer)) {
                return Err(self.why_lost(peer));
            }
            let slot = self.new_slot(filter.peer, Some(to.clone()));
            self.slots[slot].stage = Stage::Posted(self.posted.push(filter, (slot, gate)));
            return Ok(Receiving::Pending(slot));
        };
        let waiting = self.unexpected.remove(node);
        let (peer, tag) = (waiting.peer, waiting.tag);
        match waiting.value {
            Arrival::Eager(link, bytes) => {
                self.settle(link, bytes.len(), true);
                if let Some(outcome) = deliver(to, &gate, peer, tag, bytes[..].into()) {
                    return Ok(Receiving::Ended(outcome));
                }
                let slot = self.new_slot(None, Some(to.clone()));
                self.land(slot, gate, peer, tag, bytes.into_vec());
                Ok(Receiving::Pending(slot))
            }
            Arrival::Announced(announcement) => {
                self.announced.remove(&announcement.id);
                self.settle(announcement.id.link, 0, true);
                let slot = self.new_slot(Some(peer), Some(to.clone()));
                self.fetch(slot, gate, tag, *announcement);
                Ok(Receiving::Pending(slot))
            }
        }
    }

    pub fn probe(&mut self, filter: Filter) -> Option<Envelope> {
        let node = self.unexpected.find(&filter)?;
        let waiting = self.unexpected.get(node);
        let len = match &waiting.value {
            Arrival::Eager(_, bytes) => bytes.len(),
            Arrival::Announced(announcement) => announcement.terms.len,
        };
        Some(Envelope { peer: waiting.peer, tag: waiting.tag, len })
    }

    /// Returns false if the sender has overdrawn its credit.
    #[inline]
    pub(super) fn on_eager(
        &mut self,
        link: LinkId,
        peer: PeerId,
        tag: u64,
        bytes: Payload,
    ) -> bool {
        let Some((slot, gate)) = self.posted.take(peer, tag) else {
            let within_credit = self.hold(link, bytes.len());
            self.unexpected.push(peer, tag, Arrival::Eager(link, bytes.to_owned()));
            return within_credit;
        };
        let to = self.slots[slot].buffer.as_ref();
        match to.and_then(|to| deliver(to, &gate, peer, tag, bytes)) {
            Some(outcome) => self.complete(slot, outcome),
            None => self.land(slot, gate, peer, tag, bytes.to_owned::<8>().into_vec()),
        }
        self.settle(link, bytes.len(), false);
        true
    }

    /// Returns false if the sender has overdrawn its credit, or used a transfer's number twice.
    pub(super) fn on_announce(
        &mut self,
        link: Arc<LinkInfo>,
        id: JobId,
        tag: u64,
        terms: Terms,
        offer: Option<At>,
    ) -> bool {
        let peer = link.peer;
        let announcement = Announcement { link, id, terms, offer };
        if self.announced.contains_key(&id) {
            return false;
        }
        let Some((slot, gate)) = self.posted.take(peer, tag) else {
            let node = self.unexpected.push(peer, tag, Arrival::Announced(Box::new(announcement)));
            self.announced.insert(id, node);
            return self.hold(id.link, 0);
        };
        // From now on the receive waits for this peer, even if it named none.
        if self.slots[slot].peer.replace(peer).is_none() {
            self.peers[peer.index()].pending += 1;
        }
        self.fetch(slot, gate, tag, announcement);
        self.settle(id.link, 0, false);
        true
    }

    pub(super) fn on_retract(&mut self, id: JobId) {
        if let Some(node) = self.announced.remove(&id) {
            self.unexpected.remove(node);
            self.settle(id.link, 0, true);
            self.refuse(id, &cancelled());
        }
    }

    /// Their bytes can no longer be fetched.
    pub(super) fn forget_announcements(&mut self, link: LinkId) {
        for (_, node) in self.announced.extract_if(|id, _| id.link == link) {
            self.unexpected.remove(node);
        }
    }

    fn refuse(&mut self, id: JobId, why: &Error) {
        let step = Step::Done(Err(why.into()));
        let _ = self.send(id.link, &Control::Step { id: id.transfer, step }, &[]);
    }

    /// Has the mover put an eager message on a GPU, or wait for a stream first.
    #[inline(never)]
    fn land(&mut self, slot: SlotId, gate: Gate, peer: PeerId, tag: u64, bytes: Vec<u8>) {
        let Some(to) = self.slots[slot].buffer.as_ref().map(Buffer::layout) else { return };
        let (id, len) = (JobId { link: LinkId::NONE, transfer: self.next_transfer() }, bytes.len());
        self.run(slot, Start::new(id, Landing::new(&to, bytes, gate)).reporting(peer, tag, len));
    }

    #[inline(never)]
    fn fetch(&mut self, slot: SlotId, gate: Gate, tag: u64, announcement: Announcement) {
        let Announcement { link, id, terms, offer } = announcement;
        let Some(to) = self.slots[slot].buffer.as_ref().map(Buffer::layout) else { return };
        if terms.len > to.len() {
            let error = too_long(tag, terms.len, to.len());
            self.refuse(id, &error);
            return self.complete(slot, Err(error));
        }
        let peer = link.peer;
        let sink = Sink::new(link, id, to.window(0, terms.len), gate, terms, offer);
        self.run(slot, Start::new(id, sink).reporting(peer, tag, terms.len));
    }

    #[inline]
    fn hold(&mut self, link: LinkId, bytes: usize) -> bool {
        let held = &mut self.links[link.index as usize].owed.held;
        (held.messages, held.bytes) = (held.messages + 1, held.bytes + bytes);
        held.messages <= Credit::FULL.messages && held.bytes <= Credit::FULL.bytes
    }

    /// Notes that a message has been received, and returns credit once an eighth is due. So the
    /// sender can always have seven eighths unmatched.
    #[inline]
    fn settle(&mut self, link: LinkId, bytes: usize, was_held: bool) {
        let Some(Owed { held, due }) = self.link(link).map(|link| &mut link.owed) else { return };
        if was_held {
            (held.messages, held.bytes) = (held.messages - 1, held.bytes - bytes);
        }
        (due.messages, due.bytes) = (due.messages + 1, due.bytes + bytes);
        if due.messages >= Credit::FULL.messages / 8 || due.bytes >= Credit::FULL.bytes / 8 {
            let Credit { messages, bytes } = std::mem::take(due);
            let _ = self.send(link, &Control::Credit { messages, bytes }, &[]);
        }
    }
}

/// Ends the receive now, unless that takes a GPU or a stream.
#[inline]
fn deliver(
    to: &Buffer,
    gate: &Gate,
    peer: PeerId,
    tag: u64,
    bytes: Payload<'_>,
) -> Option<Result<Completion>> {
    if bytes.len() > to.len() {
        return Some(Err(too_long(tag, bytes.len(), to.len())));
    }
    if to.is_gpu() && bytes.len() != 0 || !gate.is_open() {
        return None;
    }
    // SAFETY: the buffer is host memory and long enough, or there is nothing to copy.
    unsafe { bytes.copy_to(to.as_ptr()) };
    Some(Ok(Completion::new(peer, tag, bytes.len(), Route::EAGER)))
}

#[cold]
fn too_long(tag: u64, len: usize, room: usize) -> Error {
    let message = format!(
        "the message with tag {tag} has {len} bytes, but the receive's buffer only {room}, so it \
         was dropped: use a longer buffer, or probe for the length first"
    );
    Error::new(ErrorKind::TooLong, message)
}
