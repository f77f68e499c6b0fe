//! The latest traced call in each bucket of a tool's durations, and the format that can carry them.

use std::fmt::Write;

use parking_lot::Mutex;

use super::{CallReport, record::micros_since_1970};

pub(in crate::gateway) const OPEN_METRICS: &str =
    "application/openmetrics-text; version=1.0.0; charset=utf-8";

struct Exemplar {
    bound: f64,
    trace_id: String,
    seconds: f64,
    time: f64,
}

#[derive(Default)]
pub(super) struct Exemplars(Mutex<Vec<Exemplar>>);

impl Exemplars {
    pub(super) fn note(&self, report: &CallReport, bounds: &[f64]) {
        let Some(trace_id) = report.trace_id.clone().filter(|_| report.is_sampled) else { return };
        let seconds = report.unheld_time().as_secs_f64();
        let bound = bounds.iter().copied().find(|it| seconds <= *it).unwrap_or(f64::INFINITY);
        let time = micros_since_1970(report.time + report.total) as f64 / 1e6;
        let mut all = self.0.lock();
        all.retain(|it| it.bound != bound);
        all.push(Exemplar { bound, trace_id, seconds, time });
    }

    pub(super) fn write(&self, bound: f64, line: &mut String) {
        if let Some(Exemplar { trace_id, seconds, time, .. }) =
            self.0.lock().iter().find(|it| it.bound == bound)
        {
            let _ = write!(line, " # {{trace_id=\"{trace_id}\"}} {seconds} {time:.3}");
        }
    }
}

/// The library writes only Prometheus's older format. `add_exemplar` gets a bucket's tool and bound.
pub(super) fn to_open_metrics(
    older: &str,
    add_exemplar: impl Fn(&str, f64, &mut String),
) -> String {
    let bucket_of = |line| {
        let labels = str::strip_prefix(line, "toolgate_call_duration_seconds_bucket{tool=\"")?;
        let (tool, rest) = labels.split_once("\",le=\"")?;
        Some((tool, rest.split_once('"')?.0.parse().ok()?))
    };
    let mut text = String::with_capacity(older.len());
    for line in older.lines() {
        // Here a counter's family is named without its suffix.
        match line.starts_with('#') {
            true => text += &line.replacen("_total ", " ", 1),
            false => text += line,
        }
        bucket_of(line).inspect(|&(tool, bound)| add_exemplar(tool, bound, &mut text));
        text.push('\n');
    }
    text + "# EOF\n"
}
