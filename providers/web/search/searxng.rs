//! SearXNG's JSON format.

use http::{StatusCode, header::ACCEPT_LANGUAGE};
use reqwest::{Client, RequestBuilder};
use url::Url;

use super::{Backend, BackendResponse, Hit, SearchError, endpoint, hits};
use crate::{common::text::abridge, providers::web::page::collapse_whitespace};

pub(super) struct Searxng(String);

impl Searxng {
    pub(super) fn new(base: &Url) -> Self {
        Self(endpoint(base, "/search"))
    }
}

impl Backend for Searxng {
    fn name(&self) -> &'static str {
        "SearXNG (--searxng)"
    }

    /// It takes no count: a page has as many results as its engines gave.
    fn request(
        &self,
        client: &Client,
        query: &str,
        _: usize,
    ) -> Result<RequestBuilder, SearchError> {
        // Its limiter refuses a request without this header. A language would narrow the results.
        let request = client.get(&self.0).header(ACCEPT_LANGUAGE, "*");
        Ok(request.query(&[("q", as_plain_text(query).as_str()), ("format", "json")]))
    }

    fn read(&self, _: &str, answer: &BackendResponse) -> Result<Vec<Hit>, SearchError> {
        let BackendResponse { status, body, .. } = answer;
        if *status == StatusCode::FORBIDDEN {
            let why = "it answered HTTP 403; add json to search.formats in its settings.yml";
            return Err(SearchError::Permanent(why.into()));
        }
        if *status == StatusCode::TOO_MANY_REQUESTS {
            let advice = " Its limiter allows 4 JSON searches an hour, unless an operator adds this \
                          provider's address to pass_ip in its limiter.toml.";
            return Err(SearchError::Limited { pause: None, advice });
        }
        if !(status.is_success() && body["results"].is_array()) {
            return Err(SearchError::of(answer, &body["error"]));
        }
        let found = hits(&body["results"], "content", collapse_whitespace);
        let down = &body["unresponsive_engines"];
        if found.is_empty() && down.get(0).is_some() {
            let why = format!("nothing was found, and engines are down: {down}");
            return Err(SearchError::Transient(abridge(&why, 400).into_owned()));
        }
        Ok(found)
    }
}

/// SearXNG reads `!word`, `:word` and `<3` as commands: to pick an engine, redirect elsewhere, or
/// set the language or the timeout. In quotes they are searched for.
fn as_plain_text(query: &str) -> String {
    let words = query.split_inclusive(char::is_whitespace).map(|spaced| {
        let word = spaced.trim_end();
        match word.as_bytes() {
            [b'!', b'!' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' | 0x80.., ..]
            | [b':', b'A'..=b'Z' | b'a'..=b'z' | 0x80.., ..]
            | [b'<', b'0'..=b'9', ..] => format!("\"{word}\"{}", &spaced[word.len()..]),
            _ => spaced.to_owned(),
        }
    });
    words.collect()
}
