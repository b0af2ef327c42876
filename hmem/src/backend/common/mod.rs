//! What is the same for every vendor's back end.

pub(super) mod failure;
pub(super) mod fork;
pub(super) mod sharing;
pub(super) mod vmm;

use std::ffi::{CStr, c_char, c_int};

use crate::{Error, Result};
use failure::Outcome;

/// The string that `fill` writes into a buffer of the given capacity.
pub(super) fn text<'a>(fill: impl FnOnce(*mut c_char, c_int) -> Outcome<'a>) -> Result<String> {
    let mut bytes = [0u8; 256];
    fill(bytes.as_mut_ptr().cast(), bytes.len() as c_int - 1)?;
    Ok(CStr::from_bytes_until_nul(&bytes).unwrap_or_default().to_string_lossy().into_owned())
}

/// The refusal of a stream that is capturing.
pub(super) fn capturing() -> Error {
    Error::invalid(
        "the stream is capturing a graph, which cannot hold hmem's work: \
         call hmem before or after the capture",
    )
}
