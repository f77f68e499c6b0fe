//! The tasks that use the database. They outlast all others, so that the last calls are recorded.

use std::{sync::Arc, time::Duration};

use tokio::time::timeout;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::warn;

use super::{Node, store::Database};

/// How long the calls that a stop cuts off wait for their commit. Their answers still have to leave.
const LAST_COMMIT_WAIT: Duration = Duration::from_secs(1);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Storage {
    database: Arc<Database>,
    tasks: TaskTracker,
    closing: CancellationToken,
}

impl Storage {
    pub(super) fn new(database: Arc<Database>, aborted: &CancellationToken) -> Self {
        Self { database, tasks: TaskTracker::new(), closing: aborted.child_token() }
    }

    /// Writes the backlog, and leaves the database's files complete.
    pub(super) async fn close(&self) {
        self.closing.cancel();
        self.tasks.close();
        let closing = async {
            self.tasks.wait().await;
            self.database.close().await;
        };
        if timeout(CLOSE_TIMEOUT, closing).await.is_err() {
            warn!("the database did not close within {CLOSE_TIMEOUT:?}");
        }
    }
}

impl Node {
    pub(super) fn start_storing(self: &Arc<Self>) {
        let Some(Storage { database, tasks, closing }) = &self.storage else { return };
        if let Some(chats) = self.chats.clone() {
            let (calls_end, closing) = (self.closing.clone(), closing.clone());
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
        if let Some(teams) = self.teams.clone() {
            let node = self.clone();
            let watching = async move { teams.watch_teammates(&node).await };
            tasks.spawn(closing.clone().run_until_cancelled_owned(watching));
        }
        let (database, retention) = (database.clone(), self.settings.chats.retention);
        let maintaining = async move { database.maintain(retention).await };
        tasks.spawn(closing.clone().run_until_cancelled_owned(maintaining));
    }
}
