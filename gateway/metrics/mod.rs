//! What a node tells its operators: metrics, the audit log, and what the console shows.
//!
//! It is told what happens, and reads the state of no other part.

mod audit;
mod counters;
mod denials;
mod events;
mod exemplars;
mod history;
mod minutes;
mod record;
mod report;
mod usage;

use std::{collections::VecDeque, sync::Arc, time::SystemTime};

pub(super) use audit::{AuditPermit, Unavailable};
pub(super) use counters::{Metrics, register};
pub(super) use denials::Reason;
pub(super) use exemplars::OPEN_METRICS;
pub(super) use minutes::Minute;
use parking_lot::{Mutex, MutexGuard};
pub(super) use record::{CallFilter, CallRecord, Parts, micros_since_1970};
pub(super) use report::{AttemptTimes, CallReport, CallStats, ServedBy, TimeSpent};
use serde::{Deserialize, Serialize};
use tracing::{debug, warn};
pub(super) use usage::{ToolUsage, Totals};

use self::{audit::Audit, denials::Denials, history::History};
use super::config::{Settings, SettingsError};
use crate::{common::per_thread::PerThread, proto::codes};

/// The label of whatever has none of its own. No name has brackets.
const OTHER: &str = "(other)";
const MAX_EVENTS: usize = 200;
const BATCH_CALLS: usize = 64;

/// Something that happened to another node, or to etcd.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ClusterEvent {
    pub time: u64,
    who: String,
    what: String,
    why: String,
}

/// A node that has gone, and has taken its calls and figures along.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct GoneNode {
    pub id: String,
    pub address: String,
    pub time: u64,
    /// It did not stop in good order.
    pub was_lost: bool,
}

pub(super) struct Monitor {
    metrics: Metrics,
    pub audit: Option<Audit>,
    denials: Denials,
    history: History,
    /// The calls that those two do not have yet. They are added in batches, and before any reading,
    /// so that calls do not take turns at the same counters.
    ended: PerThread<Mutex<Vec<Arc<CallReport>>>>,
    adding: Mutex<()>,
    /// The latest is first.
    pub gone_nodes: Mutex<VecDeque<GoneNode>>,
    pub events: Mutex<VecDeque<ClusterEvent>>,
}

impl Monitor {
    pub(super) fn new(settings: &Settings) -> Result<Self, SettingsError> {
        let open = |path| Audit::open(path, settings.on_audit_failure);
        let audit = settings.audit_log.as_deref().map(open).transpose()?;
        Ok(Self {
            metrics: Metrics::new(),
            audit,
            denials: Denials::default(),
            history: History::default(),
            ended: PerThread::default(),
            adding: Mutex::default(),
            events: Mutex::default(),
            gone_nodes: Mutex::default(),
        })
    }

    pub(super) fn note_call(&self, report: &Arc<CallReport>) {
        let (tool, code, trace_id) = (&report.tool, report.code(), report.trace_id.as_deref());
        let (source, workspace) = (report.stats.provider.as_ref(), report.workspace.as_str());
        let (provider, instance) = source.map(|it| (&*it.provider, &*it.instance)).unzip();
        match code {
            codes::OUTCOME_UNKNOWN | codes::TOOL_TIMEOUT => {
                warn!(tool, code, workspace, provider, instance, trace_id, "a call failed")
            }
            _ => debug!(tool, code, workspace, provider, instance, trace_id, "a call ended"),
        }
        let waiting = {
            let mut ended = self.ended.own().lock();
            ended.push(report.clone());
            ended.len()
        };
        if waiting >= BATCH_CALLS
            && let Some(turn) = self.adding.try_lock()
        {
            self.add_ended(turn);
        }
    }

    fn add_ended(&self, _turn: MutexGuard<'_, ()>) {
        let mut reports = Vec::new();
        self.ended.all().for_each(|it| reports.append(&mut it.lock()));
        reports.sort_by_cached_key(|it| it.received + it.total);
        reports.iter().for_each(|it| self.metrics.note_call(it));
        self.history.add(reports);
    }

    pub(super) fn metrics(&self) -> &Metrics {
        self.add_ended(self.adding.lock());
        &self.metrics
    }

    pub(super) fn history(&self) -> &History {
        self.add_ended(self.adding.lock());
        &self.history
    }

    /// At exit.
    pub(super) async fn flush(&self) {
        self.report_denials();
        if let Some(audit) = &self.audit {
            audit.flush().await;
        }
    }

    pub(super) fn note_arrival(&self, provider: &str) {
        self.metrics.departures_of(provider);
    }

    /// It has left without a drain.
    pub(super) fn note_loss(&self, provider: &str) {
        self.metrics.departures_of(provider).inc();
    }

    pub(super) fn note_gone_node(&self, id: String, address: String, was_lost: bool) {
        let (time, mut all) = (micros_since_1970(SystemTime::now()), self.gone_nodes.lock());
        all.retain(|it| it.address != address);
        all.truncate(MAX_EVENTS - 1);
        all.push_front(GoneNode { id, address, time, was_lost });
    }

    pub(super) fn note_event(&self, who: String, what: &str, why: &str) {
        let (time, mut events) = (micros_since_1970(SystemTime::now()), self.events.lock());
        events.truncate(MAX_EVENTS - 1);
        events.push_front(ClusterEvent { time, who, what: what.into(), why: why.into() });
    }

    /// A request was turned away unread, for want of memory.
    pub(super) fn note_no_room(&self) {
        self.metrics.note_no_room();
    }
}

fn time_text(time: SystemTime) -> String {
    humantime::format_rfc3339_micros(time).to_string()
}
