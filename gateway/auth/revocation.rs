//! The end of a key, which every call with that key asks about.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tokio_util::sync::CancellationToken;

/// The flag is there because asking the token would take a lock.
#[derive(Debug, Default)]
pub(in crate::gateway) struct Revocation(AtomicBool, CancellationToken);

impl Revocation {
    pub(super) fn set(&self) {
        self.0.store(true, SeqCst);
        self.1.cancel();
    }

    pub(super) fn has_happened(&self) -> bool {
        self.0.load(SeqCst)
    }

    pub(super) fn token(&self) -> &CancellationToken {
        &self.1
    }
}
