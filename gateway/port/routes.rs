//! What answers at which path.

use std::sync::Arc;

use axum::{
    Router,
    extract::{Request, State},
    middleware::{Next, from_fn, from_fn_with_state},
    response::{IntoResponse, Response},
    routing::get,
};
use http::{HeaderMap, StatusCode, header::CONTENT_TYPE};

use super::delivery::open_tab;
use crate::gateway::{
    Node,
    access::check_origin,
    call::Calls,
    grpc::{self, Health},
    mcp,
};

const SIGNPOST: &str = "This is a Toolgate gateway. MCP is at /mcp, gRPC is on this same port, \
                        and the probes are /healthz and /readyz.\n";

pub(in crate::gateway) fn routes(node: &Arc<Node>, health: &Health) -> Router {
    let calls = Calls::new(node);
    Router::new()
        .route("/", get(SIGNPOST))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness).with_state(node.clone()))
        .merge(mcp::routes(node.clone(), calls.clone()))
        .merge(grpc::caller_routes(node, calls, health))
        .layer(from_fn(open_tab))
        // After the layer above: a provider's pace is judged by the silence limit alone.
        .merge(grpc::provider_routes(node))
        .fallback(not_found)
        .layer(from_fn_with_state(node.clone(), refuse_foreigners))
}

async fn refuse_foreigners(
    State(node): State<Arc<Node>>,
    request: Request,
    next: Next,
) -> Response {
    match check_origin(&request, &node.settings.allowed_origins) {
        Ok(()) => next.run(request).await,
        Err(foreign) => (StatusCode::FORBIDDEN, format!("{foreign}\n")).into_response(),
    }
}

async fn readiness(State(node): State<Arc<Node>>) -> (StatusCode, &'static str) {
    match node.stopping.is_cancelled() {
        false => (StatusCode::OK, "ready\n"),
        true => (StatusCode::SERVICE_UNAVAILABLE, "stopping\n"),
    }
}

async fn not_found(headers: HeaderMap) -> Response {
    if headers.get(CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(b"application/grpc")) {
        return tonic::Status::unimplemented("this gateway has no such service").into_http();
    }
    (StatusCode::NOT_FOUND, SIGNPOST).into_response()
}
