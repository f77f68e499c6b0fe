//! The values that an operator gives for every request: headers, and those of security schemes.

use std::rc::Rc;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use super::operation::Place;
use crate::{common::text::quote, providers::bridging::personal::Template};

#[derive(Clone)]
pub(super) struct Credential {
    pub place: Place,
    pub name: String,
    pub value: Template,
    /// The word before it in `Authorization`, if it is a scheme's.
    prefix: Option<String>,
    is_of_scheme: bool,
}

impl Credential {
    pub(super) fn header(name: &str, value: Template) -> Self {
        Self {
            place: Place::Header,
            name: name.trim().into(),
            value,
            prefix: None,
            is_of_scheme: false,
        }
    }

    pub(super) fn of_scheme(
        name: &str,
        value: Template,
        schemes: &[(String, Rc<Value>)],
    ) -> Result<Self, String> {
        let Some((_, scheme)) = schemes.iter().find(|it| it.0 == name) else {
            // The name is not repeated: it may be the start of a key.
            return Err(match Vec::from_iter(schemes.iter().map(|it| quote(&it.0))).join(", ") {
                none if none.is_empty() => {
                    "it has no security schemes, so give its credential as a header".into()
                }
                names => {
                    format!("a credential names none of its security schemes, which are {names}")
                }
            });
        };
        let word = |field: &str| scheme[field].as_str().unwrap_or_default();
        let prefix = match (word("type"), &*word("scheme").to_ascii_lowercase()) {
            ("apiKey", _)
                if let Some(place) = Place::of(word("in")).filter(|it| *it != Place::Path) =>
            {
                return Ok(Self {
                    place,
                    name: word("name").into(),
                    value,
                    prefix: None,
                    is_of_scheme: true,
                });
            }
            ("basic", _) | ("http", "basic") => "Basic",
            ("oauth2" | "openIdConnect", _) | ("http", "bearer") => "Bearer",
            ("http", other) if other != "digest" => word("scheme"),
            _ => {
                return Err(format!(
                    "its security scheme {} is of a kind that is not supported",
                    quote(name)
                ));
            }
        };
        Ok(Self {
            prefix: Some(prefix.into()),
            is_of_scheme: true,
            ..Self::header("authorization", value)
        })
    }

    pub(super) fn is_for(&self, place: Place, name: &str) -> bool {
        self.place == place && self.name.eq_ignore_ascii_case(name)
    }

    /// What an API may repeat of it. A header such as a version is no secret, and may well stand in a response.
    pub(super) fn secret_parts(
        &self,
        secret: impl Fn(&str) -> Option<String> + Copy,
    ) -> Vec<String> {
        const WORDS: [&str; 9] = [
            "auth",
            "key",
            "token",
            "secret",
            "pass",
            "cookie",
            "session",
            "signature",
            "credential",
        ];
        let name = self.name.to_ascii_lowercase();
        let is_secret = self.is_of_scheme || WORDS.iter().any(|it| name.contains(it));
        let texts = [self.value.fill(secret), self.text(secret)];
        let whole = texts.iter().flatten().filter(|_| is_secret).flat_map(|it| it.split(';'));
        let ends = whole.flat_map(|it| {
            let word = it.trim().rsplit(' ').next().unwrap_or_default();
            [word, word.split_once([':', '=']).map_or(word, |it| it.1)]
        });
        ends.map(String::from).collect()
    }

    /// As it is sent. None if `secret` lacks one.
    pub(super) fn text(&self, secret: impl Fn(&str) -> Option<String>) -> Option<String> {
        let value = self.value.fill(secret)?;
        let value = value.trim();
        Some(match self.prefix.as_deref() {
            None => value.into(),
            Some("Basic") if value.contains(':') => {
                format!("Basic {}", BASE64_STANDARD.encode(value))
            }
            // Some APIs take a key as the user's name.
            Some("Basic") => format!("Basic {}", BASE64_STANDARD.encode(format!("{value}:"))),
            Some(prefix) => {
                format!("{prefix} {}", value.strip_prefix(&format!("{prefix} ")).unwrap_or(value))
            }
        })
    }
}
