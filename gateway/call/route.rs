//! Chooses the replica for a call. No I/O: the load comes in as a function.

use std::{cell::OnceCell, collections::BTreeSet};

use super::arguments::RoutingArguments;
use crate::{
    gateway::{
        auth::Caller,
        catalog::{Candidates, Replica, ReplicaSet, ResolvedTool, Route, StreamId, stable_digest},
    },
    proto::v1::Routing,
};

/// Comparing the load of a few replicas balances almost as well as comparing all.
const COMPARED: usize = 8;

/// Each try may be a hop, and each choice goes through all replicas. So one call must not try them all.
const MAX_FULL_TRIED: usize = 8;

pub(super) struct RouteQuery<'a> {
    pub caller: &'a Caller,
    pub arguments: &'a RoutingArguments,
    pub avoid: &'a BTreeSet<StreamId>,
    /// Differs from call to call, so that equally loaded replicas take turns.
    pub turn: usize,
}

pub(super) struct Choice<'a> {
    pub route: &'a Route,
    /// No other replica may take the call merely because this one is full.
    pub binding: bool,
}

pub(super) fn choose<'a>(
    found: &'a ResolvedTool,
    query: &RouteQuery<'_>,
    load: impl Fn(&Route) -> f64,
) -> Option<Choice<'a>> {
    found.tiers.iter().flatten().find_map(|served| choose_among(served, query, &load))
}

fn choose_among<'a>(
    served: &'a ReplicaSet,
    query: &RouteQuery<'_>,
    load: impl Fn(&Route) -> f64,
) -> Option<Choice<'a>> {
    let (routes, mut address, own) = (served.routes(), None, OnceCell::new());
    let candidates =
        served.usual_candidates().filter(|_| query.avoid.is_empty()).or_else(|| {
            let mut current = routes.iter().filter(|route| !route.superseded);
            address =
                current.find_map(|it| query.arguments.get(it.terms.instance_argument.as_ref()?));
            let is_able = |route: &Route| {
                query.allows(route) && address.is_none_or(|address| is_addressed(route, address))
            };
            own.get_or_init(|| Candidates::among(routes, is_able)).as_ref()
        })?;
    // Replicas should agree on their routing. If they do not, the oldest decides.
    let oldest = &routes[candidates.oldest];
    let routing = if address.is_some() { Routing::Single } else { oldest.terms.routing };
    let route = match (routing, candidates.count()) {
        (Routing::Single, _) | (_, 1) => oldest,
        (Routing::ByChat, _) => {
            let Caller { workspace, chat, .. } = query.caller;
            let key = || stable_digest([workspace.as_str(), query.caller.subject(), chat]);
            &routes[candidates.highest(key, |at| affinity(query.caller, &routes[at]))]
        }
        (Routing::Unspecified, _) => {
            let sample = [&candidates.here, &candidates.elsewhere].into_iter().flat_map(|side| {
                (0..side.len().min(COMPARED))
                    .map(|it| &routes[side[(query.turn + it) % side.len()]])
            });
            least_loaded(sample, load)?
        }
    };
    Some(Choice { route, binding: routing != Routing::Unspecified })
}

/// The replicas whose queues one call has found full.
#[derive(Default)]
pub(super) struct FullReplicas<'a>(Vec<&'a Route>);

impl<'a> FullReplicas<'a> {
    /// Adds `full` to `avoid`, and once several of its scope and priority were full, all of those.
    pub(super) fn add(
        &mut self,
        full: &'a Route,
        found: &ResolvedTool,
        avoid: &mut BTreeSet<StreamId>,
    ) {
        self.0.push(full);
        avoid.insert(full.source.stream);
        if self.0.iter().filter(|it| have_same_rank(it, full)).count() >= MAX_FULL_TRIED {
            avoid.extend(
                found.routes().filter(|it| have_same_rank(it, full)).map(|it| it.source.stream),
            );
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

fn have_same_rank(a: &Route, b: &Route) -> bool {
    (a.terms.priority, &a.source.scope) == (b.terms.priority, &b.source.scope)
}

fn least_loaded<'a>(
    routes: impl Iterator<Item = &'a Route>,
    load: impl Fn(&Route) -> f64,
) -> Option<&'a Route> {
    let mut least = None;
    for (load, route) in routes.map(|it| (load(it), it)) {
        if load == 0.0 {
            return Some(route);
        } else if least.is_none_or(|(least, _)| load < least) {
            least = Some((load, route));
        }
    }
    least.map(|it| it.1)
}

/// The routes that could have a subject's state: the chosen one, and those that could stand in for it.
pub(super) struct Holders<'a, 'q> {
    pub found: &'a ResolvedTool,
    pub chosen: &'a Route,
    pub query: &'q RouteQuery<'q>,
}

impl<'a> Holders<'a, '_> {
    pub(super) fn contains(&self, route: &Route) -> bool {
        route.bundle == self.chosen.bundle || self.is_stand_in(route)
    }

    pub(super) fn are_several(&self) -> bool {
        self.found.routes().any(|it| self.is_stand_in(it))
    }

    /// In the order that every node agrees on: the chosen one, and then by affinity.
    pub(super) fn ranked(&self) -> Vec<&'a Route> {
        let mut others = Vec::from_iter(self.found.routes().filter(|it| self.is_stand_in(it)));
        others.sort_by_cached_key(|it| std::cmp::Reverse(affinity(self.query.caller, it)));
        [vec![self.chosen], others].concat()
    }

    fn is_stand_in(&self, it: &Route) -> bool {
        let chosen = self.chosen;
        !it.superseded
            && it.terms.holds_subject_state
            && it.bundle != chosen.bundle
            && have_same_rank(it, chosen)
            && self.query.allows(it)
    }
}

impl RouteQuery<'_> {
    fn allows(&self, route: &Route) -> bool {
        !self.avoid.contains(&route.source.stream) && takes_suffix(route, self.arguments)
    }
}

fn takes_suffix(route: &Route, arguments: &RoutingArguments) -> bool {
    let Some(only) = &route.terms.only_for else { return true };
    let value = arguments.get(&only.argument).map(str::to_lowercase);
    value.is_some_and(|value| only.suffixes.iter().any(|suffix| value.ends_with(suffix)))
}

fn is_addressed(route: &Route, address: &str) -> bool {
    address.strip_prefix(&*route.source.replica.instance).is_some_and(|rest| rest.starts_with('/'))
}

/// Rendezvous hashing: a replica that leaves moves only its own chats, and any node that knows the
/// same replicas picks the same one. The tool's name is left out, so a chat's tools stay together.
fn affinity(caller: &Caller, route: &Route) -> u64 {
    let Replica { owner, instance } = &route.source.replica;
    let (workspace, chat) = match route.terms.holds_subject_state {
        true => ("", ""),
        false => (caller.workspace.as_str(), &*caller.chat),
    };
    stable_digest([workspace, caller.subject(), chat, owner, instance])
}
