//! Compiles the kernel with the hiprtc that ships with the runtime.

use std::ffi::{CStr, CString};
use std::ptr;

use hmem_sys::hiprtc::*;

use super::runtime::Version;
use crate::backend::common::failure::{Explain, Failure, Outcome, call};
use crate::{Error, ErrorKind, Result};

pub(super) const KERNEL: &str = include_str!("../copy_blocks.cu");

pub(super) struct Compiler {
    pub api: Api,
    pub version: Version,
}

impl Compiler {
    fn check(&self, call: &'static str, code: Option<hiprtcResult>) -> Outcome<'_> {
        Failure::check(self, call, code)
    }

    /// The code object for a target such as `gfx90a:sramecc+:xnack-`.
    ///
    /// Left to find the target itself, hiprtc would open `libamdhip64.so`, maybe a second runtime.
    pub fn compile(&self, source: &str, target: &str) -> Result<Vec<u8>> {
        let source = CString::new(source).unwrap_or_default();
        let option = CString::new(format!("--offload-arch={target}")).unwrap_or_default();
        let mut options = [option.as_ptr(), c"-O3".as_ptr()];
        let (source, name) = (source.as_ptr(), c"hmem_copy_blocks.hip".as_ptr());
        let (mut program, none) = (ptr::null_mut(), ptr::null_mut());
        let refused =
            |failure: Failure| format!("hmem's kernel does not compile for {target}: {failure}");
        // SAFETY: the strings are terminated, each buffer has the length that hiprtc gave, and the
        // program is destroyed once.
        unsafe {
            call!(self, hiprtcCreateProgram(&mut program, source, name, 0, none, none))
                .map_err(|failure| Error::unsupported(refused(failure)))?;
            let (mut len, mut code) = (0, Vec::new());
            let outcome = call!(
                self,
                hiprtcCompileProgram(program, options.len() as i32, options.as_mut_ptr())
            )
            .and_then(|()| call!(self, hiprtcGetCodeSize(program, &mut len)))
            .and_then(|()| {
                code.resize(len, 0u8);
                call!(self, hiprtcGetCode(program, code.as_mut_ptr().cast()))
            })
            .map_err(|failure| {
                Error::unsupported(format!("{}{}", refused(failure), self.first_complaint(program)))
            });
            let _ = call!(self, hiprtcDestroyProgram(&mut program));
            outcome.map(|()| code)
        }
    }

    /// # Safety
    /// The program is live.
    unsafe fn first_complaint(&self, program: hiprtcProgram) -> String {
        let mut len = 0;
        // SAFETY: the caller's promise, and the log gets room for a terminator too.
        let log = unsafe {
            let _ = call!(self, hiprtcGetProgramLogSize(program, &mut len));
            let mut log = vec![0u8; len + 1];
            let _ = call!(self, hiprtcGetProgramLog(program, log.as_mut_ptr().cast()));
            log
        };
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        log.lines().next().map(|line| format!(": {line}")).unwrap_or_default()
    }
}

impl Explain for Compiler {
    fn title(&self) -> String {
        format!("the hiprtc of HIP {}", self.version)
    }

    fn name_of(&self, code: u32) -> Option<String> {
        // SAFETY: it gives a static string, or null, for any code.
        let name = unsafe {
            self.api.hiprtcGetErrorString?(code).as_ref().map(|name| CStr::from_ptr(name))
        };
        Some(name?.to_string_lossy().into_owned())
    }

    fn kind_of(&self, _code: u32) -> ErrorKind {
        ErrorKind::Unsupported
    }
}
