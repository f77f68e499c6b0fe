//! The first page: what is wrong now, and the whole cluster's last hour.

use std::sync::Arc;

use axum::extract::State;
use serde_json::{Value, json};

use super::{
    json::{Answer, failure, reply_off_thread},
    problems::{self, Evidence},
};
use crate::gateway::{
    api::admin::{Admin, NodeStatus, Query, now},
    metrics::Minute,
};

pub(super) async fn show(State(admin): State<Arc<Admin>>) -> Answer {
    let (providers, nodes) =
        tokio::join!(admin.all_providers(), admin.gather::<NodeStatus>(Query::Status));
    let (nodes, now) = (nodes.map_err(failure)?, now());
    let since = now.saturating_sub(Minute::KEPT * Minute::MICROS);
    let periods = admin.periods(&nodes.all, since, None).await.map_err(failure)?.all;
    reply_off_thread(move || {
        let first = (now / Minute::MICROS + 1).saturating_sub(Minute::KEPT);
        let mut minutes = vec![Minute::default(); Minute::KEPT as usize];
        let mut hour = Minute::default();
        for own in nodes.all.iter().flat_map(|it| &it.minutes).filter(|it| it.number >= first) {
            // A node's clock may be ahead.
            minutes[(own.number - first).min(Minute::KEPT - 1) as usize].add(own);
            hour.add(own);
        }
        let evidence = Evidence { admin: &admin, nodes: &nodes, providers: &providers, periods: &periods, minutes: &minutes, now };
        let figures = |it: &Minute| json!({"calls": it.calls, "failed": it.failed(), "latency": ([50, 95, 99].map(|percent| it.percentile(percent)))});
        json!({
            "missing": nodes.missing,
            "problems": problems::find(&evidence),
            "since": first * Minute::MICROS,
            "started": nodes.all.iter().map(|it| it.started).max(),
            "minutes": Value::from_iter(minutes.iter().map(figures)),
            "hour": figures(&hour),
            "codes": hour.failures,
            "nodes": nodes.all.len(),
            "providers": providers.len(),
            "running": nodes.all.iter().map(|it| it.running).sum::<usize>(),
        })
    })
    .await
}
