//! No GPU driver survives a fork.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::backend::Location;
use crate::process::ProcessId;
use crate::{Error, ErrorKind, Result};

/// Keeps a forked child out of its parent's driver.
pub(in crate::backend) struct ForkGuard {
    driver: &'static str,
    /// The process in which we first saw the driver running, or 0.
    started_in: AtomicU64,
}

impl ForkGuard {
    pub const fn new(driver: &'static str) -> Self {
        Self { driver, started_in: AtomicU64::new(0) }
    }

    #[inline]
    pub fn has_started(&self) -> bool {
        self.started_in.load(Ordering::Relaxed) != 0
    }

    #[inline]
    pub fn note_started(&self) {
        if !self.has_started() {
            self.started_in.store(ProcessId::current().0, Ordering::Relaxed);
        }
    }

    /// Whether we saw the driver running in a process from which this one was forked.
    #[inline]
    pub fn is_inherited(&self) -> bool {
        let started_in = self.started_in.load(Ordering::Relaxed);
        started_in != 0 && !ProcessId(started_in).is_current()
    }

    #[inline]
    pub fn refuse_if_inherited(&self) -> Result<()> {
        if self.is_inherited() { Err(self.refusal()) } else { Ok(()) }
    }

    #[cold]
    pub fn refusal(&self) -> Error {
        let driver = self.driver;
        let reason = format!(
            "{driver} cannot be used in a process forked after {driver} started: \
             fork before the first use of a GPU, or spawn the process instead"
        );
        Error::new(ErrorKind::Unavailable, reason)
    }

    /// Host memory stays usable in a forked child. The parent's GPU memory must not pass for it,
    /// and with no driver to ask, the difference is that the CPU cannot read it.
    #[cold]
    pub fn locate_in_child(&self, address: usize) -> Result<Option<Location>> {
        if is_readable(address) { Ok(None) } else { Err(self.refusal()) }
    }
}

/// Whether the CPU can read at `address`.
pub(in crate::backend) fn is_readable(address: usize) -> bool {
    // Unlike a load, a system call reports a bad address. This one only compares a word.
    let (word, operation) = (address & !3, libc::FUTEX_CMP_REQUEUE | libc::FUTEX_PRIVATE_FLAG);
    // SAFETY: the kernel checks the address, and is told to wake and move no waiter.
    let result = unsafe { libc::syscall(libc::SYS_futex, word, operation, 0, 0, word, 0) };
    result >= 0 || std::io::Error::last_os_error().raw_os_error() != Some(libc::EFAULT)
}
