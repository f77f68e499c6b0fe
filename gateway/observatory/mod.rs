//! What a node tells its operators: metrics, the audit log, and what the console shows.

mod audit;
mod denials;
mod gauges;
mod metrics;

use std::{
    borrow::Cow,
    collections::VecDeque,
    sync::Arc,
    time::{Duration, SystemTime},
};

pub(super) use audit::{Reservation, Unavailable};
pub(super) use denials::Reason;
pub(super) use gauges::scrape;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tracing::{debug, warn};

use self::{audit::Audit, denials::Denials, metrics::Metrics};
use super::{
    Node, Settings, SettingsError,
    access::Credential,
    attach::Link,
    call::{Notes, Spent},
};
use crate::proto::{Workspace, codes};

const RECENT_CALLS: usize = 100;
const TIMELINE_EVENTS: usize = 200;

pub(super) struct Observatory {
    metrics: Metrics,
    pub audit: Option<Audit>,
    denials: Denials,
    recent: Mutex<VecDeque<Arc<CallReport>>>,
    timeline: Mutex<VecDeque<Value>>,
}

/// One call that has ended. It holds no argument and no result.
pub(super) struct CallReport {
    pub time: SystemTime,
    pub credential: Arc<Credential>,
    pub workspace: Workspace,
    pub chat: String,
    /// As the caller wrote it.
    pub tool: String,
    /// None: it succeeded.
    pub code: Option<Cow<'static, str>>,
    pub trace_id: Option<String>,
    pub is_sampled: bool,
    pub total: Duration,
    pub notes: Notes,
}

impl CallReport {
    fn code(&self) -> &str {
        match self.code.as_deref() {
            None => "OK",
            // A provider's failure must not pass for a success.
            Some("" | "OK") => metrics::OTHER,
            Some(code) => code,
        }
    }

    /// What is left once the queue and the provider are taken away. It includes the hop.
    fn gateway_s_share(&self) -> Duration {
        self.total.saturating_sub(self.notes.spent.queue + self.notes.spent.provider)
    }

    /// A line of the audit log, at version 1.
    fn to_json(&self) -> Value {
        let (Spent { queue, hop, provider }, source) =
            (self.notes.spent, self.notes.provider.as_ref());
        let ms = |time: Duration| time.as_micros() as f64 / 1000.0;
        json!({
            "version": 1,
            "time": time_text(self.time),
            "subject": self.credential.subject(),
            "delegated": self.credential.is_delegated(),
            "workspace": self.workspace.as_str(),
            "chat": self.chat,
            "tool": self.tool,
            "provider": source.map(|it| &it.provider),
            "instance": source.map(|it| &*it.replica.instance),
            "code": self.code(),
            "attempts": self.notes.attempts,
            "ms": {
                "total": ms(self.total),
                "gateway": ms(self.gateway_s_share().saturating_sub(hop)),
                "hop": ms(hop),
                "queue": ms(queue),
                "provider": ms(provider),
            },
            "trace_id": self.trace_id,
            "sampled": self.is_sampled,
        })
    }
}

impl Observatory {
    pub(super) fn new(settings: &Settings) -> Result<Self, SettingsError> {
        let open = |path| Audit::open(path, settings.on_audit_failure);
        let audit = settings.audit_log.as_deref().map(open).transpose()?;
        Ok(Self {
            metrics: Metrics::new(),
            audit,
            denials: Denials::default(),
            recent: Mutex::default(),
            timeline: Mutex::default(),
        })
    }

    pub(super) fn note_call(&self, report: &Arc<CallReport>) {
        self.metrics.note_call(report);
        let (tool, code, trace_id) = (&report.tool, report.code(), report.trace_id.as_deref());
        match code {
            codes::OUTCOME_UNKNOWN | codes::TOOL_TIMEOUT => {
                warn!(tool, code, trace_id, "a call failed")
            }
            _ => debug!(tool, code, trace_id, "a call ended"),
        }
        let _oldest = keep(&self.recent, report.clone(), RECENT_CALLS);
    }

    /// At exit.
    pub(super) async fn flush(&self) {
        self.report_denials();
        if let Some(audit) = &self.audit {
            audit.flush().await;
        }
    }

    pub(super) fn note_arrival(&self, link: &Link) {
        self.metrics.departures_of(&link.peer.provider);
        self.note_event(format!("The {}", link.peer), "attached", "");
    }

    pub(super) fn note_departure(&self, link: &Link, why: &str) {
        if !link.is_drained() {
            self.metrics.departures_of(&link.peer.provider).inc();
        }
        self.note_event(
            format!("The {}", link.peer),
            "left",
            if link.is_drained() { "it drained" } else { why },
        );
    }

    pub(super) fn note_event(&self, who: String, what: &str, why: &str) {
        let event =
            json!({"time": time_text(SystemTime::now()), "who": who, "what": what, "why": why});
        keep(&self.timeline, event, TIMELINE_EVENTS);
    }

    /// A request was turned away unread, for want of memory.
    pub(super) fn note_no_room(&self) {
        self.metrics.note_no_room();
    }
}

impl Node {
    /// This node's part of what the console shows.
    pub(super) fn activity(&self) -> Value {
        let Observatory { recent, timeline, metrics, .. } = &self.observatory;
        // Every call takes that lock.
        let recent = recent.lock().clone();
        json!({
            "node": self.id,
            "etcd_problem": self.cluster.as_ref().map(|it| it.describe(self).1),
            "calls": Value::from_iter(recent.iter().map(|it| it.to_json())),
            "timeline": *timeline.lock(),
            "totals": metrics.totals(),
        })
    }
}

/// Returns what no longer fits, to be dropped outside the lock.
fn keep<T>(ring: &Mutex<VecDeque<T>>, item: T, most: usize) -> Option<T> {
    let mut ring = ring.lock();
    let oldest = if ring.len() == most { ring.pop_front() } else { None };
    ring.push_back(item);
    oldest
}

fn time_text(time: SystemTime) -> String {
    humantime::format_rfc3339_micros(time).to_string()
}
