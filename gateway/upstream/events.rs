//! What a provider tells a call's caller before the result: progress, log messages and questions.
//!
//! They keep their order. Progress and logs are dropped for a caller that is far behind, and
//! questions never are.

use std::{
    collections::VecDeque,
    future::poll_fn,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use futures_util::Stream;
use parking_lot::Mutex;
use prost::Message as _;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

use crate::common::mask::Mask;
use crate::proto::{
    questions::{InputRequests, InputResponses, question_failed},
    v1::{Capabilities, Log, LogLevel, Progress, ToolError},
};

const MAX_UNREAD_PROGRESS: usize = 32;
const MAX_UNREAD_LOG_BYTES: usize = 256 << 10;
const MAX_OPEN_ASKS: usize = 16;
const CALLER_HAS_GONE: &str = "The caller no longer listens for questions.";

/// Which events a caller wants.
#[derive(Debug, Clone, Copy, Default)]
pub(in crate::gateway) struct Interests {
    pub progress: bool,
    pub log_level: LogLevel,
    pub capabilities: Capabilities,
}

impl Interests {
    pub fn is_any(self) -> bool {
        self.progress || self.log_level != LogLevel::Unspecified || self.capabilities.can_answer()
    }
}

pub(in crate::gateway) enum Event {
    Progress(Progress),
    Log(Log),
    /// The id is unique across the call's attempts.
    Ask(u64, InputRequests),
    /// That ask is answered or withdrawn.
    Settled(u64),
}

/// Takes an answer to the provider that asked.
pub(in crate::gateway) type ReplyTo = Box<dyn FnOnce(Result<InputResponses, ToolError>) + Send>;

struct OpenAsk {
    id: u64,
    providers_id: u64,
    since: Instant,
    reply_to: ReplyTo,
}

#[derive(Default)]
struct State {
    unread: VecDeque<Event>,
    unread_progress: usize,
    unread_log_bytes: usize,
    reader: Option<Waker>,
    has_no_sender: bool,
    has_no_reader: bool,
    last_ask: u64,
    /// Oldest first.
    open: Vec<OpenAsk>,
    waiting_since: Option<Instant>,
    /// Before that.
    waited: Duration,
    /// The secrets that its providers were sent.
    mask: Mask,
}

impl State {
    fn push(&mut self, event: Event) {
        self.unread.push_back(event);
        self.reader.take().into_iter().for_each(Waker::wake);
    }

    fn settle(&mut self, is_meant: impl Fn(&OpenAsk) -> bool) -> Vec<OpenAsk> {
        let settled = Vec::from_iter(self.open.extract_if(.., |it| is_meant(it)));
        settled.iter().for_each(|it| self.push(Event::Settled(it.id)));
        if let Some(since) = self.waiting_since.take_if(|_| self.open.is_empty()) {
            self.waited += since.elapsed();
        }
        settled
    }
}

/// One call's. No lock of a queue may be taken under its own.
pub(in crate::gateway) struct CallEvents {
    pub interests: Interests,
    state: Mutex<State>,
    asked: Notify,
}

impl CallEvents {
    pub fn open(interests: Interests) -> (EventSender, EventReceiver) {
        let events = Arc::new(Self { interests, state: Mutex::default(), asked: Notify::new() });
        (EventSender(events.clone()), EventReceiver(events))
    }

    pub fn hide(&self, secrets: impl Iterator<Item = String>) {
        let mask = &mut self.state.lock().mask;
        *mask = std::mem::take(mask).with(secrets);
    }

    pub fn report(&self, mut progress: Progress) {
        if !self.interests.progress {
            return;
        }
        let state = &mut *self.state.lock();
        state.mask.in_text(&mut progress.message);
        progress.shorten();
        if state.unread_progress < MAX_UNREAD_PROGRESS {
            state.unread_progress += 1;
        } else if let Some(oldest) =
            state.unread.iter().position(|it| matches!(it, Event::Progress(_)))
        {
            state.unread.remove(oldest);
        }
        state.push(Event::Progress(progress));
    }

    pub(super) fn log(&self, mut log: Log) {
        let state = &mut *self.state.lock();
        state.mask.in_json(&mut log.data_json);
        state.mask.in_text(&mut log.logger);
        log.shorten();
        if self.interests.log_level.includes(log.level())
            && state.unread_log_bytes < MAX_UNREAD_LOG_BYTES
        {
            state.unread_log_bytes += memory_of(&log);
            state.push(Event::Log(log));
        }
    }

    pub(super) fn mask_json(&self, json: &mut String) {
        self.state.lock().mask.in_json(json);
    }

    pub fn ask(&self, providers_id: u64, requests: InputRequests, reply_to: ReplyTo) {
        let mut state = self.state.lock();
        if state.has_no_reader || state.open.len() >= MAX_OPEN_ASKS {
            let why = if state.has_no_reader {
                CALLER_HAS_GONE
            } else {
                "The call has too many questions open."
            };
            drop(state);
            return reply_to(Err(question_failed(why)));
        }
        state.last_ask += 1;
        let (id, since) = (state.last_ask, Instant::now());
        state.waiting_since.get_or_insert(since);
        state.open.push(OpenAsk { id, providers_id, since, reply_to });
        state.push(Event::Ask(id, requests));
        self.asked.notify_waiters();
    }

    /// None: all, as when an attempt ends.
    pub fn withdraw(&self, providers_id: Option<u64>) {
        self.state.lock().settle(|it| providers_id.is_none_or(|id| id == it.providers_id));
    }

    /// Returns whether it was still open.
    pub fn answer(&self, id: u64, answer: Result<InputResponses, ToolError>) -> bool {
        let open = self.state.lock().settle(|it| it.id == id).pop();
        open.map(|it| (it.reply_to)(answer)).is_some()
    }

    pub fn is_open(&self, id: u64) -> bool {
        self.state.lock().open.iter().any(|it| it.id == id)
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.state.lock().waiting_since.is_some()
    }

    /// How long the call has waited for answers so far.
    pub fn waited(&self) -> Duration {
        let state = self.state.lock();
        state.waited + state.waiting_since.map_or(Duration::ZERO, |it| it.elapsed())
    }

    pub async fn until_asked(&self) {
        let asked = pin!(self.asked.notified());
        if self.state.lock().last_ask == 0 {
            asked.await;
        }
    }

    /// Ends once a question has been open for `limit`.
    pub async fn until_unanswered_for(&self, limit: Duration) {
        loop {
            let asked = pin!(self.asked.notified());
            let oldest = self.state.lock().open.first().map(|it| it.since);
            match oldest {
                Some(since) if since.elapsed() >= limit => return,
                Some(since) => _ = timeout_at(since + limit, asked).await,
                None => asked.await,
            }
        }
    }
}

fn memory_of(log: &Log) -> usize {
    size_of::<Event>() + log.encoded_len()
}

/// It lives in the call, so the events end when the call does.
pub(in crate::gateway) struct EventSender(pub Arc<CallEvents>);

impl Drop for EventSender {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.has_no_sender = true;
        state.reader.take().into_iter().for_each(Waker::wake);
    }
}

/// The call must run in a task of its own while this is read: the transport stops polling a
/// stream whose reader is slow, and the call's deadline has to fire all the same.
pub(in crate::gateway) struct EventReceiver(pub Arc<CallEvents>);

impl EventReceiver {
    pub fn is_empty(&self) -> bool {
        self.0.state.lock().unread.is_empty()
    }

    pub async fn until_not_empty(&self) {
        poll_fn(|cx| {
            let mut state = self.0.state.lock();
            state.reader = Some(cx.waker().clone());
            if state.unread.is_empty() { Poll::Pending } else { Poll::Ready(()) }
        })
        .await;
    }
}

impl Stream for EventReceiver {
    type Item = Event;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        let state = &mut *self.0.state.lock();
        let event = state.unread.pop_front();
        match &event {
            Some(Event::Progress(_)) => state.unread_progress -= 1,
            Some(Event::Log(log)) => state.unread_log_bytes -= memory_of(log),
            None if !state.has_no_sender => {
                state.reader = Some(cx.waker().clone());
                return Poll::Pending;
            }
            _ => {}
        }
        Poll::Ready(event)
    }
}

impl Drop for EventReceiver {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.has_no_reader = true;
        let open = state.settle(|_| true);
        drop(state);
        open.into_iter().for_each(|it| (it.reply_to)(Err(question_failed(CALLER_HAS_GONE))));
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, StreamExt};
    use tokio::time::{advance, timeout};

    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    fn open() -> (EventSender, EventReceiver) {
        CallEvents::open(Interests {
            progress: true,
            log_level: LogLevel::Info,
            ..Interests::default()
        })
    }

    fn ask(events: &CallEvents, providers_id: u64) {
        events.ask(providers_id, InputRequests::new(), Box::new(drop));
    }

    #[tokio::test(start_paused = true)]
    async fn overlapping_questions_stop_the_clock_once_and_each_has_its_own_limit() {
        let (EventSender(events), _receiver) = &open();
        ask(events, 7);
        advance(MINUTE).await;
        ask(events, 8);
        advance(MINUTE).await;
        assert!(
            events.answer(1, Ok(InputResponses::new()))
                && !events.answer(1, Ok(InputResponses::new()))
        );
        events.until_unanswered_for(MINUTE * 3).await;
        assert_eq!(events.waited(), MINUTE * 4);
        events.withdraw(Some(8));
        assert!(timeout(MINUTE * 10, events.until_unanswered_for(MINUTE)).await.is_err());
        assert_eq!(events.waited(), MINUTE * 4);
    }

    #[tokio::test]
    async fn a_flood_is_bounded_and_costs_no_question() {
        let (sender, receiver) = open();
        for round in 0..100_000 {
            sender.0.report(Progress { done: round.into(), ..Progress::default() });
            sender.0.log(Log { level: LogLevel::Error.into(), ..Log::default() });
            if round == 50_000 {
                ask(&sender.0, 1);
            }
        }
        drop(sender);
        let all: Vec<_> = receiver.collect().now_or_never().unwrap();
        assert!(all.len() < 5000, "{}", all.len());
        assert_eq!(all.iter().filter(|it| matches!(it, Event::Ask(..))).count(), 1);
        assert!(matches!(all.last(), Some(Event::Progress(it)) if it.done == 99_999.0));
    }
}
