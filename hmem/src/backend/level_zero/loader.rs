//! Calling Level Zero. It has no current device, default stream or last error to disturb.

use std::path::Path;
use std::ptr;
use std::sync::OnceLock;

use hmem_sys::ze::*;

use crate::backend::common::failure::{Explain, Failure, Outcome};
use crate::backend::common::fork::ForkGuard;
use crate::{ErrorKind, Result};

/// A structure of the interface with its type, these fields, and zeros in the others.
macro_rules! typed {
    ($name:ident, $stype:ident $(, $field:ident: $value:expr)* $(,)?) => {{
        let blank = $name { stype: $stype, ..Default::default() };
        $name { $($field: $value,)* ..blank }
    }};
}
pub(super) use typed;

/// One of the driver's objects.
pub(super) struct Handle<T>(pub *mut T);

// SAFETY: a handle is only a name. Each call says which threads may pass it.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

pub(super) struct Loader {
    pub api: Api,
    pub fork: ForkGuard,
    pub version: String,
    /// That of the first driver that has a GPU, once it is known.
    pub driver_version: OnceLock<u32>,
}

impl Loader {
    pub fn new(api: Api, file: &Path) -> Self {
        let version = stated_version(&api).or_else(|| version_in_name(file));
        Self {
            api,
            fork: ForkGuard::new("Level Zero"),
            version: version.unwrap_or_else(|| "unknown".into()),
            driver_version: OnceLock::new(),
        }
    }

    #[inline]
    pub fn check(&self, call: &'static str, code: Option<ze_result_t>) -> Outcome<'_> {
        Failure::check(self, call, code)
    }
}

fn stated_version(api: &Api) -> Option<String> {
    let mut component = zel_component_version_t::default();
    // SAFETY: it fills the structure, and starts nothing.
    let code = unsafe { api.zelGetLoaderVersion?(&mut component) };
    let zel_version_t { major, minor, patch } = component.component_lib_version;
    (code == ZE_RESULT_SUCCESS).then(|| format!("{major}.{minor}.{patch}"))
}

/// Old loaders state their version only once they have found a GPU.
fn version_in_name(file: &Path) -> Option<String> {
    let file = file.canonicalize().ok()?;
    let (_, version) = file.file_name()?.to_str()?.split_once(".so.")?;
    version.contains('.').then(|| version.to_owned())
}

/// What a listing call gives. Each entry starts as `blank`.
pub(super) fn list<'a, T: Clone>(
    blank: T,
    fill: impl Fn(&mut u32, *mut T) -> Outcome<'a>,
) -> Result<Vec<T>, Failure<'a>> {
    let mut count = 0;
    fill(&mut count, ptr::null_mut())?;
    let mut entries = vec![blank; count as usize];
    if count > 0 {
        fill(&mut count, entries.as_mut_ptr())?;
    }
    entries.truncate(count as usize);
    Ok(entries)
}

impl Explain for Loader {
    fn title(&self) -> String {
        let driver = self.driver_version.get().map(|number| {
            format!(" with driver {}.{}.{}", number >> 24, (number >> 16) & 0xff, number & 0xffff)
        });
        format!("Level Zero {}{}", self.version, driver.unwrap_or_default())
    }

    /// The loader has no call for this. The reference lists codes in hexadecimal.
    fn name_of(&self, code: u32) -> Option<String> {
        macro_rules! name {
            ($($known:ident),*) => {
                match code {
                    $($known => stringify!($known).into(),)*
                    _ => format!("{code:#x}"),
                }
            };
        }
        Some(name!(
            ZE_RESULT_ERROR_DEVICE_LOST,
            ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY,
            ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY,
            ZE_RESULT_ERROR_INSUFFICIENT_PERMISSIONS,
            ZE_RESULT_ERROR_DEPENDENCY_UNAVAILABLE,
            ZE_RESULT_ERROR_UNINITIALIZED,
            ZE_RESULT_ERROR_UNSUPPORTED_VERSION,
            ZE_RESULT_ERROR_UNSUPPORTED_FEATURE,
            ZE_RESULT_ERROR_INVALID_ARGUMENT,
            ZE_RESULT_ERROR_UNSUPPORTED_SIZE,
            ZE_RESULT_ERROR_UNSUPPORTED_ENUMERATION,
            ZE_RESULT_ERROR_UNKNOWN
        ))
    }

    fn kind_of(&self, code: u32) -> ErrorKind {
        match code {
            ZE_RESULT_ERROR_UNSUPPORTED_FEATURE => ErrorKind::Unsupported,
            ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY
            | ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY
            | ZE_RESULT_ERROR_UNSUPPORTED_SIZE => ErrorKind::OutOfMemory,
            _ => ErrorKind::Driver,
        }
    }
}
