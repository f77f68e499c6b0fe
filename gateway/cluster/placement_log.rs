//! Keeps placements in etcd, so that a cluster with no database has them after all its nodes have stopped.
//!
//! A key is named after its content, so no write overwrites another, and each deletes the oldest keys.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use prost::Message;
use tonic::Status;

use super::{
    Cluster,
    etcd::{Etcd, Write},
    wire::{ChatPlacement, ListPlacementsResponse},
};
use crate::gateway::{catalog::stable_digest, db::now};

pub(super) const FOLDER: &str = "placements";
/// No more than a node keeps in memory at the least.
const MAX_PLACEMENTS: usize = 50_000;
pub(in crate::gateway) const PLACEMENTS_PER_KEY: usize = 500;
/// Callers decide how many chats there are, and must not be able to fill etcd's history.
const PAUSE_PER_KEY: Duration = Duration::from_millis(5);
const PAUSE_PER_PLACEMENT: Duration = Duration::from_millis(1);

/// What a node remembers of where chats' state is.
pub(in crate::gateway) trait PlacementMemory: Send + Sync {
    fn learn(&self, known: ListPlacementsResponse);
    /// Some node has just written these to etcd.
    fn note_saved(&self, saved: &ListPlacementsResponse);
    /// etcd has none, and may have lost them.
    fn refill_etcd(&self);
}

/// This node's view of the keys.
#[derive(Default)]
pub(super) struct PlacementLog {
    /// The last session's connection. It outlasts the session, for the calls that end in a stop.
    pub etcd: Option<Arc<Etcd>>,
    /// By a key's name, which begins with its time: how many placements it has.
    sizes: BTreeMap<String, usize>,
    total: usize,
}

impl PlacementLog {
    pub(super) fn is_empty(&self) -> bool {
        self.sizes.is_empty()
    }

    /// A deleted key has an empty value.
    pub(super) fn read(&mut self, name: &str, value: &[u8]) -> ListPlacementsResponse {
        let read = ListPlacementsResponse::decode(value).unwrap_or_default();
        self.total -= self.sizes.remove(name).unwrap_or(0);
        if !read.by_chat.is_empty() {
            self.total += read.by_chat.len();
            self.sizes.insert(name.into(), read.by_chat.len());
        }
        read
    }

    /// Names sort by time. A key of old placements has theirs, and any other is the last.
    fn name_for(&self, old_since: Option<i64>, suffix: &str) -> String {
        let time = |name: &String| name.split_once('-')?.0.parse::<i64>().ok();
        let next = || now().max(self.sizes.keys().rev().find_map(time).unwrap_or(0) + 1);
        format!("{:020}-{suffix}", old_since.unwrap_or_else(next))
    }

    /// The keys before this one are too many.
    fn oldest_to_keep(&self) -> Option<&str> {
        let mut left = self.total;
        let mut kept = self.sizes.iter().skip_while(|it| {
            left -= it.1;
            left >= MAX_PLACEMENTS
        });
        kept.next().map(|it| it.0.as_str())
    }
}

impl Cluster {
    /// Takes at most [`PLACEMENTS_PER_KEY`], and says how long to wait before the next.
    pub(in crate::gateway) async fn save_placements(
        &self,
        batch: &BTreeMap<u64, ChatPlacement>,
        is_old: bool,
    ) -> Result<Duration, Status> {
        let by_chat = batch.clone().into_iter().collect();
        let placements = ListPlacementsResponse { by_chat, is_restored: false };
        // Nodes that write the same placements again then write one key.
        let id = format!("{:016x}", stable_digest([&*format!("{batch:?}")]));
        let key = |name: &str| format!("{}{FOLDER}/{name}", self.etcd_prefix());
        let (etcd, writes) = {
            let log = self.placement_log.lock();
            let old_since = batch.values().map(|it| it.since).max().filter(|_| is_old);
            let name = log.name_for(old_since, &id);
            // etcd refuses to put a key where the same transaction deletes.
            let trim = log
                .oldest_to_keep()
                .filter(|it| **it < *name)
                .map(|it| Write::DeleteRange(key(""), key(it)));
            let put = Write::Permanent(key(&name), placements.encode_to_vec());
            (log.etcd.clone(), trim.into_iter().chain([put]))
        };
        etcd.ok_or_else(|| Status::unavailable("etcd is out of reach"))?
            .write(None, writes)
            .await?;
        Ok(PAUSE_PER_KEY + PAUSE_PER_PLACEMENT * batch.len() as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_placements_are_kept() {
        let by_chat = (0..500).map(|it| (it, ChatPlacement::default())).collect();
        let value = ListPlacementsResponse { by_chat, is_restored: false }.encode_to_vec();
        let (mut log, mut names) = (PlacementLog::default(), Vec::new());
        for at in 0..103_usize {
            names.push(log.name_for(None, ["z", "a"][at % 2]));
            log.read(&names[at], &value);
            assert_eq!(log.oldest_to_keep(), Some(&*names[at.saturating_sub(99)]));
        }
        names[..50].iter().for_each(|it| _ = log.read(it, b""));
        assert_eq!((log.total, log.oldest_to_keep()), (26_500, Some(&*names[50])));
        assert!(log.name_for(Some(now() - 60_000), "z") < names[50]);
    }
}
