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
    // Never 401 or 403, from which the page takes it that its own credential is refused.
    let status = |code| match code {
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::Unavailable | Code::Internal => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::CONFLICT,
    };
    let body = outcome.map_err(|why| (status(why.code()), why.message().into()))?;
    Ok(served("application/json", json!(body).to_string()))
}
