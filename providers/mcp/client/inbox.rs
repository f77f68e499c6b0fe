//! Takes each message from a server to whatever waits for it, in the order of arrival.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock, atomic::Ordering::Relaxed},
};

use parking_lot::Mutex;
use serde_json::{json, value::RawValue};
use tokio::{
    sync::{Notify, mpsc, watch},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use super::{
    active_call::{ActiveCall, Incoming},
    failure::{RequestError, RpcError},
    message::{self, Message},
    pending::{NO_REQUEST, PendingRequests},
    roots::SessionRoots,
    turns::Turns,
};
use crate::{
    common::activity::Activity,
    proto::{
        questions::{ELICIT, InputRequest, LIST_ROOTS, SAMPLE},
        v1::{Log, LogLevel},
    },
    providers::mcp::json::{Object, compact, raw},
};

pub(crate) const RELATED_TASK: &str = "io.modelcontextprotocol/related-task";
/// As many as a provider may have calls, each of which can be cancelled.
const MAX_NOTICES: usize = 1 << 14;
/// Every error that we send a server begins so.
const OUR_ERROR: &str = "Toolgate: ";
const UNKNOWN_CALL: &str = "the question was not passed on. This server does not say which call asks, and another call is running or may still be running after it was cancelled. Try the call again later.";

type UpdateHandler = Box<dyn Fn(&str) + Send + Sync>;

pub(crate) struct Inbox {
    pub(super) pending: Mutex<PendingRequests>,
    /// Replies and cancellations. They are queued, since a reader that waited to write could
    /// deadlock with a server that does the same.
    pub(super) notices: mpsc::Sender<String>,
    /// Answers and progress. A server that is deadlocked may still log from another thread.
    pub activity: Activity,
    pub list_changed: Notify,
    /// The lists of prompts and resources.
    pub extras_changed: Notify,
    pub(super) acknowledged: Notify,
    /// The resources that callers follow, each until its lease ends.
    pub(super) subscribed: watch::Sender<BTreeMap<String, Instant>>,
    /// Is given the URI of each of those that changes.
    pub on_update: OnceLock<UpdateHandler>,
    pub turns: Turns,
    pub(super) roots: SessionRoots,
    /// Until then a request for roots is the session's, and no call's. None: the handshake goes on.
    pub(super) opening_until: Mutex<Option<Instant>>,
    /// How many such have come.
    pub(super) opening_requests: watch::Sender<usize>,
    /// The server can ask its questions only in a version of MCP that has sessions.
    pub needs_session: CancellationToken,
    pub closed: CancellationToken,
}

impl Inbox {
    pub(super) fn new() -> (Arc<Self>, mpsc::Receiver<String>) {
        let (notices, queued) = mpsc::channel(MAX_NOTICES);
        let (pending, list_changed, extras_changed, acknowledged, closed) = Default::default();
        let (subscribed, on_update, turns, roots) = Default::default();
        let (opening_until, opening_requests) = Default::default();
        let activity = Activity::new();
        let inbox = Self {
            pending,
            notices,
            activity,
            list_changed,
            extras_changed,
            acknowledged,
            subscribed,
            on_update,
            turns,
            roots,
            opening_until,
            opening_requests,
            needs_session: CancellationToken::new(),
            closed,
        };
        (Arc::new(inbox), queued)
    }

    /// Returns whether `bytes` held a message. `asked` is the request on whose own HTTP response
    /// they came, which an answer with no id must then be for.
    pub(super) fn receive(&self, bytes: &[u8], asked: Option<u64>) -> bool {
        let mut messages = message::parse(bytes);
        messages.retain(|it| !self.is_our_own(it));
        let has_any = !messages.is_empty();
        if !has_any && let Some(id) = message::id_of_broken_answer(bytes) {
            self.pending.lock().answer(id, Err(RequestError::Malformed("it is not JSON".into())));
        }
        for message in messages {
            match message {
                Message::Response { id, outcome } => {
                    self.activity.touch();
                    match (id.or(asked), outcome.map_err(RequestError::Rpc)) {
                        (Some(id), answer) => self.pending.lock().answer(id, answer),
                        (None, Err(failure)) => self.pending.lock().answer_unnamed(failure),
                        (None, Ok(_)) => {}
                    }
                }
                Message::Request { id, method, params } => self.serve(id, method, &params, asked),
                Message::Notification { method, params } => self.note(&method, &params, asked),
            }
        }
        has_any
    }

    /// A server may print what it receives. Our reply to that, printed in turn, would pass for its
    /// answer.
    fn is_our_own(&self, message: &Message) -> bool {
        let (id, method) = match message {
            Message::Request { id, method, .. } => (id, method),
            // A server may also fail a call with the error that we gave its question.
            Message::Response { id, outcome: Err(error) } => {
                return error.message.starts_with(OUR_ERROR)
                    && !id.is_some_and(|it| self.pending.lock().is_awaited(it));
            }
            _ => return false,
        };
        let ours =
            ["tools/", "prompts/", "resources/", "initialize", "server/discover", "subscriptions/"];
        ours.iter().any(|it| method.starts_with(it))
            || message::number(id).is_some_and(|it| self.pending.lock().is_unanswered(it))
    }

    pub(super) fn is_opening(&self) -> bool {
        self.opening_until.lock().is_none_or(|it| Instant::now() < it)
    }

    /// Answers a request of the server's. `result` is JSON on one line.
    pub(crate) fn reply(&self, id: &RawValue, result: Result<&str, &str>) {
        let error = |why| json!({"code": RpcError::METHOD_NOT_FOUND, "message": format!("{OUR_ERROR}{why}")});
        let field = result.map_or_else(
            |why| format!(r#""error":{}"#, error(why)),
            |it| format!(r#""result":{it}"#),
        );
        let _ = self.notices.try_send(format!(r#"{{"jsonrpc":"2.0","id":{id},{field}}}"#));
    }

    fn serve(&self, id: Box<RawValue>, method: String, params: &RawValue, asked: Option<u64>) {
        if ![ELICIT, SAMPLE, LIST_ROOTS].contains(&&*method) {
            return self.reply(
                &id,
                if method == "ping" { Ok("{}") } else { Err("the bridge has no such method.") },
            );
        }
        let is_unnamed = asked.is_none_or(|it| it == NO_REQUEST);
        if method == LIST_ROOTS && is_unnamed && self.roots.takes(&id) {
            return;
        }
        let params = Object::of(params).unwrap_or_default();
        let is_of_session = method == LIST_ROOTS && self.is_opening();
        let Some((call, was_unnamed)) =
            self.call_for(&params, asked).filter(|it| !(it.1 && is_of_session))
        else {
            self.opening_requests.send_modify(|it| *it += usize::from(is_of_session));
            self.pending
                .lock()
                .calls()
                .filter(|_| !is_of_session)
                .for_each(|it| self.turns.suspect(&it.name));
            return self.reply(&id, Err(UNKNOWN_CALL));
        };
        self.activity.touch();
        let request = InputRequest { method, params: Some(without_reserved_meta(params)) };
        if call
            .incoming
            .try_send(Incoming::Question { id: id.clone(), request, was_unnamed })
            .is_err()
        {
            self.reply(&id, Err("the call has too many messages waiting."));
        }
    }

    /// The call that a message is about, and whether the server has left that unsaid.
    fn call_for(&self, params: &Object<'_>, asked: Option<u64>) -> Option<(Arc<ActiveCall>, bool)> {
        let (mut pending, task) =
            (self.pending.lock(), params.object("_meta").object(RELATED_TASK).string("taskId"));
        match (task, asked.filter(|&it| it != NO_REQUEST)) {
            (Some(task), _) => {
                Some((pending.calls().find(|it| it.task_id.get() == Some(&task))?.clone(), false))
            }
            (None, Some(id)) => Some((pending.call(id)?.clone(), false)),
            (None, None) => Some((pending.only_call()?, true)),
        }
    }

    fn log(&self, params: &Object<'_>, asked: Option<u64>) -> Option<()> {
        let level = LogLevel::from_word(&params.string("level")?)?;
        let (call, was_unnamed) =
            self.call_for(params, asked).filter(|it| it.0.context.log_level().includes(level))?;
        if was_unnamed && !self.pending.lock().has_served_only(call.context.caller()) {
            return None;
        }
        let data_json = params.get("data").map_or("null".into(), |it| compact(it.get()));
        let mut log = Log {
            level: level.into(),
            logger: params.string("logger").unwrap_or_default(),
            data_json,
        };
        log.shorten();
        call.incoming.try_send(Incoming::Log(log)).ok()
    }

    /// The lists may have changed while we were not listening.
    pub(super) fn note_gap(&self) {
        self.list_changed.notify_one();
        self.extras_changed.notify_one();
    }

    /// A server may name a part of the resource that was subscribed to.
    pub(super) fn note_update(&self, uri: &str) {
        let is_within = |whole: &&String| {
            uri.strip_prefix(&***whole).is_some_and(|rest| {
                rest.is_empty() || rest.starts_with(['/', '#', '?']) || whole.ends_with('/')
            })
        };
        if let Some(on_update) = self.on_update.get() {
            self.subscribed.borrow().keys().filter(is_within).for_each(|it| on_update(it));
        }
    }

    fn note(&self, method: &str, params: &RawValue, asked: Option<u64>) {
        let fields = || Object::of(params).unwrap_or_default();
        match method {
            "notifications/progress" => {
                let report = fields();
                let (id, pending) =
                    (report.get("progressToken").and_then(message::number), self.pending.lock());
                if let Some(call) = id.and_then(|it| pending.call(it)) {
                    self.activity.touch();
                    let (done, words) = (report.parse("progress"), report.string("message"));
                    let total = report.parse("total");
                    call.context.progress(
                        done.unwrap_or_default(),
                        total,
                        words.unwrap_or_default(),
                    );
                }
            }
            "notifications/message" => _ = self.log(&fields(), asked),
            "notifications/cancelled" => {
                let id = fields().get("requestId").map_or("", RawValue::get);
                let pending = self.pending.lock();
                let askers = pending.calls().filter(|it| {
                    it.is_asking.load(Relaxed)
                        || it.incoming.capacity() < it.incoming.max_capacity()
                });
                askers.for_each(|it| _ = it.incoming.try_send(Incoming::Withdrawn(id.into())));
            }
            "notifications/resources/updated" => {
                self.note_update(&fields().string("uri").unwrap_or_default())
            }
            "notifications/tools/list_changed" => self.list_changed.notify_one(),
            "notifications/prompts/list_changed" | "notifications/resources/list_changed" => {
                self.extras_changed.notify_one()
            }
            "notifications/subscriptions/acknowledged" => {
                self.acknowledged.notify_waiters();
                self.note_gap();
            }
            _ => {}
        }
    }
}

fn without_reserved_meta(params: Object<'_>) -> Box<RawValue> {
    let meta = params.passed_meta();
    let mut fields = params.0;
    fields.remove("_meta");
    fields.extend(meta.as_deref().map(|it| ("_meta".into(), it)));
    raw(&fields)
}
