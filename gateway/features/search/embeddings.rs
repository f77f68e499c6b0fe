//! The client of an OpenAI-compatible embeddings endpoint.

use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout},
};
use tracing::{info, warn};
use url::Url;

use super::{document::start_of, vector::Vector};
use crate::{
    common::text::with_causes,
    gateway::config::{SearchSettings, Secret},
};

const QUERY_TIMEOUT: Duration = Duration::from_secs(3);
const BATCH_TIMEOUT: Duration = Duration::from_secs(60);
/// After a failure, searches do not wait for it for this long.
pub(super) const RETRY_PAUSE: Duration = Duration::from_secs(2);
const MAX_QUERIES_AT_ONCE: usize = 32;
const MAX_ANSWER_BYTES: usize = 16 << 20;
/// In bytes. Small models take 256 or 512 tokens, and some endpoints refuse more.
const SHORTER_TEXTS: [usize; 3] = [1000, 200, 30];

pub(super) struct Endpoint {
    url: Url,
    model: String,
    key: Option<Secret>,
    client: reqwest::Result<reqwest::Client>,
    queries: Semaphore,
    /// When it last failed, unless it has worked since.
    failed: Mutex<Option<Instant>>,
}

struct Failure {
    why: String,
    /// It may take shorter or fewer texts.
    is_about_input: bool,
}

fn failure(why: impl Into<String>) -> Failure {
    Failure { why: why.into(), is_about_input: false }
}

impl Endpoint {
    pub(super) fn new(settings: &SearchSettings) -> Option<Self> {
        let (url, model) = settings.endpoint()?;
        let client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
        Some(Self {
            url,
            model: model.into(),
            key: settings.embeddings_key.clone(),
            client: client.timeout(BATCH_TIMEOUT).build(),
            queries: Semaphore::new(MAX_QUERIES_AT_ONCE),
            failed: Mutex::default(),
        })
    }

    pub(super) async fn embed_query(&self, text: &str) -> Option<Vector> {
        if let Some(failed) = self.failed.lock().as_mut() {
            // One search at a time finds out whether it is back.
            (failed.elapsed() >= RETRY_PAUSE).then(|| *failed = Instant::now())?;
        }
        let asking = async {
            let _place = self.queries.acquire().await;
            self.embed_one(text).await
        };
        let outcome = timeout(QUERY_TIMEOUT, asking).await;
        self.record_outcome(
            outcome.unwrap_or_else(|_| Err(failure(format!("it takes over {QUERY_TIMEOUT:?}")))),
        )?
    }

    /// None if the endpoint is down. Otherwise each is None if it refuses that text.
    pub(super) async fn embed_tools(&self, texts: &[&str]) -> Option<Vec<Option<Vector>>> {
        let embedding = async {
            match self.request(texts).await {
                Err(Failure { is_about_input: true, .. }) => {}
                outcome => return outcome.map(|it| it.into_iter().map(Some).collect()),
            }
            let mut vectors = Vec::new();
            for text in texts {
                vectors.push(self.embed_one(text).await?);
            }
            Ok(vectors)
        };
        self.record_outcome(embedding.await)
    }

    fn record_outcome<T>(&self, outcome: Result<T, Failure>) -> Option<T> {
        let now = outcome.is_err().then(Instant::now);
        match (std::mem::replace(&mut *self.failed.lock(), now), &outcome) {
            (None, Err(it)) => warn!(
                "tools are ranked by words alone, since search.embeddings_url fails: {}",
                it.why
            ),
            (Some(_), Ok(_)) => info!("search.embeddings_url works again"),
            _ => {}
        }
        outcome.ok()
    }

    /// None if it refuses this text, and takes others.
    async fn embed_one(&self, text: &str) -> Result<Option<Vector>, Failure> {
        for bytes in SHORTER_TEXTS {
            match self.request(&[start_of(text, bytes)]).await {
                Err(refusal) if refusal.is_about_input => {}
                outcome => return outcome.map(|mut it| it.pop()),
            }
        }
        self.request(&["test"]).await.map(|_| None)
    }

    /// Gives a vector for each text. Its errors hold neither the URL nor the answer, which may hold a key.
    async fn request(&self, texts: &[&str]) -> Result<Vec<Vector>, Failure> {
        #[derive(Deserialize)]
        struct Answer {
            data: Vec<Item>,
        }
        #[derive(Deserialize)]
        struct Item {
            #[serde(default)]
            index: usize,
            embedding: Vec<f32>,
        }
        let client = self.client.as_ref().map_err(|it| failure(with_causes(it)))?;
        let request =
            client.post(self.url.clone()).json(&json!({"model": self.model, "input": texts}));
        let sent = self.key.iter().fold(request, |it, key| it.bearer_auth(&key.0)).send().await;
        let response = sent.map_err(|it| failure(with_causes(&it.without_url())))?;
        let status = response.status();
        if !status.is_success() {
            // llama.cpp and Ollama refuse a long text with 500.
            let is_about_input = matches!(status.as_u16(), 400 | 413 | 422 | 500);
            return Err(Failure { why: format!("it answers HTTP {status}"), is_about_input });
        }
        let body = Limited::new(reqwest::Body::from(response), MAX_ANSWER_BYTES).collect().await;
        let body = body.map_err(|_| failure("its answer is cut short, or too large"))?.to_bytes();
        let mut items = serde_json::from_slice(&body).map_or(Vec::new(), |it: Answer| it.data);
        items.sort_by_key(|it| it.index);
        let vectors =
            Option::<Vec<_>>::from_iter(items.iter().map(|it| Vector::new(&it.embedding)));
        vectors.filter(|it| it.len() == texts.len()).ok_or(Failure {
            why: "its answer does not have data[].embedding for each text".into(),
            is_about_input: true,
        })
    }
}
