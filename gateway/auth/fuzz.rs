//! Whatever its headers and token, a request is judged without a panic, and no forgery gets in.

use futures_util::FutureExt;
use http::{HeaderMap, HeaderName, HeaderValue, Request, header::AUTHORIZATION};
use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
};

use super::{Authority, Caller, check_origin, issuer_of};
use crate::{
    gateway::{
        config::{Key, Role, Settings},
        seeded,
    },
    proto::v1::MintTokenRequest,
    telemetry::spans::TraceContext,
};

const NAMES: &str = "toolgate-workspace toolgate-chat toolgate-model toolgate-mode toolgate-allow \
    toolgate-deny host origin traceparent tracestate";
const PIECES: &str = "* ** ? [ ] [! - , . : / // @ % \" \\ \t é 語 code direct read_ localhost \
    127.0.0.1 [::1] 99999 http:// null 00- 0af7651916cd43dd8448eb211c80319c- b7ad6b7169203331-01";

fn any_value() -> impl Strategy<Value = Vec<u8>> {
    let piece = prop_oneof![
        8 => select(Vec::from_iter(PIECES.split(' '))).prop_map(Vec::from),
        1 => vec(0x20..=0xffu8, 0..4),
        1 => (0..300usize).prop_map(|length| vec![b'a'; length]),
    ];
    vec(piece, 0..6).prop_map(|pieces| pieces.concat())
}

fn map(headers: impl IntoIterator<Item = (HeaderName, Vec<u8>)>) -> HeaderMap {
    let sendable =
        |(name, value): (_, Vec<u8>)| Some((name, HeaderValue::from_bytes(&value).ok()?));
    headers.into_iter().filter_map(sendable).collect()
}

fn bearing(token: &[u8]) -> HeaderMap {
    map([(AUTHORIZATION, [b"Bearer ", token].concat())])
}

fn authority() -> Authority {
    let key =
        Key { deny: vec!["secret_*".parse().unwrap()], ..Key::new("root", Role::Caller, "key") };
    Authority::new(&Settings { keys: vec![key], ..Settings::default() }).unwrap()
}

fn caller(authority: &Authority, token: &str, headers: &HeaderMap) -> Option<Caller> {
    let credential = authority.identify(&bearing(token.as_bytes())).now_or_never().unwrap();
    Caller::new(credential.unwrap(), headers).ok()
}

#[test]
fn fuzz_token() {
    static AUTHORITY: std::sync::LazyLock<Authority> = std::sync::LazyLock::new(authority);
    // Signed by another gateway.
    let other = authority();
    let owner = caller(&other, "key", &HeaderMap::new()).unwrap();
    let (minted, _) = other.signer.mint(&owner, &MintTokenRequest::default()).unwrap();
    let (issued_for, _token) = other.call_tokens.issue("node", &owner, "run_code");
    let forged = [&minted.as_bytes()[..minted.len() - 9], issued_for.as_bytes()];
    crate::common::fuzz::check(&forged, |token| {
        let headers = bearing(token);
        let _issuer = issuer_of(&headers);
        let is_accepted = AUTHORITY.identify(&headers).now_or_never().unwrap().is_ok();
        assert!(!is_accepted || token.trim_ascii() == b"key");
    });
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn any_headers_only_narrow_and_survive_a_token(
        headers in vec((select(Vec::from_iter(NAMES.split_whitespace())), any_value()), 0..5),
    ) {
        let (authority, mut request) = (authority(), Request::new(()));
        *request.headers_mut() = map(headers.into_iter().map(|it| (HeaderName::from_static(it.0), it.1)));
        let _verdict = check_origin(&request, true, "http", &[]);
        let trace = TraceContext::from_headers(request.headers());
        prop_assert!(trace.trace_id().is_none_or(|id| id.len() == 32));
        let Some(parent) = caller(&authority, "key", request.headers()) else { return Ok(()) };
        prop_assert!(!parent.may_use("secret_a"));
        let (token, _) = authority.signer.mint(&parent, &MintTokenRequest::default()).unwrap();
        let child = caller(&authority, &token, &HeaderMap::new()).unwrap();
        prop_assert_eq!(child.to_wire(), parent.to_wire());
        for tool in ["read_a", "a", "-", "run_code", "secret_a"] {
            prop_assert_eq!(child.may_use(tool), parent.may_use(tool));
        }
    }

    #[test]
    fn no_changed_token_is_accepted(
        kind in 0..3usize,
        changes in vec((any::<Index>(), 0..4usize, any_value()), 1..4),
    ) {
        let authority = authority();
        let owner = caller(&authority, "key", &HeaderMap::new()).unwrap();
        let (minted, _) = authority.signer.mint(&owner, &MintTokenRequest::default()).unwrap();
        let (issued_for, _token) = authority.call_tokens.issue("node", &owner, "run_code");
        let real = ["key", &minted, &issued_for][kind].as_bytes();
        let mut forged = real.to_vec();
        for (at, length, bytes) in changes {
            let at = at.index(forged.len() + 1);
            forged.splice(at..forged.len().min(at + length), bytes);
        }
        let headers = bearing(&forged);
        let _issuer = issuer_of(&headers);
        let is_accepted = authority.identify(&headers).now_or_never().unwrap().is_ok();
        prop_assert!(!is_accepted || forged.trim_ascii() == real);
    }
}
