//! A token can only narrow, through any depth of delegation, and dies with its key.

use std::sync::Arc;

use futures_util::FutureExt;
use http::HeaderMap;
use proptest::{collection::vec, option, prelude::*, sample::select};

use super::{AuthError, Authority, Caller, Credential};
use crate::{
    gateway::{
        config::{Key, Role, Settings},
        seeded,
    },
    proto::v1::{Globs, MintTokenRequest},
};

const TOOLS: [&str; 6] = ["read_a", "read_b", "write_a", "write_b", "lsp", "run_code"];

fn globs() -> impl Strategy<Value = Vec<String>> {
    let glob = select(vec!["*", "read_*", "write_*", "*_a", "lsp", "run_code", "read_b", "?[!e]*"]);
    vec(glob.prop_map(String::from), 0..4)
}

fn few_globs() -> impl Strategy<Value = Vec<String>> {
    prop_oneof![3 => Just(Vec::new()), 1 => globs()]
}

fn name() -> impl Strategy<Value = String> {
    select(vec!["", "", "one", "two"]).prop_map(String::from)
}

fn mode() -> impl Strategy<Value = String> {
    select(vec!["", "", "", "", "direct", "code"]).prop_map(String::from)
}

fn headers() -> impl Strategy<Value = HeaderMap> {
    let lists = (option::weighted(0.2, globs()), few_globs());
    (name(), name(), name(), mode(), lists).prop_map(
        |(workspace, chat, model, mode, (allow, deny))| {
            let all = [
                ("workspace", workspace),
                ("chat", chat),
                ("model", model),
                ("mode", mode),
                ("deny", deny.join(",")),
            ];
            let all = all.into_iter().chain(allow.map(|allow| ("allow", allow.join(","))));
            all.map(|(name, value)| {
                (format!("toolgate-{name}").parse().unwrap(), value.parse().unwrap())
            })
            .collect()
        },
    )
}

fn request() -> impl Strategy<Value = MintTokenRequest> {
    let lifetime = option::of(
        (100..200_000i64).prop_map(|seconds| prost_types::Duration { seconds, nanos: 0 }),
    );
    let allow = option::weighted(0.3, globs().prop_map(|globs| Globs { globs }));
    (lifetime, name(), name(), mode(), allow, few_globs()).prop_map(
        |(lifetime, chat, model, mode, allow, deny)| MintTokenRequest {
            lifetime,
            chat,
            model,
            mode,
            allow,
            deny,
            workspace: String::new(),
        },
    )
}

fn present(authority: &Authority, token: &str) -> Result<Arc<Credential>, AuthError> {
    let headers = [(http::header::AUTHORIZATION, format!("Bearer {token}").parse().unwrap())];
    authority.identify(&headers.into_iter().collect()).now_or_never().unwrap()
}

/// The tools that it can get run, directly or from within `run_code`.
fn reach(authority: &Authority, caller: &Caller) -> Vec<&'static str> {
    let (token, _token) = authority.call_tokens.issue("node", caller, "run_code");
    let widest =
        [("toolgate-mode", "code"), ("toolgate-chat", "other"), ("toolgate-workspace", "other")];
    let widest = widest.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
    let inner =
        Caller::new(present(authority, &token).unwrap(), &widest.into_iter().collect()).unwrap();
    assert_eq!(inner.to_wire(), caller.to_wire());
    assert!(!inner.may_use("run_code"));
    assert!(authority.signer.mint(&inner, &MintTokenRequest::default()).is_err());
    let acting = if caller.may_use("run_code") { &inner } else { caller };
    TOOLS.into_iter().filter(|tool| acting.may_use(tool)).collect()
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn restrictions_only_narrow_through_any_depth(
        (allow, deny) in (option::of(globs()), few_globs()),
        first in headers(),
        generations in vec((request(), headers()), 1..12),
        damage in any::<proptest::sample::Index>(),
    ) {
        let parse = |globs: Vec<String>| globs.iter().map(|glob| glob.parse().unwrap()).collect();
        let key = Key { allow: allow.map(parse), deny: parse(deny), ..Key::new("root", Role::Admin, "secret") };
        let mut settings = Settings { keys: vec![key], ..Settings::default() };
        let authority = Authority::new(&settings).unwrap();
        let mut parent = Caller::new(present(&authority, "secret").unwrap(), &first).unwrap();
        let mut tokens = Vec::new();
        for (request, headers) in generations {
            let Ok((token, expires)) = authority.signer.mint(&parent, &request) else {
                prop_assert!(request.mode == "direct" || !tokens.is_empty());
                continue;
            };
            let child = Caller::new(present(&authority, &token).unwrap(), &headers).unwrap();
            let (fixed, inherited) = (&parent.credential.grant, reach(&authority, &parent));
            prop_assert!(reach(&authority, &child).iter().all(|tool| inherited.contains(tool)));
            prop_assert_eq!((child.subject(), &child.workspace), ("root", &parent.workspace));
            prop_assert!(fixed.chat.as_ref().is_none_or(|chat| *chat == child.chat));
            prop_assert!(fixed.model.as_ref().is_none_or(|model| *model == child.model));
            prop_assert!(request.chat.is_empty() || request.chat == child.chat);
            prop_assert!(request.mode != "direct" && fixed.mode != Some(crate::gateway::config::Mode::Direct) || !child.may_use("run_code"));
prop_assert!(fixed.expires.is_none_or(|parents| expires <= parents));
            prop_assert!(!parent.may_use("run_code") || !TOOLS[..5].iter().any(|it| child.may_use(it)));
            prop_assert_eq!(child.credential.role(), Role::Caller);

            // The last character of Base64 has spare bits.
            let (mut forged, at) = (token.clone().into_bytes(), damage.index(token.len() - 1));
            forged[at] = if forged[at] == b'A' { b'B' } else { b'A' };
            prop_assert!(present(&authority, str::from_utf8(&forged).unwrap()).is_err());
            tokens.push(token);
            parent = child;
        }

        settings.keys[0].sha256 = Key::new("root", Role::Admin, "rotated").sha256;
        authority.reload(&settings).unwrap();
        prop_assert!(parent.credential.root.revoked.has_happened());
        prop_assert!(tokens.iter().all(|token| present(&authority, token).is_err()));
    }
}
