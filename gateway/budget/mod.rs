//! The node-wide budget for bytes in flight, shared so that nobody can starve the rest.
//!
//! Each connection and each provider has an account, and an account may grow only while it holds
//! less than the node has left. So one hog stops at half the budget, n hogs leave a part in n + 1,
//! and the first few kilobytes of any account always fit.
//!
//! It counts bytes, and does not know what they hold.

pub(super) mod spill;

use std::{
    sync::{
        Arc,
        atomic::{AtomicIsize, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, oneshot},
    time::{Instant, sleep},
};

use crate::common::per_thread::PerThread;

/// A larger message is read or written on another thread, so that the calls which share its own go
/// on. It is a few milliseconds of the densest JSON.
pub(super) const MAX_INLINE_BYTES: usize = 1 << 20;

/// What an account may hold even when the budget is spent, so that small calls never fail for
/// others' large ones.
const MIN_ACCOUNT_BYTES: usize = 32 << 10;

/// A provider's waiting arguments stop well before their callers' accounts do, so that a caller
/// of a hung provider can still call others.
const ARGUMENTS_WEIGHT: usize = 4;
/// Results that wait on disk may take this many times the budget.
const DISK_FACTOR: usize = 8;
const SMALL_SHARE: usize = 256;
const CAPACITY_POLL: Duration = Duration::from_millis(10);

#[derive(Debug)]
pub(super) struct Budget {
    limit: usize,
    /// One thread can give back what another took, so only the sum means anything.
    used: PerThread<AtomicIsize>,
    disk_kib: Arc<Semaphore>,
}

impl Budget {
    pub(super) fn new(limit: usize) -> Arc<Self> {
        let disk_kib = Arc::new(Semaphore::new((limit >> 10) * DISK_FACTOR));
        Arc::new(Self { limit, used: PerThread::default(), disk_kib })
    }

    /// Whether this is too little, beside what is left, to be kept waiting for others' large ones.
    pub(super) fn is_small(&self, bytes: usize) -> bool {
        bytes <= MIN_ACCOUNT_BYTES || bytes <= self.free() / SMALL_SHARE
    }

    pub(super) fn reserve_disk(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        self.disk_kib.clone().try_acquire_many_owned((bytes >> 10).try_into().ok()?).ok()
    }

    pub(super) fn used(&self) -> usize {
        let sum = self.used.all().map(|it| it.load(Relaxed)).fold(0, isize::wrapping_add);
        sum.try_into().unwrap_or(0)
    }

    /// From here on someone may be held back or refused.
    pub(super) fn is_tight(&self) -> bool {
        self.used() > self.free()
    }

    fn free(&self) -> usize {
        self.limit.saturating_sub(self.used())
    }

    /// An account for one connection's, or one relay stream's, requests and responses.
    pub(super) fn for_connection(self: &Arc<Self>) -> Arc<Account> {
        Arc::new(Account { budget: self.clone(), held: AtomicUsize::new(0), spends: true })
    }

    /// An account that notes bytes which some connection has paid for, by provider.
    pub(super) fn for_provider(self: &Arc<Self>) -> Arc<Account> {
        Arc::new(Account { budget: self.clone(), held: AtomicUsize::new(0), spends: false })
    }
}

#[derive(Debug)]
pub(super) struct Account {
    budget: Arc<Budget>,
    held: AtomicUsize,
    spends: bool,
}

impl Account {
    fn held(&self) -> usize {
        self.held.load(Relaxed)
    }

    pub(super) fn has_room_for(&self, bytes: usize) -> bool {
        let wanted = self.held().saturating_add(bytes);
        wanted <= MIN_ACCOUNT_BYTES || wanted <= self.budget.free()
    }

    pub(super) fn has_room_for_arguments(&self, bytes: usize) -> bool {
        let held = self.held();
        held == 0
            || held + bytes <= MIN_ACCOUNT_BYTES
            || (held + bytes).saturating_mul(ARGUMENTS_WEIGHT) <= self.budget.free()
    }

    /// Waits while a stream's results lie with slow callers in such bulk that no more should join
    /// them, but no longer than `limit`.
    pub(super) async fn wait_for_capacity(&self, limit: Duration, at_each_step: impl Fn()) {
        let mut since = None;
        while !self.has_room_for(0) && since.get_or_insert_with(Instant::now).elapsed() < limit {
            sleep(CAPACITY_POLL).await;
            at_each_step();
        }
    }

    /// Never refuses: a result that has arrived is in memory whether or not there is room.
    pub(super) fn charge(self: &Arc<Self>, bytes: usize) -> Charge {
        let mut charge = Charge { account: self.clone(), bytes: 0 };
        charge.add(bytes);
        charge
    }
}

/// Bytes on an account, until this is dropped.
#[derive(Debug)]
pub(super) struct Charge {
    account: Arc<Account>,
    bytes: usize,
}

impl Charge {
    fn add(&mut self, bytes: usize) {
        self.bytes += bytes;
        self.account.held.fetch_add(bytes, Relaxed);
        if self.account.spends {
            self.account.budget.used.own().fetch_add(bytes.cast_signed(), Relaxed);
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.account.held.fetch_sub(self.bytes, Relaxed);
        if self.account.spends {
            self.account.budget.used.own().fetch_sub(self.bytes.cast_signed(), Relaxed);
        }
    }
}

/// All that one request is charged. It is settled when the last clone is dropped, which is when
/// the response's body has gone out, not when its headers have.
#[derive(Debug, Clone)]
pub(super) struct RequestBudget(Arc<Charges>);

#[derive(Debug)]
struct Charges {
    opened: Instant,
    /// The connection's, and notes against providers.
    charges: Mutex<(Charge, Vec<Charge>)>,
    /// Told if the response is sent whole.
    listeners: Mutex<Vec<oneshot::Sender<()>>>,
}

impl RequestBudget {
    pub(super) fn open(connection: &Arc<Account>) -> Self {
        let charges = Mutex::new((connection.charge(0), Vec::new()));
        Self(Arc::new(Charges { opened: Instant::now(), charges, listeners: Mutex::default() }))
    }

    /// Another on the same connection, which is settled on its own.
    pub(super) fn sibling(&self) -> Self {
        Self::open(&self.0.charges.lock().0.account)
    }

    /// Fails if the request budget is settled without the whole response having been sent.
    pub(super) fn delivered(&self) -> oneshot::Receiver<()> {
        let (listener, delivered) = oneshot::channel();
        self.0.listeners.lock().push(listener);
        delivered
    }

    pub(super) fn note_delivery(&self) {
        self.0.listeners.lock().drain(..).for_each(|listener| _ = listener.send(()));
    }

    /// For a response that becomes part of another.
    pub(super) fn deliver_with(self, outer: &Self) {
        outer.0.listeners.lock().append(&mut self.0.listeners.lock());
    }

    /// When the request's headers came.
    pub(super) fn opened(&self) -> Instant {
        self.0.opened
    }

    pub(super) fn try_add(&self, bytes: usize) -> bool {
        let (own, _) = &mut *self.0.charges.lock();
        let fits = own.account.has_room_for(bytes);
        if fits {
            own.add(bytes);
        }
        fits
    }

    pub(super) fn add(&self, bytes: usize) {
        self.0.charges.lock().0.add(bytes);
    }

    /// Adds a result, and notes it against the provider that sent it.
    pub(super) fn add_result(&self, bytes: usize, provider: &Arc<Account>) {
        let (own, noted) = &mut *self.0.charges.lock();
        own.add(bytes);
        noted.push(provider.charge(bytes));
    }

    pub(super) fn has_result(&self) -> bool {
        !self.0.charges.lock().1.is_empty()
    }

    /// Space on disk for its result, if the provider's unread results are halfway to their limit.
    pub(super) fn reserve_disk_if_crowded(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        let provider = self.0.charges.lock().1.last()?.account.clone();
        if provider.has_room_for(provider.held()) {
            return None;
        }
        provider.budget.reserve_disk(bytes)
    }

    /// Its result has moved to disk. What is `buffered` still counts against the provider, or any
    /// number of such responses could be in memory. The connection is charged for that apart.
    pub(super) fn note_spill(&self, buffered: usize) {
        self.release();
        let (_, noted) = &mut *self.0.charges.lock();
        *noted = Vec::from_iter(noted.last().map(|it| it.account.charge(buffered)));
    }

    /// Takes back what was added, for a request that is thrown away.
    pub(super) fn release(&self) {
        let (own, _) = &mut *self.0.charges.lock();
        *own = own.account.charge(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hogs_leave_room_for_a_newcomer_and_give_everything_back() {
        let budget = Budget::new(1_000_000);
        let hogs: Vec<RequestBudget> =
            (0..5).map(|_| RequestBudget::open(&budget.for_connection())).collect();
        while hogs.iter().filter(|hog| hog.try_add(1000)).count() > 0 {}
        assert!((800_000..=840_000).contains(&budget.used()), "{}", budget.used());
        assert!(RequestBudget::open(&budget.for_connection()).try_add(100_000));
        drop(hogs);
        assert_eq!(budget.used(), 0);
    }

    #[test]
    fn a_small_request_fits_even_in_an_overdrawn_budget() {
        let budget = Budget::new(1_000_000);
        let _results = budget.for_connection().charge(2_000_000);
        let request_budget = RequestBudget::open(&budget.for_connection());
        assert!(request_budget.try_add(MIN_ACCOUNT_BYTES) && !request_budget.try_add(1));
    }

    #[test]
    fn a_result_counts_once_and_holds_its_provider_back_until_it_is_written() {
        let budget = Budget::new(1_000_000);
        let provider = budget.for_provider();
        let request_budget = RequestBudget::open(&budget.for_connection());
        request_budget.add_result(600_000, &provider);
        assert_eq!(budget.used(), 600_000);
        assert!(!provider.has_room_for(0) && budget.for_provider().has_room_for(0));
        drop(request_budget);
        assert!(provider.has_room_for(0));
    }
}
