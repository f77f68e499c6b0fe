//! Why a request has no result.

use std::{error::Error, fmt, io, iter::successors};

use http::StatusCode;
use serde_json::value::RawValue;

use super::{MAX_MESSAGE_BYTES, bearer::Challenge};
use crate::common::text::{abridge, with_causes};

/// A JSON-RPC error.
#[derive(Debug, Clone)]
pub(crate) struct RpcError {
    pub code: i64,
    pub message: String,
    pub data: Option<Box<RawValue>>,
}

impl RpcError {
    pub(crate) const HEADER_MISMATCH: i64 = -32020;
    pub(crate) const MISSING_CAPABILITY: i64 = -32021;
    pub(crate) const UNSUPPORTED_VERSION: i64 = -32022;
    pub(crate) const URL_ELICITATION_REQUIRED: i64 = -32042;
    pub(crate) const RESOURCE_NOT_FOUND: i64 = -32002;
    pub(crate) const INVALID_PARAMS: i64 = -32602;
    pub(crate) const METHOD_NOT_FOUND: i64 = -32601;
    pub(crate) const INTERNAL: i64 = -32603;
}

impl fmt::Display for RpcError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (JSON-RPC error {})", self.message, self.code)?;
        self.data.iter().try_for_each(|data| write!(f, " {}", abridge(data.get(), 4096)))
    }
}

/// Our own words here never hold the URL or a header, since those may hold a key.
#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum RequestError {
    #[error("it answered: {0}")]
    Rpc(RpcError),
    /// An HTTP status outside 2xx, and the JSON-RPC error in its body.
    #[error("it answered HTTP {status}{detail}")]
    Status {
        status: StatusCode,
        detail: String,
        error: Option<RpcError>,
        challenge: Option<Box<Challenge>>,
    },
    /// A result in the body of such a status: the request ran.
    #[error("it answered with a result and an HTTP error")]
    Answered(Box<RawValue>),
    /// The request never left. `is_refused`: nothing listens at the address.
    #[error("{why}")]
    Unsent { why: String, is_refused: bool },
    /// The request may have arrived.
    #[error("{0}")]
    Lost(String),
    #[error("its answer cannot be read: {0}")]
    Malformed(String),
    #[error("its answer has over {MAX_MESSAGE_BYTES} bytes")]
    TooLarge,
}

pub(super) const CLOSED: &str = "its connection closed";

impl RequestError {
    pub(super) fn unsent(why: impl fmt::Display) -> Self {
        Self::Unsent { why: why.to_string(), is_refused: false }
    }

    /// The server's own JSON-RPC error, whatever HTTP status came with it.
    pub(crate) fn rpc_error(&self) -> Option<&RpcError> {
        match self {
            Self::Rpc(error) | Self::Status { error: Some(error), .. } => Some(error),
            _ => None,
        }
    }

    pub(crate) fn has_code(&self, code: i64) -> bool {
        self.rpc_error().is_some_and(|it| it.code == code)
    }

    pub(crate) fn status(&self) -> Option<u16> {
        let Self::Status { status, .. } = self else { return None };
        Some(status.as_u16())
    }

    pub(crate) fn challenge(&self) -> Option<&Challenge> {
        let Self::Status { challenge, .. } = self else { return None };
        challenge.as_deref()
    }

    pub(crate) fn is_refused(&self) -> bool {
        matches!(self, Self::Unsent { is_refused: true, .. })
    }
}

impl From<reqwest::Error> for RequestError {
    fn from(error: reqwest::Error) -> Self {
        // Its own text has the URL.
        let why = error.source().map_or("its request failed".into(), with_causes);
        if !error.is_connect() {
            return Self::Lost(why);
        }
        let is_refused = successors(error.source(), |&it| it.source())
            .filter_map(|it| it.downcast_ref::<io::Error>())
            .any(|it| it.kind() == io::ErrorKind::ConnectionRefused);
        Self::Unsent { why, is_refused }
    }
}
