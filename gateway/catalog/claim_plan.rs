//! What this node writes to etcd next. It looks only at what is unsettled, not at all its bundles.

use std::{collections::HashSet, sync::Arc};

use super::{Bundle, BundleId, Catalog, Claim, EtcdState, sharing::Sharing};
use crate::proto::v1::BundleState;

/// The next write to etcd. It is sound only if nobody has written a claim that we have not seen.
#[derive(Debug, Default)]
pub(in crate::gateway) struct Plan {
    pub claim: Vec<Arc<Claim>>,
    pub release: Vec<String>,
}

impl Catalog {
    /// At most `most` writes: the incumbents' claims, then new ones, then releases.
    pub fn plan(&mut self, most: usize) -> Plan {
        let Some(Sharing { claims, review, etcd, fallback, is_withdrawn, .. }) = &mut self.sharing
        else {
            return Plan::default();
        };
        fallback.sweep(self.clock);
        let ours = |id: &BundleId| self.bundles.get(id).filter(|_| !*is_withdrawn);
        let is_active = |it: &Bundle| it.state == BundleState::Active;

        review.bundles.retain(|id| ours(id).is_some_and(|it| !claims.hold_all_of(it)));
        let lacking = review.bundles.iter().filter_map(ours);
        let incumbents =
            lacking.clone().filter(|it| is_active(it) && claims.conflict(it).is_none());
        let due = lacking.filter(|it| it.is_claiming).filter(|it| {
            let is_replacement = it.rank == 0;
            *etcd == EtcdState::Open
                || is_replacement
                || self.owners.serves_all_of(it)
                || claims.match_bundle(it)
        });
        let (missing, mut planned) =
            (incumbents.chain(due).flat_map(|it| &it.claims), HashSet::new());
        let missing = missing.filter(|it| !claims.hold(it) && planned.insert(&it.id));
        let claim = Vec::from_iter(missing.take(most).cloned());

        let users = |id: &String| review.users.get(id).into_iter().flatten().filter_map(ours);
        review.claims.retain(|id| claims.is_stored(id) && !users(id).any(is_active));
        let spare = review.claims.iter().filter(|id| !users(id).any(|it| it.is_claiming));
        let release = Vec::from_iter(spare.take(most - claim.len()).cloned());
        release.iter().for_each(|id| review.include(id));
        claims.releasing.extend(release.clone());
        Plan { claim, release }
    }

    /// The plan that looking at everything gives. It changes nothing.
    #[cfg(test)]
    pub(super) fn plan_after_reviewing_all(&mut self, most: usize) -> Plan {
        let Sharing { claims, review, .. } = self.sharing.as_mut().unwrap();
        let before = (std::mem::take(review), claims.releasing.clone());
        self.bundles.values().for_each(|it| review.add_bundle(it));
        review.include_all(claims);
        let plan = self.plan(most);
        let Sharing { claims, review, .. } = self.sharing.as_mut().unwrap();
        (*review, claims.releasing) = before;
        plan
    }
}
