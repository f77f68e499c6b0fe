//! The gRPC services, and where each is mounted.

mod admin;
mod families;
pub(super) mod framing;
mod health;
mod tokens;
mod tools;

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    Router,
    body::to_bytes,
    extract::{Request, State},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
};
pub(super) use families::borrower_of;
pub(super) use health::Health;
use tokio::time::timeout;
use tonic::{Status, server::NamedService};
pub(super) use tools::{NoRoom, ToolDoor, read_within_budget};
use tower::Service;

use super::{
    Node,
    access::{BadHeader, Caller, Credential},
};
use crate::proto::v1::{
    DESCRIPTORS, admin_service_server::AdminServiceServer,
    token_service_server::TokenServiceServer, tool_service_server::ToolServiceServer,
};

/// The most bytes of a request that holds globs, and of one that holds only a name.
const SMALL: usize = 64 << 10;
const TINY: usize = 1 << 10;

pub(super) fn caller_routes(node: &Arc<Node>, door: Arc<ToolDoor>, health: &Health) -> Router {
    let tools = ToolServiceServer::from_arc(door)
        .max_decoding_message_size(node.settings.limits.message_bytes);
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let at_most = |bytes| from_fn_with_state((bytes, node.settings.limits.stall_limit), read_small);
    let valid = "the descriptors were compiled with the program";
    mount(tools)
        .layer(from_fn_with_state(node.clone(), tools::read_within_budget))
        .merge(
            mount(AdminServiceServer::new(admin::AdminDoor { node: node.clone() }))
                .layer(at_most(SMALL)),
        )
        .merge(
            mount(TokenServiceServer::new(tokens::TokenDoor { node: node.clone() }))
                .layer(at_most(SMALL)),
        )
        .merge(families::routes(node))
        .merge(mount(health.service()).layer(at_most(TINY)))
        .merge(mount(reflection().build_v1().expect(valid).max_decoding_message_size(TINY)))
        .merge(mount(reflection().build_v1alpha().expect(valid).max_decoding_message_size(TINY)))
}

/// Whether this is for a gRPC method, and yet is not gRPC. A web page may send `text/plain` anywhere.
pub(super) fn has_wrong_type(request: &Request) -> bool {
    let is_grpc = |value: &http::HeaderValue| {
        let essence =
            value.as_bytes().split(|&it| it == b';').next().unwrap_or_default().trim_ascii();
        ["application/grpc", "application/grpc+proto"]
            .iter()
            .any(|it| essence.eq_ignore_ascii_case(it.as_bytes()))
    };
    let path = request.uri().path();
    (path.starts_with("/toolgate.") || path.starts_with("/grpc."))
        && !request.headers().get(http::header::CONTENT_TYPE).is_some_and(is_grpc)
}

pub(super) fn credential_of<T>(request: &tonic::Request<T>) -> Result<Arc<Credential>, Status> {
    let credential = request.extensions().get::<Arc<Credential>>().cloned();
    still_good(credential.ok_or_else(|| Status::internal("the request did not pass the gate"))?)
}

/// The gate saw only the headers, and the body may have taken minutes.
fn still_good(credential: Arc<Credential>) -> Result<Arc<Credential>, Status> {
    if credential.has_lapsed() { Err(lapse()) } else { Ok(credential) }
}

pub(super) fn caller_of<T>(request: &tonic::Request<T>) -> Result<Caller, Status> {
    Ok(Caller::new(credential_of(request)?, request.metadata().as_ref())?)
}

impl From<BadHeader> for Status {
    fn from(error: BadHeader) -> Self {
        Self::invalid_argument(error.to_string())
    }
}

/// How a stream ends when its credential does.
pub(super) fn lapse() -> Status {
    Status::unauthenticated(
        "the credential has expired, its key was removed or changed, or the gateway now needs one",
    )
}

/// Without this, tonic would hold 4 MiB of an unfinished message for as long as its sender likes.
async fn read_small(
    State((most, patience)): State<(usize, Duration)>,
    request: Request,
    next: Next,
) -> Response {
    let (parts, body) = request.into_parts();
    match timeout(patience, to_bytes(body, most)).await {
        Ok(Ok(message)) => next.run(Request::from_parts(parts, message.into())).await,
        _ => Status::out_of_range(format!("the request is over {most} bytes, or stalled"))
            .into_http(),
    }
}

fn mount<S>(service: S) -> Router
where
    S: Service<Request, Error = Infallible, Response: IntoResponse, Future: Send + 'static>,
    S: NamedService + Clone + Send + Sync + 'static,
{
    Router::new().route_service(&format!("/{}/{{method}}", S::NAME), service)
}
