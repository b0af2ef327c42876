//! A simulated `libze_loader.so.1` with Intel's driver behind it, written from the specification
//! and, where that leaves a choice, from the driver's open source.
//!
//! It declares its own types and numbers, so that it checks hmem's instead of sharing them.

mod device;
mod list;
mod memory;
mod vmm;

use std::ffi::c_int;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use hmem_sim_model::{self as model, Fault, Out, Profile, Result};
use hmem_sim_model::{ensure, exports, machine, violation};

const PROFILE: Profile = Profile {
    vendor: 2,
    visibility: &["ZE_AFFINITY_MASK"],
    granularity: model::PAGE,
    alignment: model::PAGE,
    stalls_freeze: false,
    uploads_return_early: false,
};

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn on_load() {
        model::hide_symbols(&[]);
    }
    on_load
};

/// Whether `SIM_LEVEL_ZERO` lists this way to differ from a recent driver on single tiles.
fn plays(variant: &str) -> bool {
    const KNOWN: [&str; 5] = ["ancient", "old", "xe2", "tiles", "mixed"];
    static LISTED: LazyLock<Vec<String>> = LazyLock::new(|| {
        let text = model::setting::<String>("SIM_LEVEL_ZERO").unwrap_or_default().to_lowercase();
        let listed = text.split([',', ' ']).filter(|name| !name.is_empty());
        let check = |name: &str| match KNOWN.contains(&name) {
            true => name.to_owned(),
            false => violation(format!("SIM_LEVEL_ZERO: {name} is not one of {KNOWN:?}")),
        };
        listed.map(check).collect()
    });
    LISTED.iter().any(|name| name == variant)
}

/// The model's nearest word for `ZE_RESULT_ERROR_UNSUPPORTED_SIZE`.
const BAD_SIZE: Fault = Fault::IllegalState;

fn status(name: &str, body: impl FnOnce() -> Result) -> c_int {
    model::injected(name).unwrap_or_else(|| match body() {
        Ok(()) => 0,
        Err(Fault::NotReady) => 1,
        Err(Fault::OutOfMemory) => 0x7000_0003,
        Err(Fault::NotInitialized | Fault::Deinitialized | Fault::NoDevice) => 0x7800_0001,
        Err(Fault::NotSupported) => 0x7800_0003,
        Err(BAD_SIZE) => 0x7800_0009,
        Err(Fault::OperatingSystem | Fault::Unknown) => 0x7fff_fffe,
        Err(_) => 0x7800_0004,
    })
}

/// For all calls but the two below.
fn started(name: &str, body: impl FnOnce() -> Result) -> c_int {
    status(name, || machine().map(drop).and_then(|()| body()))
}

fn lock<T>(state: &Mutex<T>) -> MutexGuard<'_, T> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A structure of the interface: its type, the next of its chain, and its own fields.
#[repr(C)]
struct Typed<T> {
    stype: u32,
    next: *mut Typed<()>,
    fields: T,
}

/// A C caller's structure, which it vouches for.
#[repr(transparent)]
struct Chain<T>(*mut Typed<T>);

impl<T> Chain<T> {
    /// The first structure's fields. Drivers seldom look at its type, so a wrong one is a violation.
    #[expect(clippy::mut_from_ref, reason = "the memory is the C caller's")]
    fn head(&self, stype: u32) -> Result<&mut T> {
        // SAFETY: the C caller passed null or a structure of this kind.
        let head = unsafe { self.0.as_mut() }.ok_or(Fault::InvalidValue)?;
        if head.stype != stype {
            violation(format!("a structure's type is {:#x}, and should be {stype:#x}", head.stype));
        }
        Ok(&mut head.fields)
    }

    /// The fields of the extension of that type, which are a `U`.
    #[expect(clippy::mut_from_ref, reason = "the memory is the C caller's")]
    fn extension<U>(&self, stype: u32) -> Option<&mut U> {
        // SAFETY: the C caller passed a chain of structures, each what its type says.
        unsafe {
            let mut next = self.0.as_ref()?.next;
            while next.as_ref()?.stype != stype {
                next = (*next).next;
            }
            Some(&mut (*next.cast::<Typed<U>>()).fields)
        }
    }
}

/// Answers a listing call: a count of 0 asks how many there are. Gives the number to fill in.
fn how_many(count: Option<&mut u32>, has_room: bool, there_are: usize) -> Result<usize> {
    let count = count.ok_or(Fault::InvalidValue)?;
    let asked = std::mem::replace(count, there_are as u32) as usize;
    if asked == 0 || !has_room {
        return Ok(0);
    }
    *count = asked.min(there_are) as u32;
    Ok(*count as usize)
}

#[repr(C)]
struct ComponentVersion {
    name: [u8; 64],
    interface: u32,
    release: [c_int; 3],
}

exports! { status;
    fn zeInit(flags: u32) {
        ensure(flags == 0 || flags & 1 != 0, Fault::NoDevice)?;
        model::start(PROFILE)
    }
    fn zelGetLoaderVersion(version: Out<ComponentVersion>) {
        let name = device::padded("loader");
        version.set(ComponentVersion { name, interface: 0x1_000d, release: [1, 24, 0] })
    }
}
