//! Allocations, what a pointer is, dma-bufs and pinning.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, OwnedFd};
use std::sync::Mutex;

use hmem_sim_model::{self as model, Fault, Handle, Kind, Out, PAGE, Region, Result};
use hmem_sim_model::{ensure, exports, machine, violation};

use crate::{BAD_SIZE, Chain, device, lock, plays, started, vmm};

pub const DMA_BUF: u32 = 2;
/// Recent drivers cut allocations up to this size from a pool, unless they are to be exported.
const POOLED: usize = 2 << 20;

/// What the model's region does not say.
#[derive(Default)]
struct Allocation {
    device: Handle,
    /// The length of a pool's piece. Here each has a pool of its own, and starts a page into it.
    piece: Option<usize>,
    is_compressed: bool,
    is_imported: bool,
    exported: Option<OwnedFd>,
}

/// By the base of the region.
static ALLOCATIONS: Mutex<BTreeMap<usize, Allocation>> = Mutex::new(BTreeMap::new());

fn note(base: usize, allocation: Allocation) -> usize {
    lock(&ALLOCATIONS).insert(base, allocation);
    base
}

pub fn note_mapped(base: usize, device: Handle) {
    note(base, Allocation { device, ..Allocation::default() });
}

/// The region at an address, if the context's driver knows it as an allocation.
fn find(context: Handle, address: usize) -> Result<Option<Region>> {
    let driver = device::driver_of_context(context)?;
    let is_known = |region: &Region| {
        !matches!(region.kind, Kind::Registered | Kind::Alias)
            && device::driver_of(region.device) == driver
    };
    let found = machine()?.region(address).cloned().filter(is_known);
    Ok(found.filter(|region| lock(&ALLOCATIONS).contains_key(&region.base)))
}

fn with<T>(region: &Region, body: impl FnOnce(&mut Allocation) -> T) -> Result<T> {
    lock(&ALLOCATIONS).get_mut(&region.base).map(body).ok_or(Fault::InvalidValue)
}

pub fn is_imported(base: usize) -> bool {
    lock(&ALLOCATIONS).get(&base).is_some_and(|allocation| allocation.is_imported)
}

fn extent(region: &Region) -> Result<(usize, usize)> {
    let piece = with(region, |allocation| allocation.piece)?;
    Ok(piece.map_or((region.base, region.len), |len| (region.base + PAGE, len)))
}

fn check_size(
    description: &Chain<[u32; 2]>,
    device: Handle,
    len: usize,
    alignment: usize,
) -> Result {
    ensure(description.head(0x15)?[1] == 0, Fault::InvalidValue)?;
    ensure(alignment == 0 || alignment.is_power_of_two(), Fault::InvalidValue)?;
    ensure(alignment <= PAGE, Fault::NotSupported)?;
    let ordinal = device::ordinal(device)?;
    let limit = match description.extension::<u32>(0x2_0001) {
        Some(&mut 1) => model::gpu(ordinal as i32)?.memory,
        Some(_) => return Err(Fault::InvalidValue),
        None => device::allocation_limit(ordinal)?,
    };
    ensure((1..=limit).contains(&len), BAD_SIZE)
}

/// Maps all of a dma-buf.
fn import(device: Handle, descriptor: c_int) -> Result<usize> {
    let path = format!("/proc/self/fd/{descriptor}");
    let len = std::fs::metadata(path).map_err(|_| Fault::InvalidValue)?.len() as usize;
    let base = vmm::map_descriptor(descriptor, len, device::ordinal(device)?)?;
    if !plays("old") {
        // SAFETY: recent drivers take the descriptor over.
        drop(unsafe { OwnedFd::from_raw_fd(descriptor) });
    }
    Ok(note(base, Allocation { device, is_imported: true, ..Allocation::default() }))
}

fn export(region: &Region, allocation: &mut Allocation) -> Result<c_int> {
    if allocation.is_compressed {
        violation("compressed memory is exported, and its importer would read other bytes");
    }
    ensure(region.host_base().is_none(), Fault::NotSupported)?;
    let file = match allocation.exported.take() {
        Some(file) => file,
        None if device::is_several_tiles(allocation.device) => {
            // Only its size is true: that of the first tile's part.
            let part = rustix::fs::memfd_create("first-tile", rustix::fs::MemfdFlags::CLOEXEC)?;
            rustix::fs::ftruncate(&part, region.len as u64 / 2)?;
            part
        }
        None => machine()?.dma_buf_around(region.base, 1)?.0,
    };
    Ok(if plays("old") { file.into_raw_fd() } else { allocation.exported.insert(file).as_raw_fd() })
}

#[repr(C)]
struct Found {
    kind: u32,
    identity: u64,
    page_size: u64,
}

#[repr(C)]
struct Descriptor {
    flags: u32,
    number: c_int,
}

exports! { started;
    fn zeMemAllocDevice(
        context: Handle, description: Chain<[u32; 2]>, len: usize, alignment: usize, device: Handle,
        out: Out<usize>,
    ) {
        let owner = device::use_gpu(context, device)?;
        if let Some(&mut Descriptor { flags, number }) = description.extension(0x19) {
            ensure(flags == DMA_BUF, Fault::NotSupported)?;
            return out.set(import(device, number)?);
        }
        check_size(&description, device, len, alignment)?;
        let is_for_export = description.extension::<u32>(0x18).is_some_and(|it| *it == DMA_BUF);
        let is_compressed = plays("xe2") && description.extension(0x1_000b) != Some(&mut 2u32);
        let piece = (len <= POOLED && !is_for_export && !plays("old")).then_some(len);
        let margin = piece.map_or(0, |_| PAGE);
        let base = machine()?.allocate(owner, len + 2 * margin, Kind::Plain)?;
        out.set(note(base, Allocation { device, piece, is_compressed, ..Default::default() }) + margin)
    }
    fn zeMemAllocShared(
        context: Handle, on_device: Chain<[u32; 2]>, on_host: Chain<u32>, len: usize,
        alignment: usize, device: Handle, out: Out<usize>,
    ) {
        on_host.head(0x16)?;
        let first = device::handle(device::driver_of_context(context)?);
        let holder = if device == 0 { first } else { device };
        check_size(&on_device, holder, len, alignment)?;
        let owner = device::use_gpu(context, holder)?;
        let base = machine()?.allocate(owner, len, Kind::Managed)?;
        out.set(note(base, Allocation { device, ..Allocation::default() }))
    }
    fn zeMemAllocHost(
        context: Handle, description: Chain<u32>, len: usize, _alignment: usize, out: Out<usize>,
    ) {
        description.head(0x16)?;
        let first = device::handle(device::driver_of_context(context)?);
        let owner = device::use_gpu(context, first)?;
        let base = machine()?.allocate(owner, len, Kind::Pinned)?;
        out.set(note(base, Allocation::default()))
    }
    fn zeMemFree(context: Handle, address: usize) {
        let region = find(context, address)?.ok_or(Fault::InvalidValue)?;
        ensure(extent(&region)?.0 == address, Fault::InvalidValue)?;
        let allocation = lock(&ALLOCATIONS).remove(&region.base).ok_or(Fault::InvalidValue)?;
        match allocation.is_imported {
            true => vmm::unmap_whole(region.base, region.len),
            false => model::free(region.base, |kind| !matches!(kind, Kind::Mapped(_))),
        }
    }
    fn zeMemGetAllocProperties(context: Handle, address: usize, out: Chain<Found>, device: Out<Handle>) {
        let Some(region) = find(context, address)? else {
            // The identity and the device are then unspecified.
            *out.head(0x17)? = Found { kind: 0, identity: address as u64, page_size: 0 };
            device.offer(!0);
            return Ok(());
        };
        let kind = match region.kind {
            Kind::Pinned => 1,
            Kind::Managed => 3,
            _ => 2,
        };
        *out.head(0x17)? = Found { kind, identity: region.identity, page_size: PAGE as u64 };
        device.offer(with(&region, |allocation| allocation.device)?);
        if let Some(wanted) = out.extension::<Descriptor>(0x1a) {
            ensure(wanted.flags == DMA_BUF, Fault::NotSupported)?;
            wanted.number = with(&region, |allocation| export(&region, allocation))??;
        }
        Ok(())
    }
    fn zeMemGetAddressRange(context: Handle, address: usize, base: Out<usize>, len: Out<usize>) {
        let (start, size) = extent(&find(context, address)?.ok_or(Fault::Unknown)?)?;
        ensure(address.wrapping_sub(start) < size, Fault::Unknown)?;
        base.offer(start);
        len.offer(size);
        Ok(())
    }

    fn zexDriverImportExternalPointer(driver: Handle, address: usize, len: usize) {
        // It serves all of the driver's GPUs. The model wants an owner: one in use, if any is.
        let index = device::driver(driver)?;
        let mut machine = machine()?;
        let in_use = (0..machine.gpus.len()).filter(|&gpu| device::driver_of(gpu) == index);
        let mut contexts = in_use.map(|gpu| machine.primary_context(gpu));
        let owner = contexts.find(|&context| machine.device_of(context).is_ok());
        let owner = owner.unwrap_or_else(|| machine.retain_primary_context(index));
        machine.register(owner, address, len)
    }
    fn zexDriverReleaseImportedPointer(driver: Handle, address: usize) {
        device::driver(driver)?;
        model::free(address, |kind| kind == Kind::Registered)
    }
}

pub fn extension_function(name: &str) -> Result<usize> {
    match name {
        "zexDriverImportExternalPointer" => {
            Ok(zexDriverImportExternalPointer as *const () as usize)
        }
        "zexDriverReleaseImportedPointer" => {
            Ok(zexDriverReleaseImportedPointer as *const () as usize)
        }
        _ => Err(Fault::InvalidValue),
    }
}
