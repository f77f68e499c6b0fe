//! The catalog's dealings with a cluster: what it tells other nodes, what it hears from them, and
//! what it asks of etcd.

use std::{collections::HashSet, sync::Arc};

use rpds::HashTrieMapSync;

use super::{
    Bundle, BundleId, Catalog, Claim, ClaimNews, Effects, NodeIndex,
    claims::{Claims, Index},
    outage::Fallback,
};
use crate::proto::v1::BundleState;

/// A bundle that has left, and stays listed until its successor has claimed its names.
#[derive(Debug)]
pub(super) struct Handover {
    /// The id that its bundle had.
    pub original: BundleId,
    /// The bundle that left, under a new id.
    pub bundle: Bundle,
    pub until: u64,
}

/// What etcd can do for this node now.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(in crate::gateway) enum EtcdState {
    Unreachable,
    /// Just reached. Names that nobody serves are not claimed yet: etcd may have lost the claims
    /// of a node that is about to renew them.
    Settling,
    Open,
}

/// This node's bundles, as other nodes are to know them.
#[derive(Debug, Clone, Default)]
pub(in crate::gateway) struct Exports {
    /// Rises with each change.
    pub edition: u64,
    pub lacks_etcd: bool,
    pub bundles: HashTrieMapSync<BundleId, Arc<Bundle>>,
}

/// One whole change of another node's bundles.
#[derive(Debug, Default)]
pub(in crate::gateway) struct Import {
    /// New ones, and ones in a new state.
    pub changed: Vec<Bundle>,
    pub gone: Vec<BundleId>,
}

/// The next write to etcd. It is sound only if nobody has written a claim that we have not seen.
#[derive(Debug, Default)]
pub(in crate::gateway) struct Plan {
    pub claim: Vec<Arc<Claim>>,
    pub release: Vec<String>,
}

#[derive(Debug)]
pub(super) struct Sharing {
    pub etcd: EtcdState,
    pub claims: Claims,
    /// The names of the waiting bundles that are next in line for them.
    pub ahead: Index,
    pub handovers: Vec<Handover>,
    pub fallback: Fallback,
    exports: Exports,
    /// The node is leaving, and offers the others nothing.
    is_withdrawn: bool,
}

impl Sharing {
    pub(super) fn new(node: &str) -> Self {
        Self {
            etcd: EtcdState::Settling,
            claims: Claims::new(node),
            ahead: Index::default(),
            handovers: Vec::new(),
            fallback: Fallback::default(),
            exports: Exports::default(),
            is_withdrawn: false,
        }
    }
}

impl Catalog {
    pub fn exports(&self) -> Option<&Exports> {
        self.sharing.as_ref().map(|sharing| &sharing.exports)
    }

    pub fn withdraw_exports(&mut self) -> Effects {
        if let Some(Sharing { exports, is_withdrawn, .. }) = &mut self.sharing {
            (exports.edition, exports.bundles) = (exports.edition + 1, Default::default());
            *is_withdrawn = true;
        }
        self.conclude()
    }

    pub fn import(&mut self, Import { changed, gone }: Import) -> Effects {
        for id in gone.into_iter().chain(changed.iter().map(|bundle| bundle.id)) {
            self.remove(id);
        }
        for bundle in changed {
            let readings = [bundle.id.1, bundle.rank].into_iter().chain(bundle.seniority.clone());
            self.advance_clock(readings.max().unwrap_or_default());
            self.enqueue(bundle);
        }
        self.place_all();
        self.conclude()
    }

    pub fn set_reaches_etcd(&mut self, node: NodeIndex, reaches_etcd: bool) -> Effects {
        self.change_sharing(|Sharing { fallback, .. }| match reaches_etcd {
            true => _ = fallback.nodes_with_etcd.insert(node),
            false => _ = fallback.nodes_with_etcd.remove(&node),
        })
    }

    /// The link to a node is gone, and its bundles with it.
    pub fn forget(&mut self, node: NodeIndex) -> Effects {
        let theirs = self.bundles.range(BundleId(node, 0)..=BundleId(node, u64::MAX));
        for id in Vec::from_iter(theirs.map(|(&id, _)| id)) {
            self.remove(id);
        }
        self.sharing.as_mut().map(|sharing| sharing.fallback.nodes_with_etcd.remove(&node));
        self.place_all();
        // Its claims last until its lease ends, so no takeover is near enough to wait for.
        let departed = std::mem::take(&mut self.effects.departed);
        Effects { departed, ..self.conclude() }
    }

    pub fn set_etcd_state(&mut self, etcd: EtcdState) -> Effects {
        self.change_sharing(|sharing| sharing.etcd = etcd)
    }

    /// Begins anew with all that etcd holds.
    pub fn load_claims(&mut self, all: Vec<ClaimNews>) -> Effects {
        self.change_sharing(|Sharing { claims, etcd, .. }| {
            claims.clear();
            all.into_iter().for_each(|news| claims.note(news));
            *etcd = EtcdState::Settling;
        })
    }

    /// `ends_turn`: the news goes as far as the outcome of our last plan.
    pub fn note_claims(&mut self, news: Vec<ClaimNews>, ends_turn: bool) -> Effects {
        self.change_sharing(|Sharing { claims, .. }| {
            news.into_iter().for_each(|news| claims.note(news));
            if ends_turn {
                claims.releasing.clear();
            }
        })
    }

    /// At most `most` writes: the incumbents' claims, then new ones, then releases.
    pub fn plan(&mut self, most: usize) -> Plan {
        let Some(Sharing { claims, etcd, fallback, is_withdrawn, .. }) = &mut self.sharing else {
            return Plan::default();
        };
        fallback.sweep(self.clock);
        let ours = self.bundles.range(..=BundleId(NodeIndex::HERE, u64::MAX)).map(|(_, it)| it);
        let ours = ours.filter(|_| !*is_withdrawn);
        let active = ours.clone().filter(|it| it.state == BundleState::Active);
        let claiming = ours.filter(|it| it.is_claiming);

        let (mut plan, mut planned) = (Plan::default(), HashSet::new());
        let unclaimed =
            active.clone().filter(|it| !claims.hold_all_of(it) && claims.conflict(it).is_none());
        let due = claiming.clone().filter(|it| {
            let is_replacement = it.rank == 0;
            *etcd == EtcdState::Open
                || is_replacement
                || self.owners.serves_all_of(it)
                || claims.match_bundle(it)
        });
        let missing = unclaimed.chain(due).flat_map(|it| &it.claims);
        let missing = missing.filter(|it| !claims.hold(it) && planned.insert(&it.id));
        plan.claim = missing.take(most).cloned().collect();

        let needed: HashSet<_> =
            active.chain(claiming).flat_map(|it| &it.claims).map(|it| &it.id).collect();
        let spare = claims.own().filter(|id| !needed.contains(id));
        plan.release = spare.take(most - plan.claim.len()).cloned().collect();
        claims.releasing.extend(plan.release.clone());
        plan
    }

    pub(super) fn export(&mut self, bundle: &Bundle) {
        if let Some(sharing) =
            self.sharing.as_mut().filter(|it| bundle.is_here() && !it.is_withdrawn)
        {
            sharing.exports.bundles.insert_mut(bundle.id, Arc::new(bundle.clone()));
            sharing.exports.edition += 1;
        }
    }

    pub(super) fn unexport(&mut self, id: BundleId) {
        if let Some(Sharing { exports, .. }) = &mut self.sharing {
            exports.edition += u64::from(exports.bundles.remove_mut(&id));
        }
    }

    fn change_sharing(&mut self, change: impl FnOnce(&mut Sharing)) -> Effects {
        if let Some(sharing) = &mut self.sharing {
            change(sharing);
            let (exports, lacks_etcd) =
                (&mut sharing.exports, sharing.etcd == EtcdState::Unreachable);
            exports.edition +=
                u64::from(std::mem::replace(&mut exports.lacks_etcd, lacks_etcd) != lacks_etcd);
        }
        self.place_all();
        self.conclude()
    }
}
