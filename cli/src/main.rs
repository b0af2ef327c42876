//! The `hmem` command.

use std::process::ExitCode;

fn main() -> ExitCode {
    let itself = std::env::current_exe().unwrap_or_else(|_| "hmem".into());
    hmem_cli::run(std::env::args_os().skip(1), &hmem_cli::Launcher::new(itself)).into()
}
