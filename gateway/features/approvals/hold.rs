//! Holds one call until its request is decided, or its time is up.

use std::{
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::{
    sync::SemaphorePermit,
    time::{Instant, interval, sleep_until, timeout},
};
use tracing::{info, warn};

use super::{
    Approvals, confirm,
    request::{MAX_ARGUMENT_BYTES, Request, shown_arguments},
    store::{self, Joined},
};
use crate::{
    common::text::quote,
    gateway::{
        auth::Match,
        call::{ApprovalGate, Call, Hold, HoldTimer, Passage, Refusal},
        catalog::Definition,
        config::Approver,
        db::{RequestError, SHORT_TIMEOUT, commit, with_short_timeout},
        shutdown::Phase,
        upstream::QueuedCall,
    },
    proto::{
        codes,
        v1::{Approval, ApprovalState, Progress, ToolError},
    },
};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);
/// So that the answer reaches a caller before its own deadline does.
const DEADLINE_MARGIN: Duration = Duration::from_millis(100);

pub(in crate::gateway) struct Gate(pub Arc<Approvals>);

/// One of its subject's places at the gate.
struct Place {
    approvals: Arc<Approvals>,
    subject: String,
}

struct HeldCall {
    place: Arc<Place>,
    until: Instant,
    /// The digest of the definition for which its own user has confirmed it.
    confirmed_for: Option<String>,
    /// The fingerprint and the id of the request that it has waited on.
    awaited: Option<(String, String)>,
}

fn refusal(code: &str, message: String, is_retryable: bool) -> Refusal {
    Refusal::Ruled(ToolError::new(code, message).with_retryable(is_retryable))
}

fn too_many(most: u32) -> Refusal {
    let message = format!(
        "You already have {most} calls that wait for approval (approvals.per_subject). This one did not run; try again once some are decided."
    );
    refusal(codes::OVERLOADED, message, true)
}

impl ApprovalGate for Gate {
    fn open(&self, call: &Call) -> Result<Box<dyn Hold>, Refusal> {
        let (approvals, subject, policy) =
            (&self.0, call.caller.subject(), self.0.authority.policy());
        let (most, mut count) =
            (policy.approvals.per_subject.get(), approvals.held.entry(subject.into()).or_default());
        if *count >= most {
            return Err(too_many(most));
        }
        *count += 1;
        approvals.total_held.fetch_add(1, Relaxed);
        let own_limit = call.timeout.map_or(Duration::MAX, |it| it.saturating_sub(DEADLINE_MARGIN));
        Ok(Box::new(HeldCall {
            place: Arc::new(Place { approvals: approvals.clone(), subject: subject.into() }),
            until: call.received + policy.approvals.wait.min(own_limit),
            confirmed_for: None,
            awaited: None,
        }))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.approvals.total_held.fetch_sub(1, Relaxed);
        self.approvals.held.remove_if_mut(&self.subject, |_, count| {
            *count -= 1;
            *count == 0
        });
    }
}

impl Hold for HeldCall {
    fn pass<'a>(
        &'a mut self,
        call: &'a Call,
        definition: &'a Definition,
        asking: &'a [Match],
    ) -> BoxFuture<'a, Result<Passage, Refusal>> {
        async move {
            let _timer = HoldTimer::start(call);
            tokio::select! {
                biased;
                () = call.caller.credential.clone().invalidated() => {
                    let message = "The call's credential ended while it waited for approval. It did not run.";
                    Err(refusal(codes::POLICY_DENIED, message.into(), false))
                }
                outcome = self.seek_approval(call, definition, asking) => outcome,
            }
        }
        .boxed()
    }
}

impl HeldCall {
    async fn seek_approval(
        &mut self,
        call: &Call,
        definition: &Definition,
        asking: &[Match],
    ) -> Result<Passage, Refusal> {
        let approvals = self.place.approvals.clone();
        let too_large = || {
            let message = format!(
                "This call needs an approval, and its arguments are too large for a person to read: the limit is {MAX_ARGUMENT_BYTES} bytes. It did not run."
            );
            Err(refusal(codes::POLICY_DENIED, message, false))
        };
        if call.arguments.len() > MAX_ARGUMENT_BYTES {
            return too_large();
        }
        let arguments =
            shown_arguments(call, approvals.limits.argument_depth).ok_or(Refusal::CheckFailed)?;
        // Escapes can make them six times as long.
        if arguments.len() > MAX_ARGUMENT_BYTES {
            return too_large();
        }
        let of = |approver| asking.iter().filter(move |it| it.rule.settings.asks(approver));
        if of(Approver::Caller).next().is_some()
            && self.confirmed_for.as_deref() != Some(definition.digest())
        {
            let began = Instant::now();
            confirm::ask_user(&approvals, call, &arguments, of(Approver::Caller)).await?;
            self.until += if call.timeout.is_none() { began.elapsed() } else { Duration::ZERO };
            self.confirmed_for = Some(definition.digest().into());
            return Ok(Passage::CheckAgain);
        }
        if of(Approver::Approver).next().is_none() {
            return Ok(Passage::Admitted);
        }
        let request = Request::new(call, definition, arguments, of(Approver::Approver));
        let fingerprint = request.fingerprint.clone();
        let awaited = self.awaited.take().filter(|it| it.0 == fingerprint).map(|it| it.1);
        // In a task, so that a caller who leaves cannot part a new request from its audit line.
        let joining = approvals.shutdown.tasks.spawn(join(self.place.clone(), request, awaited));
        let approval = match joining.await.map_err(|_| Refusal::CheckFailed)?? {
            Joined::New(approval) | Joined::Existing(approval) => approval,
            Joined::TooMany => {
                return Err(too_many(approvals.authority.policy().approvals.per_subject.get()));
            }
            Joined::Gone(earlier) => return Err(gone(earlier)),
        };
        note_decision(call, &approval);
        match approval.state() {
            ApprovalState::Used => {
                call.is_approved.store(true, Relaxed);
                Ok(Passage::Admitted)
            }
            ApprovalState::Denied => Err(denied(&approval)),
            _ if self.until_decided(call, &approval.id).await => {
                heed_decision(&approvals, call, &approval.id).await?;
                self.awaited = Some((fingerprint, approval.id));
                Ok(Passage::CheckAgain)
            }
            _ => Err(pending(&approval)),
        }
    }

    /// False if the time is up first, or the node stops. The request then stands without the call.
    async fn until_decided(&self, call: &Call, id: &str) -> bool {
        let approvals = &self.place.approvals;
        let (mut pending, mut reports) =
            (approvals.pending.subscribe(), interval(PROGRESS_INTERVAL));
        approvals.poll_now.notify_one();
        loop {
            tokio::select! {
                biased;
                () = approvals.shutdown[Phase::NotReady].cancelled() => return false,
                () = sleep_until(self.until) => return false,
                _ = reports.tick() => {
                    let message = format!("Waiting for a person to approve this call (request {id}).");
                    call.events().inspect(|it| it.report(Progress { message, ..Progress::default() }));
                }
                // A poll that began before the request was made lacks it too. Joining again tells.
                _ = pending.changed() => if !pending.borrow().contains(id) { return true },
            }
        }
    }
}

async fn join(
    place: Arc<Place>,
    request: Request,
    awaited: Option<String>,
) -> Result<Joined, Refusal> {
    let approvals = &place.approvals;
    let turn = wait_for_turn(approvals).await?;
    let line = approvals.monitor.reserve_event().await.map_err(|_| Refusal::AuditUnavailable)?;
    let policy = Arc::clone(&approvals.authority.policy());
    let joining = async {
        let database = approvals.database.get().await?;
        Ok::<_, RequestError>(
            store::join(database, request, awaited.as_deref(), &policy.approvals).await?,
        )
    };
    let (write, joined) = from_store(joining).await?;
    commit(write).await.map_err(|it| unavailable(it.message()))?;
    approvals.joined.fetch_add(1, Relaxed);
    drop(turn);
    if let Joined::New(approval) = &joined {
        let Approval { id, workspace, tool, digest, arguments_json, rules, .. } = approval;
        let subject = &*place.subject;
        info!(tool, workspace, subject, "a call waits for approval: toolgate approve {id}");
        let fields = json!({
            "approval": id, "subject": place.subject, "workspace": workspace, "tool": tool, "digest": digest,
            "arguments_sha256": hex::encode(Sha256::digest(arguments_json)),
            "rules": Vec::from_iter(rules.iter().map(|it| &it.name)),
        });
        line.write("approval_requested", fields).await;
        approvals.announce(approval, &policy);
    }
    Ok(joined)
}

async fn from_store<T>(work: impl Future<Output = Result<T, RequestError>>) -> Result<T, Refusal> {
    with_short_timeout(work).await.map_err(|why| unavailable(&why.to_string()))
}

async fn wait_for_turn(approvals: &Approvals) -> Result<SemaphorePermit<'_>, Refusal> {
    let mut waiting = pin!(approvals.joining.acquire());
    loop {
        let before = approvals.joined.load(Relaxed);
        match timeout(SHORT_TIMEOUT, &mut waiting).await {
            Ok(turn) => return turn.map_err(|_| Refusal::CheckFailed),
            Err(_) if approvals.joined.load(Relaxed) == before => {
                return Err(unavailable("it does not answer"));
            }
            Err(_) => {}
        }
    }
}

fn unavailable(why: &str) -> Refusal {
    warn!("a call that needs approval is refused, since the database fails: {why}");
    let message = "This call needs an approval, and the gateway cannot reach its database. It did not run; try later.";
    refusal(codes::APPROVAL_UNAVAILABLE, message.into(), true)
}

/// Before the rules are read again, since they may no longer ask, and a denial must hold all the same.
async fn heed_decision(approvals: &Approvals, call: &Call, id: &str) -> Result<(), Refusal> {
    let reading = async {
        let mut read = approvals.database.get().await?.read().await?;
        Ok(store::find(&mut read, id).await?)
    };
    let found = from_store(reading).await?.inspect(|it| note_decision(call, it));
    match found.as_ref().map(Approval::state) {
        Some(ApprovalState::Pending | ApprovalState::Approved) => Ok(()),
        _ => Err(gone(found)),
    }
}

fn note_decision(call: &Call, approval: &Approval) {
    let mut stats = call.timer.stats();
    stats.ruling().approval = Some(approval.id.clone());
    stats.ruling().decided_by = Some(approval.decided_by.clone()).filter(|it| !it.is_empty());
}

fn pending(Approval { id, rules, expire_time, .. }: &Approval) -> Refusal {
    let reasons = String::from_iter(
        rules.iter().filter(|it| !it.message.is_empty()).map(|it| format!(" {}", it.message)),
    );
    let until = prost_types::Timestamp { nanos: 0, ..expire_time.unwrap_or_default() };
    let message = format!(
        "This call needs a person's approval, and did not run.{reasons} Its request, {id}, stands until {until}. Make the same call again, with the same arguments, to go on waiting or to get the decision."
    );
    refusal(codes::APPROVAL_PENDING, message, true)
}

fn denied(Approval { id, decided_by, reason, .. }: &Approval) -> Refusal {
    let reason = if reason.is_empty() { String::new() } else { format!(" The reason: {reason}") };
    let message = format!(
        "{} has denied this call (request {id}), so it did not run.{reason}",
        quote(decided_by)
    );
    refusal(codes::APPROVAL_DENIED, message, false)
}

fn gone(earlier: Option<Approval>) -> Refusal {
    let message = match earlier {
        Some(it) if it.state() == ApprovalState::Denied => return denied(&it),
        Some(it) if it.state() == ApprovalState::Used => {
            "This call did not run: an identical call of yours has used the approval. Making it again asks for approval of a second run."
        }
        _ => "Nobody decided on this call in time, and it did not run. Making it again asks anew.",
    };
    refusal(codes::APPROVAL_PENDING, message.into(), true)
}
