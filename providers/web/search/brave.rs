//! The Brave Search API.

use http::{StatusCode, header::ACCEPT};
use reqwest::{Client, RequestBuilder};
use serde_json::Value;
use url::Url;

use super::{Backend, Failure, Hit, endpoint, hits, key_header};
use crate::providers::web::page::strip_markup;

const KEY: &str = "BRAVE_API_KEY";
const PATH: &str = "/res/v1/web/search";

pub(super) struct Brave(String);

impl Brave {
    pub(super) fn new(base: Option<&Url>) -> Self {
        Self(
            base.map_or(format!("https://api.search.brave.com{PATH}"), |base| endpoint(base, PATH)),
        )
    }
}

impl Backend for Brave {
    fn name(&self) -> &'static str {
        "Brave"
    }

    fn request(
        &self,
        client: &Client,
        query: &str,
        count: usize,
    ) -> Result<RequestBuilder, Failure> {
        Ok(client
            .get(&self.0)
            .header(ACCEPT, "application/json")
            .header("x-subscription-token", key_header(KEY, "")?)
            .query(&[("q", query), ("count", &count.to_string()), ("text_decorations", "false")]))
    }

    fn read(&self, status: StatusCode, body: &Value) -> Result<Vec<Hit>, Failure> {
        // A bad key gets 422, like a bad parameter; only the code tells them apart.
        if body["error"]["code"] == "SUBSCRIPTION_TOKEN_INVALID"
            || matches!(status.as_u16(), 401 | 403)
        {
            return Err(Failure::KeyRefused(KEY));
        }
        if !(status.is_success() && body.is_object()) {
            return Err(Failure::of(status, &body["error"]["detail"]));
        }
        // With no results there is no "web" at all. Its texts are HTML.
        Ok(hits(&body["web"]["results"], "description", strip_markup))
    }
}
