//! Drivers, devices and contexts.

use std::ffi::c_char;

use hmem_sim_model::{self as model, Fault, Handle, Out, Result, ensure, exports, machine};

use crate::{Chain, Typed, how_many, memory, plays, started};

const DRIVERS: Handle = 0xd1 << 36;
/// Sixteen apart, each followed by its tiles.
const DEVICES: Handle = 0xd2 << 36;
/// Intel's contexts own nothing, so here one says only which driver it is of.
const CONTEXTS: Handle = 0xd3 << 36;

/// The most that one allocation may hold, unless it asks for relaxed limits.
pub fn allocation_limit(device: usize) -> Result<usize> {
    Ok(model::gpu(device as i32)?.memory / 4)
}

/// GPUs of different families have a driver each.
pub fn driver_of(device: usize) -> usize {
    if plays("mixed") { device } else { 0 }
}

fn gpu_count() -> Result<usize> {
    Ok(machine()?.gpus.len())
}

fn driver_index(handle: Handle, first: Handle) -> Result<usize> {
    let index = handle.wrapping_sub(first);
    ensure(index <= driver_of(gpu_count()? - 1), Fault::InvalidHandle).map(|()| index)
}

pub fn driver(handle: Handle) -> Result<usize> {
    driver_index(handle, DRIVERS)
}

pub fn driver_of_context(context: Handle) -> Result<usize> {
    driver_index(context, CONTEXTS)
}

/// The GPU that a handle names, as a whole or by a tile.
pub fn ordinal(device: Handle) -> Result<usize> {
    let ordinal = device.wrapping_sub(DEVICES) / 16;
    ensure(ordinal < gpu_count()?, Fault::InvalidHandle).map(|()| ordinal)
}

pub fn is_several_tiles(device: Handle) -> bool {
    plays("tiles") && device.is_multiple_of(16)
}

/// Takes a GPU of a context into use, and gives the model's context for it.
pub fn use_gpu(context: Handle, device: Handle) -> Result<Handle> {
    let ordinal = ordinal(device)?;
    ensure(driver_of(ordinal) == driver_of_context(context)?, Fault::InvalidDevice)?;
    Ok(machine()?.retain_primary_context(ordinal))
}

/// The handle of a GPU. A driver's number is also that of its first GPU.
pub fn handle(ordinal: usize) -> Handle {
    DEVICES + 16 * ordinal
}

pub fn reaches(device: usize, other: usize) -> Result<bool> {
    let is_linked = machine()?.can_access_peer(device, other);
    Ok(device == other || (is_linked && driver_of(device) == driver_of(other)))
}

pub fn padded<const N: usize>(text: &str) -> [u8; N] {
    std::array::from_fn(|at| text.as_bytes().get(at).copied().unwrap_or(0))
}

fn list_handles(count: Option<&mut u32>, out: *mut Handle, all: Vec<Handle>) -> Result {
    let wanted = how_many(count, !out.is_null(), all.len())?;
    // SAFETY: the C caller made room for as many as it asked for.
    (0..wanted).for_each(|at| unsafe { out.add(at).write(all[at]) });
    Ok(())
}

fn list_typed<T: Copy>(
    count: Option<&mut u32>,
    out: *mut Typed<T>,
    stype: u32,
    all: &[T],
) -> Result {
    for (at, &fields) in all[..how_many(count, !out.is_null(), all.len())?].iter().enumerate() {
        *Chain(out.wrapping_add(at)).head(stype)? = fields;
    }
    Ok(())
}

#[repr(C)]
struct Properties {
    kind: u32,
    vendor: u32,
    /// The product, flags, tile number and clock.
    details: [u32; 4],
    allocation_limit: u64,
    /// Contexts, priorities, and five counts of its parts.
    counts: [u32; 7],
    timer_resolution: u64,
    timestamp_bits: [u32; 2],
    uuid: [u8; 16],
    name: [u8; 256],
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Memory {
    flags_clock_and_width: [u32; 3],
    size: u64,
    name: [u8; 256],
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct EngineGroup {
    /// 1 computes, and 2 copies.
    pub flags: u32,
    longest_pattern: usize,
    pub engines: u32,
}

pub const GROUPS: [EngineGroup; 3] = [
    EngineGroup { flags: 3, longest_pattern: 128, engines: 1 },
    EngineGroup { flags: 2, longest_pattern: 1, engines: 1 },
    EngineGroup { flags: 2, longest_pattern: 1, engines: 7 },
];

exports! { started;
    fn zeDriverGet(count: Option<&mut u32>, out: *mut Handle) {
        list_handles(count, out, (DRIVERS..=DRIVERS + driver_of(gpu_count()? - 1)).collect())
    }
    fn zeDriverGetApiVersion(handle: Handle, version: Out<u32>) {
        driver(handle)?;
        version.set(if plays("ancient") { 0x1_0001 } else if plays("old") { 0x1_0003 } else { 0x1_000d })
    }
    fn zeDriverGetProperties(handle: Handle, out: Chain<[u32; 5]>) {
        *out.head(0x1)? = [driver(handle)? as u32, 0, 0, 0, 0x0103_0000 + 30_000];
        Ok(())
    }
    fn zeDriverGetExtensionFunctionAddress(handle: Handle, name: *const c_char, out: Out<usize>) {
        driver(handle)?;
        // SAFETY: the C caller passes a string.
        out.set(memory::extension_function(&unsafe { model::text(name) }?)?)
    }
    fn zeContextCreate(handle: Handle, description: Chain<u32>, out: Out<Handle>) {
        ensure(*description.head(0xd)? <= 1, Fault::InvalidValue)?;
        out.set(CONTEXTS + driver(handle)?)
    }
    fn zeDeviceGet(handle: Handle, count: Option<&mut u32>, out: *mut Handle) {
        let driver = driver(handle)?;
        let own = (0..gpu_count()?).filter(|&gpu| driver_of(gpu) == driver);
        list_handles(count, out, own.map(self::handle).collect())
    }
    fn zeDeviceGetSubDevices(device: Handle, count: Option<&mut u32>, out: *mut Handle) {
        ordinal(device)?;
        let tiles = if is_several_tiles(device) { vec![device + 1, device + 2] } else { vec![] };
        list_handles(count, out, tiles)
    }
    fn zeDeviceGetProperties(device: Handle, out: Chain<Properties>) {
        let ordinal = ordinal(device)?;
        *out.head(0x3)? = Properties {
            kind: 1,
            vendor: 0x8086,
            details: [0x0bd5, 0, 0, 1600],
            allocation_limit: allocation_limit(ordinal)? as u64,
            counts: [8; 7],
            timer_resolution: 80,
            timestamp_bits: [36, 32],
            uuid: model::gpu(ordinal as i32)?.uuid(),
            name: padded("Simulated Intel GPU"),
        };
        if let Some(version) = out.extension::<u32>(0x1_000f).filter(|_| !plays("old")) {
            *version = if plays("xe2") { 20 << 22 | 1 << 14 } else { 12 << 22 | 60 << 14 };
        }
        Ok(())
    }
    fn zeDeviceGetMemoryProperties(device: Handle, count: Option<&mut u32>, out: *mut Typed<Memory>) {
        let size = model::gpu(ordinal(device)? as i32)?.memory as u64;
        let memory = Memory { flags_clock_and_width: [0, 3200, 64], size, name: padded("HBM") };
        list_typed(count, out, 0x7, &[memory])
    }
    fn zeDeviceGetMemoryAccessProperties(device: Handle, out: Chain<[u32; 5]>) {
        ordinal(device)?;
        // Host, device, shared with one device, shared with several, and the system's.
        out.head(0x8).map(|abilities| *abilities = [1, 3, 3, 0, 0])
    }
    fn zeDeviceGetExternalMemoryProperties(device: Handle, out: Chain<[u32; 4]>) {
        ordinal(device)?;
        out.head(0xc).map(|types| *types = [memory::DMA_BUF, memory::DMA_BUF, 0, 0])
    }
    fn zeDevicePciGetPropertiesExt(device: Handle, out: Chain<[u32; 8]>) {
        let bus = model::gpu(ordinal(device)? as i32)?.pci_bus().into();
        // The address, then a speed that is not known.
        *out.head(0x1_0008)? = [0, bus, 0, 0, !0, !0, !0, !0];
        Ok(())
    }
    fn zeDeviceCanAccessPeer(device: Handle, peer: Handle, can: Out<u8>) {
        can.set(reaches(ordinal(device)?, ordinal(peer)?)?.into())
    }
    fn zeDeviceGetCommandQueueGroupProperties(
        device: Handle, count: Option<&mut u32>, out: *mut Typed<EngineGroup>,
    ) {
        ordinal(device)?;
        list_typed(count, out, 0x6, &GROUPS)
    }
}
