//! Which MCP version a message speaks.

use http::HeaderMap;

use super::{
    mirror,
    rpc::{self, Fault, Message},
    session::Session,
};

pub(super) const HEADER: &str = "mcp-protocol-version";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Version {
    March2025,
    June2025,
    November2025,
    July2026,
}

impl Version {
    const NEWEST_FIRST: [Self; 4] =
        [Self::July2026, Self::November2025, Self::June2025, Self::March2025];

    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::March2025 => "2025-03-26",
            Self::June2025 => "2025-06-18",
            Self::November2025 => "2025-11-25",
            Self::July2026 => "2026-07-28",
        }
    }

    pub(super) fn names() -> [&'static str; 4] {
        Self::NEWEST_FIRST.map(Self::as_str)
    }

    pub(super) fn parse(name: &str) -> Result<Self, Fault> {
        let known = Self::NEWEST_FIRST.into_iter().find(|version| version.as_str() == name);
        known.ok_or_else(|| Fault::unsupported_version(name, &Self::names()))
    }

    /// Whether it has no handshake, and every request stands alone.
    pub(super) fn is_modern(self) -> bool {
        self >= Self::July2026
    }

    /// Our answer to `initialize`: the client's wish, or else the newest version that has one.
    pub(super) fn negotiate(wished: &str) -> Self {
        Self::parse(wished).ok().filter(|it| !it.is_modern()).unwrap_or(Self::November2025)
    }

    /// The version that the headers alone give.
    pub(super) fn of_headers(headers: &HeaderMap) -> Result<Self, Fault> {
        match mirror::text(headers, HEADER)? {
            Some(name) => Self::parse(name),
            None => Ok(Session::of(headers).ok().flatten().map_or(Self::March2025, |s| s.version)),
        }
    }

    /// The version of a request, once its headers and `_meta` are found to agree.
    pub(super) fn of_request(headers: &HeaderMap, message: &Message<'_>) -> Result<Self, Fault> {
        let meta = message.params.meta.as_ref();
        let Some(declared) = meta.and_then(|meta| meta.version.as_deref()) else {
            if message.method == "initialize" {
                return Ok(Self::November2025);
            }
            let version = Self::of_headers(headers)?;
            if version.is_modern() || message.method == "server/discover" {
                return Err(missing("protocolVersion"));
            }
            return Ok(version);
        };
        mirror::expect(headers, HEADER, declared)?;
        let version = Self::parse(declared)?;
        if version.is_modern() {
            if !meta.and_then(|meta| meta.capabilities).is_some_and(rpc::is_object) {
                return Err(missing("clientCapabilities"));
            }
            mirror::expect(headers, "mcp-method", &message.method)?;
        }
        Ok(version)
    }
}

fn missing(field: &str) -> Fault {
    Fault::invalid_params(format!(r#"params._meta needs "io.modelcontextprotocol/{field}"."#))
}
