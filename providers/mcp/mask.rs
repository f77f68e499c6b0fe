//! Keeps a server's keys out of the messages that repeat what it said.

use std::{
    env,
    sync::{Arc, LazyLock},
};

use regex::Regex;

use super::{client::Bearer, server::Target};
use crate::common::mask::{MIN_BYTES, Mask};

#[derive(Clone)]
pub(super) struct ServerMask {
    mask: Mask,
    bearer: Arc<Bearer>,
}

impl ServerMask {
    /// `personal` are the secrets that were filled into `target`.
    pub(super) fn of(
        target: &Target,
        personal: impl IntoIterator<Item = String>,
        bearer: &Arc<Bearer>,
    ) -> Self {
        let all: Vec<String> = match target {
            Target::Stdio { program, arguments, variables, .. } => {
                let inherited = env::vars_os().filter_map(|(name, value)| {
                    Some((name.into_string().ok()?, value.into_string().ok()?))
                });
                let own = variables.iter().filter_map(|it| Some((it.0.clone(), it.1.clone()?)));
                let words = Vec::from_iter([program].into_iter().chain(arguments));
                let after_flag = words.windows(2).filter(|it| it[0].starts_with('-'));
                let after_flag = after_flag.map(|it| (it[0].clone(), it[1].clone()));
                let assigned = words.iter().map(|it| it.split_once(['=', ' ']).unwrap_or(("", it)));
                let assigned = assigned.map(|(name, value)| (name.into(), value.into()));
                let named = inherited.chain(own).chain(after_flag).chain(assigned);
                named.flat_map(|(name, value)| in_setting(&name, &value)).collect()
            }
            Target::Http { url, headers } => {
                let in_headers = headers.values().filter_map(|it| it.to_str().ok());
                let in_headers = in_headers.filter_map(|it| it.split([' ', '=']).rfind(is_long));
                let in_query = url.query().unwrap_or_default().split('&');
                let in_query = in_query.filter_map(|it| Some(it.split_once('=')?.1));
                let in_path = url.path().split('/').filter(|it| it.contains(char::is_numeric));
                let all = in_headers.chain(in_query).chain(in_path).chain(url.password());
                Vec::from_iter(all.map(String::from))
            }
        };
        Self { mask: Mask::default().with(all).with(personal), bearer: bearer.clone() }
    }

    pub(super) fn text(&self, text: &str) -> String {
        self.mask.clone().with([self.bearer.token.borrow().clone()]).in_message(text)
    }
}

fn is_long(text: &&str) -> bool {
    text.len() >= MIN_BYTES
}

/// The value if its name is that of a key, and the password of a URL in it.
fn in_setting(name: &str, value: &str) -> Vec<String> {
    static NAME: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)(key|token|secret|password|passwd|pass|_pat|auth|authorization|dsn):?$")
            .expect("the pattern is valid")
    });
    static PASSWORD: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"://[^/:@\s]*:([^@\s]+)@").expect("the pattern is valid"));
    let whole = value.rsplit(' ').next().filter(|_| NAME.is_match(name));
    let passwords = PASSWORD.captures_iter(value).map(|it| it.extract::<1>().1[0]);
    whole.into_iter().chain(passwords).map(String::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_hidden_and_other_settings_are_not() {
        let variables = [("API_KEY", "secret1"), ("DB", "pg://u:secret2@db"), ("MODE", "strict")];
        let stdio = Target::Stdio {
            program: "X_TOKEN=secret3".into(),
            arguments: ["--token", "secret4", "--api-key=secret5", "Authorization: Bearer secret6"]
                .map(String::from)
                .into(),
            variables: variables.map(|(name, value)| (name.into(), Some(value.into()))).into(),
            folder: None,
        };
        let url = "https://u:secret1@strict.test/secret2/strict?k=secret3&k=secret4";
        let http = Target::http(url, [("a", "Bearer secret5"), ("b", "secret6")]).unwrap();
        for target in [stdio, http] {
            let logged = "strict secret1 secret2 secret3 secret4 secret5 secret6";
            assert_eq!(
                ServerMask::of(&target, [], &Arc::default()).text(logged),
                format!("strict{}", " [hidden]".repeat(6))
            );
        }
    }
}
