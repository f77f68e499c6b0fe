//! What a session of the 2025 versions asks for after `initialize`: log messages and subscriptions.
//!
//! Its requests can reach any node, so each change is sent to all of them. Most sessions have none.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Instant,
};

use dashmap::DashMap;
use tokio::sync::watch;

use crate::{
    gateway::{
        call::{MAX_SUBSCRIPTIONS, Subscriptions},
        cluster::wire::{
            UpdateSessionRequest, UpdateSessionResponse, update_session_request::Change,
        },
    },
    proto::v1::LogLevel,
};

/// Of all sessions on a node. Clients do not say when one is over, so the oldest make room.
const MAX_BYTES: usize = 64 << 20;
const MAX_BYTES_PER_SESSION: usize = 256 << 10;
/// What a session, and each of its URIs, takes besides text.
const SESSION_BYTES: usize = 768;
const URI_BYTES: usize = 48;

/// The subject, so that knowing a session's id gives another nothing, and the id.
type Key = (String, String);

struct State {
    log_level: LogLevel,
    uris: watch::Sender<Subscriptions>,
    last_used: Instant,
}

impl State {
    fn bytes(&self) -> usize {
        SESSION_BYTES + self.uris.borrow().iter().map(|it| it.len() + URI_BYTES).sum::<usize>()
    }

    fn has_stream(&self) -> bool {
        self.uris.receiver_count() > 0
    }
}

#[derive(Default)]
pub(in crate::gateway) struct SessionStates {
    all: DashMap<Key, State>,
    /// At least what they take. It is counted anew when it reaches the limit.
    bytes: AtomicUsize,
}

impl SessionStates {
    pub(super) fn log_level(&self, session: UpdateSessionRequest) -> LogLevel {
        let state = self.all.get_mut(&(session.subject, session.session));
        state.map_or(LogLevel::Unspecified, |mut state| {
            state.last_used = Instant::now();
            state.log_level
        })
    }

    /// For the session's stream.
    pub(super) fn subscriptions(
        &self,
        session: &UpdateSessionRequest,
    ) -> watch::Receiver<Subscriptions> {
        self.make_room(SESSION_BYTES);
        self.entry(session).uris.subscribe()
    }

    /// Returns the state after the change, or why there is no room for it.
    pub fn update(&self, request: &UpdateSessionRequest) -> Result<UpdateSessionResponse, String> {
        match &request.change {
            None => {}
            Some(Change::LogLevel(level)) => {
                self.make_room(SESSION_BYTES);
                self.entry(request).log_level = LogLevel::try_from(*level).unwrap_or_default();
            }
            Some(Change::Subscribe(uri)) => {
                let has_room = self.make_room(SESSION_BYTES + uri.len() + URI_BYTES);
                let state = self.entry(request);
                let is_full = state.uris.borrow().len() >= MAX_SUBSCRIPTIONS
                    || state.bytes() + uri.len() > MAX_BYTES_PER_SESSION;
                if (is_full || !has_room) && !state.uris.borrow().contains(uri) {
                    return Err(format!(
                        "There is no room for another subscription. A session may have {MAX_SUBSCRIPTIONS}."
                    ));
                }
                state.uris.send_if_modified(|all| all.insert(uri.clone()));
            }
            Some(Change::Unsubscribe(uri)) => {
                self.all
                    .get(&key(request))
                    .inspect(|it| _ = it.uris.send_if_modified(|all| all.remove(uri)));
            }
        }
        let state = self.all.get(&key(request)).filter(|_| request.change.is_none());
        Ok(state.map_or_else(Default::default, |it| UpdateSessionResponse {
            log_level: it.log_level.into(),
            uris: it.uris.borrow().iter().cloned().collect(),
        }))
    }

    /// Takes what another node has of a session that this one has missed.
    pub(super) fn adopt(&self, session: &UpdateSessionRequest, theirs: UpdateSessionResponse) {
        let is_unset = self.log_level(session.clone()) == LogLevel::Unspecified;
        let level =
            (is_unset && theirs.log_level != 0).then_some(Change::LogLevel(theirs.log_level));
        for change in level.into_iter().chain(theirs.uris.into_iter().map(Change::Subscribe)) {
            let _ = self.update(&UpdateSessionRequest { change: Some(change), ..session.clone() });
        }
    }

    fn entry(&self, session: &UpdateSessionRequest) -> impl std::ops::DerefMut<Target = State> {
        let new = || State {
            log_level: LogLevel::Unspecified,
            uris: Default::default(),
            last_used: Instant::now(),
        };
        self.all
            .entry(key(session))
            .and_modify(|it| it.last_used = Instant::now())
            .or_insert_with(new)
    }

    /// Returns whether there is room. Sessions with an open stream are never dropped.
    fn make_room(&self, bytes: usize) -> bool {
        if self.bytes.fetch_add(bytes, Relaxed) < MAX_BYTES {
            return true;
        }
        self.all.retain(|_, it| {
            it.has_stream() || it.log_level != LogLevel::Unspecified || !it.uris.borrow().is_empty()
        });
        let mut idle = Vec::from_iter(
            self.all.iter().filter(|it| !it.has_stream()).map(|it| (it.last_used, it.bytes())),
        );
        idle.sort_unstable();
        let mut total: usize = self.all.iter().map(|it| it.bytes()).sum();
        let dropped = idle.iter().take_while(|it| {
            let is_over = total > MAX_BYTES / 2;
            total = total.saturating_sub(it.1);
            is_over
        });
        if let Some(&(newest, _)) = dropped.last() {
            self.all.retain(|_, it| it.has_stream() || it.last_used > newest);
        }
        let total = self.all.iter().map(|it| it.bytes()).sum::<usize>();
        self.bytes.store(total + bytes, Relaxed);
        total < MAX_BYTES
    }
}

fn key(session: &UpdateSessionRequest) -> Key {
    (session.subject.clone(), session.session.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forgotten_sessions_make_room_and_one_with_a_stream_stays() {
        let states = SessionStates::default();
        let subscribe = |session: usize| UpdateSessionRequest {
            subject: "a".into(),
            session: session.to_string(),
            change: Some(Change::Subscribe("x".repeat(16_000))),
        };
        let stream = states.subscriptions(&subscribe(0));
        (0..10_000).for_each(|it| _ = states.update(&subscribe(it)).unwrap());
        assert!(states.all.iter().map(|it| it.bytes()).sum::<usize>() <= MAX_BYTES + 20_000);
        assert_eq!(stream.borrow().len(), 1);
        assert!(
            states.all.contains_key(&key(&subscribe(0)))
                && states.all.contains_key(&key(&subscribe(9999)))
        );
    }
}
