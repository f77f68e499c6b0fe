//! The life of a call, from either door to a provider's stream and back.

mod arguments;
mod at_most_once;
mod check;
mod dispatch;
mod entitle;
mod hook;
mod observe;
mod record;
mod refusal;
mod route;
mod streamed;
mod trace;
mod trail;

use std::{
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

use bytestring::ByteString;
pub(super) use check::check_model;
pub(super) use hook::{Hook, HookGuard, LateCancel};
pub(super) use refusal::Refusal;
pub(super) use streamed::{Event, events, progress_channel, reports};
use tokio::{sync::broadcast, time::Instant};
pub(super) use trace::TraceContext;
pub(super) use trail::{Notes, Spent, Trail};

use self::{
    arguments::Checker, at_most_once::History, entitle::Pass, observe::Watch, record::Entry,
};
use super::{Node, access::Caller, attach::Errand, budget::Tab, json::Tree};
use crate::proto::v1::{Invoke, Progress, ToolResult};

/// The one service behind both doors. Every call gets a result; a refusal is one too. So each
/// wait in a call's life ends when the node closes, by itself or with the stream that it waits for.
pub(super) struct Calls {
    node: Arc<Node>,
    checker: Checker,
    hooks: Vec<Box<dyn Hook>>,
    dispatched: AtomicU64,
}

impl Calls {
    pub(super) fn new(node: &Arc<Node>, hooks: Vec<Box<dyn Hook>>) -> Arc<Self> {
        let checker = Checker::new(&node.settings.limits);
        Arc::new(Self { node: node.clone(), checker, hooks, dispatched: 0.into() })
    }

    pub(super) fn has_hook(&self, call: &Call) -> bool {
        self.hooks.iter().any(|hook| hook.applies_to(call))
    }

    /// Dropping the future cancels the call.
    pub(super) fn run(
        self: &Arc<Self>,
        mut call: Call,
    ) -> impl Future<Output = ToolResult> + Send + use<> {
        // Before every refusal, so that it sees those too.
        let mut watch = Watch::start(self.node.clone(), &mut call);
        // Before the look-up, so that the rate tells a hidden tool from an absent one in no way.
        // It lasts through all attempts, and a stopping node waits for it.
        let pass = Pass::issue(&self.node, &mut call);
        let mut entry = Entry::start(self.node.chats.as_ref(), &call, pass.as_ref().err());
        let mut guards = Vec::new();
        for hook in self.hooks.iter().filter(|_| pass.is_ok()) {
            guards.extend(hook.applies_to(&call).then(|| hook.start(&mut call)));
        }
        let (calls, parsed, call) = (self.clone(), call.parsed.take(), Arc::new(call));
        async move {
            let audited = watch.reserve_audit_line().await;
            let result = match audited.as_ref().and(pass.as_ref()) {
                Err(refusal) => refusal.clone().into_result(&call.tool),
                Ok(_) => tokio::select! {
                    biased;
                    result = calls.attempt(&call, parsed) => result,
                    result = entitle::lapse(&call) => result,
                },
            };
            entry.iter_mut().for_each(|entry| entry.set_result(&result));
            if let Some(written) = watch.finish(&result) {
                written.await;
            }
            if let Some(entry) = entry {
                Box::pin(entry.commit()).await;
            }
            if result.error.is_none() {
                guards.into_iter().for_each(|guard| guard.succeed(&call.tab));
            }
            result
        }
    }

    async fn attempt(&self, call: &Arc<Call>, mut parsed: Option<Box<Tree>>) -> ToolResult {
        // Decides whether a call that missed may be tried again, and what the caller is told.
        let mut history = History::new(&call.tool);
        loop {
            // For each attempt, so that a call is checked against the definition that serves it.
            let outcome = match self.check(call, &history.next, parsed.take()).await {
                // Chooses a replica, and waits for it until the deadline.
                Ok(checked) => self.dispatch(call, &checked, &history.next.avoid).await,
                Err(refusal) => Err(refusal.into()),
            };
            if let Some(result) = history.judge(outcome) {
                return result;
            }
        }
    }
}

/// One call, as a door understood it.
pub(super) struct Call {
    pub caller: Caller,
    pub tool: String,
    /// JSON text, as the caller wrote it.
    pub arguments: ByteString,
    /// Their tree, if the door had to read them anyway.
    pub parsed: Option<Box<Tree>>,
    /// Empty: any.
    pub expected_digest: String,
    pub received: Instant,
    /// The caller's own limit.
    pub timeout: Option<Duration>,
    pub trace: TraceContext,
    pub trail: Arc<Trail>,
    pub is_mcp: bool,
    pub progress: Option<broadcast::Sender<Progress>>,
    pub tab: Tab,
    /// Empty unless its provider may act as its caller.
    pub token: String,
    /// For a call that has a hook, if its door can tell.
    pub late_cancel: Option<LateCancel>,
}

impl Call {
    pub(super) fn new(caller: Caller, tool: String, arguments: ByteString, tab: Tab) -> Self {
        Self {
            caller,
            tool,
            arguments: if arguments.is_empty() { ByteString::from_static("{}") } else { arguments },
            parsed: None,
            expected_digest: String::new(),
            received: tab.opened(),
            timeout: None,
            trace: TraceContext::default(),
            trail: Arc::default(),
            is_mcp: false,
            progress: None,
            tab,
            token: String::new(),
            late_cancel: None,
        }
    }

    /// How long it may take in all, with an offer that allows `offered`.
    fn allowance(&self, offered: Duration) -> Duration {
        self.timeout.map_or(offered, |own| own.min(offered))
    }
}

impl Errand for Call {
    fn arguments(&self) -> &ByteString {
        &self.arguments
    }

    fn progress(&self) -> Option<&broadcast::Sender<Progress>> {
        self.progress.as_ref()
    }

    fn tab(&self) -> &Tab {
        &self.tab
    }

    fn trail(&self) -> &Trail {
        &self.trail
    }

    fn to_invoke(&self, call_id: u64, left: Duration) -> Invoke {
        let trace = self.trail.sent().unwrap_or_else(|| self.trace.clone());
        Invoke {
            call_id,
            tool: self.tool.clone(),
            arguments_json: String::new(),
            caller: Some(self.caller.to_wire()),
            timeout: left.try_into().ok(),
            traceparent: trace.parent,
            tracestate: trace.state,
            call_token: self.token.clone(),
        }
    }
}
