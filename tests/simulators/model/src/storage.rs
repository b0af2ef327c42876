//! Where the bytes really are.

use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr::null_mut;
use std::sync::Arc;

use rustix::fs::MemfdFlags;
use rustix::mm::{self, MapFlags, ProtFlags};

use crate::ledger::Ledger;
use crate::{Fault, Machine, PAGE, Result, ensure};

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
const FILE_NAME: &str = "simulated-gpu-";

/// Pages of this process.
pub(crate) struct Mapping {
    pub address: usize,
    pub len: usize,
}

impl Mapping {
    pub fn inaccessible(len: usize) -> Result<Mapping> {
        Mapping::anonymous(len, ProtFlags::empty(), MapFlags::PRIVATE | MapFlags::NORESERVE)
    }

    pub fn host(len: usize) -> Result<Mapping> {
        Mapping::anonymous(len, READ_WRITE, MapFlags::PRIVATE).map(Mapping::dirtied)
    }

    fn anonymous(len: usize, protection: ProtFlags, flags: MapFlags) -> Result<Mapping> {
        // SAFETY: the kernel picks the place, so nothing is replaced.
        let address = unsafe { mm::mmap_anonymous(null_mut(), len, protection, flags) }?;
        Ok(Mapping { address: address as usize, len })
    }

    fn of_file(file: BorrowedFd, len: usize) -> Result<Mapping> {
        // SAFETY: the kernel picks the place, so nothing is replaced.
        let address = unsafe { mm::mmap(null_mut(), len, READ_WRITE, MapFlags::SHARED, file, 0) }?;
        Ok(Mapping { address: address as usize, len })
    }

    /// No driver promises zeros. Only the start is dirtied, so that large allocations stay cheap.
    fn dirtied(self) -> Mapping {
        // SAFETY: the pages are new and writable.
        unsafe { (self.address as *mut u8).write_bytes(0xcd, self.len.min(64 << 10)) };
        self
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the pages are ours, and no reference points into them.
        let _ = unsafe { mm::munmap(self.address as *mut _, self.len) };
    }
}

/// Memory of a GPU, which counts as in use until every process has dropped it.
pub(crate) struct Storage {
    pub mapping: Mapping,
    pub device: usize,
    /// The ledger's number for its first page, which names it in every process.
    pub number: u64,
    /// Only the process that allocated it has the file.
    pub file: Option<OwnedFd>,
    ledger: Arc<Ledger>,
}

impl Storage {
    fn pages(&self) -> Range<u64> {
        self.number..self.number + (self.mapping.len / PAGE) as u64
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        let _ = self.ledger.release(self.pages());
    }
}

/// The number of the storage whose file is at a link under `/proc`.
pub(crate) fn number_at(link: &str) -> Option<u64> {
    let target = std::fs::read_link(link).ok()?;
    target.to_str()?.split_once(FILE_NAME)?.1.split(' ').next()?.parse().ok()
}

impl Machine {
    /// The free and the total bytes of a device, counting every process of this machine.
    pub fn memory_info(&self, device: usize) -> Result<(usize, usize)> {
        let gpu = self.gpus[device];
        Ok((gpu.memory.saturating_sub(self.ledger.bytes_in_use(gpu)?), gpu.memory))
    }

    pub(crate) fn new_storage(&mut self, device: usize, len: usize) -> Result<Arc<Storage>> {
        ensure(len > 0, Fault::InvalidValue)?;
        ensure(len <= self.memory_info(device)?.0, Fault::OutOfMemory)?;
        let len = len.next_multiple_of(PAGE);
        let number = self.ledger.number(self.gpus[device], self.next_pages[device]);
        self.next_pages[device] += (len / PAGE) as u64;
        let file = rustix::fs::memfd_create(format!("{FILE_NAME}{number}"), MemfdFlags::CLOEXEC)?;
        rustix::fs::ftruncate(&file, len as u64)?;
        let mapping = Mapping::of_file(file.as_fd(), len)?.dirtied();
        self.keep(Storage {
            mapping,
            device,
            number,
            file: Some(file),
            ledger: self.ledger.clone(),
        })
    }

    /// The storage in a file from any process. Its GPU must be one that this process is shown.
    pub(crate) fn open_storage(&mut self, file: BorrowedFd) -> Result<Arc<Storage>> {
        let link = format!("/proc/self/fd/{}", file.as_raw_fd());
        let number = number_at(&link).ok_or(Fault::InvalidValue)?;
        if let Some(known) = self.storages.get(&number).and_then(|known| known.upgrade()) {
            return Ok(known);
        }
        let device = self.gpus.iter().position(|&gpu| Ledger::is_on(number, gpu));
        let device = device.ok_or(Fault::InvalidDevice)?;
        let mapping = Mapping::of_file(file, rustix::fs::fstat(file)?.st_size as usize)?;
        self.keep(Storage { mapping, device, number, file: None, ledger: self.ledger.clone() })
    }

    /// Locks do not nest, so a process has one `Storage` for each number.
    fn keep(&mut self, storage: Storage) -> Result<Arc<Storage>> {
        self.ledger.hold(storage.pages())?;
        let storage = Arc::new(storage);
        if self.storages.len().is_power_of_two() {
            self.storages.retain(|_, known| known.strong_count() > 0);
        }
        self.storages.insert(storage.number, Arc::downgrade(&storage));
        Ok(storage)
    }
}
