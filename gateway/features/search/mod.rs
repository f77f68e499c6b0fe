//! Finds tools by a query, among those that the caller can call now.
//!
//! The index is made at the first search, or from the start if tools are to be embedded.

mod document;
mod embeddings;
mod index;
mod rank;
mod vector;
mod view;
mod words;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{FutureExt, future::BoxFuture};
use indexmap::IndexMap;
use tokio::{
    sync::{Mutex, Semaphore, watch},
    task::spawn_blocking,
    time::{sleep, timeout_at},
};
use tokio_util::sync::CancellationToken;

use self::{
    embeddings::{Endpoint, RETRY_PAUSE},
    index::Index,
    rank::{Query, Ranking, rank},
    view::{Filter, View},
};
use crate::{
    gateway::{
        auth::{Authority, Caller},
        call::{Refusal, ToolFinder},
        catalog::Snapshot,
        config::SearchSettings,
        upstream::Registry,
    },
    proto::{
        search::{DEFAULT_LIMIT, MAX_LIMIT},
        v1::{FindToolsRequest, FindToolsResponse},
    },
};

const MAX_VIEWS: usize = 256;
const MAX_WAITING_SEARCHES: usize = 1024;
/// A caller with long lists makes its view in turns of this length, between other searches.
const TURN: Duration = Duration::from_millis(5);
const BATCH_TEXTS: usize = 32;
/// A search waits this long for the vectors of tools that have just come, if few are missing.
const VECTORS_TIMEOUT: Duration = Duration::from_secs(2);
const FEW_VECTORS: usize = 256;

pub(in crate::gateway) struct Search {
    registry: Arc<Registry>,
    authority: Arc<Authority>,
    endpoint: Option<Endpoint>,
    /// Whoever holds it works on a thread that serves no calls, so searches take one core at most.
    state: Arc<Mutex<State>>,
    permits: Semaphore,
    is_used: CancellationToken,
    /// Changed after each batch of tools, whether it got its vectors or not.
    batches: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    index: Index,
    /// By their filter's key, the most recently used last.
    views: IndexMap<String, View>,
}

enum Progress {
    Unfinished,
    LacksVectors,
    Done(Ranking),
}

impl State {
    fn search(&mut self, filter: &Filter, query: &Query, limit: usize, may_wait: bool) -> Progress {
        let key = filter.key();
        let view = self.views.shift_remove(&key).unwrap_or_default();
        self.views.drain(..self.views.len().saturating_sub(MAX_VIEWS - 1));
        let (index, view) = (&self.index, self.views.entry(key).or_insert(view));
        if !view.catch_up(index, filter, Instant::now() + TURN) {
            Progress::Unfinished
        } else if may_wait
            && index.unembedded().nth(FEW_VECTORS).is_none()
            && index.unembedded().any(|it| view.has(it.0))
        {
            Progress::LacksVectors
        } else {
            Progress::Done(rank(index, view, query, limit))
        }
    }
}

impl Search {
    pub fn new(
        settings: &SearchSettings,
        registry: Arc<Registry>,
        authority: Arc<Authority>,
    ) -> Arc<Self> {
        let (endpoint, mut state) = (Endpoint::new(settings), State::default());
        state.index.wants_vectors = endpoint.is_some();
        Arc::new(Self {
            registry,
            authority,
            endpoint,
            state: Mutex::new(state).into(),
            permits: Semaphore::new(MAX_WAITING_SEARCHES),
            is_used: CancellationToken::new(),
            batches: watch::Sender::new(()),
        })
    }

    /// Keeps the index and its vectors up to date. It never ends.
    pub async fn run(&self) {
        if self.endpoint.is_none() {
            self.is_used.cancelled().await;
        }
        let (mut changes, mut embedded) = (self.registry.watch_changes(), Vec::new());
        loop {
            changes.mark_unchanged();
            let new = std::mem::take(&mut embedded);
            let next_batch = self.with_state(|State { index, .. }, _| {
                new.into_iter().for_each(|(digest, vector)| index.set_vector(digest, vector));
                let batch = index.unembedded().take(BATCH_TEXTS);
                batch.map(|(_, digest, text)| (digest.to_owned(), text.to_owned())).unzip()
            });
            let (digests, texts): (Vec<_>, Vec<_>) = next_batch.await.unwrap_or_default();
            self.batches.send_replace(());
            let Some(endpoint) = self.endpoint.as_ref().filter(|_| !texts.is_empty()) else {
                let _ = changes.changed().await;
                continue;
            };
            match endpoint.embed_tools(&Vec::from_iter(texts.iter().map(String::as_str))).await {
                Some(vectors) => embedded.extend(digests.into_iter().zip(vectors)),
                None => sleep(RETRY_PAUSE).await,
            }
        }
    }

    /// The index is that of the snapshot.
    async fn with_state<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut State, Arc<Snapshot>) -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        let mut state = self.state.clone().lock_owned().await;
        let snapshot = self.registry.snapshot();
        let working = spawn_blocking(move || {
            state.index.catch_up(&snapshot);
            work(&mut state, snapshot)
        });
        working.await.map_err(|_| Refusal::NoThread)
    }

    async fn search(
        &self,
        caller: &Caller,
        request: &FindToolsRequest,
    ) -> Result<FindToolsResponse, Refusal> {
        let _permit = self.permits.try_acquire().map_err(|_| Refusal::ProviderFull)?;
        self.is_used.cancel();
        let limit = if request.limit == 0 { DEFAULT_LIMIT } else { request.limit.min(MAX_LIMIT) };
        let mut query = Query::new(&request.query);
        let endpoint = self.endpoint.as_ref().filter(|_| !request.query.trim().is_empty());
        if let Some(endpoint) = endpoint {
            query.vector = endpoint.embed_query(&request.query).await;
        }
        let is_down = endpoint.is_some() && query.vector.is_none();
        let (mut may_wait, deadline) = (query.vector.is_some(), Instant::now() + VECTORS_TIMEOUT);
        let asked = Arc::new((Filter::new(caller, &self.authority.policy()), query));
        let (ranking, snapshot) = loop {
            let (asked, mut batches) = (asked.clone(), self.batches.subscribe());
            let turn = self.with_state(move |state, snapshot| {
                (state.search(&asked.0, &asked.1, limit as usize, may_wait), snapshot)
            });
            match turn.await? {
                (Progress::Done(ranking), snapshot) => break (ranking, snapshot),
                (Progress::Unfinished, _) => {}
                (Progress::LacksVectors, _) => {
                    may_wait = timeout_at(deadline.into(), batches.changed()).await.is_ok();
                }
            }
        };
        let note = match ranking.without_vector {
            _ if is_down => {
                "The embeddings endpoint is down, or refuses the query, so tools are ranked by words alone."
            }
            0 => "",
            _ => "Some tools have no embedding, or none yet, and are ranked by words alone.",
        };
        let found = ranking.names.iter().filter_map(|it| snapshot.offered(caller, it.as_str()));
        Ok(FindToolsResponse {
            tools: found.map(|it| it.definition.tool.clone()).collect(),
            note: note.into(),
        })
    }
}

impl ToolFinder for Arc<Search> {
    fn find<'a>(
        &'a self,
        caller: &'a Caller,
        request: &'a FindToolsRequest,
    ) -> BoxFuture<'a, Result<FindToolsResponse, Refusal>> {
        self.search(caller, request).boxed()
    }
}
