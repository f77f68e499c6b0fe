//! Takes a gateway through the phases of a stop.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{info, warn};

use super::App;
use crate::{
    common::text::counted,
    gateway::{api::grpc::Health, cluster::Cluster, shutdown::Phase},
};

/// How long the last responses get to reach their callers, even when the grace is used up.
const FLUSH_LIMIT: Duration = Duration::from_secs(2);
/// How long callers get to notice that they are asked to move.
const NOTICE: Duration = Duration::from_millis(400);
const HANDOVER_CHECK: Duration = Duration::from_millis(10);

impl App {
    pub(super) async fn stop(&self, health: &Health) {
        info!("stopping, with {} running", counted(self.shutdown.count_calls(), "call"));
        self.shutdown.begin(Phase::NotReady);
        let cluster = self.cluster.as_ref().filter(|cluster| !cluster.peers().is_empty());
        if cluster.is_none() {
            // The port stays open, so that probes are told "not ready" rather than refused.
            self.shutdown.begin(Phase::RefusingCalls);
        }
        health.set_ready(false).await;
        self.registry.handles().iter().for_each(|handle| handle.ask_to_move());
        self.shutdown.callers.close();
        if let Some(cluster) = cluster {
            self.hand_over(cluster).await;
        }

        let grace = self.settings.limits.shutdown_grace;
        let end_of_grace = Instant::now() + grace;
        let finishing = async {
            self.shutdown.until_no_calls().await;
            // A call can still cross our request to move.
            while cluster.is_some() {
                let _ = timeout(NOTICE, self.shutdown.callers.wait()).await;
                if self.shutdown.count_calls() == 0 {
                    break;
                }
                self.shutdown.until_no_calls().await;
            }
        };
        if timeout_at(end_of_grace, finishing).await.is_err() {
            warn!("giving up on {} after {grace:?}", counted(self.shutdown.count_calls(), "call"));
        }

        // Watches end first: to them, the providers' leaving is no change worth announcing.
        self.shutdown.begin(Phase::EndingWatches);
        self.shutdown.begin(Phase::Closing);
        self.shutdown.tasks.close();
        let _ =
            timeout_at(end_of_grace.max(Instant::now() + FLUSH_LIMIT), self.shutdown.tasks.wait())
                .await;
        self.keys.flush().await;
        self.storage.close().await;
        self.monitor.flush().await;
    }

    /// Goes on serving while providers move to the other nodes, and then sends the callers there too.
    async fn hand_over(&self, cluster: &Cluster) {
        let staying =
            || self.registry.handles().iter().filter(|handle| !handle.is_drained()).count();
        let moving = async {
            sleep(NOTICE).await;
            while staying() > 0 && !cluster.peers().is_empty() {
                sleep(HANDOVER_CHECK).await;
            }
        };
        if timeout(self.settings.cluster.handover, moving).await.is_err() && staying() > 0 {
            warn!(
                "the tools of {} that did not move go; give each provider every node's URL",
                counted(staying(), "provider")
            );
        }
        self.registry.change("", |catalog| catalog.withdraw_exports());
        self.shutdown.begin(Phase::EndingWatches);
        self.shutdown.begin(Phase::DismissingCallers);
    }
}
