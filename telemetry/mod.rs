//! Sets up logs and traces, the same way for every process.
//!
//! It does not know which kind of process it is in.

mod logs;
#[cfg(feature = "otlp")]
mod otlp;
#[cfg(feature = "otlp")]
mod sampling;
pub(crate) mod spans;
mod stderr;

use tracing_subscriber::{prelude::*, registry};

/// What [`init`] set up.
#[must_use = "call flush before the process exits"]
#[derive(Default)]
pub struct Telemetry {
    #[cfg(feature = "otlp")]
    traces: Option<otlp::OtlpExporter>,
    _logs: FlushLogs,
}

/// On drop, so that a panic or an early return loses no line.
#[derive(Default)]
struct FlushLogs;

impl Drop for FlushLogs {
    fn drop(&mut self) {
        stderr::flush();
    }
}

/// Sends logs to standard error and, with the feature `otlp`, spans to where the `OTEL_` variables
/// say. `service` names the process unless they do. Call it within a Tokio runtime.
///
/// Does nothing if the program has a `tracing` subscriber of its own.
#[cfg_attr(not(feature = "otlp"), expect(unused_variables))]
pub fn init(service: &str) -> Telemetry {
    if tracing::dispatcher::has_been_set() {
        return Telemetry::default();
    }
    let mut problems = Vec::new();
    let subscriber = registry().with(logs::layer(logs::queued(), &mut problems));
    #[cfg(feature = "otlp")]
    let traces = {
        // The library logs what is wrong with its own variables, before our subscriber is whole.
        let meanwhile = registry().with(logs::layer(logs::queued(), &mut Vec::new()));
        let traces = tracing::subscriber::with_default(meanwhile, || {
            otlp::OtlpExporter::from_variables(service)
        });
        traces.map_err(|why| problems.push(format!("no spans are exported: {why}"))).ok().flatten()
    };
    // A layer of `None` would ask for every span, and each call would pay for one.
    let installed = match () {
        #[cfg(feature = "otlp")]
        () if let Some(traces) = &traces => subscriber.with(traces.layer()).try_init(),
        () => subscriber.try_init(),
    };
    if installed.is_ok() {
        problems.iter().for_each(|problem| tracing::warn!("{problem}"));
    }
    Telemetry {
        #[cfg(feature = "otlp")]
        traces,
        _logs: FlushLogs,
    }
}

/// Like [`init`], for a process that makes no spans.
pub fn init_logs() {
    let mut problems = Vec::new();
    if registry().with(logs::layer(logs::direct(), &mut problems)).try_init().is_ok() {
        problems.iter().for_each(|problem| tracing::warn!("{problem}"));
    }
}

impl Telemetry {
    /// Sends the spans and log lines that are still waiting. A dead collector delays this by a second
    /// at most, and an unread standard error by half of one.
    pub async fn flush(self) {
        #[cfg(feature = "otlp")]
        if let Some(traces) = self.traces {
            traces.finish().await;
        }
    }
}
