//! Short ways to build and read the messages about secrets.

use std::fmt;

use super::v1::{CallSecrets, SecretState};

impl fmt::Debug for CallSecrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.values.keys()).finish()
    }
}

#[cfg(feature = "gateway")]
impl CallSecrets {
    pub(crate) fn texts(&self) -> impl Iterator<Item = String> {
        self.values.values().chain([&self.access_token]).cloned()
    }
}

#[cfg(any(feature = "gateway", feature = "mcp"))]
impl super::v1::ProtectedServer {
    pub(crate) fn need(&self) -> super::v1::LoginNeed {
        use sha2::{Digest, Sha256};
        let (issuer, scope) = (
            self.is_issuer_fixed.then_some(&self.issuer),
            self.is_scope_fixed.then_some(&self.scope),
        );
        let parts = [Some(&self.url), Some(&self.client_id), issuer, scope];
        let lines = parts.map(|it| it.map_or("", String::as_str)).join("\n");
        let server_digest = hex::encode(Sha256::digest(lines));
        let (name, grant) = (self.name.clone(), self.grant);
        super::v1::LoginNeed { name, server_digest, grant, is_optional: false }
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

#[cfg(test)]
mod tests {
    use crate::proto::v1::ProtectedServer;

    #[test]
    fn servers_share_tokens_only_if_their_operators_have_set_them_up_alike() {
        let digest = |change: fn(&mut ProtectedServer)| {
            let (issuer, scope) = ("https://login.test".into(), "read".into());
            let mut server = ProtectedServer { issuer, scope, ..Default::default() };
            change(&mut server);
            server.need().server_digest
        };
        let usual = digest(|_| {});
        assert_eq!(
            digest(|it| (it.scope, it.client_secret) = ("more".into(), "new".into())),
            usual
        );
        assert_ne!(digest(|it| it.url = "https://other.test".into()), usual);
        assert_ne!(digest(|it| it.client_id = "payroll".into()), usual);
        assert_ne!(digest(|it| it.is_scope_fixed = true), usual);
        assert_ne!(digest(|it| it.is_issuer_fixed = true), usual);
    }
}
