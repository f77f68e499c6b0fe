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
    /// By subject and chat: the session of its last call, and when that was.
    sessions: HashMap<(String, String), (Weak<Session>, Instant)>,
}

#[derive(PartialEq)]
pub(super) enum EarlierState {
    None,
    Kept,
    Lost,
}

impl SharedUsers {
    /// Calls that name no chat may come from any number of agents, and so count on nothing.
    pub(super) fn note(&mut self, caller: &Caller, session: &Arc<Session>) -> EarlierState {
        self.has_anonymous |= caller.subject == ANONYMOUS;
        if caller.chat_id.is_empty() {
            return EarlierState::None;
        }
        let key = (caller.subject.clone(), caller.chat_id.clone());
        let earlier = self.sessions.insert(key, (Arc::downgrade(session), Instant::now()));
        if self.sessions.len() > MAX_CHATS {
            let oldest = self.sessions.values().map(|it| it.1).min();
            self.sessions.retain(|_, it| Some(it.1) != oldest);
        }
        match earlier {
            None => EarlierState::None,
            Some((it, _)) if it.as_ptr() == Arc::as_ptr(session) => EarlierState::Kept,
            Some(_) => EarlierState::Lost,
        }
    }
}
