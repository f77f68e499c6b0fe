//! What a request has proved about itself.

use std::{
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use serde::{Deserialize, Serialize};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    groups::{Groups, Membership},
    rates::{CallRate, NotCounted},
    restriction::Restriction,
    revocation::Revocation,
    token_tools::required_glob_prefix,
    workspaces::Workspaces,
};
use crate::{
    common::text::quote,
    gateway::config::{Glob, Key, Mode, Rate, Role, Secret, first_match},
    proto::{ANONYMOUS, Scope},
};

/// The wall clock can jump, as when a laptop wakes, and timers do not follow it.
const CLOCK_CHECK: Duration = Duration::from_secs(10);

/// What the settings say of a key, of the OIDC issuer, or of callers when there are neither.
/// Every credential descends from one.
#[derive(Debug)]
pub(super) struct Root {
    /// What its tokens name it by. That is its name, unless it is a managed key's.
    pub id: String,
    /// A key's name, `anonymous`, or `oidc:`, which no key's name can be.
    pub name: String,
    /// Signs its tokens along with the cluster's secret, so that they die when it changes.
    pub fingerprint: [u8; 32],
    pub role: Role,
    pub scope: Option<Scope>,
    pub workspaces: Workspaces,
    pub restriction: Restriction,
    pub default_model: Option<String>,
    pub mode: Option<Mode>,
    /// The callers' secrets that its provider may be sent.
    pub secrets: Vec<Glob>,
    /// Counts each subject's calls. A key has one subject, and the OIDC issuer many.
    pub rate: Option<Arc<CallRate>>,
    /// Set for the issuer, if its tokens have only what their groups give.
    pub groups: Option<Arc<Groups>>,
    pub has_workspace_claim: bool,
    /// Set for a managed key.
    pub was_used: Option<Arc<AtomicBool>>,
    /// Cancelled when a reload removes or changes it.
    pub revoked: Arc<Revocation>,
}

/// What a token fixes beyond its root.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Grant {
    #[serde(rename = "sub")]
    pub subject: String,
    pub workspace: Option<String>,
    pub chat: Option<String>,
    pub model: Option<String>,
    #[serde(flatten, with = "super::mode_claims")]
    pub mode: Option<Mode>,
    pub restrictions: Vec<Restriction>,
    /// In seconds since 1970.
    #[serde(rename = "exp")]
    pub expires: Option<u64>,
    /// It descends from a teammate's token, and so can never lead a team.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub teammate: bool,
    /// As the issuer has them. What they give is read from the settings at each use.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
    #[serde(default, rename = "name", skip_serializing_if = "String::is_empty")]
    pub display_name: String,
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
    #[serde(flatten, with = "super::mode_claims")]
    pub mode: Option<Mode>,
}

#[derive(Debug)]
pub(in crate::gateway) struct Credential {
    pub(super) root: Arc<Root>,
    pub(super) role: Role,
    pub(super) grant: Grant,
    pub(super) membership: Option<Box<Membership>>,
    pub(super) is_minted: bool,
    /// The issuer's token itself, if the settings have that exchanged for servers' tokens.
    pub issuer_token: Option<Secret>,
    /// For a call token: cancelled when its call ends.
    pub(super) call: Option<CancellationToken>,
    /// For another node's call token: the task that learns of its end.
    pub(super) _watcher: Option<AbortOnDropHandle<()>>,
    /// For a teammate's token: cancelled when the teammate ends.
    pub(super) teammate_ended: Option<Arc<dyn EndSignal>>,
    /// In a profile: the credential that was presented, and the profile's end. It ends with either.
    pub(super) outer: Option<(Arc<Self>, CancellationToken)>,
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
        let membership = root.groups.as_ref().map(|it| it.membership(&grant.groups).into());
        Self {
            root,
            role: Role::Caller,
            grant,
            membership,
            is_minted: false,
            issuer_token: None,
            call,
            _watcher,
            teammate_ended,
            outer: None,
        }
    }

    /// The issuer's own token, which alone has the role of its holder's groups.
    pub(super) fn of_person(root: Arc<Root>, grant: Grant) -> Self {
        let token = Self::of_token(root, grant);
        Self { role: token.membership.as_ref().map_or(Role::Caller, |it| it.role), ..token }
    }

    /// The same delegated token, which also ends on this signal.
    pub fn ending_with(&self, signal: Arc<dyn EndSignal>) -> Self {
        let same = Self::of_token(self.root.clone(), self.grant.clone());
        Self { is_minted: true, teammate_ended: Some(signal), ..same }
    }

    /// The same with this grant, until `end`.
    pub(super) fn narrowed(self: Arc<Self>, grant: Grant, end: CancellationToken) -> Self {
        let same = Self::of_token(self.root.clone(), grant);
        Self {
            role: self.role,
            is_minted: self.is_minted,
            issuer_token: self.issuer_token.clone(),
            call: self.call.clone(),
            outer: Some((self, end)),
            ..same
        }
    }

    /// A key's holds for its tokens too, but a provider that acts as its caller calls directly.
    pub(super) fn fixed_mode(&self) -> Option<Mode> {
        self.root.mode.filter(|_| !self.is_call_token()).or(self.grant.mode)
    }

    pub fn subject(&self) -> &str {
        &self.grant.subject
    }

    pub fn role(&self) -> Role {
        self.role
    }

    pub fn acts_as(&self, role: Role) -> bool {
        self.role == role
            || self.role == Role::Admin
            || (self.role, role) == (Role::Approver, Role::Caller)
    }

    pub fn groups(&self) -> &[String] {
        &self.grant.groups
    }

    /// Whether it has only the tools that those give.
    pub fn goes_by_groups(&self) -> bool {
        self.membership.is_some()
    }

    /// Empty unless the issuer has given one.
    pub fn display_name(&self) -> &str {
        &self.grant.display_name
    }

    /// The seconds that a token has left.
    pub fn expires_in(&self) -> Option<u64> {
        Some(self.grant.expires?.saturating_sub(since_1970().as_secs()))
    }

    /// An approver that is tied to some workspaces decides only there.
    pub fn may_decide_in(&self, workspace: &str) -> bool {
        let Root { scope, workspaces, has_workspace_claim, .. } = &*self.root;
        let is_tied = scope.is_some()
            || matches!(workspaces, Workspaces::Listed { more, .. } if !more.is_empty());
        match (self.role, &self.membership) {
            (Role::Admin, _) => true,
            (Role::Approver, _) if *has_workspace_claim => {
                self.grant.workspace.as_deref() == Some(workspace)
            }
            (Role::Approver, Some(it)) => {
                it.decides_in.as_ref().is_none_or(|it| it.iter().any(|it| it == workspace))
            }
            (Role::Approver, None) => !is_tied || workspaces.include(workspace),
            _ => false,
        }
    }

    /// Its groups', unless a claim names its workspace.
    fn placement(&self) -> Option<&Membership> {
        self.membership.as_deref().filter(|_| !self.root.has_workspace_claim)
    }

    pub(super) fn workspaces(&self) -> &Workspaces {
        self.placement().map_or(&self.root.workspaces, |it| &it.workspaces)
    }

    pub(super) fn note_use(&self) {
        if let Some(was_used) = self.root.was_used.as_ref().filter(|it| !it.load(Relaxed)) {
            was_used.store(true, Relaxed);
        }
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
        self.placement().map(|it| &it.usual_workspace).or(self.root.scope.as_ref())
    }

    pub fn is_invalidated(&self) -> bool {
        self.root.revoked.has_happened()
            || self.outer.as_ref().is_some_and(|it| it.1.is_cancelled() || it.0.is_invalidated())
            || self.own_end().is_some_and(CancellationToken::is_cancelled)
            || self.grant.expires.is_some_and(|at| at <= since_1970().as_secs())
            || (self.root.groups.as_ref().zip(self.membership.as_ref()))
                .is_some_and(|(groups, known)| groups.has_changed(self.groups(), known))
    }

    /// Whether it is the program's own key, or a call token.
    pub fn is_own(&self, key: Option<&Key>) -> bool {
        self.is_call_token()
            || self.role != Role::Caller && key.is_some_and(|it| it.name == self.root.name)
    }

    /// The rate that its calls are held to.
    pub fn rate(&self) -> Option<Rate> {
        self.root.rate.as_ref().map(|it| it.rate())
    }

    /// Ends when it stops being good.
    pub async fn invalidated(self: Arc<Self>) {
        let (mut presented, mut ends) = (&*self, FuturesUnordered::new());
        while let Some((outer, end)) = &presented.outer {
            ends.push(end.cancelled());
            presented = outer;
        }
        tokio::select! {
            () = presented.until_own_end() => {}
            Some(()) = ends.next() => {}
        }
    }

    async fn until_own_end(&self) {
        let expiry = async {
            let Some(expires) = self.grant.expires else { return pending().await };
            while let Some(left) = Duration::from_secs(expires).checked_sub(since_1970()) {
                tokio::time::sleep(left.min(CLOCK_CHECK)).await;
            }
        };
        let groups_change = async {
            match self.root.groups.as_ref().zip(self.membership.as_ref()) {
                Some((groups, known)) => groups.until_changed(self.groups(), known).await,
                None => pending().await,
            }
        };
        let own_end = self.own_end().unwrap_or(self.root.revoked.token());
        tokio::select! {
            () = self.root.revoked.token().cancelled() => {}
            () = own_end.cancelled() => {}
            () = expiry => {}
            () = groups_change => {}
        }
    }

    /// The end of its call, or of its teammate.
    fn own_end(&self) -> Option<&CancellationToken> {
        self.call.as_ref().or_else(|| Some(self.teammate_ended.as_ref()?.ended()))
    }

    pub fn try_count_call(&self) -> Result<(), NotCounted> {
        self.root.rate.as_ref().map_or(Ok(()), |it| it.try_count(self.subject()))
    }

    /// The error is how long until a call would be let through.
    pub async fn count_call(&self) -> Result<(), Duration> {
        let Some(rate) = &self.root.rate else { return Ok(()) };
        rate.count(self.subject()).await
    }

    /// Why its provider may not be sent the callers' secret or login of this name.
    pub fn why_not_receive(&self, secret: &str) -> Option<String> {
        let (key, name) = (quote(&self.root.name), quote(secret));
        (!self.acts_as(Role::Provider) || first_match(&self.root.secrets, secret).is_none()).then(|| {
            format!("The key {key} may not be sent the secret or login {name}; give it secrets = [{name}]")
        })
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
