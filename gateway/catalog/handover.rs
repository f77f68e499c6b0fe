//! Closes the gap in a takeover that waits for etcd.
//!
//! When a bundle leaves and a successor is about to claim its names, it stays listed for that
//! moment. Calls wait for the outcome, and are then checked against it.

use std::{collections::HashSet, time::Duration};

use super::{
    Bundle, BundleId, Catalog, Effects, EtcdState, NodeIndex, Route, Snapshot,
    replica_set::ReplicaRoutes, sharing::Handover,
};
use crate::proto::v1::BundleState;

/// A takeover takes two writes to etcd. One that takes this long gets its gap.
const MAX_DURATION: Duration = Duration::from_secs(1);

impl Catalog {
    /// How long to wait before `end_handovers`, and what to pass to it.
    pub fn oldest_handover(&self) -> Option<(Duration, BundleId)> {
        let Handover { bundle, until, .. } = self.sharing.as_ref()?.handovers.first()?;
        Some((Duration::from_micros(until.saturating_sub(self.clock)), bundle.id))
    }

    pub fn is_handing_over(&self, departed: BundleId) -> bool {
        self.sharing.iter().flat_map(|it| &it.handovers).any(|it| it.original == departed)
    }

    pub fn end_handovers(&mut self, up_to: BundleId) -> Effects {
        if let Some(sharing) = &mut self.sharing {
            let ended = sharing.handovers.extract_if(.., |it| it.bundle.id <= up_to).count();
            self.effects.moved |= ended > 0;
        }
        self.conclude()
    }

    pub(super) fn review_handovers(&mut self) {
        let Some(sharing) = &mut self.sharing else { return };
        let (mut handovers, etcd) = (std::mem::take(&mut sharing.handovers), sharing.etcd);
        for departed in self.effects.departed.clone() {
            let original = departed.id;
            let bundle = Bundle { id: BundleId(NodeIndex::HERE, self.tick()), ..departed };
            handovers.push(Handover {
                bundle,
                original,
                until: self.clock + MAX_DURATION.as_micros() as u64,
            });
        }
        let before = handovers.len();
        handovers.retain(|Handover { bundle, .. }| {
            etcd != EtcdState::Unreachable
                && !self.owners.serves_all_of(bundle)
                && self.owners.conflict(bundle).is_none()
                && self.has_successor(bundle)
        });
        self.effects.moved |= handovers.len() < before;
        self.sharing.as_mut().map(|sharing| std::mem::replace(&mut sharing.handovers, handovers));
    }

    /// Its log of changes stays that of the names' owners, which later snapshots go on with.
    pub(super) fn snapshot_with_handovers(&mut self) -> Snapshot {
        for (scope, name) in self.kept_for_handover.drain(..) {
            self.owners.now.changes.add(&scope, &name);
        }
        let mut snapshot = self.owners.now.clone();
        for Handover { bundle, .. } in self.sharing.iter().flat_map(|it| &it.handovers) {
            let scope = &bundle.source.scope;
            snapshot.extras.keep_during_handover(bundle);
            for (offer, &seniority) in bundle.offers.iter().zip(&bundle.seniority) {
                let definition = &offer.definition;
                if definition.pinned.is_none()
                    && snapshot.served(scope, definition.name.as_str()).is_none()
                {
                    let route = Route::new(bundle.id, &bundle.source, offer, seniority);
                    let routes = ReplicaRoutes::default()
                        .insert(route.key(), Route { awaits_handover: true, ..route });
                    snapshot.set(scope, definition.clone(), routes);
                    self.kept_for_handover.push((scope.clone(), definition.name.clone()));
                    self.owners.now.changes.add(scope, &definition.name);
                }
            }
        }
        snapshot.changes = self.owners.now.changes.clone();
        snapshot
    }

    fn has_successor(&self, departed: &Bundle) -> bool {
        let names: HashSet<_> = departed.contested().map(|it| &it.definition.name).collect();
        self.waiting.iter().map(|(_, id)| &self.bundles[id]).any(|next| {
            let replaces =
                (next.source.stream, &next.name) == (departed.source.stream, &departed.name);
            next.source.scope == departed.source.scope
                && (replaces || next.names().any(|name| names.contains(name)))
                && next.state != BundleState::Pending
                && self.owners.conflict(next).is_none()
        })
    }
}
