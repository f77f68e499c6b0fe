//! The calls that have ended at this node: the latest of each kind, and the last hour's figures.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;

use super::{
    CallFilter, CallReport,
    minutes::{Minute, Minutes},
    record::{micros, micros_since_1970},
    usage::{ToolUsage, Usage},
};

const CALLS_OF_A_KIND: usize = 300;
/// One script can make hundreds.
const INNER_CALLS: usize = 3000;

/// Each kind is kept apart, so that a flood of one pushes out no call of another.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Refused,
    Failed,
    /// Of another call's provider, such as a script's, and under a second.
    Inner,
    Under10Ms,
    Under100Ms,
    Under1S,
    Under10S,
    Longer,
}

impl Kind {
    const ALL: [Self; 8] = [
        Self::Refused,
        Self::Failed,
        Self::Inner,
        Self::Under10Ms,
        Self::Under100Ms,
        Self::Under1S,
        Self::Under10S,
        Self::Longer,
    ];

    fn of(report: &CallReport) -> Self {
        match micros(report.unheld_time()) {
            _ if report.code.is_some() && !report.stats.was_queued => Self::Refused,
            _ if report.code.is_some() => Self::Failed,
            time if time < 1_000_000 && !report.parent.is_empty() => Self::Inner,
            ..10_000 => Self::Under10Ms,
            10_000..100_000 => Self::Under100Ms,
            100_000..1_000_000 => Self::Under1S,
            1_000_000..10_000_000 => Self::Under10S,
            _ => Self::Longer,
        }
    }

    fn may_match(self, filter: &CallFilter) -> bool {
        let below = match self {
            Self::Refused | Self::Failed => return true,
            Self::Under10Ms => 10_000,
            Self::Under100Ms => 100_000,
            Self::Inner | Self::Under1S => 1_000_000,
            Self::Under10S => 10_000_000,
            Self::Longer => u64::MAX,
        };
        let wants_failures = !filter.code.is_empty()
            && !filter.code.contains(['*', '?', '['])
            && !filter.code.eq_ignore_ascii_case("OK");
        !filter.failed && !wants_failures && filter.min_micros < below
    }
}

#[derive(Default)]
pub(in crate::gateway) struct History(Mutex<State>);

#[derive(Default)]
struct State {
    ended: u64,
    rings: [Ring; Kind::ALL.len()],
    /// When the latest inner call that is no longer kept began.
    last_dropped_inner: u64,
    minutes: Minutes,
    usage: Usage,
}

/// Each call has its place in the order in which they ended.
#[derive(Default)]
struct Ring {
    calls: VecDeque<(u64, Arc<CallReport>)>,
    last_dropped: u64,
}

pub(in crate::gateway) struct Kept {
    /// The latest to end is first.
    pub calls: Vec<Arc<CallReport>>,
    /// How many have ended in all.
    pub ended: u64,
    /// Some that were asked for may be kept no more.
    pub has_gap: bool,
    pub last_dropped_inner: u64,
}

impl State {
    fn add(&mut self, report: Arc<CallReport>) {
        let (kind, began) = (Kind::of(&report), micros_since_1970(report.time));
        let end = began + micros(report.total);
        self.ended += 1;
        self.minutes.add(&report, end);
        self.usage.add(&report, end);
        let ring = &mut self.rings[kind as usize];
        let most = if kind == Kind::Inner { INNER_CALLS } else { CALLS_OF_A_KIND };
        if ring.calls.len() == most
            && let Some((place, dropped)) = ring.calls.pop_front()
        {
            ring.last_dropped = place;
            if !dropped.parent.is_empty() {
                self.last_dropped_inner =
                    self.last_dropped_inner.max(micros_since_1970(dropped.time));
            }
        }
        ring.calls.push_back((self.ended, report));
    }
}

impl History {
    /// In the order in which they ended.
    pub(super) fn add(&self, reports: Vec<Arc<CallReport>>) {
        let mut state = self.0.lock();
        reports.into_iter().for_each(|it| state.add(it));
    }

    /// Those that ended after `after` had, of the kinds that `filter` could match.
    pub fn kept(&self, filter: &CallFilter, after: u64) -> Kept {
        let (mut calls, mut has_gap) = (Vec::new(), false);
        let state = self.0.lock();
        for (_, ring) in Kind::ALL.iter().zip(&state.rings).filter(|it| it.0.may_match(filter)) {
            calls.extend(ring.calls.iter().rev().take_while(|it| it.0 > after).cloned());
            has_gap |= ring.last_dropped > after;
        }
        let (ended, last_dropped_inner) = (state.ended, state.last_dropped_inner);
        drop(state);
        calls.sort_by_key(|it| std::cmp::Reverse(it.0));
        Kept {
            calls: calls.into_iter().map(|it| it.1).collect(),
            ended,
            has_gap,
            last_dropped_inner,
        }
    }

    pub fn minutes(&self) -> Vec<Minute> {
        self.0.lock().minutes.all()
    }

    pub fn usage(&self, tools: &[String], now: u64) -> Vec<ToolUsage> {
        tools.iter().flat_map(|tool| self.0.lock().usage.of(tool, now)).collect()
    }
}
