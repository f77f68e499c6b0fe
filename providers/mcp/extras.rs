//! Offers a server's prompts, resources and instructions, and passes on the requests for them.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use serde_json::{Value, json, value::RawValue};
use tokio::time::timeout;
use tracing::warn;

use super::{
    backends::Backends,
    call::{Backend, Stage},
    client::{Client, MAX_MESSAGE_BYTES, Purpose, Request, RpcError},
    json::{Object, compact, raw},
    names, result,
};
use crate::{
    common::text::quote,
    proto::{
        extras::is_usable_key,
        v1::{self, Method, ToolError, ToolResult, UnlistedResources},
    },
    providers::sdk::{Context, Extras},
};

/// Of one list. The rest is not listed, and can still be read.
const MAX_ITEMS: usize = 50_000;
/// Below the usual `limits.schema_bytes`, over which the gateway would reject the whole list.
const MAX_ITEM_BYTES: usize = 240 << 10;

/// As the server lists them, each as JSON.
#[derive(Clone, Default, PartialEq)]
pub(super) struct ListedExtras {
    instructions: String,
    prompts: Vec<String>,
    resources: Vec<String>,
    templates: Vec<String>,
}

impl ListedExtras {
    /// What is known before any list is read.
    pub(super) fn of_session(client: &Client) -> Self {
        Self { instructions: client.session().instructions.clone(), ..Self::default() }
    }

    /// Reads each list again, within `limit`. One that fails stays as it was, and the error says why.
    pub(super) async fn refresh(&mut self, client: &Client, limit: Duration) -> Result<(), String> {
        let session = client.session();
        let list = async |is_declared, method, field, items: &mut Vec<String>| {
            if is_declared {
                let request =
                    Request { purpose: Purpose::SlowQuery(limit), ..Request::new(method) };
                let late = |_| format!("it did not answer {method} within {limit:?}");
                *items =
                    timeout(limit, read_list(client, request, field)).await.map_err(late)??;
            }
            Ok::<_, String>(())
        };
        self.instructions.clone_from(&session.instructions);
        let (prompts, resources, templates) = tokio::join!(
            list(session.has_prompts, "prompts/list", "prompts", &mut self.prompts),
            list(session.has_resources, "resources/list", "resources", &mut self.resources),
            list(
                session.has_resources,
                "resources/templates/list",
                "resourceTemplates",
                &mut self.templates
            ),
        );
        prompts.and(resources).and(templates)
    }
}

async fn read_list(
    client: &Client,
    mut request: Request,
    field: &str,
) -> Result<Vec<String>, String> {
    let (mut items, mut seen, mut bytes) = (Vec::new(), HashSet::new(), 0);
    loop {
        let page = match client.request(&request).await {
            Ok(page) => page,
            Err(failure) if failure.has_code(RpcError::METHOD_NOT_FOUND) => return Ok(items),
            Err(failure) => return Err(format!("its {} failed: {failure}", request.method)),
        };
        bytes += page.get().len();
        let page = Object::of(&page).unwrap_or_default();
        items.extend(page.list(field).unwrap_or_default().iter().map(|it| compact(it.get())));
        let next = page
            .parse::<Value>("nextCursor")
            .filter(|it| it.is_number() || it.as_str().is_some_and(|it| !it.is_empty()));
        if items.len() > MAX_ITEMS || bytes > MAX_MESSAGE_BYTES {
            warn!(
                "only the start of a server's answer to {} is offered, since it is too long",
                request.method
            );
            items.truncate(MAX_ITEMS);
            return Ok(items);
        }
        match next.filter(|it| seen.insert(it.to_string())) {
            Some(next) => request = request.with("cursor", next),
            None => return Ok(items),
        }
    }
}

/// `prefix` is the server's name, unless its names stay as they are.
pub(super) fn to_extras(
    listed: &ListedExtras,
    server: &str,
    prefix: Option<&str>,
    backends: &Arc<Backends>,
) -> Extras {
    let (session, namespace) = (backends.listing.client.session(), &backends.listing.namespace);
    if *listed == ListedExtras::default() && !session.has_resources {
        return Extras::default();
    }
    // From a gateway, those would be our own offers, come back to be prefixed again.
    let is_gateway = session.server_name == "toolgate" && prefix.is_some();
    let mut prompt_names = HashMap::new();
    let prompts = renamed(&listed.prompts, "name", |own| {
        let name = names::offered(prefix, &own);
        let is_ours = is_gateway && own.starts_with(&names::common_start(server));
        (!is_ours).then(|| prompt_names.entry(name.clone()).or_insert(own)).map(|_| name)
    });
    let wrap = |uri: String| {
        (!(is_gateway && namespace.unwrap(&uri).is_some())).then(|| namespace.wrap(&uri))
    };
    let unlisted = match (session.has_resources, &namespace.0) {
        (false, _) => UnlistedResources::Unspecified,
        (true, Some(_)) => UnlistedResources::InNamespace,
        (true, None) => UnlistedResources::Any,
    };
    let wire = v1::Extras {
        server: names::offered(None, server),
        instructions: listed.instructions.clone(),
        prompts_json: prompts,
        resources_json: renamed(&listed.resources, "uri", wrap),
        templates_json: renamed(&listed.templates, "uriTemplate", wrap),
        unlisted: unlisted.into(),
        other_tools: Vec::new(),
        secrets: backends.instances.auth.offered_needs(),
        holds_subject_state: backends.holds_subject_state(),
    };
    let target = Arc::new(BridgedExtras { backends: backends.clone(), prompt_names });
    Extras::forwarded(
        wire,
        Arc::new(move |method, key, arguments, context| {
            let target = target.clone();
            Box::pin(async move {
                target
                    .serve(method, &key, &arguments, context)
                    .await
                    .unwrap_or_else(ToolResult::from)
            })
        }),
    )
}

/// A JSON array of the items, each with a new value of the field that names it.
fn renamed(
    items: &[String],
    field: &str,
    mut rename: impl FnMut(String) -> Option<String>,
) -> String {
    let items = items.iter().filter_map(|text| {
        let item = serde_json::from_str(text).ok().and_then(Object::of).unwrap_or_default();
        let Some(own) = item.string(field).filter(|it| !it.is_empty()) else {
            warn!("{} is left out: it has no {field}", quote(text));
            return None;
        };
        let key = rename(own)?;
        if !is_usable_key(&key) || text.len() > MAX_ITEM_BYTES {
            warn!("{} is left out: it is too large", quote(&key));
            return None;
        }
        Some(item.with(field, &raw(&key)))
    });
    raw(&Vec::from_iter(items)).get().into()
}

struct BridgedExtras {
    backends: Arc<Backends>,
    /// The server's own, by the offered one.
    prompt_names: HashMap<String, String>,
}

impl BridgedExtras {
    async fn serve(
        &self,
        method: Method,
        key: &str,
        arguments: &str,
        context: Context,
    ) -> Result<ToolResult, ToolError> {
        let (backend, _lease) = self.backends.for_caller(&context, false).await?;
        let Backend { client, namespace, .. } = &*backend;
        let own = match method {
            Method::GetPrompt | Method::CompletePrompt => {
                self.prompt_names.get(key).cloned().ok_or_else(|| ToolError::unknown_prompt(key))?
            }
            _ => namespace.unwrap(key).ok_or_else(|| ToolError::unknown_resource(key))?,
        };
        let request = Request::new(method.mcp_name());
        let completing = |request: Request, reference| {
            let params = serde_json::from_str(arguments).unwrap_or_default();
            Request { params, ..request }.with("ref", reference)
        };
        let request = match method {
            Method::GetPrompt => {
                Request { arguments: Some(compact(arguments)), ..request.with("name", &*own) }
            }
            Method::ReadResource => request.with("uri", &*own),
            Method::CompletePrompt => {
                completing(request, json!({"type": "ref/prompt", "name": own}))
            }
            Method::CompleteTemplate => {
                completing(request, json!({"type": "ref/resource", "uri": own}))
            }
            Method::Subscribe | Method::Unspecified => {
                let Err(failure) = client.subscribe(&own, context.caller()).await else {
                    return Ok(ToolResult::default());
                };
                let stage = Stage {
                    method: request.method,
                    is_repeatable: true,
                    may_decline: Some(&context),
                };
                return Err(backend.error(&failure, stage).await);
            }
        };
        let outcome =
            backend.run(request, (&own, true), context, |it| self.convert(method, it)).await;
        // The gateway has declared completions for all of its servers.
        let is_completion = matches!(method, Method::CompletePrompt | Method::CompleteTemplate);
        let has_none = |it: &ToolError| {
            serde_json::from_str::<Value>(&it.mcp_error_json)
                .is_ok_and(|it| it["code"] == RpcError::METHOD_NOT_FOUND)
        };
        match outcome {
            Err(error) if is_completion && has_none(&error) => Ok(ToolResult {
                structured_json: json!({"completion": {"values": []}}).to_string(),
                ..ToolResult::default()
            }),
            outcome => outcome,
        }
    }

    fn convert(&self, method: Method, answer: &Object<'_>) -> Option<ToolResult> {
        let namespace = &self.backends.listing.namespace;
        let rewritten = |field, wrap: &dyn Fn(&RawValue) -> Option<Box<RawValue>>| {
            let entries =
                answer.list(field)?.into_iter().map(|it| wrap(it).unwrap_or_else(|| it.to_owned()));
            Some((field, raw(&Vec::from_iter(entries))))
        };
        let in_message = |message: &RawValue| {
            let message = Object::of(message)?;
            Some(message.with("content", &namespace.wrap_block(message.get("content")?)?))
        };
        let (field, value) = match method {
            Method::GetPrompt => rewritten("messages", &in_message)?,
            Method::ReadResource => rewritten("contents", &|it| namespace.wrap_at(it, &["uri"]))?,
            _ => ("completion", answer.get("completion")?.to_owned()),
        };
        let mut rest = Object(answer.0.clone());
        rest.0.retain(|key, it| {
            !["_meta", "resultType", "ttlMs", "cacheScope"].contains(&&**key) && it.get() != "null"
        });
        Some(ToolResult {
            structured_json: compact(rest.with(field, &value).get()),
            meta_json: result::meta_json(answer, namespace),
            ..ToolResult::default()
        })
    }
}
