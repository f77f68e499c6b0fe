//! Why a secret or a token cannot be had.

use tonic::Status;

use crate::{gateway::db::RequestError, proto::v1::SecretState};

#[derive(Debug, thiserror::Error)]
pub(in crate::gateway) enum SecretError {
    /// Its subject can mend that.
    #[error("it is {}", .0.word())]
    Lacking(SecretState),
    /// No login would mend it.
    #[error("{0}")]
    Refused(String),
    /// It may pass.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Store(RequestError),
}

impl From<RequestError> for SecretError {
    fn from(error: RequestError) -> Self {
        Self::Store(error)
    }
}

impl From<sqlx::Error> for SecretError {
    fn from(error: sqlx::Error) -> Self {
        Self::Store(error.into())
    }
}

impl From<SecretError> for Status {
    fn from(error: SecretError) -> Self {
        match error {
            SecretError::Store(error) => error.into(),
            other => Self::failed_precondition(other.to_string()),
        }
    }
}
