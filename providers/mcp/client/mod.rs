//! An MCP client for one server, over stdio, Streamable HTTP or HTTP+SSE. It knows nothing of what
//! the bridge makes of the answers.
//!
//! It is our own because a gateway needs what SDKs do not give: JSON that passes through as text,
//! forgiveness for what real servers send, and certainty on whether a request has arrived.

mod active_call;
mod bearer;
mod connection;
mod endpoint;
mod events;
mod failure;
mod handshake;
mod inbox;
mod message;
mod pending;
mod request;
mod roots;
mod sse;
mod stdio;
mod streamable;
mod subscriptions;
mod turns;

use std::{
    collections::HashMap,
    convert::Infallible,
    future,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{StreamExt, stream};
use http::{HeaderName, HeaderValue};
use serde_json::Value;
use tokio::{
    process::{ChildStdin, ChildStdout},
    sync::{Mutex, mpsc, watch},
    task::JoinSet,
    time::{Instant, sleep, timeout, timeout_at},
};
use tokio_util::sync::CancellationToken;
use url::Url;

pub(super) use self::{
    active_call::{ActiveCall, Incoming},
    bearer::{Bearer, Challenge, Refused},
    failure::{RequestError, RpcError},
    inbox::RELATED_TASK,
    pending::Purpose,
    request::{Request, Session},
    roots::RootsGuard,
};
use self::{
    connection::{Connection, Transport},
    endpoint::Endpoint,
    inbox::Inbox,
    pending::Answer,
    stdio::Pipes,
    streamable::{LISTEN_RETRY, Streamable},
};
use crate::{proto::v1::LogLevel, providers::child::server::OutputTail};

/// Well above the usual limit on results.
pub(super) const MAX_MESSAGE_BYTES: usize = 64 << 20;
/// A server may ask for roots when a session begins, and take them as the folders that it may touch.
const OPENING_TIME: Duration = Duration::from_secs(3);
const MAX_CONCURRENT_NOTICES: usize = 16;
const SET_LEVEL_TIMEOUT: Duration = Duration::from_secs(2);
const RESUBSCRIBE_DELAY: Duration = Duration::from_secs(1);

pub(super) struct Client {
    connection: Connection,
    session: watch::Sender<Arc<Session>>,
    /// Requests that find the session expired share one new one.
    renewing: Mutex<()>,
    has_one_session: AtomicBool,
    /// Its one session is over.
    pub expired: CancellationToken,
}

impl Client {
    /// Its work goes on for as long as `tasks` do.
    pub(super) async fn over_pipes(
        pipes: (ChildStdin, ChildStdout),
        output_tail: OutputTail,
        discovers: bool,
        tasks: &mut JoinSet<()>,
    ) -> Result<Arc<Self>, RequestError> {
        let (inbox, notices) = Inbox::new();
        let transport = Transport::Stdio(Pipes::new(pipes, output_tail, &inbox, tasks));
        Self::start(
            Connection { transport, inbox, bearer: Arc::default() },
            notices,
            discovers,
            tasks,
        )
        .await
    }

    /// Tries Streamable HTTP, and then HTTP+SSE.
    pub(super) async fn over_http(
        url: &Url,
        headers: &HashMap<HeaderName, HeaderValue>,
        bearer: &Arc<Bearer>,
        discovers: bool,
        tasks: &mut JoinSet<()>,
    ) -> Result<Arc<Self>, RequestError> {
        let (endpoint, (inbox, notices)) = (Endpoint::new(url, headers, bearer)?, Inbox::new());
        let http = Streamable { endpoint: endpoint.clone(), inbox: inbox.clone() };
        let connection =
            Connection { transport: Transport::Streamable(http), inbox, bearer: bearer.clone() };
        let first = match Self::start(connection, notices, discovers, tasks).await {
            Err(failure) if may_speak_sse(&failure) => failure,
            outcome => return outcome,
        };
        let (inbox, notices) = Inbox::new();
        let connection =
            Connection { transport: Transport::Sse(endpoint), inbox, bearer: bearer.clone() };
        // Of the two failures, the one from the transport that it speaks says more.
        Self::start(connection, notices, false, tasks).await.map_err(|second| {
            if matches!(first.status(), Some(404 | 405)) { second } else { first }
        })
    }

    async fn start(
        connection: Connection,
        notices: mpsc::Receiver<String>,
        discovers: bool,
        tasks: &mut JoinSet<()>,
    ) -> Result<Arc<Self>, RequestError> {
        let (session, renewing, has_one_session, expired) = Default::default();
        let client = Arc::new(Self { connection, session, renewing, has_one_session, expired });
        tasks.spawn(client.clone().send_notices(notices));
        let session = handshake::open(&client.connection, discovers).await?;
        *client.inbox().opening_until.lock() = Some(Instant::now() + OPENING_TIME);
        client.session.send_replace(session.into());
        tasks.spawn(client.clone().listen());
        tasks.spawn(client.clone().keep_subscriptions());
        Ok(client)
    }

    pub(super) fn session(&self) -> Arc<Session> {
        self.session.borrow().clone()
    }

    pub(super) fn inbox(&self) -> &Inbox {
        &self.connection.inbox
    }

    /// Whether it is about an OAuth token, and so about neither the session nor the server's health.
    pub(super) fn is_about_token(&self, failure: &RequestError) -> bool {
        failure.challenge().is_some() && self.connection.bearer.is_expected()
    }

    /// Whether calls repeat some of their arguments in headers.
    pub(super) fn mirrors_arguments(&self) -> bool {
        self.connection.streamable().is_some() && self.session().is_stateless()
    }

    /// Whether the server may remember one request in the next.
    pub(super) fn may_keep_state(&self) -> bool {
        self.connection.streamable().is_none() || self.session.borrow().id.get().is_some()
    }

    /// Waits until the server has asked for roots as often as it did at the start of `earlier`.
    /// After that, a request for them is a call's.
    pub(super) async fn await_opening_requests(&self, earlier: &Self) {
        let mut counts = earlier.inbox().opening_requests.subscribe();
        let until = earlier.inbox().opening_until.lock().unwrap_or_else(Instant::now);
        if !self.session().is_stateless() {
            let _ = timeout_at(until, counts.wait_for(|it| *it > 0)).await;
        }
        let (expected, mut seen) = (*counts.borrow(), self.inbox().opening_requests.subscribe());
        let _ = timeout(OPENING_TIME, seen.wait_for(|it| *it >= expected)).await;
        // One that was not seen to start in this version may yet ask.
        if !earlier.session().is_stateless() {
            *self.inbox().opening_until.lock() = Some(Instant::now());
        }
    }

    /// For a user who must be told that its state is gone, and not be served without it.
    pub(super) fn keep_to_this_session(&self) {
        self.has_one_session.store(true, Relaxed);
    }

    pub(super) fn has_calls(&self) -> bool {
        self.inbox().pending.lock().has_calls()
    }

    /// Until when running calls can account for the server's silence.
    pub(super) fn busy_until(&self) -> Option<Instant> {
        self.inbox().pending.lock().busy_until(self.inbox().activity.last())
    }

    /// A request that finds its session expired has not run, and is sent again in a new one.
    pub(super) async fn request(&self, request: &Request) -> Answer {
        let session = self.session();
        match self.connection.exchange(&session, request).await {
            Err(failure) => Box::pin(self.resend_if_expired(&session, request, failure)).await,
            answer => answer,
        }
    }

    async fn resend_if_expired(
        &self,
        session: &Arc<Session>,
        request: &Request,
        failure: RequestError,
    ) -> Answer {
        if !self.has_expired(session, request, &failure).await {
            return Err(failure);
        }
        self.renew(session).await.map_err(|it| {
            RequestError::unsent(format!("its session ended, and no new one began: {it}"))
        })?;
        if request.needs_its_session {
            return Err(RequestError::unsent("its state would be missing".to_owned()));
        }
        self.connection.exchange(&self.session(), request).await
    }

    pub(super) async fn ping(&self) -> Answer {
        let method = if self.session().is_stateless() { "server/discover" } else { "ping" };
        self.request(&Request { purpose: Purpose::Ping, ..Request::new(method) }).await
    }

    /// Before 2026 a server has one level for the session, which is the least that any call has wanted.
    pub(super) async fn ensure_logging(&self, wanted: LogLevel) {
        let session = self.session();
        if wanted == LogLevel::Unspecified || session.is_stateless() || !session.has_logging {
            return;
        }
        let mut level = session.log_level.lock().await;
        if !level.includes(wanted) {
            let request = Request::new("logging/setLevel").with("level", wanted.word());
            let _ = Box::pin(timeout(SET_LEVEL_TIMEOUT, self.request(&request))).await;
            *level = wanted;
        }
    }

    async fn has_expired(
        &self,
        session: &Session,
        request: &Request,
        failure: &RequestError,
    ) -> bool {
        if session.id.get().is_none() && session.stream.is_none() {
            let is_http = self.connection.streamable().is_some();
            return is_http && failure.has_code(RpcError::UNSUPPORTED_VERSION);
        }
        let is_turned_away = |failure: &RequestError| {
            matches!(failure.status(), Some(400..=404 | 410)) && !self.is_about_token(failure)
        };
        // With an error of the tool's own, a 404 says nothing of the session.
        let is_unknown_session = failure.status() == Some(404)
            && failure.rpc_error().is_none_or(|it| it.message.to_lowercase().contains("session"));
        match request.purpose {
            _ if !is_turned_away(failure) => false,
            Purpose::Query | Purpose::SlowQuery(_) | Purpose::Call(_) if is_unknown_session => true,
            // Servers say 400, 401 or 403 both of a session and of one request. A session may hold
            // callers' state, so it is kept if it still serves a listing.
            _ => {
                let listed = self.connection.exchange(session, &Request::new("tools/list")).await;
                listed.is_err_and(|it| is_turned_away(&it))
            }
        }
    }

    async fn renew(&self, expired: &Arc<Session>) -> Result<(), RequestError> {
        if self.has_one_session.load(Relaxed) {
            self.expired.cancel();
            return Err(RequestError::unsent("its state would be missing".to_owned()));
        }
        let _alone = self.renewing.lock().await;
        if Arc::ptr_eq(expired, &self.session()) {
            *self.inbox().opening_until.lock() = Some(Instant::now() + OPENING_TIME);
            let session = handshake::open(&self.connection, true).await?;
            self.session.send_replace(session.into());
            self.inbox().note_gap();
        }
        Ok(())
    }

    /// Tells an HTTP server that its session is over.
    pub(super) async fn end(&self) {
        if let Some(http) = self.connection.streamable() {
            http.end(&self.session()).await;
        }
    }

    async fn send_notices(self: Arc<Self>, mut notices: mpsc::Receiver<String>) {
        let send = async |notice| self.connection.notify(&self.session(), notice).await;
        stream::poll_fn(|cx| notices.poll_recv(cx))
            .for_each_concurrent(MAX_CONCURRENT_NOTICES, send)
            .await;
    }

    /// Listens for changes to the list, in whatever way the current session has for that.
    async fn listen(self: Arc<Self>) {
        let mut sessions = self.session.subscribe();
        loop {
            let session = sessions.borrow_and_update().clone();
            let listening = async {
                if let Some(stream) = &session.stream {
                    stream.ended.cancelled().await;
                    self.inbox().closed.cancel();
                }
                match self.connection.streamable() {
                    _ if session.is_stateless() && !session.announced.is_empty() => {
                        self.listen_for(
                            &session,
                            session.announced.iter().map(|it| (*it, true)).collect(),
                        )
                        .await
                    }
                    Some(http) if !session.is_stateless() => {
                        http.listen(&session, &self.connection.bearer).await
                    }
                    _ => future::pending().await,
                }
            };
            tokio::select! {
                biased;
                _ = sessions.changed() => {}
                never = listening => match never {},
            }
        }
    }

    async fn listen_for(&self, session: &Session, notifications: Value) -> Infallible {
        let request =
            Request { purpose: Purpose::Subscription, ..Request::new("subscriptions/listen") };
        let request = request.with("notifications", notifications);
        let mut tokens = self.connection.bearer.token.subscribe();
        loop {
            let ended = self.connection.exchange(session, &request).await;
            if ended.is_err_and(|it| it.rpc_error().is_some() || it.challenge().is_some()) {
                let _ = timeout(LISTEN_RETRY, tokens.changed()).await;
            }
            sleep(RESUBSCRIBE_DELAY).await;
        }
    }
}

/// Whether a failed handshake over Streamable HTTP may come from a server of the older transport.
fn may_speak_sse(failure: &RequestError) -> bool {
    match failure.status() {
        Some(status) => !matches!(status, 401 | 403 | 429 | 502..=504),
        None => matches!(failure, RequestError::Malformed(_) | RequestError::Lost(_)),
    }
}
