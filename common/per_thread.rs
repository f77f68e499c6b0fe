//! A value of which each thread changes its own copy, so that threads do not take turns at one.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// With more threads than this, some share a copy.
const COPIES: usize = 16;

/// On a cache line of its own.
#[derive(Debug, Default)]
#[repr(align(128))]
struct Padded<T>(T);

#[derive(Debug, Default)]
pub(crate) struct PerThread<T>([Padded<T>; COPIES]);

impl<T> PerThread<T> {
    pub(crate) fn own(&self) -> &T {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static INDEX: usize = THREADS.fetch_add(1, Relaxed) % COPIES);
        &self.0[INDEX.with(|it| *it)].0
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|it| &it.0)
    }
}
