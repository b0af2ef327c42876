//! Copies between any two places in this process.
//!
//! One step serves if the CPU or one driver reaches both sides. Any other copy is relayed through
//! pinned chunks, which is all that a copy from one vendor to another needs.

mod device;
mod parallel;
mod relay;
mod request;

use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

pub(super) use device::load_kernel;
pub use request::{CopyRequest, copy, start_copy};

use self::device::DeviceCopy;
use self::parallel::ParallelCopy;
use self::relay::Relay;
use super::layout::{Layout, Reach, Site};
use super::{Pool, copy_host, locate, staging};
use crate::backoff::Backoff;
use crate::{Place, Result};

/// The most that the CPU copies on the thread that starts or polls a copy.
const INLINE: usize = 256 << 10;

/// A copy under way. It must be polled to finish, and dropping it waits for the hardware.
pub(crate) enum Copying {
    Ended(Result<()>),
    Device(Box<DeviceCopy>),
    Relay(Box<Relay>),
    Parallel(ParallelCopy),
}

/// Why scattered blocks are copied one by one. The later is the graver.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub(crate) enum NoKernel {
    /// The back end has none.
    ByDesign,
    /// It did not load, or cannot address the memory.
    Unusable,
}

/// Whether it is a GPU's plain memory, and this process's own.
fn is_plain(site: &Site) -> bool {
    matches!(site, Site::Gpu { reach: Reach::Peers, .. })
}

/// Whether one driver reaches both sites, of which one is a GPU.
fn one_driver_serves(to: &Site, from: &Site) -> bool {
    let vendor = |site: &Site| site.place().device().0;
    let (gpu, other) = if to.is_gpu() { (to, from) } else { (from, to) };
    // A GPU that cannot be opened is reported by the copy.
    let takes = |source: Place| {
        let device = super::device::open(gpu.place()).ok();
        let both_plain = is_plain(to) && is_plain(from);
        device.is_none_or(|device| device.driver.copies_from(source.device().1, both_plain))
    };
    gpu.is_gpu()
        && match other {
            Site::Pageable => false,
            Site::Pinned(_) => true,
            Site::PinnedBy(kind) => *kind == vendor(gpu),
            Site::Gpu { place, .. } => {
                *place == gpu.place() || vendor(other) == vendor(gpu) && takes(*place)
            }
        }
}

impl Copying {
    /// Starts to copy `from` to `to`, which is as long. The caller polls it often.
    pub fn start(to: Layout, from: Layout) -> Self {
        Self::start_quick(to, from)
            .unwrap_or_else(|(to, from)| Self::Parallel(ParallelCopy::start(to, from)))
    }

    /// Why so many blocks at `site` would be copied one by one, if they would.
    pub fn lacks_kernel(site: &Site, blocks: usize) -> Option<NoKernel> {
        let Site::Gpu { place, reach } = *site else { return None };
        let gpu = (blocks >= device::KERNEL_FROM).then(|| super::device::open(place))?.ok()?;
        if !gpu.driver.offers_kernel() {
            return Some(NoKernel::ByDesign);
        }
        (!gpu.has_kernel() || reach == Reach::Nobody).then_some(NoKernel::Unusable)
    }

    /// Starts a copy that needs no other thread, or hands the layouts back.
    #[expect(clippy::result_large_err, reason = "boxing would allocate on a fast path")]
    fn start_quick(to: Layout, from: Layout) -> std::result::Result<Self, (Layout, Layout)> {
        let on_host = !to.site.is_gpu() && !from.site.is_gpu();
        if to.len() == 0 || one_driver_serves(&to.site, &from.site) || on_host && to.len() <= INLINE
        {
            return Ok(Self::one_step(to, from));
        }
        // A relay holds its chunk until it is polled, so half the pool is left to the threads.
        let has_room = |pool: &Pool| pool.free() > pool.memory().len() / 2;
        if to.len() <= INLINE && staging::copies().is_ok_and(has_room) {
            match Relay::try_start(&to, &from) {
                Ok(Some(relay)) => return Ok(Self::Relay(Box::new(relay))),
                Ok(None) => {}
                Err(error) => return Ok(Self::Ended(Err(error))),
            }
        }
        Err((to, from))
    }

    /// Both sides are the host's, or one driver serves.
    fn one_step(to: Layout, from: Layout) -> Self {
        if to.len() != 0 && (to.site.is_gpu() || from.site.is_gpu()) {
            return match DeviceCopy::start(to, from) {
                Ok(copy) => Self::Device(Box::new(copy)),
                Err(error) => Self::Ended(Err(error)),
            };
        }
        for block in to.runs().pair(from.runs(), 0, usize::MAX) {
            // SAFETY: the layouts are live host memory. `memcpy` is foreign code to us, so ranges
            // that a user let overlap give mixed bytes at worst.
            unsafe { copy_host(block.to as _, block.from as _, block.len) };
        }
        Self::Ended(Ok(()))
    }

    /// Once it is ready, nothing touches the memory and the layouts have been let go.
    pub fn poll(&mut self) -> Poll<Result<()>> {
        let outcome = std::task::ready!(match self {
            Self::Ended(outcome) => return Poll::Ready(outcome.clone()),
            Self::Device(copy) => copy.poll(),
            Self::Relay(copy) => copy.poll(),
            Self::Parallel(copy) => copy.poll(),
        });
        *self = Self::Ended(outcome.clone());
        Poll::Ready(outcome)
    }
}

fn finish(mut poll: impl FnMut() -> Poll<Result<()>>) -> Result<()> {
    let mut outcome = Ok(());
    Backoff::until(Duration::MAX, || poll().map(|ended| outcome = ended).is_ready());
    outcome
}

/// Copies `from` to `to`, which is as long, with this thread's help.
pub(super) fn blocking(to: Layout, from: Layout) -> Result<()> {
    match Copying::start_quick(to, from) {
        Ok(mut copy) => finish(|| copy.poll()),
        Err((to, from)) => ParallelCopy::run(to, from),
    }
}

/// A blocking copy between bare addresses, for a provider.
///
/// # Safety
/// Both ranges are live for the call, and do not overlap.
pub(crate) unsafe fn copy_raw(to: usize, from: usize, len: usize) -> Result<()> {
    let layout = |address| -> Result<Layout> {
        let (site, _) = locate::find(address, len)?;
        // SAFETY: the caller's promise, and the copy has ended when we return.
        Ok(unsafe { Layout::contiguous(site, address, len, Arc::new(())) })
    };
    blocking(layout(to)?, layout(from)?)
}
