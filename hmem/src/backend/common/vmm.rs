//! Virtual memory management: physical chunks, ours or imported, mapped end to end.

use crate::backend::Held;
use crate::{Error, ErrorKind, Result};

/// An allocation is cut into up to this many chunks, as a framework's would be.
const CHUNKS: usize = 4;

/// A vendor's calls for one device, which is current except in [`Vmm::give_up`].
pub(in crate::backend) trait Vmm: Copy + Send + Sync + 'static {
    /// One reference to a physical chunk, released when dropped.
    type Chunk: Send + Sync;

    fn reserve(self, len: usize) -> Result<usize>;

    /// # Safety
    /// The range is reserved by us and unmapped.
    unsafe fn map(self, address: usize, len: usize, chunk: &Self::Chunk) -> Result<()>;

    /// Lets the device read and write a whole reservation.
    ///
    /// # Safety
    /// The range is ours and mapped.
    unsafe fn grant(self, base: usize, len: usize) -> Result<()>;

    /// Unmaps each address and length in `mapped`, and frees the reservation.
    ///
    /// # Safety
    /// They are ours, and nothing uses them.
    unsafe fn give_up(self, base: usize, len: usize, mapped: impl Iterator<Item = (usize, usize)>);
}

/// A range of addresses, and the chunks mapped so far from its start.
pub(super) struct Mapping<V: Vmm> {
    vmm: V,
    base: usize,
    len: usize,
    mapped: usize,
    chunks: Vec<((usize, usize), V::Chunk)>,
}

impl<V: Vmm> Mapping<V> {
    pub fn reserve(vmm: V, len: usize) -> Result<Self> {
        Ok(Self { vmm, base: vmm.reserve(len)?, len, mapped: 0, chunks: Vec::new() })
    }

    fn unmapped(&self) -> usize {
        self.len - self.mapped
    }

    pub fn append(&mut self, chunk: V::Chunk, len: usize) -> Result<()> {
        if len > self.unmapped() {
            return Err(Error::invalid("a handle's chunks are longer than it says"));
        }
        let address = self.base + self.mapped;
        // SAFETY: the range is ours and unmapped.
        unsafe { self.vmm.map(address, len, &chunk)? };
        self.mapped += len;
        self.chunks.push(((address, len), chunk));
        Ok(())
    }

    pub fn finish(self) -> Result<Box<dyn Held>> {
        if self.unmapped() != 0 {
            return Err(Error::invalid("a handle's chunks are shorter than it says"));
        }
        // SAFETY: the range is ours and mapped.
        unsafe { self.vmm.grant(self.base, self.len)? };
        Ok(Box::new(self))
    }
}

impl<V: Vmm> Held for Mapping<V> {
    fn address(&self) -> usize {
        self.base
    }
}

impl<V: Vmm> Drop for Mapping<V> {
    fn drop(&mut self) {
        let mapped = self.chunks.iter().map(|&(range, _)| range);
        // SAFETY: we own the range and each mapping in it.
        unsafe { self.vmm.give_up(self.base, self.len, mapped) };
    }
}

/// Maps at least `len` bytes of chunks from `create`, each a multiple of `granule`.
pub(in crate::backend) fn allocate<V: Vmm>(
    vmm: V,
    len: usize,
    granule: usize,
    mut create: impl FnMut(usize) -> Result<V::Chunk>,
) -> Result<Box<dyn Held>> {
    let len = len.checked_next_multiple_of(granule).ok_or_else(|| {
        Error::new(ErrorKind::OutOfMemory, format!("no GPU can hold {len} bytes"))
    })?;
    let longest = len.div_ceil(CHUNKS).next_multiple_of(granule);
    let mut mapping = Mapping::reserve(vmm, len)?;
    while mapping.unmapped() != 0 {
        let len = longest.min(mapping.unmapped());
        mapping.append(create(len)?, len)?;
    }
    mapping.finish()
}
