//! What this node writes to etcd next. It looks only at what is unsettled, not at all its bundles.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use super::{Bundle, BundleId, Catalog, Claim, EtcdState, claims::Claims, sharing::Sharing};
use crate::proto::v1::BundleState;

/// The next write to etcd. It is sound only if nobody has written a claim that we have not seen.
#[derive(Debug, Default)]
pub(in crate::gateway) struct Plan {
    pub claim: Vec<Arc<Claim>>,
    pub release: Vec<String>,
}

/// Of this node's bundles and claims, those that the next plan must look at.
#[derive(Debug, Default)]
pub(super) struct ClaimReview {
    /// By a claim's id: the bundles that need it, or would if they were active.
    users: HashMap<String, BTreeSet<BundleId>>,
    /// Every bundle that lacks a claim is among these.
    bundles: BTreeSet<BundleId>,
    /// Every stored claim that no active bundle needs is among these.
    claims: BTreeSet<String>,
}

impl ClaimReview {
    pub(super) fn add_bundle(&mut self, bundle: &Bundle) {
        for claim in &bundle.claims {
            self.users.entry(claim.id.clone()).or_default().insert(bundle.id);
            self.bundles.insert(bundle.id);
        }
    }

    pub(super) fn remove_bundle(&mut self, bundle: &Bundle) {
        self.bundles.remove(&bundle.id);
        for Claim { id, .. } in bundle.claims.iter().map(Arc::as_ref) {
            self.claims.insert(id.clone());
            if self.users.get_mut(id).is_some_and(|it| it.remove(&bundle.id) && it.is_empty()) {
                self.users.remove(id);
            }
        }
    }

    /// This claim has been written or deleted, or may be.
    pub(super) fn include(&mut self, id: &str) {
        self.claims.insert(id.into());
        self.bundles.extend(self.users.get(id).into_iter().flatten());
    }

    pub(super) fn include_all(&mut self, claims: &Claims) {
        self.claims.extend(claims.own().cloned());
        self.bundles.extend(self.users.values().flatten());
    }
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
