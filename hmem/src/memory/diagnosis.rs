//! For `hmem check` alone: the failures that the library works around.
//!
//! An error of the kind `Unavailable` means that the ability is absent, and any other that it is
//! broken.

use super::{Buffer, Site, device, staging};
use crate::place::Kind;
use crate::{Error, ErrorKind, Place, Result};

/// Whether a GPU's copy kernel loaded, and copied a known pattern.
pub fn kernel(place: Place) -> Result<()> {
    let device = device::open(place)?;
    // Where the kernel's tables could not be pinned, that is the cause.
    if device.kernel.is_err()
        && device.driver.offers_kernel()
        && let Site::Pinned(tables) = &staging::tables()?.memory().site
        && let Some(Err(error)) = tables.outcome(device.kind())
    {
        return Err(absent_if_unsupported(error));
    }
    device.kernel.clone()
}

/// Whether a buffer from [`Place::Pinned`] is pinned by some driver, and none failed to pin it.
pub fn pinning(buffer: &Buffer) -> Result<()> {
    let Site::Pinned(block) = buffer.site() else {
        return Err(Error::invalid(format!("{buffer:?} was not allocated as pinned memory")));
    };
    let mut best = Err(Error::new(ErrorKind::Unavailable, "no GPU is in use, so none pins it"));
    for outcome in Kind::GPUS.into_iter().filter_map(|kind| block.outcome(kind)) {
        match outcome {
            Err(error) if error.kind() != ErrorKind::Unsupported => return Err(error),
            outcome => best = best.or(outcome.map_err(absent_if_unsupported)),
        }
    }
    best
}

fn absent_if_unsupported(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Unsupported => Error::new(ErrorKind::Unavailable, error.to_string()),
        _ => error,
    }
}
