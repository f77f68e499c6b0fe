//! Where a server is, or how it is started.

use std::{collections::HashMap, path::PathBuf, time::Duration};

use http::{HeaderName, HeaderValue};
use url::Url;

use super::tool_filter::ToolFilter;
use crate::{client::GatewayUrl, common::text::quote};

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Server {
    pub name: String,
    pub target: Target,
    pub tool_filter: ToolFilter,
    /// Without these three, the bridge's flags apply.
    pub is_shared: Option<bool>,
    pub call_timeout: Option<Limit>,
    pub start_timeout: Option<Limit>,
}

/// A time limit, and the flag or key that sets it, for messages.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Limit {
    pub time: Duration,
    pub setting: String,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Target {
    Stdio {
        program: String,
        arguments: Vec<String>,
        /// None removes one.
        variables: Vec<(String, Option<String>)>,
        folder: Option<PathBuf>,
    },
    Http {
        url: Url,
        headers: HashMap<HeaderName, HeaderValue>,
    },
}

impl Target {
    /// Its errors repeat neither the URL nor a value, which may hold a key.
    pub(super) fn http<'a>(
        url: &str,
        headers: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, String> {
        let url = Url::parse(url).ok().filter(|it| ["http", "https"].contains(&it.scheme()));
        let url = url.ok_or("its URL is not a whole http:// or https:// one")?;
        let headers = headers.into_iter().map(|(name, value)| {
            let name: HeaderName = name.trim().parse().map_err(|_| "a header's name is illegal")?;
            let mut value = HeaderValue::try_from(value.trim()).map_err(|_| {
                format!(
                    "the header {} holds a control character or one outside ASCII",
                    quote(name.as_str())
                )
            })?;
            value.set_sensitive(true);
            Ok((name, value))
        });
        Ok(Self::Http { url, headers: headers.collect::<Result<_, String>>()? })
    }
}

impl Server {
    pub(super) fn is_one_of(&self, gateways: &[GatewayUrl]) -> bool {
        let Target::Http { url, .. } = &self.target else { return false };
        let spelled_alike = |address: String| address.replace("localhost:", "127.0.0.1:");
        let (host, port) = (url.host_str().unwrap_or_default(), url.port_or_known_default());
        let own = spelled_alike(format!("{host}:{}", port.unwrap_or_default()));
        gateways.iter().any(|it| spelled_alike(it.address()) == own)
    }
}
