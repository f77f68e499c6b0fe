//! `web_search`: several backends behind one schema.
//!
//! No backend knows of another, or of how results are shown.

mod brave;
mod searxng;
mod tavily;

use std::{env, sync::Arc, time::Duration};

use http::{HeaderMap, HeaderValue, StatusCode, header::RETRY_AFTER};
use reqwest::{Client, RequestBuilder};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep, timeout_at},
};
use url::Url;

use super::{Config, download::read_capped, proxy::Proxy};
use crate::{
    common::text::{abridge, with_causes},
    providers::sdk::{Structured, ToolError},
};

const DEFAULT_RESULTS: usize = 8;
/// Three in turn fit within the call's timeout.
const BACKEND_TIMEOUT: Duration = Duration::from_secs(12);
/// A search waits this long for its turn at a backend that limits, and then still has time to ask.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(24);
/// The longest pause that a backend may ask for, and that we wait out rather than report.
const MAX_PAUSE: Duration = Duration::from_secs(3);
/// Others may use the same key, and take the turn that we waited for.
const TRIES_PER_TURN: usize = 3;

#[derive(Deserialize)]
pub(super) struct Arguments {
    query: String,
    max_results: Option<usize>,
}

#[derive(Serialize, schemars::JsonSchema)]
pub(super) struct Hits {
    results: Vec<Hit>,
}

#[derive(Serialize, schemars::JsonSchema)]
struct Hit {
    title: String,
    url: String,
    snippet: String,
}

/// One search service's request and response formats.
trait Backend: Send + Sync {
    fn name(&self) -> &'static str;
    fn request(
        &self,
        client: &Client,
        query: &str,
        count: usize,
    ) -> Result<RequestBuilder, SearchError>;
    fn read(&self, query: &str, answer: &BackendResponse) -> Result<Vec<Hit>, SearchError>;
}

struct BackendResponse {
    status: StatusCode,
    headers: HeaderMap,
    /// Null if it is not JSON.
    body: Value,
}

/// A backend, and the searches that wait for its rate limit.
struct QueuedBackend {
    backend: Box<dyn Backend>,
    queue: Mutex<()>,
}

enum SearchError {
    /// Each holds the variable to fix.
    KeyMissing(&'static str),
    KeyRefused(&'static str),
    Limited {
        /// How long the backend asks us to wait.
        pause: Option<Duration>,
        advice: &'static str,
    },
    /// Holds the backend's limit, in words.
    QueryTooLong(&'static str),
    /// Sending the same search again will not help.
    Permanent(String),
    Transient(String),
}

pub(super) struct Searcher {
    client: Client,
    services: Vec<QueuedBackend>,
}

impl Searcher {
    pub(super) fn new(config: &Config, proxy: Option<&Proxy>) -> reqwest::Result<Self> {
        let mut backends: Vec<Box<dyn Backend>> = Vec::new();
        if let Some(base) = &config.searxng {
            backends.push(Box::new(searxng::Searxng::new(base)));
        }
        if config.brave {
            backends.push(Box::new(brave::Brave::new(config.brave_url.as_ref())));
        }
        if config.tavily {
            backends.push(Box::new(tavily::Tavily::new(config.tavily_url.as_ref())));
        }
        let services = backends
            .into_iter()
            .map(|backend| QueuedBackend { backend, queue: Mutex::new(()) })
            .collect();
        // The operator chose these hosts, so the proxy may resolve them.
        let client = proxy.map_or_else(super::client, |it| super::client().proxy(it.by_name()));
        Ok(Self { client: client.timeout(BACKEND_TIMEOUT).build()?, services })
    }

    pub(super) fn has_backends(&self) -> bool {
        !self.services.is_empty()
    }

    pub(super) async fn run(
        self: Arc<Self>,
        arguments: Arguments,
    ) -> Result<Structured<Hits>, ToolError> {
        let count = arguments.max_results.unwrap_or(DEFAULT_RESULTS);
        let (query, deadline) = (&arguments.query, Instant::now() + QUEUE_TIMEOUT);
        let mut failures = Vec::new();
        for service in &self.services {
            match self.ask(&*service.backend, query, count).await {
                Ok(hits) => return Ok(present(hits, count)),
                Err(failure) => {
                    // Or a backend that always falls through to the next would stay broken unseen.
                    if failure.short_pause().is_none() {
                        tracing::warn!("{}", failure.to_error(service.backend.name()));
                    }
                    failures.push((service, failure));
                }
            }
        }
        // Only now, since another backend's answer at once is better than a wait.
        if let Some((service, failure)) =
            failures.iter_mut().find(|(_, it)| it.short_pause().is_some())
            && let Ok(_turn) = timeout_at(deadline, service.queue.lock()).await
        {
            for _ in 0..TRIES_PER_TURN {
                let pause = failure.short_pause().filter(|&it| Instant::now() + it < deadline);
                let Some(pause) = pause else { break };
                sleep(pause).await;
                match self.ask(&*service.backend, query, count).await {
                    Ok(hits) => return Ok(present(hits, count)),
                    Err(next) => *failure = next,
                }
            }
        }
        let errors =
            failures.iter().map(|(service, failure)| failure.to_error(service.backend.name()));
        let all = errors.reduce(|first, next| ToolError {
            message: format!("{} {}", first.message, next.message),
            retryable: first.retryable || next.retryable,
            retry_after_ms: first.retry_after_ms.into_iter().chain(next.retry_after_ms).min(),
            ..first
        });
        Err(all.expect("the tool is offered only with a backend"))
    }

    async fn ask(
        &self,
        backend: &dyn Backend,
        query: &str,
        count: usize,
    ) -> Result<Vec<Hit>, SearchError> {
        // Without the URL, which may hold a password.
        let broken =
            |error: reqwest::Error| SearchError::Transient(with_causes(&error.without_url()));
        let mut response =
            backend.request(&self.client, query, count)?.send().await.map_err(broken)?;
        let (body, _) = read_capped(&mut response).await.map_err(broken)?;
        let (status, headers) = (response.status(), response.headers().clone());
        let body = serde_json::from_slice(&body).unwrap_or_default();
        backend.read(query, &BackendResponse { status, headers, body })
    }
}

impl SearchError {
    /// For a response that the backend has no reading of its own for.
    fn of(BackendResponse { status, headers, .. }: &BackendResponse, detail: &Value) -> Self {
        let detail = detail.as_str().map(|text| format!(" ({})", abridge(text, 300)));
        let said = format!("it answered HTTP {status}{}", detail.unwrap_or_default());
        match status.as_u16() {
            429 => {
                let seconds =
                    headers.get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
                Self::Limited { pause: seconds.map(Duration::from_secs), advice: "" }
            }
            200..=399 => Self::Permanent(format!("{said} and no results; check its URL")),
            408 | 500.. => Self::Transient(said),
            _ => Self::Permanent(said),
        }
    }

    fn short_pause(&self) -> Option<Duration> {
        let Self::Limited { pause, .. } = self else { return None };
        pause.filter(|&it| it <= MAX_PAUSE)
    }

    fn to_error(&self, backend: &str) -> ToolError {
        let fix = |variable| format!("An operator sets {variable} and restarts the web provider.");
        let (code, message, retryable) = match self {
            Self::KeyMissing(variable) => {
                ("WEB_KEY_MISSING", format!("{backend} has no API key. {}", fix(variable)), false)
            }
            Self::KeyRefused(variable) => (
                "WEB_KEY_REFUSED",
                format!("{backend} refused its API key. {}", fix(variable)),
                false,
            ),
            Self::Limited { advice, .. } => (
                "WEB_RATE_LIMITED",
                format!("{backend} is limiting searches. Try later.{advice}"),
                true,
            ),
            Self::QueryTooLong(limit) => (
                "WEB_QUERY_TOO_LONG",
                format!("{backend} takes a query of at most {limit}. Search for fewer words."),
                false,
            ),
            Self::Permanent(why) => {
                ("WEB_SEARCH_FAILED", format!("{backend} failed: {why}."), false)
            }
            Self::Transient(why) => {
                ("WEB_SEARCH_FAILED", format!("{backend} failed: {why}."), true)
            }
        };
        let mut error = ToolError::new(code, message).with_retryable(retryable);
        if let Self::Limited { pause: Some(pause), .. } = self {
            error.retry_after_ms = pause.as_millis().try_into().ok();
        }
        error
    }
}

/// A header that holds the key in `variable`, after `prefix`.
fn key_header(variable: &'static str, prefix: &str) -> Result<HeaderValue, SearchError> {
    let key = env::var(variable).unwrap_or_default();
    if key.trim().is_empty() {
        return Err(SearchError::KeyMissing(variable));
    }
    let header = HeaderValue::try_from(format!("{prefix}{}", key.trim()));
    let mut header = header.map_err(|_| SearchError::KeyRefused(variable))?;
    header.set_sensitive(true);
    Ok(header)
}

/// `path` below `base`, unless the operator gave the whole endpoint.
fn endpoint(base: &Url, path: &str) -> String {
    let mut url = base.clone();
    url.set_path(&format!("{}{path}", base.path().trim_end_matches('/').trim_end_matches(path)));
    url.into()
}

/// The entries that have a URL. All three services name their fields alike, but for the snippet.
fn hits(entries: &Value, snippet: &str, clean: fn(&str) -> String) -> Vec<Hit> {
    let hit = |entry: &Value| {
        let field = |name: &str| clean(entry[name].as_str().unwrap_or_default());
        Some(Hit {
            url: abridge(entry["url"].as_str()?, 4000).into_owned(),
            title: abridge(&field("title"), 300).into_owned(),
            snippet: abridge(&field(snippet), 1500).into_owned(),
        })
    };
    entries.as_array().into_iter().flatten().filter_map(hit).collect()
}

fn present(mut results: Vec<Hit>, count: usize) -> Structured<Hits> {
    results.truncate(count);
    let entries = (1..).zip(&results).map(|(rank, Hit { title, url, snippet })| {
        format!("{rank}. {title}\n   {url}\n   {snippet}").trim_end().to_owned()
    });
    let text = entries.collect::<Vec<_>>().join("\n\n");
    Structured {
        text: if text.is_empty() { "No results.".into() } else { text },
        value: Hits { results },
    }
}
