//! A resource: data that a client reads by its URI.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    Context, ToolFn,
    prompt::{Completer, JsonHandler},
    tool::parse,
};
use crate::proto::{uri_template, v1::ToolError};

/// What a resource's handler may return.
pub trait ResourceContents {
    /// An object with MCP's `text` or `blob`.
    fn into_json(self) -> Value;
}

impl ResourceContents for String {
    fn into_json(self) -> Value {
        json!({"text": self})
    }
}

impl ResourceContents for Vec<u8> {
    fn into_json(self) -> Value {
        json!({"blob": BASE64_STANDARD.encode(self)})
    }
}

/// One resource of a provider, or a template for many.
#[derive(Clone)]
pub struct Resource {
    pub(super) definition: Value,
    /// Takes the URI.
    handler: JsonHandler,
    pub(super) completer: Option<Completer>,
}

impl Resource {
    /// A resource that is listed under `uri`.
    pub fn new<O, F>(
        uri: &str,
        name: &str,
        description: &str,
        handler: impl Fn(Context) -> F + Send + Sync + 'static,
    ) -> Self
    where
        O: ResourceContents,
        F: Future<Output = Result<O, ToolError>> + Send + 'static,
    {
        let handler: JsonHandler = Arc::new(move |_, context| {
            let running = handler(context);
            Box::pin(async move { Ok(running.await?.into_json()) })
        });
        Self {
            definition: json!({"uri": uri, "name": name, "description": description}),
            handler,
            completer: None,
        }
    }

    /// The resources whose URIs fit an RFC 6570 template, such as `notes://{id}`. The fields of `A`
    /// get its variables, as strings.
    pub fn template<A, O>(
        template: &str,
        name: &str,
        description: &str,
        handler: impl ToolFn<A, O>,
    ) -> Self
    where
        A: DeserializeOwned,
        O: ResourceContents,
    {
        let (definition, template) = (
            json!({"uriTemplate": template, "name": name, "description": description}),
            template.to_owned(),
        );
        let handler: JsonHandler = Arc::new(move |uri, context| {
            let variables = uri_template::variables(&template, &uri).into_iter().flatten();
            let variables = Value::from_iter(
                variables.map(|(name, text)| (name, percent_decode_str(text).decode_utf8_lossy())),
            );
            let running =
                parse(&variables.to_string()).map(|variables| handler(variables, context));
            Box::pin(async move { Ok(running?.await?.into_json()) })
        });
        Self { definition, handler, completer: None }
    }

    /// Its media type, such as `text/markdown`.
    #[must_use]
    pub fn mime_type(self, mime_type: &str) -> Self {
        self.with("mimeType", mime_type)
    }

    /// Sets a further field of MCP's definition, such as `title`, `icons` or `_meta`.
    #[must_use]
    pub fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.definition[field] = value.into();
        self
    }

    /// For a template: suggests values, given a variable's name and what has been typed of it.
    #[must_use]
    pub fn complete(
        mut self,
        suggest: impl Fn(&str, &str) -> Vec<String> + Send + Sync + 'static,
    ) -> Self {
        self.completer = Some(Arc::new(suggest));
        self
    }

    pub(super) fn uri_template(&self) -> Option<&str> {
        self.definition["uriTemplate"].as_str()
    }

    pub(super) async fn read(&self, uri: &str, context: Context) -> Result<Value, ToolError> {
        let mut contents = (self.handler)(uri.into(), context).await?;
        contents["uri"] = uri.into();
        // A host of MCP Apps looks for a page's `_meta` here.
        for field in ["mimeType", "_meta"] {
            self.definition.get(field).inspect(|&it| contents[field] = it.clone());
        }
        Ok(json!({"contents": [contents]}))
    }
}
