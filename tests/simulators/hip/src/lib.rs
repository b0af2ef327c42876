//! A simulated `libamdhip64`, with the HSA and hiprtc calls that go with it, written from AMD's
//! open source. It plays the release that `SIM_ROCM_VERSION` names.
//!
//! It declares its own types and numbers, so that it checks hmem's instead of sharing them.

mod compiler;
mod device;
mod hsa;
mod memory;
mod pointer;
mod stream;
mod version;
mod vmm;

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_uint};

use hmem_sim_model::{self as model, Fault, Handle, Out, Profile, Result, Stream};
use hmem_sim_model::{ensure, exports, machine};

use version::{VERSION, Version, since};

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn on_load() {
        model::hide_symbols(&version::later_symbols());
    }
    on_load
};

thread_local! {
    static DEVICE: Cell<usize> = const { Cell::new(0) };
    static LAST_ERROR: Cell<c_int> = const { Cell::new(0) };
}

fn start() -> Result {
    if model::is_started() {
        return machine().map(drop);
    }
    // HIP heeds CUDA's list when it has none of its own.
    let visibility = if std::env::var_os("HIP_VISIBLE_DEVICES").is_some_and(|it| !it.is_empty()) {
        &["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"]
    } else {
        &["ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"]
    };
    let profile = Profile {
        vendor: 1,
        visibility,
        granularity: model::PAGE,
        alignment: model::PAGE,
        stalls_freeze: false,
        uploads_return_early: false,
    };
    model::start(profile).map_err(|fault| match fault {
        Fault::NoDevice if !since(6, 0) => Fault::InvalidDevice,
        _ => fault,
    })
}

/// Keeps the outcome as the thread's last error: any up to ROCm 6, and then only real failures.
fn status(name: &str, body: impl FnOnce() -> Result) -> c_int {
    let code = model::status(name, body);
    if !since(7, 0) || (code != 0 && code != Fault::NotReady as c_int) {
        LAST_ERROR.set(code);
    }
    code
}

/// Nearly every call starts the runtime.
fn started(name: &str, body: impl FnOnce() -> Result) -> c_int {
    status(name, || start().and_then(|()| body()))
}

/// HIP has no contexts. A device's primary one stands for what it sets up on first use.
fn context_of(device: usize) -> Result<Handle> {
    let mut machine = machine()?;
    let context = machine.primary_context(device);
    if machine.device_of(context).is_err() {
        machine.retain_primary_context(device);
    }
    Ok(context)
}

fn current() -> Result<Handle> {
    context_of(DEVICE.get())
}

fn stream(handle: Handle) -> Result<Stream> {
    match handle {
        0 => current().map(Stream::Legacy),
        1 if since(6, 2) => current().map(Stream::Legacy),
        2 => current().map(Stream::PerThread),
        _ => {
            let is_live = machine()?.stream_context(Stream::Made(handle)).is_ok();
            ensure(is_live, Fault::ContextIsDestroyed).map(|()| Stream::Made(handle))
        }
    }
}

fn error_name(code: c_int) -> &'static CStr {
    match code {
        0 => c"hipSuccess",
        1 => c"hipErrorInvalidValue",
        2 => c"hipErrorOutOfMemory",
        3 => c"hipErrorNotInitialized",
        4 => c"hipErrorDeinitialized",
        17 => c"hipErrorInvalidDevicePointer",
        21 => c"hipErrorInvalidMemcpyDirection",
        100 => c"hipErrorNoDevice",
        101 => c"hipErrorInvalidDevice",
        200 => c"hipErrorInvalidImage",
        201 => c"hipErrorInvalidContext",
        209 => c"hipErrorNoBinaryForGpu",
        217 => c"hipErrorPeerAccessUnsupported",
        304 => c"hipErrorOperatingSystem",
        400 => c"hipErrorInvalidHandle",
        401 => c"hipErrorIllegalState",
        500 => c"hipErrorNotFound",
        600 => c"hipErrorNotReady",
        700 => c"hipErrorIllegalAddress",
        704 => c"hipErrorPeerAccessAlreadyEnabled",
        709 => c"hipErrorContextIsDestroyed",
        712 => c"hipErrorHostMemoryAlreadyRegistered",
        713 => c"hipErrorHostMemoryNotRegistered",
        719 => c"hipErrorLaunchFailure",
        801 => c"hipErrorNotSupported",
        900 => c"hipErrorStreamCaptureUnsupported",
        901 => c"hipErrorStreamCaptureInvalidated",
        906 => c"hipErrorStreamCaptureImplicit",
        907 => c"hipErrorCapturedEvent",
        908 => c"hipErrorStreamCaptureWrongThread",
        _ => c"hipErrorUnknown",
    }
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorName(code: c_int) -> *const c_char {
    error_name(code).as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorString(code: c_int) -> *const c_char {
    error_name(code).as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn hipPeekAtLastError() -> c_int {
    start().map_or_else(|fault| fault as c_int, |()| LAST_ERROR.get())
}

#[unsafe(no_mangle)]
extern "C" fn hipGetLastError() -> c_int {
    start().map_or_else(|fault| fault as c_int, |()| LAST_ERROR.take())
}

exports! { status;
    fn hipInit(flags: c_uint) { start().and_then(|()| ensure(flags == 0, Fault::InvalidValue)) }
    fn hipRuntimeGetVersion(version: Out<c_int>) {
        // It starts the runtime, and answers even if that fails.
        let _ = start();
        let Version(major, minor) = *VERSION;
        version.set(c_int::from(major) * 10_000_000 + c_int::from(minor) * 100_000)
    }
    fn hipGetDeviceCount(count: Out<c_int>) {
        count.set(0)?;
        start()?;
        count.set(machine()?.gpus.len() as c_int)
    }
}
