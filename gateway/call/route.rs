//! Chooses the replica for a call. No I/O: the load comes in as a function.

use sha2::{Digest as _, Sha256};

use super::arguments::RoutingArguments;
use crate::{
    gateway::{
        auth::Caller,
        catalog::{Replica, ReplicaSet, ResolvedTool, Route, StreamId},
    },
    proto::v1::Routing,
};

/// Comparing the load of a few replicas balances almost as well as comparing all.
const COMPARED: usize = 8;

pub(super) struct RouteQuery<'a> {
    pub caller: &'a Caller,
    pub arguments: &'a RoutingArguments,
    pub avoid: &'a [StreamId],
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
    let current = served.routes().iter().filter(|route| !route.superseded);
    let address = current
        .clone()
        .find_map(|route| query.arguments.get(route.terms.instance_argument.as_ref()?));
    let able = current.filter(|route| {
        !query.avoid.contains(&route.source.stream)
            && takes_suffix(route, query.arguments)
            && address.is_none_or(|address| is_addressed(route, address))
    });
    let priority = able.clone().map(|route| route.terms.priority).min()?;
    let best = able.filter(|route| route.terms.priority == priority);
    // Replicas should agree on their routing. If they do not, the oldest decides.
    let oldest = best.clone().min_by_key(|route| route.age())?;
    let routing = if address.is_some() { Routing::Single } else { oldest.terms.routing };
    let route = match (routing, best.clone().count()) {
        (Routing::Single, _) | (_, 1) => oldest,
        (Routing::ByChat, _) => best.max_by_key(|route| affinity(query.caller, route))?,
        (Routing::Unspecified, _) => {
            let sample = |is_here| {
                let side = best.clone().filter(move |route| route.is_here() == is_here);
                let count = side.clone().count();
                side.cycle().skip(query.turn % count.max(1)).take(count.min(COMPARED))
            };
            let compared = sample(true).chain(sample(false));
            let loads = compared.map(|route| (load(route), route));
            loads.min_by(|a, b| a.0.total_cmp(&b.0))?.1
        }
    };
    Some(Choice { route, binding: routing != Routing::Unspecified })
}

/// The routes that could stand in for `chosen`, which comes first, in the order of their affinity.
pub(super) fn ranked<'a>(
    found: &'a ResolvedTool,
    chosen: &'a Route,
    query: &RouteQuery<'_>,
) -> Vec<&'a Route> {
    let is_peer = |it: &&Route| {
        !it.superseded
            && it.terms.holds_subject_state
            && it.bundle != chosen.bundle
            && (it.terms.priority, &it.source.scope)
                == (chosen.terms.priority, &chosen.source.scope)
            && !query.avoid.contains(&it.source.stream)
            && takes_suffix(it, query.arguments)
    };
    let mut others = Vec::from_iter(found.routes().filter(is_peer));
    others.sort_by_cached_key(|it| std::cmp::Reverse(affinity(query.caller, it)));
    [vec![chosen], others].concat()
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
fn affinity(caller: &Caller, route: &Route) -> [u8; 32] {
    let mut hash = Sha256::new();
    let Replica { owner, instance } = &route.source.replica;
    let (workspace, chat) = match route.terms.holds_subject_state {
        true => ("", ""),
        false => (caller.workspace.as_str(), &*caller.chat),
    };
    for part in [workspace, caller.subject(), chat, owner, instance] {
        hash.update((part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    hash.finalize().into()
}
