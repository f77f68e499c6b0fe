//! The Tavily search API.

use http::header::AUTHORIZATION;
use reqwest::{Client, RequestBuilder};
use serde_json::json;
use url::Url;

use super::{Backend, BackendResponse, Hit, SearchError, endpoint, hits, key_header};
use crate::providers::web::page::collapse_whitespace;

const KEY: &str = "TAVILY_API_KEY";
const PATH: &str = "/search";
const MAX_QUERY_CHARS: usize = 400;

pub(super) struct Tavily(String);

impl Tavily {
    pub(super) fn new(base: Option<&Url>) -> Self {
        Self(base.map_or(format!("https://api.tavily.com{PATH}"), |base| endpoint(base, PATH)))
    }
}

impl Backend for Tavily {
    fn name(&self) -> &'static str {
        "Tavily"
    }

    fn request(
        &self,
        client: &Client,
        query: &str,
        count: usize,
    ) -> Result<RequestBuilder, SearchError> {
        let request = client.post(&self.0).header(AUTHORIZATION, key_header(KEY, "Bearer ")?);
        Ok(request.json(&json!({"query": query, "max_results": count})))
    }

    fn read(&self, query: &str, answer: &BackendResponse) -> Result<Vec<Hit>, SearchError> {
        let BackendResponse { status, body, .. } = answer;
        match status.as_u16() {
            200 if body["results"].is_array() => {
                Ok(hits(&body["results"], "content", collapse_whitespace))
            }
            400 if query.chars().count() > MAX_QUERY_CHARS => {
                Err(SearchError::QueryTooLong("400 characters"))
            }
            401 | 403 => Err(SearchError::KeyRefused(KEY)),
            432 | 433 => Err(SearchError::Permanent(format!("the plan behind {KEY} is used up"))),
            _ => Err(SearchError::of(answer, &body["detail"]["error"])),
        }
    }
}
