//! The versions of MCP that we serve.

use super::rpc::RpcError;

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

    pub(super) fn parse(name: &str) -> Result<Self, RpcError> {
        let known = Self::NEWEST_FIRST.into_iter().find(|version| version.as_str() == name);
        known.ok_or_else(|| RpcError::unsupported_version(name, &Self::names()))
    }

    /// Whether it has no handshake, and every request stands alone.
    pub(super) fn is_modern(self) -> bool {
        self >= Self::July2026
    }

    /// Our answer to `initialize`: the requested version, or else the newest version that has one.
    pub(super) fn negotiate(requested: &str) -> Self {
        Self::parse(requested).ok().filter(|it| !it.is_modern()).unwrap_or(Self::November2025)
    }
}
