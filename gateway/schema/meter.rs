//! Bounds the work of checking a value against a schema.
//!
//! A few hundred bytes of schema and of value can take exponential time, memory or stack, and the
//! validator has no budget of its own. It does let us supply the JSON that it reads. So each of its
//! looks at the value is charged here, and when the allowance is spent we unwind out of it.

use std::{
    cell::{Cell, RefCell},
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
};

use tokio_util::sync::CancellationToken;

/// Each fault that the validator records is a few hundred bytes.
const MAX_FAULTS: usize = 10_000;
const BYTES_PER_STEP: usize = 64;

#[derive(Debug, Clone)]
pub(in crate::gateway) struct WorkLimit {
    pub steps: usize,
    pub stack_bytes: usize,
    /// Of one string, or of one object's keys. What a pattern then does with them is not counted.
    pub text_bytes: usize,
    /// Set for a check that has a thread to itself. Steps do not measure a backtracking pattern,
    /// so this is looked at before each string is read.
    pub abandoned: Option<CancellationToken>,
}

#[derive(Debug)]
pub(in crate::gateway) struct WorkExceeded;

thread_local! {
    static STEPS: Cell<usize> = const { Cell::new(usize::MAX) };
    static FAULTS: Cell<usize> = const { Cell::new(usize::MAX) };
    static TEXT_BYTES: Cell<usize> = const { Cell::new(usize::MAX) };
    /// Where the stack stood at the start, and how far it may move.
    static STACK: Cell<(usize, usize)> = const { Cell::new((0, usize::MAX)) };
    static ABANDONED: RefCell<Option<CancellationToken>> = const { RefCell::new(None) };
}

impl WorkLimit {
    /// Runs `work`, which validates metered values. A panic in it stays a panic.
    pub fn spend_on<T>(&self, work: impl FnOnce() -> T) -> Result<T, WorkExceeded> {
        let set = |steps, faults, stack_bytes, text_bytes, abandoned| {
            TEXT_BYTES.set(text_bytes);
            STEPS.set(steps);
            FAULTS.set(faults);
            STACK.set((stack_position(), stack_bytes));
            ABANDONED.set(abandoned);
        };
        set(self.steps, MAX_FAULTS, self.stack_bytes, self.text_bytes, self.abandoned.clone());
        let outcome = catch_unwind(AssertUnwindSafe(work));
        set(usize::MAX, usize::MAX, usize::MAX, usize::MAX, None);
        outcome.map_err(|cause| {
            if cause.is::<WorkExceeded>() { WorkExceeded } else { resume_unwind(cause) }
        })
    }
}

fn stack_position() -> usize {
    let marker = 0u8;
    std::ptr::from_ref(std::hint::black_box(&marker)).addr()
}

/// Whether the check runs on a thread that also serves other calls.
pub(super) fn is_inline() -> bool {
    ABANDONED.with_borrow(Option::is_none)
}

pub(super) fn stop_if_abandoned() {
    if ABANDONED.with_borrow(|it| it.as_ref().is_some_and(CancellationToken::is_cancelled)) {
        give_up();
    }
}

/// Unlike a panic, this prints nothing.
pub(super) fn give_up() -> ! {
    resume_unwind(Box::new(WorkExceeded))
}

pub(super) fn charge(steps: usize) {
    let (start, allowed) = STACK.get();
    match STEPS.get().checked_sub(steps) {
        Some(left) if stack_position().abs_diff(start) <= allowed => STEPS.set(left),
        _ => give_up(),
    }
}

pub(super) fn charge_for_text(bytes: usize) {
    if bytes > TEXT_BYTES.get() {
        give_up();
    }
    charge(bytes / BYTES_PER_STEP);
}

pub(super) fn charge_for_fault() {
    FAULTS.set(FAULTS.get().checked_sub(1).unwrap_or_else(|| give_up()));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic = "a fault of ours"]
    fn a_panic_is_not_taken_for_a_spent_allowance() {
        let allowance = WorkLimit { steps: 1, stack_bytes: 1, text_bytes: 1, abandoned: None };
        let _ = allowance.spend_on(|| panic!("a fault of ours"));
    }
}
