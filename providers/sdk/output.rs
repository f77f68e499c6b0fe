//! What a handler may return.

use schemars::JsonSchema;
use serde::Serialize;

use super::schema;
use crate::proto::{
    codes,
    v1::{ToolError, ToolResult},
};

/// A handler's successful return value.
pub trait Output {
    /// The JSON Schema that the result's structured part follows, if it has one.
    fn schema() -> Option<String> {
        None
    }

    /// The result to send.
    fn into_result(self) -> ToolResult;
}

/// One text block.
impl Output for String {
    fn into_result(self) -> ToolResult {
        ToolResult::from_text(self)
    }
}

/// Any blocks at all, such as images.
impl Output for ToolResult {
    fn into_result(self) -> ToolResult {
        self
    }
}

/// Text for the model and a value for programs. The value's type gives the tool's output schema.
#[derive(Debug)]
pub struct Structured<T> {
    /// What the model reads.
    pub text: String,
    /// What programs read.
    pub value: T,
}

impl<T: Serialize + JsonSchema> Output for Structured<T> {
    fn schema() -> Option<String> {
        Some(schema::for_output::<T>())
    }

    fn into_result(self) -> ToolResult {
        let mut result = ToolResult::from_text(self.text);
        match serde_json::to_string(&self.value) {
            Ok(json) => result.structured_json = json,
            Err(error) => {
                let message = format!("The call ran, but its value is not JSON: {error}.");
                result.error = Some(ToolError::new(codes::INVALID_RESULT, message));
            }
        }
        result
    }
}
