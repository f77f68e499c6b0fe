//! The SDK for writing providers, and the providers that ship with Toolgate.
//!
//! They know the gateway by the wire alone.

#[cfg(feature = "files")]
pub mod files;
#[cfg(feature = "lsp")]
pub mod lsp;
#[cfg(any(feature = "files", feature = "lsp"))]
mod root;
pub mod sdk;
#[cfg(feature = "web")]
pub mod web;
