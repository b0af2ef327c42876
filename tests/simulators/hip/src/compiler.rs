//! hiprtc. Its code objects are the target and the source as text: the model runs kernels by name.

use std::collections::BTreeMap;
use std::ffi::{c_char, c_int};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use hmem_sim_model::{self as model, Fault, Handle, Out, Result, ensure, exports, list, text};

use crate::device::TARGET;

const CODE_START: &str = "simulated code for ";

#[derive(Default)]
struct Program {
    source: String,
    log: String,
    code: Option<String>,
}

fn programs() -> MutexGuard<'static, BTreeMap<Handle, Program>> {
    static PROGRAMS: Mutex<BTreeMap<Handle, Program>> = Mutex::new(BTreeMap::new());
    PROGRAMS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn with<T>(program: Handle, call: impl FnOnce(&mut Program) -> Result<T>) -> Result<T> {
    call(programs().get_mut(&program).ok_or(Fault::InvalidHandle)?)
}

fn code(program: Handle) -> Result<String> {
    with(program, |program| program.code.clone().ok_or(Fault::InvalidHandle))
}

fn log(program: Handle) -> Result<String> {
    with(program, |program| Ok(program.log.clone()))
}

/// The source of a code object for this GPU. A target that names no feature suits any setting.
pub fn source_of(code: &str) -> Result<&str> {
    let parts = code.strip_prefix(CODE_START).and_then(|rest| rest.split_once('\n'));
    let (target, source) = parts.ok_or(Fault::InvalidImage)?;
    let suits = target.split(':').all(|part| TARGET.split(':').any(|ours| ours == part));
    ensure(suits, Fault::NoBinaryForGpu).map(|()| source)
}

fn compile(program: &mut Program, target: &str) -> Result {
    // Without C linkage the kernel's name would be mangled.
    let has_kernel = ["extern \"C\"", "__global__"].iter().all(|it| program.source.contains(it));
    if !has_kernel || !target.starts_with("gfx") {
        program.log = format!("error: no kernel with C linkage for the target {target}\n");
        return Err(Fault::InvalidImage);
    }
    program.code = Some(format!("{CODE_START}{target}\n{}", program.source));
    Ok(())
}

fn status(name: &str, body: impl FnOnce() -> Result) -> c_int {
    model::injected(name).unwrap_or_else(|| match body() {
        Ok(()) => 0,
        Err(Fault::InvalidHandle) => 4,
        Err(Fault::InvalidImage) => 6,
        Err(_) => 3,
    })
}

#[unsafe(no_mangle)]
extern "C" fn hiprtcGetErrorString(code: c_int) -> *const c_char {
    let name = match code {
        0 => c"HIPRTC_SUCCESS",
        1 => c"HIPRTC_ERROR_OUT_OF_MEMORY",
        3 => c"HIPRTC_ERROR_INVALID_INPUT",
        4 => c"HIPRTC_ERROR_INVALID_PROGRAM",
        6 => c"HIPRTC_ERROR_COMPILATION",
        11 => c"HIPRTC_ERROR_INTERNAL_ERROR",
        _ => c"Invalid HIPRTC error code",
    };
    name.as_ptr()
}

exports! { status;
    fn hiprtcCreateProgram(
        made: Out<Handle>, source: *const c_char, _name: usize,
        _header_count: c_int, _headers: usize, _header_names: usize,
    ) {
        static NEXT: AtomicUsize = AtomicUsize::new(1 << 35);
        // SAFETY: the C caller passes a string.
        let program = Program { source: unsafe { text(source) }?, ..Default::default() };
        let handle = NEXT.fetch_add(16, Relaxed);
        programs().insert(handle, program);
        made.set(handle)
    }
    fn hiprtcDestroyProgram(program: Option<&Handle>) {
        programs().remove(program.ok_or(Fault::InvalidValue)?).map(drop).ok_or(Fault::InvalidHandle)
    }
    fn hiprtcCompileProgram(program: Handle, count: c_int, options: *const *const c_char) {
        let mut target = TARGET.to_owned();
        // SAFETY: the C caller passes `count` strings.
        for &option in unsafe { list(options, count.max(0) as usize) }.unwrap_or_default() {
            // SAFETY: as above.
            if let Some(given) = unsafe { text(option) }?.strip_prefix("--offload-arch=") {
                target = given.to_owned();
            }
        }
        with(program, |program| compile(program, &target))
    }
    fn hiprtcGetProgramLogSize(program: Handle, len: Out<usize>) { len.set(log(program)?.len()) }
    fn hiprtcGetProgramLog(program: Handle, to: Out<c_char>) { to.set_bytes(log(program)?.bytes()) }
    fn hiprtcGetCodeSize(program: Handle, len: Out<usize>) { len.set(code(program)?.len() + 1) }
    fn hiprtcGetCode(program: Handle, to: Out<c_char>) {
        to.set_bytes(code(program)?.bytes().chain([0]))
    }
}
