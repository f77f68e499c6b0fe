//! Small parts that the gateway, the client and the providers all use. They import nothing of ours.

pub(crate) mod activity;
#[cfg(any(feature = "gateway", feature = "mcp", feature = "web"))]
pub(crate) mod allowed_host;
#[cfg(test)]
pub(crate) mod fuzz;
#[cfg(any(feature = "gateway", feature = "mcp"))]
pub(crate) mod guarded_http;
#[cfg(any(feature = "gateway", feature = "mcp"))]
pub(crate) mod mask;
#[cfg(feature = "gateway")]
pub(crate) mod per_thread;
pub(crate) mod priority_queue;
#[cfg(any(feature = "gateway", feature = "mcp", feature = "web"))]
pub(crate) mod public_address;
pub(crate) mod text;
