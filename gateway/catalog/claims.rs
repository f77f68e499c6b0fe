//! This node's copy of the claims in etcd: which node has which definition of each name.
//!
//! Nodes share a name by claiming the same definition. None writes a claim that contradicts
//! another node's, and compare-and-swap makes sure that it has seen them all.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use sha2::{Digest as _, Sha256};

use super::{Bundle, Claim, Offer, RegistrationError};
use crate::proto::Scope;

/// With the longest names that is 14 KB, far below any request limit that etcd could work with.
const TOOLS_PER_CLAIM: usize = 128;
const DIGEST_DIGITS: usize = 32;
const EVERYONE: &str = "*";

impl Claim {
    pub(super) fn all_for(bundle: &Bundle) -> Vec<Arc<Self>> {
        let mut tools: Vec<_> = bundle.contested().map(name_and_digest).collect();
        tools.sort_unstable();
        let claim = |tools: &[(&str, &str)]| {
            let tools = tools.iter().map(|&(name, digest)| (name.into(), digest.into())).collect();
            let claim =
                Self { id: String::new(), workspace: bundle.source.scope.to_string(), tools };
            Arc::new(Self { id: hex::encode(&Sha256::digest(claim.to_json())[..16]), ..claim })
        };
        tools.chunks(TOOLS_PER_CLAIM).map(claim).collect()
    }
}

/// A claim that was written to etcd, or deleted.
#[derive(Debug, Clone)]
pub(in crate::gateway) struct ClaimNews {
    pub node: Arc<str>,
    pub id: String,
    pub claim: Option<Arc<Claim>>,
}

#[derive(Debug)]
pub(super) struct Claims {
    own_node: Arc<str>,
    all: HashMap<(Arc<str>, String), Arc<Claim>>,
    index: Index,
    /// Ours, which etcd may have deleted by now.
    pub releasing: HashSet<String>,
}

impl Claims {
    pub(super) fn new(own_node: &str) -> Self {
        let (all, index, releasing) = Default::default();
        Self { own_node: own_node.into(), all, index, releasing }
    }

    pub(super) fn clear(&mut self) {
        *self = Self::new(&self.own_node);
    }

    pub(super) fn note(&mut self, ClaimNews { node, id, claim }: ClaimNews) {
        let key = (node.clone(), id);
        if let Some(old) = self.all.remove(&key) {
            old.tools.iter().for_each(|tool| self.index.remove(&node, &old.workspace, tool));
        }
        let Some(claim) = claim else { return };
        for (name, digest) in &claim.tools {
            self.index.add(&node, &claim.workspace, (name, digest));
        }
        self.all.insert(key, claim);
    }

    pub(super) fn own(&self) -> impl Iterator<Item = &String> {
        self.all.keys().filter(|(node, _)| *node == self.own_node).map(|(_, id)| id)
    }

    pub(super) fn is_own(&self, news: &ClaimNews) -> bool {
        news.node == self.own_node
    }

    /// Whether etcd was last known to have it for this node.
    pub(super) fn is_stored(&self, id: &str) -> bool {
        self.all.contains_key(&(self.own_node.clone(), id.into()))
    }

    pub(super) fn hold(&self, claim: &Claim) -> bool {
        !self.releasing.contains(&claim.id) && self.is_stored(&claim.id)
    }

    pub(super) fn hold_all_of(&self, bundle: &Bundle) -> bool {
        bundle.claims.iter().all(|claim| self.hold(claim))
    }

    /// Why another node's claims keep a bundle out.
    pub(super) fn conflict(&self, bundle: &Bundle) -> Option<RegistrationError> {
        self.index.conflict(bundle, |node| *node != *self.own_node)
    }

    /// Whether each of its names was last known to belong to its very definition.
    pub(super) fn match_bundle(&self, bundle: &Bundle) -> bool {
        let scope = bundle.source.scope.to_string();
        let is_claimed = |offer| self.index.has(name_and_digest(offer).0, &scope);
        bundle.contested().all(is_claimed) && self.index.conflict(bundle, |_| true).is_none()
    }
}

/// A node, and the start of a digest.
type Holder = (Arc<str>, String);

type ByScope = HashMap<String, Vec<Holder>>;

/// By name.
#[derive(Debug, Default)]
pub(super) struct Index(HashMap<String, ByScope>);

impl Index {
    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    pub(super) fn reserve(&mut self, bundle: &Bundle) {
        let (nobody, scope) = (Arc::default(), bundle.source.scope.to_string());
        bundle.contested().for_each(|offer| self.add(&nobody, &scope, name_and_digest(offer)));
    }

    /// Why the holders that `count` leave no room for this bundle.
    pub(super) fn conflict(
        &self,
        bundle: &Bundle,
        count: impl Fn(&str) -> bool,
    ) -> Option<RegistrationError> {
        let (scope, own) = (&bundle.source.scope, bundle.source.scope.to_string());
        let names_where = |test: &dyn Fn(&ByScope, &str) -> bool| {
            let tools = bundle.contested().map(name_and_digest);
            let taken = tools.filter(|&(name, it)| self.0.get(name).is_some_and(|by| test(by, it)));
            Some(Vec::from_iter(taken.map(|(name, _)| name.to_owned()))).filter(|it| !it.is_empty())
        };
        let reshaped = names_where(&|by_scope, digest| {
            by_scope.get(&own).into_iter().flatten().any(|it| it.1 != digest && count(&it.0))
        });
        let any = |holders: &Vec<Holder>| holders.iter().any(|it| count(&it.0));
        let rescoped = || {
            names_where(&|by_scope, _| match scope {
                Scope::Everyone => {
                    by_scope.iter().any(|(theirs, it)| theirs != EVERYONE && any(it))
                }
                Scope::Workspace(_) => by_scope.get(EVERYONE).is_some_and(any),
            })
        };
        let of_scope = || rescoped().map(|tools| RegistrationError::other_scope(scope, tools));
        reshaped.map(RegistrationError::other_definition).or_else(of_scope)
    }

    fn has(&self, name: &str, scope: &str) -> bool {
        self.0.get(name).is_some_and(|by_scope| by_scope.contains_key(scope))
    }

    fn add(&mut self, node: &Arc<str>, scope: &str, (name, digest): (&str, &str)) {
        let holders = self.0.entry(name.into()).or_default().entry(scope.into()).or_default();
        holders.push((node.clone(), digest.into()));
    }

    fn remove(&mut self, node: &Arc<str>, scope: &str, (name, digest): (&String, &String)) {
        let Some(by_scope) = self.0.get_mut(name) else { return };
        let Some(holders) = by_scope.get_mut(scope) else { return };
        let place = holders.iter().position(|it| it.0 == *node && it.1 == *digest);
        place.map(|place| holders.swap_remove(place));
        if holders.is_empty() {
            by_scope.remove(scope);
        }
        if by_scope.is_empty() {
            self.0.remove(name);
        }
    }
}

pub(super) fn exclude_each_other(a: &Bundle, b: &Bundle) -> bool {
    let mut index = Index::default();
    index.reserve(a);
    index.conflict(b, |_| true).is_some()
}

fn name_and_digest(offer: &Offer) -> (&str, &str) {
    (offer.definition.name.as_str(), &offer.definition.digest()[..DIGEST_DIGITS])
}
