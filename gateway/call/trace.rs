//! Reads a caller's W3C trace context.

use http::HeaderMap;

use crate::gateway::header;
pub(in crate::gateway) use crate::telemetry::spans::TraceContext;

/// What W3C Trace Context asks everyone to pass on.
const LONGEST_STATE: usize = 512;

impl TraceContext {
    /// A malformed context is dropped, as the standard asks; it never fails a call.
    pub(in crate::gateway) fn new(parent: &str, state: &str) -> Option<Self> {
        let is_hex = |part: &str| part.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'));
        let shape = parent.split('-').map(|part| is_hex(part).then_some(part.len()));
        let fits = state.len() <= LONGEST_STATE && state.bytes().all(|b| matches!(b, b' '..=b'~'));
        shape.eq([2, 32, 16, 2].map(Some)).then(|| Self {
            parent: parent.into(),
            state: if fits { state.into() } else { String::new() },
        })
    }

    pub(in crate::gateway) fn from_headers(headers: &HeaderMap) -> Self {
        let text = |name| header::values(headers, name).next()?.to_str().ok();
        let read = |parent| Self::new(parent, text("tracestate").unwrap_or_default());
        text("traceparent").and_then(read).unwrap_or_default()
    }
}
