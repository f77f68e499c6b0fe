//! Why a request that uses the database fails, and how that is put on the wire.

use std::{fmt, time::Duration};

use tonic::{Code, Response, Status, metadata::MetadataValue};
use tracing::warn;

use crate::proto::{codes, headers};

const TIMEOUT: Duration = Duration::from_secs(20);
pub(in crate::gateway) const SHORT_TIMEOUT: Duration = Duration::from_secs(5);
const COMMIT_TIMEOUT: Duration = Duration::from_mins(2);

#[derive(Debug)]
pub(in crate::gateway) enum RequestError {
    /// With the code that a tool gives for it, and a message for the model.
    Refused(Code, &'static str, String),
    /// For a request that no tool makes.
    Status(Status),
    Store(sqlx::Error),
}

impl RequestError {
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::Refused(Code::InvalidArgument, codes::INVALID_ARGS, message.into())
    }

    pub fn not_found(code: &'static str, message: impl Into<String>) -> Self {
        Self::Refused(Code::NotFound, code, message.into())
    }

    pub fn refused(code: &'static str, message: impl Into<String>) -> Self {
        Self::Refused(Code::FailedPrecondition, code, message.into())
    }

    pub fn if_longer(field: &str, text: &str, most: usize) -> Result<(), Self> {
        match text.len() > most {
            true => Err(Self::invalid(format!(
                "{field} has {} bytes, and the limit is {most}.",
                text.len()
            ))),
            false => Ok(()),
        }
    }
}

impl From<sqlx::Error> for RequestError {
    fn from(error: sqlx::Error) -> Self {
        Self::Store(error)
    }
}

impl From<Status> for RequestError {
    fn from(status: Status) -> Self {
        Self::Status(status)
    }
}

impl fmt::Display for RequestError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(_, _, message) => f.write_str(message),
            Self::Status(status) => f.write_str(status.message()),
            Self::Store(error) => error.fmt(f),
        }
    }
}

impl From<RequestError> for Status {
    fn from(error: RequestError) -> Self {
        match error {
            RequestError::Refused(kind, code, message) => {
                let mut status = Self::new(kind, message);
                status.metadata_mut().insert(headers::CODE, MetadataValue::from_static(code));
                status
            }
            RequestError::Status(status) => status,
            RequestError::Store(error) => {
                warn!("the database failed: {error}");
                Self::unavailable("the database failed; the gateway's log says why")
            }
        }
    }
}

/// Bounds the wait for a database that hangs.
pub(in crate::gateway) async fn with_timeout<T>(
    work: impl Future<Output = Result<T, RequestError>>,
) -> Result<Response<T>, Status> {
    let late = |_| Status::unavailable(format!("the database did not answer within {TIMEOUT:?}"));
    Ok(Response::new(tokio::time::timeout(TIMEOUT, work).await.map_err(late)??))
}

/// For polls, and for what a call waits on.
pub(in crate::gateway) async fn with_short_timeout<T, E: From<sqlx::Error>>(
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    tokio::time::timeout(SHORT_TIMEOUT, work).await.map_err(|_| sqlx::Error::PoolTimedOut)?
}

/// The commit has a longer time of its own.
pub(in crate::gateway) async fn commit_with_timeout<T>(
    work: impl Future<Output = Result<(super::Transaction, T), RequestError>>,
) -> Result<T, Status> {
    let (write, outcome) = with_timeout(work).await?.into_inner();
    commit(write).await.map(|()| outcome)
}

/// One that is given up may still land, with no audit line.
pub(in crate::gateway) async fn commit(write: super::Transaction) -> Result<(), Status> {
    let late = |_| Status::unavailable("the database did not say whether it has saved the change");
    let committed = tokio::time::timeout(COMMIT_TIMEOUT, write.commit()).await.map_err(late)?;
    Ok(committed.map_err(RequestError::from)?)
}
