//! Contexts: the owners of memory, streams, events and modules.

use std::collections::BTreeSet;

use crate::{Fault, Handle, Machine, Result, ensure};

pub(crate) struct Context {
    pub device: usize,
    pub is_primary: bool,
    /// It can be used while this is above zero.
    users: u32,
    pub peers: BTreeSet<Handle>,
}

impl Machine {
    pub(crate) fn add_context(&mut self, device: usize, is_primary: bool) -> Handle {
        let handle = self.new_handle();
        let users = u32::from(!is_primary);
        self.contexts.insert(handle, Context { device, is_primary, users, peers: BTreeSet::new() });
        handle
    }

    /// Makes a context beside the device's primary one.
    pub fn create_context(&mut self, device: usize) -> Handle {
        self.add_context(device, false)
    }

    /// The context that all users of a device share. It is not active until it is retained.
    pub fn primary_context(&self, device: usize) -> Handle {
        *self.contexts.keys().nth(device).expect("the primary contexts are made first")
    }

    /// Adds a user to the device's primary context.
    pub fn retain_primary_context(&mut self, device: usize) -> Handle {
        let handle = self.primary_context(device);
        self.contexts.entry(handle).and_modify(|context| context.users += 1);
        handle
    }

    /// Takes a user from a context. What it owns goes with the last.
    pub fn release_context(&mut self, handle: Handle) -> Result {
        let context = self.contexts.get_mut(&handle).ok_or(Fault::InvalidContext)?;
        context.users = context.users.checked_sub(1).ok_or(Fault::InvalidContext)?;
        if context.users == 0 {
            context.peers.clear();
            self.queues.retain(|_, queue| queue.context != handle);
            self.events.retain(|_, event| event.context != handle);
            self.modules.retain(|_, module| module.context != handle);
            let owned = self.regions.values().filter(|region| region.context == Some(handle));
            for base in owned.map(|region| region.base).collect::<Vec<_>>() {
                self.remove_region(base);
            }
        }
        Ok(())
    }

    /// The device of a context that can be used.
    pub fn device_of(&self, context: Handle) -> Result<usize> {
        let context = self.contexts.get(&context).ok_or(Fault::InvalidContext)?;
        ensure(context.users > 0, Fault::ContextIsDestroyed)?;
        Ok(context.device)
    }

    /// Whether a context is some device's primary one.
    pub fn is_primary(&self, context: Handle) -> bool {
        self.contexts.get(&context).is_some_and(|context| context.is_primary)
    }

    pub(crate) fn has_context(&self, device: i32) -> bool {
        self.contexts.values().any(|context| context.users > 0 && context.device == device as usize)
    }

    /// Lets the kernels of `context` address the plain memory of `peer`, and not the reverse.
    pub fn enable_peer(&mut self, context: Handle, peer: Handle) -> Result {
        let possible = self.can_access_peer(self.device_of(context)?, self.device_of(peer)?);
        ensure(possible, Fault::PeerAccessUnsupported)?;
        let context = self.contexts.get_mut(&context).ok_or(Fault::InvalidContext)?;
        ensure(context.peers.insert(peer), Fault::PeerAccessAlreadyEnabled)
    }
}
