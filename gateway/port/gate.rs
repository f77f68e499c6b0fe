//! Lets a request in, or turns it away before its body is read.

use std::sync::Arc;

use axum::{
    Extension,
    extract::{Request, State},
    response::{IntoResponse, Response},
};
use http::{
    HeaderMap, Method, StatusCode,
    header::{CONTENT_TYPE, HOST, WWW_AUTHENTICATE},
};
use serde_json::json;
use tonic::Code;

use super::connection::Transport;
use crate::gateway::{
    Node, Role,
    access::{Credential, Unwelcome, check_origin, lender_of},
    console, mcp,
};

pub(super) const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";

enum Need {
    Nothing,
    AnyCredential,
    Role(Role),
}

/// A route that is not named here needs a credential, so none is opened by oversight.
fn need_of(path: &str) -> Need {
    match path.split(['/']).nth(1).unwrap_or_default() {
        "healthz" | "readyz" | "grpc.health.v1.Health" | ".well-known" => Need::Nothing,
        "mcp" | "toolgate.v1.ToolService" | "toolgate.v1.TokenService" => Need::Role(Role::Caller),
        "toolgate.v1.ChatService"
        | "toolgate.v1.ChatReadingService"
        | "toolgate.v1.TeamService" => Need::Role(Role::Caller),
        "toolgate.v1.ProviderService" | "toolgate.v1.TeamReportService" => {
            Need::Role(Role::Provider)
        }
        // The console's scripts hold no data, and a browser could send no key for them.
        "assets" => Need::Nothing,
        "" | "console" | "metrics" | "toolgate.v1.AdminService" => Need::Role(Role::Admin),
        _ => Need::AnyCredential,
    }
}

/// Gives no credential where the path needs none.
pub(super) async fn admit(
    node: &Node,
    transport: Transport,
    request: &mut Request,
) -> Result<Option<Arc<Credential>>, Box<Response>> {
    let (origin, needs_cert) = {
        let policy = node.authority.policy();
        let origin = check_origin(
            request,
            transport.is_loopback,
            transport.scheme(),
            &policy.allowed_origins,
        );
        (origin, policy.tls.as_ref().is_some_and(|tls| tls.needs_client_cert()) && transport.is_tls)
    };
    if let Err(foreign) = origin {
        return Err((StatusCode::FORBIDDEN, format!("{foreign}\n")).into_response().into());
    }
    let need = need_of(request.uri().path());
    // A node that is still joining would answer as if the others' tools did not exist.
    if let Some(cluster) = node.cluster.as_ref().filter(|it| !it.opened.is_cancelled())
        && !["/healthz", "/readyz"].contains(&request.uri().path())
    {
        cluster.opened.cancelled().await;
    }
    if matches!(need, Need::Nothing) {
        return Ok(None);
    }
    let forbid =
        |headers: &HeaderMap, why: &str| Err(refuse(headers, StatusCode::FORBIDDEN, why).into());
    if needs_cert && !transport.has_client_cert {
        let message = "this gateway needs a client certificate: use --client-cert and --client-key";
        return forbid(request.headers(), message);
    }
    let credential = identify(node, request.headers()).await;
    let credential = credential.map_err(|why| challenge(node, request, &transport, &why))?;
    let is_side_port = !transport.is_tls && node.settings.tls.cert.is_some();
    if is_side_port && !credential.is_own(node.settings.own_key.as_ref()) {
        return forbid(request.headers(), "this port is for the gateway's own providers");
    }
    if let Need::Role(role) = need
        && !credential.acts_as(role)
    {
        let message =
            format!("this needs the role {role}, and the credential's is {}", credential.role());
        return forbid(request.headers(), &message);
    }
    // Nothing further in has a use for it, so nothing further in can leak it.
    request.headers_mut().remove(http::header::AUTHORIZATION);
    Ok(Some(credential))
}

async fn identify(node: &Node, headers: &HeaderMap) -> Result<Arc<Credential>, Unwelcome> {
    if let Some(cluster) = &node.cluster
        && let Some((lender, token)) = lender_of(headers)
        && let Some(lender) = cluster.neighbours().into_iter().find(|it| it.id == lender)
    {
        return Box::pin(lender.borrow(node, token)).await;
    }
    node.authority.identify(headers).await
}

/// RFC 9728's document, which tells an MCP client where to get a token.
pub(super) async fn resource_metadata(
    State(node): State<Arc<Node>>,
    Extension(transport): Extension<Transport>,
    request: Request,
) -> Response {
    let Some(issuer) = node.authority.policy().issuer.clone() else {
        return (StatusCode::NOT_FOUND, "This gateway has no OIDC issuer.\n").into_response();
    };
    let own = || format!("{}/mcp", own_origin(&request, &transport));
    let document = json!({
        "resource": issuer.settings.resource.clone().unwrap_or_else(own),
        "authorization_servers": [issuer.settings.issuer],
        "bearer_methods_supported": ["header"],
        "resource_name": "Toolgate",
    });
    ([(CONTENT_TYPE, "application/json")], document.to_string()).into_response()
}

fn challenge(node: &Node, request: &Request, transport: &Transport, why: &Unwelcome) -> Response {
    if *why == Unwelcome::IssuerUnreachable {
        return refuse(request.headers(), StatusCode::SERVICE_UNAVAILABLE, &why.to_string());
    }
    let mut parameters = vec![r#"realm="toolgate""#.to_owned()];
    if *why != Unwelcome::Missing {
        parameters.push(r#"error="invalid_token""#.into());
    }
    if let Some(issuer) = &node.authority.policy().issuer {
        let public = issuer.settings.resource.as_ref().and_then(|it| it.parse::<http::Uri>().ok());
        let public = public.and_then(|it| Some(format!("{}://{}", it.scheme()?, it.authority()?)));
        let origin = public.unwrap_or_else(|| own_origin(request, transport));
        parameters.push(format!(r#"resource_metadata="{origin}{METADATA_PATH}/mcp""#));
    }
    let refusal = match (request.method(), request.uri().path()) {
        // The empty page, which asks for a key.
        (&Method::GET, "/") if !request.headers().contains_key(CONTENT_TYPE) => {
            (StatusCode::UNAUTHORIZED, console::page()).into_response()
        }
        _ => refuse(request.headers(), StatusCode::UNAUTHORIZED, &why.to_string()),
    };
    ([(WWW_AUTHENTICATE, format!("Bearer {}", parameters.join(", ")))], refusal).into_response()
}

/// Parsed, so that a `Host` cannot put a quote into our header.
fn own_origin(request: &Request, transport: &Transport) -> String {
    let in_header = || request.headers().get(HOST)?.as_bytes().try_into().ok();
    let authority = request.uri().authority().cloned().or_else(in_header);
    format!("{}://{}", transport.scheme(), authority.as_ref().map_or("localhost", |it| it.as_str()))
}

/// In the form that the client reads.
pub(super) fn refuse(headers: &HeaderMap, status: StatusCode, message: &str) -> Response {
    let sent = |kind: &str| {
        headers.get(CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(kind.as_bytes()))
    };
    if sent("application/json") && status != StatusCode::NOT_FOUND {
        return mcp::refusal(status, message);
    }
    if !sent("application/grpc") {
        return (status, format!("{message}\n")).into_response();
    }
    let code = match status {
        StatusCode::UNAUTHORIZED => Code::Unauthenticated,
        StatusCode::FORBIDDEN => Code::PermissionDenied,
        StatusCode::NOT_FOUND => Code::Unimplemented,
        // Not UNAVAILABLE, which a client must take to mean that its call may have run.
        _ => Code::FailedPrecondition,
    };
    tonic::Status::new(code, message).into_http()
}
