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
mod extras;
mod invocation;
mod options;
mod output;
mod prompt;
mod provider;
mod question;
mod registration;
mod resource;
mod schema;
mod session;
mod tool;

pub use context::Context;
pub use error::Error;
pub use extras::{Extras, ResourceUpdates};
pub use options::Options;
pub use output::{Output, Structured};
pub use prompt::{Message, Prompt, PromptOutput};
pub use provider::Provider;
pub use question::Question;
pub use resource::{Resource, ResourceContents};
pub use tool::{Tool, ToolFn};

pub use crate::proto::v1::{
    Capabilities, Folder, LogLevel, Problem, Routing, ToolError, ToolResult,
};
