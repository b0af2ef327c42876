//! Allocating, pinning, copying and sharing.

use std::ffi::{c_int, c_uint};
use std::os::fd::IntoRawFd;

use hmem_sim_model::{self as model, Fault, Handle, IpcHandle, Kind, Out, Result, Side};
use hmem_sim_model::{ensure, exports, machine};

use crate::{current, in_context, stream};

fn allocate(address: Out<usize>, len: usize, kind: Kind) -> Result {
    address.set(machine()?.allocate(current(), len, kind)?)
}

/// A copy that is queued on a stream, or else blocking.
fn copy(to: Side, from: Side, len: usize, on: Option<Handle>) -> Result {
    // SAFETY: the C caller vouches for its host memory.
    unsafe { model::copy(stream(on.unwrap_or(0)), to, from, len, on.is_none()) }
}

/// A two-dimensional copy.
#[repr(C)]
struct Rows {
    from: Plane,
    to: Plane,
    width: usize,
    height: usize,
}

#[repr(C)]
struct Plane {
    x: usize,
    y: usize,
    memory_type: c_uint,
    host: usize,
    device: usize,
    array: usize,
    pitch: usize,
}

impl Plane {
    fn row(&self, y: usize, width: usize) -> Result<Side> {
        ensure(self.x + width <= self.pitch, Fault::InvalidValue)?;
        let offset = (self.y + y) * self.pitch + self.x;
        match self.memory_type {
            1 => Ok(Side::Host(self.host + offset)),
            2 => Ok(Side::Device(self.device + offset)),
            _ => Err(Fault::InvalidValue),
        }
    }
}

fn open(address: Out<usize>, handle: IpcHandle, flags: c_uint) -> Result {
    const LAZY_ENABLE_PEER_ACCESS: c_uint = 1;
    ensure(flags == LAZY_ENABLE_PEER_ACCESS, Fault::InvalidValue)?;
    address.set(machine()?.import(current(), &handle)?)
}

exports! { in_context;
    fn cuMemAlloc_v2(address: Out<usize>, len: usize) { allocate(address, len, Kind::Plain) }
    fn cuMemAllocManaged(address: Out<usize>, len: usize, attach: c_uint) {
        ensure(matches!(attach, 1 | 2), Fault::InvalidValue)?;
        allocate(address, len, Kind::Managed)
    }
    fn cuMemFree_v2(address: usize) {
        model::free(address, |kind| matches!(kind, Kind::Plain | Kind::Managed | Kind::Pool(_)))
    }
    fn cuMemPrefetchAsync(address: usize, _len: usize, _device: c_int, _on: Handle) {
        let is_managed = machine()?.region(address).is_some_and(|it| it.kind == Kind::Managed);
        ensure(is_managed, Fault::InvalidValue)
    }

    fn cuMemAllocHost_v2(address: Out<usize>, len: usize) { allocate(address, len, Kind::Pinned) }
    fn cuMemHostAlloc(address: Out<usize>, len: usize, flags: c_uint) {
        ensure(flags < 8, Fault::InvalidValue)?;
        allocate(address, len, Kind::Pinned)
    }
    fn cuMemFreeHost(address: usize) { model::free(address, |kind| kind == Kind::Pinned) }
    fn cuMemHostRegister_v2(address: usize, len: usize, flags: c_uint) {
        ensure(flags < 16, Fault::InvalidValue)?;
        machine()?.register(current(), address, len)
    }
    fn cuMemHostUnregister(address: usize) {
        machine()?.region(address).ok_or(Fault::NotRegistered)?;
        model::free(address, |kind| kind == Kind::Registered)
    }
    fn cuMemHostGetDevicePointer_v2(alias: Out<usize>, address: usize, flags: c_uint) {
        let machine = machine()?;
        let region = machine.region(address).filter(|region| region.is_host() && flags == 0);
        let region = region.ok_or(Fault::InvalidValue)?;
        alias.set(region.device_base + (address - region.base))
    }

    fn cuMemcpy(to: usize, from: usize, len: usize) {
        copy(Side::Any(to), Side::Any(from), len, None)
    }
    fn cuMemcpyHtoD_v2(to: usize, from: usize, len: usize) {
        copy(Side::Device(to), Side::Host(from), len, None)
    }
    fn cuMemcpyDtoH_v2(to: usize, from: usize, len: usize) {
        copy(Side::Host(to), Side::Device(from), len, None)
    }
    fn cuMemcpyDtoD_v2(to: usize, from: usize, len: usize) {
        copy(Side::Device(to), Side::Device(from), len, None)
    }
    fn cuMemcpyAsync(to: usize, from: usize, len: usize, on: Handle) {
        copy(Side::Any(to), Side::Any(from), len, Some(on))
    }
    fn cuMemcpyHtoDAsync_v2(to: usize, from: usize, len: usize, on: Handle) {
        copy(Side::Device(to), Side::Host(from), len, Some(on))
    }
    fn cuMemcpyDtoHAsync_v2(to: usize, from: usize, len: usize, on: Handle) {
        copy(Side::Host(to), Side::Device(from), len, Some(on))
    }
    fn cuMemcpyDtoDAsync_v2(to: usize, from: usize, len: usize, on: Handle) {
        copy(Side::Device(to), Side::Device(from), len, Some(on))
    }
    fn cuMemcpy2DAsync_v2(rows: Option<&Rows>, on: Handle) {
        let Rows { from, to, width, height } = rows.ok_or(Fault::InvalidValue)?;
        (0..*height).try_for_each(|y| copy(to.row(y, *width)?, from.row(y, *width)?, *width, Some(on)))
    }
    fn cuMemcpyPeerAsync(
        to: usize, to_context: Handle, from: usize, from_context: Handle, len: usize, on: Handle,
    ) {
        machine()?.device_of(to_context)?;
        machine()?.device_of(from_context)?;
        copy(Side::Device(to), Side::Device(from), len, Some(on))
    }
    fn cuMemsetD8_v2(to: usize, value: u8, count: usize) {
        model::fill(stream(0), to, &[value], count, true)
    }
    fn cuMemsetD32_v2(to: usize, value: u32, count: usize) {
        model::fill(stream(0), to, &value.to_ne_bytes(), count, true)
    }
    fn cuMemsetD8Async(to: usize, value: u8, count: usize, on: Handle) {
        model::fill(stream(on), to, &[value], count, false)
    }
    fn cuMemsetD32Async(to: usize, value: u32, count: usize, on: Handle) {
        model::fill(stream(on), to, &value.to_ne_bytes(), count, false)
    }

    fn cuIpcGetMemHandle(handle: Out<IpcHandle>, address: usize) {
        handle.set(machine()?.export(address, |kind| kind == Kind::Plain)?)
    }
    fn cuIpcOpenMemHandle(address: Out<usize>, handle: IpcHandle, flags: c_uint) {
        open(address, handle, flags)
    }
    fn cuIpcOpenMemHandle_v2(address: Out<usize>, handle: IpcHandle, flags: c_uint) {
        open(address, handle, flags)
    }
    fn cuIpcCloseMemHandle(address: usize) { model::free(address, |kind| kind == Kind::Imported) }
    fn cuMemGetHandleForAddressRange(
        descriptor: Out<c_int>, address: usize, len: usize, kind: c_uint, flags: u64,
    ) {
        const DMA_BUF: c_uint = 1;
        let machine = machine()?;
        let is_for_rdma = machine.regions_in(address, len).all(|region| match region.kind {
            Kind::Mapped(physical) => machine.physical(physical).is_ok_and(|it| it.is_for_rdma),
            kind => kind == Kind::Plain,
        });
        ensure(is_for_rdma && kind == DMA_BUF && flags <= 1, Fault::InvalidValue)?;
        descriptor.set(machine.dma_buf_of(address, len)?.into_raw_fd())
    }
}
