//! The HSA runtime beneath HIP, which answers without starting.

use std::ffi::{c_int, c_uint};
use std::os::fd::IntoRawFd;

use hmem_sim_model::{self as model, Fault, Handle, Kind, Out, Region, Result};
use hmem_sim_model::{ensure, exports, list, machine};

use crate::memory::is_ordinary;
use crate::since;

/// The GPUs' agents follow it, by ordinal.
const CPU_AGENT: u64 = 0x5a00_0000_0000;

fn status(name: &str, body: impl FnOnce() -> Result) -> c_int {
    let run = || machine().map(drop).and_then(|()| body());
    model::injected(name).unwrap_or_else(|| match run() {
        Ok(()) => 0,
        Err(Fault::InvalidValue) => 0x1001,
        Err(Fault::NotFound) => 0x1003,
        Err(Fault::InvalidDevice) => 0x1004,
        Err(Fault::OutOfMemory | Fault::OperatingSystem) => 0x1008,
        Err(Fault::NotInitialized | Fault::Deinitialized) => 0x100b,
        Err(_) => 0x1000,
    })
}

/// `hsa_amd_pointer_info_t` as words: the size and type, the base for agents and for the host,
/// the length, the user's data, the owner, and flags.
fn pointer_info(size: u32, region: Option<&Region>) -> [u64; 7] {
    let kind: u64 = match region.map(|region| region.kind) {
        Some(kind) if is_ordinary(kind) || kind == Kind::Pinned => 1,
        Some(Kind::Registered | Kind::Alias) => 2,
        Some(Kind::Imported) => 4,
        Some(Kind::Mapped(_) | Kind::Pool(_)) if since(7, 1) => 6,
        _ => 0,
    };
    let head = u64::from(size) | (kind << 32);
    region.filter(|_| kind != 0).map_or([head, 0, 0, 0, 0, 0, 0], |region| {
        let host_base = region.host_base().unwrap_or(region.base) as u64;
        let owner = CPU_AGENT + if region.is_host() { 0 } else { 1 + region.device as u64 };
        [head, region.device_base as u64, host_base, region.len as u64, 0, owner, 0]
    })
}

exports! { status;
    fn hsa_amd_pointer_info(
        address: usize, info: *mut u32, _allocate: usize, _agent_count: usize, _agents: usize,
    ) {
        // SAFETY: the C caller's structure starts with its own size.
        let size = unsafe { list(info, 1) }?[0].min(size_of::<[u64; 7]>() as u32);
        ensure(size > 0 && address != 0, Fault::InvalidValue)?;
        let words = pointer_info(size, machine()?.region(address));
        // SAFETY: both have at least `size` bytes.
        unsafe { info.cast::<u8>().copy_from(words.as_ptr().cast(), size as usize) };
        Ok(())
    }
    fn hsa_agent_get_info(agent: u64, which: c_uint, value: Out<c_uint>) {
        const DEVICE_TYPE: c_uint = 17;
        let agents = CPU_AGENT..=CPU_AGENT + machine()?.gpus.len() as u64;
        ensure(agents.contains(&agent), Fault::InvalidDevice)?;
        ensure(which == DEVICE_TYPE, Fault::InvalidValue)?;
        value.set((agent != CPU_AGENT).into())
    }
    fn hsa_system_get_info(which: c_uint, value: Out<bool>) {
        const DMA_BUF_SUPPORTED: c_uint = 0x204;
        ensure(which == DMA_BUF_SUPPORTED && since(5, 6), Fault::InvalidValue)?;
        value.set(true)
    }
    fn hsa_amd_portable_export_dmabuf(
        address: usize, len: usize, descriptor: Out<c_int>, offset: Out<u64>,
    ) {
        let machine = machine()?;
        let region = machine.region(address).ok_or(Fault::NotFound)?;
        ensure(region.kind != Kind::Pinned, Fault::InvalidDevice)?;
        ensure(is_ordinary(region.kind), Fault::NotFound)?;
        let (file, start) = machine.dma_buf_around(address, len).map_err(|_| Fault::NotFound)?;
        offset.set(start as u64)?;
        descriptor.set(file.into_raw_fd())
    }

    fn hsa_amd_vmem_retain_alloc_handle(found: Out<Handle>, address: usize) {
        let mut machine = machine()?;
        machine.region(address).filter(|region| region.base == address).ok_or(Fault::NotFound)?;
        let physical = machine.physical_at(address).map_err(|_| Fault::NotFound)?;
        found.set(physical)?;
        machine.retain_physical(physical)
    }
    fn hsa_amd_vmem_handle_release(physical: Handle) {
        machine()?.release_physical(physical).map_err(|_| Fault::NotFound)
    }
    fn hsa_amd_vmem_export_shareable_handle(descriptor: Out<c_int>, physical: Handle, _flags: u64) {
        let file = machine()?.export_physical(physical).map_err(|_| Fault::NotFound)?;
        descriptor.set(file.into_raw_fd())
    }
}
