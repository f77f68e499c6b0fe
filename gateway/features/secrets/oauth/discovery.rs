//! Finds an issuer's endpoints (RFC 8414, and OpenID Connect Discovery).

use serde::Deserialize;
use url::Url;

use crate::{
    common::{guarded_http::GuardedHttp, text::quote},
    gateway::features::secrets::error::SecretError,
};

#[derive(Deserialize)]
pub(in crate::gateway::features::secrets) struct Metadata {
    pub issuer: String,
    pub authorization_endpoint: Option<String>,
    pub token_endpoint: String,
    pub registration_endpoint: Option<String>,
    pub revocation_endpoint: Option<String>,
    pub scopes_supported: Option<Vec<String>>,
    pub code_challenge_methods_supported: Option<Vec<String>>,
    pub token_endpoint_auth_methods_supported: Option<Vec<String>>,
    pub client_id_metadata_document_supported: Option<bool>,
    pub authorization_response_iss_parameter_supported: Option<bool>,
}

fn has(list: &Option<Vec<String>>, item: &str) -> bool {
    list.iter().flatten().any(|it| it == item)
}

impl Metadata {
    pub async fn discover(http: &GuardedHttp, issuer: &str) -> Result<Self, SecretError> {
        let mut problem = "publishes no OAuth metadata".to_owned();
        for url in places(issuer) {
            match http.get_json::<Self>(url).await? {
                Some(found) if is_same_issuer(&found.issuer, issuer) => return Ok(found),
                Some(other) => problem = format!("calls itself {}", quote(&other.issuer)),
                None => {}
            }
        }
        Err(SecretError::Refused(format!("the server's issuer, {}, {problem}", quote(issuer))))
    }

    pub fn has_pkce(&self) -> bool {
        has(&self.code_challenge_methods_supported, "S256")
    }

    pub fn has_scope(&self, scope: &str) -> bool {
        has(&self.scopes_supported, scope)
    }

    pub(super) fn takes_public_clients(&self) -> bool {
        has(&self.token_endpoint_auth_methods_supported, "none")
    }

    pub fn wants_secret_in_body(&self) -> bool {
        let methods = &self.token_endpoint_auth_methods_supported;
        has(methods, "client_secret_post") && !has(methods, "client_secret_basic")
    }
}

/// Both official SDKs write a slash after a bare origin, in one document or in both. Those two
/// spellings have their metadata at one URL, so neither can be another party.
fn is_same_issuer(own: &str, named: &str) -> bool {
    let is_bare = Url::parse(named).is_ok_and(|it| it.path() == "/");
    own == named || is_bare && own.trim_end_matches('/') == named.trim_end_matches('/')
}

/// In the order that MCP gives.
fn places(issuer: &str) -> Vec<Url> {
    let Ok(base) = Url::parse(issuer) else { return Vec::new() };
    let path = base.path().trim_end_matches('/');
    let mut places = Vec::from(
        [
            format!("/.well-known/oauth-authorization-server{path}"),
            format!("/.well-known/openid-configuration{path}"),
            format!("{path}/.well-known/openid-configuration"),
        ]
        .map(|path| {
            let mut url = base.clone();
            url.set_path(&path);
            url
        }),
    );
    places.dedup();
    places
}
