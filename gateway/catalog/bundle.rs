//! A registered bundle, and who registered it.

use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::{Claim, Extras, Offer, RegistrationError};
use crate::proto::{
    Scope, ToolName,
    v1::{BundleState, BundleStatus},
};

/// The node that holds a stream: this one, or the one at the end of a numbered link.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::gateway) struct NodeIndex(pub u64);

impl NodeIndex {
    pub const HERE: Self = Self(0);
}

/// One Attach stream, by its number at its node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::gateway) struct StreamId(pub NodeIndex, pub u64);

/// One registration, by its number at its node. A bundle that stops being active never becomes
/// so again under the same id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::gateway) struct BundleId(pub NodeIndex, pub u64);

/// One provider process. Its owner is part of it, so that nobody can take another's calls by
/// giving the same instance id.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::gateway) struct Replica {
    pub owner: Arc<str>,
    pub instance: Arc<str>,
}

impl Replica {
    pub fn digest(&self) -> u64 {
        stable_digest([&*self.owner, &self.instance])
    }
}

/// The database holds these, so they must not change.
pub(in crate::gateway) fn stable_digest<'a>(parts: impl IntoIterator<Item = &'a str>) -> u64 {
    let hash = parts.into_iter().fold(Sha256::new(), |hash, part| {
        hash.chain_update((part.len() as u64).to_le_bytes()).chain_update(part)
    });
    u64::from_be_bytes(*hash.finalize().first_chunk().unwrap_or(&[0; 8]))
}

/// What the catalog knows of a stream.
#[derive(Debug)]
pub(in crate::gateway) struct Source {
    pub stream: StreamId,
    pub provider: Arc<str>,
    pub scope: Scope,
    pub replica: Replica,
    /// By its node's clock. Of a replica's streams, the latest takes its calls.
    pub attached: u64,
}

#[derive(Debug, Clone)]
pub(in crate::gateway) struct Bundle {
    pub id: BundleId,
    pub name: String,
    pub source: Arc<Source>,
    pub offers: Arc<[Offer]>,
    pub extras: Option<Arc<Extras>>,
    /// What its provider was last told; unspecified if nothing yet.
    pub state: BundleState,
    /// Its place among those that wait. Lower is sooner.
    pub rank: u64,
    /// While it is active: each offer's age. Lower is older.
    pub seniority: Vec<u64>,
    pub(super) rejection: Option<RegistrationError>,
    /// What its node must hold in etcd for it. Empty outside a cluster, and for another node's.
    pub(super) claims: Vec<Arc<Claim>>,
    /// Nothing but those claims stands between it and being active.
    pub(super) is_claiming: bool,
}

impl Bundle {
    pub fn new(id: BundleId, name: String, source: Arc<Source>, offers: Vec<Offer>) -> Self {
        Self {
            id,
            name,
            source,
            offers: offers.into(),
            extras: None,
            state: BundleState::Unspecified,
            rank: 0,
            seniority: Vec::new(),
            rejection: None,
            claims: Vec::new(),
            is_claiming: false,
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &ToolName> {
        self.offers.iter().map(|offer| &offer.definition.name)
    }

    /// The offers whose names can be contested: those that are not pinned.
    pub(super) fn contested(&self) -> impl Iterator<Item = &Offer> {
        self.offers.iter().filter(|offer| offer.definition.pinned.is_none())
    }

    pub(super) fn is_here(&self) -> bool {
        self.id.0 == NodeIndex::HERE
    }

    pub(super) fn status(&self) -> BundleStatus {
        let state = match self.state {
            BundleState::Unspecified => BundleState::Pending,
            told => told,
        };
        status(&self.name, state, self.rejection.as_ref())
    }
}

pub(super) fn status(
    bundle: &str,
    state: BundleState,
    rejection: Option<&RegistrationError>,
) -> BundleStatus {
    BundleStatus {
        bundle: bundle.into(),
        state: state.into(),
        reason: rejection.map(|rejection| rejection.error.clone()),
        tools: rejection.map(|rejection| rejection.tools.clone()).unwrap_or_default(),
    }
}
