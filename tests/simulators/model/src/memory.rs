//! What is at each address that the driver knows.

use std::sync::Arc;

use crate::storage::{Mapping, Storage};
use crate::{Fault, Handle, Machine, PAGE, Result, ensure, machine, stall, violation};

/// How a region came to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The ordinary allocator.
    Plain,
    /// Another process's plain memory.
    Imported,
    /// From this stream-ordered pool.
    Pool(Handle),
    /// A mapping of this physical memory.
    Mapped(Handle),
    /// Memory that the CPU and every device can address.
    Managed,
    /// Host memory that the driver allocated.
    Pinned,
    /// The caller's host memory, pinned. Kernels address it through its alias.
    Registered,
    /// The device addresses of registered memory.
    Alias,
}

/// An allocation, mapping or registration.
#[derive(Clone)]
pub struct Region {
    /// Its first byte.
    pub base: usize,
    /// Its length as the caller gave it.
    pub len: usize,
    /// How it came to be.
    pub kind: Kind,
    /// The device that holds it or, for host memory, that was current.
    pub device: usize,
    /// Pool memory and mapped physical memory belong to no context.
    pub context: Option<Handle>,
    /// Differs from that of every other region that this process has had.
    pub identity: u64,
    /// Its first byte as kernels address it.
    pub device_base: usize,
    /// Where the bytes really are.
    pub(crate) bytes: usize,
    pub(crate) storage: Option<Arc<Storage>>,
    pub(crate) _pages: Option<Arc<Mapping>>,
    /// For mapped physical memory: the devices that may read it and write it, one bit each.
    pub(crate) readers: u8,
    pub(crate) writers: u8,
    /// For imported memory: how often it has been opened.
    pub(crate) openings: u32,
    /// Pool memory is not there until its stream has reached the allocation.
    pub(crate) is_ready: bool,
}

impl Region {
    /// Its first byte as the CPU addresses it, if it can.
    pub fn host_base(&self) -> Option<usize> {
        self.storage.is_none().then_some(self.bytes)
    }

    /// Whether it is pinned host memory.
    pub fn is_host(&self) -> bool {
        matches!(self.kind, Kind::Pinned | Kind::Registered | Kind::Alias)
    }

    /// Whether it is another process's memory.
    pub fn is_foreign(&self) -> bool {
        self.storage.as_ref().is_some_and(|storage| storage.file.is_none())
    }

    pub(crate) fn end(&self) -> usize {
        self.base + self.len
    }
}

impl Machine {
    /// The region that holds an address.
    pub fn region(&self, address: usize) -> Option<&Region> {
        let (_, region) = self.regions.range(..=address).next_back()?;
        (address < region.end()).then_some(region)
    }

    /// The regions that overlap a range, the highest first.
    pub fn regions_in(&self, address: usize, len: usize) -> impl Iterator<Item = &Region> {
        let before_end = self.regions.range(..address.saturating_add(len)).rev();
        before_end.map(|(_, region)| region).take_while(move |region| region.end() > address)
    }

    pub(crate) fn overlaps_region(&self, address: usize, len: usize) -> bool {
        self.regions_in(address, len).next().is_some()
    }

    fn add_region(&mut self, base: usize, len: usize, kind: Kind, device: usize) -> &mut Region {
        let region = Region {
            base,
            len,
            kind,
            device,
            context: None,
            identity: u64::from(self.new_handle() as u32 / 16),
            device_base: base,
            bytes: base,
            storage: None,
            _pages: None,
            readers: 0,
            writers: 0,
            openings: 1,
            is_ready: true,
        };
        self.regions.entry(base).or_insert(region)
    }

    /// Shows `storage` at `base`, or at the lowest free address.
    pub(crate) fn add_device_region(
        &mut self,
        base: Option<usize>,
        len: usize,
        kind: Kind,
        storage: Arc<Storage>,
    ) -> Result<&mut Region> {
        let alignment = if len < 1 << 20 { self.profile.alignment } else { PAGE };
        let base = base.map_or_else(|| self.space.take(len, alignment), Ok)?;
        let region = self.add_region(base, len, kind, storage.device);
        region.bytes = storage.mapping.address;
        region.storage = Some(storage);
        Ok(region)
    }

    /// Allocates plain, managed or pinned memory.
    pub fn allocate(&mut self, context: Handle, len: usize, kind: Kind) -> Result<usize> {
        let device = self.device_of(context)?;
        ensure(len > 0, Fault::InvalidValue)?;
        self.refuse_during_capture()?;
        let region = if kind == Kind::Plain {
            let storage = self.new_storage(device, len)?;
            self.add_device_region(None, len, kind, storage)?
        } else {
            let pages = Mapping::host(len)?;
            if self.overlaps_region(pages.address, len) {
                violation("host memory was unmapped while it was registered");
            }
            let region = self.add_region(pages.address, len, kind, device);
            region._pages = Some(Arc::new(pages));
            region
        };
        region.context = Some(context);
        Ok(region.base)
    }

    /// Pins the caller's host memory.
    pub fn register(&mut self, context: Handle, address: usize, len: usize) -> Result {
        let device = self.device_of(context)?;
        ensure(address != 0 && len > 0 && !self.space.contains(address), Fault::InvalidValue)?;
        ensure(is_mapped(address, len), Fault::InvalidValue)?;
        self.refuse_during_capture()?;
        ensure(!self.overlaps_region(address, len), Fault::AlreadyRegistered)?;
        let alias = self.space.take(address % PAGE + len, PAGE)? + address % PAGE;
        for (base, kind) in [(address, Kind::Registered), (alias, Kind::Alias)] {
            let region = self.add_region(base, len, kind, device);
            (region.bytes, region.device_base) = (address, alias);
            region.context = Some(context);
        }
        Ok(())
    }

    /// Forgets a region. Work that is still queued for it is a violation.
    pub(crate) fn remove_region(&mut self, base: usize) {
        let Some(region) = self.regions.get(&base).cloned() else { return };
        if self.queues.keys().any(|&queue| self.has_work_for(queue, &region)) {
            let Region { kind, len, .. } = region;
            violation(format!("{len} bytes of {kind:?} memory at {base:#x} went with work queued"));
        }
        if region.kind == Kind::Registered && !is_mapped(base, region.len) {
            violation("host memory was unmapped while it was registered");
        }
        self.regions.remove(&base);
        self.regions.remove(&region.device_base);
        if !matches!(region.kind, Kind::Mapped(_)) {
            self.space.give_back(region.device_base);
        }
    }

    pub(crate) fn pinned_bytes(&self) -> usize {
        let is_pinned = |region: &&Region| matches!(region.kind, Kind::Pinned | Kind::Registered);
        self.regions.values().filter(is_pinned).map(|region| region.len).sum()
    }

    pub(crate) fn foreign_mappings(&self) -> usize {
        self.regions.values().filter(|region| region.is_foreign()).count()
    }
}

fn is_mapped(address: usize, len: usize) -> bool {
    let slack = address % rustix::param::page_size();
    let start = (address - slack) as *mut _;
    // SAFETY: an asynchronous `msync` changes nothing, and fails where there is no mapping.
    unsafe { libc::msync(start, len.saturating_add(slack), libc::MS_ASYNC) == 0 }
}

/// Frees, unpins or closes the region that starts at `base`, if `accepts` its kind.
///
/// Like a real driver, it first waits for the streams that are held back. It also finishes the
/// region's work on the default and other blocking streams, which applications count on.
pub fn free(base: usize, accepts: impl Fn(Kind) -> bool) -> Result {
    let mut state = machine()?;
    let region = state.regions.get(&base).filter(|region| accepts(region.kind));
    let region = region.ok_or(Fault::InvalidValue)?.clone();
    if region.kind != Kind::Imported {
        state.refuse_during_capture()?;
    }
    drop(state);
    if let Some(context) = region.context {
        stall(context)?;
    }
    crate::machine::wait_until(|state| state.finish_blocking_work_for(&region))?;
    // Meanwhile another thread may have opened it again, or freed it.
    let mut state = machine()?;
    let same = state.regions.get_mut(&base).filter(|now| now.identity == region.identity);
    let same = same.ok_or(Fault::InvalidValue)?;
    same.openings -= 1;
    if same.openings == 0 {
        state.remove_region(base);
    }
    Ok(())
}
