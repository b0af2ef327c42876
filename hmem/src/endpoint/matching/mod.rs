//! Matching messages to receives, oldest first on both sides.
//!
//! Traffic that arrives in the order in which it is wanted matches at the head of a list, with no
//! hashing. An entry goes into a hash index the first time that a search passes over it, so a
//! search costs a constant, however long the lists are.

mod chain;
mod posted;
#[cfg(test)]
mod tests;
mod unexpected;

pub(super) use posted::Posted;
pub(super) use unexpected::Unexpected;

use super::PeerId;

/// Which messages a receive or a probe accepts. A bare `u64` is that tag, from any peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Filter {
    tag: u64,
    mask: u64,
    pub(super) peer: Option<PeerId>,
}

impl Filter {
    /// Messages with exactly this tag, from any peer.
    pub fn tag(tag: u64) -> Self {
        Self { tag, mask: u64::MAX, peer: None }
    }

    /// Every message.
    pub fn any() -> Self {
        Self::tag(0).mask(0)
    }

    /// Compares only the tag's bits that are set in `mask`.
    pub fn mask(self, mask: u64) -> Self {
        Self { mask, ..self }
    }

    /// Accepts messages from this peer only.
    pub fn peer(self, peer: PeerId) -> Self {
        Self { peer: Some(peer), ..self }
    }

    #[inline]
    fn accepts(&self, peer: PeerId, tag: u64) -> bool {
        (self.tag ^ tag) & self.mask == 0 && self.peer.is_none_or(|wanted| wanted == peer)
    }

    fn class(&self) -> Class {
        Class { mask: self.mask, directed: self.peer.is_some() }
    }

    /// Equal for all filters of one class that accept the same messages.
    fn key(&self) -> Self {
        Self { tag: self.tag & self.mask, ..*self }
    }
}

impl From<u64> for Filter {
    fn from(tag: u64) -> Self {
        Self::tag(tag)
    }
}

/// The filters that look at the same parts of a message.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Class {
    mask: u64,
    directed: bool,
}

impl Class {
    /// The key of those that accept this message.
    fn key(self, peer: PeerId, tag: u64) -> Filter {
        Filter { tag: tag & self.mask, mask: self.mask, peer: self.directed.then_some(peer) }
    }
}
