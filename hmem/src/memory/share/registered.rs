//! Registered memory by address, so that a send from within a region takes the region's fast path.

use std::collections::BTreeMap;

use parking_lot::RwLock;

use super::{Export, Sharing, Ticket};
use crate::Allocator;
use crate::memory::Layout;
use crate::process::PerProcess;

/// Regions may overlap, so the nearest below an address need not hold it. A miss is only slower.
const SEARCH_DEPTH: usize = 64;

/// The address, and the export and offset that make the entry unique.
type Start = (usize, u64, usize);

/// Each run's length, and whether other processes can map it.
static RUNS: PerProcess<RwLock<BTreeMap<Start, (usize, bool)>>> = PerProcess::new(RwLock::default);

/// Keeps a region's runs listed.
pub(crate) struct Registered(Vec<Start>);

impl Registered {
    pub fn new(layout: &Layout, export: &Export, mappable: bool) -> Self {
        let (mut runs, id) = (RUNS.get().write(), export.ticket(0).export);
        let list = layout.runs().all().iter().map(|run| {
            runs.insert((run.address, id, run.start), (run.len, mappable));
            (run.address, id, run.start)
        });
        Self(list.collect())
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        let mut runs = RUNS.get().write();
        for start in &self.0 {
            runs.remove(start);
        }
    }
}

pub(in crate::memory) fn registered(address: usize, len: usize, allocator: Allocator) -> Sharing {
    let runs = RUNS.get().read();
    let mut below = runs.range(..=(address, u64::MAX, usize::MAX)).rev().take(SEARCH_DEPTH);
    match below.find(|(start, run)| address + len <= start.0 + run.0) {
        Some((&(base, export, start), (_, true))) => {
            Sharing::Mappable(Ticket { export, offset: start + (address - base) })
        }
        Some(_) => Sharing::Unexportable(allocator),
        None => Sharing::Unregistered,
    }
}
