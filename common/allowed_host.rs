//! The hosts that an operator exempts from the address guard, or from a proxy.

use std::str::FromStr;

use url::{Host, Url};

/// A host that is exempt from the address guard or from the proxy: `HOST` or `HOST:PORT`.
#[derive(Debug, Clone, PartialEq, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct AllowedHost {
    host: Host,
    port: Option<u16>,
}

impl AllowedHost {
    /// By the URL's spelling, so that allowing an address lets no other name lead there.
    pub(crate) fn covers(&self, url: &Url) -> bool {
        url.host().is_some_and(|host| host.to_owned() == self.host)
            && self.port.is_none_or(|port| url.port_or_known_default() == Some(port))
    }
}

impl FromStr for AllowedHost {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        if let Ok(bare) = text.parse() {
            return Ok(Self { host: Host::Ipv6(bare), port: None });
        }
        let with_port =
            text.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
        let (host, port) = with_port.map_or((text, None), |(host, port)| (host, Some(port)));
        let host = Host::parse(host).ok().filter(|_| !text.contains('*'));
        Ok(Self { host: host.ok_or("write HOST or HOST:PORT, with no scheme or wildcard")?, port })
    }
}

impl TryFrom<String> for AllowedHost {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}
