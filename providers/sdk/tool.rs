//! A tool: its offer and its handler.

use std::{fmt, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use schemars::JsonSchema;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{Context, Output, schema};
use crate::{
    common::text::abridge,
    proto::{
        duration_from_wire,
        numbers::normalize_integers,
        pinned::Pinned,
        v1::{self, Folder, Hints, Offer, Routing, SuffixMatch, ToolError, ToolResult},
    },
};

pub(super) type Handler =
    Arc<dyn Fn(String, Context) -> BoxFuture<'static, ToolResult> + Send + Sync>;

/// An `async fn(A, Context) -> Result<O, ToolError>`, or a closure of that shape.
///
/// Its future is dropped when the call is cancelled. Like any async code it must not block its
/// thread: a provider that stops answering pings is dropped.
pub trait ToolFn<A, O>: Fn(A, Context) -> Self::Future + Send + Sync + 'static {
    /// The handler's future.
    type Future: Future<Output = Result<O, ToolError>> + Send + 'static;
}

impl<A, O, F, Fut> ToolFn<A, O> for F
where
    F: Fn(A, Context) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<O, ToolError>> + Send + 'static,
{
    type Future = Fut;
}

/// One tool of a [`Provider`](super::Provider).
#[derive(Clone)]
pub struct Tool {
    pub(super) definition: v1::Tool,
    offer: Offer,
    pub(super) handler: Handler,
}

impl Tool {
    /// A tool whose input schema is derived from `A`. Doc comments on `A`'s fields become their
    /// descriptions.
    pub fn new<A, O>(name: &str, description: &str, handler: impl ToolFn<A, O>) -> Self
    where
        A: DeserializeOwned + JsonSchema,
        O: Output,
    {
        let definition = v1::Tool {
            name: name.into(),
            description: description.into(),
            input_schema_json: schema::for_input::<A>(),
            output_schema_json: O::schema().unwrap_or_default(),
            ..v1::Tool::default()
        };
        Self::typed(definition, handler)
    }

    /// A backend for a tool that the gateway defines.
    pub fn backend<A, O>(tool: &Pinned, handler: impl ToolFn<A, O>) -> Self
    where
        A: DeserializeOwned,
        O: Output,
    {
        Self::typed(v1::Tool { name: tool.name.into(), ..v1::Tool::default() }, handler)
    }

    /// A tool with a ready-made definition. Its handler gets the caller's JSON text, unchanged.
    pub fn raw<O: Output>(definition: v1::Tool, handler: impl ToolFn<String, O>) -> Self {
        let handler: Handler = Arc::new(move |arguments, context| {
            // An async block would hold the handler's future twice, and every call would copy both.
            let running = handler(arguments, context);
            Box::pin(running.map(|it| it.map_or_else(ToolResult::from, O::into_result)))
        });
        Self { definition, offer: Offer::default(), handler }
    }

    fn typed<A: DeserializeOwned, O: Output>(
        definition: v1::Tool,
        handler: impl ToolFn<A, O>,
    ) -> Self {
        Self::raw(definition, move |arguments: String, context| {
            let running = parse(&arguments).map(|arguments| handler(arguments, context));
            async move { running?.await }
        })
    }

    /// A name for people.
    #[must_use]
    pub fn title(mut self, title: &str) -> Self {
        self.definition.title = title.into();
        self
    }

    /// MCP's `icons`, `_meta` and further `annotations`, in one object. They are no part of its digest.
    #[must_use]
    pub fn metadata(mut self, metadata: &Value) -> Self {
        self.definition.metadata_json = metadata.to_string();
        self
    }

    /// It changes nothing, so a call whose provider is lost may be sent to a replica.
    #[must_use]
    pub fn read_only(mut self) -> Self {
        self.hints().read_only = Some(true);
        self
    }

    /// Running it twice equals running it once, so a lost call may be sent to a replica.
    #[must_use]
    pub fn idempotent(mut self) -> Self {
        self.hints().idempotent = Some(true);
        self
    }

    /// Whether it may overwrite or delete things.
    #[must_use]
    pub fn destructive(mut self, destructive: bool) -> Self {
        self.hints().destructive = Some(destructive);
        self
    }

    /// Whether it reaches beyond a closed set of things, as the web does.
    #[must_use]
    pub fn open_world(mut self, open_world: bool) -> Self {
        self.hints().open_world = Some(open_world);
        self
    }

    /// It runs only for models that declare this kind of input, such as `image`.
    #[must_use]
    pub fn requires_model_input(mut self, kind: &str) -> Self {
        self.definition.required_model_inputs.push(kind.into());
        self
    }

    /// How a call chooses among replicas.
    #[must_use]
    pub fn routing(mut self, routing: Routing) -> Self {
        self.offer.set_routing(routing);
        self
    }

    /// Offers with a higher number are used only when no lower one can be.
    #[must_use]
    pub fn priority(mut self, priority: u32) -> Self {
        self.offer.priority = priority;
        self
    }

    /// Serves only calls whose string `argument` ends in one of `suffixes`, in any case.
    #[must_use]
    pub fn only_for(mut self, argument: &str, suffixes: &[&str]) -> Self {
        let suffixes = suffixes.iter().map(|&suffix| suffix.into()).collect();
        self.offer.only_for = Some(SuffixMatch { argument: argument.into(), suffixes });
        self
    }

    /// How long a call may take, in place of the gateway's default.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        let longest = prost_types::Duration { seconds: i64::MAX, nanos: 0 };
        self.offer.timeout = Some(timeout.try_into().unwrap_or(longest));
        self
    }

    /// Where an operator sets the [`timeout`](Self::timeout), such as a flag. The error of a call
    /// that runs out of time names it.
    #[must_use]
    pub fn timeout_setting(mut self, setting: &str) -> Self {
        self.offer.timeout_setting = setting.into();
        self
    }

    /// A call whose string `argument` is `INSTANCE_ID/…` goes to that replica and no other. See
    /// [`Context::instance_id`].
    #[must_use]
    pub fn instance_argument(mut self, argument: &str) -> Self {
        self.offer.instance_argument = argument.into();
        self
    }

    /// The folder that it works on. If the workspace has the tool from another folder already, the
    /// provider stops with [`Error::FolderConflict`](super::Error::FolderConflict).
    #[must_use]
    pub fn folder(mut self, folder: Folder) -> Self {
        self.offer.folder = Some(folder);
        self
    }

    /// Its handler checks arguments itself, as a bridged server does. The gateway then takes any
    /// schemas, and refuses only calls that are plainly wrong.
    #[must_use]
    pub fn checks_own_arguments(mut self) -> Self {
        self.offer.checks_own_arguments = true;
        self
    }

    /// Each call comes with its caller's own secret of this name, which [`Context::secret`] gives.
    /// A caller who has set none gets `AUTH_REQUIRED`. The provider's key must have the name in
    /// its `secrets`.
    #[must_use]
    pub fn needs_secret(mut self, name: &str) -> Self {
        self.offer.secrets.get_or_insert_default().names.push(name.into());
        self
    }

    #[cfg(feature = "mcp")]
    pub(crate) fn per_subject(mut self, needs: Option<v1::SecretNeeds>, holds_state: bool) -> Self {
        (self.offer.secrets, self.offer.holds_subject_state) = (needs, holds_state);
        self
    }

    #[cfg(test)]
    pub(crate) fn input_schema(&self) -> &str {
        &self.definition.input_schema_json
    }

    pub(super) fn time_limit(&self) -> Option<Duration> {
        duration_from_wire(self.offer.timeout)
    }

    pub(super) fn offer(&self) -> Offer {
        Offer { tool: Some(self.definition.clone()), ..self.offer.clone() }
    }

    fn hints(&mut self) -> &mut Hints {
        self.definition.hints.get_or_insert_default()
    }
}

impl fmt::Debug for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.offer().fmt(f)
    }
}

pub(super) fn parse<A: DeserializeOwned>(arguments: &str) -> Result<A, ToolError> {
    let parser = || {
        let mut parser = serde_json::Deserializer::from_str(arguments);
        // The gateway has bounded the depth, at a limit that may lie above serde_json's.
        parser.disable_recursion_limit();
        parser
    };
    A::deserialize(&mut parser()).or_else(|_| {
        // To JSON Schema 2.0 is an integer, and to serde it is not.
        let mut value = Value::deserialize(&mut parser()).unwrap_or_default();
        normalize_integers(&mut value);
        serde_path_to_error::deserialize(value).map_err(|error| {
            let problem = abridge(&error.to_string(), 500).into_owned();
            ToolError::invalid_args(format!("The arguments do not fit this tool: {problem}."))
        })
    })
}
