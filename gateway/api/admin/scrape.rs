//! `/metrics`: the counts so far, and what is read off the node at that moment.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use axum::{extract::State, response::IntoResponse};
use http::{
    HeaderMap,
    header::{ACCEPT, CONTENT_TYPE},
};
use prometheus::{IntCounter, IntGaugeVec, Opts, Registry, TEXT_FORMAT, TextEncoder};
use tokio::runtime::Handle;

use crate::{
    gateway::{
        api::admin::Admin,
        metrics::{Metrics, OPEN_METRICS, register},
    },
    proto::v1::BundleState,
};

pub(in crate::gateway) async fn scrape(
    State(admin): State<Arc<Admin>>,
    headers: HeaderMap,
) -> impl IntoResponse {
    let accepted = headers.get(ACCEPT).and_then(|it| it.to_str().ok()).unwrap_or_default();
    let takes_exemplars = accepted.contains("application/openmetrics-text");
    // With thousands of tools this is too much work for a thread that serves calls.
    let text = tokio::task::spawn_blocking(move || {
        let metrics = admin.monitor.metrics();
        let all = [metrics.registry.gather(), read(&admin, metrics).gather()].concat();
        let text = TextEncoder::new().encode_to_string(&all).unwrap_or_default();
        if takes_exemplars { metrics.with_exemplars(&text) } else { text }
    });
    (
        [(CONTENT_TYPE, if takes_exemplars { OPEN_METRICS } else { TEXT_FORMAT })],
        text.await.unwrap_or_default(),
    )
}

fn read(admin: &Admin, metrics: &Metrics) -> Registry {
    let registry = Registry::new();
    let gauges =
        |name, help, labels| register(&registry, IntGaugeVec::new(Opts::new(name, help), labels));
    let gauge = |name, help, value: usize| {
        gauges(name, help, &[]).with_label_values(&[""; 0]).set(value as i64)
    };
    let counter =
        |name, help, value| register(&registry, IntCounter::new(name, help)).inc_by(value);

    let providers = admin.registry.own_providers();
    gauge("toolgate_providers", "Providers that are attached to this node.", providers.len());
    let queued = gauges(
        "toolgate_queued_calls",
        "Calls that wait for a provider to take them.",
        &["provider"],
    );
    let running = gauges("toolgate_running_calls", "Calls that a provider has.", &["provider"]);
    let bundles = gauges("toolgate_bundles", "This node's providers' bundles.", &["state"]);
    for provider in &providers {
        let label = [metrics.provider_label(&provider.provider)];
        queued.with_label_values(&label).add(provider.queued_calls.into());
        running.with_label_values(&label).add(provider.running_calls.into());
    }
    for state in
        [BundleState::Active, BundleState::Standby, BundleState::Rejected, BundleState::Pending]
    {
        let statuses = providers.iter().flat_map(|it| &it.bundles).flat_map(|it| &it.status);
        bundles
            .with_label_values(&[state.word()])
            .set(statuses.filter(|it| it.state() == state).count() as i64);
    }
    gauge("toolgate_held_calls", "Calls that wait for an approval.", admin.approvals.held_calls());
    let tasks = Handle::current().metrics().num_alive_tasks();
    gauge("toolgate_tasks", "Asynchronous tasks that are alive in this process.", tasks);
    gauge(
        "toolgate_bytes_in_flight",
        "Requests and results that this node holds.",
        admin.budget.used(),
    );
    gauge(
        "toolgate_bytes_in_flight_limit",
        "limits.bytes_in_flight.",
        admin.settings.limits.bytes_in_flight,
    );
    counter(
        "toolgate_catalog_changes_total",
        "Changes of who serves what.",
        admin.registry.changes.load(Relaxed),
    );
    let has_backend = gauges(
        "toolgate_pinned_tool_up",
        "Whether a pinned tool has a backend.",
        &["tool", "workspace"],
    );
    for (scope, tool, backends) in admin.registry.snapshot().backends() {
        let workspace = scope.map_or("*".into(), ToString::to_string);
        has_backend.with_label_values(&[tool.as_str(), &workspace]).set((backends > 0).into());
    }
    let unrecorded = admin.chats.as_ref().map_or(0, |it| it.backlog.missed.load(Relaxed));
    counter(
        "toolgate_unrecorded_calls_total",
        "Calls that a chat's record has a gap for.",
        unrecorded,
    );
    let unaudited = admin.monitor.audit.as_ref().map_or(0, |it| it.missed());
    counter("toolgate_unaudited_calls_total", "Calls that the audit log lacks.", unaudited);
    if let Some(audit) = &admin.monitor.audit {
        gauge("toolgate_audit_up", "Whether the audit log can be written.", audit.is_up().into());
    }
    if let Some((nodes, etcd_problem)) = admin.cluster.as_ref().map(|it| it.describe()) {
        gauge(
            "toolgate_etcd_up",
            "Whether this node can use etcd.",
            etcd_problem.is_empty().into(),
        );
        let differing = nodes.iter().filter(|it| it.linked && !it.problem.is_empty()).count();
        gauge(
            "toolgate_differing_peers",
            "Linked nodes whose settings differ from this one's.",
            differing,
        );
        let peers =
            gauges("toolgate_peers", "The other nodes, by the state of our link.", &["state"]);
        for (state, linked) in [("linked", true), ("unlinked", false)] {
            peers
                .with_label_values(&[state])
                .set(nodes[1..].iter().filter(|it| it.linked == linked).count() as i64);
        }
    }
    registry
}
