//! What is learnt about a call on its way: who served it, and where its time went.

use std::{sync::Arc, time::Duration};

use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;
use tracing::{Span, field::Empty, info_span};

use super::TraceContext;
use crate::{
    gateway::{attach::Reply, catalog::Source},
    proto::ToolName,
    telemetry::spans::{FOR_EXPORT, note_error},
};

#[derive(Default)]
pub(in crate::gateway) struct Trail(Mutex<Notes>);

#[derive(Default)]
pub(in crate::gateway) struct Notes {
    /// Set once the caller is known to have such a tool, so it is never a caller's invention.
    pub tool: Option<ToolName>,
    /// The last that it was given to.
    pub provider: Option<Arc<Source>>,
    pub attempts: u32,
    /// Over all attempts.
    pub spent: Spent,
    stay: Option<Stay>,
}

#[derive(Default, Clone, Copy)]
pub(in crate::gateway) struct Spent {
    pub queue: Duration,
    pub hop: Duration,
    pub provider: Duration,
}

/// One attempt, on a stream here or on a link to another node.
struct Stay {
    began: Instant,
    sent: Option<Instant>,
    /// For a hop: what the other node has said of its own part.
    far: Option<Spent>,
    span: Span,
    queue: Span,
    trace: Option<TraceContext>,
}

impl Trail {
    pub fn notes(&self) -> MutexGuard<'_, Notes> {
        self.0.lock()
    }

    /// `via` is the address of the node that the call hops to.
    pub fn begin(&self, trace: &TraceContext, provider: Option<&Arc<Source>>, via: Option<&str>) {
        let mut notes = self.notes();
        notes.attempts += 1;
        let (mut span, mut queue, mut own) = (Span::none(), Span::none(), None);
        if trace.is_sampled() {
            span = own.insert(trace.clone()).step(|| info_span!(
                target: FOR_EXPORT, parent: None, "dispatch",
                otel.name = if via.is_some() { "hop" } else { "dispatch" }, otel.kind = "client",
                otel.status_code = Empty, "error.type" = Empty, toolgate.attempt = i64::from(notes.attempts),
                toolgate.provider = provider.map(|it| &it.provider), server.address = via,
                toolgate.provider.instance = provider.map(|it| &*it.replica.instance),
            ));
        }
        if !span.is_disabled() && via.is_none() {
            queue = info_span!(target: FOR_EXPORT, parent: &span, "queue");
        }
        notes.provider = provider.cloned();
        let far = via.map(|_| Spent::default());
        notes.stay = Some(Stay { began: Instant::now(), sent: None, far, span, queue, trace: own });
    }

    /// It is on the wire. Returns the trace context to send with it, if that is no longer the call's.
    pub fn sent(&self) -> Option<TraceContext> {
        let mut notes = self.notes();
        let stay = notes.stay.as_mut()?;
        (stay.sent, stay.queue) = (Some(Instant::now()), Span::none());
        stay.trace.take()
    }

    pub fn heard_from_afar(&self, far: Spent) {
        self.notes().stay.iter_mut().for_each(|stay| stay.far = Some(far));
    }

    /// None: its caller has left.
    pub fn end(&self, reply: Option<&Reply>) {
        let mut notes = self.notes();
        let Some(Stay { began, sent, far, span, .. }) = notes.stay.take() else { return };
        let now = Instant::now();
        let sent = sent.unwrap_or(now);
        let is_cut_off = matches!(reply, None | Some(Reply::Lost | Reply::TimedOut));
        let (queue, provider) = match far {
            None => (sent - began, now - sent),
            // The other node never said, and a wait there is far likelier than a slow link.
            Some(far) if is_cut_off && (far.queue + far.provider).is_zero() => {
                (Duration::ZERO, now - began)
            }
            Some(far) => (far.queue, far.provider),
        };
        notes.spent.queue += queue;
        notes.spent.provider += provider;
        notes.spent.hop += (now - began).saturating_sub(queue + provider);
        let miss = match reply {
            Some(Reply::Finished(_)) => return,
            Some(Reply::Declined(_)) => "declined",
            Some(Reply::NeverSent) => "never_sent",
            Some(Reply::Full) => "queue_full",
            Some(Reply::Expired) => "expired_in_queue",
            Some(Reply::TimedOut) => "timed_out",
            Some(Reply::Lost) => "provider_lost",
            None => "cancelled",
        };
        note_error(&span, miss);
    }
}

impl Drop for Trail {
    fn drop(&mut self) {
        self.end(None);
    }
}
