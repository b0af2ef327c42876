//! Stream-ordered pools.

use std::collections::BTreeSet;

use crate::work::Work;
use crate::{Fault, Handle, Kind, Machine, Result, Stream, ensure};

pub(crate) struct Pool {
    /// The device that holds its memory.
    pub device: usize,
    /// Other devices with access. Peer access between contexts does not apply to a pool.
    pub guests: BTreeSet<usize>,
}

impl Machine {
    /// Makes a pool.
    pub fn create_pool(&mut self, device: usize) -> Handle {
        let handle = self.new_handle();
        self.pools.insert(handle, Pool { device, guests: BTreeSet::new() });
        handle
    }

    /// The pool that a device has from the start.
    pub fn default_pool(&self, device: usize) -> Handle {
        *self.pools.keys().nth(device).expect("the default pools are made first")
    }

    /// The device of a pool.
    pub fn pool_device(&self, pool: Handle) -> Result<usize> {
        self.pools.get(&pool).map(|pool| pool.device).ok_or(Fault::InvalidValue)
    }

    /// Destroys a pool. Its allocations stay until they are freed.
    pub fn destroy_pool(&mut self, pool: Handle) -> Result {
        ensure(pool != self.default_pool(self.pool_device(pool)?), Fault::InvalidValue)?;
        self.pools.remove(&pool);
        Ok(())
    }

    /// Gives or takes a device's access to a pool's memory.
    pub fn set_pool_access(&mut self, pool: Handle, device: usize, allowed: bool) -> Result {
        let owner = self.pool_device(pool)?;
        ensure(owner == device || self.can_access_peer(device, owner), Fault::InvalidDevice)?;
        let guests = &mut self.pools.get_mut(&pool).ok_or(Fault::InvalidValue)?.guests;
        guests.retain(|&guest| guest != device);
        guests.extend(allowed.then_some(device));
        Ok(())
    }

    /// Allocates, from the default pool of the stream's device unless a pool is given.
    /// The memory may be used once the stream has reached this point.
    pub fn allocate_in_order(
        &mut self,
        stream: Stream,
        pool: Option<Handle>,
        len: usize,
    ) -> Result<usize> {
        let queue = self.queue(stream)?;
        ensure(self.queues[&queue].capture.is_none(), Fault::NotSupported)?;
        let device = self.device_of(self.queues[&queue].context)?;
        let pool = pool.unwrap_or(self.default_pool(device));
        // A real pool hands out again what is queued to be freed.
        for mark in self.last_marks_of(|_, work| matches!(work, Work::Free(_))) {
            self.advance(mark);
        }
        let storage = self.new_storage(self.pool_device(pool)?, len)?;
        let region = self.add_device_region(None, len, Kind::Pool(pool), storage)?;
        region.is_ready = false;
        let base = region.base;
        self.enqueue(stream, Work::Allocate(base)).inspect_err(|_| self.remove_region(base))?;
        Ok(base)
    }

    /// Frees pool or plain memory when the stream reaches this point.
    pub fn free_in_order(&mut self, stream: Stream, base: usize) -> Result {
        let kind = self.regions.get(&base).map(|region| region.kind);
        ensure(matches!(kind, Some(Kind::Pool(_) | Kind::Plain)), Fault::InvalidValue)?;
        self.enqueue(stream, Work::Free(base)).map(drop)
    }
}
