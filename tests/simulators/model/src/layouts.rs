//! The structures for virtual memory and pools, which CUDA and HIP lay out alike.

use crate::{Access, Fault, Handle, Machine, Physical, Result, ensure};

/// The kind of shareable handle that is a file descriptor.
pub const DESCRIPTOR: u32 = 1;
const ON_DEVICE: u32 = 1;
const PINNED: u32 = 1;

/// A device.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Location {
    kind: u32,
    ordinal: i32,
}

impl Location {
    /// The device, if this names one.
    pub fn device(&self, machine: &Machine) -> Result<usize> {
        ensure(self.kind == ON_DEVICE, Fault::InvalidValue)?;
        machine.device(self.ordinal)
    }
}

/// What a device may do with some memory.
#[repr(C)]
pub struct Grant {
    location: Location,
    access: u32,
}

impl Grant {
    fn parts(&self, machine: &Machine) -> Result<(usize, Access)> {
        let all = [Access::None, Access::Read, Access::ReadWrite];
        let access = all.into_iter().find(|&access| access as u32 == self.access);
        Ok((self.location.device(machine)?, access.ok_or(Fault::InvalidValue)?))
    }
}

impl Machine {
    /// Applies grants to whole mappings.
    pub fn grant(&mut self, base: usize, len: usize, grants: &[Grant]) -> Result {
        grants.iter().try_for_each(|grant| {
            let (device, access) = grant.parts(self)?;
            self.set_access(base, len, device, access)
        })
    }

    /// Applies grants to a pool.
    pub fn grant_pool(&mut self, pool: Handle, grants: &[Grant]) -> Result {
        grants.iter().try_for_each(|grant| {
            let (device, access) = grant.parts(self)?;
            self.set_pool_access(pool, device, access != Access::None)
        })
    }
}

/// The start of what describes a pool, and of what describes physical memory.
#[repr(C)]
pub struct PoolProperties {
    kind: u32,
    handle_kinds: u32,
    location: Location,
    for_windows: usize,
}

impl PoolProperties {
    fn device(&self, machine: &Machine) -> Result<usize> {
        ensure(self.kind == PINNED && self.for_windows == 0, Fault::InvalidValue)?;
        ensure(self.handle_kinds <= DESCRIPTOR, Fault::NotSupported)?;
        self.location.device(machine)
    }

    /// Makes such a pool.
    pub fn create(&self, machine: &mut Machine) -> Result<Handle> {
        Ok(machine.create_pool(self.device(machine)?))
    }
}

/// What describes physical memory.
#[repr(C)]
pub struct Properties {
    common: PoolProperties,
    compression: u8,
    is_for_rdma: u8,
    unused: [u8; 6],
}

impl Properties {
    /// The device, if these are valid.
    pub fn device(&self, machine: &Machine) -> Result<usize> {
        self.common.device(machine)
    }

    /// Makes such memory.
    pub fn create(&self, machine: &mut Machine, len: usize) -> Result<Handle> {
        let is_shareable = self.common.handle_kinds == DESCRIPTOR;
        machine.create_physical(self.device(machine)?, len, is_shareable, self.is_for_rdma != 0)
    }
}

impl From<&Physical> for Properties {
    fn from(physical: &Physical) -> Self {
        let location = Location { kind: ON_DEVICE, ordinal: physical.device as i32 };
        let handle_kinds = if physical.is_shareable { DESCRIPTOR } else { 0 };
        let common = PoolProperties { kind: PINNED, handle_kinds, location, for_windows: 0 };
        let is_for_rdma = physical.is_for_rdma.into();
        Properties { common, compression: 0, is_for_rdma, unused: [0; 6] }
    }
}
