//! The tasks that use the database. They outlast all others, so that the last calls are recorded.

use std::{sync::Arc, time::Duration};

use tokio::time::timeout;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::warn;

use super::{chats::Chats, team::Teams};
use crate::gateway::{
    call::Placements,
    db::LazyDatabase,
    shutdown::{Phase, Shutdown},
};

/// How long the calls that a stop cuts off wait for their commit. Their answers still have to leave.
const LAST_COMMIT_WAIT: Duration = Duration::from_secs(1);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

pub(in crate::gateway) struct Storage {
    database: Arc<LazyDatabase>,
    tasks: TaskTracker,
    closing: CancellationToken,
}

impl Storage {
    pub fn new(database: Arc<LazyDatabase>, shutdown: &Shutdown) -> Self {
        Self {
            database,
            tasks: TaskTracker::new(),
            closing: shutdown[Phase::Aborted].child_token(),
        }
    }

    /// Writes the backlog, and leaves the database's files complete.
    pub async fn close(&self) {
        self.closing.cancel();
        self.tasks.close();
        let closing = async {
            self.tasks.wait().await;
            if let Some(database) = self.database.if_open() {
                database.close().await;
            }
        };
        if timeout(CLOSE_TIMEOUT, closing).await.is_err() {
            warn!("the database did not close within {CLOSE_TIMEOUT:?}");
        }
    }

    /// `retention` is how long chats are kept.
    pub fn start(
        &self,
        chats: Option<Arc<Chats>>,
        teams: Option<Arc<Teams>>,
        placements: Arc<Placements>,
        retention: Option<Duration>,
        shutdown: &Shutdown,
    ) {
        let Self { database, tasks, closing } = self;
        let stop = closing.clone();
        tasks.spawn(async move {
            let restoring = stop.run_until_cancelled(placements.restore());
            tokio::join!(restoring, placements.keep_saving(&stop));
        });
        let has_family = chats.is_some() || teams.is_some();
        if let Some(chats) = chats {
            let (calls_end, closing) = (shutdown[Phase::Closing].clone(), closing.clone());
            tasks.spawn(async move {
                let stop = async {
                    calls_end.cancelled().await;
                    if timeout(LAST_COMMIT_WAIT, closing.cancelled()).await.is_err() {
                        chats.backlog.set_unhealthy();
                        closing.cancelled().await;
                    }
                };
                chats.run(stop).await;
            });
        }
        if let Some(teams) = teams {
            let watching = async move { teams.watch_teammates().await };
            tasks.spawn(closing.clone().run_until_cancelled_owned(watching));
        }
        if let Some(database) = database.if_open().cloned().filter(|_| has_family) {
            let maintaining = async move { database.maintain(retention).await };
            tasks.spawn(closing.clone().run_until_cancelled_owned(maintaining));
        }
    }
}
