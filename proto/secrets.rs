//! Short ways to build and read the messages about secrets.

use std::fmt;

use super::v1::{CallSecrets, SecretState};

impl fmt::Debug for CallSecrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.values.keys()).finish()
    }
}

#[cfg(any(feature = "gateway", feature = "mcp"))]
impl CallSecrets {
    pub(crate) fn texts(&self) -> impl Iterator<Item = String> {
        self.values.values().chain([&self.access_token]).cloned()
    }
}

#[cfg(any(feature = "gateway", feature = "mcp"))]
impl super::v1::ProtectedServer {
    pub(crate) fn need(&self) -> super::v1::LoginNeed {
        use sha2::{Digest, Sha256};
        let url_digest = hex::encode(Sha256::digest(&self.url));
        let (name, grant) = (self.name.clone(), self.grant);
        super::v1::LoginNeed { name, url_digest, grant, is_optional: false }
    }
}

#[cfg(feature = "gateway")]
impl super::v1::SecretNeeds {
    pub(crate) fn all_names(&self) -> impl Iterator<Item = &String> {
        self.names.iter().chain(self.login.as_ref().map(|it| &it.name))
    }
}

impl SecretState {
    /// As people read it, such as `expired`.
    pub fn word(self) -> &'static str {
        match self {
            Self::Ready | Self::Unspecified => "ready",
            Self::Missing => "missing",
            Self::Expired => "expired",
            Self::LacksScope => "lacks_scope",
            Self::Unreadable => "unreadable",
        }
    }
}
