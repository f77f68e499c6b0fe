//! The rule "At most once": when a call is tried again, and what its caller is told.

use std::{borrow::Cow, collections::BTreeSet, sync::Arc, time::Duration};

use super::Refusal;
use crate::{
    common::text::quote,
    gateway::catalog::{Definition, StreamId},
    proto::{
        codes,
        v1::{ToolError, ToolResult},
    },
};

/// A call that kills its provider must not get to kill every replica.
const MAX_LOSSES: usize = 3;

/// One try at a call.
pub(super) struct Attempt {
    pub is_first: bool,
    /// Streams that declined this call.
    pub avoid: BTreeSet<StreamId>,
    /// The definition under which it may have run. No other may run it.
    pub may_have_run: Option<Arc<Definition>>,
}

impl Attempt {
    pub(super) fn first() -> Self {
        Self { is_first: true, avoid: BTreeSet::new(), may_have_run: None }
    }
}

/// An attempt that brought no result.
#[derive(Debug)]
pub(super) enum AttemptError {
    Refused(Refusal),
    /// It was not sent, and the catalog has changed or may have.
    Stale,
    Declined(StreamId, Option<ToolError>),
    Lost {
        definition: Arc<Definition>,
        is_node_stopping: bool,
    },
    TimedOut {
        allowed: Duration,
        /// What set that time. Empty: nothing that can be changed.
        setting: Cow<'static, str>,
        repeatable: bool,
    },
}

impl From<Refusal> for AttemptError {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

pub(super) struct RetryState<'a> {
    tool: &'a str,
    pub next: Attempt,
    losses: usize,
    is_node_stopping: bool,
    last_decline: Option<ToolError>,
}

impl<'a> RetryState<'a> {
    pub(super) fn new(tool: &'a str) -> Self {
        let next = Attempt::first();
        Self { tool, next, losses: 0, is_node_stopping: false, last_decline: None }
    }

    /// The caller's answer, or None to try again.
    pub(super) fn judge(
        &mut self,
        outcome: Result<ToolResult, AttemptError>,
    ) -> Option<ToolResult> {
        match outcome {
            Ok(result) => Some(self.on_result(result)),
            Err(error) => self.on_error(error),
        }
    }

    /// A provider can itself answer with a code that means "did not run".
    fn on_result(&self, result: ToolResult) -> ToolResult {
        let denies_running = result.code().is_some_and(|code| codes::DID_NOT_RUN.contains(&code));
        if self.losses > 0 && denies_running { self.outcome_unknown() } else { result }
    }

    fn on_error(&mut self, error: AttemptError) -> Option<ToolResult> {
        self.next.is_first = false;
        match error {
            AttemptError::Stale => None,
            AttemptError::Declined(stream, error) => {
                self.next.avoid.insert(stream);
                self.last_decline = error;
                None
            }
            AttemptError::Lost { definition, is_node_stopping } => {
                self.is_node_stopping = is_node_stopping;
                self.losses += 1;
                let again = definition.is_repeatable() && self.losses < MAX_LOSSES;
                self.next.may_have_run = Some(definition);
                (!again).then(|| self.outcome_unknown())
            }
            AttemptError::Refused(_) if self.losses > 0 => Some(self.outcome_unknown()),
            AttemptError::Refused(refusal) => {
                let refusal = match (refusal, self.last_decline.take()) {
                    (Refusal::NoProvider(_), Some(error)) => Refusal::Declined(error),
                    (refusal, _) => refusal,
                };
                Some(refusal.into_result(self.tool))
            }
            AttemptError::TimedOut { allowed, setting, repeatable } => {
                let source = if setting.is_empty() { "" } else { &format!(" (set by {setting})") };
                let what = format!("did not finish within {allowed:?}{source} and was cancelled");
                Some(self.uncertain(codes::TOOL_TIMEOUT, &what, repeatable))
            }
        }
    }

    fn outcome_unknown(&self) -> ToolResult {
        let repeatable = self.next.may_have_run.as_ref().is_some_and(|it| it.is_repeatable());
        let what_happened = match self.is_node_stopping {
            true => "was still running when the gateway had to stop",
            false => "lost its provider after it was sent",
        };
        self.uncertain(codes::OUTCOME_UNKNOWN, what_happened, repeatable)
    }

    fn uncertain(&self, code: &str, what_happened: &str, repeatable: bool) -> ToolResult {
        let advice = match repeatable {
            true => "It is safe to repeat.",
            false => "Check its effects before repeating it.",
        };
        let tool = quote(self.tool);
        let message = format!("The call to {tool} {what_happened}, so it may have run. {advice}");
        ToolError::new(code, message).with_retryable(repeatable).into()
    }
}
