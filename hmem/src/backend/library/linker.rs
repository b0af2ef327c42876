//! What the dynamic loader has loaded, and where it would look.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr;

use libloading::os::unix::Library;

use super::Opened;

/// Calls `visit` for each loaded object until it returns false.
fn each_object<F: FnMut(&libc::dl_phdr_info) -> bool>(mut visit: F) {
    unsafe extern "C" fn step<F: FnMut(&libc::dl_phdr_info) -> bool>(
        object: *mut libc::dl_phdr_info,
        _size: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a live description, and `visit` is the closure given below.
        c_int::from(!unsafe { (*visit.cast::<F>())(&*object) })
    }
    // SAFETY: the callback matches its argument, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(step::<F>), (&raw mut visit).cast()) };
}

/// How many objects the process has ever loaded. Never zero.
#[inline]
pub(in crate::backend) fn load_count() -> u64 {
    let mut count = 0;
    each_object(|object| {
        count = object.dlpi_adds;
        false
    });
    count
}

/// The loaded objects' files, oldest first.
pub(in crate::backend) fn loaded_files() -> Vec<PathBuf> {
    let mut files = Vec::new();
    each_object(|object| {
        // SAFETY: the name is null or a string, and the loader is locked during the visit.
        files.extend(unsafe { path_from(object.dlpi_name) });
        true
    });
    files
}

/// The directories of `LD_LIBRARY_PATH`.
pub(super) fn library_path() -> Vec<PathBuf> {
    let list = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    std::env::split_paths(&list).filter(|directory| !directory.as_os_str().is_empty()).collect()
}

/// The files that the loader would consider for a bare name, so that they can be checked first.
pub(super) fn files_named(name: &Path) -> Vec<PathBuf> {
    // Every format of the cache keeps its paths as terminated strings.
    let cache = std::fs::read("/etc/ld.so.cache").unwrap_or_default();
    let ending = [b"/", name.as_os_str().as_bytes()].concat();
    let cached = cache.split(|&byte| byte == 0).filter(|path| path.ends_with(&ending));
    let listed = library_path().into_iter().map(|directory| directory.join(name));
    listed.chain(cached.map(|path| OsStr::from_bytes(path).into())).collect()
}

/// Opens a library for good, keeping its symbols out of the global scope.
pub(super) fn open(name: &Path, flags: c_int) -> Result<Opened, String> {
    // Binding at once turns a symbol that the library's own dependencies lack into an error here,
    // instead of an exit later. A runtime's threads and exit handlers cannot survive unloading.
    let flags = flags | libc::RTLD_NOW | libc::RTLD_LOCAL | libc::RTLD_NODELETE;
    // SAFETY: this runs the initialisers of a library that the system or the user installed.
    let library = unsafe { Library::open(Some(name), flags) }.map_err(|error| error.to_string())?;
    let handle = library.into_raw();
    // SAFETY: the handle is open.
    let (library, path) = unsafe { (Library::from_raw(handle), file_of(handle)) };
    Ok((library.into(), path.unwrap_or_else(|| name.to_owned())))
}

/// # Safety
/// `handle` is from `dlopen`, and open.
pub(super) unsafe fn file_of(handle: *mut c_void) -> Option<PathBuf> {
    /// The public start of glibc's `struct link_map`.
    #[repr(C)]
    struct LinkMap {
        bias: usize,
        name: *const c_char,
    }

    let mut map: *const LinkMap = ptr::null();
    // SAFETY: the request writes one pointer, to a map that lives as long as the handle.
    unsafe {
        libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut map).cast());
        map.as_ref().and_then(|map| path_from(map.name))
    }
}

/// # Safety
/// `name` is null or a terminated string.
unsafe fn path_from(name: *const c_char) -> Option<PathBuf> {
    // SAFETY: the caller's promise.
    (!name.is_null()).then(|| OsStr::from_bytes(unsafe { CStr::from_ptr(name) }.to_bytes()).into())
}
