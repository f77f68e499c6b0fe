//! Finds the credential and the caller of a gRPC request that has been authenticated.

use std::sync::Arc;

use tonic::Status;

use super::{Caller, Credential, error::BadHeader};

pub(in crate::gateway) fn credential_of<T>(
    request: &tonic::Request<T>,
) -> Result<Arc<Credential>, Status> {
    let credential = request.extensions().get::<Arc<Credential>>().cloned();
    let credential =
        credential.ok_or_else(|| Status::internal("the request was not authenticated"))?;
    // Authentication saw only the headers, and the body may have taken minutes.
    if credential.is_invalidated() { Err(invalid_credential()) } else { Ok(credential) }
}

pub(in crate::gateway) fn caller_of<T>(request: &tonic::Request<T>) -> Result<Caller, Status> {
    Ok(Caller::new(credential_of(request)?, request.metadata().as_ref())?)
}

impl From<BadHeader> for Status {
    fn from(error: BadHeader) -> Self {
        Self::invalid_argument(error.to_string())
    }
}

/// How a stream ends when its credential does.
pub(in crate::gateway) fn invalid_credential() -> Status {
    Status::unauthenticated(
        "the credential has expired, its key was removed or changed, or the gateway now needs one",
    )
}
