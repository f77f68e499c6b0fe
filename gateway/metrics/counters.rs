//! What is counted as it happens.
//!
//! No label holds a caller's text. Those that hold a provider's are capped.

use dashmap::{DashMap, DashSet};
use foldhash::fast::RandomState;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, Opts, Registry,
    core::Collector,
};

use super::{
    CallReport, OTHER, Reason,
    exemplars::{self, Exemplars},
};
use crate::proto::codes;

const CALL_BUCKETS: [f64; 13] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0];
/// The gateway's own time and the queue's are mostly microseconds, and a percentile is only as exact as its bucket.
const SHORT_BUCKETS: [f64; 8] = [2.5e-6, 5e-6, 1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4];
const OWN_BUCKETS: [f64; 5] = [0.001, 0.0025, 0.01, 0.1, 1.0];
const MAX_TOOLS: usize = 10_000;
const MAX_CODES: usize = 500;
const MAX_PROVIDERS: usize = 1000;
/// No tool's name has brackets.
const NO_TOOL: &str = "(unknown)";

pub(in crate::gateway) struct Metrics {
    pub registry: Registry,
    calls: IntCounterVec,
    durations: HistogramVec,
    own_share: Histogram,
    queueing: Histogram,
    retries: IntCounter,
    departures: IntCounterVec,
    denials: IntCounterVec,
    tools: DashMap<String, Tool, RandomState>,
    codes: DashSet<String>,
    providers: DashSet<String>,
}

struct Tool {
    successes: IntCounter,
    durations: Histogram,
    exemplars: Exemplars,
}

pub(in crate::gateway) fn register<M: Collector + Clone + 'static>(
    registry: &Registry,
    metric: prometheus::Result<M>,
) -> M {
    let registered = metric.and_then(|it| registry.register(Box::new(it.clone())).map(|()| it));
    registered.expect("the names of the metrics are valid and distinct")
}

impl Metrics {
    pub(super) fn new() -> Self {
        let registry = Registry::new();
        let counters = |name, help, labels| {
            register(&registry, IntCounterVec::new(Opts::new(name, help), labels))
        };
        let times =
            |name, help, buckets: &[f64]| HistogramOpts::new(name, help).buckets(buckets.into());
        let histogram = |name, help, longer: &[f64]| {
            let buckets = [&SHORT_BUCKETS, longer].concat();
            register(&registry, Histogram::with_opts(times(name, help, &buckets)))
        };
        let durations = times(
            "toolgate_call_duration_seconds",
            "From a call's arrival to its result.",
            &CALL_BUCKETS,
        );
        let denials = counters(
            "toolgate_auth_failures_total",
            "Requests that were refused for their credential.",
            &["reason"],
        );
        // These start at 0, so that Prometheus sees their first rise.
        for reason in Reason::ALL {
            denials.with_label_values(&[reason.label()]);
        }
        Self {
            denials,
            calls: counters(
                "toolgate_calls_total",
                "Calls that came in at this node, by how they ended.",
                &["tool", "code"],
            ),
            durations: register(&registry, HistogramVec::new(durations, &["tool"])),
            own_share: histogram(
                "toolgate_gateway_duration_seconds",
                "A call's time outside the queue and the provider.",
                &OWN_BUCKETS,
            ),
            queueing: histogram(
                "toolgate_queue_duration_seconds",
                "A call's wait for its provider to take it.",
                &CALL_BUCKETS,
            ),
            retries: register(
                &registry,
                IntCounter::new("toolgate_call_retries_total", "Attempts after a call's first."),
            ),
            departures: counters(
                "toolgate_provider_losses_total",
                "Streams that ended without a drain.",
                &["provider"],
            ),
            tools: DashMap::default(),
            codes: codes::ALL.iter().map(ToString::to_string).collect(),
            providers: DashSet::new(),
            registry,
        }
    }

    pub(super) fn note_call(&self, report: &CallReport) {
        let name = report.stats.tool.as_ref().map_or(NO_TOOL, |it| it.as_str());
        let tool = self.tools.get(name).unwrap_or_else(|| {
            let name = if self.tools.len() < MAX_TOOLS { name } else { OTHER };
            // These start at 0, so that Prometheus sees their first rise.
            for code in [codes::OUTCOME_UNKNOWN, codes::OVERLOADED, codes::TOOL_TIMEOUT] {
                self.calls.with_label_values(&[name, code]);
            }
            let new = || Tool {
                successes: self.calls.with_label_values(&[name, "OK"]),
                exemplars: Exemplars::default(),
                durations: self.durations.with_label_values(&[name]),
            };
            self.tools.entry(name.into()).or_insert_with(new).downgrade()
        });
        match &report.code {
            None => tool.successes.inc(),
            Some(_) => {
                let code = report.code();
                let is_code = code.bytes().all(|it| matches!(it, b'A'..=b'Z' | b'0'..=b'9' | b'_'));
                let code = if is_code { capped(&self.codes, code, MAX_CODES) } else { OTHER };
                self.calls.with_label_values(&[tool.key(), code]).inc();
            }
        }
        tool.durations.observe(report.unheld_time().as_secs_f64());
        tool.exemplars.note(report, &CALL_BUCKETS);
        self.own_share.observe(report.gateway_time().as_secs_f64());
        if let Some(retries) = report.stats.attempts.checked_sub(1) {
            self.queueing.observe(report.stats.spent.queue.as_secs_f64());
            self.retries.inc_by(retries.into());
        }
    }

    pub(super) fn note_denial(&self, reason: Reason) {
        self.denials.with_label_values(&[reason.label()]).inc();
    }

    pub(super) fn note_no_room(&self) {
        self.calls.with_label_values(&[NO_TOOL, codes::OVERLOADED]).inc();
    }

    /// Asking for it makes it start at 0, so that Prometheus sees its first rise.
    pub(super) fn departures_of(&self, provider: &str) -> IntCounter {
        self.departures.with_label_values(&[self.provider_label(provider)])
    }

    pub(in crate::gateway) fn provider_label<'a>(&self, provider: &'a str) -> &'a str {
        capped(&self.providers, provider, MAX_PROVIDERS)
    }

    /// `older` is all metrics, in Prometheus's older format.
    pub(in crate::gateway) fn with_exemplars(&self, older: &str) -> String {
        exemplars::to_open_metrics(older, |tool, bound, line| {
            self.tools.get(tool).inspect(|it| it.exemplars.write(bound, line));
        })
    }
}

fn capped<'a>(seen: &DashSet<String>, label: &'a str, most: usize) -> &'a str {
    if !seen.contains(label) {
        if seen.len() >= most {
            return OTHER;
        }
        seen.insert(label.into());
    }
    label
}
