//! Gets a URL's bytes, with the guard at every hop.

use std::{error::Error, sync::Arc, time::Duration};

use http::{
    StatusCode,
    header::{ACCEPT, LOCATION, SERVER},
};
use reqwest::{Client, Response};
use tower::BoxError;
use url::Url;

use super::{
    AllowedHost, Config,
    guard::{self, Route},
    proxy::Proxy,
    tunnel::{Refused, Tunnels},
};
use crate::common::public_address::{NotPublic, PublicOnlyResolver, public_addresses};
use crate::{
    common::text::{abridge, quote, with_causes},
    proto::v1::ToolError,
};

/// Counted after decompression.
pub(super) const MAX_BYTES: usize = 5_000_000;
const MAX_REDIRECTS: usize = 10;
/// Where only the proxy resolves names, a lookup here may never be answered.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
const ACCEPTED: &str = "text/html, text/markdown, text/*;q=0.9, */*;q=0.8";

pub(super) struct Downloader {
    guarded: Client,
    unguarded: Client,
    allowed: Vec<AllowedHost>,
    proxy: Option<Proxy>,
    tunnels: Option<Tunnels>,
}

impl Downloader {
    pub(super) fn new(config: &Config, proxy: Option<&Proxy>) -> Result<Self, BoxError> {
        // A proxy from the usual variables would resolve names out of the guard's sight.
        let direct = || super::client().no_proxy();
        Ok(Self {
            guarded: direct().dns_resolver(Arc::new(PublicOnlyResolver)).build()?,
            unguarded: proxy.map_or_else(direct, |it| direct().proxy(it.by_name())).build()?,
            allowed: config.allow_host.clone(),
            proxy: proxy.cloned(),
            tunnels: proxy.cloned().map(Tunnels::new).transpose()?,
        })
    }

    /// The URL at the end of the redirects, and its response with the body unread.
    pub(super) async fn get(&self, asked: &str) -> Result<(Url, Response), ToolError> {
        let mut url =
            Url::parse(asked.trim()).map_err(|error| bad_url(asked, &error.to_string()))?;
        for _ in 0..=MAX_REDIRECTS {
            let response = self.hop(&url).await?;
            let location = response.headers().get(LOCATION);
            let Some(location) = location.filter(|_| response.status().is_redirection()) else {
                let _ = (url.set_username(""), url.set_password(None));
                return Ok((url, response));
            };
            let location = String::from_utf8_lossy(location.as_bytes());
            url = url.join(&location).map_err(|_| bad_url(&location, "a redirect named it"))?;
        }
        let message = format!("{} redirects more than {MAX_REDIRECTS} times.", quote(asked));
        Err(ToolError::new("WEB_TOO_MANY_REDIRECTS", message))
    }

    async fn hop(&self, url: &Url) -> Result<Response, ToolError> {
        if !["http", "https"].contains(&url.scheme()) {
            return Err(bad_url(url.as_str(), "it has another scheme"));
        }
        let client = match guard::route(url, &self.allowed, self.proxy.as_ref()) {
            Route::Blocked => return Err(blocked(url)),
            Route::Tunnel => return self.through_tunnel(url).await,
            Route::Direct => &self.guarded,
            Route::AsSpelled => &self.unguarded,
            Route::ResolvedByProxy => {
                let lookup = public_addresses(url.host_str().unwrap_or_default(), 0);
                match tokio::time::timeout(LOOKUP_TIMEOUT, lookup).await {
                    Ok(Ok(public)) if public.is_empty() => return Err(blocked(url)),
                    _ => &self.unguarded,
                }
            }
        };
        let is_proxied = self.proxy.as_ref().is_some_and(|it| it.serves(url));
        let response =
            client.get(url.clone()).header(ACCEPT, ACCEPTED).send().await.map_err(|error| {
                let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
                if causes.any(|cause| cause.is::<NotPublic>()) {
                    blocked(url)
                } else if is_proxied {
                    failure(
                        url,
                        &format!("through the proxy, {}", with_causes(&error.without_url())),
                    )
                } else {
                    failed(url, error)
                }
            })?;
        // A proxy's own error page is not the site's, and may quote our request with its password.
        let (status, headers) = (response.status(), response.headers());
        let reports_error = headers.contains_key("x-squid-error")
            || headers.get(SERVER).is_some_and(|it| it.as_bytes().starts_with(b"tinyproxy"))
            || headers
                .get("proxy-status")
                .is_some_and(|it| it.to_str().is_ok_and(|it| it.contains("error=")));
        let is_forwarded = url.scheme() == "http" && is_proxied;
        if is_forwarded && (reports_error || status == StatusCode::PROXY_AUTHENTICATION_REQUIRED) {
            let error = failure(url, &format!("the proxy answered HTTP {status}"));
            return Err(error.with_retryable(status.is_server_error()));
        }
        Ok(response)
    }

    async fn through_tunnel(&self, url: &Url) -> Result<Response, ToolError> {
        let tunnels = self.tunnels.as_ref().expect("only a proxy gives this route");
        let (name, port) = (url.host_str().unwrap_or_default(), url.port_or_known_default());
        let addresses = public_addresses(name, port.unwrap_or_default()).await.map_err(|error| {
            let advice = "If only the proxy can resolve names, and it refuses private addresses \
                          itself, an operator can set --proxy-resolves-names";
            failure(url, &format!("{error}. {advice}"))
        })?;
        if addresses.is_empty() {
            return Err(blocked(url));
        }
        tunnels.get(url, &addresses, ACCEPTED).await.map_err(|error| match error.downcast_ref() {
            Some(Refused { status, .. }) if status.is_client_error() => {
                let advice = match *status {
                    StatusCode::PROXY_AUTHENTICATION_REQUIRED => "An operator must check the user and password in --proxy",
                    _ if url.scheme() == "http" => "Try https://, since many proxies allow CONNECT to port 443 alone",
                    _ => "If the proxy allows sites by name, an operator can set --proxy-resolves-names",
                };
                failure(url, &format!("{error}. {advice}")).with_retryable(false)
            }
            _ => failure(url, &with_causes(&*error)),
        })
    }
}

/// The body up to the cap, and whether there was more.
pub(super) async fn read_capped(response: &mut Response) -> reqwest::Result<(Vec<u8>, bool)> {
    let mut body = Vec::new();
    let is_cut = read_past(response, &mut body, MAX_BYTES).await?;
    body.truncate(MAX_BYTES);
    Ok((body, is_cut))
}

/// Adds to `body` until it ends or is longer than `cap`, and says whether it is longer.
pub(super) async fn read_past(
    response: &mut Response,
    body: &mut Vec<u8>,
    cap: usize,
) -> reqwest::Result<bool> {
    while body.len() <= cap
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk);
    }
    Ok(body.len() > cap)
}

pub(super) fn failed(url: &Url, error: reqwest::Error) -> ToolError {
    failure(url, &with_causes(&error.without_url()))
}

fn failure(url: &Url, cause: &str) -> ToolError {
    let host = quote(url.host_str().unwrap_or_default());
    let message = format!("Fetching from {host} failed: {}.", abridge(cause, 500));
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
