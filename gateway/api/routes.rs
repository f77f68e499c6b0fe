//! What answers at which path.

use std::{net::IpAddr, sync::Arc};

use axum::{
    Router,
    extract::Request,
    response::{IntoResponse, Response},
    routing::get,
};
use http::{HeaderMap, StatusCode};
use http_body_util::Either;
use tower::Service as _;

use super::{
    admin,
    authenticate::{self, Authenticator},
    challenge::{self, METADATA_PATH},
    console,
    grpc::{self, GrpcServices, ToolApi},
    mcp,
};
use crate::gateway::{
    cluster::Cluster,
    config::ServerTls,
    metrics::Reason,
    shutdown::{Phase, Shutdown},
    transport::{Connection, ResponseBody, Service},
    upstream::AttachService,
};

const ATTACH_PATH: &str = "/toolgate.v1.ProviderService/Attach";
const ENDPOINTS_HELP: &str = "This is a Toolgate gateway. MCP is at /mcp, gRPC is on this same port, \
                        the console is at /, and the probes are /healthz and /readyz.\n";

/// All that clients reach.
pub(in crate::gateway) struct Routes {
    authenticator: Authenticator,
    mcp: Arc<mcp::McpService>,
    tools: Arc<ToolApi>,
    router: Router,
}

impl Routes {
    pub fn new(
        authenticator: Authenticator,
        mcp: Arc<mcp::McpService>,
        grpc: GrpcServices,
        attach: AttachService,
        shutdown: Arc<Shutdown>,
        cluster: Option<Arc<Cluster>>,
    ) -> Self {
        let (admin, tools) = (grpc.admin.clone(), grpc.tools.clone());
        let metadata =
            get(challenge::resource_metadata).with_state(authenticator.authority.clone());
        let router = Router::new()
            .merge(console::routes(&admin, &grpc.login))
            .route("/metrics", get(admin::scrape).with_state(admin))
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(async move || readiness(&shutdown, cluster.as_deref())))
            .route(METADATA_PATH, metadata.clone())
            .route(&format!("{METADATA_PATH}/{{*resource}}"), metadata)
            .merge(mcp.routes())
            .merge(grpc::routes(grpc))
            .route(ATTACH_PATH, attach.into_route())
            .fallback(not_found);
        Self { authenticator, mcp, tools, router }
    }
}

impl Service for Routes {
    const PROVIDER_PATH: &str = ATTACH_PATH;

    fn tls(&self) -> Option<Arc<ServerTls>> {
        self.authenticator.authority.policy().tls.clone()
    }

    fn note_refused_certificate(&self, source: IpAddr, why: &str) {
        self.authenticator.monitor.note_denial(Reason::Certificate, source, None, why);
    }

    async fn answer(
        &self,
        mut request: Request,
        connection: &Connection,
    ) -> Response<ResponseBody> {
        let (transport, tracker) = (connection.info, &connection.responses);
        let mut credential = match self.authenticator.admit(connection, &mut request).await {
            Ok(credential) => credential,
            Err(refusal) => return refusal.map(Either::Right),
        };
        if let Some(credential) = credential.take_if(|_| mcp::is_post(&request)) {
            let request_budget = tracker.open_request_budget();
            let response =
                self.mcp.post(credential, &request_budget, transport, &mut request).await;
            return response.map(|body| Either::Left(tracker.track(body, request_budget)));
        }
        if grpc::has_wrong_type(&request) {
            let status = StatusCode::UNSUPPORTED_MEDIA_TYPE;
            return (status, "Send Content-Type: application/grpc.\n")
                .into_response()
                .map(Either::Right);
        }
        if let Some(credential) = credential.take_if(|_| grpc::is_call(&request)) {
            let request_budget = tracker.open_request_budget();
            let response = self.tools.call(credential, &request_budget, &mut request).await;
            return response.map(|body| Either::Left(tracker.track(body, request_budget)));
        }
        // A provider's pace is judged by the silence limit alone.
        let is_tracked = request.uri().path() != ATTACH_PATH;
        let (request_budget, extensions) =
            (tracker.open_request_budget(), request.extensions_mut());
        extensions.insert(transport);
        extensions.insert(request_budget.clone());
        credential.map(|credential| extensions.insert(credential));
        let Ok(response) = self.router.clone().call(request).await;
        response.map(|body| {
            if is_tracked {
                Either::Left(tracker.track(body, request_budget))
            } else {
                Either::Right(body)
            }
        })
    }
}

fn readiness(shutdown: &Shutdown, cluster: Option<&Cluster>) -> (StatusCode, String) {
    if shutdown.has_begun(Phase::NotReady) {
        (StatusCode::SERVICE_UNAVAILABLE, "stopping\n".into())
    } else if let Some(cluster) = cluster.filter(|it| !it.joined.is_cancelled()) {
        (StatusCode::SERVICE_UNAVAILABLE, format!("not joined: {}\n", cluster.why_not_joined()))
    } else {
        (StatusCode::OK, "ready\n".into())
    }
}

async fn not_found(headers: HeaderMap) -> Response {
    authenticate::refuse(
        &headers,
        StatusCode::NOT_FOUND,
        &format!("Nothing is at this path. {}", ENDPOINTS_HELP.trim_end()),
    )
}
