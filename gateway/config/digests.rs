//! Digests by which nodes see whether their settings agree.
//!
//! Nodes of different releases compare them, so a new setting may count only where it is set.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Rate, Settings};

#[derive(Clone, Default)]
pub(in crate::gateway) struct SettingsDigests {
    /// With the issuer and the groups.
    pub keys: String,
    /// With the tools' rates.
    pub rules: String,
}

impl Settings {
    pub(in crate::gateway) fn digests(&self) -> SettingsDigests {
        let rate = |rate: Option<Rate>| rate.map(|it| (it.calls, it.per));
        let keys = self.keys.iter().map(|it| {
            let workspace = it.workspace.as_ref().map(ToString::to_string);
            json!([
                it.name,
                it.sha256,
                it.role,
                workspace,
                it.workspaces,
                it.allow,
                it.deny,
                rate(it.rate)
            ])
        });
        let issuer = self.oidc.iter().map(|it| {
            let claims = [&it.workspace_claim, &it.allow_claim, &it.deny_claim, &it.groups_claim];
            json!([it.issuer, it.audience, it.accept_id_tokens, claims, rate(it.rate)])
        });
        let groups = self.groups.iter().map(|it| json!(it));
        let granted = self.keys.iter().filter(|it| !it.secrets.is_empty());
        let granted = granted.map(|it| json!([it.name, it.secrets]));
        let exchanged = self.oidc.iter().flat_map(|it| &it.exchange).map(|it| json!(it));
        let modes = self.keys.iter().filter_map(|it| Some(json!([it.name, it.mode?])));
        let views = modes.chain(self.profiles.iter().map(|it| json!(it)));
        let rules = self.rules.iter().map(|it| json!(it));
        SettingsDigests {
            keys: in_any_order(
                keys.chain(issuer).chain(groups).chain(granted).chain(exchanged).chain(views),
            ),
            rules: in_any_order(rules.chain(self.rates.iter().map(|it| json!(it)))),
        }
    }
}

fn in_any_order(parts: impl Iterator<Item = Value>) -> String {
    let mut parts = Vec::from_iter(parts.map(|it| it.to_string()));
    parts.sort();
    hex::encode(&Sha256::digest(parts.concat())[..16])
}
