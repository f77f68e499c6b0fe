//! Which of this node's bundles and claims may be out of step with etcd.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use super::{Bundle, BundleId, Claim, claims::Claims};

/// Of this node's bundles and claims, those that the next plan must look at.
#[derive(Debug, Default)]
pub(super) struct ClaimReview {
    /// By a claim's id: the bundles that need it, or would if they were active.
    pub users: HashMap<String, BTreeSet<BundleId>>,
    /// Every bundle that lacks a claim is among these.
    pub bundles: BTreeSet<BundleId>,
    /// Every stored claim that no active bundle needs is among these.
    pub claims: BTreeSet<String>,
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
