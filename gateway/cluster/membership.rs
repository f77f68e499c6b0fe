//! The nodes that this one knows of.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::{sync::Notify, time::Instant};

use super::{etcd::LEASE, peer::Peer};

/// A node that has not heard from another for this long knows that it may have missed news.
pub(in crate::gateway) const MAX_ACKNOWLEDGEMENT_GAP: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
#[error("it reaches only {reached} of the cluster's {all} nodes, itself included")]
pub(in crate::gateway) struct NoMajority {
    reached: usize,
    all: usize,
}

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
    /// Its last link ended because it stopped in good order.
    pub has_left: bool,
    /// False for one that came after this node had joined, until they are linked. It may be set up
    /// wrongly, and never serve.
    pub has_vote: bool,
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
        self.last_gap.is_none_or(|it| it < time) && self.running().all(|it| follows(it.1))
    }

    /// The other nodes that may be serving calls.
    fn running(&self) -> impl Iterator<Item = (&String, &Member)> {
        self.members.iter().filter(|(address, it)| !it.has_left || self.listed.contains(*address))
    }

    pub(super) fn are_all(&self, others: &[&str]) -> bool {
        self.running().all(|it| others.contains(&it.0.as_str()))
    }

    /// Whether these and the node at `own` are more than the rest. Of two equal halves, the one
    /// with the lowest address in etcd wins, so at most one does.
    pub(super) fn check_majority(&self, own: &str, others: &[&str]) -> Result<(), NoMajority> {
        let voters = self.running().filter(|it| it.1.has_vote).map(|it| it.0.as_str());
        let (present, missing): (Vec<_>, Vec<_>) = voters.partition(|it| others.contains(it));
        let wins_tie = || {
            let lowest = present.iter().copied().fold(own, Ord::min);
            self.etcd_since.is_some_and(|it| it.elapsed() >= LEASE)
                && missing.iter().all(|it| *it > lowest || !self.listed.contains(*it))
        };
        let reached = present.len() + 1;
        match reached > missing.len() || reached == missing.len() && wins_tie() {
            true => Ok(()),
            false => Err(NoMajority { reached, all: reached + missing.len() }),
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    /// As the node at `own` sees a cluster of `all`, with what etcd lists if it reaches etcd.
    fn view(own: &str, all: &[&str], listed: Option<&[&str]>) -> Membership {
        let member = || Member {
            link: None,
            last_seen: Instant::now(),
            has_left: false,
            has_vote: true,
            redial: Arc::default(),
        };
        let others = all.iter().filter(|it| **it != own);
        Membership {
            members: others.map(|it| (it.to_string(), member())).collect(),
            listed: listed.unwrap_or(all).iter().map(|it| it.to_string()).collect(),
            etcd_since: listed.map(|_| Instant::now() - LEASE),
            ..Membership::default()
        }
    }

    #[test]
    fn of_two_sides_at_most_one_is_a_majority() {
        let mut random = fastrand::Rng::with_seed(19);
        for _ in 0..2000 {
            let all = &["a", "b", "c", "d", "e", "f"][..random.usize(2..=6)];
            let (left, right): (Vec<&str>, Vec<&str>) = all.iter().partition(|_| random.bool());
            let sides = [(left, random.bool()), (right, random.bool())];
            // A node that is cut off from etcd stays listed until its lease ends.
            let listed = sides.iter().filter(|it| it.1 || random.bool());
            let listed = Vec::from_iter(listed.flat_map(|it| it.0.iter().copied()));
            let wins = sides.iter().filter(|(side, has_etcd)| {
                side.split_first().is_some_and(|(own, others)| {
                    view(own, all, has_etcd.then_some(&listed)).check_majority(own, others).is_ok()
                })
            });
            let is_settled = sides[0].0.len() != sides[1].0.len()
                || sides.iter().all(|it| it.1)
                || sides.iter().any(|it| it.1 && it.0 == listed);
            let least = usize::from(is_settled);
            assert!((least..=1).contains(&wins.count()), "{sides:?} {listed:?}");
        }
    }

    #[test]
    fn a_node_that_has_stopped_in_good_order_has_no_vote() {
        let mut membership = view("c", &["a", "b", "c"], Some(&["c"]));
        assert!(membership.check_majority("c", &[]).is_err());
        membership.members.values_mut().for_each(|it| it.has_left = true);
        assert!(membership.check_majority("c", &[]).is_ok());
    }
}
