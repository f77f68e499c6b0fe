//! The HTTP client, for documents and calls alike.

use std::time::Duration;

use http::header;
use url::Url;

use super::response::Response;
use crate::common::text::with_causes;

pub(super) const MAX_REDIRECTS: usize = 5;

pub(super) fn client() -> Result<reqwest::Client, String> {
    let client = reqwest::Client::builder()
        .user_agent(concat!("toolgate/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(Duration::from_secs(10))
        // Less than servers keep one. A request that crossed its closing would count as maybe received.
        .pool_idle_timeout(Duration::from_secs(1));
    client.build().map_err(|it| format!("cannot set up HTTPS: {}", with_causes(&it)))
}

/// Where a redirect leads, and whether that is at the same scheme, host and port.
pub(super) fn redirect(response: &reqwest::Response) -> Option<(Url, bool)> {
    let location =
        response.headers().get(header::LOCATION).filter(|_| response.status().is_redirection())?;
    let next = response.url().join(location.to_str().ok()?).ok()?;
    let is_same_origin = next.origin() == response.url().origin();
    Some((next, is_same_origin))
}

pub(super) fn describe(error: reqwest::Error) -> String {
    with_causes(&error.without_url())
}

/// Reads at most `most` bytes of its body.
pub(super) async fn read(mut response: reqwest::Response, most: usize) -> Response {
    let mut body = Vec::new();
    let cut = loop {
        match response.chunk().await {
            Ok(None) => break None,
            Ok(Some(chunk)) => body.extend(chunk),
            Err(error) => break Some(describe(error)),
        }
        if body.len() > most {
            body.truncate(most);
            break Some(format!("it is over {most} bytes, so ask for less"));
        }
    };
    Response { status: response.status(), headers: response.headers().clone(), body, cut }
}
