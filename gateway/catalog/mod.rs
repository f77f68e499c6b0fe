//! Who offers what. No I/O: providers' messages go in, and notices for their streams come out.
//!
//! Each method is one whole change. The snapshot is published only between them, which is why a
//! bundle moves together and a takeover has no gap.

mod bundle;
mod definition;
mod family;
mod holdings;
mod meter;
#[cfg(test)]
mod properties;
mod schema;
mod snapshot;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

pub(super) use bundle::{Admission, Objection, Offer, Terms};
pub(super) use definition::Definition;
pub use family::Family;
use holdings::Holdings;
pub(super) use meter::{Allowance, Seen, Spent};
pub(super) use schema::Mirrored;
pub(super) use snapshot::{Found, Listing, Route, Served, Snapshot};

use crate::proto::{
    Scope, ToolName,
    v1::{BundleState, BundleStatus, RegisteredBundle},
};

/// One Attach stream. Later streams have higher ids.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct StreamId(pub u64);

/// One registration. Registering the same bundle again gives a new, higher id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct BundleId(pub u64);

/// One provider process. Its owner is part of it, so that nobody can take another's calls by
/// giving the same instance id.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Replica {
    pub owner: Arc<str>,
    pub instance: Arc<str>,
}

/// What a stream must be told, and which calls it may be sent from then on.
#[derive(Debug)]
pub(super) struct Notice {
    pub stream: StreamId,
    pub retired: Option<BundleId>,
    pub activated: Option<BundleId>,
    pub status: Option<BundleStatus>,
}

#[derive(Debug)]
struct Stream {
    scope: Scope,
    replica: Replica,
    bundles: BTreeMap<String, Bundle>,
    /// The last refusal of each bundle and the names that it offered, for operators.
    rejected: BTreeMap<String, (Objection, Vec<String>)>,
}

#[derive(Debug)]
struct Bundle {
    id: BundleId,
    offers: Vec<Offer>,
    /// Set while it is on standby.
    waiting: Option<Objection>,
}

#[derive(Debug)]
pub(super) struct Catalog {
    streams: HashMap<StreamId, Stream>,
    standbys: BTreeMap<BundleId, (StreamId, String)>,
    holdings: Holdings,
    most_bundles: usize,
    clock: u64,
}

impl Catalog {
    pub(super) fn new(admission: &Admission) -> Self {
        Self {
            streams: HashMap::new(),
            standbys: BTreeMap::new(),
            holdings: Holdings::new(admission.pinned.clone()),
            most_bundles: admission.limits.bundles_per_provider,
            clock: 0,
        }
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        self.holdings.now.clone()
    }

    pub(super) fn attach(&mut self, id: StreamId, scope: Scope, replica: Replica) {
        let (bundles, rejected) = Default::default();
        self.streams.insert(id, Stream { scope, replica, bundles, rejected });
    }

    pub(super) fn register(
        &mut self,
        id: StreamId,
        name: &str,
        (offered, checked): (Vec<String>, Result<Vec<Offer>, Objection>),
    ) -> Vec<Notice> {
        let Some(stream) = self.streams.get_mut(&id) else { return Vec::new() };
        let most = self.most_bundles;
        let permitted = checked.and_then(|offers| {
            if stream.bundles.len() >= most && !stream.bundles.contains_key(name) {
                let why = format!("The provider has limits.bundles_per_provider ({most}) already.");
                return Err(Objection::limit(why));
            }
            self.holdings.scope_clash(&stream.scope, &offers).map_or(Ok(offers), Err)
        });
        stream.rejected.remove(name);
        let offers = match permitted {
            Ok(offers) => offers,
            Err(objection) => {
                let status = Some(status(name, BundleState::Rejected, Some(&objection)));
                if stream.rejected.len() < most {
                    stream.rejected.insert(name.into(), (objection, offered));
                }
                return vec![Notice { stream: id, retired: None, activated: None, status }];
            }
        };

        let before = self.snapshot();
        let retired = self.remove(id, name);
        self.clock += 1;
        let bundle = Bundle { id: BundleId(self.clock), offers, waiting: None };
        self.standbys.insert(bundle.id, (id, name.into()));
        self.streams.entry(id).and_modify(|it| drop(it.bundles.insert(name.into(), bundle)));
        // The replacement goes before the standbys: its provider has not left.
        let mut notices = Vec::from_iter(self.place(id, name, &before));
        notices.iter_mut().for_each(|notice| notice.retired = retired);
        if retired.is_some() {
            notices.extend(self.promote(&before));
        }
        notices
    }

    pub(super) fn unregister(&mut self, id: StreamId, name: &str) -> Vec<Notice> {
        self.streams.entry(id).and_modify(|stream| drop(stream.rejected.remove(name)));
        self.remove_all(id, vec![name.into()])
    }

    /// Withdraws all that a stream offers, and forgets the stream.
    pub(super) fn detach(&mut self, id: StreamId) -> Vec<Notice> {
        let names = self.streams.get(&id).map(|stream| stream.bundles.keys().cloned().collect());
        let notices = self.remove_all(id, names.unwrap_or_default());
        self.streams.remove(&id);
        notices
    }

    /// The names that a stream's active bundles hold, or the one bundle's.
    pub(super) fn held_by(&self, id: StreamId, only: Option<&str>) -> Vec<ToolName> {
        let bundles = self.streams.get(&id).into_iter().flat_map(|stream| &stream.bundles);
        let active = bundles
            .filter(|(name, it)| it.waiting.is_none() && only.is_none_or(|only| only == *name));
        active.flat_map(|(_, it)| &it.offers).map(|offer| offer.definition.name.clone()).collect()
    }

    pub(super) fn bundles_of(&self, id: StreamId) -> Vec<RegisteredBundle> {
        let Some(stream) = self.streams.get(&id) else { return Vec::new() };
        let standing = stream.bundles.iter().map(|(name, bundle)| RegisteredBundle {
            status: Some(bundle.status(name)),
            tools: bundle.offers.iter().map(|offer| offer.definition.name.to_string()).collect(),
        });
        let rejected =
            stream.rejected.iter().map(|(name, (objection, offered))| RegisteredBundle {
                status: Some(status(name, BundleState::Rejected, Some(objection))),
                tools: offered.clone(),
            });
        let mut all: Vec<_> = standing.chain(rejected).collect();
        all.sort_by_key(|bundle| bundle.status.as_ref().map(|status| status.bundle.clone()));
        all
    }

    fn remove_all(&mut self, id: StreamId, names: Vec<String>) -> Vec<Notice> {
        let before = self.snapshot();
        let retire = |old| Notice { stream: id, retired: Some(old), activated: None, status: None };
        let mut notices: Vec<_> =
            names.iter().filter_map(|name| self.remove(id, name)).map(retire).collect();
        if !notices.is_empty() {
            notices.extend(self.promote(&before));
        }
        notices
    }

    /// Returns the bundle's id if it was active.
    fn remove(&mut self, id: StreamId, name: &str) -> Option<BundleId> {
        let stream = self.streams.get_mut(&id)?;
        let bundle = stream.bundles.remove(name)?;
        if self.standbys.remove(&bundle.id).is_some() {
            return None;
        }
        for offer in &bundle.offers {
            self.holdings.release(&stream.scope, &offer.definition.name, bundle.id);
        }
        Some(bundle.id)
    }

    /// Activates each standby that now fits whole, oldest first.
    fn promote(&mut self, before: &Snapshot) -> Vec<Notice> {
        let waiting: Vec<_> = self.standbys.values().cloned().collect();
        let placed = waiting.iter().filter_map(|(id, name)| self.place(*id, name, before));
        placed.filter(|notice| notice.activated.is_some()).collect()
    }

    /// Gives a standby all of its names, or notes why it can have none.
    fn place(&mut self, id: StreamId, name: &str, before: &Snapshot) -> Option<Notice> {
        let Stream { scope, replica, bundles, .. } = self.streams.get_mut(&id)?;
        let bundle = bundles.get_mut(name)?;
        let clash = self.holdings.definition_clash(scope, &bundle.offers);
        bundle.waiting = clash.or_else(|| self.holdings.scope_clash(scope, &bundle.offers));
        let activated = bundle.waiting.is_none().then_some(bundle.id);
        if activated.is_some() {
            self.standbys.remove(&bundle.id);
            self.clock += 1;
            for offer in &bundle.offers {
                let earlier = Holdings::seniority(before, scope, &offer.definition.name, replica);
                let route = Route {
                    stream: id,
                    bundle: bundle.id,
                    replica: replica.clone(),
                    seniority: earlier.unwrap_or(self.clock),
                    superseded: false,
                    terms: offer.terms.clone(),
                };
                self.holdings.hold(scope, offer, route, before);
            }
        }
        Some(Notice { stream: id, retired: None, activated, status: Some(bundle.status(name)) })
    }
}

impl Bundle {
    fn status(&self, name: &str) -> BundleStatus {
        let state = if self.waiting.is_some() { BundleState::Standby } else { BundleState::Active };
        status(name, state, self.waiting.as_ref())
    }
}

fn status(bundle: &str, state: BundleState, objection: Option<&Objection>) -> BundleStatus {
    BundleStatus {
        bundle: bundle.into(),
        state: state.into(),
        reason: objection.map(|objection| objection.error.clone()),
        tools: objection.map(|objection| objection.tools.clone()).unwrap_or_default(),
    }
}
