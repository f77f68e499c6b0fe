//! Which bundles hold which names.

use std::{collections::HashMap, sync::Arc};

use super::{Bundle, BundleId, Definition, Objection, Offer, Replica, Route, Snapshot, Source};
use crate::proto::{Scope, ToolName};

#[derive(Debug)]
pub(super) struct Holdings {
    pub now: Snapshot,
    /// In how many single workspaces each name is held.
    workspaces: HashMap<ToolName, usize>,
}

impl Holdings {
    pub(super) fn new(pinned: Arc<[Arc<Definition>]>) -> Self {
        Self { now: Snapshot::new(pinned), workspaces: HashMap::new() }
    }

    /// What no takeover would mend.
    pub(super) fn lasting_clash(&self, scope: &Scope, offers: &[Offer]) -> Option<Objection> {
        self.now.pins.objection(scope, offers).or_else(|| self.scope_clash(scope, offers))
    }

    /// A name is offered to everyone or to single workspaces, never both.
    fn scope_clash(&self, scope: &Scope, offers: &[Offer]) -> Option<Objection> {
        let held_otherwise = |name: &ToolName| match scope {
            Scope::Everyone => self.workspaces.contains_key(name),
            Scope::Workspace(_) => self.now.served(&Scope::Everyone, name.as_str()).is_some(),
        };
        let tools =
            Offer::names_where(offers, |it| it.pinned.is_none() && held_otherwise(&it.name))?;
        Some(Objection::other_scope(scope, tools))
    }

    /// Why the names' holders leave no room for this bundle.
    pub(super) fn clash(&self, bundle: &Bundle) -> Option<Objection> {
        let scope = &bundle.source.scope;
        let reshaped = Offer::names_where(&bundle.offers, |ours| {
            let held = self.now.served(scope, ours.name.as_str());
            held.is_some_and(|held| held.definition.digest() != ours.digest())
        });
        reshaped
            .map(Objection::other_definition)
            .or_else(|| self.lasting_clash(scope, &bundle.offers))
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
    pub(super) fn hold(&mut self, offer: &Offer, route: Route, before: &Snapshot) -> Offer {
        let (ours, source) = (&offer.definition, route.source.clone());
        let (name, scope) = (ours.name.as_str(), &source.scope);
        let held = self.now.served(scope, name);
        let equal = held.or(before.served(scope, name)).map(|served| &served.definition);
        let definition = equal.filter(|it| it.digest() == ours.digest()).unwrap_or(ours).clone();
        let mut routes = held.map(|held| held.routes.clone()).unwrap_or_default();
        if routes.is_empty() && *scope != Scope::Everyone {
            *self.workspaces.entry(ours.name.clone()).or_default() += 1;
        }
        routes.push(route);
        prefer_newest_stream(&mut routes, &source.replica);
        self.now.set(scope, definition.clone(), routes);
        Offer { definition, terms: offer.terms.clone() }
    }

    pub(super) fn release(&mut self, scope: &Scope, name: &ToolName, bundle: BundleId) {
        let Some(held) = self.now.served(scope, name.as_str()).cloned() else { return };
        let (gone, mut routes): (Vec<_>, Vec<_>) =
            held.routes.iter().cloned().partition(|route| route.bundle == bundle);
        gone.iter().for_each(|route| prefer_newest_stream(&mut routes, &route.source.replica));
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
        let routes = before.served(&source.scope, name.as_str())?.routes.iter();
        routes
            .filter(|route| route.source.replica == source.replica)
            .map(|route| route.seniority)
            .min()
    }
}

/// A replica that has reconnected may not be listening on its old stream any more.
fn prefer_newest_stream(routes: &mut [Route], replica: &Replica) {
    let is_its = |route: &Route| route.source.replica == *replica;
    let newest =
        routes.iter().filter(|route| is_its(route)).map(|route| route.source.attached).max();
    for route in routes.iter_mut().filter(|route| is_its(route)) {
        route.superseded = Some(route.source.attached) != newest;
    }
}
