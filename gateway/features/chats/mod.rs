//! The record of chats: writing it, and reading it for hosts and for the five tools.
//!
//! It sees a call only through its hook, and knows neither MCP nor any route.

mod backlog;
mod directory;
mod events;
mod gap_file;
mod host_service;
mod index;
mod ranking;
mod reading_service;
mod record_hook;
mod recorder;
mod search;
mod terms;
mod unrecorded;

use std::{sync::Arc, time::Duration};

use directory::check_id;
pub(in crate::gateway) use host_service::HostApi;
pub(in crate::gateway) use reading_service::ReadingApi;
pub(in crate::gateway) use record_hook::RecordHook;
use tokio::{
    sync::{Notify, Semaphore},
    time::timeout,
};

use self::{backlog::Backlog, gap_file::GapFile};
use crate::{
    gateway::{
        auth::Caller,
        cluster::Cluster,
        config::Settings,
        db::{Database, RequestError},
    },
    proto::{
        codes, families,
        v1::{ChatEvent, RecordedCall, chat_event::Kind},
    },
};

/// Fewer than the database has readers, so that searches leave some to the rest.
const SEARCHES_AT_ONCE: usize = 4;
/// How long a stop waits for the backlog.
const LAST_FLUSH: Duration = Duration::from_secs(5);

pub(in crate::gateway) struct Chats {
    database: Arc<Database>,
    cluster: Option<Arc<Cluster>>,
    pub backlog: Backlog,
    gap_file: Option<GapFile>,
    /// Wakes the indexer.
    appended: Notify,
    searches: Semaphore,
}

impl Chats {
    pub(in crate::gateway) fn new(
        database: Arc<Database>,
        settings: &Settings,
        cluster: Option<Arc<Cluster>>,
    ) -> Self {
        Self {
            backlog: Backlog::new(settings.chats.backlog_bytes),
            gap_file: settings.data_folder().map(|it| GapFile::new(&it, &database.writer_id)),
            database,
            cluster,
            appended: Notify::new(),
            searches: Semaphore::new(SEARCHES_AT_ONCE),
        }
    }

    /// Records and indexes calls, until `stop` ends and the backlog is written.
    pub(in crate::gateway) async fn run(&self, stop: impl Future) {
        let working = async {
            let gaps = async { tokio::join!(self.keep_marking_gaps(), self.keep_gap_file()) };
            tokio::join!(self.keep_recording(), self.keep_indexing(), gaps)
        };
        let stopping = async {
            stop.await;
            timeout(LAST_FLUSH, self.backlog.flush()).await
        };
        tokio::select! {
            _ = working => {}
            _ = stopping => {}
        }
        self.leave_gaps().await;
    }
}

/// The same for a chat that is somebody else's.
fn no_such_chat() -> RequestError {
    RequestError::not_found(
        codes::CHAT_NOT_FOUND,
        "There is no such chat among those that you can read.",
    )
}

/// Whether this reader sees only the name and the code of this tool's calls.
fn is_withheld(tool: &str, reader: &Caller) -> bool {
    // What these hold may have come from any other tool.
    let relays = ["run_code", "find_tools", "team_inbox", "team_interrupt", "team_members"]
        .contains(&tool)
        || families::CHATS.contains(&tool);
    reader.is_denied(tool) || relays && reader.has_restrictions()
}

/// An event as this reader may see it.
fn withhold(mut event: ChatEvent, reader: &Caller) -> ChatEvent {
    if let Some(Kind::Call(call)) = &mut event.kind
        && is_withheld(&call.tool, reader)
    {
        let RecordedCall { tool, code, .. } = std::mem::take(call);
        *call = RecordedCall { tool, code, is_withheld: true, ..RecordedCall::default() };
    }
    event
}
