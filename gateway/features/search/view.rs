//! The part of the index that one kind of caller can call. Ranking reads nothing else, so no other
//! tool has a bearing on it.

use std::time::Instant;

use super::{
    index::{Entry, Index},
    vector::Slot,
};
use crate::gateway::{
    auth::{Caller, Policy},
    catalog::scopes_of,
    config::{Action, Glob, Model, first_match},
};

/// What decides whether a caller can call a tool that is served.
#[derive(Clone)]
pub(super) struct Filter {
    caller: Caller,
    model: Model,
    /// Those of the rules that deny whatever the arguments.
    forbidden: Vec<Glob>,
}

impl Filter {
    pub(super) fn new(caller: &Caller, policy: &Policy) -> Self {
        let rules = policy.rules.rules.iter().map(|it| &it.settings);
        let denying = rules.filter(|it| it.action == Action::Deny && it.when.is_none());
        Self {
            caller: caller.in_direct_mode(),
            model: policy.models.get(caller.model()).cloned().unwrap_or_default(),
            forbidden: denying.flat_map(|it| it.tools.clone()).collect(),
        }
    }

    /// Equal for filters that admit the same tools.
    pub(super) fn key(&self) -> String {
        let Self { caller, model, forbidden } = self;
        serde_json::json!([caller.workspace.as_str(), caller.lists(), model.input, forbidden])
            .to_string()
    }
}

#[derive(Default)]
pub(super) struct View {
    version: u64,
    /// By slot: one more than the entry's length, or 0 if it is out of view.
    lengths: Vec<u16>,
    pub count: usize,
    total_length: u64,
}

impl View {
    /// Returns false if it had to stop at `until`.
    pub(super) fn catch_up(&mut self, index: &Index, filter: &Filter, until: Instant) -> bool {
        let scopes = scopes_of(&filter.caller);
        let admits = |entry: &&Entry| {
            entry.scopes.iter().any(|it| scopes.contains(it))
                && entry.model_inputs.iter().all(|it| filter.model.input.contains(it))
                && filter.caller.may_use(entry.name.as_str())
                && first_match(&filter.forbidden, entry.name.as_str()).is_none()
        };
        self.lengths.resize(index.slots(), 0);
        for (done, (version, slot)) in index.changed_after(self.version).enumerate() {
            if done % 64 == 63 && Instant::now() > until {
                return false;
            }
            let length =
                index.entry(slot).filter(admits).map_or(0, |it| it.length.saturating_add(1));
            let earlier = std::mem::replace(&mut self.lengths[slot as usize], length);
            self.count = self.count + usize::from(length > 0) - usize::from(earlier > 0);
            self.total_length = self.total_length + u64::from(length) - u64::from(earlier);
            self.version = version;
        }
        true
    }

    pub(super) fn has(&self, slot: Slot) -> bool {
        self.lengths[slot as usize] > 0
    }

    pub(super) fn slots(&self) -> impl Iterator<Item = Slot> {
        (0..self.lengths.len() as Slot).filter(|&it| self.has(it))
    }

    /// To the mean.
    pub(super) fn relative_length(&self, slot: Slot) -> f32 {
        f32::from(self.lengths[slot as usize]) * self.count as f32 / self.total_length as f32
    }
}
