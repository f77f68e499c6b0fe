//! The SDK for writing providers, and the providers that ship with Toolgate.
//!
//! They know the gateway by the wire alone.

#[cfg(any(feature = "files", feature = "lsp", feature = "web"))]
mod blocking;
#[cfg(any(feature = "lsp", feature = "mcp"))]
mod child;
#[cfg(feature = "code")]
pub mod code;
#[cfg(feature = "files")]
pub mod files;
#[cfg(feature = "lsp")]
pub mod lsp;
#[cfg(feature = "mcp")]
pub mod mcp;
#[cfg(any(feature = "files", feature = "lsp"))]
mod root;
pub mod sdk;
#[cfg(feature = "web")]
pub mod web;

#[cfg(feature = "mcp")]
pub use child::Keeper;

/// Why a built-in provider cannot start with the settings that it was given.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SetupError(String);
