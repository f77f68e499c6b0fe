//! One client at one issuer, and its requests for tokens.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{Request, Response, header};
use oauth2::{
    AuthType, AuthUrl, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointNotSet,
    EndpointSet, HttpRequest, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, RefreshToken,
    RequestTokenError, Scope, TokenResponse, TokenUrl,
    basic::{BasicClient, BasicErrorResponse, BasicTokenResponse},
};
use serde::{Deserialize, Serialize};
use url::{Url, form_urlencoded};

use super::{
    Metadata, Scopes,
    answer::{fields, standardized},
    joined, scopes,
};
use crate::{
    common::{
        allowed_host::AllowedHost,
        guarded_http::{GuardedHttp, HttpError},
        mask::Mask,
        text::abridge,
    },
    gateway::features::secrets::error::SecretError,
    proto::v1::ProtectedServer,
};

const ACCESS_TOKEN: &str = "urn:ietf:params:oauth:token-type:access_token";
const MAX_TOKEN_BYTES: usize = 16 << 10;

type Library =
    BasicClient<EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointSet>;

/// A login keeps its own, so its refresh token goes to no issuer that the server names later.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::gateway::features::secrets) struct Client {
    /// The URL from which the address guard judges the others.
    pub server_url: String,
    pub issuer: String,
    pub token_url: String,
    pub revocation_url: Option<String>,
    pub resource: Option<String>,
    pub audience: Option<String>,
    pub id: String,
    pub secret: Option<String>,
    pub has_secret_in_body: bool,
    /// The gateway has registered it, and can register another.
    pub is_dynamic: bool,
}

#[derive(Clone)]
pub(in crate::gateway::features::secrets) struct Tokens {
    pub access_token: String,
    pub refresh_token: Option<String>,
    pub lifetime: Option<Duration>,
    pub scopes: Option<Scopes>,
}

#[derive(Debug, thiserror::Error)]
pub(in crate::gateway::features::secrets) enum GrantError {
    #[error("the issuer refused ({description})")]
    Refused { code: String, description: String },
    /// The issuer has not taken the request.
    #[error("{0}")]
    NotTaken(String),
    /// It may have.
    #[error("{0}")]
    Lost(String),
}

impl From<HttpError> for GrantError {
    fn from(error: HttpError) -> Self {
        match error {
            HttpError::Unsent(why) => Self::NotTaken(why),
            HttpError::Lost(why) => Self::Lost(why),
        }
    }
}

impl From<GrantError> for SecretError {
    fn from(error: GrantError) -> Self {
        match error {
            GrantError::Refused { .. } => Self::Refused(error.to_string()),
            _ => Self::Unavailable(error.to_string()),
        }
    }
}

/// The `error` of an OAuth answer, and the answer in words.
pub(super) fn describe_refusal(response: &Response<Vec<u8>>) -> (String, String) {
    let body = fields(response.body());
    let [code, description] = ["error", "error_description"].map(|it| body[it].as_str());
    let words = Vec::from_iter(code.into_iter().chain(description)).join(": ");
    let words = if words.is_empty() { format!("HTTP {}", response.status()) } else { words };
    (code.unwrap_or_default().into(), words.replace(char::is_control, " "))
}

fn malformed<E>(_: E) -> GrantError {
    GrantError::NotTaken("the issuer's metadata has a malformed URL".into())
}

impl Client {
    /// Without an id yet.
    pub fn at(issuer: &Metadata, server_url: &str) -> Self {
        Self {
            server_url: server_url.into(),
            issuer: issuer.issuer.clone(),
            token_url: issuer.token_endpoint.clone(),
            revocation_url: issuer.revocation_endpoint.clone(),
            has_secret_in_body: issuer.wants_secret_in_body(),
            ..Self::default()
        }
    }

    /// The one that an operator has registered, if its id is not empty.
    pub fn of(server: &ProtectedServer, issuer: &Metadata) -> Self {
        Self {
            id: server.client_id.clone(),
            secret: Some(server.client_secret.clone()).filter(|it| !it.is_empty()),
            resource: Some(server.resource.clone()),
            ..Self::at(issuer, &server.url)
        }
    }

    pub fn http(server_url: &str, allowed: &[AllowedHost]) -> Result<GuardedHttp, GrantError> {
        let (server, allowed) = (server_url.parse().map_err(malformed)?, allowed.into());
        Ok(GuardedHttp {
            server,
            allowed,
            setting: "secrets.allow_hosts in the gateway's settings",
        })
    }

    fn library(&self) -> Result<Library, GrantError> {
        let place =
            if self.has_secret_in_body { AuthType::RequestBody } else { AuthType::BasicAuth };
        let client = BasicClient::new(ClientId::new(self.id.clone()))
            .set_auth_type(place)
            .set_token_uri(TokenUrl::new(self.token_url.clone()).map_err(malformed)?);
        Ok(self
            .secret
            .iter()
            .fold(client, |it, secret| it.set_client_secret(ClientSecret::new(secret.clone()))))
    }

    /// What the token is for (RFC 8707).
    fn targets(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let all = [("resource", &self.resource), ("audience", &self.audience)];
        all.into_iter().filter_map(|(name, value)| Some((name, value.as_deref()?)))
    }

    /// The URL to send a person to, the state, and the PKCE verifier.
    pub fn authorize(
        &self,
        endpoint: Url,
        redirect_uri: &str,
        scopes: &Scopes,
    ) -> Result<(String, String, String), GrantError> {
        let client = self.library()?.set_auth_uri(AuthUrl::from_url(endpoint));
        let client =
            client.set_redirect_uri(RedirectUrl::new(redirect_uri.into()).map_err(malformed)?);
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let request = client.authorize_url(CsrfToken::new_random).set_pkce_challenge(challenge);
        let request = request.add_scopes(scopes.iter().cloned().map(Scope::new));
        let (url, state) =
            self.targets().fold(request, |it, (k, v)| it.add_extra_param(k, v)).url();
        Ok((url.into(), state.into_secret(), verifier.into_secret()))
    }

    pub async fn redeem(
        &self,
        allowed: &[AllowedHost],
        (code, verifier): (&str, &str),
        redirect_uri: &str,
    ) -> Result<Tokens, GrantError> {
        let redirect = RedirectUrl::new(redirect_uri.into()).map_err(malformed)?;
        let client = self.library()?.set_redirect_uri(redirect);
        let request = client.exchange_code(AuthorizationCode::new(code.into()));
        let request = request.set_pkce_verifier(PkceCodeVerifier::new(verifier.into()));
        let request = self.targets().fold(request, |it, (k, v)| it.add_extra_param(k, v));
        tokens(request.request_async(&self.sender(allowed, code)?).await)
    }

    pub async fn refresh(
        &self,
        allowed: &[AllowedHost],
        token: &str,
    ) -> Result<Tokens, GrantError> {
        let (client, sent) = (self.library()?, RefreshToken::new(token.into()));
        let request = client.exchange_refresh_token(&sent);
        let request = self.targets().fold(request, |it, (k, v)| it.add_extra_param(k, v));
        tokens(request.request_async(&self.sender(allowed, token)?).await)
    }

    /// The client credentials grant.
    pub async fn own_token(
        &self,
        allowed: &[AllowedHost],
        scopes: &Scopes,
    ) -> Result<Tokens, GrantError> {
        let client = self.library()?;
        let request = client.exchange_client_credentials();
        let request = request.add_scopes(scopes.iter().cloned().map(Scope::new));
        let request = self.targets().fold(request, |it, (k, v)| it.add_extra_param(k, v));
        tokens(request.request_async(&self.sender(allowed, "")?).await)
    }

    /// RFC 8693, which the library lacks.
    pub async fn exchange(
        &self,
        allowed: &[AllowedHost],
        token: &str,
        scopes: &Scopes,
    ) -> Result<Tokens, GrantError> {
        let scope = joined(scopes);
        let mut fields = vec![
            ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
            ("subject_token", token),
            ("subject_token_type", ACCESS_TOKEN),
            ("requested_token_type", ACCESS_TOKEN),
        ];
        fields.extend(self.targets().chain((!scope.is_empty()).then_some(("scope", &*scope))));
        let response = self.sender(allowed, token)?(self.form(&self.token_url, &fields)?).await?;
        let answer = serde_json::from_slice(response.body());
        match tokens(answer.map_err(|_| RequestTokenError::Other(String::new())))? {
            same if same.access_token == token => Err(GrantError::Refused {
                code: String::new(),
                description: "it gave back the caller's own token, which no server is sent".into(),
            }),
            tokens => Ok(tokens),
        }
    }

    /// RFC 7009. The library does it over HTTPS only.
    pub async fn revoke(&self, allowed: &[AllowedHost], token: &str) -> Result<(), GrantError> {
        let Some(url) = &self.revocation_url else { return Ok(()) };
        self.sender(allowed, token)?(self.form(url, &[("token", token)])?).await.map(drop)
    }

    fn form(&self, url: &str, fields: &[(&str, &str)]) -> Result<HttpRequest, GrantError> {
        let mut body = form_urlencoded::Serializer::new(String::new());
        let mut request = Request::post(url).header(header::ACCEPT, "application/json");
        match &self.secret {
            Some(secret) if !self.has_secret_in_body => {
                let encoded =
                    |it: &str| String::from_iter(form_urlencoded::byte_serialize(it.as_bytes()));
                let pair =
                    BASE64_STANDARD.encode(format!("{}:{}", encoded(&self.id), encoded(secret)));
                request = request.header(header::AUTHORIZATION, format!("Basic {pair}"));
            }
            secret => {
                body.append_pair("client_id", &self.id);
                body.extend_pairs(secret.iter().map(|it| ("client_secret", it)));
            }
        }
        let request = request.header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
        request.body(body.extend_pairs(fields).finish().into_bytes()).map_err(malformed)
    }

    /// It tells failures apart by their status, which the library does not keep. `sent` is a
    /// secret that the issuer's words may repeat.
    fn sender(
        &self,
        allowed: &[AllowedHost],
        sent: &str,
    ) -> Result<impl Fn(HttpRequest) -> Sending + Send + Sync + use<>, GrantError> {
        let http = Self::http(&self.server_url, allowed)?;
        let mask = Mask::default().with(self.secret.clone().into_iter().chain([sent.into()]));
        Ok(move |request| -> Sending {
            let (http, mask) = (http.clone(), mask.clone());
            Box::pin(async move {
                let response = http.send(request).await?;
                let (code, words) = describe_refusal(&response);
                let description = abridge(&mask.in_message(&words), 300).into_owned();
                let answered = || format!("the issuer answered {description}");
                let is_page = response
                    .headers()
                    .get(header::CONTENT_TYPE)
                    .is_some_and(|it| it.as_bytes().starts_with(b"text/html"));
                match response.status().as_u16() {
                    200 | 201 if code.is_empty() => match standardized(response.body()) {
                        Some(body) => Ok(Response::new(body)),
                        None if is_page => {
                            Err(GrantError::NotTaken("the issuer answered with a web page".into()))
                        }
                        None => Ok(response),
                    },
                    // But for 503, which turns a request away, the failure may have come after the work.
                    500..=502 | 504.. => Err(GrantError::Lost(answered())),
                    // GitHub refuses with 200.
                    200 | 400 | 401 | 403 if !code.is_empty() => {
                        Err(GrantError::Refused { code, description })
                    }
                    _ => Err(GrantError::NotTaken(answered())),
                }
            })
        })
    }
}

type Sending = futures_util::future::BoxFuture<'static, Result<Response<Vec<u8>>, GrantError>>;

/// The parser's own words could repeat a token.
fn tokens(
    answer: Result<BasicTokenResponse, RequestTokenError<GrantError, BasicErrorResponse>>,
) -> Result<Tokens, GrantError> {
    let unusable = || GrantError::Lost("the issuer's answer holds no usable token".into());
    let answer = answer.map_err(|error| match error {
        RequestTokenError::Request(error) => error,
        _ => unusable(),
    })?;
    let is_usable =
        |it: &&String| (1..=MAX_TOKEN_BYTES).contains(&it.len()) && !it.contains(char::is_control);
    let granted = |all: &Vec<Scope>| all.iter().flat_map(|it| scopes(it)).collect();
    Ok(Tokens {
        access_token: Some(answer.access_token().secret())
            .filter(is_usable)
            .ok_or_else(unusable)?
            .clone(),
        refresh_token: answer.refresh_token().map(|it| it.secret()).filter(is_usable).cloned(),
        // Some issuers mean "never" by zero.
        lifetime: answer.expires_in().filter(|it| !it.is_zero()),
        scopes: answer.scopes().map(granted),
    })
}
