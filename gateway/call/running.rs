//! The calls that are running at this node, for operators to see and to cancel.

use std::{
    cell::Cell,
    future::poll_fn,
    sync::{
        Arc,
        atomic::{AtomicU8, AtomicU64, Ordering::Relaxed},
    },
    task::Poll,
};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use slab::Slab;

use super::{Call, observe::report_of};
use crate::{
    gateway::metrics::CallReport,
    proto::{
        codes,
        v1::{ToolError, ToolResult},
    },
};

/// Each thread numbers its calls from a block of its own, and a block has one shard.
const BLOCK: u64 = 1024;
const SHARDS: usize = 16;

/// The states of a [`Cancellation`].
const RUNNING: u8 = 0;
const ASKED: u8 = 1;
const ENDED: u8 = 2;

pub(super) fn next_number() -> u64 {
    static NEXT_BLOCK: AtomicU64 = AtomicU64::new(0);
    thread_local!(static NEXT: Cell<u64> = const { Cell::new(0) });
    let next = NEXT.get();
    let number =
        if next.is_multiple_of(BLOCK) { NEXT_BLOCK.fetch_add(BLOCK, Relaxed) } else { next };
    NEXT.set(number + 1);
    number
}

/// On a cache line of its own.
#[derive(Default)]
#[repr(align(128))]
struct Shard(Mutex<Slab<Arc<Call>>>);

#[derive(Default)]
pub(in crate::gateway) struct RunningCalls([Shard; SHARDS]);

pub(super) struct Listing<'a>(&'a Shard, usize);

impl Drop for Listing<'_> {
    fn drop(&mut self) {
        let _freed_outside_the_lock = self.0.0.lock().try_remove(self.1);
    }
}

impl RunningCalls {
    fn shard(&self, number: u64) -> &Shard {
        &self.0[(number / BLOCK) as usize % SHARDS]
    }

    pub(super) fn add(&self, call: &Arc<Call>) -> Listing<'_> {
        let shard = self.shard(call.number);
        Listing(shard, shard.0.lock().insert(call.clone()))
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(|it| it.0.lock().len()).sum()
    }

    /// Each with what it is doing. The oldest is first.
    pub fn all(&self) -> Vec<(&'static str, Arc<CallReport>)> {
        let of_shard = |it: &Shard| Vec::from_iter(it.0.lock().iter().map(|it| it.1.clone()));
        let mut all = Vec::from_iter(self.0.iter().flat_map(of_shard).map(|it| describe(&it)));
        all.sort_by_key(|it| it.1.received);
        all
    }

    /// None if it has its result, or is cancelled already.
    pub fn cancel(&self, number: u64) -> Option<Arc<CallReport>> {
        let call = self.shard(number).0.lock().iter().find(|it| it.1.number == number)?.1.clone();
        call.cancellation.state.compare_exchange(RUNNING, ASKED, Relaxed, Relaxed).ok()?;
        call.cancellation.waker.wake();
        Some(describe(&call).1)
    }
}

fn describe(call: &Call) -> (&'static str, Arc<CallReport>) {
    let (state, stats) = call.timer.progress();
    (state, Arc::new(report_of(call, stats)))
}

/// Lighter than a token or a channel, which every call would pay for.
#[derive(Default)]
pub(in crate::gateway) struct Cancellation {
    state: AtomicU8,
    waker: AtomicWaker,
}

impl Call {
    pub(super) fn until_operator_cancels(&self) -> impl Future<Output = ()> {
        poll_fn(|context| {
            self.cancellation.waker.register(context.waker());
            if self.cancellation.state.load(Relaxed) == ASKED {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
    }

    /// Settles whether an operator was in time. If so, the call's result is this one.
    pub(super) fn end_cancellation(&self) -> Option<ToolResult> {
        (self.cancellation.state.swap(ENDED, Relaxed) == ASKED).then(|| {
            let fate =
                if self.timer.stats().attempts == 0 { "did not run" } else { "may have run" };
            ToolError::new(codes::CANCELLED, format!("An operator cancelled the call. It {fate}."))
                .into()
        })
    }
}
