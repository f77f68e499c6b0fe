//! Reads and writes the JSON of the pages' requests.

use std::time::Duration;

use axum::{
    body::{Body, to_bytes},
    response::Response,
};
use http::StatusCode;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;
use tokio::time::timeout;
use tonic::{Code, Status};

use super::{HttpError, served};
use crate::gateway::api::admin::off_thread;

const MAX_BODY_BYTES: usize = 64 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) type Answer = Result<Response, HttpError>;

pub(super) async fn read<T: DeserializeOwned>(body: Body) -> Result<T, HttpError> {
    let bytes =
        timeout(BODY_TIMEOUT, to_bytes(body, MAX_BODY_BYTES)).await.ok().and_then(Result::ok);
    let message = bytes.and_then(|it| serde_json::from_slice(&it).ok());
    message.ok_or((
        StatusCode::BAD_REQUEST,
        "the body is too large, or is not what the console sends".into(),
    ))
}

pub(super) fn reply(outcome: Result<impl Serialize, Status>) -> Answer {
    Ok(served("application/json", json!(outcome.map_err(failure)?).to_string()))
}

/// Never 401 or 403, from which the page takes it that its own credential is refused.
pub(super) fn failure(why: Status) -> HttpError {
    let status = match why.code() {
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::Unavailable | Code::Internal => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::CONFLICT,
    };
    (status, why.message().into())
}

/// For work that grows with the catalog, which is too much for a thread that serves calls.
pub(super) async fn reply_off_thread<T: Serialize>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Answer {
    off_thread(|| reply(Ok(work()))).await.map_err(failure)?
}
