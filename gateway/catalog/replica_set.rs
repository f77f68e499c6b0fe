//! The replicas that can take a call.

use std::{
    collections::BTreeSet,
    sync::{Arc, OnceLock},
};

use foldhash::HashMap;
use rpds::RedBlackTreeMapSync;

use super::{BundleId, Candidates, Definition, Replica, Route};
use crate::{gateway::auth::Caller, proto::Scope};

pub(super) type ReplicaRoutes = RedBlackTreeMapSync<(Replica, BundleId), Route>;

/// A name's one definition in one scope, and those who serve it. There is at least one.
#[derive(Debug)]
pub(in crate::gateway) struct ReplicaSet {
    pub definition: Arc<Definition>,
    /// Persistent, so that a replica's coming or going costs the same however many there are.
    pub(super) by_replica: ReplicaRoutes,
    view: OnceLock<Box<CallView>>,
}

/// What calls need of all the replicas, so that none has to go through them. It is made at the
/// first call after a change.
#[derive(Debug)]
struct CallView {
    routes: Vec<Route>,
    is_lenient: bool,
    routing_arguments: Vec<String>,
    usual_candidates: Option<Candidates>,
    /// Indices into `routes`, by their replica's digest.
    by_digest: OnceLock<HashMap<u64, Vec<usize>>>,
}

impl ReplicaSet {
    pub(super) fn new(definition: Arc<Definition>, by_replica: ReplicaRoutes) -> Self {
        Self { definition, by_replica, view: OnceLock::new() }
    }

    /// As calls read them. Only here is `superseded` set.
    pub fn routes(&self) -> &[Route] {
        &self.view().routes
    }

    /// For a call that avoids no stream. None if its arguments can matter.
    pub fn usual_candidates(&self) -> Option<&Candidates> {
        self.view().usual_candidates.as_ref()
    }

    fn routes_of(&self, replica: u64) -> impl Iterator<Item = &Route> {
        let CallView { routes, by_digest, .. } = self.view();
        let by_digest = by_digest.get_or_init(|| {
            let mut by_digest = HashMap::<_, Vec<_>>::default();
            for (at, route) in routes.iter().enumerate() {
                by_digest.entry(route.source.replica.digest()).or_default().push(at);
            }
            by_digest
        });
        by_digest.get(&replica).into_iter().flatten().map(|&at| &routes[at])
    }

    fn view(&self) -> &CallView {
        self.view.get_or_init(|| {
            let mut routes = Vec::from_iter(self.by_replica.values().cloned());
            // A replica that has reconnected may not be listening on its old stream any more.
            for own in routes.chunk_by_mut(|a, b| a.source.replica == b.source.replica) {
                let newest = own.iter().map(|it| it.source.attached).max();
                own.iter_mut().for_each(|it| it.superseded = Some(it.source.attached) != newest);
            }
            let arguments = routes.iter().flat_map(|Route { terms, .. }| {
                terms.only_for.iter().map(|it| &it.argument).chain(&terms.instance_argument)
            });
            let routing_arguments =
                Vec::from_iter(BTreeSet::from_iter(arguments).into_iter().cloned());
            Box::new(CallView {
                is_lenient: routes.iter().all(|it| it.terms.checks_own_arguments),
                usual_candidates: Candidates::among(&routes, |_| routing_arguments.is_empty()),
                routing_arguments,
                by_digest: OnceLock::new(),
                routes,
            })
        })
    }
}

/// A tool as one caller finds it.
#[derive(Debug, Clone)]
pub(in crate::gateway) struct ResolvedTool {
    pub definition: Arc<Definition>,
    /// The caller's workspace's providers, then the shared ones. A pinned tool can have neither,
    /// and a built-in one both.
    pub tiers: [Option<Arc<ReplicaSet>>; 2],
}

impl ResolvedTool {
    pub fn routes(&self) -> impl Iterator<Item = &Route> {
        self.tiers.iter().flatten().flat_map(|served| served.routes())
    }

    /// Whether no provider that could get a call relies on our check of its arguments.
    pub fn is_lenient(&self) -> bool {
        self.definition.pinned.is_none()
            && self.tiers.iter().flatten().all(|it| it.view().is_lenient)
    }

    /// The string arguments that any of its offers routes by.
    pub fn routing_arguments(&self) -> impl Iterator<Item = &String> {
        self.tiers.iter().flatten().flat_map(|it| &it.view().routing_arguments)
    }

    /// `replica` is a replica's digest.
    pub fn routes_of(&self, replica: u64) -> impl Iterator<Item = &Route> {
        self.tiers.iter().flatten().flat_map(move |it| it.routes_of(replica))
    }
}

pub(in crate::gateway) fn scopes_of(caller: &Caller) -> [Scope; 2] {
    [Scope::Workspace(caller.workspace.clone()), Scope::Everyone]
}
