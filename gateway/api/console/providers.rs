//! The page of providers and nodes.

use std::sync::Arc;

use axum::extract::{Query, State};
use serde::Deserialize;
use serde_json::{Value, json};

use super::json::{Answer, failure, reply_off_thread};
use crate::{
    gateway::api::admin::{self, Admin, NodeStatus},
    proto::v1::{AttachedProvider, BundleState},
};

const MAX_ROWS: usize = 100;
const NAMED_TOOLS: usize = 8;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Filter {
    q: String,
}

pub(super) async fn list(
    State(admin): State<Arc<Admin>>,
    Query(Filter { q }): Query<Filter>,
) -> Answer {
    let (mut providers, nodes) =
        tokio::join!(admin.all_providers(), admin.gather::<NodeStatus>(admin::Query::Status));
    let nodes = nodes.map_err(failure)?;
    reply_off_thread(move || {
        let links = admin.cluster.as_ref().map(|it| it.describe().0).unwrap_or_default();
        let described = Value::from_iter(nodes.all.iter().map(|node| {
            json!({
                "id": node.id, "address": node.address, "version": node.version, "running": node.running,
                "providers": providers.iter().filter(|it| it.node_id == node.id).count(),
                "etcd_problem": node.etcd_problem, "is_audit_down": node.is_audit_down, "events": node.events,
            })
        }));
        let text = q.trim().to_lowercase();
        providers.retain(|it| it.provider.to_lowercase().contains(&text) || it.instance_id.contains(&text));
        providers.sort_by_cached_key(|it| (is_well(it), it.provider.clone()));
        json!({
            "missing": nodes.missing, "gone": admin.gone_nodes(), "of_other_release": nodes.of_other_release, "nodes": described, "links": links, "matched": providers.len(),
            "providers": Value::from_iter(providers.iter().take(MAX_ROWS).map(to_json)),
        })
    })
    .await
}

fn is_well(provider: &AttachedProvider) -> bool {
    let mut statuses = provider.bundles.iter().flat_map(|it| &it.status);
    provider.problem.is_none() && statuses.all(|it| it.state() == BundleState::Active)
}

fn to_json(provider: &AttachedProvider) -> Value {
    let bundles = provider.bundles.iter().filter_map(|bundle| {
        let status = bundle.status.as_ref()?;
        Some(json!({
            "name": status.bundle,
            "state": status.state().word(),
            "reason": status.reason.as_ref().map(ToString::to_string),
            "folder": bundle.folder.as_ref().map(ToString::to_string),
            "tools": bundle.tools[..bundle.tools.len().min(NAMED_TOOLS)],
            "count": bundle.tools.len(),
        }))
    });
    json!({
        "name": provider.provider,
        "instance": provider.instance_id,
        "version": provider.version,
        "workspace": provider.workspace,
        "node": provider.node_address,
        "since": provider.attach_time.map(|it| it.to_string()),
        "running": provider.running_calls,
        "queued": provider.queued_calls,
        "draining": provider.draining,
        "problem": provider.problem.as_ref().map(|it| &it.text),
        "bundles": Value::from_iter(bundles),
    })
}
