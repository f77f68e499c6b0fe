//! The pages of calls.

use std::sync::Arc;

use axum::{
    Extension,
    body::Body,
    extract::{Query, State},
};
use serde::Deserialize;
use serde_json::json;

use super::json::{Answer, failure, read, reply};
use crate::gateway::{api::admin::Admin, auth::Credential, metrics::CallFilter};

#[derive(Deserialize)]
pub(super) struct CallId {
    id: String,
}

pub(super) async fn list(
    State(admin): State<Arc<Admin>>,
    Query(filter): Query<CallFilter>,
) -> Answer {
    let running = CallFilter { running: true, ..filter.clone() };
    let (running, ended) =
        tokio::try_join!(admin.calls(running), admin.calls(filter)).map_err(failure)?;
    reply(Ok(
        json!({"missing": ended.missing, "gone": admin.gone_nodes(), "running": running, "ended": ended}),
    ))
}

pub(super) async fn trace(
    State(admin): State<Arc<Admin>>,
    Query(CallId { id }): Query<CallId>,
) -> Answer {
    let trace = admin.trace(&id).await.map_err(failure)?;
    let template = admin.settings.trace_url.as_ref().filter(|_| !trace.call.trace_id.is_empty());
    let link = template.map(|it| it.replace("{trace_id}", &trace.call.trace_id));
    let mut page = json!(trace);
    page["link"] = json!(link);
    reply(Ok(page))
}

pub(super) async fn cancel(
    State(admin): State<Arc<Admin>>,
    Extension(own): Extension<Arc<Credential>>,
    body: Body,
) -> Answer {
    reply(admin.cancel(&read::<CallId>(body).await?.id, &own).await)
}
