//! The SDK for writing providers, and the providers that ship with Toolgate.
//!
//! They know the gateway only by the protocol, and import nothing from it.

#[cfg(any(feature = "files", feature = "lsp", feature = "web"))]
mod blocking;
#[cfg(feature = "mcp")]
mod bridging;
#[cfg(feature = "chats")]
pub mod chats;
#[cfg(any(feature = "lsp", feature = "mcp", feature = "team", feature = "terminal"))]
mod child;
#[cfg(feature = "code")]
pub mod code;
#[cfg(feature = "files")]
pub mod files;
#[cfg(feature = "lsp")]
pub mod lsp;
#[cfg(feature = "mcp")]
pub mod mcp;
#[cfg(feature = "mcp")]
pub mod openapi;
#[cfg(any(feature = "files", feature = "lsp", feature = "terminal"))]
mod root;
pub mod sdk;
#[cfg(any(feature = "chats", feature = "team"))]
mod store_client;
#[cfg(feature = "team")]
pub mod team;
#[cfg(feature = "terminal")]
pub mod terminal;
#[cfg(feature = "web")]
pub mod web;

#[cfg(any(feature = "mcp", feature = "team", feature = "terminal"))]
pub use child::Keeper;

/// Why a built-in provider cannot start with the settings that it was given.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SetupError(String);

/// The value of a flag that takes a time.
#[cfg(any(feature = "mcp", feature = "terminal"))]
fn time(text: &str) -> Result<std::time::Duration, &'static str> {
    use std::time::Duration;
    let sensible = Duration::from_millis(100)..=Duration::from_hours(24 * 30);
    let time = humantime::parse_duration(text).ok().filter(|it| sensible.contains(it));
    time.ok_or("write a time from 100ms to 30days, such as 90s")
}
