//! Joins spans to the W3C trace context that travels with a call.
//!
//! With no exporter every span is disabled, and a caller's context passes through as it is.

use tracing::Span;
#[cfg(feature = "otlp")]
use {
    super::sampling::{self, Decision},
    opentelemetry::{propagation::TextMapPropagator, trace::TraceContextExt},
    opentelemetry_sdk::propagation::TraceContextPropagator,
    std::collections::HashMap,
    tracing_opentelemetry::OpenTelemetrySpanExt,
};

use crate::common::text::abridge;

/// The targets of the spans that are exported, and of those that only give logs a trace id.
pub(crate) const EXPORT_TARGET: &str = "toolgate::exported";
pub(crate) const LOG_TARGET: &str = "toolgate::logged";

/// Both are empty if there is none.
#[derive(Debug, Default, Clone, PartialEq)]
pub(crate) struct TraceContext {
    pub parent: String,
    pub state: String,
}

impl TraceContext {
    pub(crate) fn trace_id(&self) -> Option<&str> {
        self.parent.get(3..35)
    }

    /// Makes a span that is a child of this context, and then stands for that span.
    #[cfg(feature = "otlp")]
    pub(crate) fn child_span(&mut self, make: impl FnOnce() -> Span) -> Span {
        if let Decision::Drop(parent) = sampling::decide(self.trace_id(), self.is_sampled()) {
            if let Some(parent) = parent {
                self.parent = parent;
            }
            return Span::none();
        }
        let span = make();
        if span.is_disabled() {
            return span;
        }
        let Self { parent, state } = self;
        let mut carrier = HashMap::from([
            ("traceparent".to_owned(), parent.clone()),
            ("tracestate".to_owned(), state.clone()),
        ]);
        if !parent.is_empty() {
            let _ = span.set_parent(TraceContextPropagator::new().extract(&carrier));
        }
        let context = span.context();
        if context.span().span_context().is_valid() {
            TraceContextPropagator::new().inject_context(&context, &mut carrier);
            [*parent, *state] =
                ["traceparent", "tracestate"].map(|it| carrier.remove(it).unwrap_or_default());
        }
        span
    }

    #[cfg(not(feature = "otlp"))]
    pub(crate) fn child_span(&mut self, make: impl FnOnce() -> Span) -> Span {
        make()
    }

    /// Whether its trace is being kept.
    pub(crate) fn is_sampled(&self) -> bool {
        self.parent.ends_with(['1', '3', '5', '7', '9', 'b', 'd', 'f'])
    }
}

/// For a span that declares `error.type` and `otel.status_code`.
pub(crate) fn note_error(span: &Span, code: &str) {
    span.record("error.type", &*abridge(code, 64)).record("otel.status_code", "ERROR");
}

/// Recording `otel.name` does nothing once a span has a child.
#[cfg(feature = "gateway")]
#[cfg_attr(not(feature = "otlp"), expect(unused_variables))]
pub(crate) fn rename(span: &Span, name: String) {
    #[cfg(feature = "otlp")]
    span.context().span().update_name(name);
}
