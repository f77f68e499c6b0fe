//! The revision of a caller's list.
//!
//! It is a hash of the sum of the list's digests. A watcher keeps the sum, so a change costs it only
//! the tools that changed, whatever its allow and deny lists.

use std::{
    cmp::Ordering,
    collections::BTreeSet,
    iter::Sum,
    num::Wrapping,
    sync::{Arc, OnceLock},
};

use dashmap::DashMap;
use sha2::{Digest as _, Sha256};

use super::{Definition, Snapshot, replica_set::scopes_of};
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
    /// Sorted by name.
    terms: Vec<Term>,
    /// Without the tools that are only for apps, and with them.
    totals: [OnceLock<DigestSum>; 2],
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
                (None, None) => return Self { terms, totals: Default::default() },
            };
            let (old, new) = (earlier.next_if(|_| order.is_le()), now.next_if(|_| order.is_ge()));
            if old.map(|it| it.listing_digest()) != new.map(|it| it.listing_digest()) {
                terms.extend(old.map(|it| Term::new(it, DigestSum::of(it).negated())));
                terms.extend(new.map(|it| Term::new(it, DigestSum::of(it))));
            }
        }
    }

    /// It matches only the names that begin as one of the caller's globs does.
    fn sum_for(&self, caller: &Caller) -> DigestSum {
        let is_shown = |it: &&Term| caller.shows_apps || !it.is_app_only;
        let (mut prefixes, may_use_the_rest) = caller.named_prefixes();
        prefixes.sort_unstable();
        prefixes.dedup_by(|longer, shorter| longer.starts_with(*shorter));
        let named = prefixes.into_iter().flat_map(|prefix| {
            let start = self.terms.partition_point(|it| it.name.as_str() < prefix);
            self.terms[start..].iter().take_while(move |it| it.name.as_str().starts_with(prefix))
        });
        let exceptions = named
            .filter(is_shown)
            .filter(|it| caller.may_use(it.name.as_str()) != may_use_the_rest);
        let exceptions: DigestSum = exceptions.map(|it| it.sum).sum();
        if !may_use_the_rest {
            return exceptions;
        }
        let total = || self.terms.iter().filter(is_shown).map(|it| it.sum).sum();
        let total = *self.totals[usize::from(caller.shows_apps)].get_or_init(total);
        [total, exceptions.negated()].into_iter().sum()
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
            let changes = earlier.and_then(|it| now.changes.since(it.changes.end()));
            let names = changes.map(|all| {
                BTreeSet::from_iter(all.into_iter().filter(|it| it.0 == *scope).map(|it| it.1))
            });
            let [earlier, now] = [earlier, Some(now)].map(|snapshot| match (snapshot, &names) {
                (None, _) => Vec::new(),
                (Some(it), None) => it.listed_in(scope),
                (Some(it), Some(names)) => {
                    names.iter().filter_map(|name| it.listed_as(scope, name)).collect()
                }
            });
            Arc::new(Difference::between(&earlier, &now))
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

    /// Its first update reads all of a snapshot.
    pub(in crate::gateway) fn is_blank(&self) -> bool {
        self.snapshot.is_none()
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

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use http::HeaderMap;
    use proptest::{
        collection::{btree_set, vec},
        option,
        prelude::*,
    };

    use super::*;
    use crate::{
        gateway::{auth::Authority, config::Settings, seeded},
        proto::headers,
    };

    const GLOB: &str = "([ab*?]|\\[!a\\]){1,3}|run_code";

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn a_sum_is_that_of_the_tools_that_its_caller_may_use(
            names in btree_set("[ab]{1,3}|run_code", 0..12), allow in option::of(vec(GLOB, 0..3)),
            deny in vec(GLOB, 0..3), mode in "direct|code", shows_apps: bool,
        ) {
            let lists = allow.map(|it| (headers::ALLOW, it)).into_iter();
            let lists = lists.chain([(headers::DENY, deny), (headers::MODE, vec![mode])]);
            let map = HeaderMap::from_iter(lists.map(|(name, it)| (name.parse().unwrap(), it.join(",").parse().unwrap())));
            let authority = Authority::new(&Settings::default()).unwrap();
            let credential = authority.identify(&map).now_or_never().unwrap().unwrap();
            let mut caller = Caller::new(credential, &map).unwrap();
            caller.shows_apps = shows_apps;

            let terms = Vec::from_iter(names.iter().zip(0..).map(|(name, at)| Term {
                name: name.parse().unwrap(),
                is_app_only: at % 3 == 0,
                sum: DigestSum([Wrapping(1 << at); 2]),
            }));
            let usable = terms.iter().filter(|it| (shows_apps || !it.is_app_only) && caller.may_use(it.name.as_str()));
            let expected: DigestSum = usable.map(|it| it.sum).sum();
            prop_assert_eq!(Difference { terms, totals: Default::default() }.sum_for(&caller).0, expected.0);
        }
    }
}
