//! What operators are shown: `AdminService`, `toolgate why` and `/metrics`.
//!
//! It changes nothing, except that it can cancel a call.

mod calls;
mod explain;
mod explain_calls;
mod explain_rules;
mod inspect;
mod near_names;
mod own_calls;
mod own_periods;
mod periods;
mod scrape;
mod service;
mod unmatched;

use std::sync::Arc;

pub(super) use explain::viewer;
pub(super) use inspect::{Answers, NodeStatus, Query, now, off_thread};
pub(super) use scrape::scrape;
pub(in crate::gateway) use unmatched::UnmatchedGlobs;

use crate::{
    gateway::{
        auth::{Authority, Caller},
        budget::Budget,
        call::{ArgumentChecker, RunningCalls},
        cluster::Cluster,
        config::Settings,
        features::{approvals::Approvals, chats::Chats, keys::Keys, secrets::Secrets},
        metrics::Monitor,
        upstream::Registry,
    },
    proto::v1::{AttachedProvider, ExplainToolResponse, OfferedDefinition},
};

/// The parts whose state it reads.
pub(in crate::gateway) struct Admin {
    /// As at the start. What a reload can change is read from `authority`.
    pub settings: Arc<Settings>,
    pub authority: Arc<Authority>,
    pub registry: Arc<Registry>,
    pub cluster: Option<Arc<Cluster>>,
    pub monitor: Arc<Monitor>,
    pub budget: Arc<Budget>,
    pub chats: Option<Arc<Chats>>,
    pub approvals: Arc<Approvals>,
    pub secrets: Arc<Secrets>,
    pub keys: Arc<Keys>,
    pub checker: ArgumentChecker,
    pub running: Arc<RunningCalls>,
    pub unmatched: Arc<UnmatchedGlobs>,
}

impl Admin {
    /// `arguments` is empty if none are given.
    pub(super) async fn explain(
        &self,
        caller: &Caller,
        tool: &str,
        arguments: &str,
    ) -> ExplainToolResponse {
        let of_calls = explain_calls::findings(self, &caller.workspace, tool);
        let (mut why, of_calls) =
            tokio::join!(self.explain_access(caller, tool, arguments), of_calls);
        if why.callable {
            why.findings.extend(of_calls);
        }
        why
    }

    async fn explain_access(
        &self,
        caller: &Caller,
        tool: &str,
        arguments: &str,
    ) -> ExplainToolResponse {
        let mut why = explain::availability(self, &self.all_providers().await, caller, tool);
        let found = self.registry.snapshot().offered(caller, tool);
        if let Some(found) = found.filter(|_| !caller.is_denied(tool)) {
            let (findings, is_refused) =
                explain_rules::rulings(self, caller, &found, arguments).await;
            let at = if is_refused { 0 } else { why.findings.len() };
            why.findings.splice(at..at, findings);
            why.callable &= !is_refused;
            if let Some(cluster) = &self.cluster
                && found.routes().any(|it| it.terms.holds_subject_state)
                && let Err(lack) = cluster
                    .check_majority(&Vec::from_iter(cluster.peers().iter().map(|it| &*it.address)))
            {
                let fact =
                    format!("This node cannot tell where the caller's state is, since {lack}.");
                let remedy = "Use another node, or bring the others back. A dead node stops counting after 30 s.";
                why.findings.insert(0, explain::finding("no_majority", fact, remedy));
                why.callable = false;
            }
            if let Some(needs) = found.routes().find_map(|it| it.terms.secrets.as_ref()) {
                for (finding, refuses) in self.secrets.explain(caller, tool, needs).await {
                    why.findings.insert(if refuses { 0 } else { why.findings.len() }, finding);
                    why.callable &= !refuses;
                }
            }
        }
        why.findings.extend(explain_rules::groups(self, caller));
        why.findings.extend(explain_rules::unmatched_globs(self, caller).await);
        why
    }

    /// What the providers of every node that answers offer, or were refused, under these names.
    pub(super) async fn all_definitions(&self, names: &[String]) -> Vec<OfferedDefinition> {
        let mut offers = self.registry.own_definitions(names).await;
        if let Some(cluster) = &self.cluster {
            let others = cluster.ask_all(|it| async move { it.definitions(names.into()).await });
            offers.extend(others.await.concat());
        }
        offers
    }

    /// With those of the other nodes that answer, oldest first.
    pub(super) async fn all_providers(&self) -> Vec<AttachedProvider> {
        let mut all = self.registry.list_own_providers().await;
        if let Some(cluster) = &self.cluster {
            all.extend(cluster.others_providers().await);
            all.sort_by_key(|it| it.attach_time.map(|time| (time.seconds, time.nanos)));
        }
        all
    }
}
