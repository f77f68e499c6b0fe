//! Speaks OAuth to a server's issuer. It stores nothing, and knows no subject.

mod answer;
mod client;
mod discovery;
mod registration;

use std::collections::BTreeSet;

pub(super) use client::{Client, GrantError, Tokens};
pub(super) use discovery::Metadata;
pub(super) use registration::{Registration, client_metadata};

use super::error::SecretError;
use crate::common::guarded_http::HttpError;

const MAX_SCOPES: usize = 100;

pub(super) type Scopes = BTreeSet<String>;

/// Leaves out what is no scope by RFC 6749, section 3.3.
pub(super) fn scopes(text: &str) -> Scopes {
    let is_legal = |it: &&str| {
        it.len() <= 256 && it.bytes().all(|it| it.is_ascii_graphic() && !b"\"\\".contains(&it))
    };
    text.split_whitespace().filter(is_legal).take(MAX_SCOPES).map(String::from).collect()
}

pub(super) fn joined(scopes: &Scopes) -> String {
    Vec::from_iter(scopes.iter().map(String::as_str)).join(" ")
}

impl From<HttpError> for SecretError {
    fn from(error: HttpError) -> Self {
        Self::Unavailable(error.to_string())
    }
}
