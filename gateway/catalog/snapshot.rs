//! One state of the catalog, as listings and calls read it.
//!
//! The maps are persistent: a copy is free, and a change costs only the names that it touches.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use prost::Message;
use rpds::RedBlackTreeMapSync;

use super::{
    Definition, Pins, ReplicaSet, ResolvedTool,
    changes::ChangeLog,
    extras_index::ExtrasIndex,
    replica_set::{ReplicaRoutes, scopes_of},
    search_tools,
};
use crate::{
    gateway::auth::Caller,
    proto::{Scope, ToolName, v1::SecretNeeds},
};

/// The tools that one caller may use, sorted by name.
pub(in crate::gateway) struct Listing<'a>(pub Vec<&'a Definition>);

impl Listing<'_> {
    /// Close to its size in either API's form.
    pub fn bytes(&self) -> usize {
        self.0.iter().map(|definition| definition.tool.encoded_len()).sum()
    }
}

#[derive(Debug, Clone)]
pub(in crate::gateway) struct Snapshot {
    pinned: Arc<[Arc<Definition>]>,
    pub pins: Arc<Pins>,
    scopes: RedBlackTreeMapSync<Scope, ScopeIndex>,
    pub extras: ExtrasIndex,
    pub changes: ChangeLog<ToolName>,
}

#[derive(Debug, Clone, Default)]
struct ScopeIndex {
    tools: RedBlackTreeMapSync<ToolName, Arc<ReplicaSet>>,
    /// New whenever the listing changes, and never used again.
    edition: u64,
}

impl Snapshot {
    pub(super) fn new(pinned: Arc<[Arc<Definition>]>) -> Self {
        Self {
            pinned,
            pins: Arc::default(),
            scopes: RedBlackTreeMapSync::new_sync(),
            extras: ExtrasIndex::default(),
            changes: ChangeLog::default(),
        }
    }

    pub fn list(&self, caller: &Caller) -> Listing<'_> {
        if caller.sees_search_tools() {
            return Listing(search_tools().iter().map(Arc::as_ref).collect());
        }
        let listed = scopes_of(caller).into_iter().flat_map(|scope| self.listed_in(&scope));
        let usable = listed.chain(self.built_in()).filter(|it| it.is_listed_for(caller));
        let mut tools = Vec::from_iter(usable);
        tools.sort_by(|a, b| a.name.cmp(&b.name));
        Listing(tools)
    }

    /// How many tools are served in the caller's scopes, whether or not it may use them.
    pub fn size_for(&self, caller: &Caller) -> usize {
        scopes_of(caller)
            .iter()
            .filter_map(|it| self.scopes.get(it))
            .map(|it| it.tools.size())
            .sum()
    }

    /// Of all that the caller may use, directly or from a script. Many are the same.
    pub fn secret_needs(&self, caller: &Caller) -> Vec<&SecretNeeds> {
        let scopes = scopes_of(caller).map(|scope| self.scopes.get(&scope));
        let served = scopes.into_iter().flatten().flat_map(|it| it.tools.values());
        let usable = served.filter(|it| !caller.is_denied(it.definition.name.as_str()));
        let of_tools = usable.flat_map(|it| it.routes()).filter_map(|it| it.terms.secrets.as_ref());
        of_tools.chain(self.extras.secret_needs(caller)).collect()
    }

    /// The tools that the gateway itself pins, for every scope.
    pub fn built_in(&self) -> impl Iterator<Item = &Definition> {
        self.pinned.iter().map(Arc::as_ref)
    }

    /// What one scope adds to those, sorted by name.
    pub fn listed_in(&self, scope: &Scope) -> Vec<&Definition> {
        let served = self.scopes.get(scope).into_iter().flat_map(|it| it.tools.values());
        let is_free = |it: &&Arc<Definition>| {
            it.pinned.is_none() && self.pins.get(scope, it.name.as_str()).is_none()
        };
        let listed = served.map(|it| &it.definition).filter(is_free).chain(self.pins.of(scope));
        let mut tools = Vec::from_iter(listed.map(Arc::as_ref));
        tools.sort_by(|a, b| a.name.cmp(&b.name));
        tools
    }

    /// The one of [`listed_in`](Self::listed_in) that has this name.
    pub(super) fn listed_as(&self, scope: &Scope, name: &ToolName) -> Option<&Definition> {
        let served = || Some(&self.served(scope, name.as_str())?.definition);
        let pin = self.pins.get(scope, name.as_str());
        pin.or_else(|| served().filter(|it| it.pinned.is_none())).map(Arc::as_ref)
    }

    /// Every name that a glob can be about, in any workspace: tools, prompts and servers' resources.
    pub fn all_names(&self) -> BTreeSet<String> {
        let tools = self.scopes.keys().flat_map(|it| self.listed_in(it)).chain(self.built_in());
        tools.map(|it| it.name.to_string()).chain(self.extras.names().map(String::from)).collect()
    }

    /// While this stays the same, so does what the scope lists. 0 if that is nothing.
    pub fn edition(&self, scope: &Scope) -> u64 {
        self.scopes.get(scope).map_or(0, |index| index.edition)
    }

    pub fn find(&self, caller: &Caller, name: &str) -> Option<ResolvedTool> {
        if caller.sees_search_tools() {
            let definition = search_tools().iter().find(|it| it.name.as_str() == name)?.clone();
            return Some(ResolvedTool { definition, tiers: [None, None] });
        }
        self.offered(caller, name).filter(|it| it.definition.is_listed_for(caller))
    }

    /// What its workspace has under this name, whether or not the caller may use it.
    pub fn offered(&self, caller: &Caller, name: &str) -> Option<ResolvedTool> {
        let scopes = scopes_of(caller);
        let tiers = scopes.each_ref().map(|scope| self.served(scope, name).cloned());
        let listed = scopes.iter().find_map(|scope| self.definition(scope, name));
        let definition = listed.or_else(|| self.pinned.iter().find(|d| d.name.as_str() == name))?;
        Some(ResolvedTool { definition: definition.clone(), tiers })
    }

    /// A pin's own spelling comes first, so that no provider changes a byte of it.
    pub(super) fn definition(&self, scope: &Scope, name: &str) -> Option<&Arc<Definition>> {
        self.pins.get(scope, name).or_else(|| Some(&self.served(scope, name)?.definition))
    }

    pub fn served_names(&self) -> impl Iterator<Item = (Scope, ToolName)> {
        self.scopes
            .iter()
            .flat_map(|(scope, it)| it.tools.keys().map(|name| (scope.clone(), name.clone())))
    }

    /// As it is listed. None if no provider serves it there.
    pub fn served_definition(&self, scope: &Scope, name: &str) -> Option<&Definition> {
        self.served(scope, name).and(self.definition(scope, name)).map(Arc::as_ref)
    }

    /// Each pinned tool, with its workspace unless it is built in, and how many serve it.
    pub fn backends(&self) -> impl Iterator<Item = (Option<&Scope>, &ToolName, usize)> {
        let count = |scope: &Scope, name: &ToolName| {
            self.served(scope, name.as_str()).map_or(0, |it| it.by_replica.size())
        };
        let anywhere = move |name| self.scopes.keys().map(|scope| count(scope, name)).sum();
        let built_in = self.pinned.iter().map(move |it| (None, &it.name, anywhere(&it.name)));
        built_in.chain(
            self.pins.all().map(move |(scope, it)| (Some(scope), &it.name, count(scope, &it.name))),
        )
    }

    pub(super) fn repin(&mut self, pins: Pins) {
        let earlier = std::mem::replace(&mut self.pins, Arc::new(pins));
        self.changes = ChangeLog::default();
        for scope in earlier.scopes().into_iter().chain(self.pins.clone().scopes()) {
            let tools = self.scopes.get(scope).map(|it| it.tools.clone()).unwrap_or_default();
            self.set_index(scope, ScopeIndex { tools, edition: new_edition() });
        }
    }

    pub(super) fn served(&self, scope: &Scope, name: &str) -> Option<&Arc<ReplicaSet>> {
        self.scopes.get(scope)?.tools.get(name)
    }

    /// Gives a name these routes. With none, the name is free.
    pub(super) fn set(
        &mut self,
        scope: &Scope,
        definition: Arc<Definition>,
        routes: ReplicaRoutes,
    ) {
        let ScopeIndex { mut tools, mut edition } =
            self.scopes.get(scope).cloned().unwrap_or_default();
        let name = definition.name.clone();
        // The first replica's metadata is listed, so that every node lists the same.
        let first = routes.first().map(|(_, route)| &route.definition);
        let other = first.filter(|it| it.listing_digest() != definition.listing_digest());
        let definition = other.cloned().unwrap_or(definition);
        let listed = tools.get(&name).map(|it| it.definition.listing_digest());
        if routes.is_empty() || listed != Some(definition.listing_digest()) {
            edition = new_edition();
            self.changes.add(scope, &name);
        }
        if routes.is_empty() {
            tools.remove_mut(&name);
        } else {
            tools.insert_mut(name, Arc::new(ReplicaSet::new(definition, routes)));
        }
        self.set_index(scope, ScopeIndex { tools, edition });
    }

    /// A scope with pins keeps its index, for the sake of its edition.
    fn set_index(&mut self, scope: &Scope, index: ScopeIndex) {
        if index.tools.is_empty() && self.pins.of(scope).next().is_none() {
            self.scopes.remove_mut(scope);
        } else {
            self.scopes.insert_mut(scope.clone(), index);
        }
    }
}

/// Shared, since copies of a snapshot can go separate ways.
fn new_edition() -> u64 {
    static EDITIONS: AtomicU64 = AtomicU64::new(1);
    EDITIONS.fetch_add(1, Ordering::Relaxed)
}
