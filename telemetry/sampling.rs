//! Asks the sampler before a span is made. The libraries ask only once it has all of its
//! attributes, so a span that is dropped would cost nearly as much as one that is kept.

use std::{cell::Cell, sync::OnceLock};

use opentelemetry::{
    Context, SpanId, TraceFlags, TraceId,
    trace::{SpanContext, SpanKind, TraceContextExt},
};
use opentelemetry_sdk::trace::{
    IdGenerator, RandomIdGenerator, Sampler, SamplingDecision, ShouldSample,
};

static SAMPLER: OnceLock<Sampler> = OnceLock::new();

thread_local! {
    /// The id that the sampler has just accepted for a new trace.
    static ACCEPTED: Cell<Option<TraceId>> = const { Cell::new(None) };
}

/// Gives a new trace the id that the sampler accepted, so that the library's own sampler agrees with us.
#[derive(Debug)]
pub(super) struct SampledIdGenerator;

impl SampledIdGenerator {
    pub(super) fn install(sampler: Sampler) -> Self {
        SAMPLER.get_or_init(|| sampler);
        Self
    }
}

impl IdGenerator for SampledIdGenerator {
    fn new_trace_id(&self) -> TraceId {
        ACCEPTED.take().unwrap_or_else(|| RandomIdGenerator::default().new_trace_id())
    }

    fn new_span_id(&self) -> SpanId {
        RandomIdGenerator::default().new_span_id()
    }
}

pub(super) enum Decision {
    Record,
    /// With the `traceparent` that tells later services so, unless the caller's says it already.
    Drop(Option<String>),
}

/// Decides on a span whose parent, if it has one, is in the trace `trace_id`.
pub(super) fn decide(trace_id: Option<&str>, parent_is_sampled: bool) -> Decision {
    let Some(sampler) = SAMPLER.get() else { return Decision::Record };
    let ids = RandomIdGenerator::default();
    let known = trace_id.and_then(|id| TraceId::from_hex(id).ok());
    let known = known.filter(|id| *id != TraceId::INVALID);
    let (id, span) = (known.unwrap_or_else(|| ids.new_trace_id()), ids.new_span_id());
    let parent = known.map(|id| {
        let flags = TraceFlags::default().with_sampled(parent_is_sampled);
        let parent = SpanContext::new(id, span, flags, true, Default::default());
        Context::new().with_remote_span_context(parent)
    });
    let verdict = sampler.should_sample(parent.as_ref(), id, "", &SpanKind::Server, &[], &[]);
    if verdict.decision != SamplingDecision::Drop {
        ACCEPTED.set(known.is_none().then_some(id));
        return Decision::Record;
    }
    Decision::Drop((known.is_none() || parent_is_sampled).then(|| unsampled_parent(id, span)))
}

/// The ids' own `Display` would cost more than the decision.
fn unsampled_parent(trace: TraceId, span: SpanId) -> String {
    let mut text = *b"00-00000000000000000000000000000000-0000000000000000-00";
    // They fail only for a wrong length.
    _ = hex::encode_to_slice(trace.to_bytes(), &mut text[3..35]);
    _ = hex::encode_to_slice(span.to_bytes(), &mut text[36..52]);
    str::from_utf8(&text).unwrap_or_default().into()
}
