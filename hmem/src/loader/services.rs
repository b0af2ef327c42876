//! What the core does for a provider.

use hmem_provider_api::{self as api, LogLevel, Memory, Services, Status};

use crate::{Error, ErrorKind, Settings, memory};

pub(super) struct CoreServices {
    log_target: String,
    settings: Settings,
}

impl CoreServices {
    pub fn new(provider: &str, settings: &Settings) -> Self {
        Self { log_target: format!("hmem::provider::{provider}"), settings: settings.clone() }
    }
}

impl Services for CoreServices {
    fn log(&self, level: LogLevel, message: &str) {
        let level = match level {
            LogLevel::INFO => log::Level::Info,
            LogLevel(level) if level <= LogLevel::WARN.0 => log::Level::Warn,
            _ => log::Level::Debug,
        };
        log::log!(target: &self.log_target, level, "{message}");
    }

    fn setting(&self, name: &str) -> Option<String> {
        self.settings.get(name).map(str::to_owned)
    }

    fn locate(&self, address: u64, len: u64) -> api::Result<Memory> {
        memory::describe(address as usize, len as usize).map_err(for_provider)
    }

    unsafe fn copy(&self, to: u64, from: u64, len: u64) -> api::Result<()> {
        // SAFETY: the provider vouches for both ranges.
        unsafe { memory::copy_raw(to as usize, from as usize, len as usize) }.map_err(for_provider)
    }
}

fn for_provider(error: Error) -> api::Error {
    let status = match error.kind() {
        ErrorKind::Invalid => Status::INVALID,
        ErrorKind::Unsupported => Status::UNSUPPORTED,
        _ => Status::FAILED,
    };
    api::Error::new(status, error.to_string())
}
