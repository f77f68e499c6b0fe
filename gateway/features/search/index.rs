//! An inverted index of the tools that are served. A change costs only the terms of its own tools.
//!
//! It does no I/O, and keeps no definition alive.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use indexmap::IndexMap;

use super::{
    document::{Weight, text_to_embed, weighted_terms},
    vector::{Slot, Vector, Vectors},
    words::Term,
};
use crate::{
    gateway::catalog::{Definition, Position, Snapshot},
    proto::{Scope, ToolName},
};

/// For tools that have left, since most come back.
const MAX_SPARE_VECTORS: usize = 20_000;

/// One definition, however many workspaces it is served in.
pub(super) struct Entry {
    pub name: ToolName,
    digest: String,
    pub scopes: Vec<Scope>,
    pub model_inputs: Vec<String>,
    /// The sum of its terms' weights.
    pub length: u16,
    /// Sorted, each with its place among that term's postings.
    terms: Box<[(Term, u32)]>,
}

#[derive(Clone, Copy)]
pub(super) struct Posting {
    pub slot: Slot,
    pub weight: Weight,
}

#[derive(Default)]
pub(super) struct Index {
    /// Each with the version of its last change.
    entries: Vec<(Option<Entry>, u64)>,
    free: Vec<Slot>,
    by_digest: HashMap<String, Slot>,
    by_name: HashMap<(Scope, ToolName), Slot>,
    postings: HashMap<Term, Vec<Posting>>,
    by_version: BTreeMap<u64, Slot>,
    seen: Position,
    pub wants_vectors: bool,
    pub vectors: Vectors,
    /// The texts of the entries that have no vector yet.
    unembedded: BTreeMap<Slot, String>,
    /// By digest, the oldest first.
    spare_vectors: IndexMap<String, Vector>,
}

impl Index {
    pub(super) fn slots(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn entry(&self, slot: Slot) -> Option<&Entry> {
        self.entries[slot as usize].0.as_ref()
    }

    pub(super) fn postings(&self, term: Term) -> &[Posting] {
        self.postings.get(&term).map_or(&[], Vec::as_slice)
    }

    /// In the order of their versions.
    pub(super) fn changed_after(&self, version: u64) -> impl Iterator<Item = (u64, Slot)> {
        self.by_version.range(version + 1..).map(|(&version, &slot)| (version, slot))
    }

    pub(super) fn catch_up(&mut self, snapshot: &Snapshot) {
        let names = match snapshot.changes.since(self.seen) {
            Some(changed) => BTreeSet::from_iter(changed),
            None => self.by_name.keys().cloned().chain(snapshot.served_names()).collect(),
        };
        for (scope, name) in names {
            let definition = snapshot.served_definition(&scope, name.as_str());
            self.set((scope, name), definition.filter(|it| !it.metadata.is_app_only));
        }
        self.seen = snapshot.changes.end();
    }

    fn set(&mut self, place: (Scope, ToolName), definition: Option<&Definition>) {
        let earlier = self.by_name.remove(&place);
        let slot = definition
            .map(|it| self.by_digest.get(it.digest()).copied().unwrap_or_else(|| self.add(it)));
        if slot != earlier {
            slot.inspect(|&it| self.edit(it, |scopes| scopes.push(place.0.clone())));
            earlier.inspect(|&it| self.edit(it, |scopes| scopes.retain(|it| *it != place.0)));
        }
        self.by_name.extend(slot.map(|it| (place, it)));
    }

    fn edit(&mut self, slot: Slot, change: impl FnOnce(&mut Vec<Scope>)) {
        let next = self.by_version.last_key_value().map_or(1, |it| it.0 + 1);
        let (entry, version) = &mut self.entries[slot as usize];
        self.by_version.remove(&std::mem::replace(version, next));
        self.by_version.insert(next, slot);
        if let Some(entry) = entry {
            change(&mut entry.scopes);
        }
        if let Some(gone) = entry.take_if(|it| it.scopes.is_empty()) {
            self.remove(slot, gone);
        }
    }

    fn add(&mut self, definition: &Definition) -> Slot {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.entries.push((None, 0));
            (self.entries.len() - 1) as Slot
        });
        let weights = weighted_terms(&definition.tool);
        let terms = weights.iter().map(|(&term, &weight)| {
            let postings = self.postings.entry(term).or_default();
            postings.push(Posting { slot, weight });
            (term, (postings.len() - 1) as u32)
        });
        let entry = Entry {
            name: definition.name.clone(),
            digest: definition.digest().into(),
            scopes: Vec::new(),
            model_inputs: definition.tool.required_model_inputs.clone(),
            length: weights.values().fold(0, |sum, &it| sum.saturating_add(it.sum)),
            terms: terms.collect(),
        };
        if let Some(vector) = self.spare_vectors.swap_remove(definition.digest()) {
            self.vectors.set(slot, &vector);
        } else if self.wants_vectors {
            self.unembedded.insert(slot, text_to_embed(&definition.tool));
        }
        self.by_digest.insert(entry.digest.clone(), slot);
        self.entries[slot as usize].0 = Some(entry);
        slot
    }

    fn remove(&mut self, slot: Slot, entry: Entry) {
        for &(term, at) in &entry.terms {
            let Some(postings) = self.postings.get_mut(&term) else { continue };
            postings.swap_remove(at as usize);
            let moved = postings.get(at as usize).map(|it| it.slot as usize);
            if let Some(Entry { terms, .. }) = moved.and_then(|it| self.entries[it].0.as_mut())
                && let Ok(own) = terms.binary_search_by_key(&term, |it| it.0)
            {
                terms[own].1 = at;
            }
            if postings.is_empty() {
                self.postings.remove(&term);
            }
        }
        self.by_digest.remove(&entry.digest);
        self.unembedded.remove(&slot);
        self.free.push(slot);
        let vector = self.vectors.take(slot);
        self.set_vector(entry.digest, vector);
    }

    /// The digest and the text of each entry that has no vector.
    pub(super) fn unembedded(&self) -> impl Iterator<Item = (Slot, &str, &str)> {
        let all = self.unembedded.iter();
        all.filter_map(|(&slot, text)| Some((slot, &*self.entry(slot)?.digest, &**text)))
    }

    pub(super) fn set_vector(&mut self, digest: String, vector: Option<Vector>) {
        let Some(&slot) = self.by_digest.get(&digest) else {
            if self.spare_vectors.len() >= MAX_SPARE_VECTORS {
                self.spare_vectors.drain(..MAX_SPARE_VECTORS / 4);
            }
            self.spare_vectors.extend(vector.map(|it| (digest, it)));
            return;
        };
        self.unembedded.remove(&slot);
        vector.inspect(|it| self.vectors.set(slot, it));
    }
}
