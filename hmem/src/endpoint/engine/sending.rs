//! Sending tagged messages, in order and within the receiver's credit.

use hmem_provider_api::Bytes;

use super::requests::Stage;
use super::{Engine, LinkId, SlotId};
use crate::endpoint::path::{Route, Side};
use crate::endpoint::transfer::{JobId, Source, Start};
use crate::endpoint::wire::{self, Control, TransferId};
use crate::endpoint::{Completion, PeerId};
use crate::memory::Gate;
use crate::memory::share::Sharing;
use crate::{Buffer, Result};

/// What a receiver will hold for one link. Past the bytes, only headers travel; past the
/// messages, sends wait here. Control frames need no credit.
#[derive(Clone, Copy, Default)]
pub(super) struct Credit {
    pub messages: usize,
    pub bytes: usize,
}

impl Credit {
    pub const FULL: Self = Self { messages: 1 << 17, bytes: 4 << 20 };
}

/// What the caller's thread found out about a message, outside the lock.
pub(crate) struct Outgoing {
    pub tag: u64,
    pub side: Side,
    pub sharing: Sharing,
    pub gate: Gate,
}

pub(super) struct Queued {
    pub slot: SlotId,
    /// Rises along the queue.
    pub transfer: TransferId,
    message: Outgoing,
    /// For a notice, the transfer that it follows.
    follows: Option<Completion>,
}

enum Eager {
    Sent,
    NoRoom,
    Unfit,
}

impl Engine {
    /// Sends a small host message at once, if nothing stands in its way.
    #[inline]
    pub fn try_send(&mut self, peer: PeerId, tag: u64, buffer: &Buffer) -> bool {
        let clear = self.peer(peer).filter(|peer| peer.sends.is_empty());
        let Some(link) = clear.and_then(|peer| Some(peer.sending_on.as_ref()?.id)) else {
            return false;
        };
        let Some(bytes) = host_bytes(buffer) else { return false };
        // SAFETY: the caller holds the buffer.
        matches!(unsafe { self.send_eager(link, tag, bytes) }, Ok(Eager::Sent))
    }

    /// # Safety
    /// `payload` is readable host memory.
    #[inline]
    unsafe fn send_eager(&mut self, id: LinkId, tag: u64, payload: Bytes) -> Result<Eager> {
        let link = &self.links[id.index as usize];
        if link.congested || link.credit.messages == 0 {
            return Ok(Eager::NoRoom);
        }
        if payload.len > link.eager_limit.min(link.credit.bytes) {
            return Ok(Eager::Unfit);
        }
        let header = wire::eager_header(tag);
        // SAFETY: the header is a slice, and the caller vouches for the payload.
        if !unsafe { self.transmit(id, &[header[..].into(), payload]) }? {
            return Ok(Eager::NoRoom);
        }
        let credit = &mut self.links[id.index as usize].credit;
        (credit.messages, credit.bytes) = (credit.messages - 1, credit.bytes - payload.len);
        Ok(Eager::Sent)
    }

    pub fn send_message(
        &mut self,
        peer: PeerId,
        from: &Buffer,
        message: Outgoing,
    ) -> Result<SlotId> {
        self.working_peer(peer)?;
        let slot = self.new_slot(Some(peer), Some(from.clone()));
        let transfer = self.next_transfer();
        self.slots[slot].stage = Stage::Queued(transfer);
        self.peers[peer.index()].sends.push_back(Queued { slot, transfer, message, follows: None });
        self.dispatch(peer);
        Ok(slot)
    }

    /// Sends the notice that follows a one-sided transfer, and then ends the transfer's request.
    pub fn send_notice(&mut self, slot: SlotId, done: Completion) {
        let (peer, transfer) = (done.peer, self.next_transfer());
        let (tag, sharing, gate) = (done.tag, Sharing::Unregistered, Gate::default());
        let message = Outgoing { tag, side: Side::HOST, sharing, gate };
        self.slots[slot].stage = Stage::Committed;
        self.slots[slot].buffer = Some(Buffer::empty());
        match self.working_peer(peer) {
            Ok(to) => to.sends.push_back(Queued { slot, transfer, message, follows: Some(done) }),
            Err(error) => return self.complete(slot, Err(error)),
        }
        self.dispatch(peer);
    }

    pub(super) fn on_credit(&mut self, link: LinkId, more: Credit) {
        let link = &mut self.links[link.index as usize];
        link.credit.messages = link.credit.messages.saturating_add(more.messages);
        link.credit.bytes = link.credit.bytes.saturating_add(more.bytes);
        if let Some(peer) = link.peer {
            self.dispatch(peer);
        }
    }

    /// Sends as much of the peer's queue as there is room and credit for, and says whether any.
    pub(super) fn dispatch(&mut self, peer: PeerId) -> bool {
        let mut any = false;
        while let Some(link) = self.peers[peer.index()].sending_on.as_ref().map(|link| link.id)
            && let Some(send) = self.peers[peer.index()].sends.pop_front()
        {
            let (tag, state) = (send.message.tag, &self.links[link.index as usize]);
            let buffer = self.slots[send.slot].buffer.as_ref();
            let outcome = match buffer.and_then(host_bytes) {
                _ if state.congested || state.credit.messages == 0 => Ok(Eager::NoRoom),
                // SAFETY: the slot holds the buffer.
                Some(bytes) if send.message.gate.is_open() => unsafe {
                    self.send_eager(link, tag, bytes)
                },
                _ => Ok(Eager::Unfit),
            };
            match outcome {
                Ok(Eager::NoRoom) => {
                    self.peers[peer.index()].sends.push_front(send);
                    break;
                }
                Ok(Eager::Sent) => {
                    let len = self.slots[send.slot].buffer.as_ref().map_or(0, Buffer::len);
                    let done =
                        send.follows.unwrap_or(Completion::new(peer, tag, len, Route::EAGER));
                    self.complete(send.slot, Ok(done));
                }
                Ok(Eager::Unfit) => self.announce(peer, send),
                Err(error) => self.complete(send.slot, Err(error)),
            }
            any = true;
        }
        any
    }

    fn announce(&mut self, peer: PeerId, send: Queued) {
        let (Some(link), Some(buffer)) =
            (self.peers[peer.index()].sending_on.clone(), &self.slots[send.slot].buffer)
        else {
            return;
        };
        let (id, tag) = (JobId { link: link.id, transfer: send.transfer }, send.message.tag);
        let (source, terms, offer) =
            Source::for_message(link, id, buffer.layout(), send.message, self);
        self.links[id.link.index as usize].credit.messages -= 1;
        // If this fails, the job hears of the link's end.
        let _ = self.send(id.link, &Control::Announce { id: id.transfer, tag, terms, offer }, &[]);
        self.run(send.slot, Start::new(id, source).reporting(peer, tag, terms.len));
    }
}

#[inline]
fn host_bytes(buffer: &Buffer) -> Option<Bytes> {
    (!buffer.is_gpu()).then(|| Bytes { data: buffer.as_ptr(), len: buffer.len() })
}
