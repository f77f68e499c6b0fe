//! Describes the gateway as an OAuth client, and registers it at an issuer (RFC 7591).

use http::{Request, header};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Metadata, Scopes, client::describe_refusal, joined};
use crate::{
    common::guarded_http::GuardedHttp,
    gateway::{
        config::is_loopback,
        features::secrets::{error::SecretError, store::Record},
    },
};

/// The issuer's answer, which is also what is stored.
#[derive(Serialize, Deserialize)]
pub(in crate::gateway::features::secrets) struct Registration {
    pub client_id: String,
    pub client_secret: Option<String>,
    /// In seconds since 1970. Zero: never.
    client_secret_expires_at: Option<i64>,
    pub token_endpoint_auth_method: Option<String>,
}

impl Record for Registration {
    const KIND: &str = "client";

    fn kept_until(&self) -> i64 {
        let expires = self.client_secret_expires_at.filter(|&it| it > 0);
        expires.map_or(i64::MAX, |it| it.saturating_mul(1000))
    }
}

pub(in crate::gateway::features::secrets) fn client_metadata(redirect_uri: &str) -> Value {
    let uri = redirect_uri.parse::<http::Uri>().ok();
    let is_local = uri.is_some_and(|it| it.authority().is_some_and(is_loopback));
    json!({
        "client_name": "Toolgate",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
        "application_type": if is_local { "native" } else { "web" },
    })
}

impl Registration {
    pub async fn request(
        http: &GuardedHttp,
        issuer: &Metadata,
        redirect_uri: &str,
        scopes: &Scopes,
    ) -> Result<Self, SecretError> {
        let refused = |problem: &str| {
            SecretError::Refused(format!(
                "the server's issuer {problem}. An operator registers a client there with the redirect URI {redirect_uri}, and gives its id to the bridge as oauth.clientId or --oauth-client-id"
            ))
        };
        let method = match (issuer.takes_public_clients(), issuer.wants_secret_in_body()) {
            (true, _) => "none",
            (false, true) => "client_secret_post",
            (false, false) => "client_secret_basic",
        };
        let mut body = client_metadata(redirect_uri);
        body["token_endpoint_auth_method"] = method.into();
        if !scopes.is_empty() {
            body["scope"] = joined(scopes).into();
        }
        let request = issuer.registration_endpoint.as_ref().and_then(|url| {
            let request = Request::post(url).header(header::CONTENT_TYPE, "application/json");
            request.body(body.to_string().into_bytes()).ok()
        });
        let response = http.send(request.ok_or_else(|| refused("registers no clients"))?).await?;
        let answer = serde_json::from_slice::<Self>(response.body()).ok();
        let mut answer = answer.filter(|_| response.status().is_success()).ok_or_else(|| {
            refused(&format!("did not register the gateway ({})", describe_refusal(&response).1))
        })?;
        answer.token_endpoint_auth_method.get_or_insert(method.into());
        Ok(answer)
    }
}
