//! The replicas that can take a call.

use std::sync::{Arc, OnceLock};

use rpds::RedBlackTreeMapSync;

use super::{BundleId, Definition, NodeIndex, Offer, OfferTerms, Replica, Source};
use crate::{gateway::auth::Caller, proto::Scope};

/// One way to reach a tool.
#[derive(Debug, Clone)]
pub(in crate::gateway) struct Route {
    pub bundle: BundleId,
    pub source: Arc<Source>,
    /// Lower is older.
    pub seniority: u64,
    /// The same replica offers the tool on a newer stream, which takes its calls.
    pub superseded: bool,
    /// Its provider has left, and the name is about to be taken over. Calls wait for that.
    pub awaits_handover: bool,
    pub terms: Arc<OfferTerms>,
    /// Replicas have one digest, but can differ in their metadata.
    pub(super) definition: Arc<Definition>,
}

impl Route {
    pub(super) fn new(
        bundle: BundleId,
        source: &Arc<Source>,
        offer: &Offer,
        seniority: u64,
    ) -> Self {
        let (source, terms) = (source.clone(), offer.terms.clone());
        let definition = offer.definition.clone();
        Self {
            bundle,
            source,
            seniority,
            superseded: false,
            awaits_handover: false,
            terms,
            definition,
        }
    }

    pub(super) fn key(&self) -> (Replica, BundleId) {
        (self.source.replica.clone(), self.bundle)
    }

    pub fn is_here(&self) -> bool {
        self.source.stream.0 == NodeIndex::HERE
    }

    /// Orders routes alike on every node.
    pub fn age(&self) -> impl Ord {
        (self.seniority, &self.source.replica)
    }
}

pub(super) type ReplicaRoutes = RedBlackTreeMapSync<(Replica, BundleId), Route>;

/// A name's one definition in one scope, and those who serve it. There is at least one.
#[derive(Debug)]
pub(in crate::gateway) struct ReplicaSet {
    pub definition: Arc<Definition>,
    /// Persistent, so that a replica's coming or going costs the same however many there are.
    pub(super) by_replica: ReplicaRoutes,
    flat: OnceLock<Vec<Route>>,
}

impl ReplicaSet {
    pub(super) fn new(definition: Arc<Definition>, by_replica: ReplicaRoutes) -> Self {
        Self { definition, by_replica, flat: OnceLock::new() }
    }

    /// As calls read them. Only here is `superseded` set.
    pub fn routes(&self) -> &[Route] {
        self.flat.get_or_init(|| {
            let mut routes = Vec::from_iter(self.by_replica.values().cloned());
            // A replica that has reconnected may not be listening on its old stream any more.
            for own in routes.chunk_by_mut(|a, b| a.source.replica == b.source.replica) {
                let newest = own.iter().map(|it| it.source.attached).max();
                own.iter_mut().for_each(|it| it.superseded = Some(it.source.attached) != newest);
            }
            routes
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
        self.definition.pinned.is_none() && self.routes().all(|it| it.terms.checks_own_arguments)
    }
}

pub(in crate::gateway) fn scopes_of(caller: &Caller) -> [Scope; 2] {
    [Scope::Workspace(caller.workspace.clone()), Scope::Everyone]
}
