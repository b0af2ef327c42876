//! The two ways in which a call goes wrong.

use std::fmt::Display;

/// The outcome of a call.
pub type Result<T = ()> = std::result::Result<T, Fault>;

/// A refusal. The numbers are the ones that CUDA and HIP share; other front ends translate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Fault {
    InvalidValue = 1,
    OutOfMemory = 2,
    NotInitialized = 3,
    Deinitialized = 4,
    InvalidDevicePointer = 17,
    InvalidDirection = 21,
    NoDevice = 100,
    InvalidDevice = 101,
    InvalidImage = 200,
    InvalidContext = 201,
    NoBinaryForGpu = 209,
    PeerAccessUnsupported = 217,
    OperatingSystem = 304,
    InvalidHandle = 400,
    IllegalState = 401,
    NotFound = 500,
    NotReady = 600,
    PeerAccessAlreadyEnabled = 704,
    ContextIsDestroyed = 709,
    AlreadyRegistered = 712,
    NotRegistered = 713,
    NotPermitted = 800,
    NotSupported = 801,
    CaptureUnsupported = 900,
    CaptureInvalidated = 901,
    CaptureImplicit = 906,
    CapturedEvent = 907,
    CaptureWrongThread = 908,
    Unknown = 999,
}

impl From<rustix::io::Errno> for Fault {
    fn from(error: rustix::io::Errno) -> Self {
        match error {
            rustix::io::Errno::NOMEM => Fault::OutOfMemory,
            _ => Fault::OperatingSystem,
        }
    }
}

/// Refuses with `fault` unless `condition` holds.
pub fn ensure(condition: bool, fault: Fault) -> Result {
    if condition { Ok(()) } else { Err(fault) }
}

/// Ends the process for a misuse. An error code would not do: destructors ignore them.
pub fn violation(what: impl Display) -> ! {
    eprintln!("simulated GPU: {what}");
    std::process::abort()
}
