//! The application that hmem is a guest of, which calls CUDA or HIP for itself.
//!
//! The two take the same arguments wherever they are used here, so each call names both functions.
//! The arguments' types make the signature, and follow the vendors' public references.

/// Calls the CUDA function or the HIP one, and fails unless it succeeds.
macro_rules! call {
    ($driver:expr, $cuda:ident $(| $hip:ident)? ($($argument:expr),*)) => {{
        let names = [stringify!($cuda) $(, stringify!($hip))?];
        let name = if $driver.is_cuda() { names[0] } else { names[names.len() - 1] };
        let function: unsafe extern "C" fn($(inferred!($argument)),*) -> i32 = $driver.find(name);
        // SAFETY: each use passes what the reference asks for, in memory that outlives the work.
        assert_eq!(unsafe { function($($argument),*) }, 0, "{name} failed");
    }};
}

macro_rules! inferred {
    ($argument:expr) => {
        _
    };
}

mod allocations;
mod driver;
mod streams;

pub use driver::{APPLICATION_GPUS, Driver, Gpu};
pub use streams::{Hold, OwnStream};
