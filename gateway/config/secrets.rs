//! The `[secrets]` table, and the keys under which subjects' secrets are encrypted.

use serde::Deserialize;

use super::Secret;
use crate::common::allowed_host::AllowedHost;

const MIN_KEY_BYTES: usize = 16;

/// How subjects' secrets are kept, and how they log in to servers.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SecretSettings {
    /// Hosts that a server's OAuth metadata may name, though they are private or lack HTTPS.
    pub allow_hosts: Vec<AllowedHost>,
    /// Where a copy of the gateway's client metadata document is published.
    pub client_metadata_url: Option<String>,
    /// Encrypts them. None: the cluster's secret does, or the one in the data folder.
    #[serde(skip)]
    pub key: Option<Secret>,
    /// Only decrypts them, while the key is rotated.
    #[serde(skip)]
    pub other_key: Option<Secret>,
    /// Only if the operator has given it.
    #[serde(skip)]
    pub(in crate::gateway) cluster_secret: Option<Secret>,
}

impl SecretSettings {
    pub(super) fn validate(&self) -> Result<(), String> {
        if self.key.as_ref().is_some_and(|it| it.0.len() < MIN_KEY_BYTES) {
            return Err(format!("TOOLGATE_SECRETS_KEY needs at least {MIN_KEY_BYTES} characters"));
        }
        let is_id = |url: &String| {
            url::Url::parse(url).is_ok_and(|it| it.scheme() == "https" && it.path() != "/")
        };
        match self.client_metadata_url.as_ref().is_none_or(is_id) {
            true => Ok(()),
            false => Err("secrets.client_metadata_url must be an https:// URL with a path".into()),
        }
    }
}
