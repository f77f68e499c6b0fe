//! Decides when a server is gone or frozen, rather than busy, quiet or briefly unreachable.

use std::{future::pending, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::client::{Client, Request, RequestError};
use crate::providers::child::server::Process;

const PINGS_PER_SILENCE: u32 = 5;
/// Connections refused in a row, which show that an HTTP server's process has exited.
const MAX_REFUSALS: u32 = 3;
const REFUSAL_PAUSE: Duration = Duration::from_millis(400);
/// A server that takes one message at a time is silent while it lists, and not always as briefly.
const LIST_MARGIN: u32 = 3;

pub(super) struct Health<'a> {
    pub client: &'a Client,
    pub process: Option<&'a Process>,
    pub silence_limit: Duration,
    /// How long its first listing took.
    pub list_time: Duration,
}

impl Health<'_> {
    /// Ends with the reason. A server with no tools may rightly answer nothing at all.
    pub(super) async fn until_lost(&self, has_tools: impl Fn() -> bool) -> String {
        let last_failure = Mutex::new(None);
        tokio::select! {
            () = self.client.inbox().closed.cancelled() => "its connection closed".into(),
            refusal = self.probe(&last_failure) => refusal.to_string(),
            silence = self.until_frozen(has_tools) => match last_failure.lock().take() {
                Some(failure) => format!("{silence}, and when last asked {failure}"),
                None => silence,
            },
        }
    }

    async fn until_frozen(&self, has_tools: impl Fn() -> bool) -> String {
        let (activity, limit) = (&self.client.inbox().activity, self.silence_limit);
        let silence = format!("it said nothing for {limit:?} (--silence-limit)");
        loop {
            activity.silent_for(limit).await;
            if self.process.is_some_and(Process::is_stopped) {
                return silence + ", and its process is stopped";
            }
            let (busy_until, now) = (self.client.busy_until(), Instant::now());
            let excused = busy_until.unwrap_or(activity.last() + self.list_time * LIST_MARGIN);
            if now >= excused + limit && has_tools() {
                return silence + busy_until.map_or("", |_| " after a call's time had run out");
            }
            sleep(limit / PINGS_PER_SILENCE).await;
        }
    }

    /// Gives a quiet server something to answer. Ends only if nothing listens at its address.
    async fn probe(&self, last_failure: &Mutex<Option<RequestError>>) -> RequestError {
        let (client, activity) = (self.client, &self.client.inbox().activity);
        let mut answers_ping = None;
        loop {
            activity.silent_for(self.silence_limit / PINGS_PER_SILENCE).await;
            let pinging = async {
                match answers_ping {
                    Some(false) => pending().await,
                    _ => self.until_answered(|| client.ping(), last_failure).await,
                }
            };
            // Every server that has tools answers this, but it costs more than a ping.
            let listing = async {
                let request = Request::new("tools/list");
                activity.silent_for(self.silence_limit / 2).await;
                self.until_answered(|| client.request(&request), last_failure).await
            };
            let (outcome, was_ping) = tokio::select! {
                biased;
                outcome = pinging => (outcome, true),
                outcome = listing => (outcome, false),
            };
            if let Err(refusal) = outcome {
                return refusal;
            }
            answers_ping = Some(was_ping || answers_ping == Some(true));
            *last_failure.lock() = None;
            activity.touch();
        }
    }

    async fn until_answered<T, F: Future<Output = Result<T, RequestError>>>(
        &self,
        ask: impl Fn() -> F,
        last_failure: &Mutex<Option<RequestError>>,
    ) -> Result<(), RequestError> {
        let mut refusals = 0;
        loop {
            let Some(failure) =
                ask().await.err().filter(|it| !proves_alive(it) && !self.client.is_about_token(it))
            else {
                return Ok(());
            };
            refusals = if failure.is_refused() { refusals + 1 } else { 0 };
            // A server that is shutting down stops listening before it finishes its calls.
            if refusals >= MAX_REFUSALS && !self.client.has_calls() {
                return Err(failure);
            }
            *last_failure.lock() = Some(failure);
            let pause = self.silence_limit / PINGS_PER_SILENCE;
            sleep(if refusals > 0 { REFUSAL_PAUSE } else { pause }).await;
        }
    }
}

/// Any answer of the server's own will do, but an HTTP error may mean that no call could get in.
fn proves_alive(failure: &RequestError) -> bool {
    match failure.status() {
        Some(status) => status == 429,
        None => failure.rpc_error().is_some() || matches!(failure, RequestError::TooLarge),
    }
}
