//! A server's URL and headers, and what an HTTP response from it means. Both HTTP transports use it.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
    time::Duration,
};

use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, HeaderValue, Method, StatusCode,
    header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, LOCATION},
};
use reqwest::{Response, redirect};
use tokio::time::timeout;
use tokio_rustls::rustls::ClientConfig;
use url::Url;

use super::{
    MAX_MESSAGE_BYTES,
    bearer::{Bearer, Challenge, authorization},
    failure::RequestError,
    message::{self, Message},
};
use crate::{
    client::TlsFiles,
    common::{
        mask::Mask,
        text::{abridge, quote},
    },
    providers::mcp::json::is_empty,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Node and uvicorn close a connection after 5 s, and a call that crossed that would be lost.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
const ERROR_BODY_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REDIRECTS: usize = 10;
const EVENT_STREAM: &str = "text/event-stream";

#[derive(Clone)]
pub(super) struct Endpoint {
    client: reqwest::Client,
    headers: HeaderMap,
    bearer: Arc<Bearer>,
    pub url: Url,
}

impl Endpoint {
    pub(super) fn new(
        url: &Url,
        headers: &HashMap<HeaderName, HeaderValue>,
        bearer: &Arc<Bearer>,
    ) -> Result<Self, RequestError> {
        // Reading the system's certificates takes longer than all the rest of a subject's start.
        static TLS: LazyLock<Result<ClientConfig, String>> = LazyLock::new(|| {
            let mut config = TlsFiles::default().config()?;
            config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
            Ok(config)
        });
        let client = reqwest::Client::builder()
            .user_agent(concat!("toolgate/", env!("CARGO_PKG_VERSION")))
            .tls_backend_preconfigured(TLS.clone().map_err(RequestError::unsent)?)
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(IDLE_TIMEOUT);
        let headers = HeaderMap::from_iter(headers.clone());
        Ok(Self { client: client.build()?, headers, bearer: bearer.clone(), url: url.clone() })
    }

    pub(super) async fn post(
        &self,
        mut headers: HeaderMap,
        message: String,
    ) -> Result<Response, RequestError> {
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        self.send(Method::POST, headers, Some(message)).await
    }

    pub(super) async fn get_events(
        &self,
        mut headers: HeaderMap,
    ) -> Result<Response, RequestError> {
        headers.insert(ACCEPT, HeaderValue::from_static(EVENT_STREAM));
        let response = self.send(Method::GET, headers, None).await?;
        match is_event_stream(&response) {
            true => Ok(response),
            false => Err(RequestError::Malformed("it is no event stream".into())),
        }
    }

    /// Redirects are followed here, since their status says whether the request may have run.
    pub(super) async fn send(
        &self,
        mut method: Method,
        mut own: HeaderMap,
        body: Option<String>,
    ) -> Result<Response, RequestError> {
        let token =
            own.remove(AUTHORIZATION).unwrap_or_else(|| authorization(&self.bearer.token.borrow()));
        let mut headers = self.headers.clone();
        headers.extend(own);
        if !token.is_empty() {
            headers.insert(AUTHORIZATION, token);
        }
        let (mut url, mut body, mut taken) = (self.url.clone(), body.map(Bytes::from), None);
        let following = async {
            for _ in 0..=MAX_REDIRECTS {
                let request = self.client.request(method.clone(), url).headers(headers.clone());
                let request = body.clone().into_iter().fold(request, reqwest::RequestBuilder::body);
                let response = request.send().await?;
                let status = response.status();
                if status.is_success() {
                    return Ok(response);
                }
                if method == Method::POST && matches!(status.as_u16(), 301..=303) {
                    (method, body, taken) = (Method::GET, None, Some(status));
                }
                url = match location(&response) {
                    Some(next) => self.check_redirect(next, &headers)?,
                    None => return Err(self.status_failure(response, &headers).await),
                };
            }
            Err(RequestError::unsent("its redirects go in a circle"))
        };
        let outcome = following.await;
        outcome.map_err(|failure| match taken {
            Some(status)
                if !matches!(failure, RequestError::Answered(_) | RequestError::TooLarge) =>
            {
                RequestError::Lost(format!(
                    "it redirected a POST with HTTP {status}, and then {failure}"
                ))
            }
            _ => failure,
        })
    }

    async fn status_failure(&self, response: Response, sent: &HeaderMap) -> RequestError {
        let status = response.status();
        let challenge = Challenge::of(status, response.headers()).map(Box::new);
        let path = response.url()[url::Position::BeforePath..url::Position::AfterQuery].to_owned();
        let body = timeout(ERROR_BODY_TIMEOUT, read_body(response)).await.ok().and_then(Result::ok);
        let body = body.unwrap_or_default();
        let outcome = message::parse(&body).into_iter().find_map(|message| match message {
            Message::Response { outcome, .. } => Some(outcome),
            _ => None,
        });
        let error = match outcome {
            Some(Ok(result)) if !is_empty(&result) => return RequestError::Answered(result),
            other => other.and_then(Result::err),
        };
        let words = match &error {
            Some(error) => error.to_string(),
            None => String::from_utf8_lossy(&body).trim().into(),
        };
        // Before it is cut short, which could leave a part of a token.
        let sensitive = sent.values().filter(|it| it.is_sensitive()).flat_map(HeaderValue::to_str);
        let words = Mask::default()
            .with(sensitive.flat_map(|it| it.rsplit(' ').next()).map(String::from))
            .in_message(&words);
        // A page is long, and may repeat the path, which may hold a key.
        let is_short = !words.is_empty() && !words.starts_with('<') && !words.contains(&path);
        let mut detail =
            if is_short { format!(": {}", abridge(&words, 500)) } else { String::new() };
        match challenge.as_ref().map(|it| &*it.refusal.scope) {
            Some("") if status == StatusCode::UNAUTHORIZED && !self.bearer.is_expected() => {
                detail += "; check its Authorization header"
            }
            Some("") | None => {}
            Some(scope) => detail += &format!("; its credential needs the scope {}", quote(scope)),
        }
        RequestError::Status { status, detail, error, challenge }
    }

    /// Any header may be a key, so none follows a redirect to another server.
    fn check_redirect(&self, next: Url, sent: &HeaderMap) -> Result<Url, RequestError> {
        let is_upgrade =
            next.scheme() == "https" && next.host() == self.url.host() && next.port().is_none();
        if sent.values().any(HeaderValue::is_sensitive)
            && next.origin() != self.url.origin()
            && !is_upgrade
        {
            let origin = next.origin().ascii_serialization();
            let why = format!("it redirects to {origin}, which is not sent its headers");
            return Err(RequestError::unsent(why));
        }
        Ok(next)
    }
}

fn location(response: &Response) -> Option<Url> {
    let named = response.headers().get(LOCATION).filter(|_| response.status().is_redirection());
    response.url().join(named?.to_str().ok()?).ok()
}

pub(super) fn is_event_stream(response: &Response) -> bool {
    let kind = response.headers().get(CONTENT_TYPE).and_then(|it| it.to_str().ok());
    kind.is_some_and(|it| it.to_ascii_lowercase().starts_with(EVENT_STREAM))
}

pub(super) async fn read_body(mut response: Response) -> Result<Vec<u8>, RequestError> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > MAX_MESSAGE_BYTES {
            return Err(RequestError::TooLarge);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}
