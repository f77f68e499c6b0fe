//! What answers at which path.

use std::sync::Arc;

use axum::{
    Router,
    extract::State,
    middleware::{from_fn, from_fn_with_state},
    response::Response,
    routing::get,
};
use http::{HeaderMap, StatusCode};

use super::{
    delivery::open_tab,
    gate::{self, METADATA_PATH},
};
use crate::gateway::{
    Node,
    call::Calls,
    console,
    grpc::{self, Health},
    mcp, observatory,
};

const SIGNPOST: &str = "This is a Toolgate gateway. MCP is at /mcp, gRPC is on this same port, \
                        the console is at /, and the probes are /healthz and /readyz.\n";

pub(super) fn routes(node: &Arc<Node>, health: &Health) -> Router {
    let calls = Calls::new(node);
    let metadata = get(gate::resource_metadata).with_state(node.clone());
    Router::new()
        .merge(console::routes(node))
        .route("/metrics", get(observatory::scrape).with_state(node.clone()))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness).with_state(node.clone()))
        .route(METADATA_PATH, metadata.clone())
        .route(&format!("{METADATA_PATH}/mcp"), metadata)
        .merge(mcp::routes(node.clone(), calls.clone()))
        .merge(grpc::caller_routes(node, calls, health))
        .layer(from_fn(open_tab))
        // After the layer above: a provider's pace is judged by the silence limit alone.
        .merge(grpc::provider_routes(node))
        .fallback(not_found)
        .layer(from_fn_with_state(node.clone(), gate::admit))
}

async fn readiness(State(node): State<Arc<Node>>) -> (StatusCode, String) {
    if node.stopping.is_cancelled() {
        (StatusCode::SERVICE_UNAVAILABLE, "stopping\n".into())
    } else if let Some(cluster) = node.cluster.as_ref().filter(|it| !it.joined.is_cancelled()) {
        (StatusCode::SERVICE_UNAVAILABLE, format!("not joined: {}\n", cluster.obstacle()))
    } else {
        (StatusCode::OK, "ready\n".into())
    }
}

async fn not_found(headers: HeaderMap) -> Response {
    gate::refuse(
        &headers,
        StatusCode::NOT_FOUND,
        &format!("Nothing is at this path. {}", SIGNPOST.trim_end()),
    )
}
