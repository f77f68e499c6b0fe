//! Which bundles hold which names.

use std::{collections::HashMap, sync::Arc};

use super::{
    Bundle, BundleId, Definition, NodeIndex, Offer, RegistrationError, Route, Snapshot, Source,
    folders::{self, FolderConflict, FolderCounts},
};
use crate::proto::{Scope, ToolName};

#[derive(Debug)]
pub(super) struct NameOwners {
    pub now: Snapshot,
    pub folders: FolderCounts,
    /// In how many single workspaces each name is held.
    workspaces: HashMap<ToolName, usize>,
}

impl NameOwners {
    pub(super) fn new(pinned: Arc<[Arc<Definition>]>) -> Self {
        Self {
            now: Snapshot::new(pinned),
            folders: FolderCounts::default(),
            workspaces: HashMap::new(),
        }
    }

    /// What no takeover would mend, besides a rival folder.
    pub(super) fn permanent_conflict(
        &self,
        source: &Source,
        offers: &[Offer],
    ) -> Option<RegistrationError> {
        folders::unnamed(&self.now, source, offers)
            .or_else(|| self.name_conflict(&source.scope, offers))
    }

    pub(super) fn folder_conflict<'a>(
        &'a self,
        source: &'a Source,
        offers: &'a [Offer],
    ) -> Option<FolderConflict<'a>> {
        folders::folder_conflict(&self.now, &self.folders, source, offers)
    }

    fn name_conflict(&self, scope: &Scope, offers: &[Offer]) -> Option<RegistrationError> {
        self.now.pins.rejection(scope, offers).or_else(|| self.scope_conflict(scope, offers))
    }

    /// A name is offered to everyone or to single workspaces, never both.
    fn scope_conflict(&self, scope: &Scope, offers: &[Offer]) -> Option<RegistrationError> {
        let held_otherwise = |name: &ToolName| match scope {
            Scope::Everyone => self.workspaces.contains_key(name),
            Scope::Workspace(_) => self.now.served(&Scope::Everyone, name.as_str()).is_some(),
        };
        let tools =
            Offer::names_where(offers, |it| it.pinned.is_none() && held_otherwise(&it.name))?;
        Some(RegistrationError::other_scope(scope, tools))
    }

    /// Why the names' holders leave no room for this bundle.
    pub(super) fn conflict(&self, bundle: &Bundle) -> Option<RegistrationError> {
        let scope = &bundle.source.scope;
        let reshaped = Offer::names_where(&bundle.offers, |ours| {
            let held = self.now.served(scope, ours.name.as_str());
            held.is_some_and(|held| held.definition.digest() != ours.digest())
        });
        self.folder_conflict(&bundle.source, &bundle.offers)
            .map(|it| it.rejection)
            .or_else(|| folders::unnamed(&self.now, &bundle.source, &bundle.offers))
            .or_else(|| reshaped.map(RegistrationError::other_definition))
            .or_else(|| self.name_conflict(scope, &bundle.offers))
    }

    /// Whether each of its contested names is served or pinned, with its very definition.
    pub(super) fn serves_all_of(&self, bundle: &Bundle) -> bool {
        bundle.contested().all(|Offer { definition, .. }| {
            let listed = self.now.definition(&bundle.source.scope, definition.name.as_str());
            listed.is_some_and(|it| it.digest() == definition.digest())
        })
    }

    /// Adds a route, and returns the offer as it is listed. `before` is the state that callers last
    /// saw: an equal definition keeps the spelling that it had there.
    pub(super) fn hold(&mut self, offer: &Offer, mut route: Route, before: &Snapshot) -> Offer {
        let (ours, source) = (&offer.definition, route.source.clone());
        let (name, scope) = (ours.name.as_str(), &source.scope);
        let held = self.now.served(scope, name);
        let equal = held.or(before.served(scope, name)).map(|served| &served.definition);
        let definition =
            equal.filter(|it| it.listing_digest() == ours.listing_digest()).unwrap_or(ours).clone();
        route.definition = definition.clone();
        let listed = held.map_or(&definition, |it| &it.definition).clone();
        let mut routes = held.map(|held| held.by_replica.clone()).unwrap_or_default();
        if routes.is_empty() && *scope != Scope::Everyone {
            *self.workspaces.entry(ours.name.clone()).or_default() += 1;
        }
        self.folders.add(&ours.name, &route);
        routes.insert_mut(route.key(), route);
        self.now.set(scope, listed, routes);
        Offer { definition, terms: offer.terms.clone() }
    }

    pub(super) fn release(&mut self, bundle: &Bundle, name: &ToolName) {
        let scope = &bundle.source.scope;
        let Some(held) = self.now.served(scope, name.as_str()).cloned() else { return };
        let key = (bundle.source.replica.clone(), bundle.id);
        if let Some(route) = held.by_replica.get(&key) {
            self.folders.remove(name, route);
        }
        let routes = held.by_replica.remove(&key);
        if routes.is_empty() && *scope != Scope::Everyone {
            match self.workspaces.get_mut(name) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(self.workspaces.remove(name)),
            }
        }
        self.now.set(scope, held.definition.clone(), routes);
    }

    /// How old a replica's offer of this name was in `before`, if it had one.
    pub(super) fn seniority(before: &Snapshot, source: &Source, name: &ToolName) -> Option<u64> {
        let served = before.served(&source.scope, name.as_str())?;
        let from_its_first =
            served.by_replica.range((source.replica.clone(), BundleId(NodeIndex::HERE, 0))..);
        let its = from_its_first.take_while(|((replica, _), _)| *replica == source.replica);
        its.map(|(_, route)| route.seniority).min()
    }

    /// Whether, with this bundle gone, all that it kept out is still kept out by others.
    pub(super) fn frees_nothing(&self, gone: &Bundle) -> bool {
        let is_held =
            |name: &ToolName| self.now.served(&gone.source.scope, name.as_str()).is_some();
        gone.names().all(is_held) && gone.offers.iter().all(|it| it.terms.folder.is_none())
    }
}
