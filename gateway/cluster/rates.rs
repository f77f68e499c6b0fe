//! Carries what each node has counted against rates to the others.
//!
//! An exchange goes both ways, so a node that has spent its share learns at once what is left.

use std::{collections::HashMap, mem, sync::atomic::Ordering::Relaxed, time::Duration};

use futures_util::future::join_all;
use tokio::time::timeout;
use tonic::Code;

use super::{
    Cluster, Peer,
    wire::{RateCount, RateLevel, ShareCountsRequest, ShareCountsResponse},
};
use crate::gateway::auth::Spending;

const INTERVAL: Duration = Duration::from_millis(100);
/// A call near the end of its rate may wait this long for a frozen node.
const EXCHANGE_TIMEOUT: Duration = Duration::from_millis(300);

#[derive(Default)]
pub(super) struct UnsharedCounts {
    /// By node id, and then by rate and subject. A node that is absent is sent levels instead.
    for_peer: HashMap<String, HashMap<(String, String), u32>>,
    /// What the next round of exchanges will confirm.
    unconfirmed: Vec<Spending>,
}

impl UnsharedCounts {
    fn add(&mut self, spendings: Vec<Spending>) {
        for Spending { rate, subject, calls } in &spendings {
            for counts in self.for_peer.values_mut() {
                *counts.entry((rate.name.clone(), subject.clone())).or_default() += calls;
            }
        }
        self.unconfirmed.extend(spendings);
    }

    /// None for a node that lacks earlier ones. It is kept counts from now on.
    fn take_for(&mut self, peer: &str) -> Option<Vec<RateCount>> {
        let counts = self.for_peer.insert(peer.into(), HashMap::new())?.into_iter();
        Some(counts.map(|((rate, subject), calls)| RateCount { rate, subject, calls }).collect())
    }
}

impl Cluster {
    /// Never ends.
    pub(super) async fn keep_sharing_counts(&self) {
        let sharing = self.authority.policy().sharing.clone();
        loop {
            let is_wanted = timeout(INTERVAL, sharing.wanted.notified()).await.is_ok();
            let peers = self.peers();
            sharing.other_nodes.store(peers.len() as u32, Relaxed);
            let (requests, sent) = {
                let mut unshared = self.unshared_counts.lock();
                unshared.add(sharing.take_unsent());
                unshared.for_peer.retain(|id, _| peers.iter().any(|it| it.id == *id));
                let requests =
                    Vec::from_iter(peers.iter().map(|it| (it, unshared.take_for(&it.id))));
                (requests, mem::take(&mut unshared.unconfirmed))
            };
            let is_due = |it: &(_, Option<_>)| is_wanted || !sent.is_empty() || it.1.is_none();
            join_all(
                requests
                    .into_iter()
                    .filter(is_due)
                    .map(|(peer, counts)| self.exchange(peer, counts)),
            )
            .await;
            sharing.confirm(sent);
        }
    }

    /// Before the node serves, so that a restart gives nobody a new allowance.
    pub(super) async fn learn_levels(&self) {
        self.authority.policy().sharing.other_nodes.store(self.peers.len() as u32, Relaxed);
        let node_id = self.node_id().into();
        let request = &ShareCountsRequest { node_id, wants_levels: true, ..Default::default() };
        for answer in self.ask_all(|it| async move { it.share_counts(request.clone()).await }).await
        {
            self.add_counts(answer.counts);
            self.merge_levels(answer.levels);
        }
    }

    async fn exchange(&self, peer: &Peer, counts: Option<Vec<RateCount>>) {
        let levels = if counts.is_none() { self.levels() } else { Vec::new() };
        let request = ShareCountsRequest {
            node_id: self.node_id().into(),
            counts: counts.unwrap_or_default(),
            levels,
            wants_levels: false,
        };
        match timeout(EXCHANGE_TIMEOUT, peer.share_counts(request)).await {
            Ok(Ok(response)) => self.add_counts(response.counts),
            // An earlier release, which counts alone.
            Ok(Err(status)) if status.code() == Code::Unimplemented => {}
            // It may or may not have them, and levels can be sent twice.
            _ => _ = self.unshared_counts.lock().for_peer.remove(&peer.id),
        }
    }

    pub(super) fn answer_exchange(&self, request: ShareCountsRequest) -> ShareCountsResponse {
        self.add_counts(request.counts);
        self.merge_levels(request.levels);
        let levels = if request.wants_levels { self.levels() } else { Vec::new() };
        let policy = self.authority.policy();
        let mut unshared = self.unshared_counts.lock();
        unshared.add(policy.sharing.take_unsent());
        let is_known = unshared.for_peer.contains_key(&request.node_id);
        let counts = is_known.then(|| unshared.take_for(&request.node_id)).flatten();
        ShareCountsResponse { counts: counts.unwrap_or_default(), levels }
    }

    fn merge_levels(&self, levels: Vec<RateLevel>) {
        let policy = self.authority.policy();
        for RateLevel { rate, subject, refill_nanos } in levels {
            let refill = Duration::from_nanos(refill_nanos);
            policy.rates.get(&rate).inspect(|it| it.merge_level(&subject, refill));
        }
    }

    fn add_counts(&self, counts: Vec<RateCount>) {
        let policy = self.authority.policy();
        for RateCount { rate, subject, calls } in counts {
            policy.rates.get(&rate).inspect(|it| it.add_others_calls(&subject, calls));
        }
    }

    fn levels(&self) -> Vec<RateLevel> {
        let policy = self.authority.policy();
        let levels = policy.rates.values().flat_map(|rate| {
            rate.levels().into_iter().map(|(subject, refill)| RateLevel {
                rate: rate.name.clone(),
                subject,
                refill_nanos: refill.as_nanos() as u64,
            })
        });
        levels.collect()
    }
}
