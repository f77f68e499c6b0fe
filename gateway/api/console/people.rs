//! The console's routes that are not for admins alone: signing in, and deciding requests.

use std::sync::Arc;

use axum::{
    Extension, Router,
    body::Body,
    extract::{Query, State},
    routing::{get, post},
};
use serde_json::{Value, json};

use super::json::{Answer, read, reply};
use crate::{
    gateway::{
        api::admin::Admin,
        auth::{Credential, Login},
        config::Role,
        db::with_timeout,
    },
    proto::v1::{Approval, ListApprovalsRequest},
};

pub(super) fn routes(admin: &Arc<Admin>, login: &Arc<Login>) -> Router {
    let signing_in = Router::new()
        .route(
            "/login",
            get(async |State(it): State<Arc<Login>>| {
                reply(Ok(json!({"is_offered": it.is_offered()})))
            }),
        )
        .route(
            "/login/begin",
            post(async |State(it): State<Arc<Login>>, body| {
                reply(it.begin(read(body).await?).await)
            }),
        )
        .route(
            "/login/finish",
            post(async |State(it): State<Arc<Login>>, body| {
                reply(it.finish(read(body).await?).await)
            }),
        );
    let deciding = Router::new().route("/approvals", get(list).post(decide));
    signing_in.with_state(login.clone()).merge(deciding.with_state(admin.clone()))
}

fn to_json(it: &Approval) -> Value {
    json!({
        "id": it.id, "state": it.state().word(), "subject": it.subject, "name": it.display_name,
        "workspace": it.workspace, "chat": it.chat, "tool": it.tool, "arguments": it.arguments_json,
        "rules": it.rules, "decided_by": it.decided_by, "reason": it.reason,
        "requested": it.request_time.map(|it| it.to_string()), "expires": it.expire_time.map(|it| it.to_string()),
    })
}

async fn list(
    State(admin): State<Arc<Admin>>,
    Extension(own): Extension<Arc<Credential>>,
    Query(request): Query<ListApprovalsRequest>,
) -> Answer {
    let page =
        with_timeout(admin.approvals.list(&own, &request)).await.map(tonic::Response::into_inner);
    reply(page.map(|page| {
        json!({
            "approvals": Value::from_iter(page.approvals.iter().map(to_json)),
            "next": page.next_page_token,
            "you": Some(own.display_name()).filter(|it| !it.is_empty()).unwrap_or(own.subject()),
            "is_admin": own.acts_as(Role::Admin),
        })
    }))
}

async fn decide(
    State(admin): State<Arc<Admin>>,
    Extension(own): Extension<Arc<Credential>>,
    body: Body,
) -> Answer {
    reply(admin.approvals.decide(own, read(body).await?).await.map(|it| to_json(&it)))
}
