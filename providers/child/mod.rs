//! The processes that providers start: their environment, and their end.

#[cfg(any(feature = "mcp", feature = "terminal"))]
mod keeper;
#[cfg(any(feature = "lsp", feature = "mcp"))]
pub(super) mod server;
#[cfg(any(feature = "mcp", feature = "terminal"))]
pub(super) mod table;

use std::{env, ffi::OsStr};

#[cfg(any(feature = "mcp", feature = "terminal"))]
pub use keeper::Keeper;
use tokio::process::Command;

/// A command that does not inherit Toolgate's variables, among which are its secrets.
pub(super) fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("TOOLGATE_") || ["BRAVE_API_KEY", "TAVILY_API_KEY"].contains(&&*text) {
            command.env_remove(&name);
        }
    }
    command
}
