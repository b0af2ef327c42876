//! The library as the dynamic loader sees it.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::null_mut;

use crate::config::list_setting;
use crate::violation;

/// The file that this copy of the model was loaded from.
pub(crate) fn own_file() -> &'static CStr {
    // SAFETY: `Dl_info` is plain data, and the address is in a loaded object, whose name stays
    // valid because the library is never unloaded.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(own_file as *const c_void, &mut info);
        CStr::from_ptr(info.dli_fname)
    }
}

/// Makes `dlsym` fail for `names` and for those in `SIM_ABSENT`, as it does with an older library.
/// A front end calls this from its ELF constructor.
pub fn hide_symbols(names: &[&str]) {
    let asked = list_setting("SIM_ABSENT");
    for name in names.iter().copied().chain(asked.iter().map(String::as_str)) {
        // The name may be another vendor's.
        if let Some(entry) = CString::new(name).ok().and_then(|name| symbol_entry(&name)) {
            erase(entry);
        }
    }
}

fn symbol_entry(name: &CStr) -> Option<*mut libc::Elf64_Sym> {
    const WANT_SYMBOL_ENTRY: c_int = 1;
    let mut entry = null_mut();
    // SAFETY: the strings end in a zero, the library is loaded, and the results have room.
    unsafe {
        let library = libc::dlopen(own_file().as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD);
        let address = libc::dlsym(library, name.as_ptr());
        if address.is_null() {
            return None;
        }
        let mut info: libc::Dl_info = std::mem::zeroed();
        libc::dladdr1(address, &mut info, &mut entry, WANT_SYMBOL_ENTRY);
        (CStr::from_ptr(info.dli_fname) == own_file()).then_some(entry.cast())
    }
}

/// The loader passes over a symbol whose value is zero.
fn erase(entry: *mut libc::Elf64_Sym) {
    let page_size = rustix::param::page_size();
    // Some linkers put code in the same page.
    let usual = libc::PROT_READ | libc::PROT_EXEC;
    // SAFETY: the entry is in this library's private mapping, and the loader's lock is held.
    unsafe {
        let value = &raw mut (*entry).st_value;
        let page = (value as usize / page_size * page_size) as *mut c_void;
        if libc::mprotect(page, page_size, usual | libc::PROT_WRITE) != 0 {
            violation("cannot hide a symbol: the symbol table cannot be made writable");
        }
        value.write(0);
        libc::mprotect(page, page_size, usual);
    }
}
