//! Allocating, pinning, copying and sharing.

use std::ffi::{c_int, c_uint};

use hmem_sim_model::{self as model, Fault, Handle, IpcHandle, Kind, Out, Result, Side};
use hmem_sim_model::{Machine, ensure, exports, machine};

use crate::{current, since, started, stream};

const HOST_TO_DEVICE: c_uint = 1;
const DEVICE_TO_HOST: c_uint = 2;
const DEVICE_TO_DEVICE: c_uint = 3;
const BY_POINTERS: c_uint = 4;

/// Up to ROCm 6 a pool hands out ordinary allocations.
pub fn is_ordinary(kind: Kind) -> bool {
    kind == Kind::Plain || (matches!(kind, Kind::Pool(_)) && !since(7, 0))
}

fn allocate(address: Out<usize>, len: usize, kind: Kind) -> Result {
    let context = current()?;
    address.set(if len == 0 { 0 } else { machine()?.allocate(context, len, kind)? })
}

fn free(address: usize) -> Result {
    let accepts = |kind| matches!(kind, Kind::Plain | Kind::Managed | Kind::Pinned | Kind::Pool(_));
    if address == 0 { Ok(()) } else { model::free(address, accepts) }
}

/// Unlike CUDA, HIP allows no blocking copy or fill while any stream is capturing.
fn blocking_stream() -> Result<model::Stream> {
    let context = current()?;
    machine()?.refuse_captures_in(context).map_err(|_| Fault::CaptureImplicit)?;
    stream(0)
}

/// The GPU that runs a copy which was queued on `asked`. HIP goes by the GPU that each end was
/// made on, and by whether that end belongs to all GPUs, as pinned, managed and mapped memory do.
fn executor(state: &Machine, asked: usize, to: usize, from: usize) -> usize {
    let end = |address| {
        let region = state.region(address)?;
        let belongs_to_all = !is_ordinary(region.kind) && region.kind != Kind::Imported;
        // An import counts as made on the GPU that imported it, taken here to be the stream's.
        Some((if region.is_foreign() { asked } else { region.device }, belongs_to_all))
    };
    match (end(to), end(from)) {
        (Some((only, _)), None) | (None, Some((only, _))) => only,
        (Some((target, _)), Some((source, _))) if target == source => source,
        (Some((_, true)), Some((source, _))) if source != asked => source,
        (Some((target, _)), Some((_, true))) => target,
        _ => asked,
    }
}

fn demand_grants(stream: model::Stream, to: usize, from: usize, len: usize) -> Result {
    let mut state = machine()?;
    let context = state.stream_context(stream)?;
    let device = executor(&state, state.device_of(context)?, to, from);
    state.demand_grant(device, to, len, true);
    state.demand_grant(device, from, len, false);
    Ok(())
}

/// A copy that is queued on a stream, or else blocking. The pointers decide its direction.
fn copy(to: usize, from: usize, len: usize, direction: c_uint, on: Option<Handle>) -> Result {
    ensure(direction <= BY_POINTERS, Fault::InvalidDirection)?;
    let stream = on.map_or_else(blocking_stream, stream)?;
    let has_device_end = matches!(direction, HOST_TO_DEVICE..=DEVICE_TO_DEVICE);
    let is_known = |address| machine().is_ok_and(|machine| machine.region(address).is_some());
    ensure(!has_device_end || len == 0 || is_known(to) || is_known(from), Fault::InvalidValue)?;
    if len > 0 {
        demand_grants(stream, to, from, len)?;
    }
    // SAFETY: the C caller vouches for its host memory.
    unsafe { model::copy(stream, Side::Any(to), Side::Any(from), len, on.is_none()) }
}

exports! { started;
    fn hipMalloc(address: Out<usize>, len: usize) { allocate(address, len, Kind::Plain) }
    fn hipMallocManaged(address: Out<usize>, len: usize, attach: c_uint) {
        ensure(len > 0 && matches!(attach, 1 | 2), Fault::InvalidValue)?;
        allocate(address, len, Kind::Managed)
    }
    fn hipHostMalloc(address: Out<usize>, len: usize, _flags: c_uint) {
        allocate(address, len, Kind::Pinned)
    }
    fn hipFree(address: usize) { free(address) }
    fn hipHostFree(address: usize) { free(address) }
    fn hipHostRegister(address: usize, len: usize, flags: c_uint) {
        let context = current()?;
        ensure(flags <= 15, Fault::InvalidValue)?;
        machine()?.register(context, address, len)
    }
    fn hipHostUnregister(address: usize) {
        machine()?.region(address).ok_or(Fault::NotRegistered)?;
        model::free(address, |kind| kind == Kind::Registered)
    }

    fn hipMemcpy(to: usize, from: usize, len: usize, direction: c_uint) {
        copy(to, from, len, direction, None)
    }
    fn hipMemcpyAsync(to: usize, from: usize, len: usize, direction: c_uint, on: Handle) {
        copy(to, from, len, direction, Some(on))
    }
    fn hipMemcpyHtoD(to: usize, from: usize, len: usize) { copy(to, from, len, HOST_TO_DEVICE, None) }
    fn hipMemcpyDtoH(to: usize, from: usize, len: usize) { copy(to, from, len, DEVICE_TO_HOST, None) }
    fn hipMemcpyDtoD(to: usize, from: usize, len: usize) {
        copy(to, from, len, DEVICE_TO_DEVICE, None)
    }
    fn hipMemcpyHtoDAsync(to: usize, from: usize, len: usize, on: Handle) {
        copy(to, from, len, HOST_TO_DEVICE, Some(on))
    }
    fn hipMemcpyDtoHAsync(to: usize, from: usize, len: usize, on: Handle) {
        copy(to, from, len, DEVICE_TO_HOST, Some(on))
    }
    fn hipMemcpyDtoDAsync(to: usize, from: usize, len: usize, on: Handle) {
        copy(to, from, len, DEVICE_TO_DEVICE, Some(on))
    }
    fn hipMemset(to: usize, value: c_int, len: usize) {
        model::fill(blocking_stream()?, to, &[value as u8], len, true)
    }
    fn hipMemsetD8(to: usize, value: u8, len: usize) {
        model::fill(blocking_stream()?, to, &[value], len, true)
    }
    fn hipMemsetAsync(to: usize, value: c_int, len: usize, on: Handle) {
        model::fill(stream(on)?, to, &[value as u8], len, false)
    }
    fn hipMemsetD8Async(to: usize, value: u8, len: usize, on: Handle) {
        model::fill(stream(on)?, to, &[value], len, false)
    }

    fn hipIpcGetMemHandle(handle: Out<IpcHandle>, address: usize) {
        handle.set(machine()?.export(address, is_ordinary)?)
    }
    fn hipIpcOpenMemHandle(address: Out<usize>, handle: IpcHandle, flags: c_uint) {
        // hipIpcMemLazyEnablePeerAccess is 0 throughout ROCm 5, and 1 from then on.
        ensure(flags == c_uint::from(since(6, 0)), Fault::InvalidValue)?;
        let context = current()?;
        let base = machine()?.import(context, &handle).map_err(|fault| match fault {
            Fault::InvalidValue | Fault::InvalidContext => fault,
            _ => Fault::InvalidDevicePointer,
        })?;
        address.set(base + handle.offset())
    }
    fn hipIpcCloseMemHandle(address: usize) {
        let base = machine()?.region(address).ok_or(Fault::InvalidValue)?.base;
        model::free(base, |kind| kind == Kind::Imported)
    }
}
