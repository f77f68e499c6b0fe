//! One call, and what a failure of its transport means.

use std::{error::Error as _, time::Duration};

use tonic::{Code, Status};

use super::Error;
use crate::proto::{
    codes,
    v1::{self, ToolError, ToolResult},
};

/// A call to make.
#[derive(Debug, Clone)]
pub struct Call {
    pub(super) wire: v1::Call,
    pub(super) timeout: Option<Duration>,
}

impl Call {
    /// A call of `tool`. `arguments` is JSON text or a `serde_json::Value`.
    pub fn new(tool: impl Into<String>, arguments: impl ToString) -> Self {
        let wire = v1::Call {
            tool: tool.into(),
            arguments_json: arguments.to_string(),
            ..v1::Call::default()
        };
        Self { wire, timeout: None }
    }

    /// Gives up after `timeout`, if the tool's own limit does not come first.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Sends the provider this JSON object as MCP's `_meta`.
    #[must_use]
    pub fn meta(mut self, meta: impl ToString) -> Self {
        self.wire.meta_json = meta.to_string();
        self
    }

    /// Refuses with `TOOL_CHANGED` unless the tool still has this digest.
    #[must_use]
    pub fn expect_digest(mut self, digest: impl Into<String>) -> Self {
        self.wire.expected_digest = digest.into();
        self
    }
}

/// Only a refusal by the gateway proves that a call did not run.
pub(super) fn result_of_status(status: Status) -> Result<ToolResult, Error> {
    match Error::from(status) {
        Error::Lost(cause) => Ok(ToolError::new(
            codes::OUTCOME_UNKNOWN,
            format!(
                "The connection to the gateway was lost after the call was sent ({cause}), so it \
                 may or may not have run. Check its effects before repeating it."
            ),
        )
        .into()),
        refusal => Err(refusal),
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        let refusal = matches!(
            status.code(),
            Code::InvalidArgument
                | Code::OutOfRange
                | Code::PermissionDenied
                | Code::Unauthenticated
                | Code::Unimplemented
                | Code::NotFound
                | Code::AlreadyExists
                | Code::FailedPrecondition
        ) || status.code() == Code::ResourceExhausted
            && status.metadata().contains_key("retry-after");
        // A status that the gateway sent has no source; one made from a local error does.
        if refusal && status.source().is_none() {
            Self::Refused(status)
        } else {
            Self::Lost(status.message().to_owned())
        }
    }
}
