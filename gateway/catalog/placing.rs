//! Decides which waiting bundles get their names.

use super::{
    Bundle, BundleId, Catalog, EtcdState, Notice, RegistrationError, Route,
    claims::exclude_each_other, owners::NameOwners, sharing::Sharing,
};
use crate::proto::{codes, v1::BundleState};

enum Placement {
    Active,
    Standby(RegistrationError),
    /// etcd would have to decide, and cannot be reached.
    Pending,
    /// etcd is about to decide.
    Claiming,
}

impl Catalog {
    /// Activates each waiting bundle that now fits whole, oldest first.
    pub(super) fn place_all(&mut self) {
        if let Some(sharing) = &mut self.sharing {
            sharing.ahead.clear();
            self.yield_to_older_folders();
            self.yield_to_owners();
        }
        let mut waiting: Vec<_> = self.waiting.iter().map(|&(_, id)| id).collect();
        // What is active on another node has had its turn already.
        waiting.sort_by_key(|id| self.bundles[id].state != BundleState::Active);
        waiting.into_iter().for_each(|id| self.place(id));
        self.reject_waiting_folders();
    }

    /// Gives a waiting bundle all of its names, or notes why it can have none.
    pub(super) fn place(&mut self, id: BundleId) {
        let Some(mut bundle) = self.bundles.remove(&id) else { return };
        let conflict = self.owners.conflict(&bundle);
        if bundle.is_here() {
            let verdict = match (conflict, &self.sharing) {
                (Some(rejection), _) => Placement::Standby(rejection),
                (None, None) => Placement::Active,
                (None, Some(sharing)) => self.judge_in_cluster(sharing, &bundle),
            };
            self.carry_out(verdict, &mut bundle);
        } else if conflict.is_none() && bundle.state == BundleState::Active {
            self.hold(&mut bundle);
        } else if let Some(sharing) = self.sharing.as_mut().filter(|_| conflict.is_none())
            && bundle.state == BundleState::Standby
            && sharing.claims.conflict(&bundle).is_none()
        {
            sharing.ahead.reserve(&bundle);
        }
        self.bundles.insert(id, bundle);
    }

    fn judge_in_cluster(&self, sharing: &Sharing, bundle: &Bundle) -> Placement {
        let Sharing { claims, ahead, etcd, fallback, .. } = sharing;
        if *etcd == EtcdState::Unreachable {
            let owns = self.owners.serves_all_of(bundle) || fallback.lets_return(bundle);
            return if owns { Placement::Active } else { Placement::Pending };
        }
        // One whose claim may be on its way already is not stopped by a later arrival.
        let earlier = || ahead.conflict(bundle, |_| !bundle.is_claiming);
        match claims.conflict(bundle).or_else(earlier) {
            Some(rejection) => Placement::Standby(rejection),
            None if claims.hold_all_of(bundle) => Placement::Active,
            None => Placement::Claiming,
        }
    }

    fn carry_out(&mut self, verdict: Placement, bundle: &mut Bundle) {
        bundle.is_claiming = matches!(verdict, Placement::Claiming);
        let (state, rejection) = match verdict {
            Placement::Claiming => {
                return self.sharing.iter_mut().for_each(|it| it.ahead.reserve(bundle));
            }
            Placement::Active => (BundleState::Active, None),
            Placement::Standby(rejection) => (BundleState::Standby, Some(rejection)),
            Placement::Pending => (BundleState::Pending, Some(undecided(bundle))),
        };
        bundle.rejection = rejection;
        if std::mem::replace(&mut bundle.state, state) == state {
            return;
        }
        let activated = (state == BundleState::Active).then_some(bundle.id);
        if activated.is_some() {
            self.hold(bundle);
        } else if bundle.rank == 0 {
            // A replacement that has to wait does so like any other.
            self.waiting.remove(&(0, bundle.id));
            bundle.rank = self.tick();
            self.waiting.insert((bundle.rank, bundle.id));
        }
        self.export(bundle);
        let status = Some(bundle.status());
        self.effects.notices.push(Notice { activated, status, ..Notice::to(bundle.source.stream) });
    }

    fn hold(&mut self, bundle: &mut Bundle) {
        self.waiting.remove(&(bundle.rank, bundle.id));
        let (now, source) = (self.tick(), &bundle.source);
        if bundle.is_here() {
            let age = |name| NameOwners::seniority(&self.shown, source, name).unwrap_or(now);
            bundle.seniority = bundle.names().map(age).collect();
        }
        let offers = bundle.offers.iter().zip(&bundle.seniority).map(|(offer, &seniority)| {
            let route = Route::new(bundle.id, source, offer, seniority);
            self.owners.hold(offer, route, &self.shown)
        });
        bundle.offers = offers.collect();
        self.owners.now.extras.add(bundle);
        self.effects.arrived.push(bundle.id);
        self.effects.moved = true;
    }

    /// After a partition, two nodes can each serve a definition. The one without the claim, or without etcd, gives
    /// way once it sees the other's, so that its callers meet no gap.
    fn yield_to_owners(&mut self) {
        let Some(sharing) = &self.sharing else { return };
        let waiting = self.waiting.iter().map(|(_, id)| &self.bundles[id]);
        // Most that are active elsewhere have only just been heard of, and nothing is in their way.
        let active = waiting.filter(|it| it.state == BundleState::Active);
        let kept_out = Vec::from_iter(active.filter(|it| self.owners.conflict(it).is_some()));
        if kept_out.is_empty() {
            return;
        }
        let loses = |ours, theirs: &Bundle| match sharing.etcd {
            EtcdState::Unreachable => sharing.fallback.nodes_with_etcd.contains(&theirs.id.0),
            _ => sharing.claims.conflict(ours).is_some(),
        };
        let losers = self.bundles.values().filter(|ours| {
            ours.is_here()
                && ours.state == BundleState::Active
                && kept_out
                    .iter()
                    .any(|theirs| exclude_each_other(ours, theirs) && loses(ours, theirs))
        });
        for loser in losers.cloned().collect::<Vec<_>>() {
            self.remove(loser.id);
            let now = self.tick();
            let id = BundleId(loser.id.0, now);
            let stream = self.streams.get_mut(&loser.source.stream);
            stream.map(|stream| stream.bundles.insert(loser.name.clone(), id));
            self.enqueue(Bundle { id, rank: now, state: BundleState::Unspecified, ..loser });
        }
    }
}

fn undecided(bundle: &Bundle) -> RegistrationError {
    let tools = bundle.contested().map(|offer| offer.definition.name.to_string()).collect();
    RegistrationError::about(codes::CLUSTER_UNAVAILABLE, tools, |tools| {
        format!(
            "etcd cannot be reached, so nobody can be given these names: {tools}. This bundle is \
             decided when etcd is back."
        )
    })
}
