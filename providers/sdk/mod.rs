//! Turns async functions into tools, and keeps them offered to a gateway.
//!
//! It knows the gateway only by the protocol, and none of the built-in providers.
//!
//! ```no_run
#![doc = include_str!("../../examples/echo.rs")]
//! ```

mod changing;
mod context;
mod error;
mod invocation;
mod options;
mod output;
mod provider;
mod registration;
mod schema;
mod session;
mod tool;

pub use context::Context;
pub use error::Error;
pub use options::Options;
pub use output::{Output, Structured};
pub use provider::Provider;
pub use tool::{Tool, ToolFn};

pub use crate::proto::v1::{Folder, Problem, Routing, ToolError, ToolResult};
