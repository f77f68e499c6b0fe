//! A call as operators are shown it, and how they choose among calls.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use glob::{MatchOptions, Pattern};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{AttemptTimes, CallReport, ServedBy, TimeSpent};
use crate::proto::v1::Method;

/// All times are microseconds, and points in time count from 1970.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::gateway) struct CallRecord {
    pub id: String,
    pub node: String,
    /// Of that node. Set only in a trace, and in a cluster.
    pub address: String,
    pub time: u64,
    /// "ended", or else "checking", "held", "queued" or "running".
    pub state: String,
    pub method: String,
    pub tool: String,
    pub subject: String,
    pub workspace: String,
    pub chat: String,
    pub provider: String,
    pub instance: String,
    /// Empty until it has ended.
    pub code: String,
    pub message: String,
    pub attempts: u32,
    pub total: u64,
    pub parts: Parts,
    /// Empty unless its trace is being kept.
    pub trace_id: String,
    /// The `token_id` of the call whose provider made this one.
    pub parent: String,
    pub token_id: String,
    /// The rest is set only by [`CallRecord::with_steps`].
    pub steps: Vec<Step>,
    pub rules: Vec<String>,
    pub approval: String,
    pub decided_by: String,
    pub arguments: String,
    pub result: String,
}

/// Where calls' time went.
#[derive(Default, Clone, Copy, Serialize, Deserialize)]
pub(in crate::gateway) struct Parts {
    pub held: u64,
    pub gateway: u64,
    pub hop: u64,
    pub queue: u64,
    pub provider: u64,
}

impl Parts {
    pub(super) fn of(report: &CallReport) -> Self {
        let TimeSpent { queue, hop, provider } = report.stats.spent;
        Self {
            held: micros(report.total - report.unheld_time()),
            gateway: micros(report.gateway_time().saturating_sub(hop)),
            hop: micros(hop),
            queue: micros(queue),
            provider: micros(provider),
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.held += other.held;
        self.gateway += other.gateway;
        self.hop += other.hop;
        self.queue += other.queue;
        self.provider += other.provider;
    }

    pub fn unheld(&self) -> u64 {
        self.gateway + self.hop + self.queue + self.provider
    }
}

/// A bar of a call's waterfall.
#[derive(Serialize, Deserialize)]
pub(in crate::gateway) struct Step {
    /// A field of [`Parts`].
    part: String,
    name: String,
    /// From the call's arrival.
    start: u64,
    length: u64,
    miss: String,
}

pub(super) fn micros(time: Duration) -> u64 {
    time.as_secs() * 1_000_000 + u64::from(time.subsec_micros())
}

pub(in crate::gateway) fn micros_since_1970(time: SystemTime) -> u64 {
    micros(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
}

impl CallRecord {
    pub const ENDED: &str = "ended";

    pub fn new(report: &CallReport, node: &str, state: &str) -> Self {
        let (source, details) = (report.stats.provider.as_ref(), report.details.as_deref());
        let is_of_tool = report.method == Method::Unspecified;
        Self {
            id: report.id(node),
            node: node.into(),
            time: micros_since_1970(report.time),
            state: state.into(),
            method: if is_of_tool { "" } else { report.method.mcp_name() }.into(),
            tool: report.tool.clone(),
            subject: report.subject.clone(),
            workspace: report.workspace.to_string(),
            chat: report.chat.clone(),
            provider: source.map(|it| it.provider.to_string()).unwrap_or_default(),
            instance: source.map(|it| it.instance.to_string()).unwrap_or_default(),
            code: if state == Self::ENDED { report.code() } else { "" }.into(),
            message: details.map(|it| it.message.clone()).unwrap_or_default(),
            attempts: report.stats.attempts,
            total: micros(report.total),
            parts: Parts::of(report),
            trace_id: report.trace_id.clone().filter(|_| report.is_sampled).unwrap_or_default(),
            parent: report.parent.clone(),
            token_id: report.token_id().into(),
            ..Self::default()
        }
    }

    pub fn with_steps(mut self, report: &CallReport) -> Self {
        let offset = |at: Instant| micros(at.saturating_duration_since(report.received));
        let stats = &report.stats;
        if let Some(ruling) = &stats.ruling {
            self.rules = ruling.rules.clone();
            self.approval = ruling.approval.clone().unwrap_or_default();
            self.decided_by = ruling.decided_by.clone().unwrap_or_default();
            let awaited = if ruling.rules.is_empty() { "a login" } else { "approval" };
            self.steps.extend(ruling.hold.as_ref().map(|it| Step {
                part: "held".into(),
                name: format!("wait for {awaited}"),
                start: offset(it.start),
                length: micros(it.end - it.start),
                miss: String::new(),
            }));
        }
        let earlier = stats.earlier_attempts.iter().map(|(source, it)| (source, it));
        for (source, it) in earlier.chain(stats.last_attempt.iter().map(|it| (&stats.provider, it)))
        {
            self.steps.extend(steps_of(it, source.as_ref(), offset(it.began)));
        }
        self.steps.sort_by_key(|it| it.start);
        self
    }

    pub fn with_content(mut self, report: &CallReport) -> Self {
        if let Some(details) = &report.details {
            (self.arguments, self.result) = (details.arguments.clone(), details.result.clone());
        }
        self
    }
}

fn steps_of(attempt: &AttemptTimes, source: Option<&ServedBy>, start: u64) -> Vec<Step> {
    let TimeSpent { queue, hop, provider } = attempt.spent;
    let [queue, hop, provider] = [queue, hop, provider].map(micros);
    let step = |part: &str, name, start, length| Step {
        part: part.into(),
        name,
        start,
        length,
        miss: String::new(),
    };
    let via = attempt.via.iter();
    let mut steps = Vec::from_iter(
        via.map(|it| step("hop", format!("hop to {it}"), start, hop + queue + provider)),
    );
    // Two nodes' clocks cannot tell the way out from the way back.
    let (arrival, name) = (start + hop / 2, source.map_or("", |it| &it.provider));
    steps.push(step("queue", format!("queue of {name}"), arrival, queue));
    if provider > 0 {
        steps.push(step("provider", format!("run in {name}"), arrival + queue, provider));
    }
    steps.last_mut().into_iter().for_each(|it| it.miss = attempt.miss.into());
    steps
}

impl CallReport {
    pub fn id(&self, node: &str) -> String {
        format!("{node}-{:x}", self.number)
    }

    pub fn token_id(&self) -> &str {
        self.details.as_ref().map_or("", |it| &it.token_id)
    }
}

/// What is empty, false or 0 lets every call through.
#[derive(Default, Clone, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::gateway) struct CallFilter {
    /// Globs.
    pub tool: String,
    pub caller: String,
    pub code: String,
    /// A name.
    pub workspace: String,
    pub failed: bool,
    /// Without any wait for a person.
    pub min_micros: u64,
    /// The running calls, in place of those that have ended.
    pub running: bool,
    pub limit: usize,
    /// By node: only the calls that ended after this many had.
    pub after: BTreeMap<String, u64>,
}

impl CallFilter {
    pub fn matcher(&self) -> Result<impl Fn(&CallReport) -> bool, String> {
        let glob = |what, text: &str| {
            Pattern::new(if text.is_empty() { "*" } else { text })
                .map_err(|why| format!("the {what} is no glob: {}", why.msg))
        };
        let (tool, caller) = (glob("tool", &self.tool)?, glob("caller", &self.caller)?);
        let (code, any_case) = (
            glob("code", &self.code)?,
            MatchOptions { case_sensitive: false, ..MatchOptions::new() },
        );
        Ok(move |it: &CallReport| {
            (!self.failed || it.has_failed())
                && micros(it.unheld_time()) >= self.min_micros
                && (self.code.is_empty() || !self.running && code.matches_with(it.code(), any_case))
                && (self.workspace.is_empty() || it.workspace.as_str() == self.workspace)
                && tool.matches(&it.tool)
                && caller.matches(&it.subject)
        })
    }
}
