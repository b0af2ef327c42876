//! Receives that wait for a message.

use slab::Slab;

use super::chain::{Chain, Index};
use super::{Class, Filter, PeerId};

struct Node<T> {
    filter: Filter,
    sequence: u64,
    indexed: bool,
    value: T,
}

pub(crate) struct Posted<T> {
    nodes: Slab<Node<T>>,
    /// Those that no search has passed over. All are younger than the indexed ones.
    fresh: Chain,
    index: Index,
    /// How many of each class are indexed.
    classes: Vec<(Class, usize)>,
    sequence: u64,
}

impl<T> Default for Posted<T> {
    fn default() -> Self {
        let (fresh, index) = Default::default();
        Self { nodes: Slab::new(), fresh, index, classes: Vec::new(), sequence: 0 }
    }
}

impl<T> Posted<T> {
    /// Returns the entry's number, for [`Posted::remove`].
    #[inline]
    pub fn push(&mut self, filter: Filter, value: T) -> usize {
        self.sequence += 1;
        let node =
            self.nodes.insert(Node { filter, sequence: self.sequence, indexed: false, value });
        self.fresh.push(node);
        node
    }

    /// Removes the oldest receive that accepts this message.
    #[inline]
    pub fn take(&mut self, peer: PeerId, tag: u64) -> Option<T> {
        let firsts = self.classes.iter().filter_map(|(it, _)| self.index.first(&it.key(peer, tag)));
        if let Some(oldest) = firsts.min_by_key(|&node| self.nodes[node].sequence) {
            return Some(self.remove(oldest));
        }
        loop {
            let node = self.fresh.first()?;
            if self.nodes[node].filter.accepts(peer, tag) {
                return Some(self.remove(node));
            }
            self.move_to_index(node);
        }
    }

    #[inline(never)]
    fn move_to_index(&mut self, node: usize) {
        self.fresh.unlink(node);
        self.nodes[node].indexed = true;
        let filter = self.nodes[node].filter;
        self.index.push(filter.key(), node);
        match self.classes.iter_mut().find(|(class, _)| *class == filter.class()) {
            Some((_, count)) => *count += 1,
            None => self.classes.push((filter.class(), 1)),
        }
    }

    #[inline]
    pub fn remove(&mut self, node: usize) -> T {
        let Node { filter, indexed, value, .. } = self.nodes.remove(node);
        if indexed {
            self.index.unlink(filter.key(), node);
            self.classes.retain_mut(|(class, count)| {
                *count -= usize::from(*class == filter.class());
                *count != 0
            });
        } else {
            self.fresh.unlink(node);
        }
        value
    }

    /// Removes the receives that name this peer, or with `None`, those that name none.
    pub fn take_all(&mut self, peer: Option<PeerId>) -> Vec<T> {
        let named = self.nodes.iter().filter(|(_, node)| node.filter.peer == peer);
        let named: Vec<usize> = named.map(|(node, _)| node).collect();
        named.into_iter().map(|node| self.remove(node)).collect()
    }
}
