//! Makes the nodes agree on where a chat's state is, whichever of them are cut off.
//!
//! A chat gets a result only under a placement that a majority of the nodes holds. It leaves its replica
//! only once a majority holds that it is nowhere, and it stays nowhere until it has been told.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};
use tonic::Code;

use super::{
    CallService,
    placement_store::{NOWHERE, Placed},
};
use crate::gateway::{
    cluster::{
        Cluster, MAX_ACKNOWLEDGEMENT_GAP, Peer,
        wire::{ChatPlacement, NotePlacementRequest},
    },
    db::now,
};

/// What a frozen node can add to a call, if the others make a majority.
const FIRST_WAIT: Duration = Duration::from_millis(300);
const LATER_WAIT: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// Longer than the lease of a dead node, whose end settles a tie.
const QUORUM_TIMEOUT: Duration = Duration::from_secs(8);

/// Digests of the provider and the subject, with the chat and without.
#[derive(Clone, Copy)]
pub(super) struct ChatKeys {
    pub chat: u64,
    pub subject: u64,
}

impl ChatKeys {
    fn request(self, placement: Option<ChatPlacement>) -> NotePlacementRequest {
        NotePlacementRequest { chat: self.chat, subject: self.subject, placement }
    }
}

pub(super) struct NoQuorum;

enum Answer {
    Holds(ChatPlacement),
    Unknown,
    /// From an earlier release, which moves no chat.
    Abstains,
}

/// Of the other nodes, those that have answered.
struct Answers(Vec<(Arc<Peer>, Answer)>);

impl Answers {
    async fn to(request: NotePlacementRequest, cluster: &Cluster, wait: Duration) -> Self {
        let asking = cluster.peers().into_iter().map(|peer| async move {
            let answer = match timeout(wait, peer.note_placement(request)).await.ok()? {
                Err(status) if status.code() == Code::Unimplemented => Answer::Abstains,
                answer => answer.ok()?.map_or(Answer::Unknown, Answer::Holds),
            };
            Some((peer, answer))
        });
        Self(join_all(asking).await.into_iter().flatten().collect())
    }

    fn nodes(&self, is_counted: impl Fn(&Answer) -> bool) -> Vec<&str> {
        self.0.iter().filter(|it| is_counted(&it.1)).map(|it| &*it.0.address).collect()
    }

    fn placements(&self) -> impl Iterator<Item = ChatPlacement> {
        self.0.iter().filter_map(|it| if let Answer::Holds(it) = it.1 { Some(it) } else { None })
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
            Err(NoQuorum) if Instant::now() + RETRY_PAUSE < deadline => sleep(RETRY_PAUSE).await,
            outcome => return outcome,
        }
        wait = LATER_WAIT.min(deadline - Instant::now());
    }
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
            if known.is_some() {
                return Ok(known);
            }
            let stored = self.placements.load(keys.chat).await.unwrap_or_default();
            return Ok(self.placements.note_lookup(keys.chat, stored));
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
        let asked = Instant::now();
        let (stored, answers) = tokio::join!(
            self.placements.load(keys.chat),
            Answers::to(keys.request(None), cluster, wait)
        );
        let all = answers.nodes(|_| true);
        let is_complete = cluster.are_all(&all);
        // A node that knows nothing of the chat may have been restarted since.
        let knows_enough = stored.is_ok()
            || self.placements.get(keys.chat).is_some()
                && cluster.are_majority(&answers.nodes(|it| !matches!(it, Answer::Unknown)));
        if !(is_complete || knows_enough && cluster.are_majority(&all)) {
            return Err(NoQuorum);
        }
        let found = answers.placements().chain(stored.unwrap_or_default());
        let Some(placed) = self.placements.note_lookup(keys.chat, found) else { return Ok(None) };
        let agreeing = answers.nodes(|it| match it {
            Answer::Holds(it) => *it == placed.to_wire(),
            Answer::Unknown => false,
            Answer::Abstains => true,
        });
        // Whoever wrote it may have been cut off halfway.
        if !cluster.are_majority(&agreeing) {
            Self::tell_majority(cluster, keys.request(Some(placed.to_wire())), wait).await?;
        }
        if is_complete {
            self.placements.mark_checked(keys.chat, asked);
        }
        Ok(Some(placed))
    }

    /// Returns whether all nodes have it.
    async fn tell_majority(
        cluster: &Cluster,
        request: NotePlacementRequest,
        wait: Duration,
    ) -> Result<bool, NoQuorum> {
        let answers = Answers::to(request, cluster, wait).await;
        let told = answers.nodes(|_| true);
        if cluster.are_majority(&told) { Ok(cluster.are_all(&told)) } else { Err(NoQuorum) }
    }

    /// For a new chat.
    pub(super) async fn record_placement(
        &self,
        keys: ChatKeys,
        replica: u64,
    ) -> Result<(), NoQuorum> {
        let request = keys.request(Some(self.placements.next(keys.chat, replica)));
        self.placements.note_and_save(&request);
        let Some(cluster) = &self.cluster else { return Ok(()) };
        let deadline = Instant::now() + QUORUM_TIMEOUT;
        retry(deadline, |wait| Self::tell_majority(cluster, request, wait)).await.map(drop)
    }

    /// Once this has succeeded, no node sends the chat to its earlier replica untold.
    pub(super) async fn revoke_placement(&self, keys: ChatKeys) -> Result<(), NoQuorum> {
        let revoked = self.placements.get(keys.chat).filter(|it| it.replica == NOWHERE);
        let placement =
            revoked.map_or_else(|| self.placements.next(keys.chat, NOWHERE), Placed::to_wire);
        let request = keys.request(Some(placement));
        self.placements.note_and_save(&request);
        let Some(cluster) = &self.cluster else { return Ok(()) };
        let deadline = Instant::now() + QUORUM_TIMEOUT;
        if !retry(deadline, |wait| Self::tell_majority(cluster, request, wait)).await? {
            // By then a node that has not heard it knows that it was out of reach, and asks.
            let age = Duration::from_millis((now() - placement.since).try_into().unwrap_or(0));
            sleep(MAX_ACKNOWLEDGEMENT_GAP.saturating_sub(age)).await;
        }
        Ok(())
    }

    /// For news that a node can safely miss, since it would ask.
    pub(super) fn announce_placement(&self, keys: ChatKeys, placement: ChatPlacement) {
        let request = keys.request(Some(placement));
        self.placements.note_and_save(&request);
        let Some(cluster) = self.cluster.clone() else { return };
        self.shutdown.spawn_until_closing(async move {
            Answers::to(request, &cluster, LATER_WAIT).await;
        });
    }
}
