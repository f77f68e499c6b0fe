//! The lists of tools, and of prompts and resources.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use axum::{
    Extension,
    extract::{Query, State},
};
use http::{HeaderMap, HeaderValue};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tonic::Status;

use super::json::{Answer, failure, reply, reply_off_thread};
use crate::{
    gateway::{
        api::admin::{self, Admin, viewer},
        auth::{Caller, Credential},
        catalog::Snapshot,
        metrics::{ToolUsage, Totals},
    },
    proto::{
        Scope, headers,
        v1::{AttachedProvider, BundleState, ItemKind},
    },
};

const MAX_ROWS: usize = 100;
const MAX_PAGES: usize = 100;
const MAX_SUMMARY: usize = 160;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Filter {
    /// The name of the key to look through.
    key: String,
    workspace: String,
    chat: String,
    model: String,
    /// Words, which must all be in the name or the description.
    q: String,
    provider: String,
    skip: usize,
    pub name: String,
}

impl Filter {
    /// In the mode in which the tool `name` can be seen, unless the key fixes one.
    pub(super) fn caller(&self, admin: &Admin, own: Arc<Credential>) -> Result<Caller, Status> {
        let mode = if self.name == "run_code" { "code" } else { "" };
        let mut map = HeaderMap::new();
        for (name, text) in [
            (headers::WORKSPACE, self.workspace.trim()),
            (headers::CHAT, &self.chat),
            (headers::MODEL, &self.model),
            (headers::MODE, mode),
        ] {
            let value = HeaderValue::from_bytes(text.as_bytes());
            let value = value
                .map_err(|_| Status::invalid_argument(format!("{name} has a control character")))?;
            map.extend((!text.is_empty()).then(|| (http::HeaderName::from_static(name), value)));
        }
        viewer(admin, own, (&self.key, &[]), &map)
    }

    fn matcher(&self) -> impl Fn(&[&str]) -> bool + use<> {
        let words = Vec::from_iter(self.q.split_whitespace().map(str::to_lowercase));
        move |texts| {
            words.iter().all(|word| texts.iter().any(|it| it.to_lowercase().contains(word)))
        }
    }
}

/// A name in one workspace.
#[derive(Default, Serialize)]
struct Row {
    name: String,
    workspace: String,
    summary: String,
    pinned: bool,
    /// How many providers' bundles have it, by their state.
    offers: BTreeMap<&'static str, usize>,
    providers: BTreeSet<String>,
    totals: Totals,
    /// In a row for every workspace: those that have a row of their own.
    #[serde(skip)]
    except: Vec<String>,
}

pub(super) async fn list(
    State(admin): State<Arc<Admin>>,
    Extension(own): Extension<Arc<Credential>>,
    Query(filter): Query<Filter>,
) -> Answer {
    let is_narrowed = !filter.key.is_empty() || !filter.workspace.trim().is_empty();
    let caller = is_narrowed.then(|| filter.caller(&admin, own)).transpose().map_err(failure)?;
    let workspace = caller.as_ref().map(|it| it.workspace.to_string());
    let providers = admin.all_providers().await;
    let snapshot = admin.registry.snapshot();
    let choosing = admin::off_thread(move || {
        let rows = rows(&snapshot, &providers, caller.as_ref(), &filter);
        (rows.len(), Vec::from_iter(rows.into_iter().skip(filter.skip).take(MAX_ROWS)))
    });
    let (matched, mut rows) = choosing.await.map_err(failure)?;
    let names = BTreeSet::from_iter(rows.iter().map(|it| it.name.clone()));
    let usage = admin.gather::<Vec<ToolUsage>>(admin::Query::Usage(names.into_iter().collect()));
    let usage = usage.await.map_err(failure)?;
    for used in usage
        .all
        .iter()
        .flatten()
        .filter(|it| workspace.as_ref().is_none_or(|own| *own == it.workspace))
    {
        let is_shared = |it: &Row| it.workspace == "*" && !it.except.contains(&used.workspace);
        let row = rows
            .iter_mut()
            .find(|it| it.name == used.tool && (it.workspace == used.workspace || is_shared(it)));
        row.into_iter().for_each(|it| it.totals.add(&used.totals));
    }
    let policy = admin.authority.policy();
    let keys = policy.key_names();
    reply(Ok(
        json!({"missing": usage.missing, "tools": rows, "matched": matched, "page": MAX_ROWS, "keys": keys}),
    ))
}

fn rows(
    snapshot: &Snapshot,
    providers: &[AttachedProvider],
    caller: Option<&Caller>,
    filter: &Filter,
) -> Vec<Row> {
    let mut all = BTreeMap::<(&str, String), Row>::new();
    let built_in = BTreeMap::from_iter(snapshot.built_in().map(|it| (it.name.as_str(), it)));
    for (scope, name, _) in snapshot.backends() {
        all.entry((name.as_str(), scope.map_or("*".into(), Scope::to_string)))
            .or_default()
            .pinned = true;
    }
    for provider in providers {
        for bundle in &provider.bundles {
            let state = bundle.status.as_ref().map_or(BundleState::Pending, |it| it.state());
            for name in &bundle.tools {
                let row = all.entry((name, provider.workspace.clone())).or_default();
                row.pinned |= built_in.contains_key(name.as_str());
                *row.offers.entry(state.word()).or_default() += 1;
                row.providers.insert(provider.provider.clone());
            }
        }
    }
    let caller = caller.map(Caller::in_direct_mode);
    all.retain(|(name, workspace), _| {
        caller.as_ref().is_none_or(|it| {
            ["*", it.workspace.as_str()].contains(&&**workspace)
                && (filter.key.is_empty() || snapshot.find(it, name).is_some())
        })
    });
    let (matches, mut rows) = (filter.matcher(), Vec::<Row>::new());
    for ((name, workspace), row) in all {
        // The row for every workspace sorts first.
        if let Some(shared) = rows
            .iter_mut()
            .rev()
            .take_while(|it| it.name == name)
            .last()
            .filter(|it| it.workspace == "*")
        {
            shared.except.push(workspace.clone());
        }
        let scope = workspace.parse().unwrap_or(Scope::Everyone);
        let pin =
            || snapshot.pins.get(&scope, name).map(Arc::as_ref).or(built_in.get(name).copied());
        let description = snapshot
            .served_definition(&scope, name)
            .or_else(pin)
            .map_or("", |it| &it.tool.description);
        if matches(&[name, description])
            && (filter.provider.is_empty() || row.providers.contains(&filter.provider))
        {
            let summary =
                crate::common::text::abridge(first_sentence(description), MAX_SUMMARY).into();
            rows.push(Row { name: name.into(), workspace, summary, ..row });
        }
    }
    // A built-in tool needs no row for everyone while a workspace's own row stands for it.
    rows.retain(|it| !it.offers.is_empty() || it.except.is_empty());
    // What is named for the words comes before what only mentions them.
    rows.sort_by_cached_key(|it| !matches(&[&it.name]));
    rows
}

pub(super) async fn extras(
    State(admin): State<Arc<Admin>>,
    Extension(own): Extension<Arc<Credential>>,
    Query(filter): Query<Filter>,
) -> Answer {
    let caller = filter.caller(&admin, own).map_err(failure)?;
    reply_off_thread(move || {
        let (snapshot, matches, mut items) = (admin.registry.snapshot(), filter.matcher(), Vec::new());
        for (kind, word) in [(ItemKind::Prompt, "prompt"), (ItemKind::ResourceTemplate, "template"), (ItemKind::Resource, "resource")] {
            let first = snapshot.extras.page(&caller, kind, "");
            let pages = std::iter::successors(first, |it| snapshot.extras.page(&caller, kind, it.next_cursor.as_ref()?));
            let found = pages.take(MAX_PAGES).flat_map(|it| it.items).filter(|it| matches(&[it.get()]) && (filter.name.is_empty() || key_of(it) == filter.name));
            items.extend(found.map(|it| (word, it)));
        }
        let shown = Value::from_iter(items.iter().skip(filter.skip).take(MAX_ROWS).map(|(kind, it)| json!({"kind": kind, "item": plain(it)})));
        json!({
            "items": shown, "matched": items.len(), "page": MAX_ROWS, "workspace": caller.workspace.as_str(),
            "keys": admin.authority.policy().key_names(),
        })
    })
    .await
}

/// A prompt's name, or a resource's URI or template.
fn key_of(item: &serde_json::value::RawValue) -> String {
    let item: Value = serde_json::from_str(item.get()).unwrap_or_default();
    ["uri", "uriTemplate", "name"]
        .iter()
        .find_map(|it| item[it].as_str())
        .unwrap_or_default()
        .into()
}

fn first_sentence(text: &str) -> &str {
    let line = text.lines().next().unwrap_or_default();
    line.split_inclusive(". ").next().unwrap_or_default().trim_end()
}

/// Only what the page shows, and of the types that it expects: a provider can send any.
fn plain(item: &serde_json::value::RawValue) -> Value {
    let item: Value = serde_json::from_str(item.get()).unwrap_or_default();
    let texts = |of: &Value| {
        let names = ["name", "description", "uri", "uriTemplate", "mimeType"].into_iter();
        Value::from_iter(names.filter_map(|it| Some((it, of[it].as_str()?))))
    };
    let arguments = item["arguments"].as_array().into_iter().flatten().map(|it| {
        let mut argument = texts(it);
        argument["required"] = (it["required"] == true).into();
        argument
    });
    let mut plain = texts(&item);
    plain["arguments"] = arguments.collect();
    plain
}
