//! Writes the request for a call to one of a server's tools.

use std::sync::Arc;

use serde_json::json;

use super::{
    backends::Backends,
    call::{Backend, CALL_TOOL},
    client::Request,
    json::{Object, compact},
    result,
};
use crate::{
    proto::{
        mirrored::HeaderParam,
        mirroring,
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
            mirrored: mirroring::values(&self.mirrored, &arguments),
            arguments: Some(compact(&arguments)),
            ..Request::new(CALL_TOOL).with("name", self.name.as_str())
        };
        drop(arguments);
        let (backend, lease) = self.backends.for_caller(&context, true).await?;
        let Backend { client, namespace, .. } = &*backend;
        let (instances, session) = (&self.backends.instances, client.session());
        request.needs_its_session =
            lease.is_none() && instances.note_shared_use(&context, client)?;
        let needs_its_session = request.needs_its_session;
        if self.needs_task && client.session().has_tasks && !client.session().is_stateless() {
            request = request.with("task", json!({}));
        }
        let convert = |answer: &Object<'_>| {
            result::convert(answer, client.session().is_stateless(), namespace)
        };
        let outcome =
            backend.run(request, (&self.name, self.is_repeatable), context.clone(), convert).await;
        if needs_its_session
            && !Arc::ptr_eq(&session, &client.session())
            && context.take_decline().is_some()
        {
            instances.note_shared_use(&context, client)?;
        }
        match lease.filter(|_| client.expired.is_cancelled() && context.take_decline().is_some()) {
            Some(lease) => Err(instances.end_expired(&context, &lease)),
            None => outcome,
        }
    }
}
