//! One replica's offer of one name.

use std::sync::Arc;

use super::{BundleId, Definition, NodeIndex, Offer, OfferTerms, Replica, Source};

/// One way to reach a tool.
#[derive(Debug, Clone)]
pub(in crate::gateway) struct Route {
    pub bundle: BundleId,
    pub source: Arc<Source>,
    /// Lower is older.
    pub seniority: u64,
    /// The same replica offers the tool on a newer stream, which takes its calls.
    pub superseded: bool,
    /// Its provider has left, and the name is about to be taken over. Calls wait for that.
    pub awaits_handover: bool,
    pub terms: Arc<OfferTerms>,
    /// Replicas have one digest, but can differ in their metadata.
    pub(super) definition: Arc<Definition>,
}

impl Route {
    pub(super) fn new(
        bundle: BundleId,
        source: &Arc<Source>,
        offer: &Offer,
        seniority: u64,
    ) -> Self {
        let (source, terms) = (source.clone(), offer.terms.clone());
        let definition = offer.definition.clone();
        Self {
            bundle,
            source,
            seniority,
            superseded: false,
            awaits_handover: false,
            terms,
            definition,
        }
    }

    pub(super) fn key(&self) -> (Replica, BundleId) {
        (self.source.replica.clone(), self.bundle)
    }

    pub fn is_here(&self) -> bool {
        self.source.stream.0 == NodeIndex::HERE
    }

    /// Orders routes alike on every node.
    pub fn age(&self) -> impl Ord {
        (self.seniority, &self.source.replica)
    }
}
