//! Tells those who follow a resource that it has changed.
//!
//! Each has a flag and no queue, so a provider that floods wakes only its own resources' followers.

use std::sync::Arc;

use dashmap::DashMap;
use tokio::sync::{broadcast, watch};

use crate::proto::{Scope, extras::MAX_URI_BYTES, v1::ResourceUpdated};

const MAX_UNSENT: usize = 1024;

/// With a URI, and the subject that it concerns. An empty one stands for all.
type Key = (Scope, String, String);

pub(in crate::gateway) struct ResourceUpdates {
    followed: Arc<DashMap<Key, watch::Sender<()>>>,
    /// Those of this node's own providers, for other nodes.
    pub own: broadcast::Sender<Key>,
}

impl ResourceUpdates {
    pub(super) fn new() -> Self {
        Self { followed: Arc::default(), own: broadcast::Sender::new(MAX_UNSENT) }
    }

    pub(super) fn note_own(
        &self,
        scope: &Scope,
        ResourceUpdated { uri, subject }: ResourceUpdated,
    ) {
        if (1..=MAX_URI_BYTES).contains(&uri.len()) && subject.len() <= MAX_URI_BYTES {
            let key = (scope.clone(), uri, subject);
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

    pub fn follow(&self, scope: Scope, uri: &str, subject: &str) -> Follower {
        let keys = ["", subject].map(|it| (scope.clone(), uri.to_owned(), it.to_owned()));
        let updates = Some(keys.clone().map(|it| self.followed.entry(it).or_default().subscribe()));
        Follower { followed: self.followed.clone(), keys, updates }
    }
}

pub(in crate::gateway) struct Follower {
    followed: Arc<DashMap<Key, watch::Sender<()>>>,
    keys: [Key; 2],
    /// None only while dropping.
    updates: Option<[watch::Receiver<()>; 2]>,
}

impl Follower {
    pub async fn next(&mut self) {
        if let Some([for_all, own]) = &mut self.updates {
            // The sender stays for as long as it has a receiver.
            tokio::select! {
                _ = for_all.changed() => {}
                _ = own.changed() => {}
            }
        }
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        self.updates = None;
        for key in &self.keys {
            self.followed.remove_if(key, |_, it| it.receiver_count() == 0);
        }
    }
}
