//! Calling the driver as a guest: in our context, beside any graph capture, and never after a fork.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering};

use hmem_sys::cuda::*;

use crate::process::ProcessId;
use crate::{Error, ErrorKind, Result};

/// Calls a driver function, and gives `Result<(), Failure>`. As unsafe as that function.
macro_rules! call {
    ($driver:expr, $name:ident($($argument:expr),* $(,)?)) => {{
        let driver: &$crate::backend::cuda::driver::Driver = $driver;
        driver.check(stringify!($name), driver.api.$name.map(|function| function($($argument),*)))
    }};
}
pub(super) use call;

pub(super) struct Driver {
    pub api: Api,
    /// 1000 * major + 10 * minor.
    pub version: i32,
    /// The process in which we first saw the driver running, or 0.
    started_in: AtomicU64,
}

impl Driver {
    pub fn new(api: Api) -> Result<Self> {
        let mut driver = Self { api, version: 0, started_in: AtomicU64::new(0) };
        let mut version = 0;
        // SAFETY: it writes one integer.
        unsafe { call!(&driver, cuDriverGetVersion(&mut version))? };
        driver.version = version;
        Ok(driver)
    }

    pub fn version_text(&self) -> String {
        format!("{}.{}", self.version / 1000, self.version % 1000 / 10)
    }

    #[inline]
    pub fn check(&self, call: &'static str, code: Option<CUresult>) -> Outcome<'_> {
        match code {
            Some(CUDA_SUCCESS) => Ok(()),
            _ => Err(Failure { driver: self, call, code }),
        }
    }

    #[inline]
    pub fn note_started(&self) {
        if self.started_in.load(Ordering::Relaxed) == 0 {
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
        if self.is_inherited() { Err(forked()) } else { Ok(()) }
    }
}

#[cold]
pub(super) fn forked() -> Error {
    Error::new(
        ErrorKind::Unavailable,
        "CUDA cannot be used in a process forked after CUDA started: \
         fork before the first use of a GPU, or spawn the process instead",
    )
}

pub(super) type Outcome<'a> = std::result::Result<(), Failure<'a>>;

/// A call that did not succeed. It costs nothing until it becomes an [`Error`].
#[derive(Clone, Copy)]
pub(super) struct Failure<'a> {
    driver: &'a Driver,
    call: &'static str,
    /// `None` if the library lacks the call.
    pub code: Option<CUresult>,
}

impl Failure<'_> {
    /// For calls by which the driver says no to a kind of memory with an arbitrary code.
    pub fn refusal(self, what: &str) -> Error {
        match self.code {
            Some(CUDA_ERROR_OUT_OF_MEMORY) => self.into(),
            _ => Error::unsupported(format!("{what}: {self}")),
        }
    }
}

impl std::fmt::Display for Failure<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (call, version) = (self.call, self.driver.version_text());
        let Some(code) = self.code else {
            return write!(out, "the CUDA driver ({version}) lacks {call}; update it");
        };
        let mut name = ptr::null();
        // SAFETY: it writes a pointer to a static string, or null for a code that it does not know.
        let name = unsafe {
            let _ = call!(self.driver, cuGetErrorName(code, &mut name));
            if name.is_null() { c"an unknown error" } else { CStr::from_ptr(name) }
        };
        write!(out, "{call} failed with {} ({code}) on CUDA {version}", name.to_string_lossy())
    }
}

impl From<Failure<'_>> for Error {
    #[cold]
    fn from(failure: Failure<'_>) -> Self {
        let kind = match failure.code {
            None | Some(CUDA_ERROR_NOT_SUPPORTED | CUDA_ERROR_PEER_ACCESS_UNSUPPORTED) => {
                ErrorKind::Unsupported
            }
            Some(CUDA_ERROR_OUT_OF_MEMORY) => ErrorKind::OutOfMemory,
            Some(_) => ErrorKind::Driver,
        };
        Self::new(kind, failure.to_string())
    }
}

/// A device's primary context, which the CUDA runtime and so the application use too.
#[derive(Clone, Copy)]
pub(super) struct Context {
    pub driver: &'static Driver,
    pub device: CUdevice,
    /// A `CUcontext`, retained for good.
    pub handle: usize,
}

impl Context {
    /// Makes this context current until the result is dropped.
    ///
    /// The thread's capture mode is relaxed for as long. Otherwise an allocation, or even an
    /// event query, would fail during any thread's graph capture, and ruin that capture.
    #[inline]
    pub fn enter(self) -> Result<Entered> {
        let driver = self.driver;
        driver.refuse_if_inherited()?;
        // SAFETY: the context is retained.
        unsafe { call!(driver, cuCtxPushCurrent_v2(self.handle as CUcontext))? };
        let mut entered = Entered { driver, mode: None, thread: PhantomData };
        let mut mode = CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: it swaps one value.
        unsafe { call!(driver, cuThreadExchangeStreamCaptureMode(&mut mode))? };
        entered.mode = Some(mode);
        Ok(entered)
    }

    /// Runs a destructor's calls. A forked child owns nothing of the driver's, and once the driver
    /// has shut down at exit nothing is left to free.
    pub fn undo(self, calls: impl FnOnce(&'static Driver) -> Outcome<'static>) {
        if let Ok(_entered) = self.enter()
            && let Err(failure) = calls(self.driver)
            && failure.code != Some(CUDA_ERROR_DEINITIALIZED)
        {
            log::warn!("GPU memory may have leaked: {failure}");
        }
    }
}

/// Puts back the thread's context and capture mode.
pub(super) struct Entered {
    driver: &'static Driver,
    mode: Option<CUstreamCaptureMode>,
    thread: PhantomData<*const ()>,
}

impl Drop for Entered {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: each writes one value, and undoes what `enter` did on this thread.
        unsafe {
            if let Some(mode) = &mut self.mode {
                let _ = call!(self.driver, cuThreadExchangeStreamCaptureMode(mode));
            }
            let _ = call!(self.driver, cuCtxPopCurrent_v2(&mut ptr::null_mut()));
        }
    }
}
