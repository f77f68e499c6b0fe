//! The record of chats: writing it, and reading it for hosts and for the five tools.

mod directory;
mod events;
mod host;
mod reading;
mod recorder;
mod search;
mod terms;

use std::sync::Arc;

pub(super) use directory::check_id;
pub(super) use host::HostDoor;
pub(super) use reading::ReadingDoor;
pub(super) use recorder::Recorder;

use super::{
    access::Caller,
    store::{Database, Fault},
};
use crate::proto::{
    codes, families,
    v1::{ChatEvent, RecordedCall, chat_event::Kind},
};

pub(super) struct Chats {
    pub database: Arc<Database>,
    pub recorder: Recorder,
}

impl Chats {
    pub(super) fn new(database: Arc<Database>, backlog_bytes: usize) -> Self {
        Self { database, recorder: Recorder::new(backlog_bytes) }
    }
}

/// The same for a chat that is somebody else's.
fn no_such_chat() -> Fault {
    Fault::not_found(codes::CHAT_NOT_FOUND, "There is no such chat among those that you can read.")
}

/// An event as this reader may see it.
fn withhold(mut event: ChatEvent, reader: &Caller) -> ChatEvent {
    if let Some(Kind::Call(call)) = &mut event.kind {
        // What these hold may have come from any other tool.
        let relays = ["run_code", "team_inbox", "team_interrupt", "team_members"]
            .contains(&&*call.tool)
            || families::CHATS.contains(&&*call.tool);
        if reader.is_denied(&call.tool) || relays && reader.has_restrictions() {
            let RecordedCall { tool, code, .. } = std::mem::take(call);
            *call = RecordedCall { tool, code, is_withheld: true, ..RecordedCall::default() };
        }
    }
    event
}
