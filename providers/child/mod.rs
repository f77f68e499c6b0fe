//! The processes that providers start: their environment, and their end.
//!
//! It does not know what they are for, or what they say.

#[cfg(feature = "mcp")]
mod isolate;
#[cfg(any(feature = "mcp", feature = "team", feature = "terminal"))]
mod keeper;
#[cfg(any(feature = "mcp", feature = "team", feature = "terminal"))]
pub(super) mod process_table;
#[cfg(any(feature = "lsp", feature = "mcp", feature = "team"))]
pub(super) mod server;

use std::{env, ffi::OsStr};

#[cfg(any(feature = "mcp", feature = "team", feature = "terminal"))]
pub use keeper::Keeper;
use tokio::process::Command;

/// A command that does not inherit Toolgate's variables, among which are its secrets.
pub(super) fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    let stores_in_s3 = env::var("TOOLGATE_IMAGE_STORE").is_ok_and(|it| it.starts_with("s3://"));
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("TOOLGATE_")
            || ["BRAVE_API_KEY", "TAVILY_API_KEY"].contains(&&*text)
            || text.starts_with("OTEL_") && text.ends_with("_HEADERS")
            || text.starts_with("AWS_") && stores_in_s3
        {
            command.env_remove(&name);
        }
    }
    command
}
