//! The Tavily search API.

use http::{StatusCode, header::AUTHORIZATION};
use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};
use url::Url;

use super::{Backend, Failure, Hit, endpoint, hits, key_header};
use crate::providers::web::page::squeeze;

const KEY: &str = "TAVILY_API_KEY";
const PATH: &str = "/search";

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
    ) -> Result<RequestBuilder, Failure> {
        let request = client.post(&self.0).header(AUTHORIZATION, key_header(KEY, "Bearer ")?);
        Ok(request.json(&json!({"query": query, "max_results": count})))
    }

    fn read(&self, status: StatusCode, body: &Value) -> Result<Vec<Hit>, Failure> {
        match status.as_u16() {
            200 if body["results"].is_array() => Ok(hits(&body["results"], "content", squeeze)),
            401 | 403 => Err(Failure::KeyRefused(KEY)),
            432 | 433 => Err(Failure::Permanent(format!("the plan behind {KEY} is used up"))),
            _ => Err(Failure::of(status, &body["detail"]["error"])),
        }
    }
}
