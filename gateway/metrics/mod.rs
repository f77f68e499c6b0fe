//! What a node tells its operators: metrics, the audit log, and what the console shows.
//!
//! It is told what happens, and reads the state of no other part.

mod audit;
mod counters;
mod denials;
mod events;
mod report;

use std::{collections::VecDeque, sync::Arc, time::SystemTime};

pub(super) use audit::{AuditPermit, Unavailable};
pub(super) use counters::register;
pub(super) use denials::Reason;
use parking_lot::Mutex;
pub(super) use report::{CallReport, CallStats, ServedBy, TimeSpent};
use serde_json::{Value, json};
use tracing::{debug, warn};

use self::{audit::Audit, counters::Metrics, denials::Denials};
use super::config::{Settings, SettingsError};
use crate::proto::codes;

/// The label of whatever has none of its own. No name has brackets.
const OTHER: &str = "(other)";
const RECENT_CALLS: usize = 100;
const TIMELINE_EVENTS: usize = 200;

pub(super) struct Monitor {
    pub metrics: Metrics,
    pub audit: Option<Audit>,
    denials: Denials,
    recent: Mutex<VecDeque<Arc<CallReport>>>,
    timeline: Mutex<VecDeque<Value>>,
}

impl Monitor {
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

    pub(super) fn note_arrival(&self, provider: &str, description: &str) {
        self.metrics.departures_of(provider);
        self.note_event(format!("The {description}"), "attached", "");
    }

    /// `failure` is None if it drained.
    pub(super) fn note_departure(&self, provider: &str, description: &str, failure: Option<&str>) {
        if failure.is_some() {
            self.metrics.departures_of(provider).inc();
        }
        self.note_event(format!("The {description}"), "left", failure.unwrap_or("it drained"));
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

    /// This node's part of what the console shows.
    pub(super) fn activity(&self, node_id: &str, etcd_problem: Option<String>) -> Value {
        let Self { recent, timeline, metrics, .. } = self;
        // Every call takes that lock.
        let recent = recent.lock().clone();
        json!({
            "node": node_id,
            "etcd_problem": etcd_problem,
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
