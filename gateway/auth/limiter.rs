//! A rate for each of many subjects or addresses.
//!
//! It is our own because a bucket must be able to go into debt for other nodes' calls.

use std::{
    borrow::Borrow,
    hash::Hash,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use dashmap::DashMap;
use tokio::time::Instant;

use crate::gateway::config::Rate;

const MIN_COUNTS_BETWEEN_PRUNINGS: usize = 1024;

/// `S` is what its user keeps beside each bucket.
pub(in crate::gateway) struct Limiter<K: Hash + Eq, S = ()> {
    pub rate: Rate,
    /// Each with when it will be full again. One that is absent is full.
    buckets: DashMap<K, (Instant, S)>,
    counts_until_pruning: AtomicUsize,
}

/// One key's allowance at one moment.
pub(super) struct Bucket {
    /// How long it needs to be full again.
    pub refill: Duration,
    rate: Rate,
}

impl Bucket {
    fn interval(&self) -> Duration {
        (self.rate.per / self.rate.calls.get()).max(Duration::from_nanos(1))
    }

    /// How many calls it has. The error is how long until it has one.
    pub(super) fn left(&self) -> Result<u32, Duration> {
        let (interval, whole) = (self.interval(), self.interval() * self.rate.calls.get());
        match whole.checked_sub(self.refill + interval) {
            Some(spare) => Ok(1 + (spare.as_nanos() / interval.as_nanos()) as u32),
            None => Err(self.refill + interval - whole),
        }
    }

    /// Its debt is at most one period's calls, so that a long partition locks nobody out for longer.
    pub(super) fn take(&mut self, calls: u32) {
        let refill = self.refill.saturating_add(self.interval().saturating_mul(calls));
        self.refill = refill.min(self.interval() * self.rate.calls.get() * 2);
    }
}

impl<K: Hash + Eq, S: Default> Limiter<K, S> {
    pub fn new(rate: Rate) -> Self {
        let counts_until_pruning = MIN_COUNTS_BETWEEN_PRUNINGS.into();
        // There can be one for each of thousands of keys.
        Self { rate, buckets: DashMap::with_shard_amount(8), counts_until_pruning }
    }

    /// The error is how long until one more would be let through.
    pub fn count(&self, key: &K) -> Result<(), Duration>
    where
        K: Clone,
    {
        self.with(key, |bucket, _| bucket.left().map(|_| bucket.take(1)))
    }

    pub(super) fn with<Q, T>(&self, key: &Q, work: impl FnOnce(&mut Bucket, &mut S) -> T) -> T
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        let now = Instant::now();
        // Pruning visits every bucket. After as many counts as there are buckets, that is a
        // constant cost for each count, and the table at most doubles meanwhile.
        if self.counts_until_pruning.fetch_sub(1, Relaxed) == 1 {
            self.buckets.retain(|_, it| it.0 > now);
            self.buckets.shrink_to_fit();
            let next = self.buckets.len().max(MIN_COUNTS_BETWEEN_PRUNINGS);
            self.counts_until_pruning.store(next, Relaxed);
        }
        let new = || self.buckets.entry(key.to_owned()).or_insert_with(|| (now, S::default()));
        let (full_at, state) = &mut *self.buckets.get_mut(key).unwrap_or_else(new);
        let mut bucket = Bucket { refill: full_at.saturating_duration_since(now), rate: self.rate };
        let outcome = work(&mut bucket, state);
        *full_at = now + bucket.refill;
        outcome
    }

    /// Each bucket that is not full, with how long it needs.
    pub(super) fn refills(&self) -> Vec<(K, Duration)>
    where
        K: Clone,
    {
        let now = Instant::now();
        let used = self.buckets.iter().filter(|it| it.0 > now);
        used.map(|it| (it.key().clone(), it.0 - now)).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU32;

    use super::*;

    fn one_in(per: Duration) -> Limiter<usize> {
        Limiter::new(Rate { calls: NonZeroU32::MIN, per })
    }

    #[test]
    fn many_busy_subjects_are_seldom_scanned_and_none_is_forgotten() {
        let (limiter, subjects, mut scanned) = (one_in(Duration::from_secs(3600)), 150_000, 0);
        for subject in 0..subjects {
            if limiter.counts_until_pruning.load(Relaxed) == 1 {
                scanned += limiter.buckets.len();
            }
            assert_eq!(limiter.count(&subject), Ok(()));
        }
        assert!((1..2 * subjects).contains(&scanned), "{scanned}");
        assert!((0..subjects).all(|subject| limiter.count(&subject).is_err()));
    }

    #[tokio::test(start_paused = true)]
    async fn an_allowance_refills_evenly_and_a_debt_is_repaid_first() {
        let (second, limiter) = (
            Duration::from_secs(1),
            Limiter::<usize>::new(Rate::new(3, Duration::from_secs(3)).unwrap()),
        );
        assert_eq!([(); 4].map(|()| limiter.count(&0)), [Ok(()), Ok(()), Ok(()), Err(second)]);
        tokio::time::advance(second).await;
        assert_eq!([(); 2].map(|()| limiter.count(&0)), [Ok(()), Err(second)]);
        limiter.with(&0, |bucket, ()| bucket.take(2));
        assert_eq!(limiter.count(&0), Err(second * 3));
        limiter.with(&0, |bucket, ()| bucket.take(u32::MAX));
        assert_eq!(limiter.count(&0), Err(second * 4));
    }

    #[test]
    fn idle_subjects_are_forgotten() {
        let limiter = one_in(Duration::from_nanos(1));
        (0..20_000).for_each(|subject| _ = limiter.count(&subject));
        assert!(limiter.buckets.len() <= 2 * MIN_COUNTS_BETWEEN_PRUNINGS);
    }
}
