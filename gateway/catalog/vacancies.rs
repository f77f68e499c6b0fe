//! Closes the gap in a takeover that waits for etcd.
//!
//! When a bundle leaves and a successor is about to claim its names, it stays listed for that
//! moment. Calls wait for the outcome, and are then checked against it.

use std::{collections::HashSet, time::Duration};

use super::{Bundle, BundleId, Catalog, Effects, Home, Route, Snapshot, Store, snapshot::Routes};
use crate::proto::v1::BundleState;

/// A takeover takes two writes to etcd. One that takes this long gets its gap.
const LONGEST: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Vacancy {
    /// The leaver, under a new id.
    bundle: Bundle,
    until: u64,
}

impl Catalog {
    /// How long to wait before `end_vacancies`, and what to pass to it.
    pub fn oldest_vacancy(&self) -> Option<(Duration, BundleId)> {
        let Vacancy { bundle, until } = self.sharing.as_ref()?.vacancies.first()?;
        Some((Duration::from_micros(until.saturating_sub(self.clock)), bundle.id))
    }

    pub fn end_vacancies(&mut self, up_to: BundleId) -> Effects {
        if let Some(sharing) = &mut self.sharing {
            let ended = sharing.vacancies.extract_if(.., |it| it.bundle.id <= up_to).count();
            self.effects.moved |= ended > 0;
        }
        self.conclude()
    }

    pub(super) fn review_vacancies(&mut self) {
        let Some(sharing) = &mut self.sharing else { return };
        let (mut vacancies, store) = (std::mem::take(&mut sharing.vacancies), sharing.store);
        for leaver in self.effects.departed.clone() {
            let bundle = Bundle { id: BundleId(Home::HERE, self.tick()), ..leaver };
            vacancies.push(Vacancy { bundle, until: self.clock + LONGEST.as_micros() as u64 });
        }
        let before = vacancies.len();
        vacancies.retain(|Vacancy { bundle, .. }| {
            store != Store::Unreachable
                && !self.holdings.serves_all_of(bundle)
                && self.holdings.clash(bundle).is_none()
                && self.has_successor(bundle)
        });
        self.effects.moved |= vacancies.len() < before;
        self.sharing.as_mut().map(|sharing| std::mem::replace(&mut sharing.vacancies, vacancies));
    }

    pub(super) fn with_vacancies(&self) -> Snapshot {
        let mut snapshot = self.holdings.now.clone();
        for Vacancy { bundle, .. } in self.sharing.iter().flat_map(|it| &it.vacancies) {
            let scope = &bundle.source.scope;
            for (offer, &seniority) in bundle.offers.iter().zip(&bundle.seniority) {
                let definition = &offer.definition;
                if definition.pinned.is_none()
                    && snapshot.served(scope, definition.name.as_str()).is_none()
                {
                    let route = Route::new(bundle.id, &bundle.source, offer, seniority);
                    let routes =
                        Routes::default().insert(route.key(), Route { vacant: true, ..route });
                    snapshot.set(scope, definition.clone(), routes);
                }
            }
        }
        snapshot
    }

    fn has_successor(&self, leaver: &Bundle) -> bool {
        let names: HashSet<_> = leaver.contested().map(|it| &it.definition.name).collect();
        self.waiting.iter().map(|(_, id)| &self.bundles[id]).any(|next| {
            let replaces = (next.source.stream, &next.name) == (leaver.source.stream, &leaver.name);
            next.source.scope == leaver.source.scope
                && (replaces || next.names().any(|name| names.contains(name)))
                && next.state != BundleState::Pending
                && self.holdings.clash(next).is_none()
        })
    }
}
