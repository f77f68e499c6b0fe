//! Remembers when each bundle was active or waited, and when each pin stood.
//!
//! It has other nodes' active bundles too, since a node that dies takes its own memory along.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::info::ProviderInfo;
use crate::{
    gateway::catalog::{Bundle, BundleId, NodeIndex, Snapshot, StreamId},
    proto::{
        Scope, ToolName,
        v1::{BundleState, RegisteredBundle},
    },
};

/// Of the periods that have ended. Beyond either, the oldest are forgotten.
const MAX_PERIODS: usize = 10_000;
const MAX_NAMES: usize = 200_000;

/// In the order in which they outrank each other, where several hold of one tool.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::gateway) enum Standing {
    Served,
    /// Listed, whether or not anybody serves it.
    #[default]
    Pinned,
    Standby,
    Pending,
    Rejected,
}

/// Times are microseconds since 1970.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub(in crate::gateway) struct Period {
    pub standing: Standing,
    /// The id of the provider's node, and the bundle's number there.
    pub node: String,
    pub number: u64,
    pub workspace: String,
    pub provider: String,
    pub instance: String,
    pub bundle: String,
    pub tools: Vec<String>,
    pub from: u64,
    pub to: Option<u64>,
    /// Why it waits.
    pub reason: String,
    /// Why it ended.
    pub cause: String,
    /// It ended with its provider's stream or node, and not in good order.
    pub was_lost: bool,
}

/// Why the bundles that leave in a change do so.
#[derive(Clone, Copy)]
pub(super) struct Cause<'a> {
    pub text: &'a str,
    pub is_loss: bool,
}

impl<'a> Cause<'a> {
    pub(super) fn orderly(text: &'a str) -> Self {
        Self { text, is_loss: false }
    }

    pub(super) fn loss(text: &'a str) -> Self {
        Self { text, is_loss: true }
    }
}

/// The names are kept beside the period, shared with the catalog.
#[derive(Clone)]
pub(in crate::gateway) struct KeptPeriod {
    pub period: Period,
    pub tools: Arc<[ToolName]>,
}

#[derive(Default)]
pub(in crate::gateway) struct Availability {
    started: u64,
    /// The end of the latest period that is kept no more.
    pub forgotten_until: u64,
    pub node_ids: HashMap<NodeIndex, String>,
    active: HashMap<BundleId, Arc<KeptPeriod>>,
    /// They have left, but calls wait for a successor, so that callers meet no gap.
    handing_over: Vec<(BundleId, Arc<KeptPeriod>)>,
    waiting: HashMap<StreamId, Vec<Arc<KeptPeriod>>>,
    pins: HashMap<(Scope, ToolName), Arc<KeptPeriod>>,
    ended: VecDeque<Arc<KeptPeriod>>,
    names: usize,
}

impl Availability {
    pub(super) fn new(node_id: &str, now: u64) -> Self {
        let node_ids = [(NodeIndex::HERE, node_id.into())].into();
        Self { started: now, node_ids, ..Self::default() }
    }

    pub fn all(&self) -> Vec<Arc<KeptPeriod>> {
        let open = self.active.values().chain(self.waiting.values().flatten());
        let open = open.chain(self.handing_over.iter().map(|it| &it.1));
        open.chain(self.pins.values()).chain(&self.ended).cloned().collect()
    }

    fn period_at(&self, node: NodeIndex, from: u64) -> Period {
        Period {
            node: self.node_ids.get(&node).cloned().unwrap_or_default(),
            from,
            ..Period::default()
        }
    }

    pub(super) fn note_active(&mut self, bundle: &Bundle, now: u64) {
        let period = Period {
            standing: Standing::Served,
            number: bundle.id.1,
            workspace: bundle.source.scope.to_string(),
            provider: bundle.source.provider.to_string(),
            instance: bundle.source.replica.instance.to_string(),
            bundle: bundle.name.clone(),
            ..self.period_at(bundle.id.0, now)
        };
        let tools = bundle.names().cloned().collect();
        self.active.insert(bundle.id, Arc::new(KeptPeriod { period, tools }));
    }

    pub(super) fn note_departure(&mut self, bundle: BundleId, cause: Cause<'_>) {
        if let Some(mut entry) = self.active.remove(&bundle) {
            let period = &mut Arc::make_mut(&mut entry).period;
            (period.cause, period.was_lost) = (cause.text.into(), cause.is_loss);
            self.handing_over.push((bundle, entry));
        }
    }

    pub(super) fn end_departed(&mut self, is_handing_over: impl Fn(BundleId) -> bool, now: u64) {
        for (_, entry) in
            Vec::from_iter(self.handing_over.extract_if(.., |it| !is_handing_over(it.0)))
        {
            let cause = entry.period.cause.clone();
            self.end(entry, &cause, now);
        }
    }

    /// `bundles` are all of that stream's that are not active.
    pub(super) fn note_waiting(
        &mut self,
        (stream, info): (StreamId, &ProviderInfo),
        bundles: Vec<RegisteredBundle>,
        cause: &str,
        now: u64,
    ) {
        let mut earlier = self.waiting.remove(&stream).unwrap_or_default();
        for RegisteredBundle { status, tools, .. } in bundles {
            let status = status.unwrap_or_default();
            let standing = match status.state() {
                BundleState::Standby => Standing::Standby,
                BundleState::Rejected => Standing::Rejected,
                _ => Standing::Pending,
            };
            let tools = Arc::from_iter(tools.iter().flat_map(|it| it.parse()));
            let is_same = |it: &Arc<KeptPeriod>| {
                (it.period.standing, &it.period.bundle, &it.tools)
                    == (standing, &status.bundle, &tools)
            };
            let entry = earlier.iter().position(is_same).map(|at| earlier.swap_remove(at));
            let entry = entry.unwrap_or_else(|| {
                let period = Period {
                    standing,
                    workspace: info.scope.to_string(),
                    provider: info.provider.clone(),
                    instance: info.replica.instance.to_string(),
                    bundle: status.bundle,
                    reason: status.reason.map(|it| it.to_string()).unwrap_or_default(),
                    ..self.period_at(NodeIndex::HERE, now)
                };
                Arc::new(KeptPeriod { period, tools })
            });
            self.waiting.entry(stream).or_default().push(entry);
        }
        earlier.into_iter().for_each(|it| self.end(it, cause, now));
    }

    pub(super) fn note_pins(&mut self, snapshot: &Snapshot, now: u64) {
        // The first have stood from the start.
        let now = if self.pins.is_empty() { self.started } else { now };
        let pinned = snapshot
            .backends()
            .map(|(scope, name, _)| (scope.cloned().unwrap_or(Scope::Everyone), name.clone()));
        let pinned = HashSet::<_>::from_iter(pinned);
        for (_, entry) in Vec::from_iter(self.pins.extract_if(|key, _| !pinned.contains(key))) {
            self.end(entry, "", now);
        }
        for (scope, name) in pinned {
            let period =
                Period { workspace: scope.to_string(), ..self.period_at(NodeIndex::HERE, now) };
            let tools = [name.clone()].into();
            self.pins.entry((scope, name)).or_insert(Arc::new(KeptPeriod { period, tools }));
        }
    }

    fn end(&mut self, mut entry: Arc<KeptPeriod>, cause: &str, now: u64) {
        let period = &mut Arc::make_mut(&mut entry).period;
        (period.to, period.cause) = (Some(now), cause.into());
        self.names += entry.tools.len();
        self.ended.push_back(entry);
        while self.names > MAX_NAMES || self.ended.len() > MAX_PERIODS {
            let Some(oldest) = self.ended.pop_front() else { break };
            self.names -= oldest.tools.len();
            self.forgotten_until = oldest.period.to.unwrap_or(now);
        }
    }
}
