//! Writes the request for a call to one of a server's tools.

use std::sync::Arc;

use serde_json::json;

use super::{
    backends::Backends,
    call::{Backend, CALL_TOOL},
    client::Request,
    headers,
    json::{Object, compact},
    result,
};
use crate::{
    proto::{
        mirrored::HeaderParam,
        v1::{ToolError, ToolResult},
    },
    providers::sdk::Context,
};

pub(super) struct BridgedTool {
    pub backends: Arc<Backends>,
    /// As the server knows it.
    pub name: String,
    pub mirrored: Vec<HeaderParam>,
    pub is_repeatable: bool,
    pub needs_task: bool,
}

impl BridgedTool {
    pub(super) async fn call(
        self: Arc<Self>,
        arguments: String,
        context: Context,
    ) -> Result<ToolResult, ToolError> {
        let mut request = Request {
            mirrored: headers::values(&self.mirrored, &arguments),
            arguments: Some(compact(&arguments)),
            ..Request::new(CALL_TOOL).with("name", self.name.as_str())
        };
        drop(arguments);
        let (backend, lease) = self.backends.for_caller(&context, true).await?;
        let Backend { client, namespace, .. } = &*backend;
        if self.needs_task && client.session().has_tasks && !client.session().is_stateless() {
            request = request.with("task", json!({}));
        }
        let convert = |answer: &Object<'_>| {
            result::convert(answer, client.session().is_stateless(), namespace)
        };
        let outcome =
            backend.run(request, (&self.name, self.is_repeatable), context.clone(), convert).await;
        match lease.filter(|_| client.expired.is_cancelled() && context.take_decline().is_some()) {
            Some(lease) => Err(self.backends.instances.end_expired(&context, &lease)),
            None => outcome,
        }
    }
}
