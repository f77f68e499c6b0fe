//! Gets a person an access token from the OIDC issuer, for the console and the command line.
//!
//! The state and the PKCE verifier stay with whoever began the login, so any node can finish it.

use std::{sync::Arc, time::Duration};

use http::{HeaderMap, header::AUTHORIZATION};
use oauth2::{
    AuthUrl, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointNotSet, EndpointSet,
    HttpRequest, HttpResponse, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, RefreshToken,
    RequestTokenError, Scope, TokenResponse, TokenUrl, basic::BasicClient,
};
use tokio::{sync::Semaphore, time::timeout};
use tonic::Status;
use tracing::warn;

use super::{Authority, issuer_keys::MAX_DOCUMENT, oidc::Issuer};
use crate::{
    common::text::{abridge, with_causes},
    gateway::config::is_trustworthy,
    proto::v1::{BeginLoginRequest, BeginLoginResponse, FinishLoginRequest, FinishLoginResponse},
};

type Client = BasicClient<EndpointSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointSet>;

/// Anyone can ask for a login, and must not be able to make us flood the issuer.
const MAX_AT_ONCE: usize = 8;
const TIMEOUT: Duration = Duration::from_secs(20);

pub(in crate::gateway) struct Login {
    authority: Arc<Authority>,
    turns: Semaphore,
}

impl Login {
    pub fn new(authority: Arc<Authority>) -> Self {
        Self { authority, turns: Semaphore::new(MAX_AT_ONCE) }
    }

    pub fn is_offered(&self) -> bool {
        self.authority.policy().issuer.as_ref().is_some_and(|it| it.settings.client_id.is_some())
    }

    pub async fn begin(&self, request: BeginLoginRequest) -> Result<BeginLoginResponse, Status> {
        let (issuer, client) = self.in_turn(self.client()).await?;
        let (client, oidc) =
            (client.set_redirect_uri(redirect(request.redirect_uri)?), &issuer.settings);
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let scopes = ["openid"]
            .into_iter()
            .chain(oidc.scopes.iter().map(String::as_str).filter(|it| *it != "openid"));
        let mut login = client
            .authorize_url(CsrfToken::new_random)
            .add_scopes(scopes.map(|it| Scope::new(it.into())))
            .set_pkce_challenge(challenge);
        for (name, value) in
            oidc.login_parameters.iter().map(|it| (&**it.0, &**it.1)).chain(resource(&issuer))
        {
            login = login.add_extra_param(name, value);
        }
        let (url, state) = login.url();
        Ok(BeginLoginResponse {
            url: url.into(),
            state: state.into_secret(),
            verifier: verifier.into_secret(),
        })
    }

    pub async fn finish(&self, request: FinishLoginRequest) -> Result<FinishLoginResponse, Status> {
        let (access_token, refresh_token) = self.in_turn(self.exchange(request)).await?;
        let bearer = format!("Bearer {access_token}").try_into();
        let headers = HeaderMap::from_iter(bearer.map(|it| (AUTHORIZATION, it)));
        let credential = self.authority.identify(&headers).await.map_err(|why| {
            Status::unauthenticated(format!(
                "the issuer gave a token that this gateway refuses, so one of them is set up wrongly. It must be a JWT for oidc.audience or oidc.resource ({why})"
            ))
        })?;
        Ok(FinishLoginResponse {
            access_token,
            refresh_token,
            expires_in: credential
                .expires_in()
                .and_then(|it| it.try_into().ok())
                .unwrap_or(u32::MAX),
            subject: credential.subject().into(),
            display_name: credential.display_name().into(),
            groups: credential.groups().into(),
            role: credential.role().to_string(),
        })
    }

    async fn in_turn<T>(&self, work: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
        let working = async {
            let _turn = self.turns.acquire().await;
            work.await
        };
        timeout(TIMEOUT, working).await.map_err(|_| unreachable("it is too slow"))?
    }

    /// The access token, and any refresh token.
    async fn exchange(&self, request: FinishLoginRequest) -> Result<(String, String), Status> {
        let (issuer, client) = self.client().await?;
        let http = issuer.keys.client.clone();
        let http = move |request| send(http.clone(), request);
        let answer = if request.refresh_token.is_empty() {
            let client = client.set_redirect_uri(redirect(request.redirect_uri)?);
            let exchange = client.exchange_code(AuthorizationCode::new(request.code));
            let exchange = exchange.set_pkce_verifier(PkceCodeVerifier::new(request.verifier));
            resource(&issuer)
                .into_iter()
                .fold(exchange, |it, (name, value)| it.add_extra_param(name, value))
                .request_async(&http)
                .await
        } else {
            let token = RefreshToken::new(request.refresh_token);
            let exchange = client.exchange_refresh_token(&token);
            resource(&issuer)
                .into_iter()
                .fold(exchange, |it, (name, value)| it.add_extra_param(name, value))
                .request_async(&http)
                .await
        };
        let tokens = answer.map_err(|error| match error {
            RequestTokenError::ServerResponse(refusal) => Status::unauthenticated(format!(
                "the issuer refused the login: {}",
                abridge(&refusal.to_string(), 500)
            )),
            other => unreachable(&with_causes(&other)),
        })?;
        let refresh_token = tokens.refresh_token().map(|it| it.secret().clone());
        Ok((tokens.access_token().secret().clone(), refresh_token.unwrap_or_default()))
    }

    async fn client(&self) -> Result<(Arc<Issuer>, Client), Status> {
        let issuer = self.authority.policy().issuer.clone();
        let Some((id, issuer)) = issuer.and_then(|it| Some((it.settings.client_id.clone()?, it)))
        else {
            return Err(Status::failed_precondition(
                "this gateway has no single sign-on; an operator turns it on with client_id under [oidc]",
            ));
        };
        let metadata = issuer.metadata().await.map_err(|why| unreachable(&why))?;
        let endpoint = |name: &str| {
            let url = metadata[name]
                .as_str()
                .filter(|it| is_trustworthy(it))
                .and_then(|it| it.parse().ok());
            url.ok_or_else(|| unreachable(&format!("its {name} is missing, or is not https")))
        };
        let mut client = BasicClient::new(ClientId::new(id))
            .set_auth_uri(AuthUrl::from_url(endpoint("authorization_endpoint")?))
            .set_token_uri(TokenUrl::from_url(endpoint("token_endpoint")?));
        if let Some(secret) = &issuer.settings.client_secret {
            client = client.set_client_secret(ClientSecret::new(secret.0.clone()));
        }
        Ok((issuer, client))
    }
}

/// As MCP clients send it (RFC 8707).
fn resource(issuer: &Issuer) -> Option<(&str, &str)> {
    Some(("resource", issuer.settings.resource.as_deref()?))
}

fn redirect(uri: String) -> Result<RedirectUrl, Status> {
    RedirectUrl::new(uri).map_err(|_| Status::invalid_argument("redirect_uri is not a URL"))
}

fn unreachable(cause: &str) -> Status {
    warn!("a login failed at the OIDC issuer: {cause}");
    Status::failed_precondition("the gateway cannot use its OIDC issuer now; its log says why")
}

async fn send(http: reqwest::Client, request: HttpRequest) -> Result<HttpResponse, axum::Error> {
    let request = request.try_into().map_err(axum::Error::new)?;
    let response = http::Response::from(http.execute(request).await.map_err(axum::Error::new)?);
    let (parts, body) = response.into_parts();
    let body = axum::body::to_bytes(axum::body::Body::new(body), MAX_DOCUMENT).await?;
    Ok(HttpResponse::from_parts(parts, body.into()))
}
