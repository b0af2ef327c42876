//! A simulated `libcuda.so.1`, written from the driver API's public reference.
//!
//! It declares its own types and numbers, so that it checks hmem's instead of sharing them.

mod device;
mod memory;
mod pointer;
mod stream;
mod vmm;

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_uint};

use hmem_sim_model::{self as model, Fault, Handle, Out, Profile, Result, Stream};
use hmem_sim_model::{ensure, exports, machine, status};

const PROFILE: Profile = Profile {
    vendor: 0,
    visibility: &["CUDA_VISIBLE_DEVICES"],
    granularity: 2 << 20,
    alignment: 512,
    stalls_freeze: true,
    uploads_return_early: true,
};

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn on_load() {
        model::hide_symbols(&[]);
    }
    on_load
};

/// For the calls that need a started driver.
fn started(name: &str, body: impl FnOnce() -> Result) -> c_int {
    status(name, || machine().map(drop).and_then(|()| body()))
}

/// For the calls that also need a current context.
fn in_context(name: &str, body: impl FnOnce() -> Result) -> c_int {
    status(name, || {
        machine()?.device_of(current())?;
        body()
    })
}

thread_local! {
    /// The thread's contexts, the current one first. An array, because a `Vec` would be gone
    /// before a caller's own thread-local destructors.
    static CONTEXTS: Cell<[Handle; 32]> = const { Cell::new([0; 32]) };
}

/// The current context, or 0.
fn current() -> Handle {
    CONTEXTS.get()[0]
}

fn push(context: Handle) {
    let mut contexts = CONTEXTS.get();
    contexts.rotate_right(1);
    if std::mem::replace(&mut contexts[0], context) != 0 {
        model::violation("contexts are pushed and never popped");
    }
    CONTEXTS.set(contexts);
}

fn pop() -> Handle {
    let mut contexts = CONTEXTS.get();
    let context = std::mem::take(&mut contexts[0]);
    contexts.rotate_left(1);
    CONTEXTS.set(contexts);
    context
}

fn stream(handle: Handle) -> Stream {
    match handle {
        0 | 1 => Stream::Legacy(current()),
        2 => Stream::PerThread(current()),
        _ => Stream::Made(handle),
    }
}

fn error_name(code: c_int) -> Option<&'static CStr> {
    Some(match code {
        0 => c"CUDA_SUCCESS",
        1 => c"CUDA_ERROR_INVALID_VALUE",
        2 => c"CUDA_ERROR_OUT_OF_MEMORY",
        3 => c"CUDA_ERROR_NOT_INITIALIZED",
        4 => c"CUDA_ERROR_DEINITIALIZED",
        34 => c"CUDA_ERROR_STUB_LIBRARY",
        100 => c"CUDA_ERROR_NO_DEVICE",
        101 => c"CUDA_ERROR_INVALID_DEVICE",
        200 => c"CUDA_ERROR_INVALID_IMAGE",
        201 => c"CUDA_ERROR_INVALID_CONTEXT",
        205 => c"CUDA_ERROR_MAP_FAILED",
        217 => c"CUDA_ERROR_PEER_ACCESS_UNSUPPORTED",
        218 => c"CUDA_ERROR_INVALID_PTX",
        304 => c"CUDA_ERROR_OPERATING_SYSTEM",
        400 => c"CUDA_ERROR_INVALID_HANDLE",
        401 => c"CUDA_ERROR_ILLEGAL_STATE",
        500 => c"CUDA_ERROR_NOT_FOUND",
        600 => c"CUDA_ERROR_NOT_READY",
        700 => c"CUDA_ERROR_ILLEGAL_ADDRESS",
        704 => c"CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED",
        709 => c"CUDA_ERROR_CONTEXT_IS_DESTROYED",
        712 => c"CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED",
        713 => c"CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED",
        719 => c"CUDA_ERROR_LAUNCH_FAILED",
        800 => c"CUDA_ERROR_NOT_PERMITTED",
        801 => c"CUDA_ERROR_NOT_SUPPORTED",
        803 => c"CUDA_ERROR_SYSTEM_DRIVER_MISMATCH",
        900 => c"CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED",
        901 => c"CUDA_ERROR_STREAM_CAPTURE_INVALIDATED",
        906 => c"CUDA_ERROR_STREAM_CAPTURE_IMPLICIT",
        907 => c"CUDA_ERROR_CAPTURED_EVENT",
        908 => c"CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD",
        999 => c"CUDA_ERROR_UNKNOWN",
        _ => return None,
    })
}

fn describe(code: c_int, text: Out<*const c_char>) -> Result {
    text.set(error_name(code).map_or(std::ptr::null(), CStr::as_ptr))?;
    ensure(error_name(code).is_some(), Fault::InvalidValue)
}

exports! { status;
    fn cuInit(flags: c_uint) {
        ensure(flags == 0, Fault::InvalidValue)?;
        model::start(PROFILE)
    }
    fn cuDriverGetVersion(version: Out<c_int>) {
        version.set(model::setting("SIM_CUDA_VERSION").unwrap_or(13000))
    }
    fn cuGetErrorName(code: c_int, name: Out<*const c_char>) { describe(code, name) }
    fn cuGetErrorString(code: c_int, text: Out<*const c_char>) { describe(code, text) }
}
