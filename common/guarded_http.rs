//! Small HTTP requests to the URLs that a server's OAuth metadata names, through the address guard.

use std::{env, sync::LazyLock, time::Duration};

use http::{Method, Request, Response, header};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use serde::de::DeserializeOwned;
use tokio::{net::lookup_host, time::timeout};
use url::{Host, Url};

use super::{
    allowed_host::AllowedHost,
    public_address::{PublicOnlyResolver, is_local_name, names_private_address, public_addresses},
    text::{abridge, with_causes},
};

pub(crate) const TIMEOUT: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_BODY_BYTES: usize = 256 << 10;
const MAX_REDIRECTS: usize = 3;

/// Its messages name only the origin of a URL.
#[derive(Debug, thiserror::Error)]
pub(crate) enum HttpError {
    #[error("{0}")]
    Unsent(String),
    /// The request may have arrived.
    #[error("{0}")]
    Lost(String),
}

/// Reaches public addresses over HTTPS, and what an operator has named.
#[derive(Clone)]
pub(crate) struct GuardedHttp {
    /// The URL that an operator has given, and whose metadata names the others.
    pub server: Url,
    pub allowed: Vec<AllowedHost>,
    /// Where `allowed` is set, for messages.
    pub setting: &'static str,
}

#[derive(Debug, PartialEq)]
enum Verdict {
    Trusted,
    PublicOnly,
    Private,
    Insecure,
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

impl GuardedHttp {
    fn judge(&self, url: &Url) -> Verdict {
        let is_https = url.scheme() == "https";
        let is_trusted = url.origin() == self.server.origin()
            // Its certificate shows that the name still means the same host.
            || is_https && url.host() == self.server.host()
            || is_loopback(url) && is_loopback(&self.server)
            || self.allowed.iter().any(|it| it.covers(url));
        if !is_https && url.scheme() != "http" {
            Verdict::Insecure
        } else if is_trusted {
            Verdict::Trusted
        } else if names_private_address(url) || url.domain().is_some_and(is_local_name) {
            Verdict::Private
        } else if is_https {
            Verdict::PublicOnly
        } else {
            Verdict::Insecure
        }
    }

    /// Returns whether the host is exempt from the guard.
    pub(crate) async fn check(&self, url: &Url) -> Result<bool, HttpError> {
        let problem = match (self.judge(url), url.domain()) {
            (Verdict::Trusted, _) => return Ok(true),
            (Verdict::Insecure, _) => "is not https",
            (Verdict::PublicOnly, None) => return Ok(false),
            // Behind a proxy our resolver is not asked, and may not know the name.
            (Verdict::PublicOnly, Some(name))
                if !matches!(
                    timeout(CONNECT_TIMEOUT, public_addresses(name, 0)).await,
                    Ok(Ok(found)) if found.is_empty()
                ) =>
            {
                return Ok(false);
            }
            _ => "is not a public address",
        };
        Err(HttpError::Unsent(format!(
            "the server's metadata names {}, which {problem}. If that is right, an operator adds the host to {}",
            origin(url),
            self.setting
        )))
    }

    /// Follows no redirect.
    pub(crate) async fn send(
        &self,
        request: Request<Vec<u8>>,
    ) -> Result<Response<Vec<u8>>, HttpError> {
        static OPEN: LazyLock<reqwest::Result<reqwest::Client>> =
            LazyLock::new(|| client().build());
        static GUARDED: LazyLock<reqwest::Result<reqwest::Client>> =
            LazyLock::new(|| client().dns_resolver(PublicOrProxyResolver).build());
        let request = reqwest::Request::try_from(request)
            .map_err(|_| HttpError::Unsent("the server's metadata has a malformed URL".into()))?;
        let place = origin(request.url());
        let failed = |error: reqwest::Error| {
            let kind = if error.is_connect() { HttpError::Unsent } else { HttpError::Lost };
            kind(format!("{place} does not answer ({})", with_causes(&error.without_url())))
        };
        let client = if self.check(request.url()).await? { &OPEN } else { &GUARDED };
        let client = client.as_ref().map_err(|error| HttpError::Unsent(with_causes(error)))?;
        let mut answer = client.execute(request).await.map_err(failed)?;
        let mut response = Response::new(Vec::new());
        (*response.status_mut(), *response.headers_mut()) =
            (answer.status(), answer.headers().clone());
        while let Some(chunk) = answer.chunk().await.map_err(failed)? {
            if response.body().len() + chunk.len() > MAX_BODY_BYTES {
                return Err(HttpError::Lost(format!("{place} sends over {MAX_BODY_BYTES} bytes")));
            }
            response.body_mut().extend(chunk);
        }
        Ok(response)
    }

    /// None if there is no such document there.
    pub(crate) async fn get_json<T: DeserializeOwned>(
        &self,
        mut url: Url,
    ) -> Result<Option<T>, HttpError> {
        for _ in 0..=MAX_REDIRECTS {
            let request = Request::builder().method(Method::GET).uri(url.as_str());
            let Ok(request) = request.header(header::ACCEPT, "application/json").body(Vec::new())
            else {
                break;
            };
            let response = self.send(request).await?;
            let (status, location) = (response.status(), response.headers().get(header::LOCATION));
            match location.and_then(|it| url.join(it.to_str().ok()?).ok()) {
                Some(next) if status.is_redirection() => url = next,
                _ if status.is_success() => return Ok(serde_json::from_slice(response.body()).ok()),
                _ if matches!(status.as_u16(), 429 | 502..=504) => {
                    return Err(HttpError::Lost(format!("{} answers HTTP {status}", origin(&url))));
                }
                _ => break,
            }
        }
        Ok(None)
    }
}

fn origin(url: &Url) -> String {
    abridge(&url.origin().ascii_serialization(), 256).into()
}

fn client() -> reqwest::ClientBuilder {
    reqwest::Client::builder()
        .user_agent(concat!("toolgate/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(TIMEOUT)
        // A request that crossed the closing of an idle connection would count as maybe received.
        .pool_max_idle_per_host(0)
}

/// The proxy that the environment names is usually a private host.
struct PublicOrProxyResolver;

impl Resolve for PublicOrProxyResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let proxies = ["HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"].map(env::var);
        let mut proxies = proxies.iter().flatten().filter_map(|it| it.parse::<http::Uri>().ok());
        if !proxies.any(|it| it.host() == Some(name.as_str())) {
            return PublicOnlyResolver.resolve(name);
        }
        Box::pin(async move {
            let found = Vec::from_iter(lookup_host((name.as_str(), 0)).await?);
            Ok(Box::new(found.into_iter()) as Addrs)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::{Verdict::*, *};

    #[test]
    fn metadata_leads_to_public_https_or_to_what_an_operator_named() {
        let (public, own, corp) = ("https://a.test/mcp", "http://127.0.0.1:1/", "http://crm.corp/");
        for (server, named, expected) in [
            (public, "https://login.test/token", PublicOnly),
            (public, "http://login.test/token", Insecure),
            (public, "http://a.test/token", Insecure),
            (public, "https://a.test:8443/token", Trusted),
            (public, "https://localhost/", Private),
            (public, "http://127.0.0.1:1/", Private),
            (public, "https://10.0.0.1/", Private),
            (public, "https://a.test@[::ffff:10.0.0.1]/", Private),
            (public, "https://db.internal/", Private),
            (public, "http://sso.corp/", Trusted),
            (public, "javascript:alert(1)", Insecure),
            (own, "http://localhost:2/", Trusted),
            (own, "ftp://localhost/", Insecure),
            (own, "http://10.0.0.1/", Private),
            (corp, "http://crm.corp/token", Trusted),
            (corp, "http://crm.corp:2379/", Private),
            (corp, "https://127.0.0.1/", Private),
        ] {
            let allowed = vec!["sso.corp".parse().unwrap()];
            let http = GuardedHttp { server: server.parse().unwrap(), allowed, setting: "" };
            assert_eq!(http.judge(&named.parse().unwrap()), expected, "{server} {named}");
        }
    }
}
