//! From a provider's file to its checked table.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use hmem_provider_api::{Entry, Table};
use parking_lot::Mutex;

use crate::backend;
use crate::process::PerProcess;

/// The table in the file that its name calls `name`, or why it cannot be used.
pub(super) fn load(path: &Path, name: &str) -> Result<&'static Table, String> {
    static TABLES: PerProcess<Mutex<HashMap<PathBuf, &'static Table>>> =
        PerProcess::new(Mutex::default);
    // The lock is not held while a file loads, since its initialisers may call anything.
    let known = TABLES.get().lock().get(path).copied();
    let table = known.map_or_else(|| open(path), Ok)?;
    TABLES.get().lock().insert(path.to_owned(), table);
    match table.name() {
        own if own == name => Ok(table),
        own => Err(format!("it calls itself {own}; name the file libhmem_provider_{own}.so")),
    }
}

fn open(path: &Path) -> Result<&'static Table, String> {
    let library = backend::open_library(path)?;
    // SAFETY: a file that the user installed under this name and with this symbol is taken at its
    // word, and is never unloaded.
    unsafe {
        let entry =
            library.get::<Option<Entry>>(b"hmem_provider_entry\0").ok().and_then(|entry| *entry);
        let entry = entry.ok_or("it does not export hmem_provider_entry, so it is no provider")?;
        Table::from_entry(entry).map_err(|error| error.to_string())
    }
}
