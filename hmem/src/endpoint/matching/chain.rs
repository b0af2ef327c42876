//! Doubly linked lists of slab indices, which allocate nothing once they are warm.

use std::collections::hash_map::Entry;

use foldhash::HashMap;

use super::Filter;

const NONE: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Ends {
    first: u32,
    last: u32,
}

impl Default for Ends {
    fn default() -> Self {
        Self { first: NONE, last: NONE }
    }
}

/// The previous and next node of each node.
#[derive(Default)]
struct Neighbours(Vec<[u32; 2]>);

#[inline]
fn some(node: u32) -> Option<usize> {
    (node != NONE).then_some(node as usize)
}

impl Neighbours {
    #[inline]
    fn push(&mut self, ends: &mut Ends, node: usize) {
        if node >= self.0.len() {
            self.0.resize(node + 1, [NONE; 2]);
        }
        self.0[node] = [ends.last, NONE];
        *some(ends.last).map_or(&mut ends.first, |last| &mut self.0[last][1]) = node as u32;
        ends.last = node as u32;
    }

    #[inline]
    fn unlink(&mut self, ends: &mut Ends, node: usize) {
        let [previous, next] = self.0[node];
        *some(previous).map_or(&mut ends.first, |previous| &mut self.0[previous][1]) = next;
        *some(next).map_or(&mut ends.last, |next| &mut self.0[next][0]) = previous;
    }
}

/// One list, oldest first.
#[derive(Default)]
pub(super) struct Chain {
    ends: Ends,
    neighbours: Neighbours,
}

impl Chain {
    #[inline]
    pub fn first(&self) -> Option<usize> {
        some(self.ends.first)
    }

    #[inline]
    pub fn after(&self, node: usize) -> Option<usize> {
        some(self.neighbours.0[node][1])
    }

    #[inline]
    pub fn push(&mut self, node: usize) {
        self.neighbours.push(&mut self.ends, node);
    }

    #[inline]
    pub fn unlink(&mut self, node: usize) {
        self.neighbours.unlink(&mut self.ends, node);
    }
}

/// A list for each filter. A node is in at most one.
#[derive(Default)]
pub(super) struct Index {
    lists: HashMap<Filter, Ends>,
    neighbours: Neighbours,
}

impl Index {
    pub fn first(&self, key: &Filter) -> Option<usize> {
        some(self.lists.get(key)?.first)
    }

    pub fn push(&mut self, key: Filter, node: usize) {
        self.neighbours.push(self.lists.entry(key).or_default(), node);
    }

    pub fn unlink(&mut self, key: Filter, node: usize) {
        if let Entry::Occupied(mut list) = self.lists.entry(key) {
            self.neighbours.unlink(list.get_mut(), node);
            if list.get().first == NONE {
                list.remove();
            }
        }
    }
}
