//! The two readers of a request agree on where its arguments are.

use bytestring::ByteString;
use http::{HeaderMap, HeaderValue};

use super::{
    extract_arguments::extract_arguments, mirror, rpc::Envelope, session::Session, version::Version,
};
use crate::{
    common::fuzz::{check, texts},
    gateway::transport::trace_headers::baggage,
    telemetry::spans::TraceContext,
};

#[test]
fn fuzz_mcp_request() {
    let example = br#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"_meta":{"progressToken":"p","a":[]},"name":"t","arguments":{"a":[1,"\n"]}}}"#;
    check(&[example], |input| {
        let [text] = texts(input);
        // Only a large request's arguments are extracted.
        let body = ByteString::from(text + &" ".repeat(1 << 10));
        let read = |text: &str| {
            let message = Envelope::read(text).ok()?.open().ok()??;
            _ = Version::of_request(&HeaderMap::new(), &message);
            Some((
                message.method.into_owned(),
                message.params.arguments.map(|it| it.get().to_owned()),
            ))
        };
        let (rest, arguments) = extract_arguments(&body, &body, 64);
        let arguments = arguments.map(|it| it.keep(&body).0.to_string());
        let extracted = read(&rest).map(|(method, left)| (method, arguments.or(left)));
        assert_eq!(extracted, read(&body));
    });
}

#[test]
fn fuzz_headers() {
    let example = b"1.2025-11-25.00000000000000000000000000000000.00000000000000000000000000000000\0\
        =?base64?w6k=?=\x0000-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01\0a=1, b@c=2\0k=v;p, l=%20";
    check(&[example], |input| {
        let names = ["mcp-session-id", "mcp-name", "traceparent", "tracestate", "baggage"];
        let header = |(name, value): (&str, String)| {
            Some((name.parse().ok()?, HeaderValue::try_from(value).ok()?))
        };
        let headers =
            HeaderMap::from_iter(names.into_iter().zip(texts::<5>(input)).filter_map(header));
        if let Ok(Some(session)) = Session::of(&headers) {
            _ = (session.capabilities(), session.first_sums());
        }
        _ = (mirror::expect_name(&headers, "é"), baggage(&headers));
        let trace = TraceContext::from_headers(&headers);
        let again = TraceContext::new(&trace.parent, &trace.state).unwrap_or_default();
        assert_eq!((again.parent, again.state), (trace.parent, trace.state));
    });
}
