//! `web_search`: several backends behind one schema.

mod brave;
mod searxng;
mod tavily;

use std::{env, sync::Arc, time::Duration};

use http::{HeaderValue, StatusCode};
use reqwest::{Client, RequestBuilder};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::{Config, download::read_capped};
use crate::{
    proto::text::{abridge, with_causes},
    providers::sdk::{Structured, ToolError},
};

const USUAL_RESULTS: usize = 8;
/// Three in turn fit within the call's timeout.
const BACKEND_TIMEOUT: Duration = Duration::from_secs(12);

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
    ) -> Result<RequestBuilder, Failure>;
    /// `body` is null if the response is not JSON.
    fn read(&self, status: StatusCode, body: &Value) -> Result<Vec<Hit>, Failure>;
}

enum Failure {
    /// Each holds the variable to fix.
    KeyMissing(&'static str),
    KeyRefused(&'static str),
    Limited,
    /// Sending the same search again will not help.
    Permanent(String),
    Passing(String),
}

pub(super) struct Searcher {
    client: Client,
    backends: Vec<Box<dyn Backend>>,
}

impl Searcher {
    pub(super) fn new(config: &Config) -> reqwest::Result<Self> {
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
        Ok(Self { client: super::client().timeout(BACKEND_TIMEOUT).build()?, backends })
    }

    pub(super) fn has_backends(&self) -> bool {
        !self.backends.is_empty()
    }

    pub(super) async fn run(
        self: Arc<Self>,
        arguments: Arguments,
    ) -> Result<Structured<Hits>, ToolError> {
        let count = arguments.max_results.unwrap_or(USUAL_RESULTS);
        let mut errors = Vec::new();
        for backend in &self.backends {
            match self.ask(backend.as_ref(), &arguments.query, count).await {
                Ok(hits) => return Ok(present(hits, count)),
                Err(failure) => errors.push(failure.into_error(backend.name())),
            }
            // Or a backend that always falls through to the next would stay broken unseen.
            errors.last().inspect(|error| tracing::warn!("{error}"));
        }
        let all = errors.into_iter().reduce(|first, next| ToolError {
            message: format!("{} {}", first.message, next.message),
            retryable: first.retryable || next.retryable,
            ..first
        });
        Err(all.expect("the tool is offered only with a backend"))
    }

    async fn ask(
        &self,
        backend: &dyn Backend,
        query: &str,
        count: usize,
    ) -> Result<Vec<Hit>, Failure> {
        // Without the URL, which may hold a password.
        let broken = |error: reqwest::Error| Failure::Passing(with_causes(&error.without_url()));
        let mut response =
            backend.request(&self.client, query, count)?.send().await.map_err(broken)?;
        let (body, _) = read_capped(&mut response).await.map_err(broken)?;
        backend.read(response.status(), &serde_json::from_slice(&body).unwrap_or_default())
    }
}

impl Failure {
    /// For a response that the backend has no reading of its own for.
    fn of(status: StatusCode, detail: &Value) -> Self {
        let detail = detail.as_str().map(|text| format!(" ({})", abridge(text, 300)));
        let said = format!("it answered HTTP {status}{}", detail.unwrap_or_default());
        match status.as_u16() {
            429 => Self::Limited,
            200..=399 => Self::Permanent(format!("{said} and no results; check its URL")),
            500.. => Self::Passing(said),
            _ => Self::Permanent(said),
        }
    }

    fn into_error(self, backend: &str) -> ToolError {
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
            Self::Limited => {
                ("WEB_RATE_LIMITED", format!("{backend} is limiting searches. Try later."), true)
            }
            Self::Permanent(why) => {
                ("WEB_SEARCH_FAILED", format!("{backend} failed: {why}."), false)
            }
            Self::Passing(why) => ("WEB_SEARCH_FAILED", format!("{backend} failed: {why}."), true),
        };
        ToolError::new(code, message).with_retryable(retryable)
    }
}

/// A header that holds the key in `variable`, after `prefix`.
fn key_header(variable: &'static str, prefix: &str) -> Result<HeaderValue, Failure> {
    let key = env::var(variable).unwrap_or_default();
    if key.trim().is_empty() {
        return Err(Failure::KeyMissing(variable));
    }
    let header = HeaderValue::try_from(format!("{prefix}{}", key.trim()));
    let mut header = header.map_err(|_| Failure::KeyRefused(variable))?;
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
