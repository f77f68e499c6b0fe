//! All that the console shows, gathered from every node that answers.

use std::{collections::BTreeMap, sync::Arc};

use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    gateway::{api::admin::Admin, auth::Caller},
    proto::v1::{AttachedProvider, BundleState},
};

/// A name in one workspace.
#[derive(Default, Serialize)]
struct Tool<'a> {
    name: String,
    workspace: String,
    pinned: bool,
    /// How many providers' bundles have it, by their state.
    offers: BTreeMap<&'a str, usize>,
}

/// With a `viewer`, the tools are those that it is listed.
pub(super) async fn of(admin: &Arc<Admin>, viewer: Option<Caller>) -> Value {
    let others = async {
        let Some(cluster) = &admin.cluster else { return Vec::new() };
        cluster.ask_all(|it| async move { it.activity().await }).await
    };
    let (providers, others) = tokio::join!(admin.all_providers(), others);
    let others = others.iter().flat_map(|json| serde_json::from_str::<Value>(json));
    let (nodes, etcd_problem) = admin.cluster.as_ref().map(|it| it.describe()).unzip();
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "node": admin.registry.node_id,
        "nodes": nodes.unwrap_or_default(),
        "trace_url": admin.settings.trace_url,
        "keys": admin.authority.policy().key_names(),
        "warnings": Value::from_iter(admin.unmatched.found.lock().iter().map(|it| format!("{} {}", it.fact, it.remedy))),
        "tools": tools(admin, &providers, viewer),
        "providers": Value::from_iter(providers.iter().map(provider)),
        "activity": Value::from_iter([admin.monitor.activity(&admin.registry.node_id, etcd_problem)].into_iter().chain(others)),
    })
}

fn tools(
    admin: &Admin,
    providers: &[AttachedProvider],
    viewer: Option<Caller>,
) -> Vec<Tool<'static>> {
    let (snapshot, mut all) = (admin.registry.snapshot(), BTreeMap::<_, Tool<'_>>::new());
    let mut built_in = Vec::new();
    for (scope, name, _) in snapshot.backends() {
        built_in.extend(scope.is_none().then(|| name.to_string()));
        all.entry((name.to_string(), scope.map_or("*".into(), ToString::to_string)))
            .or_default()
            .pinned = true;
    }
    for (provider, bundle) in
        providers.iter().flat_map(|it| it.bundles.iter().map(move |bundle| (it, bundle)))
    {
        let state = bundle.status.as_ref().map_or(BundleState::Pending, |it| it.state());
        for name in &bundle.tools {
            let tool = all.entry((name.clone(), provider.workspace.clone())).or_default();
            tool.pinned |= built_in.contains(name);
            *tool.offers.entry(state.word()).or_default() += 1;
        }
    }
    let all = all.into_iter().map(|((name, workspace), tool)| Tool { name, workspace, ..tool });
    let is_seen = |tool: &Tool<'_>| {
        viewer.as_ref().is_none_or(|it| {
            ["*", it.workspace.as_str()].contains(&&*tool.workspace)
                && snapshot.find(it, &tool.name).is_some()
        })
    };
    let mut all = Vec::from_iter(all.filter(is_seen));
    // A built-in pinned tool needs no row for everyone while a workspace's own row stands for it.
    let served_somewhere = Vec::from_iter(
        all.iter()
            .filter(|it| built_in.contains(&it.name) && !it.offers.is_empty())
            .map(|it| it.name.clone()),
    );
    all.retain(|it| !it.offers.is_empty() || !served_somewhere.contains(&it.name));
    all
}

fn provider(provider: &AttachedProvider) -> Value {
    let bundles = provider.bundles.iter().filter_map(|bundle| {
        let status = bundle.status.as_ref()?;
        Some(json!({
            "name": status.bundle,
            "state": status.state().word(),
            "reason": status.reason.as_ref().map(ToString::to_string),
            "folder": bundle.folder.as_ref().map(ToString::to_string),
        }))
    });
    json!({
        "name": provider.provider,
        "instance": provider.instance_id,
        "workspace": provider.workspace,
        "node": provider.node_id,
        "since": provider.attach_time.map(|it| it.to_string()),
        "running": provider.running_calls,
        "queued": provider.queued_calls,
        "draining": provider.draining,
        "problem": provider.problem.as_ref().map(|it| &it.text),
        "bundles": Value::from_iter(bundles),
    })
}
