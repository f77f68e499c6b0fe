//! What a handler knows of its call, and can say about it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use http::HeaderMap;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::Value;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::Question;
use crate::client::{Client, Connection, connection::add_bearer};
use crate::proto::{
    codes, duration_from_wire,
    questions::{InputRequests, InputResponses, MAX_ASK_BYTES, question_failed},
    v1::{
        Answer, Ask, AttachRequest, CallLog, CallProgress, CallSecrets, Caller, Capabilities,
        Decline, Invoke, Log, LogLevel, Progress, ToolError, attach_request::Message,
    },
};

/// The call that a handler is serving. Clones are cheap.
#[derive(Debug, Clone)]
pub struct Context(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    call_id: u64,
    caller: Caller,
    instance_id: Arc<str>,
    deadline: Option<Instant>,
    time_limit: Duration,
    traceparent: String,
    tracestate: String,
    as_caller: Option<Client>,
    cancel: CancellationToken,
    declined: Mutex<Option<Decline>>,
    secrets: CallSecrets,
    #[cfg(feature = "mcp")]
    placement: crate::proto::v1::Placement,
    outgoing: mpsc::Sender<AttachRequest>,
    /// The newest progress that found the outbox full.
    pending_progress: Mutex<Option<Progress>>,
    has_pending: Notify,
    capabilities: Capabilities,
    log_level: LogLevel,
    meta_json: String,
    asks: Mutex<Asks>,
}

/// The questions that wait for their answers.
#[derive(Debug, Default)]
struct Asks {
    last_id: u64,
    open: Vec<(u64, oneshot::Sender<Answer>)>,
    waiting_since: Option<Instant>,
    /// Before that.
    waited: Duration,
    /// Withdrawals that found no room.
    unsent: Vec<u64>,
}

impl Asks {
    fn close(&mut self, id: u64) -> Option<oneshot::Sender<Answer>> {
        let (_, waiter) = self.open.extract_if(.., |it| it.0 == id).next()?;
        if let Some(since) = self.waiting_since.take_if(|_| self.open.is_empty()) {
            self.waited += since.elapsed();
        }
        Some(waiter)
    }
}

/// Tells the caller that a question is void, if its future is dropped before the answer.
struct WithdrawOnDrop<'a>(&'a Context, u64);

impl Drop for WithdrawOnDrop<'_> {
    fn drop(&mut self) {
        let mut asks = self.0.0.asks.lock();
        if asks.close(self.1).is_some() {
            asks.unsent.push(self.1);
            self.0.0.has_pending.notify_one();
        }
    }
}

impl Context {
    pub(super) fn new(
        invoke: Invoke,
        connection: &Connection,
        instance_id: Arc<str>,
        time_limit: Duration,
        cancel: CancellationToken,
        outgoing: mpsc::Sender<AttachRequest>,
    ) -> Self {
        let left = duration_from_wire(invoke.timeout);
        Self(Arc::new(Shared {
            as_caller: caller_client(&invoke, connection),
            call_id: invoke.call_id,
            capabilities: invoke.capabilities.unwrap_or_default(),
            log_level: invoke.log_level(),
            meta_json: invoke.meta_json,
            asks: Mutex::default(),
            caller: invoke.caller.unwrap_or_default(),
            instance_id,
            deadline: left.map(|left| Instant::now() + left),
            time_limit: time_limit.max(left.unwrap_or_default()),
            traceparent: invoke.traceparent,
            tracestate: invoke.tracestate,
            cancel,
            declined: Mutex::new(None),
            secrets: invoke.secrets.unwrap_or_default(),
            #[cfg(feature = "mcp")]
            placement: invoke.placement.unwrap_or_default(),
            outgoing,
            pending_progress: Mutex::new(None),
            has_pending: Notify::new(),
        }))
    }

    /// Who is calling, as the gateway established it.
    pub fn caller(&self) -> &Caller {
        &self.0.caller
    }

    /// The caller's own secret of this name, which the tool must
    /// [need](super::Tool::needs_secret). Use it for this call alone.
    pub fn secret(&self, name: &str) -> Result<&str, ToolError> {
        self.0.secrets.values.get(name).map(String::as_str).ok_or_else(|| {
            let message = format!(
                "The tool was not sent the secret {name:?}. It does not declare that need, or the gateway is too old to send it."
            );
            ToolError::new(codes::PROVIDER_UNAVAILABLE, message)
        })
    }

    #[cfg(feature = "mcp")]
    pub(crate) fn secrets(&self) -> &CallSecrets {
        &self.0.secrets
    }

    #[cfg(feature = "mcp")]
    pub(crate) fn placement(&self) -> crate::proto::v1::Placement {
        self.0.placement
    }

    /// This process's id among its replicas.
    pub fn instance_id(&self) -> &str {
        &self.0.instance_id
    }

    /// When the gateway will cancel the call. It moves while the call waits for an answer.
    pub fn deadline(&self) -> Option<Instant> {
        self.0.deadline.map(|it| it + self.time_waited())
    }

    /// For answers to its questions, so far.
    pub(crate) fn time_waited(&self) -> Duration {
        let asks = self.0.asks.lock();
        asks.waited + asks.waiting_since.map_or(Duration::ZERO, |it| it.elapsed())
    }

    /// The `_meta` that the caller sent, as a JSON object, or nothing.
    pub fn meta_json(&self) -> &str {
        &self.0.meta_json
    }

    /// Which questions the caller can answer.
    pub fn capabilities(&self) -> Capabilities {
        self.0.capabilities
    }

    /// The least level of the log messages that the caller wants. Unspecified: none.
    pub fn log_level(&self) -> LogLevel {
        self.0.log_level
    }

    /// Asks the caller, and waits for the answer. That wait does not count toward the call's time
    /// limit. A caller that cannot answer gives `MCP_INPUT_REQUIRED` at once.
    pub async fn ask(&self, question: Question) -> Result<Value, ToolError> {
        let [answer] = self.ask_all([("answer", question)]).await?;
        Ok(answer)
    }

    /// Asks up to 16 questions at once, each under a key of its own.
    pub async fn ask_all<const N: usize>(
        &self,
        questions: [(&str, Question); N],
    ) -> Result<[Value; N], ToolError> {
        let requests = questions.iter().map(|(key, it)| ((*key).into(), it.0.clone())).collect();
        let responses = self.ask_raw(&requests).await?;
        let read = |key| serde_json::from_str(responses.get(key)?.get()).ok();
        Ok(questions.map(|(key, _)| read(key).unwrap_or_default()))
    }

    pub(crate) async fn ask_raw(
        &self,
        requests: &InputRequests,
    ) -> Result<InputResponses, ToolError> {
        self.0.capabilities.check(requests)?;
        let requests_json = serde_json::to_string(requests).unwrap_or_default();
        if requests_json.len() > MAX_ASK_BYTES {
            return Err(question_failed(format!("A question may have {MAX_ASK_BYTES} bytes.")));
        }
        let (waiter, answered) = oneshot::channel();
        let ask_id = {
            let asks = &mut *self.0.asks.lock();
            asks.last_id += 1;
            asks.open.push((asks.last_id, waiter));
            asks.waiting_since.get_or_insert_with(Instant::now);
            asks.last_id
        };
        let _open = WithdrawOnDrop(self, ask_id);
        let asking = async {
            self.send(Message::Ask(Ask { call_id: self.0.call_id, ask_id, requests_json })).await;
            answered.await.ok()
        };
        let answer = self.0.cancel.run_until_cancelled(asking).await.flatten();
        let Answer { responses_json, error, .. } =
            answer.ok_or_else(|| ToolError::new(codes::CANCELLED, "The call is over."))?;
        error.map_or(Ok(()), Err)?;
        Ok(serde_json::from_str(&responses_json).unwrap_or_default())
    }

    pub(super) fn take_answer(&self, answer: Answer) {
        let waiter = self.0.asks.lock().close(answer.ask_id);
        waiter.map(|it| it.send(answer));
    }

    /// Sends the caller a log message, if it has asked for those of this level.
    pub async fn log(&self, level: LogLevel, data: impl Serialize) {
        if self.0.log_level.includes(level) {
            let data_json = serde_json::to_string(&data).unwrap_or_default();
            self.send_log(Log { level: level.into(), data_json, ..Log::default() }).await;
        }
    }

    pub(crate) async fn send_log(&self, mut log: Log) {
        log.shorten();
        self.send(Message::Log(CallLog { call_id: self.0.call_id, log: Some(log) })).await;
    }

    async fn send(&self, message: Message) {
        // It fails only once the stream has ended, and the call with it.
        let _ = self.0.outgoing.send(message.into()).await;
    }

    pub(super) fn cancel(&self) {
        self.0.cancel.cancel();
    }

    /// How long a call of this tool may take. This caller may have set an earlier deadline.
    pub fn time_limit(&self) -> Duration {
        self.0.time_limit
    }

    /// The W3C `traceparent` to pass on: this call's span, or else the caller's, or nothing.
    pub fn traceparent(&self) -> &str {
        &self.0.traceparent
    }

    /// The caller's W3C `tracestate`, or nothing.
    pub fn tracestate(&self) -> &str {
        &self.0.tracestate
    }

    /// A client that lists and calls as this call's caller, in direct mode, until the call ends.
    /// Only `run_code` and the chats and team families get one.
    pub fn as_caller(&self) -> Option<&Client> {
        self.0.as_caller.as_ref()
    }

    /// Whether nobody waits for the call any more. Check it in work that dropping the handler's
    /// future does not stop, such as a blocking thread.
    pub fn is_cancelled(&self) -> bool {
        self.0.cancel.is_cancelled()
    }

    /// Ends when [`is_cancelled`](Self::is_cancelled) turns true.
    pub async fn cancelled(&self) {
        self.0.cancel.cancelled().await;
    }

    /// Tells the caller how far the call has come. Never waits: under load only the newest report
    /// is delivered.
    pub fn progress(&self, done: f64, total: Option<f64>, message: impl Into<String>) {
        let progress = Progress { done, total, message: message.into() };
        let mut pending_progress = self.0.pending_progress.lock();
        if let Ok(room) = self.0.outgoing.try_reserve() {
            *pending_progress = None;
            room.send(self.report(progress));
        } else {
            *pending_progress = Some(progress);
            self.0.has_pending.notify_one();
        }
    }

    /// Says that the handler did nothing, so the gateway may try a replica. Return the error: the
    /// caller gets it if there is none.
    pub fn decline(&self, error: ToolError) -> ToolError {
        self.decline_for(Decline::default(), error)
    }

    pub(crate) fn decline_for(&self, cause: Decline, error: ToolError) -> ToolError {
        *self.0.declined.lock() = Some(cause);
        error
    }

    pub(crate) fn take_decline(&self) -> Option<Decline> {
        self.0.declined.lock().take()
    }

    pub(super) async fn until_pending(&self) {
        self.0.has_pending.notified().await;
    }

    pub(super) async fn send_pending(&self) {
        let withdrawn = std::mem::take(&mut self.0.asks.lock().unsent);
        for ask_id in withdrawn {
            self.send(Message::Ask(Ask { call_id: self.0.call_id, ask_id, ..Ask::default() }))
                .await;
        }
        if self.0.pending_progress.lock().is_none() {
            return;
        }
        let Ok(room) = self.0.outgoing.reserve().await else { return };
        let mut pending_progress = self.0.pending_progress.lock();
        if let Some(progress) = pending_progress.take() {
            room.send(self.report(progress));
        }
    }

    fn report(&self, mut progress: Progress) -> AttachRequest {
        progress.shorten();
        Message::Progress(CallProgress { call_id: self.0.call_id, progress: Some(progress) }).into()
    }
}

fn caller_client(invoke: &Invoke, connection: &Connection) -> Option<Client> {
    if invoke.call_token.is_empty() {
        return None;
    }
    let mut headers = HeaderMap::new();
    add_bearer(&mut headers, &invoke.call_token).ok()?;
    for (name, value) in [("traceparent", &invoke.traceparent), ("tracestate", &invoke.tracestate)]
    {
        if let Some(value) = value.parse().ok().filter(|_| !value.is_empty()) {
            headers.insert(name, value);
        }
    }
    Some(Client::for_call_token(connection.clone(), headers))
}
