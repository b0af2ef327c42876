//! The mappings that an endpoint keeps between requests.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Poll;

use foldhash::HashMap;

use super::Import;
use crate::process::ProcessId;
use crate::{ErrorKind, Place};

type Name = (ProcessId, u64, Place);

/// The most recently used imports. A request holds its own, so eviction never ends one in use.
pub(crate) struct MappingCache {
    capacity: usize,
    imports: HashMap<Name, (Arc<Import>, u64)>,
    by_use: BTreeMap<u64, Name>,
    clock: u64,
}

impl MappingCache {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, imports: HashMap::default(), by_use: BTreeMap::new(), clock: 0 }
    }

    pub fn get(&mut self, exporter: ProcessId, export: u64, place: Place) -> Arc<Import> {
        let start = || Import::start(exporter, export, place);
        // Nobody would tell us to let go of our own process's memory.
        if exporter.is_current() {
            return start();
        }
        let name = (exporter, export, place);
        self.clock += 1;
        let (import, used) = self.imports.entry(name).or_insert_with(|| (start(), self.clock));
        // A shortage passes, while a driver's refusal would only be repeated, slowly.
        if let Poll::Ready(Err(error)) = import.poll()
            && !matches!(
                error.kind(),
                ErrorKind::Driver | ErrorKind::Unsupported | ErrorKind::Closed
            )
        {
            *import = start();
        }
        let import = import.clone();
        self.by_use.remove(&std::mem::replace(used, self.clock));
        self.by_use.insert(self.clock, name);
        if self.imports.len() > self.capacity
            && let Some((_, oldest)) = self.by_use.pop_first()
        {
            self.imports.remove(&oldest);
        }
        import
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.capacity);
    }
}
