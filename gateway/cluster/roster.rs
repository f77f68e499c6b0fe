//! The nodes that this one knows of, and the task that keeps dialling each.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};
use tracing::{info, warn};

use super::{Cluster, etcd::LEASE, follow, neighbour::Neighbour};
use crate::{gateway::Node, proto::v1::ClusterNode};

const REDIAL: Duration = Duration::from_millis(500);
/// A node that etcd does not list is dialled for this long after it was last heard of.
const REMEMBERED_FOR: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Roster {
    /// By address.
    members: BTreeMap<String, Member>,
    /// The other nodes' addresses in etcd, when it was last reached.
    listed: BTreeSet<String>,
    /// None until the first attempt has ended.
    etcd: Option<Result<(), String>>,
    /// When the present session with etcd began.
    etcd_since: Option<Instant>,
    /// By node id: the edition of our bundles that is in force there.
    pub applied: HashMap<String, u64>,
}

struct Member {
    /// None until the first attempt has ended.
    link: Option<Result<Arc<Neighbour>, String>>,
    heard_of: Instant,
    redial: Arc<Notify>,
}

impl Roster {
    /// What keeps a node at `own` address from joining. One that is cut off from all others would
    /// answer as if their tools did not exist. One bad neighbour among several is no obstacle.
    ///
    /// Only a node that has joined can say who the others are. An etcd that lists none may have
    /// lost them, so they get the time of a lease to register again.
    pub(super) fn obstacle(&self, own: &str) -> Option<String> {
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

    pub(super) fn all_know(&self, edition: u64) -> bool {
        self.linked().all(|it| self.applied.get(&it.id).is_some_and(|&known| known >= edition))
    }

    pub(super) fn linked(&self) -> impl Iterator<Item = &Arc<Neighbour>> {
        self.members.values().filter_map(|member| member.link.as_ref()?.as_ref().ok())
    }
}

impl Cluster {
    pub(super) fn note_listed(self: &Arc<Self>, node: &Arc<Node>, listed: BTreeSet<String>) {
        listed.iter().for_each(|address| self.hear_of(node, address));
        self.roster.send_modify(|roster| roster.listed = listed);
    }

    /// Dials it now, unless it is linked.
    pub(super) fn hear_of(self: &Arc<Self>, node: &Arc<Node>, address: &str) {
        if address == self.address {
            return;
        }
        self.roster.send_modify(|roster| {
            let member = roster.members.entry(address.into()).or_insert_with(|| {
                let redial = Arc::new(Notify::new());
                let dialling =
                    self.clone().stay_linked(node.clone(), address.into(), redial.clone());
                node.tasks.spawn(node.closing.clone().run_until_cancelled_owned(dialling));
                Member { link: None, heard_of: Instant::now(), redial }
            });
            member.heard_of = Instant::now();
            member.redial.notify_waiters();
        });
    }

    /// Returns whether that is news.
    pub(super) fn note_link(&self, address: &str, link: Result<Arc<Neighbour>, String>) -> bool {
        let mut is_news = false;
        self.roster.send_modify(|roster| {
            let Some(member) = roster.members.get_mut(address) else { return };
            if matches!(member.link, Some(Ok(_))) {
                member.heard_of = Instant::now();
            }
            is_news =
                member.link.as_ref().is_none_or(|it| it.as_ref().err() != link.as_ref().err());
            member.link = Some(link);
        });
        is_news
    }

    /// This node, then the others; and what keeps it from etcd.
    pub fn describe(&self, node: &Node) -> (Vec<ClusterNode>, String) {
        let roster = self.roster.borrow();
        let entry = |node_id: &str, address: &str, problem: &str| ClusterNode {
            node_id: node_id.into(),
            address: address.into(),
            linked: !node_id.is_empty(),
            problem: problem.into(),
        };
        let others = roster.members.iter().filter_map(|(address, member)| match &member.link {
            Some(Ok(neighbour)) => {
                Some(entry(&neighbour.id, address, &neighbour.difference.lock()))
            }
            Some(Err(why)) if roster.listed.contains(address) => Some(entry("", address, why)),
            _ => None,
        });
        let nodes = [entry(&node.id, &self.address, "")].into_iter().chain(others).collect();
        (nodes, roster.etcd.clone().and_then(Result::err).unwrap_or_default())
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    /// Boxed, since following a node can start the dialling of another.
    fn stay_linked(
        self: Arc<Self>,
        node: Arc<Node>,
        address: String,
        redial: Arc<Notify>,
    ) -> futures_util::future::BoxFuture<'static, ()> {
        Box::pin(async move {
            let mut has_left = false;
            loop {
                let asked_again = redial.notified();
                let end = follow::run(&node, &self, &address).await;
                let why = end.clone().err().unwrap_or_else(|| "it has stopped".into());
                let was_linked = self.roster.borrow().linked().any(|it| it.address == address);
                has_left = if was_linked { end.is_ok() } else { has_left };
                match self.note_link(&address, Err(why.clone())) {
                    true if end.is_ok() => info!("the node at {address} has stopped"),
                    true if !has_left => warn!("no link to the node at {address}: {why}"),
                    _ => {}
                }
                if self.forget_if_gone(&address) {
                    return;
                }
                let _ = timeout(REDIAL, asked_again).await;
            }
        })
    }

    /// Without etcd nobody is forgotten: it could not tell us of their return.
    fn forget_if_gone(&self, address: &str) -> bool {
        self.roster.send_if_modified(|roster| {
            let is_gone = roster.etcd == Some(Ok(()))
                && !roster.listed.contains(address)
                && roster
                    .members
                    .get(address)
                    .is_some_and(|it| it.heard_of.elapsed() > REMEMBERED_FOR);
            is_gone && roster.members.remove(address).is_some()
        })
    }
}
