//! The first page: what is wrong now, and the whole cluster's last hour.

use std::{sync::Arc, time::Duration};

use crate::proto::v1::ListApprovalsRequest;
use axum::{Extension, extract::State};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{
    json::{Answer, failure, reply_off_thread},
    problems::{self, Evidence},
};
use crate::gateway::{
    api::admin::{Admin, NodeStatus, Query, now},
    auth::Credential,
    metrics::Minute,
};

/// The page must go on while the database hangs.
const DATABASE_TIMEOUT: Duration = Duration::from_millis(800);

pub(super) async fn show(
    State(admin): State<Arc<Admin>>,
    Extension(own): Extension<Arc<Credential>>,
) -> Answer {
    let request = ListApprovalsRequest { without_arguments: true, ..Default::default() };
    let approvals = timeout(DATABASE_TIMEOUT, admin.approvals.list(&own, &request)).await;
    let approvals = approvals
        .ok()
        .and_then(Result::ok)
        .map(|it| (it.approvals.len(), !it.next_page_token.is_empty()));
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
        let evidence = Evidence { admin: &admin, nodes: &nodes, providers: &providers, periods: &periods, minutes: &minutes, approvals, now };
        let figures = |it: &Minute| json!({"calls": it.calls, "failed": it.failed(), "latency": ([50, 95, 99].map(|percent| it.percentile(percent)))});
        json!({
            "missing": nodes.missing,
            "problems": problems::find(&evidence),
            "since": first * Minute::MICROS,
            "started": nodes.all.iter().map(|it| it.started).max(),
            "gone": admin.gone_nodes(),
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
