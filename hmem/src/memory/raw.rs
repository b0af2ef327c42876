//! Copies of host memory that other threads, processes or devices may be using.

/// Copies as if byte by byte with relaxed atomics: a race gives mixed bytes, and nothing worse.
///
/// # Safety
/// Both ranges are live host memory, and do not overlap.
#[inline]
pub(crate) unsafe fn copy_host(to: *mut u8, from: *const u8, len: usize) {
    // The compiler assumes that a `memcpy` which it can see races with nothing. Through a
    // volatile pointer the call is foreign code, of which it assumes nothing.
    static MEMCPY: unsafe extern "C" fn(
        *mut libc::c_void,
        *const libc::c_void,
        usize,
    ) -> *mut libc::c_void = libc::memcpy;
    if len != 0 {
        // SAFETY: the static is a valid function pointer, and the caller vouches for the ranges.
        unsafe { std::ptr::read_volatile(&MEMCPY)(to.cast(), from.cast(), len) };
    }
}
