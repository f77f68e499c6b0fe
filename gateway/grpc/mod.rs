//! The gRPC services, and where each is mounted.

mod admin;
mod health;
mod tokens;
mod tools;

use std::{convert::Infallible, sync::Arc};

use axum::{
    Router,
    body::Body,
    extract::Request,
    middleware::{from_fn_with_state, map_request},
    response::IntoResponse,
};
pub(super) use health::Health;
use tonic::{Status, server::NamedService};
use tower::Service;

use super::{
    Node,
    access::{BadHeader, Caller, Credential},
    attach::AttachDoor,
    call::Calls,
};
use crate::proto::{
    activity::Activity,
    v1::{
        DESCRIPTORS, admin_service_server::AdminServiceServer,
        provider_service_server::ProviderServiceServer, token_service_server::TokenServiceServer,
        tool_service_server::ToolServiceServer,
    },
};

pub(super) fn caller_routes(node: &Arc<Node>, calls: Calls, health: &Health) -> Router {
    let tools = ToolServiceServer::new(tools::ToolDoor { node: node.clone(), calls })
        .max_decoding_message_size(node.settings.limits.message_bytes);
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let valid = "the descriptors were compiled with the program";
    mount(tools)
        .layer(from_fn_with_state(node.clone(), tools::read_within_budget))
        .merge(mount(AdminServiceServer::new(admin::AdminDoor { node: node.clone() })))
        .merge(mount(TokenServiceServer::new(tokens::TokenDoor { node: node.clone() })))
        .merge(mount(health.service()))
        .merge(mount(reflection().build_v1().expect(valid)))
        .merge(mount(reflection().build_v1alpha().expect(valid)))
}

pub(super) fn provider_routes(node: &Arc<Node>) -> Router {
    let attach = ProviderServiceServer::new(AttachDoor::new(node.clone()))
        .max_decoding_message_size(node.settings.limits.message_bytes);
    mount(attach).layer(map_request(watch_activity))
}

pub(super) fn credential_of<T>(request: &tonic::Request<T>) -> Result<Arc<Credential>, Status> {
    let credential = request.extensions().get().cloned();
    credential.ok_or_else(|| Status::internal("the request did not pass the gate"))
}

fn caller_of<T>(request: &tonic::Request<T>) -> Result<Caller, Status> {
    Ok(Caller::new(credential_of(request)?, request.metadata().as_ref())?)
}

impl From<BadHeader> for Status {
    fn from(error: BadHeader) -> Self {
        Self::invalid_argument(error.to_string())
    }
}

/// How a stream ends when its credential does.
pub(super) fn lapse() -> Status {
    Status::unauthenticated("the credential has expired, or its key was removed or changed")
}

async fn watch_activity(mut request: Request) -> Request {
    let activity = Activity::new();
    request.extensions_mut().insert(activity.clone());
    request.map(|body| Body::new(activity.watch(body)))
}

fn mount<S>(service: S) -> Router
where
    S: Service<Request, Error = Infallible, Response: IntoResponse, Future: Send + 'static>,
    S: NamedService + Clone + Send + Sync + 'static,
{
    Router::new().route_service(&format!("/{}/{{method}}", S::NAME), service)
}
