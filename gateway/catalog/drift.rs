//! Offers that differ from their pins: turning them away, and remembering them for admins.

use std::sync::Arc;

use super::{
    Catalog, Definition, Effects, Notice, Offer, Pins, RegistrationError, Source, StreamId,
    bundle::status,
};
use crate::proto::v1::{BundleState, OfferedDefinition};

/// The last definition of a pinned name that one stream was refused.
#[derive(Debug)]
pub(super) struct Drift {
    source: Arc<Source>,
    definition: Arc<Definition>,
}

impl Catalog {
    /// Puts other pins in force. A bundle of ours that contradicts them is rejected now.
    pub fn repin(&mut self, pins: Pins) -> Effects {
        self.drifts.retain(|(scope, _), drifts| {
            drifts.retain(|it| pins.is_drift(scope, &it.definition));
            !drifts.is_empty()
        });
        let contradicting = self
            .bundles
            .values()
            .filter_map(|it| Some((it.clone(), pins.rejection(&it.source.scope, &it.offers)?)));
        let contradicting = Vec::from_iter(contradicting);
        self.owners.now.repin(pins);
        self.effects.moved = true;
        for (bundle, rejection) in contradicting {
            if bundle.is_here() {
                self.note_drifts(&bundle.source, &bundle.offers);
                self.reject_accepted(bundle.id, rejection);
            } else {
                // It waits here until the two nodes' pins agree.
                self.remove(bundle.id);
                self.enqueue(bundle);
            }
        }
        self.place_all();
        self.conclude()
    }

    /// What this node's providers offer, or were refused, under these names.
    pub fn definitions(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<OfferedDefinition> {
        let describe =
            |source: &Source, definition: &Definition, state: BundleState| OfferedDefinition {
                workspace: source.scope.to_string(),
                tool: Some(definition.as_offered().clone()),
                provider: source.provider.to_string(),
                state: state.into(),
            };
        let drifts = self.drifts.iter().filter(|((_, name), _)| is_wanted(name.as_str()));
        let drifts = drifts
            .flat_map(|(_, all)| all)
            .map(|it| describe(&it.source, &it.definition, BundleState::Rejected));
        let active =
            self.bundles.values().filter(|it| it.is_here() && it.state == BundleState::Active);
        let offers = active
            .flat_map(|bundle| bundle.contested().map(move |it| (&bundle.source, &it.definition)));
        let offers = offers.filter(|(_, it)| is_wanted(it.name.as_str()));
        drifts.chain(offers.map(|(source, it)| describe(source, it, BundleState::Active))).collect()
    }

    pub(super) fn note_drifts(&mut self, source: &Arc<Source>, offers: &[Offer]) {
        for Offer { definition, .. } in offers {
            let key = (source.scope.clone(), definition.name.clone());
            let is_over = |it: &Drift| {
                it.source.stream == source.stream || !self.streams.contains_key(&it.source.stream)
            };
            self.drifts
                .get_mut(&key)
                .into_iter()
                .for_each(|drifts| drifts.retain(|it| !is_over(it)));
            if self.owners.now.pins.is_drift(&source.scope, definition) {
                let drift = Drift { source: source.clone(), definition: definition.clone() };
                self.drifts.entry(key).or_default().push(drift);
            }
        }
    }

    /// Of the providers that have left, the last is remembered while nobody serves the pin.
    pub(super) fn forget_drifts_of(&mut self, departed: StreamId) {
        for ((scope, name), drifts) in &mut self.drifts {
            if drifts.iter().any(|it| it.source.stream == departed) {
                let is_served = self.owners.now.served(scope, name.as_str()).is_some();
                drifts.retain(|Drift { source, .. }| {
                    self.streams.contains_key(&source.stream)
                        || source.stream == departed && !is_served
                });
            }
        }
    }

    pub(super) fn reject(
        &mut self,
        id: StreamId,
        bundle: &str,
        rejection: RegistrationError,
        offered: Vec<String>,
    ) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        let status = Some(status(bundle, BundleState::Rejected, Some(&rejection)));
        if stream.rejected.len() < self.max_bundles {
            stream.rejected.insert(bundle.into(), (rejection, offered));
        }
        let earlier = stream.bundles.get(bundle).copied();
        earlier.inspect(|&earlier| self.answer_now(earlier));
        self.effects.notices.push(Notice { status, ..Notice::to(id) });
    }
}
