//! The access token of one connection, and what a server says when it refuses one (RFC 6750).

use std::sync::{
    LazyLock,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use http::{HeaderMap, HeaderValue, StatusCode, header::WWW_AUTHENTICATE};
use regex::Regex;
use tokio::sync::watch;

use crate::proto::v1::TokenRefusal;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Challenge {
    pub refusal: TokenRefusal,
    pub resource_metadata: Option<String>,
}

impl Challenge {
    /// None unless another token might do.
    pub(super) fn of(status: StatusCode, headers: &HeaderMap) -> Option<Self> {
        static PARAMETER: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"([\w-]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,"]+))"#)
                .expect("the pattern is valid")
        });
        let parameter = |wanted: &str| {
            let all = headers.get_all(WWW_AUTHENTICATE).iter().flat_map(HeaderValue::to_str);
            let mut pairs =
                all.flat_map(|it| PARAMETER.captures_iter(it)).map(|it| it.extract::<2>().1);
            pairs.find(|it| it[0].eq_ignore_ascii_case(wanted)).map(|it| it[1].replace('\\', ""))
        };
        let (scope, error) = (parameter("scope"), parameter("error"));
        let lacks_scope = error.as_deref() == Some("insufficient_scope")
            || status == StatusCode::FORBIDDEN && error.is_none() && scope.is_some();
        let refusal = TokenRefusal { lacks_scope, scope: scope.unwrap_or_default() };
        (status == StatusCode::UNAUTHORIZED || status == StatusCode::FORBIDDEN && lacks_scope)
            .then(|| Self { refusal, resource_metadata: parameter("resource_metadata") })
    }
}

/// A server's refusal to open a connection, or to list its tools on one.
#[derive(Clone)]
pub(crate) struct Refused {
    /// Empty: none was sent.
    pub token: String,
    pub challenge: Challenge,
}

#[derive(Default)]
pub(crate) struct Bearer {
    /// For all but calls, each of which has its own. Empty: none.
    pub token: watch::Sender<String>,
    pub refused: watch::Sender<Option<Refused>>,
    is_expected: AtomicBool,
}

impl Bearer {
    pub(crate) fn set(&self, token: &str) {
        self.is_expected.store(true, Relaxed);
        self.token.send_if_modified(|it| std::mem::replace(it, token.into()) != token);
    }

    /// Whether the server is known to take OAuth, so that a 401 says nothing of its health.
    pub(crate) fn is_expected(&self) -> bool {
        self.is_expected.load(Relaxed)
    }
}

/// An empty one stands for none.
pub(super) fn authorization(token: &str) -> HeaderValue {
    let value = Some(token)
        .filter(|it| !it.is_empty())
        .and_then(|it| format!("Bearer {it}").try_into().ok());
    let mut value = value.unwrap_or(HeaderValue::from_static(""));
    value.set_sensitive(true);
    value
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(status: u16, header: &'static str) -> Option<(bool, String, Option<String>)> {
        let headers = HeaderMap::from_iter([(WWW_AUTHENTICATE, HeaderValue::from_static(header))]);
        let it = Challenge::of(status.try_into().unwrap(), &headers)?;
        Some((it.refusal.lacks_scope, it.refusal.scope, it.resource_metadata))
    }

    #[test]
    fn a_challenge_is_read_by_its_parameters_and_not_by_the_words_in_them() {
        let wordy = r#"Bearer error_description="no \"scope=admin\", sorry", Scope="a b", resource_metadata=https://a.test/m"#;
        assert_eq!(read(401, wordy), Some((false, "a b".into(), Some("https://a.test/m".into()))));
        assert_eq!(
            read(403, r#"Bearer error="insufficient_scope",scope=w"#),
            Some((true, "w".into(), None))
        );
        assert_eq!(read(403, "Bearer"), None);
        assert_eq!(read(500, wordy), None);
    }
}
