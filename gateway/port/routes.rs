//! What answers at which path.

use std::sync::Arc;

use axum::{
    Router,
    body::Body,
    extract::{Request, State},
    response::{IntoResponse, Response},
    routing::get,
};
use http::{HeaderMap, Method, StatusCode, header::WWW_AUTHENTICATE};
use http_body_util::Either;
use tonic::Status;
use tower::ServiceExt;

use super::{
    challenge::{self, METADATA_PATH},
    connection::Transport,
    delivery::{Courier, Delivery},
    gate::{self, Gate},
    slots::Slot,
};
use crate::gateway::{
    Node, attach,
    call::Calls,
    console,
    grpc::{self, Health, ToolDoor},
    mcp, observatory,
    team::MailHook,
};

pub(super) const ATTACH_PATH: &str = "/toolgate.v1.ProviderService/Attach";
const CALL_PATH: &str = "/toolgate.v1.ToolService/CallTool";
const SIGNPOST: &str = "This is a Toolgate gateway. MCP is at /mcp, gRPC is on this same port, \
                        the console is at /, and the probes are /healthz and /readyz.\n";

pub(super) type Answer = Either<Delivery, Body>;

/// All that clients reach.
pub(super) struct Routes {
    node: Arc<Node>,
    gate: Gate,
    mcp: Arc<mcp::Door>,
    tools: Arc<ToolDoor>,
    rest: Router,
}

impl Routes {
    pub(super) fn new(node: &Arc<Node>, health: &Health) -> Self {
        let calls = Calls::new(node, vec![Box::new(MailHook(node.clone()))]);
        let mcp = mcp::Door::new(node.clone(), calls.clone());
        let tools = Arc::new(ToolDoor { node: node.clone(), calls });
        let metadata = get(challenge::resource_metadata).with_state(node.clone());
        let rest = Router::new()
            .merge(console::routes(node))
            .route("/metrics", get(observatory::scrape).with_state(node.clone()))
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(readiness).with_state(node.clone()))
            .route(METADATA_PATH, metadata.clone())
            .route(&format!("{METADATA_PATH}/{{*resource}}"), metadata)
            .merge(mcp.routes())
            .merge(grpc::caller_routes(node, tools.clone(), health))
            .route(ATTACH_PATH, attach::route(node.clone()))
            .fallback(not_found);
        Self { node: node.clone(), gate: Gate::new(node.clone()), mcp, tools, rest }
    }

    pub(super) async fn answer(
        &self,
        mut request: Request,
        transport: Transport,
        slot: &Slot,
        courier: &Courier,
    ) -> Response<Answer> {
        let credential = match self.gate.admit(transport, slot, &mut request).await {
            Ok(credential) => credential,
            Err(refusal) => return refusal.map(Either::Right),
        };
        if grpc::has_wrong_type(&request) {
            let status = StatusCode::UNSUPPORTED_MEDIA_TYPE;
            return (status, "Send Content-Type: application/grpc.\n")
                .into_response()
                .map(Either::Right);
        }
        let (tab, path) = (courier.open_tab(), request.uri().path());
        // A provider's pace is judged by the silence limit alone.
        let is_followed = path != ATTACH_PATH;
        // Calls go round the router, whose layers would cost as much as all of their checks.
        let response = match (request.method(), path, credential) {
            (&Method::POST, "/mcp" | "/mcp/", Some(credential)) => {
                let mut response = self.mcp.post(credential, &tab, &mut request).await;
                // The credential lapsed while the body came.
                if response.status() == StatusCode::UNAUTHORIZED {
                    let challenge = challenge::challenge(&self.node, &request, transport, true);
                    response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
                }
                response
            }
            (&Method::POST, CALL_PATH, Some(credential)) => self
                .tools
                .call(credential, &tab, &mut request)
                .await
                .unwrap_or_else(Status::into_http),
            (_, _, credential) => {
                let extensions = request.extensions_mut();
                extensions.insert(transport);
                extensions.insert(tab.clone());
                credential.map(|credential| extensions.insert(credential));
                let Ok(response) = Box::pin(self.rest.clone().oneshot(request)).await;
                response
            }
        };
        response.map(|body| {
            if is_followed { Either::Left(courier.ship(body, tab)) } else { Either::Right(body) }
        })
    }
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
