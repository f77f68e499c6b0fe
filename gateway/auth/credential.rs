//! What a request has proved about itself.

use std::{
    future::pending,
    sync::Arc,
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    Limiter, restriction::Restriction, token_tools::required_glob_prefix, workspaces::Workspaces,
};
use crate::{
    common::text::quote,
    gateway::config::{Key, Rate, Role},
    proto::{ANONYMOUS, Scope},
};

/// The wall clock can jump, as when a laptop wakes, and timers do not follow it.
const CLOCK_CHECK: Duration = Duration::from_secs(10);

/// What the settings say of a key, of the OIDC issuer, or of callers when there are neither.
/// Every credential descends from one.
#[derive(Debug)]
pub(super) struct Root {
    /// A key's name, `anonymous`, or `oidc:`, which no key's name can be.
    pub name: String,
    /// Signs its tokens along with the cluster's secret, so that they die when it changes.
    pub fingerprint: [u8; 32],
    pub role: Role,
    pub scope: Option<Scope>,
    pub workspaces: Workspaces,
    pub restriction: Restriction,
    pub default_model: Option<String>,
    /// Counts each subject's calls. A key has one subject, and the OIDC issuer many.
    pub limiter: Option<Arc<Limiter>>,
    /// Cancelled when a reload removes or changes it.
    pub revoked: CancellationToken,
}

/// What a token fixes beyond its root.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Grant {
    #[serde(rename = "sub")]
    pub subject: String,
    pub workspace: Option<String>,
    pub chat: Option<String>,
    pub model: Option<String>,
    pub code_mode: Option<bool>,
    pub restrictions: Vec<Restriction>,
    /// In seconds since 1970.
    #[serde(rename = "exp")]
    pub expires: Option<u64>,
    /// It descends from a teammate's token, and so can never lead a team.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub teammate: bool,
    /// Set in a call token alone.
    #[serde(default, rename = "lent", skip_serializing_if = "Option::is_none")]
    pub issued_for: Option<IssuedFor>,
}

/// What a call token was issued for, and what its caller was bound to before that.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct IssuedFor {
    pub tool: String,
    #[serde(default)]
    pub call_id: String,
    /// The id of the call of `run_code` that this call is, or runs inside.
    pub script_id: Option<String>,
    pub model: Option<String>,
    pub code_mode: Option<bool>,
}

#[derive(Debug)]
pub(in crate::gateway) struct Credential {
    pub(super) root: Arc<Root>,
    pub(super) role: Role,
    pub(super) grant: Grant,
    pub(super) is_minted: bool,
    /// For a call token: cancelled when its call ends.
    pub(super) call: Option<CancellationToken>,
    /// For another node's call token: the task that learns of its end.
    pub(super) _watcher: Option<AbortOnDropHandle<()>>,
    /// For a teammate's token: cancelled when the teammate ends.
    pub(super) teammate_ended: Option<Arc<dyn EndSignal>>,
}

pub(in crate::gateway) trait EndSignal: std::fmt::Debug + Send + Sync {
    fn ended(&self) -> &CancellationToken;
}

impl Credential {
    pub(super) fn of_root(root: Arc<Root>) -> Self {
        let grant = Grant { subject: root.name.clone(), ..Grant::default() };
        Self { role: root.role, ..Self::of_token(root, grant) }
    }

    /// A token is only ever a caller, whatever its root is.
    pub(super) fn of_token(root: Arc<Root>, grant: Grant) -> Self {
        let (call, _watcher, teammate_ended) = (None, None, None);
        Self { root, role: Role::Caller, grant, is_minted: false, call, _watcher, teammate_ended }
    }

    /// The same delegated token, which also ends on this signal.
    pub fn ending_with(&self, signal: Arc<dyn EndSignal>) -> Self {
        let same = Self::of_token(self.root.clone(), self.grant.clone());
        Self { is_minted: true, teammate_ended: Some(signal), ..same }
    }

    pub fn subject(&self) -> &str {
        &self.grant.subject
    }

    pub fn role(&self) -> Role {
        self.role
    }

    pub fn acts_as(&self, role: Role) -> bool {
        self.role == role || self.role == Role::Admin
    }

    pub fn is_call_token(&self) -> bool {
        self.call.is_some()
    }

    /// Whether it was minted or issued for a call, rather than being its holder's own.
    pub fn is_delegated(&self) -> bool {
        self.is_minted || self.is_call_token()
    }

    pub fn is_teammate(&self) -> bool {
        self.grant.teammate
    }

    /// The tool whose call it was issued for.
    pub fn issued_for(&self) -> Option<&str> {
        Some(&self.grant.issued_for.as_ref()?.tool)
    }

    /// Of the call that it was issued for. Empty: it is no call token.
    pub fn call_id(&self) -> &str {
        self.grant.issued_for.as_ref().map_or("", |it| &it.call_id)
    }

    /// The id of the call of `run_code` that it was issued for or inside.
    pub fn script_id(&self) -> Option<&str> {
        self.grant.issued_for.as_ref()?.script_id.as_deref()
    }

    /// The scope that its key names, for a holder that names none.
    pub fn scope(&self) -> Option<&Scope> {
        self.root.scope.as_ref()
    }

    pub fn is_invalidated(&self) -> bool {
        self.root.revoked.is_cancelled()
            || self.own_end().is_some_and(CancellationToken::is_cancelled)
            || self.grant.expires.is_some_and(|at| at <= since_1970().as_secs())
    }

    /// Whether it is the program's own key, or a call token.
    pub fn is_own(&self, key: Option<&Key>) -> bool {
        self.is_call_token()
            || self.role != Role::Caller && key.is_some_and(|it| it.name == self.root.name)
    }

    /// The rate that its calls are held to.
    pub fn rate(&self) -> Option<Rate> {
        self.root.limiter.as_ref().map(|limiter| limiter.rate)
    }

    /// Ends when it stops being good.
    pub async fn invalidated(self: Arc<Self>) {
        let expiry = async {
            let Some(expires) = self.grant.expires else { return pending().await };
            while let Some(left) = Duration::from_secs(expires).checked_sub(since_1970()) {
                tokio::time::sleep(left.min(CLOCK_CHECK)).await;
            }
        };
        let own_end = self.own_end().unwrap_or(&self.root.revoked);
        tokio::select! {
            () = self.root.revoked.cancelled() => {}
            () = own_end.cancelled() => {}
            () = expiry => {}
        }
    }

    /// The end of its call, or of its teammate.
    fn own_end(&self) -> Option<&CancellationToken> {
        self.call.as_ref().or_else(|| Some(self.teammate_ended.as_ref()?.ended()))
    }

    /// Counts a call. The error is how long until one would be let through.
    pub fn count_call(&self) -> Result<(), Duration> {
        self.root.limiter.as_ref().map_or(Ok(()), |limiter| limiter.count(&self.grant.subject))
    }

    /// Why its holder may not offer this tool in this scope.
    pub fn why_not_offer(&self, scope: &Scope, tool: &str) -> Option<String> {
        let Root { name, restriction, workspaces, .. } = &*self.root;
        let key = || format!("The key {}", quote(name));
        if !workspaces.include(&scope.to_string()) {
            let usual = self.scope().map_or("default".into(), Scope::to_string);
            Some(format!(
                "{} may offer only to {workspaces}; use --workspace '{usual}', or add {} to the \
                 key's workspaces. Rejected",
                key(),
                quote(&scope.to_string())
            ))
        } else if !restriction.allows(tool) || restriction.denial(tool).is_some() {
            Some(format!("{} may not offer these names; change its allow and deny lists", key()))
        } else if required_glob_prefix(tool)
            .is_some_and(|start| name != ANONYMOUS && !restriction.allows_expressly(tool, start))
        {
            Some(format!(
                "{} needs these in its allow list by name (or as chat_* or team_*), since they \
                 are sent callers' tokens",
                key()
            ))
        } else {
            None
        }
    }
}

pub(super) fn since_1970() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
