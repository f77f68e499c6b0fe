//! What a person's groups give them together.

use std::{collections::BTreeMap, sync::Arc};

use tokio::sync::SetOnce;

use super::{restriction::Restriction, workspaces::Workspaces};
use crate::{
    gateway::config::{Group, Role, WorkspaceGlob},
    proto::{Scope, Workspace},
};

/// The `[groups]` of one load of the settings.
#[derive(Debug)]
pub(super) struct Groups {
    pub by_name: BTreeMap<String, Group>,
    /// What a reload has put in their place.
    pub successor: SetOnce<Arc<Groups>>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Membership {
    pub restriction: Restriction,
    pub role: Role,
    pub usual_workspace: Scope,
    pub workspaces: Workspaces,
    /// Those whose calls it may decide on. None: all.
    pub decides_in: Option<Vec<String>>,
}

impl Groups {
    pub(super) fn membership(&self, names: &[String]) -> Membership {
        let own =
            Vec::from_iter(self.by_name.iter().filter(|it| names.contains(it.0)).map(|it| it.1));
        let with_role = |role| own.iter().filter(move |it| it.role == Some(role));
        let role =
            [Role::Admin, Role::Approver].into_iter().find(|&it| with_role(it).next().is_some());
        let workspace = |it: &&Group| it.workspace.as_deref().and_then(|it| it.parse().ok());
        // A group that only gives a role or a denial puts nobody into `default`.
        let placing = own.iter().filter(|it| it.workspace.is_some() || !it.allow.is_empty());
        let usual: Workspace = own.iter().find_map(workspace).unwrap_or_default();
        let mut more = Vec::from_iter(
            placing.map(|it| workspace(it).unwrap_or_default()).filter(|it| *it != usual),
        );
        more.sort();
        more.dedup();
        let usual = Scope::Workspace(usual);
        Membership {
            restriction: Restriction {
                source: "the groups'",
                allow: Some(own.iter().flat_map(|it| it.allow.clone()).collect()),
                deny: own.iter().flat_map(|it| it.deny.clone()).collect(),
            },
            role: role.unwrap_or(Role::Caller),
            workspaces: match role {
                Some(Role::Admin) => Workspaces::Any,
                _ => Workspaces::Listed {
                    usual: usual.clone(),
                    more: more.iter().flat_map(WorkspaceGlob::exactly).collect(),
                },
            },
            usual_workspace: usual,
            decides_in: with_role(Role::Approver).map(|it| it.workspace.clone()).collect(),
        }
    }

    /// Whether a reload since has changed what these groups give.
    pub(super) fn has_changed(&self, names: &[String], known: &Membership) -> bool {
        let mut later = std::iter::successors(self.successor.get(), |it| it.successor.get());
        later.any(|it| it.membership(names) != *known)
    }

    pub(super) async fn until_changed(&self, names: &[String], known: &Membership) {
        let mut later = self.successor.wait().await;
        while later.membership(names) == *known {
            later = later.successor.wait().await;
        }
    }
}
