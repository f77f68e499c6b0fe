//! Leases mail to the calls that ask for it, in order.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, timeout_at};
use tonic::{Response, Status};

use super::{
    Seat, Teams,
    lease::{LEASE, Lease},
    seat,
};
use crate::{
    gateway::{
        Node,
        access::Caller,
        store::{Fault, Param, decode, in_time, now, params},
    },
    proto::v1::TakeMailResponse,
};

const PAGE_MESSAGES: usize = 100;
const PAGE_BYTES: usize = 100_000;
/// How soon mail that came through another node, or whose lease ran out, is noticed.
const POLL: Duration = Duration::from_millis(500);
/// How long a call waits for an earlier call's lease to be settled, so that mail keeps its order.
const SETTLE_WAIT: Duration = Duration::from_secs(2);
const SETTLE_POLL: Duration = Duration::from_millis(10);
const MAILBOX: &str = "team = $1 AND recipient = $2";
/// Without what the holder `$4` has already, since a script may ask many times.
const UNREAD: &str = "taken = 0 AND COALESCE(lease, '') <> $4";

impl Teams {
    /// Waits `until` there is some.
    pub(super) async fn take_mail(
        self: &Arc<Self>,
        node: &Node,
        asker: &Caller,
        until: Instant,
    ) -> Result<Response<TakeMailResponse>, Status> {
        let mut announcements = self.mail_came.subscribe();
        // A new lead needs its row before it can wait on it.
        let seating = in_time(async {
            let (seat, write) = self.change(asker).await?;
            Ok(write.commit().await.map(|()| seat)?)
        });
        let (seat, mut held_since) = (Arc::new(seating.await?.into_inner()), None);
        let ((mut free, mut leased), mut may_have_changed) = ((0, 0), true);
        loop {
            if asker.credential.has_lapsed() {
                return Err(Status::cancelled("the call is over"));
            } else if may_have_changed {
                (free, leased) = in_time(self.count_unread(asker, &seat)).await?.into_inner();
            }
            held_since = (leased > 0).then(|| held_since.unwrap_or_else(Instant::now));
            if held_since.is_some_and(|it| it.elapsed() < SETTLE_WAIT) {
                sleep(SETTLE_POLL).await;
                continue;
            }
            if free > 0 {
                // In a task of its own, so that a lease is never left behind by a cancelled request.
                let (teams, asker, seat) = (self.clone(), asker.clone(), seat.clone());
                let leasing =
                    node.tasks.spawn(async move { in_time(teams.lease(&asker, &seat)).await });
                let page = leasing.await.map_err(|error| Status::internal(error.to_string()))??;
                if !page.get_ref().mail.is_empty() {
                    return Ok(page);
                }
            } else if Instant::now() >= until || node.stopping.is_cancelled() {
                return Ok(Response::new(TakeMailResponse {
                    mail: Vec::new(),
                    has_more: leased > 0,
                }));
            } else {
                let ours = async {
                    while announcements.recv().await.is_ok_and(|team| team != seat.team) {}
                };
                let was_announced =
                    timeout_at(until.min(Instant::now() + POLL), ours).await.is_ok();
                may_have_changed = was_announced || leased > 0 || !self.database.is_sqlite();
            }
        }
    }

    /// The last mail that was taken.
    pub(super) async fn mail_taken(&self, asker: &Caller) -> Result<TakeMailResponse, Fault> {
        let query = format!(
            "SELECT id, body FROM mail WHERE {MAILBOX} AND (taken = 1 OR leased_until > $3) \
             ORDER BY id DESC LIMIT {PAGE_MESSAGES} + 1"
        );
        let mut read = self.database.read().await?;
        let seat = seat(&mut read, asker).await?;
        let mut page = page_of(&read.all(&query, params![seat.team, &seat.name, now()]).await?)?;
        page.mail.reverse();
        Ok(page)
    }

    /// Those that are free, and those that are leased.
    async fn count_unread(&self, asker: &Caller, seat: &Seat) -> Result<(i64, i64), Fault> {
        let query = format!(
            "SELECT count(*) FILTER (WHERE leased_until <= $3), count(*) FILTER (WHERE leased_until > $3) \
             FROM mail WHERE {MAILBOX} AND {UNREAD}"
        );
        let (mut read, Lease { holder, .. }) = (self.database.read().await?, lease_of(asker));
        Ok(read
            .optional(&query, params![seat.team, &seat.name, now(), &holder])
            .await?
            .unwrap_or((0, 0)))
    }

    async fn lease(&self, asker: &Caller, seat: &Seat) -> Result<TakeMailResponse, Fault> {
        let free = format!("{MAILBOX} AND {UNREAD} AND leased_until <= $3");
        let oldest =
            format!("SELECT id, body FROM mail WHERE {free} ORDER BY id LIMIT {PAGE_MESSAGES} + 1");
        let prune = format!(
            "DELETE FROM mail WHERE {MAILBOX} AND taken = 1 AND id <= (SELECT id FROM mail \
             WHERE {MAILBOX} AND taken = 1 ORDER BY id DESC LIMIT 1 OFFSET {PAGE_MESSAGES})"
        );
        let (lease, time) = (lease_of(asker), now());
        let mut write = self.database.write().await?;
        // Not `change`, which would create the lead's chat again if it was deleted during the wait.
        write
            .execute("UPDATE chats SET updated = $2 WHERE id = $1", params![seat.team, time])
            .await?;
        let rows = write.all(&oldest, params![seat.team, &seat.name, time, &lease.holder]).await?;
        let page = page_of(&rows)?;
        let mut values =
            params![&lease.holder, &lease.call, time + LEASE.as_millis() as i64].to_vec();
        values.extend(rows[..page.mail.len()].iter().map(|it| Param::from(it.0)));
        if !page.mail.is_empty() {
            let list = Vec::from_iter((4..=values.len()).map(|it| format!("${it}"))).join(", ");
            let update = format!(
                "UPDATE mail SET lease = $1, fetched_by = $2, leased_until = $3 WHERE id IN ({list})"
            );
            write.execute(&update, &values).await?;
        }
        write.execute(&prune, params![seat.team, &seat.name]).await?;
        write.commit().await?;
        // The call may have ended, and found nothing to settle, before that commit.
        if asker.credential.has_lapsed() {
            self.release(&lease).await;
            return Ok(TakeMailResponse::default());
        }
        Ok(page)
    }
}

fn lease_of(asker: &Caller) -> Lease {
    Lease::new(&asker.credential, asker.credential.call_id().into())
}

/// As many of these as fit.
fn page_of(rows: &[(i64, Vec<u8>)]) -> sqlx::Result<TakeMailResponse> {
    let (mut page, mut bytes) = (TakeMailResponse::default(), 0);
    for (_, body) in rows {
        bytes += body.len();
        page.has_more = page.mail.len() == PAGE_MESSAGES || bytes > PAGE_BYTES;
        if page.has_more {
            break;
        }
        page.mail.push(decode(body)?);
    }
    Ok(page)
}
