//! A prompt: messages that a user picks by name, and fills in.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{Context, ToolFn, schema, tool::parse};
use crate::proto::v1::ToolError;

/// Gives the result of one of MCP's methods.
pub(super) type JsonHandler =
    Arc<dyn Fn(String, Context) -> BoxFuture<'static, Result<Value, ToolError>> + Send + Sync>;
/// From an argument's name and what has been typed of it.
pub(super) type Completer = Arc<dyn Fn(&str, &str) -> Vec<String> + Send + Sync>;

/// One message of a prompt.
#[derive(Debug, Clone, Serialize)]
pub struct Message {
    /// `user` or `assistant`.
    pub role: &'static str,
    /// A content block of MCP.
    pub content: Value,
}

impl Message {
    /// Text from the user.
    pub fn user(text: &str) -> Self {
        Self { role: "user", content: json!({"type": "text", "text": text}) }
    }

    /// Text from the model.
    pub fn assistant(text: &str) -> Self {
        Self { role: "assistant", ..Self::user(text) }
    }
}

/// What a prompt's handler may return.
pub trait PromptOutput {
    /// The messages to send.
    fn into_messages(self) -> Vec<Message>;
}

/// One message from the user.
impl PromptOutput for String {
    fn into_messages(self) -> Vec<Message> {
        vec![Message::user(&self)]
    }
}

impl PromptOutput for Vec<Message> {
    fn into_messages(self) -> Self {
        self
    }
}

/// One prompt of a provider.
#[derive(Clone)]
pub struct Prompt {
    pub(super) definition: Value,
    pub(super) handler: JsonHandler,
    pub(super) completer: Option<Completer>,
}

impl Prompt {
    /// A prompt whose arguments are the fields of `A`. MCP sends each as a string.
    pub fn new<A, O>(name: &str, description: &str, handler: impl ToolFn<A, O>) -> Self
    where
        A: DeserializeOwned + JsonSchema,
        O: PromptOutput,
    {
        let schema: Value = serde_json::from_str(&schema::for_input::<A>()).unwrap_or_default();
        let is_required = |name: &str| {
            schema["required"].as_array().is_some_and(|all| all.iter().any(|it| it == name))
        };
        let arguments = schema["properties"].as_object().into_iter().flatten();
        let arguments = arguments.map(|(name, it)| json!({"name": name, "description": it["description"], "required": is_required(name)}));
        let definition = json!({"name": name, "description": description, "arguments": Value::from_iter(arguments)});
        let handler: JsonHandler = Arc::new(move |arguments, context| {
            let running = parse(&arguments).map(|arguments| handler(arguments, context));
            Box::pin(async move { Ok(json!({"messages": running?.await?.into_messages()})) })
        });
        Self { definition, handler, completer: None }
    }

    /// Sets a further field of MCP's definition, such as `title` or `icons`.
    #[must_use]
    pub fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.definition[field] = value.into();
        self
    }

    /// Suggests values, given an argument's name and what has been typed of it.
    #[must_use]
    pub fn complete(
        mut self,
        suggest: impl Fn(&str, &str) -> Vec<String> + Send + Sync + 'static,
    ) -> Self {
        self.completer = Some(Arc::new(suggest));
        self
    }
}
