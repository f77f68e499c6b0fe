//! The catalog's dealings with a cluster: what it tells other nodes, what it hears from them, and
//! what it asks of etcd.

use super::{
    Bundle, BundleId, Catalog, ClaimNews, Effects, Exports, NodeIndex,
    claim_review::ClaimReview,
    claims::{Claims, Index},
    outage::Fallback,
};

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

/// One whole change of another node's bundles.
#[derive(Debug, Default)]
pub(in crate::gateway) struct Import {
    /// New ones, and ones in a new state.
    pub changed: Vec<Bundle>,
    pub gone: Vec<BundleId>,
}

#[derive(Debug)]
pub(super) struct Sharing {
    pub etcd: EtcdState,
    pub claims: Claims,
    pub review: ClaimReview,
    /// The names of the waiting bundles that are next in line for them.
    pub ahead: Index,
    pub handovers: Vec<Handover>,
    pub fallback: Fallback,
    exports: Exports,
    /// The node is leaving, and offers the others nothing.
    pub is_withdrawn: bool,
}

impl Sharing {
    pub(super) fn new(node: &str) -> Self {
        Self {
            etcd: EtcdState::Settling,
            claims: Claims::new(node),
            review: ClaimReview::default(),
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
        if let Some(Sharing { exports, is_withdrawn, claims, review, .. }) = &mut self.sharing {
            exports.clear();
            review.include_all(claims);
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
        self.change_sharing(|Sharing { claims, etcd, review, .. }| {
            claims.clear();
            all.into_iter().for_each(|news| claims.note(news));
            review.include_all(claims);
            *etcd = EtcdState::Settling;
        })
    }

    /// `ends_turn`: the news goes as far as the outcome of our last plan.
    pub fn note_claims(&mut self, news: Vec<ClaimNews>, ends_turn: bool) -> Effects {
        self.change_sharing(|Sharing { claims, review, .. }| {
            for news in news {
                if claims.is_own(&news) {
                    review.include(&news.id);
                }
                claims.note(news);
            }
            if ends_turn {
                claims.releasing.drain().for_each(|id| review.include(&id));
            }
        })
    }

    pub(super) fn export(&mut self, bundle: &Bundle) {
        if let Some(sharing) =
            self.sharing.as_mut().filter(|it| bundle.is_here() && !it.is_withdrawn)
        {
            sharing.exports.put(bundle);
        }
    }

    pub(super) fn unexport(&mut self, bundle: &Bundle) {
        if let Some(Sharing { exports, review, .. }) = &mut self.sharing {
            exports.remove(bundle.id);
            review.remove_bundle(bundle);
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
