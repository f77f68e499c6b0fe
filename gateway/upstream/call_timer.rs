//! What is learnt about a call on its way: who served it, and where its time went.

use std::{sync::Arc, time::Duration};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::time::Instant;
use tracing::{Span, field::Empty, info_span};

use super::AttemptOutcome;
use crate::{
    gateway::{
        catalog::Source,
        metrics::{AttemptTimes, CallStats, ServedBy, TimeSpent},
    },
    telemetry::spans::{EXPORT_TARGET, TraceContext, note_error},
};

const MAX_KEPT_ATTEMPTS: usize = 16;

#[derive(Default)]
pub(in crate::gateway) struct CallTimer(Mutex<State>);

#[derive(Default)]
struct State {
    stats: CallStats,
    attempt: Option<AttemptTimer>,
}

/// One attempt, on a stream here or on a link to another node.
struct AttemptTimer {
    began: Instant,
    via: Option<String>,
    sent: Option<Instant>,
    /// For a hop: what the other node has said of its own part.
    far: Option<TimeSpent>,
    span: Span,
    queue: Span,
    trace: Option<TraceContext>,
}

impl CallTimer {
    pub fn stats(&self) -> MappedMutexGuard<'_, CallStats> {
        MutexGuard::map(self.0.lock(), |it| &mut it.stats)
    }

    /// `via` is the address of the node that the call hops to.
    pub fn begin(&self, trace: &TraceContext, provider: Option<&Arc<Source>>, via: Option<&str>) {
        let State { stats, attempt } = &mut *self.0.lock();
        stats.attempts += 1;
        let (mut span, mut queue, mut own) = (Span::none(), Span::none(), None);
        if trace.is_sampled() {
            span = own.insert(trace.clone()).child_span(|| info_span!(
                target: EXPORT_TARGET, parent: None, "dispatch",
                otel.name = if via.is_some() { "hop" } else { "dispatch" }, otel.kind = "client",
                otel.status_code = Empty, "error.type" = Empty, toolgate.attempt = i64::from(stats.attempts),
                toolgate.provider = provider.map(|it| &*it.provider), server.address = via,
                toolgate.provider.instance = provider.map(|it| &*it.replica.instance),
            ));
        }
        if !span.is_disabled() && via.is_none() {
            queue = info_span!(target: EXPORT_TARGET, parent: &span, "queue");
        }
        if let Some(last) = stats.last_attempt.take()
            && stats.earlier_attempts.len() < MAX_KEPT_ATTEMPTS
        {
            stats.earlier_attempts.push((stats.provider.take(), last));
        }
        stats.provider = provider.map(|it| ServedBy {
            provider: it.provider.clone(),
            instance: it.replica.instance.clone(),
        });
        let far = via.map(|_| TimeSpent::default());
        let (began, via) = (Instant::now(), via.map(Into::into));
        *attempt = Some(AttemptTimer { began, via, sent: None, far, span, queue, trace: own });
    }

    /// It is on the wire. Returns the trace context to send with it, if that is no longer the call's.
    pub fn sent(&self) -> Option<TraceContext> {
        let mut state = self.0.lock();
        let attempt = state.attempt.as_mut()?;
        (attempt.sent, attempt.queue) = (Some(Instant::now()), Span::none());
        attempt.trace.take()
    }

    pub fn note_remote_time(&self, far: TimeSpent) {
        self.0.lock().attempt.iter_mut().for_each(|attempt| attempt.far = Some(far));
    }

    /// What a running call is doing, and its stats as if it ended now.
    pub fn progress(&self) -> (&'static str, CallStats) {
        let State { stats, attempt } = &*self.0.lock();
        let state = match attempt {
            _ if stats.is_held() => "held",
            Some(AttemptTimer { sent: None, .. }) => "queued",
            Some(_) => "running",
            None => "checking",
        };
        let mut stats = stats.clone();
        stats.end_hold();
        attempt.as_ref().inspect(|it| it.add_to(&mut stats, it.via.clone(), true, ""));
        (state, stats)
    }

    /// None: its caller has left.
    pub fn end(&self, reply: Option<&AttemptOutcome>) {
        let State { stats, attempt } = &mut *self.0.lock();
        let Some(mut attempt) = attempt.take() else { return };
        let is_cut_off =
            matches!(reply, None | Some(AttemptOutcome::Lost | AttemptOutcome::TimedOut));
        let miss = match reply {
            Some(AttemptOutcome::Finished(_)) => "",
            Some(AttemptOutcome::Declined(..)) => "declined",
            Some(AttemptOutcome::NeverSent) => "never_sent",
            Some(AttemptOutcome::Full) => "queue_full",
            Some(AttemptOutcome::Expired) => "expired_in_queue",
            Some(AttemptOutcome::TimedOut) => "timed_out",
            Some(AttemptOutcome::Lost) => "provider_lost",
            None => "cancelled",
        };
        let via = attempt.via.take();
        attempt.add_to(stats, via, is_cut_off, miss);
        if !miss.is_empty() {
            note_error(&attempt.span, miss);
        }
    }
}

impl AttemptTimer {
    fn add_to(
        &self,
        stats: &mut CallStats,
        via: Option<String>,
        is_cut_off: bool,
        miss: &'static str,
    ) {
        let (began, now) = (self.began, Instant::now());
        let sent = self.sent.unwrap_or(now);
        let (queue, provider) = match self.far {
            None => (sent - began, now - sent),
            // The other node never said, and a wait there is far likelier than a slow link.
            Some(far) if is_cut_off && (far.queue + far.provider).is_zero() => {
                (Duration::ZERO, now - began)
            }
            Some(far) => (far.queue, far.provider),
        };
        let hop = (now - began).saturating_sub(queue + provider);
        stats.was_queued |= !["never_sent", "queue_full"].contains(&miss);
        stats.spent.queue += queue;
        stats.spent.provider += provider;
        stats.spent.hop += hop;
        let spent = TimeSpent { queue, hop, provider };
        stats.last_attempt = Some(AttemptTimes { began, via, spent, miss });
    }
}

impl Drop for CallTimer {
    fn drop(&mut self) {
        self.end(None);
    }
}
