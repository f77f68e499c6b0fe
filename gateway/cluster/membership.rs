//! The nodes that this one knows of.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::{sync::Notify, time::Instant};

use super::{etcd::LEASE, peer::Peer};

/// Less than another node waits before it moves a chat away from our replica.
const MAX_ACKNOWLEDGEMENT_GAP: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Membership {
    /// By address.
    pub members: BTreeMap<String, Member>,
    /// The other nodes' addresses in etcd, when it was last reached.
    pub listed: BTreeSet<String>,
    /// None until the first attempt has ended.
    pub etcd: Option<Result<(), String>>,
    /// When the present session with etcd began.
    etcd_since: Option<Instant>,
    /// By node id: the edition of our bundles that is in force there.
    applied: HashMap<String, u64>,
    /// Likewise: when it last said so, which it does each second.
    acknowledged: HashMap<String, Instant>,
    /// The last time at which some node could not reach this one.
    last_gap: Option<Instant>,
}

pub(super) struct Member {
    /// None until the first attempt has ended.
    pub link: Option<Result<Arc<Peer>, String>>,
    pub last_seen: Instant,
    pub redial: Arc<Notify>,
}

impl Membership {
    /// What keeps a node at `own` address from joining. One that is cut off from all others would
    /// answer as if their tools did not exist. One bad peer among several is no obstacle.
    ///
    /// Only a node that has joined can say who the others are. An etcd that lists none may have
    /// lost them, so they get the time of a lease to register again.
    pub(super) fn why_not_joined(&self, own: &str) -> Option<String> {
        let followers = || self.linked().filter(|it| self.applied.contains_key(&it.id));
        let is_alone = self.etcd == Some(Ok(())) && self.listed.is_empty();
        Some(if self.members.values().any(|member| member.link.is_none()) {
            "it is still dialling the other nodes".into()
        } else if followers().any(|it| it.has_joined.load(Relaxed)) {
            return None;
        } else if is_alone || followers().next().is_some() {
            match self.etcd_since {
                Some(since) if since.elapsed() >= LEASE => return None,
                Some(_) => format!("it waits {LEASE:?} for running nodes to register in etcd"),
                None => "it has reached neither etcd nor a node that has joined".into(),
            }
        } else if self.listed.contains(own) {
            format!("another node advertises {own} too; check --advertise")
        } else if self.linked().next().is_some() {
            format!("no other node reaches it at {own}; check --advertise")
        } else if self.etcd == Some(Ok(())) {
            "it reaches none of the nodes that etcd lists".into()
        } else {
            "it has reached neither etcd nor another node".into()
        })
    }

    /// Returns how etcd was before.
    pub(super) fn note_etcd(&mut self, health: Result<(), String>) -> Option<Result<(), String>> {
        self.etcd_since = health.is_ok().then(Instant::now);
        self.etcd.replace(health)
    }

    /// Returns whether the edition is news.
    pub(super) fn note_acknowledgement(&mut self, follower: &str, edition: u64) -> bool {
        if !self.is_in_touch(follower) {
            self.last_gap = Some(Instant::now());
        }
        self.acknowledged.insert(follower.into(), Instant::now());
        self.applied.insert(follower.into(), edition) != Some(edition)
    }

    pub(super) fn forget_follower(&mut self, follower: &str) {
        self.applied.remove(follower);
        self.acknowledged.remove(follower);
        self.last_gap = Some(Instant::now());
    }

    /// Whether every other node could reach this one all the time since then.
    pub(super) fn was_reachable_since(&self, time: Instant) -> bool {
        let follows =
            |it: &Member| matches!(&it.link, Some(Ok(peer)) if self.is_in_touch(&peer.id));
        self.last_gap.is_none_or(|it| it < time) && self.members.values().all(follows)
    }

    fn is_in_touch(&self, follower: &str) -> bool {
        self.acknowledged.get(follower).is_some_and(|it| it.elapsed() < MAX_ACKNOWLEDGEMENT_GAP)
    }

    pub(super) fn all_know(&self, edition: u64) -> bool {
        self.linked().all(|it| self.applied.get(&it.id).is_some_and(|&known| known >= edition))
    }

    pub(super) fn linked(&self) -> impl Iterator<Item = &Arc<Peer>> {
        self.members.values().filter_map(|member| member.link.as_ref()?.as_ref().ok())
    }
}
