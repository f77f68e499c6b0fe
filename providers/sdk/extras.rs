//! What a bundle holds beside its tools: prompts, resources and instructions.

use std::{collections::HashSet, fmt, sync::Arc};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use tokio::sync::Notify;

use super::{Context, Prompt, Resource, prompt::Completer};
use crate::proto::{
    extras::{ALL_PARTS, PROMPT_PART, RESOURCES_PART},
    uri_template,
    v1::{self, Method, ResourceUpdated, ToolError, ToolResult},
};

const MAX_COMPLETIONS: usize = 100;
const MAX_UNSENT_UPDATES: usize = 100_000;

/// Takes the method, the name or URI, and the arguments.
pub(crate) type ExtrasHandler =
    Arc<dyn Fn(Method, String, String, Context) -> BoxFuture<'static, ToolResult> + Send + Sync>;

/// The prompts, resources and instructions of one bundle. Clones are cheap.
#[derive(Clone, Default)]
pub struct Extras {
    local: Arc<Local>,
    /// For those of another server, in place of `local`.
    forwarded: Option<(Arc<v1::Extras>, ExtrasHandler)>,
}

#[derive(Clone, Default)]
struct Local {
    instructions: String,
    prompts: Vec<Prompt>,
    resources: Vec<Resource>,
}

impl Extras {
    /// Tells the model how to use the bundle's tools.
    #[must_use]
    pub fn instructions(mut self, text: &str) -> Self {
        Arc::make_mut(&mut self.local).instructions = text.into();
        self
    }

    /// Adds a prompt.
    #[must_use]
    pub fn prompt(mut self, prompt: Prompt) -> Self {
        Arc::make_mut(&mut self.local).prompts.push(prompt);
        self
    }

    /// Adds a resource or a template.
    #[must_use]
    pub fn resource(mut self, resource: Resource) -> Self {
        Arc::make_mut(&mut self.local).resources.push(resource);
        self
    }

    #[cfg(feature = "mcp")]
    pub(crate) fn forwarded(wire: v1::Extras, handler: ExtrasHandler) -> Self {
        Self { forwarded: Some((wire.into(), handler)), ..Self::default() }
    }

    /// None if there are none.
    pub(super) fn offer(&self, bundle: &str) -> Option<OfferedExtras> {
        if let Some((wire, handler)) = self.forwarded.clone() {
            return Some(OfferedExtras { wire, handler });
        }
        let Local { instructions, prompts, resources } = &*self.local;
        if instructions.is_empty() && prompts.is_empty() && resources.is_empty() {
            return None;
        }
        let listed = |is_template| {
            let kind = resources.iter().filter(|it| it.uri_template().is_some() == is_template);
            json!(Vec::from_iter(kind.map(|it| &it.definition))).to_string()
        };
        let wire = v1::Extras {
            server: bundle
                .replace(|it: char| !it.is_ascii_alphanumeric() && it != '-', "_")
                .chars()
                .take(64)
                .collect(),
            instructions: instructions.clone(),
            prompts_json: json!(Vec::from_iter(prompts.iter().map(|it| &it.definition)))
                .to_string(),
            resources_json: listed(false),
            templates_json: listed(true),
            ..v1::Extras::default()
        };
        let local = self.local.clone();
        let handler: ExtrasHandler = Arc::new(move |method, key, arguments, context| {
            let local = local.clone();
            Box::pin(async move {
                let result = local.serve(method, &key, arguments, context).await;
                result.map_or_else(ToolResult::from, |it| ToolResult {
                    structured_json: it.to_string(),
                    ..ToolResult::default()
                })
            })
        });
        Some(OfferedExtras { wire: wire.into(), handler })
    }
}

impl fmt::Debug for Extras {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.offer("").fmt(f)
    }
}

impl Local {
    async fn serve(
        &self,
        method: Method,
        key: &str,
        arguments: String,
        context: Context,
    ) -> Result<Value, ToolError> {
        let prompt = || {
            self.prompts
                .iter()
                .find(|it| it.definition["name"] == key)
                .ok_or_else(|| ToolError::unknown_prompt(key))
        };
        let resource = || {
            let listed = self
                .resources
                .iter()
                .find(|it| it.definition["uri"] == key || it.uri_template() == Some(key));
            let fits = |it: &&Resource| {
                it.uri_template().is_some_and(|it| uri_template::variables(it, key).is_some())
            };
            listed
                .or_else(|| self.resources.iter().find(fits))
                .ok_or_else(|| ToolError::unknown_resource(key))
        };
        match method {
            Method::GetPrompt => (prompt()?.handler)(arguments, context).await,
            Method::ReadResource => resource()?.read(key, context).await,
            Method::CompletePrompt => Ok(complete(prompt()?.completer.as_ref(), &arguments)),
            Method::CompleteTemplate => Ok(complete(resource()?.completer.as_ref(), &arguments)),
            // Every update is sent, whoever listens.
            Method::Subscribe | Method::Unspecified => Ok(json!({})),
        }
    }
}

fn complete(completer: Option<&Completer>, arguments: &str) -> Value {
    let request: Value = serde_json::from_str(arguments).unwrap_or_default();
    let [name, typed] =
        ["name", "value"].map(|it| request["argument"][it].as_str().unwrap_or_default());
    let values = completer.map(|suggest| suggest(name, typed)).unwrap_or_default();
    let (total, first) = (values.len(), &values[..values.len().min(MAX_COMPLETIONS)]);
    json!({"completion": {"values": first, "total": total, "hasMore": total > MAX_COMPLETIONS}})
}

/// Extras as one registration has them.
#[derive(Clone)]
pub(super) struct OfferedExtras {
    pub wire: Arc<v1::Extras>,
    pub handler: ExtrasHandler,
}

impl OfferedExtras {
    /// The same once these tools are left out. Who is kept from one is still kept from the extras.
    /// If an operator has not accepted a changed tool, the text that speaks of it is left out too.
    pub(super) fn beside_fewer_tools(&self, left_out: &[&str], have_changed: bool) -> Self {
        let mut wire = v1::Extras::clone(&self.wire);
        wire.other_tools.extend(left_out.iter().map(|&it| it.to_owned()));
        if have_changed {
            wire.instructions.clear();
        }
        Self { wire: wire.into(), handler: self.handler.clone() }
    }

    /// What is left without the parts that a status names.
    pub(super) fn without(&self, parts: &HashSet<&str>) -> Option<Self> {
        #[derive(Deserialize)]
        struct Named {
            name: String,
        }
        let mut wire =
            Some(v1::Extras::clone(&self.wire)).filter(|_| !parts.contains(ALL_PARTS))?;
        if parts.contains(RESOURCES_PART) {
            (wire.resources_json, wire.templates_json, wire.unlisted) = Default::default();
        }
        let mut prompts: Vec<&RawValue> =
            serde_json::from_str(&self.wire.prompts_json).unwrap_or_default();
        let name = |json: &RawValue| {
            serde_json::from_str(json.get()).map(|Named { name }| name).unwrap_or_default()
        };
        prompts.retain(|it| !parts.contains(&*format!("{PROMPT_PART}{}", name(it))));
        wire.prompts_json = serde_json::to_string(&prompts).ok()?;
        // Nothing less, and the gateway would reject it for ever.
        (wire != *self.wire).then(|| Self { wire: wire.into(), handler: self.handler.clone() })
    }
}

impl fmt::Debug for OfferedExtras {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.wire.fmt(f)
    }
}

/// Tells subscribers that a resource has changed. Give a clone to
/// [`Provider::resource_updates`](super::Provider::resource_updates).
#[derive(Debug, Clone, Default)]
pub struct ResourceUpdates(Arc<(Mutex<HashSet<ResourceUpdated>>, Notify)>);

impl ResourceUpdates {
    /// Never waits: under load, several updates of one resource are sent as one.
    pub fn notify(&self, uri: &str) {
        self.notify_subject(uri, "");
    }

    /// The same for a resource of which each subject has its own.
    pub fn notify_subject(&self, uri: &str, subject: &str) {
        let (unsent, added) = &*self.0;
        let mut unsent = unsent.lock();
        if unsent.len() < MAX_UNSENT_UPDATES {
            unsent.insert(ResourceUpdated { uri: uri.into(), subject: subject.into() });
        }
        added.notify_one();
    }

    /// Dropping the future loses nothing.
    pub(super) async fn next(&self) -> ResourceUpdated {
        let (unsent, added) = &*self.0;
        loop {
            if let Some(update) = unsent.lock().extract_if(|_| true).next() {
                return update;
            }
            added.notified().await;
        }
    }
}
