//! The rule "At most once": when a call is tried again, and what its caller is told.

use std::{
    convert::Infallible,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::future::BoxFuture;
use tower::{Service, ServiceExt};

use super::{Call, Refusal};
use crate::{
    gateway::catalog::{Definition, StreamId},
    proto::{
        codes,
        text::quote,
        v1::{ToolError, ToolResult},
    },
};

/// A call that kills its provider must not get to kill every replica.
const MOST_LOSSES: usize = 3;

/// One try at a call.
#[derive(Clone)]
pub(super) struct Attempt {
    pub call: Arc<Call>,
    pub is_first: bool,
    /// Streams that declined this call.
    pub avoid: Vec<StreamId>,
    /// The definition under which it may have run. No other may run it.
    pub may_have_run: Option<Arc<Definition>>,
}

/// An attempt that brought no result.
#[derive(Debug)]
pub(super) enum Miss {
    Refused(Refusal),
    /// It was not sent, and the catalog has changed.
    Stale,
    Declined(StreamId, Option<ToolError>),
    Lost(Arc<Definition>),
    TimedOut {
        allowed: Duration,
        repeatable: bool,
    },
}

impl From<Refusal> for Miss {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

#[derive(Clone)]
pub(super) struct AtMostOnce<S> {
    inner: S,
}

impl<S> AtMostOnce<S> {
    pub(super) fn new(inner: S) -> Self {
        Self { inner }
    }
}

impl<S> Service<Call> for AtMostOnce<S>
where
    S: Service<Attempt, Response = ToolResult, Error = Miss, Future: Send> + Clone + Send + 'static,
{
    type Response = ToolResult;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<ToolResult, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, call: Call) -> Self::Future {
        let inner = self.inner.clone();
        let next =
            Attempt { call: Arc::new(call), is_first: true, avoid: Vec::new(), may_have_run: None };
        let mut history = History { next, losses: 0, last_decline: None };
        Box::pin(async move {
            loop {
                let answer = match inner.clone().oneshot(history.next.clone()).await {
                    Ok(result) => Some(history.on_result(result)),
                    Err(miss) => history.on_miss(miss),
                };
                if let Some(result) = answer {
                    return Ok(result);
                }
            }
        })
    }
}

struct History {
    next: Attempt,
    losses: usize,
    last_decline: Option<ToolError>,
}

impl History {
    /// A provider can itself answer with a code that means "did not run".
    fn on_result(&self, result: ToolResult) -> ToolResult {
        let denies_running = result.code().is_some_and(|code| codes::DID_NOT_RUN.contains(&code));
        if self.losses > 0 && denies_running { self.outcome_unknown() } else { result }
    }

    /// The caller's answer, or None to try again.
    fn on_miss(&mut self, miss: Miss) -> Option<ToolResult> {
        self.next.is_first = false;
        match miss {
            Miss::Stale => None,
            Miss::Declined(stream, error) => {
                self.next.avoid.push(stream);
                self.last_decline = error;
                None
            }
            Miss::Lost(definition) => {
                self.losses += 1;
                let again = definition.is_repeatable() && self.losses < MOST_LOSSES;
                self.next.may_have_run = Some(definition);
                (!again).then(|| self.outcome_unknown())
            }
            Miss::Refused(_) if self.losses > 0 => Some(self.outcome_unknown()),
            Miss::Refused(refusal) => {
                let refusal = match (refusal, self.last_decline.take()) {
                    (Refusal::NoProvider(_), Some(error)) => Refusal::Declined(error),
                    (refusal, _) => refusal,
                };
                Some(refusal.into_result(&self.next.call.tool))
            }
            Miss::TimedOut { allowed, repeatable } => Some(self.uncertain(
                codes::TOOL_TIMEOUT,
                &format!("did not finish within {allowed:?} and was cancelled"),
                repeatable,
            )),
        }
    }

    fn outcome_unknown(&self) -> ToolResult {
        let repeatable = self.next.may_have_run.as_ref().is_some_and(|it| it.is_repeatable());
        self.uncertain(codes::OUTCOME_UNKNOWN, "lost its provider after it was sent", repeatable)
    }

    fn uncertain(&self, code: &str, what_happened: &str, repeatable: bool) -> ToolResult {
        let advice = match repeatable {
            true => "It is safe to repeat.",
            false => "Check its effects before repeating it.",
        };
        let tool = quote(&self.next.call.tool);
        let message = format!("The call to {tool} {what_happened}, so it may have run. {advice}");
        ToolError::new(code, message).with_retryable(repeatable).into()
    }
}
