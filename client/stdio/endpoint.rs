//! The gateway's `/mcp`. A request waits while no gateway answers, and is sent at most once.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderValue, Method, Request, Response, header};
use http_body_util::Full;
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::{
    sync::OnceCell,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;
use tonic::body::Body;
use tower::ServiceExt;
use tracing::{info, warn};

use crate::{
    client::{
        Client, Connection, Error, GatewayUrl, Identity, MAX_CONNECT_ATTEMPTS,
        connection::{NeverSent, add_bearer},
    },
    common::text::with_causes,
    proto::{codes, v1::ToolError},
};

/// Gives the token to present, if there is one. It is handed a client without one.
pub type TokenSource =
    Box<dyn Fn(Client) -> BoxFuture<'static, Result<Option<String>, String>> + Send + Sync>;

/// Long enough for a restart, and less than clients wait.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);
const MIN_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(1);
/// A gateway that has restarted has no tools until their providers' next try, within 2 s.
const PROVIDERS_RETURN: Duration = Duration::from_millis(2500);
const IN_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

pub(super) struct Endpoint {
    urls: Vec<GatewayUrl>,
    identity: Identity,
    path: String,
    pub token_source: Option<TokenSource>,
    client: OnceCell<Client>,
    availability: Mutex<Availability>,
}

enum Availability {
    AwaySince(Instant),
    From(Instant),
}

fn unavailable(why: impl std::fmt::Display) -> ToolError {
    let message = format!("Toolgate is out of reach: {why}. The request did not run.");
    ToolError::new(codes::GATEWAY_UNAVAILABLE, message).with_retryable(true)
}

pub(super) fn lost(why: &str) -> ToolError {
    let message = format!(
        "The connection to the gateway was lost after the request was sent ({why}), so it may or \
         may not have run. Check its effects before repeating it."
    );
    ToolError::new(codes::OUTCOME_UNKNOWN, message)
}

impl Endpoint {
    pub(super) fn new(urls: Vec<GatewayUrl>, identity: Identity) -> Result<Self, Error> {
        identity.headers()?;
        identity.tls.check(&urls).map_err(Error::Tls)?;
        let availability = Availability::From(Instant::now()).into();
        Ok(Self {
            urls,
            identity,
            path: "/mcp".into(),
            token_source: None,
            client: OnceCell::new(),
            availability,
        })
    }

    pub(super) fn set_profile(&mut self, name: &str) {
        self.path = format!("/mcp/{}", utf8_percent_encode(name, IN_SEGMENT));
    }

    /// Without a body it is a GET. `cancel` keeps it from being sent, and does nothing after that.
    pub(super) async fn send(
        &self,
        mut headers: HeaderMap,
        body: Option<Bytes>,
        cancel: &CancellationToken,
    ) -> Result<Response<Body>, ToolError> {
        headers.insert(
            header::ACCEPT,
            HeaderValue::from_static("application/json, text/event-stream"),
        );
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let mut failed = None;
        for _ in 0..MAX_CONNECT_ATTEMPTS {
            let (client, connection) = cancel
                .run_until_cancelled(self.connect(failed.as_ref()))
                .await
                .ok_or_else(|| unavailable("it was cancelled"))??;
            headers.extend(client.headers.clone());
            if let Some(source) =
                self.token_source.as_ref().filter(|_| self.identity.token.is_none())
                && let Some(token) = source(client.clone()).await.map_err(unavailable)?
            {
                add_bearer(&mut headers, &token).map_err(|it| unavailable(it.message()))?;
            }
            let request = Request::builder().uri(&self.path).method(if body.is_some() {
                Method::POST
            } else {
                Method::GET
            });
            let request =
                request.body(body.clone().map_or_else(Body::empty, |it| Body::new(Full::new(it))));
            let mut request = request.map_err(unavailable)?;
            *request.headers_mut() = headers.clone();
            match connection.clone().oneshot(request).await {
                Err(error) if error.is::<NeverSent>() => failed = Some(connection),
                outcome => return outcome.map_err(|it| lost(&with_causes(&*it))),
            }
        }
        Err(unavailable("each connection closed before the request was sent"))
    }

    /// Never ends. An outage must be seen, for the next request to wait for the providers.
    pub(super) async fn stay_connected(&self) {
        loop {
            let is_open = self.connect(None).await.is_ok();
            sleep(if is_open { MIN_PAUSE } else { MAX_PAUSE }).await;
        }
    }

    async fn connect(
        &self,
        failed: Option<&Connection>,
    ) -> Result<(&Client, Connection), ToolError> {
        let deadline = Instant::now() + CONNECT_TIMEOUT;
        let opened = loop {
            let attempt = async {
                if !self.client.initialized() {
                    let _ =
                        self.client.set(Client::connect(self.urls.clone(), &self.identity).await?);
                }
                let client = self.client.get().ok_or(Error::NoUrl)?;
                Ok::<_, Error>((client, client.connection(failed).await?))
            };
            let error = match attempt.await {
                Ok(opened) => break opened,
                Err(error) => error,
            };
            let away = match &mut *self.availability.lock() {
                Availability::AwaySince(time) => time.elapsed(),
                present => {
                    warn!("{error}; will keep trying");
                    *present = Availability::AwaySince(Instant::now());
                    Duration::ZERO
                }
            };
            if Instant::now() >= deadline
                || matches!(&error, Error::Unreachable(all) if all.iter().all(|it| it.is_refusal()))
            {
                return Err(unavailable(error));
            }
            sleep((away / 4).clamp(MIN_PAUSE, MAX_PAUSE)).await;
        };
        let from = match &mut *self.availability.lock() {
            Availability::From(time) => *time,
            away => {
                info!("the gateway at {} answers", opened.1.url());
                let time = Instant::now() + PROVIDERS_RETURN;
                *away = Availability::From(time);
                time
            }
        };
        if from > Instant::now() {
            sleep_until(from).await;
        }
        Ok(opened)
    }
}
