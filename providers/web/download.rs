//! Gets a URL's bytes, with the guard at every hop.

use std::{error::Error, sync::Arc};

use http::header::{ACCEPT, LOCATION};
use reqwest::{Client, Response};
use url::Url;

use super::{
    AllowedHost, Config,
    guard::{NotPublic, PublicOnly, names_private_address},
};
use crate::proto::{
    text::{abridge, quote, with_causes},
    v1::ToolError,
};

/// Counted after decompression.
const MOST_BYTES: usize = 5_000_000;
const MOST_REDIRECTS: usize = 10;
const ACCEPTED: &str = "text/html, text/markdown, text/*;q=0.9, */*;q=0.8";

pub(super) struct Downloader {
    guarded: Client,
    unguarded: Client,
    allowed: Vec<AllowedHost>,
}

impl Downloader {
    pub(super) fn new(config: &Config) -> reqwest::Result<Self> {
        // A proxy would resolve names out of the guard's sight.
        let direct = || super::client().no_proxy();
        Ok(Self {
            guarded: direct().dns_resolver(Arc::new(PublicOnly)).build()?,
            unguarded: direct().build()?,
            allowed: config.allow_host.clone(),
        })
    }

    /// The response at the end of the redirects, with its body unread.
    pub(super) async fn get(&self, asked: &str) -> Result<Response, ToolError> {
        let mut url =
            Url::parse(asked.trim()).map_err(|error| bad_url(asked, &error.to_string()))?;
        for _ in 0..=MOST_REDIRECTS {
            let response = self.hop(&url).await?;
            let location = response.headers().get(LOCATION);
            let Some(location) = location.filter(|_| response.status().is_redirection()) else {
                return Ok(response);
            };
            let location = String::from_utf8_lossy(location.as_bytes());
            url = url.join(&location).map_err(|_| bad_url(&location, "a redirect named it"))?;
        }
        let message = format!("{} redirects more than {MOST_REDIRECTS} times.", quote(asked));
        Err(ToolError::new("WEB_TOO_MANY_REDIRECTS", message))
    }

    async fn hop(&self, url: &Url) -> Result<Response, ToolError> {
        if !["http", "https"].contains(&url.scheme()) {
            return Err(bad_url(url.as_str(), "it has another scheme"));
        }
        let client = match self.allowed.iter().any(|allowed| allowed.covers(url)) {
            true => &self.unguarded,
            false if names_private_address(url) => return Err(blocked(url)),
            false => &self.guarded,
        };
        client.get(url.clone()).header(ACCEPT, ACCEPTED).send().await.map_err(|error| {
            let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
            if causes.any(|cause| cause.is::<NotPublic>()) {
                blocked(url)
            } else {
                failed(url, error)
            }
        })
    }
}

/// The body up to the cap, and whether there was more.
pub(super) async fn read_capped(response: &mut Response) -> reqwest::Result<(Vec<u8>, bool)> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        if body.len() > MOST_BYTES {
            body.truncate(MOST_BYTES);
            return Ok((body, true));
        }
    }
    Ok((body, false))
}

pub(super) fn failed(url: &Url, error: reqwest::Error) -> ToolError {
    let (host, cause) =
        (quote(url.host_str().unwrap_or_default()), with_causes(&error.without_url()));
    let message = format!("Fetching from {host} failed: {}.", abridge(&cause, 500));
    ToolError::new("WEB_FETCH_FAILED", message).with_retryable(true)
}

fn bad_url(url: &str, why: &str) -> ToolError {
    let message = format!("{} is not a whole http:// or https:// URL ({why}).", quote(url));
    ToolError::new("WEB_BAD_URL", message)
}

fn blocked(url: &Url) -> ToolError {
    let host = quote(url.host_str().unwrap_or_default());
    let message = format!(
        "{host} is a private, loopback or link-local address, which web_fetch does not reach. An \
         operator can allow it with --allow-host {host} (or TOOLGATE_ALLOW_HOST) on the web \
         provider."
    );
    ToolError::new("WEB_BLOCKED_ADDRESS", message)
}
