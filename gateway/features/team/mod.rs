//! Teams: their rosters, mail and task boards.
//!
//! A team is the chat that leads it. Every change locks that chat's row first, so the changes of one
//! team happen one after another, on any number of nodes.
//!
//! It starts no process: the team provider runs the teammates.

mod board;
mod inbox;
mod lease;
mod mail;
mod members;
mod roster;
mod service;
mod tokens;

use std::sync::Arc;

pub(in crate::gateway) use lease::MailHook;
pub(in crate::gateway) use service::TeamApi;
use tokio::sync::broadcast;

use crate::{
    common::text::quote,
    gateway::{
        auth::{Authority, Caller},
        config::TeamSettings,
        db::{ChatKey, Database, RequestError, Transaction, decode},
        shutdown::Shutdown,
        upstream::Registry,
    },
    proto::{codes, v1::Member},
};

const LEAD: &str = "lead";
const INTERRUPTED: &str = "interrupted";
const ANNOUNCEMENTS: usize = 256;

pub(in crate::gateway) struct Teams {
    database: Arc<Database>,
    limits: TeamSettings,
    authority: Arc<Authority>,
    registry: Arc<Registry>,
    shutdown: Arc<Shutdown>,
    /// The teams that get mail through this node.
    mail_came: broadcast::Sender<i64>,
    tokens: tokens::TokensInUse,
}

/// A chat's place in its team.
struct TeamPosition {
    /// Its own row.
    row: i64,
    lead: ChatKey,
    /// The lead's row. None has 0, which stands for a chat with no record yet.
    team: i64,
    name: String,
    depth: u32,
}

impl Teams {
    pub(in crate::gateway) fn new(
        database: Arc<Database>,
        limits: TeamSettings,
        authority: Arc<Authority>,
        registry: Arc<Registry>,
        shutdown: Arc<Shutdown>,
    ) -> Self {
        let mail_came = broadcast::Sender::new(ANNOUNCEMENTS);
        Self {
            database,
            limits,
            authority,
            registry,
            shutdown,
            mail_came,
            tokens: Default::default(),
        }
    }

    /// Locks the caller's team, which is created if need be.
    async fn change(&self, caller: &Caller) -> Result<(TeamPosition, Transaction), RequestError> {
        let mut write = self.database.write().await?;
        let lead = position(&mut write, caller).await?.lead;
        write.touch(&lead, 0).await?;
        // Again, since the caller may have been interrupted while it waited for the lock.
        Ok((position(&mut write, caller).await?, write))
    }
}

async fn position(
    transaction: &mut Transaction,
    caller: &Caller,
) -> Result<TeamPosition, RequestError> {
    const FIND: &str = "SELECT c.id, COALESCE(l.id, c.id), COALESCE(l.name, c.name), m.body FROM chats c \
        LEFT JOIN members m ON m.chat = c.id LEFT JOIN chats l ON l.id = m.team \
        WHERE c.workspace = $1 AND c.subject = $2 AND c.name = $3";
    let chat = ChatKey::new(caller, &caller.chat);
    let found: Option<(i64, i64, String, Option<Vec<u8>>)> =
        transaction.optional(FIND, &chat.params()).await?;
    let (row, team, lead, member) = found.unwrap_or((0, 0, chat.name.clone(), None));
    let member = member.map(|body| decode::<Member>(&body)).transpose()?;
    if member.as_ref().map_or(caller.credential.is_teammate(), |it| it.state == INTERRUPTED) {
        return Err(RequestError::refused(
            codes::TEAM_NOT_PERMITTED,
            "You were interrupted, or your team is gone. Stop working.",
        ));
    }
    let (name, depth) = member.map_or((LEAD.into(), 0), |it| (it.name, it.depth));
    Ok(TeamPosition { lead: ChatKey::new(caller, &lead), row, team, name, depth })
}

fn no_such_member(name: &str) -> RequestError {
    let message = format!("The team has no member {}. team_members lists them.", quote(name));
    RequestError::not_found(codes::TEAM_NO_SUCH_MEMBER, message)
}
