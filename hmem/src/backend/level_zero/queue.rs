//! Immediate command lists as queues, and events.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, Ordering};

use hmem_sys::ze::*;
use parking_lot::Mutex;

use super::gpu::Target;
use super::loader::{Handle, list, typed};
use crate::backend::common::failure::{Outcome, call};
use crate::backend::{Block, Event, Queue};
use crate::{Error, Result};

const EVENTS_PER_POOL: u32 = 64;
const FOREVER: u64 = u64::MAX;

/// What a [`Queue`] points to. A list serves one thread at a time.
type List = Mutex<Handle<_ze_command_list_handle_t>>;

pub(super) struct Engines {
    target: &'static Target,
    group: u32,
    count: u32,
    queues_made: AtomicU32,
    /// The newest pool, and how many more events it has room for.
    pool: Mutex<(Handle<_ze_event_pool_handle_t>, u32)>,
}

impl Engines {
    /// Prefers engines that only copy: on the others, a copy could wait behind the very kernel
    /// that waits for it. The first such group is the main one, and later ones serve links.
    pub fn choose(target: &'static Target) -> Result<Self> {
        let blank = typed!(
            ze_command_queue_group_properties_t,
            ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES
        );
        // SAFETY: it writes a count, and no more structures than that.
        let groups = list(blank, |n, out| unsafe {
            call!(target.ze, zeDeviceGetCommandQueueGroupProperties(target.device(), n, out))
        })?;
        let (group, properties) = (0..)
            .zip(groups)
            .filter(|(_, it)| it.flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY != 0)
            .min_by_key(|(_, it)| it.flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE)
            .ok_or_else(|| Error::unsupported("this GPU has no engine that copies"))?;
        let (count, pool) = (properties.numQueues.max(1), Mutex::new((Handle(null_mut()), 0)));
        Ok(Self { target, group, count, queues_made: AtomicU32::new(0), pool })
    }

    pub fn create_queue(&self) -> Result<Queue> {
        let description = typed!(
            ze_command_queue_desc_t,
            ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
            ordinal: self.group,
            index: self.queues_made.fetch_add(1, Ordering::Relaxed) % self.count,
            mode: ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS,
            priority: ZE_COMMAND_QUEUE_PRIORITY_NORMAL,
        );
        let (target, mut list) = (self.target, null_mut());
        let (context, device) = (target.context(), target.device());
        // SAFETY: it writes one handle.
        unsafe {
            call!(
                target.ze,
                zeCommandListCreateImmediate(context, device, &description, &mut list)
            )?
        };
        Ok(Queue(Box::into_raw(Box::new(List::new(Handle(list)))) as usize))
    }

    /// Without the host's scope, writes could still be in this GPU's cache at completion.
    pub fn create_event(&self) -> Result<Event> {
        let (target, mut event) = (self.target, null_mut());
        let (Handle(pool), room) = &mut *self.pool.lock();
        if *room == 0 {
            let description = typed!(
                ze_event_pool_desc_t,
                ZE_STRUCTURE_TYPE_EVENT_POOL_DESC,
                flags: ZE_EVENT_POOL_FLAG_HOST_VISIBLE,
                count: EVENTS_PER_POOL,
            );
            // With no device named, the pool would take memory on all of them.
            let (context, mut device) = (target.context(), target.device());
            // SAFETY: it reads one handle and writes another.
            unsafe {
                call!(target.ze, zeEventPoolCreate(context, &description, 1, &mut device, pool))?
            };
            *room = EVENTS_PER_POOL;
        }
        let description = typed!(
            ze_event_desc_t,
            ZE_STRUCTURE_TYPE_EVENT_DESC,
            index: EVENTS_PER_POOL - *room,
            signal: ZE_EVENT_SCOPE_FLAG_HOST,
            wait: ZE_EVENT_SCOPE_FLAG_HOST,
        );
        // SAFETY: we hold the pool's lock, and it writes one handle.
        unsafe { call!(target.ze, zeEventCreate(*pool, &description, &mut event))? };
        *room -= 1;
        Ok(Event(event as usize))
    }

    /// The barrier at the end is also what keeps the queue in order.
    ///
    /// # Safety
    /// The queue and the event are this value's, and the blocks are live until `done` is reached.
    pub unsafe fn copy(&self, queue: Queue, blocks: &[Block], done: Event) -> Result<()> {
        let (ze, done, none) = (self.target.ze, done.0 as ze_event_handle_t, null_mut());
        // SAFETY: queues and events are never destroyed, we hold the list's lock, and the caller
        // vouches for the blocks.
        unsafe {
            call!(ze, zeEventHostReset(done))?;
            let locked = (*(queue.0 as *const List)).lock();
            let list = locked.0;
            let barrier = || call!(ze, zeCommandListAppendBarrier(list, done, 0, none));
            let append = |block: &Block| -> Outcome {
                let (to, from, len) = (block.to as *mut c_void, block.from as _, block.len);
                call!(ze, zeCommandListAppendMemoryCopy(list, to, from, len, null_mut(), 0, none))
            };
            blocks.iter().try_for_each(append).and_then(|()| barrier()).map_err(|failure| {
                let _ = call!(ze, zeCommandListHostSynchronize(list, FOREVER)).or_else(|_| {
                    barrier().and_then(|()| call!(ze, zeEventHostSynchronize(done, FOREVER)))
                });
                failure.into()
            })
        }
    }

    pub fn is_done(&self, event: Event) -> Result<bool> {
        // SAFETY: events are never destroyed.
        match unsafe { call!(self.target.ze, zeEventQueryStatus(event.0 as ze_event_handle_t)) } {
            Err(failure) if failure.code == Some(ZE_RESULT_NOT_READY) => Ok(false),
            outcome => Ok(outcome.map(|()| true)?),
        }
    }
}
