//! Who offers what. No I/O: providers' messages, other nodes' offers, etcd's news and the time go
//! in, and notices for the streams come out.
//!
//! Only the pins file, which is an input too, is read from disk here.
//!
//! Each method is one whole change. The snapshot is published only between them, which is why a
//! bundle moves together and a takeover has no gap.

mod admission;
mod bundle;
mod candidates;
mod changes;
mod claim;
mod claim_plan;
mod claim_review;
mod claims;
#[cfg(test)]
mod cluster_properties;
mod definition;
mod drift;
mod exports;
mod extras;
mod extras_index;
mod folders;
mod handover;
mod listing_cache;
mod metadata;
mod outage;
mod owners;
mod pins;
mod pins_file;
mod placing;
#[cfg(test)]
mod properties;
mod replica_set;
mod reservations;
mod restart_loops;
mod revisions;
mod route;
mod search_tools;
mod shapes;
mod sharing;
mod snapshot;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

pub(super) use admission::{Admission, CheckedOffers, Offer, OfferTerms, RegistrationError};
pub(super) use bundle::{Bundle, BundleId, NodeIndex, Replica, Source, StreamId, stable_digest};
pub(super) use candidates::Candidates;
pub(super) use changes::Position;
pub(super) use claim::Claim;
pub(super) use claim_plan::Plan;
pub(super) use claims::ClaimNews;
pub(super) use definition::Definition;
pub(super) use exports::Exports;
pub(super) use extras::Extras;
pub(super) use extras_index::{ExtrasIndex, ListSums};
pub(super) use listing_cache::ListingCache;
pub(super) use pins::Pins;
pub use pins_file::PinsFile;
pub(super) use replica_set::{ReplicaSet, ResolvedTool, scopes_of};
pub(super) use reservations::RESERVED_FOR;
pub(super) use restart_loops::GRACE as RESERVED_AGAINST_LOOPS;
pub(super) use revisions::{Differences, Revision};
pub(super) use route::Route;
pub(super) use search_tools::search_tools;
pub(super) use sharing::{EtcdState, Import};
pub(super) use snapshot::{Listing, Snapshot};

use self::{
    bundle::status, drift::Drift, owners::NameOwners, reservations::Reservations,
    restart_loops::RestartLoops, sharing::Sharing,
};
use crate::proto::{
    Scope, ToolName,
    v1::{BundleState, BundleStatus, RegisteredBundle},
};

/// What a stream must be told, and which calls it may be sent from then on.
#[derive(Debug)]
pub(super) struct Notice {
    pub stream: StreamId,
    pub retired: Option<BundleId>,
    pub activated: Option<BundleId>,
    pub status: Option<BundleStatus>,
}

impl Notice {
    fn to(stream: StreamId) -> Self {
        Self { stream, retired: None, activated: None, status: None }
    }
}

/// What one change did.
#[derive(Debug, Default)]
pub(super) struct Effects {
    pub notices: Vec<Notice>,
    /// Whether the snapshot may differ.
    pub moved: bool,
    /// The bundles that held their names, and no longer do.
    pub departed: Vec<Bundle>,
    /// Those that have come to hold theirs. They may have departed since.
    pub arrived: Vec<BundleId>,
}

/// One of this node's streams.
#[derive(Debug)]
struct Stream {
    source: Arc<Source>,
    bundles: BTreeMap<String, BundleId>,
    /// The last refusal of each bundle and the names that it offered, for operators.
    rejected: BTreeMap<String, (RegistrationError, Vec<String>)>,
}

#[derive(Debug)]
pub(super) struct Catalog {
    streams: HashMap<StreamId, Stream>,
    bundles: BTreeMap<BundleId, Bundle>,
    /// Those that hold no names, by rank.
    waiting: BTreeSet<(u64, BundleId)>,
    owners: NameOwners,
    drifts: BTreeMap<(Scope, ToolName), Vec<Drift>>,
    reservations: Reservations,
    restart_loops: RestartLoops,
    /// What callers saw before the change under way.
    shown: Snapshot,
    /// The names that are in it only until a handover ends.
    kept_for_handover: Vec<(Scope, ToolName)>,
    effects: Effects,
    /// Set in a cluster.
    sharing: Option<Sharing>,
    max_bundles: usize,
    /// Microseconds since 1970, and later than any reading that came from another node.
    clock: u64,
}

impl Catalog {
    /// `node` is this node's id, if it is part of a cluster.
    pub(super) fn new(admission: &Admission, node: Option<&str>) -> Self {
        let owners = NameOwners::new(admission.pinned.clone());
        Self {
            streams: HashMap::new(),
            bundles: BTreeMap::new(),
            waiting: BTreeSet::new(),
            shown: owners.now.clone(),
            kept_for_handover: Vec::new(),
            owners,
            drifts: BTreeMap::new(),
            reservations: Reservations::default(),
            restart_loops: RestartLoops::default(),
            effects: Effects::default(),
            sharing: node.map(Sharing::new),
            max_bundles: admission.limits.bundles_per_provider,
            clock: 0,
        }
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        self.shown.clone()
    }

    pub(super) fn advance_clock(&mut self, to: u64) {
        self.clock = self.clock.max(to);
    }

    pub(super) fn attach(&mut self, id: StreamId, provider: &str, scope: Scope, replica: Replica) {
        let (provider, attached) = (provider.into(), self.tick());
        let source = Arc::new(Source { stream: id, provider, scope, replica, attached });
        let (bundles, rejected) = Default::default();
        self.streams.insert(id, Stream { source, bundles, rejected });
    }

    pub(super) fn register(
        &mut self,
        id: StreamId,
        name: &str,
        (offered, checked): CheckedOffers,
        extras: Option<Arc<Extras>>,
    ) -> Effects {
        let (most, now) = (self.max_bundles, self.tick());
        if let (Some(stream), Ok(offers)) = (self.streams.get(&id), &checked) {
            self.note_drifts(&stream.source.clone(), offers);
        }
        let Some(stream) = self.streams.get_mut(&id) else { return Effects::default() };
        let permitted = checked.and_then(|offers| {
            if stream.bundles.len() >= most && !stream.bundles.contains_key(name) {
                let why = format!("The provider has limits.bundles_per_provider ({most}) already.");
                return Err(RegistrationError::limit(why));
            }
            if let Some(it) = self.owners.folder_conflict(&stream.source, &offers) {
                self.restart_loops.note_rejection(&stream.source.scope, it.ours, it.served, now);
                return Err(it.rejection);
            }
            let conflict = self.owners.permanent_conflict(&stream.source, &offers);
            let in_loop = || self.restart_loops.rejection(&stream.source, &offers, now);
            let reserved = || self.reservations.rejection(&stream.source, &offers, now);
            conflict.or_else(in_loop).or_else(reserved).map_or(Ok(offers), Err)
        });
        // An offer of just the rest leaves the others' rejection standing, for `toolgate why`.
        let is_the_rest = |(rejection, earlier): &(RegistrationError, Vec<String>)| {
            let named = HashSet::<_>::from_iter(&rejection.tools);
            offered.len() < earlier.len()
                && earlier.iter().filter(|it| !named.contains(it)).eq(&offered)
        };
        if let Some((rejection, _)) = stream.rejected.remove(name).filter(is_the_rest) {
            stream.rejected.insert(name.into(), (rejection.clone(), rejection.tools));
        }
        let offers = match permitted {
            Ok(offers) => offers,
            Err(rejection) => {
                self.reject(id, name, rejection, offered);
                return self.conclude();
            }
        };

        let mut bundle =
            Bundle::new(BundleId(NodeIndex::HERE, now), name.into(), stream.source.clone(), offers);
        bundle.extras = extras;
        let earlier = stream.bundles.insert(name.into(), bundle.id);
        // The replacement goes before the standbys: its provider has not left.
        let replaces_a_holder = earlier.is_some_and(|earlier| self.remove(earlier));
        bundle.rank = if replaces_a_holder { 0 } else { now };
        if self.sharing.is_some() {
            bundle.claims = Claim::all_for(&bundle);
        }
        let new = bundle.id;
        self.enqueue(bundle);
        match earlier {
            Some(_) => self.place_all(),
            // A newcomer frees nothing for the others.
            None => self.place(new),
        }
        self.conclude()
    }

    pub(super) fn unregister(&mut self, id: StreamId, name: &str) -> Effects {
        let Some(stream) = self.streams.get_mut(&id) else { return Effects::default() };
        stream.rejected.remove(name);
        let gone = stream.bundles.remove(name);
        self.remove_all(gone)
    }

    /// Withdraws all that a stream offers, and forgets the stream.
    pub(super) fn detach(&mut self, id: StreamId) -> Effects {
        let gone = self.streams.remove(&id).map(|stream| stream.bundles).unwrap_or_default();
        let effects = self.remove_all(gone.into_values());
        self.forget_drifts_of(id);
        effects
    }

    /// None unless it holds its names.
    pub(super) fn holder(&self, id: BundleId) -> Option<&Bundle> {
        self.bundles.get(&id).filter(|it| !self.waiting.contains(&(it.rank, id)))
    }

    pub(super) fn bundles_of(&self, id: StreamId) -> Vec<RegisteredBundle> {
        self.some_bundles_of(id, |_| true)
    }

    /// Those that were told to wait, and those that were rejected.
    pub(super) fn inactive_bundles_of(&self, id: StreamId) -> Vec<RegisteredBundle> {
        self.some_bundles_of(id, |state| {
            matches!(state, BundleState::Standby | BundleState::Pending)
        })
    }

    fn some_bundles_of(
        &self,
        id: StreamId,
        is_wanted: fn(BundleState) -> bool,
    ) -> Vec<RegisteredBundle> {
        let Some(stream) = self.streams.get(&id) else { return Vec::new() };
        let standing = stream.bundles.values().filter_map(|id| self.bundles.get(id));
        let standing = standing.filter(|it| is_wanted(it.state)).map(|bundle| RegisteredBundle {
            status: Some(bundle.status()),
            tools: bundle.names().map(ToString::to_string).collect(),
            folder: bundle.offers.iter().find_map(|it| it.terms.folder.clone()),
        });
        let rejected =
            stream.rejected.iter().map(|(name, (rejection, offered))| RegisteredBundle {
                status: Some(status(name, BundleState::Rejected, Some(rejection))),
                tools: offered.clone(),
                folder: None,
            });
        let mut all: Vec<_> = standing.chain(rejected).collect();
        all.sort_by_key(|bundle| bundle.status.as_ref().map(|status| status.bundle.clone()));
        all
    }

    fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    fn enqueue(&mut self, bundle: Bundle) {
        self.waiting.insert((bundle.rank, bundle.id));
        self.export(&bundle);
        self.sharing.iter_mut().for_each(|it| it.review.add_bundle(&bundle));
        self.bundles.insert(bundle.id, bundle);
    }

    fn remove_all(&mut self, ids: impl IntoIterator<Item = BundleId>) -> Effects {
        let waiting = self.waiting.len();
        ids.into_iter().for_each(|id| _ = self.remove(id));
        // Or thousands of replicas that leave would each have every standby judged again.
        let frees_a_name = !self.effects.departed.iter().all(|it| self.owners.frees_nothing(it));
        // In a cluster, one that waits has a place in line for its names.
        if frees_a_name || self.sharing.is_some() && self.waiting.len() < waiting {
            self.place_all();
        }
        self.conclude()
    }

    /// Returns whether the bundle held its names.
    fn remove(&mut self, id: BundleId) -> bool {
        self.answer_now(id);
        let Some(bundle) = self.bundles.remove(&id) else { return false };
        self.unexport(&bundle);
        if self.waiting.remove(&(bundle.rank, id)) {
            return false;
        }
        bundle.names().for_each(|name| self.owners.release(&bundle, name));
        self.owners.now.extras.remove(&bundle);
        if bundle.is_here() {
            let retired = Some(id);
            self.effects.notices.push(Notice { retired, ..Notice::to(bundle.source.stream) });
        }
        self.reservations.note_departure(&bundle, self.clock);
        self.restart_loops.note_departure(&bundle, self.clock);
        self.sharing.iter_mut().for_each(|it| it.fallback.note_departure(&bundle, self.clock));
        self.effects.moved = true;
        self.effects.departed.push(bundle);
        true
    }

    /// Rejects a bundle of ours that was accepted before.
    fn reject_accepted(&mut self, id: BundleId, rejection: RegistrationError) {
        let Some(bundle) = self.bundles.get(&id).cloned() else { return };
        self.remove(id);
        let stream = bundle.source.stream;
        self.streams.get_mut(&stream).map(|it| it.bundles.remove(&bundle.name));
        self.reject(
            stream,
            &bundle.name,
            rejection,
            bundle.names().map(ToString::to_string).collect(),
        );
    }

    /// Each Register gets its answer in turn, even one that the next overtakes.
    fn answer_now(&mut self, id: BundleId) {
        let unanswered = |it: &&mut Bundle| it.is_here() && it.state == BundleState::Unspecified;
        if let Some(bundle) = self.bundles.get_mut(&id).filter(unanswered) {
            bundle.state = BundleState::Pending;
            let status = Some(bundle.status());
            self.effects.notices.push(Notice { status, ..Notice::to(bundle.source.stream) });
        }
    }

    fn conclude(&mut self) -> Effects {
        self.review_handovers();
        if self.effects.moved {
            self.shown = self.snapshot_with_handovers();
        }
        std::mem::take(&mut self.effects)
    }
}
