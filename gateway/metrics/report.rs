//! What is known of a call.

use std::{
    borrow::Cow,
    ops::Range,
    sync::Arc,
    time::{Duration, SystemTime},
};

use tokio::time::Instant;

use super::OTHER;
use crate::{
    gateway::auth::Caller,
    proto::{ToolName, Workspace, codes, v1::Method},
};

/// One call that has ended, or a running one as it stands.
pub(in crate::gateway) struct CallReport {
    /// Unique at its node.
    pub number: u64,
    pub received: Instant,
    pub time: SystemTime,
    /// Not the credential itself, whose lists can be large.
    pub subject: String,
    pub is_delegated: bool,
    /// The `token_id` of the call whose provider made this one. Empty: none did.
    pub parent: String,
    pub workspace: Workspace,
    pub chat: String,
    pub method: Method,
    /// As the caller wrote it. With another method than a tool's call: the prompt's name, or the URI.
    pub tool: String,
    /// None: it succeeded.
    pub code: Option<Cow<'static, str>>,
    pub trace_id: Option<String>,
    pub is_sampled: bool,
    pub total: Duration,
    pub stats: CallStats,
    pub details: Option<Box<CallDetails>>,
}

/// What few calls have. None of it goes to the audit log.
#[derive(Default)]
pub(in crate::gateway) struct CallDetails {
    /// Of its error.
    pub message: String,
    /// Names the token with which its provider makes calls of its own.
    pub token_id: String,
    /// Kept for a refusal, to explain it.
    pub caller: Option<Caller>,
    /// These two only while content is captured.
    pub arguments: String,
    pub result: String,
}

impl CallReport {
    pub fn details(&mut self) -> &mut CallDetails {
        self.details.get_or_insert_default()
    }

    /// A call that must be made again once it is approved has not gone wrong.
    pub(super) fn has_failed(&self) -> bool {
        self.code.as_deref().is_some_and(|it| it != codes::APPROVAL_PENDING)
    }

    pub(super) fn code(&self) -> &str {
        match self.code.as_deref() {
            None => "OK",
            // A provider's failure must not pass for a success.
            Some("" | "OK") => OTHER,
            Some(code) => code,
        }
    }

    /// What is left once the queue, the provider and any approver are taken away. It includes the hop.
    pub(super) fn gateway_time(&self) -> Duration {
        self.unheld_time().saturating_sub(self.stats.spent.queue + self.stats.spent.provider)
    }

    /// A wait for a person says nothing of a tool's speed.
    pub(super) fn unheld_time(&self) -> Duration {
        self.total.saturating_sub(self.stats.ruling.as_ref().map_or(Duration::ZERO, |it| it.held))
    }
}

#[derive(Default, Clone)]
pub(in crate::gateway) struct CallStats {
    /// Set once the caller is known to have such a tool, so it is never a caller's invention.
    pub tool: Option<ToolName>,
    /// The last that it was given to.
    pub provider: Option<ServedBy>,
    pub attempts: u32,
    /// A provider's queue has taken it. Until then it can only be refused.
    pub was_queued: bool,
    /// Over all attempts.
    pub spent: TimeSpent,
    pub last_attempt: Option<AttemptTimes>,
    /// Apart from the last, so that a plain call allocates nothing.
    pub earlier_attempts: Vec<(Option<ServedBy>, AttemptTimes)>,
    pub(super) ruling: Option<Box<Ruling>>,
}

impl CallStats {
    pub fn ruling(&mut self) -> &mut Ruling {
        self.ruling.get_or_insert_default()
    }

    pub fn is_held(&self) -> bool {
        self.ruling.as_ref().is_some_and(|it| it.held_since.is_some())
    }

    /// Counts the wait for a person that is under way, if one is.
    pub fn end_hold(&mut self) {
        let Some(ruling) = &mut self.ruling else { return };
        let Some(began) = ruling.held_since.take() else { return };
        ruling.held += began.elapsed();
        let first = ruling.hold.as_ref().map_or(began, |it| it.start);
        ruling.hold = Some(first..Instant::now());
    }
}

/// Of a call that a rule has denied or held.
#[derive(Default, Clone)]
pub(in crate::gateway) struct Ruling {
    pub rules: Vec<String>,
    /// The id of its request.
    pub approval: Option<String>,
    pub decided_by: Option<String>,
    pub held_since: Option<Instant>,
    pub(super) held: Duration,
    /// From the start of its first wait to the end of its last.
    pub(super) hold: Option<Range<Instant>>,
}

#[derive(Clone)]
pub(in crate::gateway) struct AttemptTimes {
    pub began: Instant,
    /// The address of the node that it hopped to.
    pub via: Option<String>,
    pub spent: TimeSpent,
    /// Why it brought no result. Empty: it did, or still may.
    pub miss: &'static str,
}

#[derive(Default, Clone, Copy)]
pub(in crate::gateway) struct TimeSpent {
    pub queue: Duration,
    pub hop: Duration,
    pub provider: Duration,
}

#[derive(Clone)]
pub(in crate::gateway) struct ServedBy {
    pub provider: Arc<str>,
    pub instance: Arc<str>,
}
