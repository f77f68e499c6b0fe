//! Backends for `web_fetch` and `web_search`.
//!
//! They do not define those tools: the gateway does, so that the schemas outlast any backend.

mod charset;
mod download;
mod fetch;
mod guard;
mod page;
mod pdf;
mod proxy;
mod reader;
mod search;
mod tunnel;

use std::{sync::Arc, time::Duration};

pub use crate::common::allowed_host::AllowedHost;
use clap::builder::BoolishValueParser;
pub use proxy::ProxyUrl;
pub use reader::Reader;
use tower::BoxError;
use url::Url;

use self::{fetch::Fetcher, proxy::Proxy, search::Searcher};
use super::{
    SetupError,
    sdk::{Provider, Tool},
};
use crate::proto::pinned;

/// Longer than the tools' own limits, whose errors say more than the gateway's timeout can.
const CALL_TIMEOUT: Duration = Duration::from_secs(40);
const USER_AGENT: &str = concat!("toolgate/", env!("CARGO_PKG_VERSION"));

/// The settings of the web provider. Search backends are tried in the order of these fields.
#[derive(Debug, Clone, Default, clap::Args)]
#[non_exhaustive]
pub struct Config {
    /// Search with this SearXNG instance, which must have the json format enabled
    #[arg(long, env = "TOOLGATE_SEARXNG", value_name = "URL", value_parser = http_url)]
    pub searxng: Option<Url>,
    /// Search with Brave, using the key in BRAVE_API_KEY
    #[arg(long, env = "TOOLGATE_BRAVE", value_parser = BoolishValueParser::new())]
    pub brave: bool,
    /// Search with Tavily, using the key in TAVILY_API_KEY
    #[arg(long, env = "TOOLGATE_TAVILY", value_parser = BoolishValueParser::new())]
    pub tavily: bool,
    /// Reach Brave's API at this base URL instead of its own
    #[arg(long, env = "TOOLGATE_BRAVE_URL", value_name = "URL", value_parser = http_url)]
    pub brave_url: Option<Url>,
    /// Reach Tavily's API at this base URL instead of its own
    #[arg(long, env = "TOOLGATE_TAVILY_URL", value_name = "URL", value_parser = http_url)]
    pub tavily_url: Option<Url>,
    /// Let web_fetch reach this private host, as URLs spell it: HOST or HOST:PORT. Repeatable
    #[arg(long, env = "TOOLGATE_ALLOW_HOST", value_name = "HOST", value_delimiter = ',')]
    pub allow_host: Vec<AllowedHost>,
    /// Fetch and search through this proxy: http(s)://HOST:PORT, with USER:PASSWORD@ if it needs them
    #[arg(long, env = "TOOLGATE_PROXY", value_name = "URL", hide_env_values = true)]
    pub proxy: Option<ProxyUrl>,
    /// Reach this host without the proxy: HOST or HOST:PORT. Repeatable
    #[arg(long, env = "TOOLGATE_NO_PROXY", value_name = "HOST", value_delimiter = ',')]
    pub no_proxy: Vec<AllowedHost>,
    /// Let the proxy resolve the names in fetched URLs. It must then refuse private addresses itself
    #[arg(long, env = "TOOLGATE_PROXY_RESOLVES_NAMES", value_parser = BoolishValueParser::new())]
    pub proxy_resolves_names: bool,
    /// Without one, PDFs are refused, and pages are read in this process with no limit on memory.
    #[arg(skip)]
    pub reader: Option<Reader>,
}

/// The web provider, ready to run. It serves every workspace unless its options name one.
pub fn provider(config: &Config) -> Result<Provider, SetupError> {
    let unusable = |error: BoxError| {
        let cause = crate::common::text::with_causes(&*error);
        SetupError(format!("cannot set up HTTPS ({cause}); is ca-certificates installed?"))
    };
    for (name, is_on, url) in
        [("brave", config.brave, &config.brave_url), ("tavily", config.tavily, &config.tavily_url)]
    {
        if url.is_some() && !is_on {
            tracing::warn!("--{name}-url has no effect without --{name}");
        }
    }
    let proxy = Proxy::from_config(config).map_err(|advice| SetupError(advice.into()))?;
    if proxy.is_none() && (config.proxy_resolves_names || !config.no_proxy.is_empty()) {
        tracing::warn!("--proxy-resolves-names and --no-proxy have no effect without --proxy");
    }
    let fetcher = Arc::new(Fetcher::new(config, proxy.as_ref()).map_err(unusable)?);
    let searcher = Searcher::new(config, proxy.as_ref()).map_err(|error| unusable(error.into()));
    let searcher = Arc::new(searcher?);
    let fetch =
        Tool::backend(&pinned::WEB_FETCH, move |call, context| fetcher.clone().run(call, context));
    // With nowhere to search it is no backend, and the gateway should not count it as one.
    let search = searcher
        .has_backends()
        .then(|| Tool::backend(&pinned::WEB_SEARCH, move |call, _| searcher.clone().run(call)));
    let tools = [fetch].into_iter().chain(search).map(|tool| tool.timeout(CALL_TIMEOUT));
    Ok(Provider::new("web").version(env!("CARGO_PKG_VERSION")).for_everyone().bundle("web", tools))
}

fn http_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    url.ok_or("write a whole URL, beginning with http:// or https://")
}

/// Redirects are never followed unseen: each hop needs the guard, and a key must not travel.
fn client() -> reqwest::ClientBuilder {
    reqwest::Client::builder()
        .user_agent(USER_AGENT)
        .redirect(reqwest::redirect::Policy::none())
        .pool_max_idle_per_host(4)
}
