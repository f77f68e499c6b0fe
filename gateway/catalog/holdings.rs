//! Which bundles hold which names.

use std::{collections::HashMap, sync::Arc};

use super::{BundleId, Definition, Objection, Offer, Replica, Route, Snapshot};
use crate::proto::{Scope, ToolName, codes};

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

    /// A name is offered to everyone or to single workspaces, never both.
    pub(super) fn scope_clash(&self, scope: &Scope, offers: &[Offer]) -> Option<Objection> {
        let held_otherwise = |name: &ToolName| match scope {
            Scope::Everyone => self.workspaces.contains_key(name),
            Scope::Workspace(_) => self.now.served(&Scope::Everyone, name.as_str()).is_some(),
        };
        let tools = names_where(offers, |it| it.pinned.is_none() && held_otherwise(&it.name))?;
        let (theirs, ours) = match scope {
            Scope::Everyone => ("a single workspace", "everyone"),
            Scope::Workspace(_) => ("everyone", "a single workspace"),
        };
        Some(Objection::about(codes::NOT_PERMITTED, tools, |tools| {
            format!(
                "Another provider offers these names to {theirs}, so they cannot also be offered \
                 to {ours}: {tools}. Rename them, or change one side's --workspace."
            )
        }))
    }

    pub(super) fn definition_clash(&self, scope: &Scope, offers: &[Offer]) -> Option<Objection> {
        let tools = names_where(offers, |ours| {
            let held = self.now.served(scope, ours.name.as_str());
            held.is_some_and(|held| held.definition.digest() != ours.digest())
        })?;
        Some(Objection::about(codes::SCHEMA_CONFLICT, tools, |tools| {
            format!(
                "A different definition holds these names: {tools}. This bundle takes over when \
                 the last provider of that definition leaves."
            )
        }))
    }

    /// Adds a route. `before` is the state that callers last saw: an equal definition keeps the
    /// spelling that it had there.
    pub(super) fn hold(&mut self, scope: &Scope, offer: &Offer, route: Route, before: &Snapshot) {
        let ours = &offer.definition;
        let name = ours.name.as_str();
        let held = self.now.served(scope, name);
        let equal = held.or(before.served(scope, name)).map(|served| &served.definition);
        let definition = equal.filter(|it| it.digest() == ours.digest()).unwrap_or(ours).clone();
        let mut routes = held.map(|held| held.routes.clone()).unwrap_or_default();
        if routes.is_empty() && *scope != Scope::Everyone {
            *self.workspaces.entry(ours.name.clone()).or_default() += 1;
        }
        let replica = route.replica.clone();
        routes.push(route);
        prefer_newest_stream(&mut routes, &replica);
        self.now.set(scope, definition, routes);
    }

    pub(super) fn release(&mut self, scope: &Scope, name: &ToolName, bundle: BundleId) {
        let Some(held) = self.now.served(scope, name.as_str()).cloned() else { return };
        let (gone, mut routes): (Vec<_>, Vec<_>) =
            held.routes.iter().cloned().partition(|route| route.bundle == bundle);
        gone.iter().for_each(|route| prefer_newest_stream(&mut routes, &route.replica));
        if routes.is_empty() && *scope != Scope::Everyone {
            match self.workspaces.get_mut(name) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(self.workspaces.remove(name)),
            }
        }
        self.now.set(scope, held.definition.clone(), routes);
    }

    /// How old a replica's offer of this name was in `before`, if it had one.
    pub(super) fn seniority(
        before: &Snapshot,
        scope: &Scope,
        name: &ToolName,
        replica: &Replica,
    ) -> Option<u64> {
        let routes = before.served(scope, name.as_str())?.routes.iter();
        routes.filter(|route| route.replica == *replica).map(|route| route.seniority).min()
    }
}

/// A replica that has reconnected may not be listening on its old stream any more.
fn prefer_newest_stream(routes: &mut [Route], replica: &Replica) {
    let is_its = |route: &Route| route.replica == *replica;
    let newest = routes.iter().filter(|route| is_its(route)).map(|route| route.stream).max();
    for route in routes.iter_mut().filter(|route| is_its(route)) {
        route.superseded = Some(route.stream) != newest;
    }
}

fn names_where(offers: &[Offer], test: impl Fn(&Definition) -> bool) -> Option<Vec<String>> {
    let matching = offers.iter().map(|offer| &offer.definition).filter(|it| test(it));
    let names: Vec<String> = matching.map(|it| it.name.to_string()).collect();
    (!names.is_empty()).then_some(names)
}
