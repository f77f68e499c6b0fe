//! What a handler can ask its caller.

use schemars::JsonSchema;
use serde_json::{Value, json, value::to_raw_value};

use super::schema;
use crate::proto::questions::{ELICIT, InputRequest, LIST_ROOTS, SAMPLE};

/// A question for [`Context::ask`](super::Context::ask). Its answer is the result of MCP's method.
#[derive(Debug, Clone)]
pub struct Question(pub(super) InputRequest);

impl Question {
    /// A form for the user, with the fields of `T`. They must be flat, and hold no secret.
    /// The answer has an `action` (`accept`, `decline` or `cancel`), and with `accept` a `content`.
    pub fn form<T: JsonSchema>(message: &str) -> Self {
        let derived: Value = serde_json::from_str(&schema::for_input::<T>()).unwrap_or_default();
        let mut properties = derived["properties"].as_object().cloned().unwrap_or_default();
        properties.values_mut().filter_map(Value::as_object_mut).for_each(|field| {
            // A form has no null, and no formats of numbers.
            if let Some(kinds) = field.get("type").and_then(Value::as_array) {
                field["type"] = kinds.iter().find(|it| *it != "null").cloned().unwrap_or_default();
            }
            let is_text = field.get("type").is_some_and(|it| it == "string");
            field.retain(|key, value| !value.is_null() && (is_text || key != "format"));
        });
        let required = derived.get("required").cloned().unwrap_or(json!([]));
        let schema = json!({"type": "object", "properties": properties, "required": required});
        Self::raw(ELICIT, &json!({"message": message, "requestedSchema": schema}))
    }

    /// A link for the user to open. The answer has an `action`.
    pub fn url(message: &str, url: &str) -> Self {
        Self::raw(ELICIT, &json!({"mode": "url", "message": message, "url": url}))
    }

    /// A prompt for the caller's model. The answer has its reply in `content`.
    pub fn sample(prompt: &str, max_tokens: u32) -> Self {
        let message = json!({"role": "user", "content": {"type": "text", "text": prompt}});
        Self::raw(SAMPLE, &json!({"messages": [message], "maxTokens": max_tokens}))
    }

    /// The folders that the caller works in. The answer has them in `roots`.
    pub fn roots() -> Self {
        Self::raw(LIST_ROOTS, &json!({}))
    }

    /// `elicitation/create`, `sampling/createMessage` or `roots/list`, with params as MCP has them.
    pub fn raw(method: &str, params: &Value) -> Self {
        Self(InputRequest { method: method.into(), params: to_raw_value(params).ok() })
    }
}
