//! Reads a caller's W3C trace context and baggage. What is malformed is dropped, and fails no call.

use http::HeaderMap;

use super::header::values;
use crate::telemetry::spans::TraceContext;

/// What the standards ask everyone to pass on.
const MAX_STATE_BYTES: usize = 512;
const MAX_STATE_MEMBERS: usize = 32;
const LONG_STATE_MEMBER: usize = 128;
const MAX_BAGGAGE_BYTES: usize = 8192;
const MAX_BAGGAGE_MEMBERS: usize = 180;
/// "Sampled" and "random trace id". The others must be sent as 0.
const KNOWN_FLAGS: u8 = 3;
const SPACE: [char; 2] = [' ', '\t'];

impl TraceContext {
    pub(in crate::gateway) fn new(parent: &str, state: &str) -> Option<Self> {
        let mut parts = parent.trim_matches(SPACE).split('-');
        let is_hex = |part: &str| part.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'));
        let mut next = |length| parts.next().filter(|it| it.len() == length && is_hex(it));
        let (version, trace, span, flags) = (next(2)?, next(32)?, next(16)?, next(2)?);
        let is_zero = |id: &str| id.bytes().all(|it| it == b'0');
        // A later version may add fields, and is passed on as the one that we know.
        if version == "ff"
            || version == "00" && parts.next().is_some()
            || is_zero(trace)
            || is_zero(span)
        {
            return None;
        }
        let flags = u8::from_str_radix(flags, 16).ok()? & KNOWN_FLAGS;
        let parent =
            ["00-", trace, "-", span, ["-00", "-01", "-02", "-03"][usize::from(flags)]].concat();
        Some(Self { parent, state: checked_state(state) })
    }

    pub(in crate::gateway) fn from_headers(headers: &HeaderMap) -> Self {
        let mut parents = values(headers, "traceparent");
        let parent = parents.next().filter(|_| parents.next().is_none());
        let read = |it| Self::new(it, &joined(headers, "tracestate").unwrap_or_default());
        parent.and_then(|it| it.to_str().ok()).and_then(read).unwrap_or_default()
    }
}

/// A list may come in several headers. None if it does not come at all.
fn joined(headers: &HeaderMap, name: &str) -> Option<String> {
    let texts = values(headers, name).filter_map(|it| it.to_str().ok().map(String::from));
    texts.reduce(|all, next| all + "," + &next)
}

fn members(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(|it| it.trim_matches(SPACE)).filter(|it| !it.is_empty())
}

fn checked_state(list: &str) -> String {
    let is_member = |member: &&str| {
        let (key, value) = member.split_once('=').unwrap_or_default();
        [key, value].iter().all(|it| (1..=256).contains(&it.len()))
            && key.starts_with(|it: char| it.is_ascii_alphanumeric())
            && key.bytes().all(
                |it| matches!(it, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-' | b'*' | b'/' | b'@'),
            )
            && value.bytes().all(|it| matches!(it, b' '..=b'~') && it != b'=')
    };
    let mut all = Vec::from_iter(members(list).take(MAX_STATE_MEMBERS + 1));
    if all.len() > MAX_STATE_MEMBERS || !all.iter().all(is_member) {
        return String::new();
    }
    // Whole members go: the long ones first, and then from the end.
    while all.iter().map(|it| it.len() + 1).sum::<usize>() > MAX_STATE_BYTES + 1 {
        all.remove(
            all.iter().rposition(|it| it.len() > LONG_STATE_MEMBER).unwrap_or(all.len() - 1),
        );
    }
    all.join(",")
}

/// The whole members that fit.
pub(in crate::gateway) fn baggage(headers: &HeaderMap) -> Option<String> {
    let (list, mut bytes) = (joined(headers, "baggage")?, 0);
    let is_member = |it: &&str| {
        let key = it.split_once('=').unwrap_or_default().0.trim_end_matches(SPACE);
        http::HeaderName::try_from(key).is_ok()
    };
    let fits = |it: &&str| {
        bytes += it.len() + 1;
        bytes <= MAX_BAGGAGE_BYTES + 1
    };
    let kept = members(&list).filter(is_member).take(MAX_BAGGAGE_MEMBERS).take_while(fits);
    Some(Vec::from_iter(kept).join(",")).filter(|it| !it.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    const IDS: &str = "0123456789abcdef0123456789abcdef-0123456789abcdef";

    fn headers(all: &[(&'static str, &str)]) -> HeaderMap {
        all.iter().map(|(name, it)| (name.parse().unwrap(), it.parse().unwrap())).collect()
    }

    #[test]
    fn a_traceparent_is_read_as_the_standard_says() {
        let zeros = "0".repeat(32);
        for (given, flags) in [
            (format!(" 00-{IDS}-01\t"), Some("01")),
            (format!("00-{IDS}-fe"), Some("02")),
            (format!("cc-{IDS}-01-more"), Some("01")),
            (format!("cc-{IDS}-01more"), None),
            (format!("00-{IDS}-01-more"), None),
            (format!("ff-{IDS}-01"), None),
            (format!("00-{}-01", IDS.to_uppercase()), None),
            (format!("00-{zeros}-0123456789abcdef-01"), None),
            (format!("00-{}-{}-01", &IDS[..32], &zeros[..16]), None),
        ] {
            let read = TraceContext::new(&given, "").map(|it| it.parent);
            assert_eq!(read, flags.map(|it| format!("00-{IDS}-{it}")), "{given}");
        }
        let parent = ("traceparent", &*format!("00-{IDS}-01"));
        assert_eq!(
            TraceContext::from_headers(&headers(&[parent, parent])),
            TraceContext::default()
        );
        let split = headers(&[parent, ("tracestate", "a=1 ,"), ("tracestate", "b@c=2")]);
        assert_eq!(TraceContext::from_headers(&split).state, "a=1,b@c=2");
    }

    #[test]
    fn a_long_list_loses_whole_members() {
        let member = |key: &str, length| format!("{key}={}", "x".repeat(length));
        let [a, b, c, d, e] = ["a", "b", "c", "d", "e"].map(|it| member(it, 120));
        let long = member("long", 200);
        assert_eq!(
            checked_state(&format!("{a},{long},{b},{c},{d},{e}")),
            format!("{a},{b},{c},{d}")
        );
        for broken in ["a=1,B=2", "a=1,b", "a=1=2", &"a=1,".repeat(33)] {
            assert_eq!(checked_state(broken), "");
        }
        let large = member("large", 8192);
        let given =
            headers(&[("baggage", "a = 1;p, broken"), ("baggage", "b=%20"), ("baggage", &large)]);
        assert_eq!(baggage(&given).as_deref(), Some("a = 1;p,b=%20"));
    }
}
