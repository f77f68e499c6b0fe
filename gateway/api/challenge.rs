//! Tells a client where to get a token: the `WWW-Authenticate` header, and the metadata of RFC 9728.

use std::sync::Arc;

use axum::{
    Extension,
    extract::{Request, State},
    response::{IntoResponse, Response},
};
use http::{
    HeaderValue, StatusCode, Uri,
    header::{CONTENT_TYPE, HOST},
};
use serde_json::json;

use crate::gateway::{auth::Authority, config::Oidc, transport::ConnectionInfo};

pub(super) const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";

/// The `NAME` of `/mcp/NAME`.
pub(super) fn profile_in(path: &str) -> Option<&str> {
    Some(path.strip_prefix("/mcp/")?.trim_end_matches('/')).filter(|it| !it.is_empty())
}

/// A profile is a resource of its own, since clients check that it is the URL which they use.
fn of_profile(resource: &str, name: &str) -> String {
    format!("{}/{name}", resource.trim_end_matches('/'))
}

pub(super) async fn resource_metadata(
    State(authority): State<Arc<Authority>>,
    Extension(transport): Extension<ConnectionInfo>,
    request: Request,
) -> Response {
    let Some(issuer) = authority.policy().issuer.clone() else {
        return (StatusCode::NOT_FOUND, "This gateway has no OIDC issuer.\n").into_response();
    };
    let resource = resource(&issuer.settings, &request, transport);
    let asked = request.uri().path().trim_start_matches(METADATA_PATH).trim_end_matches('/');
    let own = resource.parse::<Uri>().unwrap_or_default();
    let is_own = |path: &str| ["/mcp", own.path().trim_end_matches('/')].contains(&path);
    let resource = match asked.rsplit_once('/') {
        _ if asked.is_empty() || is_own(asked) => resource,
        Some((parent, name))
            if is_own(parent) && authority.policy().profiles.contains_key(name) =>
        {
            of_profile(&resource, name)
        }
        _ => return (StatusCode::NOT_FOUND, "No resource has this path.\n").into_response(),
    };
    let mut document = json!({
        "resource": resource,
        "authorization_servers": [issuer.settings.issuer],
        "bearer_methods_supported": ["header"],
        "resource_name": "Toolgate",
    });
    if !issuer.settings.scopes.is_empty() {
        document["scopes_supported"] = json!(issuer.settings.scopes);
    }
    ([(CONTENT_TYPE, "application/json")], document.to_string()).into_response()
}

/// The value of `WWW-Authenticate`. `was_presented` is whether the request had a credential.
pub(super) fn challenge(
    authority: &Authority,
    request: &Request,
    transport: ConnectionInfo,
    was_presented: bool,
) -> HeaderValue {
    let mut text = r#"Bearer realm="toolgate""#.to_owned();
    if was_presented {
        text += r#", error="invalid_token""#;
    }
    if let Some(issuer) = &authority.policy().issuer {
        if !issuer.settings.scopes.is_empty() {
            text += &format!(r#", scope="{}""#, issuer.settings.scopes.join(" "));
        }
        let resource = resource(&issuer.settings, request, transport);
        let profile = profile_in(request.uri().path())
            .filter(|it| authority.policy().profiles.contains_key(*it));
        if let Some(url) =
            metadata_url(&profile.map_or(resource.clone(), |it| of_profile(&resource, it)))
        {
            text += &format!(r#", resource_metadata="{url}""#);
        }
    }
    text.try_into().unwrap_or(HeaderValue::from_static("Bearer"))
}

/// The well-known path goes between the resource's host and its path (RFC 9728, section 3.1).
fn metadata_url(resource: &str) -> Option<String> {
    let uri: Uri = resource.parse().ok()?;
    let path = Some(uri.path()).filter(|it| *it != "/").unwrap_or_default();
    let query = uri.query().map(|it| format!("?{it}")).unwrap_or_default();
    Some(format!("{}://{}{METADATA_PATH}{path}{query}", uri.scheme()?, uri.authority()?))
}

fn resource(oidc: &Oidc, request: &Request, transport: ConnectionInfo) -> String {
    oidc.resource.clone().unwrap_or_else(|| {
        // Parsed, so that a `Host` cannot put a quote into our header.
        let in_header = || request.headers().get(HOST)?.as_bytes().try_into().ok();
        let named = request.uri().authority().cloned().or_else(in_header);
        let host = named.as_ref().map_or("localhost", |it| it.as_str());
        format!("{}://{host}/mcp", transport.scheme())
    })
}
