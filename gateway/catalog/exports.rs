//! This node's bundles, as other nodes are to know them.

use std::{collections::BTreeSet, sync::Arc};

use rpds::{HashTrieMapSync, RedBlackTreeMapSync};

use super::{Bundle, BundleId};

/// A follower that is further behind has all its bundles compared.
const MAX_LOGGED: usize = if cfg!(test) { 4 } else { 4096 };

#[derive(Debug, Clone, Default)]
pub(in crate::gateway) struct Exports {
    /// Rises with each change.
    pub edition: u64,
    pub lacks_etcd: bool,
    bundles: HashTrieMapSync<BundleId, Arc<Bundle>>,
    /// The bundle that each edition after `logged_since` has changed, if it was about one.
    log: RedBlackTreeMapSync<u64, BundleId>,
    logged_since: u64,
}

pub(in crate::gateway) struct ExportChanges {
    /// Each with whether it is new.
    pub changed: Vec<(Arc<Bundle>, bool)>,
    pub gone: Vec<BundleId>,
}

impl Exports {
    /// It takes time in proportion to what has changed.
    pub fn since(&self, sent: &Self) -> ExportChanges {
        let ids: BTreeSet<_> = match sent.edition >= self.logged_since {
            true => self.log.range(sent.edition + 1..).map(|(_, id)| id).collect(),
            false => self.bundles.keys().chain(sent.bundles.keys()).collect(),
        };
        let (mut changed, mut gone) = (Vec::new(), Vec::new());
        for id in ids {
            match (sent.bundles.get(id), self.bundles.get(id)) {
                (Some(earlier), Some(now)) if Arc::ptr_eq(earlier, now) => {}
                (earlier, Some(now)) => changed.push((now.clone(), earlier.is_none())),
                (earlier, None) => gone.extend(earlier.map(|it| it.id)),
            }
        }
        ExportChanges { changed, gone }
    }

    pub(super) fn put(&mut self, bundle: &Bundle) {
        self.bundles.insert_mut(bundle.id, Arc::new(bundle.clone()));
        self.note(bundle.id);
    }

    pub(super) fn remove(&mut self, id: BundleId) {
        if self.bundles.remove_mut(&id) {
            self.note(id);
        }
    }

    pub(super) fn clear(&mut self) {
        let (edition, lacks_etcd) = (self.edition + 1, self.lacks_etcd);
        *self = Self { edition, lacks_etcd, logged_since: edition, ..Self::default() };
    }

    fn note(&mut self, id: BundleId) {
        self.edition += 1;
        self.log.insert_mut(self.edition, id);
        if let Some((&oldest, _)) = self.log.first().filter(|_| self.log.size() > MAX_LOGGED) {
            self.log.remove_mut(&oldest);
            self.logged_since = oldest;
        }
    }
}
