//! A call as the client's reader reaches it, with what the server sends about it.

use std::sync::{Arc, OnceLock, atomic::AtomicBool};

use serde_json::value::RawValue;
use tokio::sync::mpsc;

use crate::{
    proto::{questions::InputRequest, v1::Log},
    providers::sdk::Context,
};

/// Log messages beyond it are dropped, and questions refused.
const MAX_UNREAD: usize = 1024;

pub(crate) enum Incoming {
    Question {
        id: Box<RawValue>,
        request: InputRequest,
        /// The server did not say which call asks, and only this one can have.
        was_unnamed: bool,
    },
    /// The id of a question, which may be another call's.
    Withdrawn(String),
    Log(Log),
}

pub(crate) struct ActiveCall {
    pub context: Context,
    /// Of its tool, prompt or resource, as the server knows it.
    pub name: String,
    pub(super) incoming: mpsc::Sender<Incoming>,
    /// Set once the server runs it as a task.
    pub task_id: OnceLock<String>,
    /// The server waits for an answer from its caller.
    pub is_asking: AtomicBool,
}

impl ActiveCall {
    pub(crate) fn new(context: Context, name: &str) -> (Arc<Self>, mpsc::Receiver<Incoming>) {
        let (incoming, receiver) = mpsc::channel(MAX_UNREAD);
        let call = Self {
            context,
            name: name.into(),
            incoming,
            task_id: OnceLock::new(),
            is_asking: false.into(),
        };
        (Arc::new(call), receiver)
    }
}
