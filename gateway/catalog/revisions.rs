//! The revision of a caller's list.
//!
//! It is a hash of the sum of the list's digests. A watcher keeps the sum, so a change costs it only
//! the tools that changed, whatever its allow and deny lists.

use std::{
    cmp::Ordering,
    iter::Sum,
    num::Wrapping,
    sync::{Arc, OnceLock},
};

use dashmap::DashMap;
use sha2::{Digest as _, Sha256};

use super::{Definition, Snapshot, routes::scopes_of};
use crate::{
    gateway::auth::Caller,
    proto::{Scope, ToolName},
};

#[derive(Debug, Clone, Copy, Default)]
struct DigestSum([Wrapping<u128>; 2]);

impl DigestSum {
    fn of(definition: &Definition) -> Self {
        let (high, low) = definition.listing_digest().split_at(32);
        Self([high, low].map(|it| Wrapping(u128::from_str_radix(it, 16).expect("digests are hex"))))
    }

    fn negated(self) -> Self {
        Self(self.0.map(|it| -it))
    }
}

impl Sum for DigestSum {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |Self([a, b]), Self([c, d])| Self([a + c, b + d]))
    }
}

/// What one scope lists in one snapshot and not in another, and the reverse, negated.
struct Difference {
    terms: Vec<Term>,
    unrestricted: OnceLock<DigestSum>,
}

struct Term {
    name: ToolName,
    is_app_only: bool,
    sum: DigestSum,
}

impl Term {
    fn new(definition: &Definition, sum: DigestSum) -> Self {
        Self { name: definition.name.clone(), is_app_only: definition.metadata.is_app_only, sum }
    }
}

impl Difference {
    fn between(earlier: &[&Definition], now: &[&Definition]) -> Self {
        let (mut earlier, mut now) = (earlier.iter().peekable(), now.iter().peekable());
        let mut terms = Vec::new();
        loop {
            let order = match (earlier.peek(), now.peek()) {
                (Some(old), Some(new)) => old.name.cmp(&new.name),
                (Some(_), None) => Ordering::Less,
                (None, Some(_)) => Ordering::Greater,
                (None, None) => return Self { terms, unrestricted: OnceLock::new() },
            };
            let (old, new) = (earlier.next_if(|_| order.is_le()), now.next_if(|_| order.is_ge()));
            if old.map(|it| it.listing_digest()) != new.map(|it| it.listing_digest()) {
                terms.extend(old.map(|it| Term::new(it, DigestSum::of(it).negated())));
                terms.extend(new.map(|it| Term::new(it, DigestSum::of(it))));
            }
        }
    }

    fn sum_for(&self, caller: &Caller) -> DigestSum {
        let usable = self.terms.iter().filter(|it| {
            (caller.shows_apps || !it.is_app_only) && caller.may_use(it.name.as_str())
        });
        let sum = || usable.map(|it| it.sum).sum();
        if caller.is_unrestricted() { *self.unrestricted.get_or_init(sum) } else { sum() }
    }
}

/// A change wakes every watcher at once, and most need the same few differences.
#[derive(Default)]
pub(in crate::gateway) struct Differences(DashMap<[u64; 2], Arc<Difference>>);

impl Differences {
    /// Once the catalog has changed, few would be asked for again.
    pub(in crate::gateway) fn clear(&self) {
        self.0.clear();
    }

    fn get(
        &self,
        earlier: Option<&Snapshot>,
        now: &Snapshot,
        scope: &Scope,
    ) -> Option<Arc<Difference>> {
        let editions = [earlier.map_or(0, |it| it.edition(scope)), now.edition(scope)];
        let compute = || {
            let earlier = earlier.map(|it| it.listed_in(scope)).unwrap_or_default();
            Arc::new(Difference::between(&earlier, &now.listed_in(scope)))
        };
        (editions[0] != editions[1]).then(|| self.0.entry(editions).or_insert_with(compute).clone())
    }
}

/// One caller's list, as of some snapshot.
#[derive(Default)]
pub(in crate::gateway) struct Revision {
    snapshot: Option<Arc<Snapshot>>,
    sum: DigestSum,
}

/// What takes a [`Revision`] to a later snapshot.
pub(in crate::gateway) struct Update {
    snapshot: Arc<Snapshot>,
    differences: [Option<Arc<Difference>>; 2],
}

impl Update {
    /// How many names a restricted caller's lists must be matched against.
    pub(in crate::gateway) fn names(&self) -> usize {
        self.differences.iter().flatten().map(|it| it.terms.len()).sum()
    }
}

impl Revision {
    /// One that leaves out what `snapshot` lists. It costs nothing to begin, and is good only for
    /// telling whether the list has changed since.
    pub(in crate::gateway) fn relative_to(snapshot: Arc<Snapshot>) -> Self {
        Self { snapshot: Some(snapshot), sum: DigestSum::default() }
    }

    pub(in crate::gateway) fn update_to(
        &self,
        snapshot: Arc<Snapshot>,
        caller: &Caller,
        known: &Differences,
    ) -> Update {
        let differences = match caller.sees_search_tools() {
            true => [None, None],
            false => {
                scopes_of(caller).map(|it| known.get(self.snapshot.as_deref(), &snapshot, &it))
            }
        };
        Update { snapshot, differences }
    }

    /// Returns the new text.
    pub(in crate::gateway) fn apply(
        &mut self,
        Update { snapshot, differences }: Update,
        caller: &Caller,
    ) -> String {
        let built_in = match self.snapshot {
            Some(_) => Vec::new(),
            None if caller.sees_search_tools() => snapshot.list(caller).0,
            None => snapshot.built_in().filter(|it| caller.may_use(it.name.as_str())).collect(),
        };
        let changed = differences.iter().flatten().map(|it| it.sum_for(caller));
        self.sum = built_in.into_iter().map(DigestSum::of).chain(changed).chain([self.sum]).sum();
        self.snapshot = Some(snapshot);
        self.text()
    }

    /// As callers see it.
    pub(in crate::gateway) fn text(&self) -> String {
        hex::encode(&Sha256::digest(self.sum.0.map(|it| it.0.to_be_bytes()).as_flattened())[..16])
    }
}
