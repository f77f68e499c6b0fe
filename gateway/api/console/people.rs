//! The console's routes that are not for admins alone: signing in, and deciding requests.

use std::{sync::Arc, time::Duration};

use axum::{
    Extension, Router,
    body::{Body, to_bytes},
    extract::{Query, State},
    response::Response,
    routing::{get, post},
};
use http::StatusCode;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::time::timeout;
use tonic::{Code, Status};

use super::{HttpError, served};
use crate::{
    gateway::{
        api::admin::Admin,
        auth::{Credential, Login},
        config::Role,
        db::with_timeout,
    },
    proto::v1::{Approval, ListApprovalsRequest},
};

const MAX_BODY_BYTES: usize = 64 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

type Answer = Result<Response, HttpError>;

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

async fn read<T: DeserializeOwned>(body: Body) -> Result<T, HttpError> {
    let bytes =
        timeout(BODY_TIMEOUT, to_bytes(body, MAX_BODY_BYTES)).await.ok().and_then(Result::ok);
    let message = bytes.and_then(|it| serde_json::from_slice(&it).ok());
    message.ok_or((
        StatusCode::BAD_REQUEST,
        "the body is too large, or is not what the console sends".into(),
    ))
}

fn reply(outcome: Result<impl Serialize, Status>) -> Answer {
    // Never 401 or 403, from which the page takes it that its own credential is refused.
    let status = |code| match code {
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::Unavailable | Code::Internal => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::CONFLICT,
    };
    let body = outcome.map_err(|why| (status(why.code()), why.message().into()))?;
    Ok(served("application/json", json!(body).to_string()))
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
