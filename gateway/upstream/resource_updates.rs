//! Tells those who follow a resource that it has changed.
//!
//! Each has a flag and no queue, so a provider that floods wakes only its own resources' followers.

use std::sync::Arc;

use dashmap::DashMap;
use tokio::sync::{broadcast, watch};

use crate::proto::{Scope, extras::MAX_URI_BYTES};

const MAX_UNSENT: usize = 1024;

type Key = (Scope, String);

pub(in crate::gateway) struct ResourceUpdates {
    followed: Arc<DashMap<Key, watch::Sender<()>>>,
    /// Those of this node's own providers, for other nodes.
    pub own: broadcast::Sender<Key>,
}

impl ResourceUpdates {
    pub(super) fn new() -> Self {
        Self { followed: Arc::default(), own: broadcast::Sender::new(MAX_UNSENT) }
    }

    pub(super) fn note_own(&self, scope: &Scope, uri: String) {
        if (1..=MAX_URI_BYTES).contains(&uri.len()) {
            let key = (scope.clone(), uri);
            self.note(&key);
            let _ = self.own.send(key);
        }
    }

    pub fn note(&self, key: &Key) {
        self.followed.get(key).inspect(|it| it.send_replace(()));
    }

    /// For when some were missed.
    pub fn note_all(&self) {
        self.followed.iter().for_each(|it| it.send_replace(()));
    }

    pub fn follow(&self, scope: Scope, uri: &str) -> Follower {
        let key = (scope, uri.to_owned());
        let updates = Some(self.followed.entry(key.clone()).or_default().subscribe());
        Follower { followed: self.followed.clone(), key, updates }
    }
}

pub(in crate::gateway) struct Follower {
    followed: Arc<DashMap<Key, watch::Sender<()>>>,
    key: Key,
    /// None only while dropping.
    updates: Option<watch::Receiver<()>>,
}

impl Follower {
    pub async fn next(&mut self) {
        if let Some(updates) = &mut self.updates {
            // The sender stays for as long as it has a receiver.
            let _ = updates.changed().await;
        }
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        self.updates = None;
        self.followed.remove_if(&self.key, |_, it| it.receiver_count() == 0);
    }
}
