//! The keys that have lately come, gone or changed, so that a reader can catch up by those alone.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rpds::ListSync;

use crate::proto::Scope;

/// Of each of its two parts. A reader that is further behind compares all that it has.
const MAX_CHANGES: usize = 1 << 13;

/// A place in the log. The default is in none.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(in crate::gateway) struct Position(u64);

impl Position {
    /// Never used again, since copies of a snapshot can go separate ways.
    fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

#[derive(Debug, Clone)]
pub(in crate::gateway) struct ChangeLog<K> {
    start: Position,
    /// In each the latest is first.
    newer: Changes<K>,
    older: Changes<K>,
}

type Changes<K> = ListSync<(Position, Scope, K)>;

impl<K> Default for ChangeLog<K> {
    fn default() -> Self {
        Self { start: Position::new(), newer: Changes::new_sync(), older: Changes::new_sync() }
    }
}

impl<K: Clone> ChangeLog<K> {
    pub(super) fn add(&mut self, scope: &Scope, name: &K) {
        if self.newer.len() >= MAX_CHANGES {
            self.start = self.older.first().map_or(self.start, |it| it.0);
            self.older = std::mem::replace(&mut self.newer, Changes::new_sync());
        }
        self.newer.push_front_mut((Position::new(), scope.clone(), name.clone()));
    }

    pub fn end(&self) -> Position {
        self.newer.first().map_or(self.start, |it| it.0)
    }

    /// None if it does not reach back that far.
    pub fn since(&self, seen: Position) -> Option<Vec<(Scope, K)>> {
        let later = self.newer.iter().chain(&self.older).take_while(|it| it.0 != seen);
        let later = Vec::from_iter(later.map(|(_, scope, name)| (scope.clone(), name.clone())));
        (later.len() < self.newer.len() + self.older.len() || seen == self.start).then_some(later)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_gets_just_the_later_changes_or_learns_that_it_is_too_far_behind() {
        let (mut log, name) = (ChangeLog::default(), "t");
        let mut seen = vec![log.end()];
        for _ in 0..2 * MAX_CHANGES + 1 {
            log.add(&Scope::Everyone, &name);
            seen.push(log.end());
        }
        let count = |at: usize| log.since(seen[at]).map(|it| it.len());
        let places = [0, MAX_CHANGES - 1, MAX_CHANGES, 2 * MAX_CHANGES, 2 * MAX_CHANGES + 1];
        assert_eq!(places.map(count), [None, None, Some(MAX_CHANGES + 1), Some(1), Some(0)]);
        assert!(log.since(Position::default()).is_none());
    }
}
