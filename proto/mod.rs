//! The wire contract: the generated bindings, and the checked types that both sides share.
//!
//! It does no I/O, and knows neither side.

pub mod codes;
pub(crate) mod extras;
pub(crate) mod families;
pub mod headers;
mod messages;
#[cfg(any(feature = "gateway", feature = "mcp", feature = "stdio"))]
pub(crate) mod mirrored;
#[cfg(any(feature = "mcp", feature = "stdio"))]
pub(crate) mod mirroring;
mod names;
pub(crate) mod numbers;
pub(crate) mod pieces;
pub mod pinned;
pub(crate) mod questions;
pub mod search;
mod secrets;
pub(crate) mod uri_template;

pub use names::{InvalidName, Scope, ToolName, Workspace};

/// The messages and services of `toolgate.v1`.
///
/// Messages gain fields over time, so build them with `..Default::default()`.
#[allow(missing_docs, clippy::large_enum_variant)]
pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/toolgate.v1.rs"));

    /// The encoded `FileDescriptorSet` of this package and its imports.
    pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
}

/// Each field's number, as in `Invoke::CALL_ID`.
#[cfg(feature = "gateway")]
#[allow(dead_code, non_snake_case)]
pub(crate) mod field_numbers {
    include!(concat!(env!("OUT_DIR"), "/field_numbers.rs"));
}

/// With no credentials configured, all callers are this one subject.
#[cfg(any(feature = "gateway", feature = "mcp"))]
pub(crate) const ANONYMOUS: &str = "anonymous";

/// Where a gateway listens unless told otherwise.
pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7400";

/// A wire duration as a usable one. Unset, zero and negative all mean "none".
pub(crate) fn duration_from_wire(
    wire: Option<prost_types::Duration>,
) -> Option<std::time::Duration> {
    // Beyond this, adding it to an `Instant` could overflow.
    const MAX_DURATION: std::time::Duration = std::time::Duration::from_secs(365 * 24 * 3600);
    let duration = std::time::Duration::try_from(wire?).ok()?;
    (!duration.is_zero()).then(|| duration.min(MAX_DURATION))
}
