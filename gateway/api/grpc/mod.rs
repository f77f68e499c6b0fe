//! The gRPC services, and where each is mounted. They know nothing of MCP.

mod call;
mod context;
mod families;
mod health;
mod login;
mod tokens;
mod tools;

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::{Request, State},
    middleware::{Next, from_fn_with_state},
    response::Response,
    routing::post_service,
};
pub(super) use call::is_call;
pub(in crate::gateway) use health::Health;
use tokio::time::timeout;
use tonic::{Status, server::NamedService};
use tower::{Service, ServiceExt, service_fn};

use super::admin::Admin;
use crate::{
    gateway::{
        auth::{Authority, Login},
        budget::RequestBudget,
        call::CallService,
        features::{chats::Chats, keys::Keys, team::Teams},
        shutdown::Shutdown,
        transport::{
            BodyError, BodyReader, NoRoom,
            framing::{PREFIX_BYTES, unary_body},
        },
        upstream::Registry,
    },
    proto::v1::{
        DESCRIPTORS, admin_service_server::AdminServiceServer,
        approval_service_server::ApprovalServiceServer,
        context_service_server::ContextServiceServer, key_service_server::KeyServiceServer,
        login_service_server::LoginServiceServer, secret_service_server::SecretServiceServer,
        server_auth_service_server::ServerAuthServiceServer,
        token_service_server::TokenServiceServer, tool_service_server::ToolServiceServer,
    },
};

/// The most bytes of a request that holds globs, and of one that holds only a name.
const SMALL: usize = 64 << 10;
const TINY: usize = 1 << 10;
/// Of a request about a prompt or a resource. Its lists take more room once they are decoded.
const CONTEXT_BYTES: usize = 1 << 20;
/// The frame of a message with no fields: a compression flag and a length of zero.
const EMPTY_MESSAGE: &[u8] = &[0; PREFIX_BYTES];

/// The services by which agents list and call.
pub(in crate::gateway) struct ToolApi {
    pub registry: Arc<Registry>,
    pub shutdown: Arc<Shutdown>,
    pub calls: Arc<CallService>,
    pub bodies: Arc<BodyReader>,
}

/// Every service but the providers'.
pub(in crate::gateway) struct GrpcServices {
    pub tools: Arc<ToolApi>,
    pub admin: Arc<Admin>,
    pub authority: Arc<Authority>,
    pub keys: Arc<Keys>,
    pub login: Arc<Login>,
    pub chats: Option<Arc<Chats>>,
    pub teams: Option<Arc<Teams>>,
    pub health: Health,
}

pub(super) fn routes(services: GrpcServices) -> Router {
    let GrpcServices { tools, admin, authority, keys, login, chats, teams, health } = services;
    let bodies = tools.bodies.clone();
    let context =
        ContextServiceServer::from_arc(tools.clone()).max_decoding_message_size(CONTEXT_BYTES);
    let tools =
        ToolServiceServer::from_arc(tools).max_decoding_message_size(bodies.limits.message_bytes);
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let at_most = |bytes| from_fn_with_state((bytes, bodies.limits.stall_limit), read_small);
    let valid = "the descriptors were compiled with the program";
    let secrets = admin.secrets.clone();
    mount_within_budget(tools, &bodies)
        .merge(mount(SecretServiceServer::new(secrets.clone())).layer(at_most(SMALL)))
        .merge(mount(ServerAuthServiceServer::new(secrets.clone())).layer(at_most(SMALL)))
        .merge(mount_within_budget(context, &bodies))
        .merge(mount(ApprovalServiceServer::new(admin.approvals.clone())).layer(at_most(SMALL)))
        .merge(mount(AdminServiceServer::from_arc(admin)).layer(at_most(SMALL)))
        .merge(mount(KeyServiceServer::new(keys)).layer(at_most(SMALL)))
        .merge(mount(LoginServiceServer::from_arc(login)).layer(at_most(SMALL)))
        .merge(
            mount(TokenServiceServer::new(tokens::TokenApi { authority, secrets }))
                .layer(at_most(SMALL)),
        )
        .merge(families::routes(chats, teams, &bodies))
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

/// Without this, tonic would hold 4 MiB of an unfinished message for as long as its sender likes.
async fn read_small(
    State((max_bytes, max_wait)): State<(usize, Duration)>,
    request: Request,
    next: Next,
) -> Response {
    let (parts, body) = request.into_parts();
    match timeout(max_wait, to_bytes(body, max_bytes)).await {
        Ok(Ok(message)) => next.run(Request::from_parts(parts, message.into())).await,
        _ => Status::out_of_range(format!("the request is over {max_bytes} bytes, or stalled"))
            .into_http(),
    }
}

/// tonic would buffer a whole message before we could count it, so it is read here first.
async fn read_within_budget(bodies: &BodyReader, request: &mut Request) -> Result<(), BodyError> {
    let request_budget = request.extensions().get::<RequestBudget>().cloned();
    let request_budget = request_budget.ok_or(BodyError::Broken)?;
    *request.body_mut() = match bodies.read(request.body_mut(), PREFIX_BYTES, &request_budget).await
    {
        // A refused call has status OK, so the handler still has to answer it.
        Err(BodyError::NoRoom) => {
            request.extensions_mut().insert(NoRoom);
            Body::from(EMPTY_MESSAGE)
        }
        message => Body::from(message?),
    };
    Ok(())
}

fn with_encoded_message(
    mut response: http::Response<tonic::body::Body>,
) -> http::Response<tonic::body::Body> {
    if let Some(tools::Encoded(message)) = response.extensions_mut().remove() {
        *response.body_mut() = tonic::body::Body::new(unary_body(message));
    }
    response
}

/// A server that tonic has generated.
trait GrpcServer:
    Service<Request, Response = http::Response<tonic::body::Body>, Error = Infallible, Future: Send>
    + NamedService
    + Clone
    + Send
    + Sync
    + 'static
{
    fn route() -> String {
        format!("/{}/{{method}}", Self::NAME)
    }
}

impl<S> GrpcServer for S where
    S: Service<
            Request,
            Response = http::Response<tonic::body::Body>,
            Error = Infallible,
            Future: Send,
        > + NamedService
        + Clone
        + Send
        + Sync
        + 'static
{
}

fn mount<S: GrpcServer>(server: S) -> Router {
    Router::new().route_service(&S::route(), server)
}

fn mount_within_budget<S: GrpcServer>(server: S, bodies: &Arc<BodyReader>) -> Router {
    let bodies = bodies.clone();
    let serve = move |mut request| {
        let (server, bodies) = (server.clone(), bodies.clone());
        async move {
            match read_within_budget(&bodies, &mut request).await {
                Ok(()) => server.oneshot(request).await.map(with_encoded_message),
                Err(error) => Ok(Status::from(error).into_http()),
            }
        }
    };
    let not_post = async || Status::unimplemented("gRPC needs the method POST").into_http::<Body>();
    Router::new().route(&S::route(), post_service(service_fn(serve)).fallback(not_post))
}
