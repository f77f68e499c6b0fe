//! Which chats have used the connection that lists a server, so that each is told when its state is gone.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use tokio::time::Instant;

use super::client::Session;
use crate::proto::{ANONYMOUS, v1::Caller};

const MAX_CHATS: usize = 10_000;

#[derive(Default)]
pub(super) struct SharedUsers {
    /// The one subject of a gateway without credentials has its state here.
    pub has_anonymous: bool,
    /// By subject and chat.
    last_calls: HashMap<(String, String), LastCall>,
}

struct LastCall {
    session: Weak<Session>,
    time: Instant,
    was_told: bool,
}

#[derive(PartialEq)]
pub(super) enum EarlierState {
    None,
    Kept,
    Lost,
}

impl SharedUsers {
    /// Calls that name no chat may come from any number of agents, and so count on nothing.
    pub(super) fn note(
        &mut self,
        caller: &Caller,
        session: &Arc<Session>,
        is_repeat: bool,
    ) -> EarlierState {
        self.has_anonymous |= caller.subject == ANONYMOUS;
        if caller.chat_id.is_empty() {
            return EarlierState::None;
        }
        let key = (caller.subject.clone(), caller.chat_id.clone());
        let earlier = match self.last_calls.get(&key) {
            None => EarlierState::None,
            Some(it) if it.session.as_ptr() != Arc::as_ptr(session) => EarlierState::Lost,
            Some(it) if it.was_told && is_repeat => EarlierState::Lost,
            Some(_) => EarlierState::Kept,
        };
        let (session, was_told) = (Arc::downgrade(session), earlier == EarlierState::Lost);
        self.last_calls.insert(key, LastCall { session, time: Instant::now(), was_told });
        if self.last_calls.len() > MAX_CHATS {
            let oldest = self.last_calls.values().map(|it| it.time).min();
            self.last_calls.retain(|_, it| Some(it.time) != oldest);
        }
        earlier
    }
}
