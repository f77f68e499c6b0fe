//! Makes the nodes agree on where a chat's state is, whichever of them are cut off.
//!
//! A chat gets a result only under a placement that a majority of the nodes holds. It leaves its replica
//! only once a majority holds that it is nowhere, and it stays nowhere until it has been told.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};
use tonic::Code;

use super::store::{ChatKeys, NOWHERE, Placed};
use crate::gateway::{
    call::CallService,
    cluster::{
        Cluster, MAX_ACKNOWLEDGEMENT_GAP, NoMajority, Peer,
        wire::{ChatPlacement, NotePlacementRequest, NotePlacementResponse},
    },
    db::now,
};

/// What a frozen node can add to a call, if the others make a majority.
const FIRST_WAIT: Duration = Duration::from_millis(300);
const LATER_WAIT: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// Longer than the lease of a dead node, whose end settles a tie.
const QUORUM_TIMEOUT: Duration = Duration::from_secs(8);

#[derive(Debug, thiserror::Error)]
pub(super) enum NoQuorum {
    #[error(transparent)]
    Nodes(#[from] NoMajority),
    #[error("it reaches neither all other nodes nor the database")]
    Database,
}

/// Of the other nodes, those that have answered. None is from an earlier release, which moves no chat.
struct Answers(Vec<(Arc<Peer>, Option<NotePlacementResponse>)>);

impl Answers {
    /// With no `placement` it only asks.
    async fn collect(
        cluster: &Cluster,
        ChatKeys { chat, subject }: ChatKeys,
        placement: Option<ChatPlacement>,
        wait: Duration,
    ) -> Self {
        let request = NotePlacementRequest { chat, subject, placement, has_missed_answer: false };
        let asking = cluster.peers().into_iter().map(|peer| async move {
            match timeout(wait, peer.note_placement(request)).await.ok()? {
                Err(status) if status.code() == Code::Unimplemented => Some((peer, None)),
                answer => Some((peer, Some(answer.ok()?))),
            }
        });
        Self(join_all(asking).await.into_iter().flatten().collect())
    }

    /// `counts` takes what a node holds of the chat.
    fn nodes(&self, counts: impl Fn(Option<ChatPlacement>) -> bool) -> Vec<&str> {
        let counted = self.0.iter().filter(|it| it.1.is_none_or(|it| counts(it.placement)));
        counted.map(|it| &*it.0.address).collect()
    }

    fn all_nodes(&self) -> Vec<&str> {
        self.nodes(|_| true)
    }

    fn responses(&self) -> impl Iterator<Item = NotePlacementResponse> {
        self.0.iter().filter_map(|it| it.1)
    }
}

/// `attempt` takes how long to wait for each node.
async fn retry<T, F>(deadline: Instant, attempt: impl Fn(Duration) -> F) -> Result<T, NoQuorum>
where
    F: Future<Output = Result<T, NoQuorum>>,
{
    let mut wait = FIRST_WAIT;
    loop {
        match attempt(wait).await {
            Err(_) if Instant::now() + RETRY_PAUSE < deadline => sleep(RETRY_PAUSE).await,
            outcome => return outcome,
        }
        wait = LATER_WAIT.min(deadline - Instant::now());
    }
}

async fn try_to_tell(
    cluster: &Cluster,
    keys: ChatKeys,
    placement: ChatPlacement,
    wait: Duration,
) -> Result<Answers, NoQuorum> {
    let answers = Answers::collect(cluster, keys, Some(placement), wait).await;
    cluster.check_majority(&answers.all_nodes())?;
    Ok(answers)
}

async fn tell_majority(
    cluster: &Cluster,
    keys: ChatKeys,
    placement: ChatPlacement,
) -> Result<Answers, NoQuorum> {
    retry(Instant::now() + QUORUM_TIMEOUT, |wait| try_to_tell(cluster, keys, placement, wait)).await
}

impl CallService {
    /// None: the chat is new. A node that all others have reached all along need not ask.
    pub(super) async fn find_placement(
        &self,
        keys: ChatKeys,
        deadline: Instant,
    ) -> Result<Option<Placed>, NoQuorum> {
        let known = self.placements.get(keys.chat);
        let Some(cluster) = &self.cluster else {
            if known.is_none() && self.placements.load(keys).await.is_err() {
                self.placements.note_failed_lookup(keys);
            }
            return Ok(known.or_else(|| self.placements.get(keys.chat)));
        };
        let checked = known.filter(|it| it.replica != NOWHERE).and_then(|it| it.checked);
        if checked.is_some_and(|it| cluster.was_reachable_since(it)) {
            return Ok(known);
        }
        // The refusal must come before the caller gives up.
        let deadline = (deadline - FIRST_WAIT).min(Instant::now() + QUORUM_TIMEOUT);
        retry(deadline, |wait| self.look_up_placement(cluster, keys, wait)).await
    }

    async fn look_up_placement(
        &self,
        cluster: &Cluster,
        keys: ChatKeys,
        wait: Duration,
    ) -> Result<Option<Placed>, NoQuorum> {
        let (asked, remembers) = (Instant::now(), self.placements.get(keys.chat).is_some());
        let (loaded, answers) =
            tokio::join!(self.placements.load(keys), Answers::collect(cluster, keys, None, wait));
        cluster.check_majority(&answers.all_nodes())?;
        let is_complete = cluster.are_all(&answers.all_nodes());
        // A node that knows nothing of the chat may have been restarted since.
        let is_remembered =
            || remembers && cluster.check_majority(&answers.nodes(|it| it.is_some())).is_ok();
        if !(is_complete || loaded.is_ok() || is_remembered()) {
            return Err(NoQuorum::Database);
        }
        answers.responses().for_each(|it| self.placements.note_answer(keys, it));
        if loaded.is_err() {
            self.placements.note_failed_lookup(keys);
        }
        let Some(placed) = self.placements.get(keys.chat) else { return Ok(None) };
        // Whoever wrote it may have been cut off halfway.
        if cluster.check_majority(&answers.nodes(|it| it == Some(placed.to_wire()))).is_err() {
            try_to_tell(cluster, keys, placed.to_wire(), wait).await?;
        }
        if is_complete {
            self.placements.mark_checked(keys.chat, asked);
        }
        Ok(Some(placed))
    }

    /// For a chat that was new when this call began. If another of its calls has run at another
    /// replica meanwhile, the work of one of the two is lost to it, and its next call is told.
    pub(super) async fn record_placement(
        &self,
        keys: ChatKeys,
        replica: u64,
    ) -> Result<(), NoQuorum> {
        let mut has_rival = self.placements.get(keys.chat).is_some_and(|it| it.replica != replica);
        let placement = self.placements.next(keys, replica);
        self.placements.note_and_save(keys, placement);
        if let Some(cluster) = &self.cluster {
            for answer in tell_majority(cluster, keys, placement).await?.responses() {
                has_rival |= answer.placement.is_some_and(|it| it.replica != replica);
                self.placements.note_answer(keys, answer);
            }
        }
        self.placements.until_saved(keys.chat).await;
        if has_rival { self.revoke_placement(keys).await } else { Ok(()) }
    }

    /// Once this has succeeded, no node sends the chat to its earlier replica untold.
    pub(super) async fn revoke_placement(&self, keys: ChatKeys) -> Result<(), NoQuorum> {
        let revoked = self.placements.get(keys.chat).filter(|it| it.replica == NOWHERE);
        let placement =
            revoked.map_or_else(|| self.placements.next(keys, NOWHERE), Placed::to_wire);
        self.placements.note_and_save(keys, placement);
        let Some(cluster) = &self.cluster else { return Ok(()) };
        if !cluster.are_all(&tell_majority(cluster, keys, placement).await?.all_nodes()) {
            // By then a node that has not heard it knows that it was out of reach, and asks.
            let age = Duration::from_millis((now() - placement.since).try_into().unwrap_or(0));
            sleep(MAX_ACKNOWLEDGEMENT_GAP.saturating_sub(age)).await;
        }
        Ok(())
    }

    /// The chat's next call, through whichever node, then asks for that answer if it was a notice.
    pub(super) fn announce_missed_answer(&self, ChatKeys { chat, subject }: ChatKeys) {
        self.placements.note_missed_answer(chat, true);
        let Some(cluster) = self.cluster.clone() else { return };
        let request =
            NotePlacementRequest { chat, subject, placement: None, has_missed_answer: true };
        self.shutdown.spawn_until_closing(async move {
            cluster.ask_all(|it| async move { it.note_placement(request).await }).await;
        });
    }

    /// For news that a node can safely miss, since it would ask.
    pub(super) fn announce_placement(&self, keys: ChatKeys, placement: ChatPlacement) {
        self.placements.note_and_save(keys, placement);
        let Some(cluster) = self.cluster.clone() else { return };
        self.shutdown.spawn_until_closing(async move {
            Answers::collect(&cluster, keys, Some(placement), LATER_WAIT).await;
        });
    }
}
