//! The life of a call, from either door to a provider's stream and back.

mod admit;
mod arguments;
mod at_most_once;
mod check;
mod dispatch;
mod entitle;
mod observe;
mod record;
mod refusal;
mod route;
mod streamed;
mod trace;
mod trail;

use std::{convert::Infallible, sync::Arc, time::Duration};

pub(super) use check::check_model;
pub(super) use refusal::Refusal;
pub(super) use streamed::{Event, events, progress_channel};
use tokio::{sync::broadcast, time::Instant};
use tower::{ServiceBuilder, ServiceExt, util::BoxCloneSyncService};
pub(super) use trace::TraceContext;
pub(super) use trail::{Notes, Spent, Trail};

use self::{
    admit::Admit, at_most_once::AtMostOnce, check::Check, dispatch::Dispatch, entitle::Entitle,
    observe::Observe, record::Record,
};
use super::{Node, access::Caller, attach::Errand, budget::Tab};
use crate::proto::v1::{Invoke, Progress, ToolResult};

/// The one service behind both doors. Every call gets a result; a refusal is one too.
#[derive(Clone)]
pub(super) struct Calls(BoxCloneSyncService<Call, ToolResult, Infallible>);

impl Calls {
    pub(super) fn new(node: &Arc<Node>) -> Self {
        let stack = ServiceBuilder::new()
            // These two stand outside every refusal, so that they see those too.
            .layer_fn(|inner| Observe::new(node.clone(), inner))
            .layer_fn(|inner| Record::new(node.chats.clone(), inner))
            // Outside the retry, so that a stopping node waits for a call through all of its attempts.
            .layer_fn(|inner| Admit::new(node.clone(), inner))
            // Before the look-up, so that the rate tells a hidden tool from an absent one in no way.
            .layer_fn(|inner| Entitle::new(node.clone(), inner))
            // Decides whether a call that missed may be tried again, and what the caller is told.
            .layer_fn(AtMostOnce::new)
            // Inside the retry, so that a call is checked against the definition that serves it.
            .layer_fn(|inner| Check::new(node.clone(), inner))
            // Chooses a replica, and waits for it until the deadline.
            .service(Dispatch::new(node.clone()));
        Self(BoxCloneSyncService::new(stack))
    }

    /// Dropping the future cancels the call.
    pub(super) fn run(&self, call: Call) -> impl Future<Output = ToolResult> + Send + use<> {
        let answer = self.0.clone().oneshot(call);
        async move {
            let Ok(result) = answer.await;
            result
        }
    }
}

/// One call, as a door understood it.
pub(super) struct Call {
    pub caller: Caller,
    pub tool: String,
    /// JSON text, as the caller wrote it.
    pub arguments: Arc<str>,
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
}

impl Call {
    pub(super) fn new(caller: Caller, tool: String, arguments: &str, tab: Tab) -> Self {
        Self {
            caller,
            tool,
            arguments: if arguments.is_empty() { "{}" } else { arguments }.into(),
            expected_digest: String::new(),
            received: tab.opened(),
            timeout: None,
            trace: TraceContext::default(),
            trail: Arc::default(),
            is_mcp: false,
            progress: None,
            tab,
            token: String::new(),
        }
    }

    /// How long it may take in all, with an offer that allows `offered`.
    fn allowance(&self, offered: Duration) -> Duration {
        self.timeout.map_or(offered, |own| own.min(offered))
    }
}

impl Errand for Call {
    fn size(&self) -> usize {
        self.arguments.len()
    }

    fn progress(&self) -> Option<&broadcast::Sender<Progress>> {
        self.progress.as_ref()
    }

    fn tab(&self) -> &Tab {
        &self.tab
    }

    fn to_invoke(&self, call_id: u64, left: Duration) -> Invoke {
        let trace = self.trail.sent().unwrap_or_else(|| self.trace.clone());
        Invoke {
            call_id,
            tool: self.tool.clone(),
            arguments_json: String::from(&*self.arguments),
            caller: Some(self.caller.to_wire()),
            timeout: left.try_into().ok(),
            traceparent: trace.parent,
            tracestate: trace.state,
            call_token: self.token.clone(),
        }
    }
}
