//! The `[groups.NAME]` tables.

use serde::{Deserialize, Deserializer, Serialize};

use super::{Glob, Role, Settings, parsed};
use crate::{common::text::quote, proto::Workspace};

/// What the members of one of the OIDC issuer's groups get.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Group {
    /// The tools that it adds to those of their other groups.
    pub allow: Vec<Glob>,
    /// The tools that they may not use, whatever other groups allow.
    pub deny: Vec<Glob>,
    /// None: `caller`.
    pub role: Option<Role>,
    /// None: `default`.
    #[serde(deserialize_with = "workspace")]
    pub workspace: Option<String>,
}

fn workspace<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    parsed::<_, Workspace>(deserializer).map(|it| Some(it.to_string()))
}

impl Settings {
    pub(super) fn validate_groups(&self) -> Result<(), String> {
        let oidc = self.oidc.as_ref();
        for (name, group) in &self.groups {
            let problem = if oidc.is_none_or(|it| it.groups_claim.is_none()) {
                r#"can have no members; add groups_claim = "groups" under [oidc]"#
            } else if group.role == Some(Role::Provider) {
                "has the role provider, which only a key can have"
            } else if group.workspace.is_some()
                && oidc.is_some_and(|it| it.workspace_claim.is_some())
            {
                "names a workspace, and so does oidc.workspace_claim; keep one of them"
            } else {
                continue;
            };
            return Err(format!("the group {} {problem}", quote(name)));
        }
        Ok(())
    }
}
