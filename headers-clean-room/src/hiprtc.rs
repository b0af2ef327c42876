//! Made from `hiprtc.h` by `regenerate`. Do not edit.

#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct _hiprtcProgram {
    _unused: [u8; 0],
}
pub type hiprtcProgram = *mut _hiprtcProgram;
pub const HIPRTC_SUCCESS: hiprtcResult = 0;
pub const HIPRTC_ERROR_COMPILATION: hiprtcResult = 6;
pub type hiprtcResult = ::core::ffi::c_uint;

table! {
    extern "C" {
        pub fn hiprtcGetErrorString(code: hiprtcResult) -> *const ::core::ffi::c_char;
    }
    extern "C" {
        pub fn hiprtcCreateProgram(
            program: *mut hiprtcProgram,
            source: *const ::core::ffi::c_char,
            name: *const ::core::ffi::c_char,
            header_count: ::core::ffi::c_int,
            headers: *mut *const ::core::ffi::c_char,
            header_names: *mut *const ::core::ffi::c_char,
        ) -> hiprtcResult;
    }
    extern "C" {
        pub fn hiprtcDestroyProgram(program: *mut hiprtcProgram) -> hiprtcResult;
    }
    extern "C" {
        pub fn hiprtcCompileProgram(
            program: hiprtcProgram,
            option_count: ::core::ffi::c_int,
            options: *mut *const ::core::ffi::c_char,
        ) -> hiprtcResult;
    }
    extern "C" {
        pub fn hiprtcGetProgramLogSize(program: hiprtcProgram, len: *mut usize) -> hiprtcResult;
    }
    extern "C" {
        pub fn hiprtcGetProgramLog(
            program: hiprtcProgram,
            log: *mut ::core::ffi::c_char,
        ) -> hiprtcResult;
    }
    extern "C" {
        pub fn hiprtcGetCodeSize(program: hiprtcProgram, len: *mut usize) -> hiprtcResult;
    }
    extern "C" {
        pub fn hiprtcGetCode(program: hiprtcProgram, code: *mut ::core::ffi::c_char) -> hiprtcResult;
    }
}
