//! The open terminals, and whose each is.

use std::{
    collections::BTreeMap,
    io,
    path::Path,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{Config, error::TerminalError, send::WaitReason, session::Session};
use crate::{
    common::text::quote,
    providers::{Keeper, root::Root, sdk::Context},
};

const START_TIMEOUT: Duration = Duration::from_secs(20);

/// A workspace, a subject and a chat.
type Owner = [String; 3];

/// The terminals of one provider.
pub struct Terminals {
    root: Root,
    pub(super) config: Config,
    keeper: Keeper,
    open: Mutex<BTreeMap<Owner, Vec<Terminal>>>,
    supervisors: TaskTracker,
}

#[derive(Clone)]
pub(super) struct Terminal {
    pub id: String,
    pub name: String,
    pub session: Arc<Session>,
    gone: CancellationToken,
}

fn owner(context: &Context) -> Owner {
    let caller = context.caller();
    [&caller.workspace, &caller.subject, &caller.chat_id].map(String::clone)
}

impl Terminals {
    pub(super) fn new(root: Root, config: Config, keeper: Keeper) -> Self {
        Self { root, config, keeper, open: Mutex::default(), supervisors: TaskTracker::new() }
    }

    /// Ends every terminal, and returns once their processes are gone.
    pub async fn close_all(&self) {
        self.open.lock().values().flatten().for_each(|it| it.session.closing.cancel());
        self.supervisors.close();
        self.supervisors.wait().await;
    }

    /// Returns once its shell is at the prompt.
    pub(super) async fn open(
        self: &Arc<Self>,
        name: String,
        cwd: &str,
        context: &Context,
    ) -> Result<Terminal, TerminalError> {
        let bad_folder =
            |why: &dyn std::fmt::Display| TerminalError::BadFolder(format!("{} {why}", quote(cwd)));
        let folder =
            self.root.path().join(self.root.resolve(cwd.as_ref()).map_err(|it| bad_folder(&it))?);
        if !folder.is_dir() {
            return Err(bad_folder(&"is not an existing folder"));
        }
        let terminal = loop {
            let started = self.start(name.clone(), &folder, context);
            let spare =
                || self.of(context).into_iter().find(|it| it.session.is_spare.swap(false, Relaxed));
            match started {
                Err(TerminalError::Limit(..)) if let Some(spare) = spare() => spare.close().await,
                started => break started?,
            }
        };
        let session = &terminal.session;
        // Nobody would know the id of a terminal whose opening failed or was cancelled.
        let unless_opened = session.closing.clone().drop_guard();
        let deadline = Instant::now() + START_TIMEOUT;
        let mut reason = WaitReason::Silence;
        while reason == WaitReason::Silence && Instant::now() < deadline {
            reason = session.wait(deadline).await;
        }
        let output = session.collect(reason, None).output;
        let group = session.pty.foreground().filter(|_| reason == WaitReason::CommandEnded);
        let group = group
            .ok_or_else(|| io::Error::other(format!("its shell showed no prompt. {output}")))?;
        let _ = session.shell_group.set(group);
        unless_opened.disarm();
        Ok(terminal)
    }

    fn start(
        self: &Arc<Self>,
        name: String,
        folder: &Path,
        context: &Context,
    ) -> Result<Terminal, TerminalError> {
        let (owner, mut open) = (owner(context), self.open.lock());
        let Config { terminals_per_chat, max_terminals, idle_timeout, .. } = self.config;
        if open.get(&owner).map_or(0, Vec::len) >= terminals_per_chat {
            return Err(TerminalError::Limit("This chat has", terminals_per_chat));
        }
        if open.values().map(Vec::len).sum::<usize>() >= max_terminals {
            return Err(TerminalError::Limit("The provider has", max_terminals));
        }
        let (session, child) = Session::start(&self.config, &self.keeper, folder)?;
        let id = format!("{}/{:.8}", context.instance_id(), uuid::Uuid::new_v4().to_string());
        let terminal = Terminal { id, name, session, gone: CancellationToken::new() };
        open.entry(owner.clone()).or_default().push(terminal.clone());

        let (all, attended) = (self.clone(), terminal.clone());
        self.supervisors.spawn(async move {
            attended.session.supervise(child, idle_timeout).await;
            let mut open = all.open.lock();
            open.entry(owner).or_default().retain(|it| it.id != attended.id);
            open.retain(|_, terminals| !terminals.is_empty());
            attended.gone.cancel();
        });
        Ok(terminal)
    }

    pub(super) fn of(&self, context: &Context) -> Vec<Terminal> {
        self.open.lock().get(&owner(context)).cloned().unwrap_or_default()
    }

    pub(super) fn find(&self, id: &str, context: &Context) -> Result<Terminal, TerminalError> {
        let found = self.of(context).into_iter().find(|it| it.id == id);
        found.inspect(|it| it.session.last_call.touch()).ok_or(TerminalError::NotFound)
    }
}

impl Terminal {
    pub(super) async fn close(&self) {
        self.session.closing.cancel();
        self.gone.cancelled().await;
    }
}
