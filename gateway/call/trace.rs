//! The caller's W3C trace context, on its way to the provider.

use http::HeaderMap;

/// What W3C Trace Context asks everyone to pass on.
const LONGEST_STATE: usize = 512;

/// Both are empty if the caller sent none.
#[derive(Debug, Default, Clone, PartialEq)]
pub(in crate::gateway) struct TraceContext {
    pub(super) parent: String,
    pub(super) state: String,
}

impl TraceContext {
    /// A malformed context is dropped, as the standard asks; it never fails a call.
    pub fn new(parent: &str, state: &str) -> Option<Self> {
        let is_hex = |part: &str| part.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'));
        let shape = parent.split('-').map(|part| is_hex(part).then_some(part.len()));
        let fits = state.len() <= LONGEST_STATE && state.bytes().all(|b| matches!(b, b' '..=b'~'));
        shape.eq([2, 32, 16, 2].map(Some)).then(|| Self {
            parent: parent.into(),
            state: if fits { state.into() } else { String::new() },
        })
    }

    pub fn from_headers(headers: &HeaderMap) -> Self {
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or("");
        Self::new(text("traceparent"), text("tracestate")).unwrap_or_default()
    }
}
