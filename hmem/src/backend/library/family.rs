//! The libraries that ship with a vendor's main one, and must be of the same installation.

use std::path::PathBuf;

use libloading::Library;
use libloading::os::unix;

use super::{copies_in, linker, open_first};

/// An open library, through which its companions are found.
pub(in crate::backend) struct Family {
    /// From `dlopen`, and never closed.
    handle: usize,
}

impl Family {
    /// `library` is one that the search opened.
    pub fn of(library: Library) -> Self {
        Self { handle: unix::Library::from(library).into_raw() as usize }
    }

    /// The main library. Its symbols include those of the libraries that it links.
    pub fn head(&self) -> Library {
        // SAFETY: the handle is open. The search opened it for good, so to close it does nothing.
        unsafe { unix::Library::from_raw(self.handle as *mut _) }.into()
    }

    pub fn file(&self) -> PathBuf {
        // SAFETY: the handle is open.
        unsafe { linker::file_of(self.handle as *mut _) }.unwrap_or_default()
    }

    /// The library that has `symbol`: the main one, one that it links, or `soname` beside it.
    pub fn member(&self, soname: &str, symbol: &str) -> Result<Library, String> {
        let head = self.head();
        // SAFETY: the address is not used.
        if unsafe { head.get::<*const ()>(symbol.as_bytes()) }.is_ok() {
            return Ok(head);
        }
        let file = self.file();
        let beside =
            file.parent().into_iter().flat_map(|directory| copies_in(directory, &[soname]));
        match open_first(beside.chain([soname.into()])) {
            Ok(Some((library, _))) => Ok(library),
            Ok(None) => {
                Err(format!("no {soname} beside {} or on the loader's path", file.display()))
            }
            Err(failure) => Err(failure.reason),
        }
    }
}
