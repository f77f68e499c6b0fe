//! Keeps dialling each node that this one has heard of.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};
use tracing::{info, warn};

use super::{Cluster, follow, membership::Member, peer::Peer};
use crate::proto::v1::ClusterNode;

const REDIAL: Duration = Duration::from_millis(500);
/// A node that etcd does not list is dialled for this long after it was last heard of.
const REMEMBERED_FOR: Duration = Duration::from_secs(30);

impl Cluster {
    pub(super) fn note_listed(self: &Arc<Self>, listed: BTreeSet<String>) {
        listed.iter().for_each(|address| self.discover(address));
        self.membership.send_modify(|membership| membership.listed = listed);
    }

    /// Dials it now, unless it is linked.
    pub(super) fn discover(self: &Arc<Self>, address: &str) {
        if address == self.address() {
            return;
        }
        self.membership.send_modify(|membership| {
            let member = membership.members.entry(address.into()).or_insert_with(|| {
                let redial = Arc::new(Notify::new());
                let dialling = self.clone().stay_linked(address.into(), redial.clone());
                self.shutdown.spawn_until_closing(dialling);
                let has_vote = !self.joined.is_cancelled();
                Member { link: None, last_seen: Instant::now(), has_left: false, has_vote, redial }
            });
            member.last_seen = Instant::now();
            member.redial.notify_waiters();
        });
    }

    /// Returns whether that is news.
    pub(super) fn note_link(&self, address: &str, link: Result<Arc<Peer>, String>) -> bool {
        let mut is_news = false;
        self.membership.send_modify(|membership| {
            let Some(member) = membership.members.get_mut(address) else { return };
            if matches!(member.link, Some(Ok(_))) {
                member.last_seen = Instant::now();
            }
            is_news =
                member.link.as_ref().is_none_or(|it| it.as_ref().err() != link.as_ref().err());
            member.has_left &= link.is_err();
            member.has_vote |= link.is_ok();
            member.link = Some(link);
        });
        is_news
    }

    /// Returns whether its last link ended because it stopped.
    fn note_end(&self, address: &str, has_stopped: bool) -> bool {
        let mut has_left = false;
        self.membership.send_modify(|membership| {
            let Some(member) = membership.members.get_mut(address) else { return };
            if has_stopped && matches!(member.link, Some(Ok(_))) {
                member.has_left = true;
                // As etcd will say, unless it is down.
                membership.listed.remove(address);
            }
            has_left = member.has_left;
        });
        has_left
    }

    /// This node, then the others; and what keeps it from etcd.
    pub fn describe(&self) -> (Vec<ClusterNode>, String) {
        let membership = self.membership.borrow();
        let entry = |node_id: &str, address: &str, problem: &str| ClusterNode {
            node_id: node_id.into(),
            address: address.into(),
            linked: !node_id.is_empty(),
            problem: problem.into(),
        };
        let others = membership.members.iter().filter_map(|(address, member)| match &member.link {
            Some(Ok(peer)) => Some(entry(&peer.id, address, &peer.difference.lock())),
            Some(Err(why)) if membership.listed.contains(address) => Some(entry("", address, why)),
            _ => None,
        });
        let nodes = [entry(self.node_id(), self.address(), "")].into_iter().chain(others).collect();
        (nodes, membership.etcd.clone().and_then(Result::err).unwrap_or_default())
    }

    /// Boxed, since following a node can start the dialling of another.
    fn stay_linked(
        self: Arc<Self>,
        address: String,
        redial: Arc<Notify>,
    ) -> futures_util::future::BoxFuture<'static, ()> {
        Box::pin(async move {
            loop {
                let asked_again = redial.notified();
                let end = follow::run(&self, &address).await;
                let why = end.clone().err().unwrap_or_else(|| "it has stopped".into());
                let has_left = self.note_end(&address, end.is_ok());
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
        self.membership.send_if_modified(|membership| {
            let is_gone = membership.etcd == Some(Ok(()))
                && !membership.listed.contains(address)
                && membership
                    .members
                    .get(address)
                    .is_some_and(|it| it.last_seen.elapsed() > REMEMBERED_FOR);
            is_gone && membership.members.remove(address).is_some()
        })
    }
}
