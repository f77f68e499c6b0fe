//! The life of a call: admit, resolve, validate, authorize, dispatch. [`CallService::run`] shows all of it.
//!
//! It reads and writes no protocol that callers speak, and follows a feature only through its [`Hook`],
//! [`ApprovalGate`], [`SecretSource`] or [`ToolFinder`].

mod admit;
mod arguments;
mod authorize;
mod dispatch;
mod hold_timer;
mod hook;
mod meta;
mod observe;
mod placement;
#[cfg(test)]
mod properties;
mod questions;
mod refusal;
mod resolve;
mod retry;
mod route;
mod running;
mod search;
mod secrets;
mod subscriptions;
mod terminal_command;

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

pub(super) use arguments::ArgumentChecker;
pub(super) use authorize::{ApprovalGate, Hold, Passage};
use bytestring::ByteString;
pub(super) use hold_timer::HoldTimer;
pub(super) use hook::{Hook, HookGuard, LateCancel};
pub(super) use meta::forwarded_meta;
pub(super) use observe::McpRequest;
use parking_lot::Mutex;
pub(super) use placement::Placements;
pub(super) use questions::{Questions, check_held, owner_of};
pub(super) use refusal::Refusal;
pub(super) use resolve::check_model;
pub(super) use running::RunningCalls;
pub(super) use search::ToolFinder;
pub(super) use secrets::{RefusedToken, SecretSource, Supplied};
pub(super) use subscriptions::{Change, MAX_SUBSCRIPTIONS, Subscriptions};
use tokio::time::Instant;

use self::{
    authorize::Authorization, hook::ActiveHooks, observe::CallObserver, retry::RetryState,
    running::Cancellation,
};
use super::{
    auth::{Authority, Caller},
    budget::RequestBudget,
    catalog::ResolvedTool,
    cluster::Cluster,
    config::Limits,
    json::Tree,
    metrics::Monitor,
    shutdown::Shutdown,
    upstream::{
        CallEvents, CallTimer, EventReceiver, EventSender, Interests, QueuedCall, Registry,
    },
};
use crate::{
    proto::v1::{Capabilities, Invoke, Method, ToolResult},
    telemetry::spans::TraceContext,
};

/// The one service behind gRPC and MCP. Every call gets a result; a refusal is one too. So each
/// wait in a call's life ends when the node closes, by itself or with the stream that it waits for.
pub(super) struct CallService {
    pub limits: Limits,
    pub authority: Arc<Authority>,
    pub registry: Arc<Registry>,
    pub cluster: Option<Arc<Cluster>>,
    pub monitor: Arc<Monitor>,
    pub shutdown: Arc<Shutdown>,
    pub checker: ArgumentChecker,
    pub questions: Arc<Questions>,
    pub approvals: Box<dyn ApprovalGate>,
    pub secrets: Box<dyn SecretSource>,
    pub finder: Box<dyn ToolFinder>,
    pub placements: Arc<Placements>,
    pub running: Arc<RunningCalls>,
    pub hooks: Vec<Box<dyn Hook>>,
}

impl CallService {
    pub(super) fn wants_late_cancel(&self, call: &Call) -> bool {
        self.hooks.iter().any(|hook| hook.wants_late_cancel(call))
    }

    /// Dropping the future cancels the call.
    pub(super) fn run(
        self: &Arc<Self>,
        mut call: Call,
    ) -> impl Future<Output = ToolResult> + Send + use<> {
        let span = observe::open_span(&self.registry.node_id, &mut call);
        // Before the look-up, so that the rate tells a hidden tool from an absent one in no way.
        // It lasts through all attempts, and a stopping node waits for it.
        let permit = self.admit(&mut call);
        let mut hooks = ActiveHooks::start(&self.hooks, &mut call, permit.as_ref().err());
        let (mut resolved, mut parsed) = (call.resolved.take(), call.parsed.take());
        let (service, call) = (self.clone(), Arc::new(call));
        // Outside the future, so that a call which is never polled is reported too.
        let mut observer = CallObserver::new(self.monitor.clone(), call.clone(), span);
        async move {
            let attempts = pin!(async {
                let (mut retry, mut authorization) =
                    (RetryState::new(&call.tool), Authorization::default());
                loop {
                    // Each time anew, so that a call is checked against the definition that serves it.
                    let attempt = async {
                        let tool = service.resolve(&call, &retry.next, resolved.take())?;
                        let (rules, mut tree) =
                            (service.rules_for(&call), parsed.take().map(|it| *it));
                        let arguments =
                            service.validate(&call, &tool, rules.as_ref(), &mut tree).await?;
                        service.check_terminal_command(&call)?;
                        if let Some(rules) = &rules {
                            service
                                .authorize(
                                    &call,
                                    &tool,
                                    rules,
                                    tree,
                                    &retry.next,
                                    &mut authorization,
                                )
                                .await?;
                        }
                        service.dispatch(&call, &tool, &arguments, &retry.next).await
                    }
                    .await;
                    if let Some(result) = retry.judge(attempt) {
                        return result;
                    }
                    // It may have met a change halfway.
                    Box::pin(service.registry.until_settled()).await;
                }
            });
            let listed = service.running.add(&call);
            let is_admitted = match observer.reserve_audit_line().await {
                Ok(()) => admit::complete(&permit, &call).await,
                refused => refused,
            };
            let result = match is_admitted {
                Err(refusal) => refusal.into_result(&call.tool),
                Ok(()) => tokio::select! {
                    biased;
                    // First, or a call that is cancelled while it waits could still be sent.
                    () = call.until_operator_cancels() => ToolResult::default(),
                    result = attempts => result,
                    result = service.until_cut_off(&call) => result,
                },
            };
            let result = call.end_cancellation().unwrap_or(result);
            hooks.note_result(&result);
            let audit_line = observer.finish(&result);
            drop(listed);
            if let Some(audit_line) = audit_line {
                audit_line.await;
            }
            hooks.finish(&result, &call.request_budget).await;
            result
        }
    }
}

/// One call, as an API understood it.
pub(super) struct Call {
    /// Unique at this node.
    pub number: u64,
    pub cancellation: Cancellation,
    pub caller: Caller,
    pub method: Method,
    /// With another method than a tool's call: the prompt's name, or the URI.
    pub tool: String,
    /// With such a method: the server that the latest attempt is for.
    pub server: Mutex<String>,
    /// The `_meta` to pass on. Empty: none.
    pub meta: String,
    /// JSON text, as the caller wrote it.
    pub arguments: ByteString,
    /// Their tree, if the API had to read them anyway.
    pub parsed: Option<Box<Tree>>,
    /// The tool, if the API had to look it up anyway.
    pub resolved: Option<ResolvedTool>,
    /// Empty: any.
    pub expected_digest: String,
    /// It came through `call_read_only_tool`.
    pub must_be_read_only: bool,
    pub received: Instant,
    /// The caller's own limit.
    pub timeout: Option<Duration>,
    pub trace: TraceContext,
    pub timer: CallTimer,
    pub mcp: Option<McpRequest>,
    pub events: Option<EventSender>,
    pub request_budget: RequestBudget,
    /// Empty unless its provider may act as its caller.
    pub token: String,
    /// For a call that has a hook, if its API can tell.
    pub late_cancel: Option<LateCancel>,
    /// How often it has asked its user to log in.
    pub login_requests: AtomicU8,
    pub has_awaited_reoffer: AtomicBool,
    /// How long it has waited for an approver or a login.
    pub held_micros: AtomicU64,
    /// An approver has let it through, who was not shown its `meta`.
    pub is_approved: AtomicBool,
}

impl Call {
    pub(super) fn new(
        caller: Caller,
        tool: String,
        arguments: ByteString,
        request_budget: RequestBudget,
    ) -> Self {
        Self {
            number: running::next_number(),
            cancellation: Cancellation::default(),
            caller,
            method: Method::Unspecified,
            tool,
            server: Mutex::default(),
            meta: String::new(),
            arguments: if arguments.is_empty() { ByteString::from_static("{}") } else { arguments },
            parsed: None,
            resolved: None,
            expected_digest: String::new(),
            must_be_read_only: false,
            received: request_budget.opened(),
            timeout: None,
            trace: TraceContext::default(),
            timer: CallTimer::default(),
            mcp: None,
            events: None,
            request_budget,
            token: String::new(),
            late_cancel: None,
            login_requests: 0.into(),
            has_awaited_reoffer: false.into(),
            held_micros: 0.into(),
            is_approved: false.into(),
        }
    }

    pub(super) fn is_of_tool(&self) -> bool {
        self.method == Method::Unspecified
    }

    pub(super) fn listen(&mut self, interests: Interests) -> EventReceiver {
        let (sender, receiver) = CallEvents::open(interests);
        self.events = Some(sender);
        receiver
    }

    /// When it will have had `allowed`, besides its waits for people so far.
    fn deadline(&self, allowed: Duration) -> Instant {
        self.received
            + allowed
            + self.held()
            + self.events().map_or(Duration::ZERO, |it| it.waited())
    }

    /// How long it may take in all, with an offer that allows `offered`.
    fn allowance(&self, offered: Duration) -> Duration {
        self.timeout.map_or(offered, |own| own.saturating_sub(self.held()).min(offered))
    }

    fn held(&self) -> Duration {
        Duration::from_micros(self.held_micros.load(Relaxed))
    }
}

impl QueuedCall for Call {
    fn arguments(&self) -> &ByteString {
        &self.arguments
    }

    fn events(&self) -> Option<&Arc<CallEvents>> {
        self.events.as_ref().map(|it| &it.0)
    }

    fn subject(&self) -> &str {
        self.caller.subject()
    }

    fn request_budget(&self) -> &RequestBudget {
        &self.request_budget
    }

    fn timer(&self) -> &CallTimer {
        &self.timer
    }

    fn to_invoke(&self, call_id: u64, left: Duration) -> Invoke {
        let trace = self.timer.sent().unwrap_or_else(|| self.trace.clone());
        let interests = self.events().map(|it| it.interests).unwrap_or_default();
        let capabilities = Capabilities { apps: self.caller.shows_apps, ..interests.capabilities };
        Invoke {
            method: self.method.into(),
            server: if self.is_of_tool() { String::new() } else { self.server.lock().clone() },
            capabilities: Some(capabilities).filter(|it| *it != Capabilities::default()),
            log_level: interests.log_level.into(),
            meta_json: if self.is_approved.load(Relaxed) {
                String::new()
            } else {
                self.meta.clone()
            },
            call_id,
            tool: self.tool.clone(),
            arguments_json: String::new(),
            caller: Some(self.caller.to_wire()),
            timeout: left.try_into().ok(),
            traceparent: trace.parent,
            tracestate: trace.state,
            call_token: self.token.clone(),
            secrets: None,
            placement: None,
        }
    }
}
