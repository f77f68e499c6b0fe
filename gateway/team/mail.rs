//! Each member's mailbox.

use std::time::{Duration, SystemTime};

use prost::Message;
use tokio::time::{Instant, timeout_at};
use tonic::Status;

use super::{
    LEAD, Teams, no_such_member,
    roster::{RUNNING, members},
};
use crate::{
    gateway::{
        access::Caller,
        store::{Fault, Write, decode, in_time},
    },
    proto::{
        codes,
        v1::{Mail, SendMailRequest, TakeMailResponse},
    },
};

const LONGEST_TEXT: usize = 64 << 10;
const MOST_UNREAD: i64 = 1000;
const PAGE_MESSAGES: usize = 100;
const PAGE_BYTES: usize = 100_000;
/// How soon mail that came through another node is noticed.
const POLL: Duration = Duration::from_millis(500);
const UNREAD: &str = "SELECT count(*) FROM mail WHERE team = $1 AND recipient = $2 AND taken = 0";

pub(super) async fn deliver(
    write: &mut Write<'_>,
    team: i64,
    from: &str,
    to: &str,
    text: &str,
) -> sqlx::Result<()> {
    let mail =
        Mail { sender: from.into(), text: text.into(), time: Some(SystemTime::now().into()) };
    let insert = sqlx::query("INSERT INTO mail (team, recipient, body) VALUES ($1, $2, $3)");
    insert.bind(team).bind(to).bind(mail.encode_to_vec()).execute(&mut **write).await.map(drop)
}

impl Teams {
    /// Returns the recipients. All get it, or none.
    pub(super) async fn send_mail(
        &self,
        asker: &Caller,
        SendMailRequest { to, text }: SendMailRequest,
    ) -> Result<Vec<String>, Fault> {
        Fault::if_longer("text", &text, LONGEST_TEXT)?;
        let (seat, mut write) = self.change(asker).await?;
        let members = members(&mut *write, seat.team).await?.into_iter();
        let names = members.filter(|it| to != "*" || it.state == RUNNING).map(|it| it.name);
        let is_meant = |name: &String| if to == "*" { *name != seat.name } else { *name == to };
        let recipients = Vec::from_iter([LEAD.into()].into_iter().chain(names).filter(is_meant));
        if recipients.is_empty() && to == "*" {
            return Err(Fault::not_found(codes::TEAM_NO_SUCH_MEMBER, "No teammate is running."));
        } else if recipients.is_empty() {
            return Err(no_such_member(&to));
        }
        for name in &recipients {
            let unread: i64 = sqlx::query_scalar(UNREAD)
                .bind(seat.team)
                .bind(name)
                .fetch_one(&mut *write)
                .await?;
            if unread >= MOST_UNREAD {
                let message = format!(
                    "{name} has {unread} unread messages, which is the limit. Nothing was sent."
                );
                return Err(Fault::refused(codes::TEAM_LIMIT, message));
            }
            deliver(&mut write, seat.team, &seat.name, name, &text).await?;
        }
        sqlx::query("UPDATE members SET has_mailed = 1 WHERE chat = $1")
            .bind(seat.row)
            .execute(&mut *write)
            .await?;
        write.commit().await?;
        let _ = self.mail_came.send(seat.team);
        Ok(recipients)
    }

    /// `is_over` ends the wait early.
    pub(super) async fn await_mail(
        &self,
        asker: &Caller,
        until: Instant,
        is_over: impl Fn() -> bool,
    ) -> Result<(), Status> {
        if until <= Instant::now() {
            return Ok(());
        }
        let mut announcements = self.mail_came.subscribe();
        // A new lead needs its row before it can wait on it.
        let seating = in_time(async {
            let (seat, write) = self.change(asker).await?;
            Ok(write.commit().await.map(|()| seat)?)
        });
        let (seat, mut may_have_come) = (seating.await?.into_inner(), true);
        while Instant::now() < until && !is_over() {
            let count = sqlx::query_scalar::<_, i64>(UNREAD).bind(seat.team).bind(&seat.name);
            let counting = in_time(async { Ok(count.fetch_one(&self.database.pool).await?) });
            if may_have_come && counting.await?.into_inner() > 0 {
                break;
            }
            let ours =
                async { while announcements.recv().await.is_ok_and(|team| team != seat.team) {} };
            let was_announced = timeout_at(until.min(Instant::now() + POLL), ours).await.is_ok();
            may_have_come = was_announced || !self.database.is_sqlite();
        }
        Ok(())
    }

    pub(super) async fn take_mail(
        &self,
        asker: &Caller,
        again: bool,
    ) -> Result<TakeMailResponse, Fault> {
        const NEW: &str = "SELECT id, body FROM mail WHERE team = $1 AND recipient = $2 AND taken = 0 ORDER BY id LIMIT $3";
        const OLD: &str = "SELECT id, body FROM mail WHERE team = $1 AND recipient = $2 AND taken = 1 ORDER BY id DESC LIMIT $3";
        const PRUNE: &str = "DELETE FROM mail WHERE team = $1 AND recipient = $2 AND taken = 1 AND id <= \
            (SELECT id FROM mail WHERE team = $1 AND recipient = $2 AND taken = 1 ORDER BY id DESC LIMIT 1 OFFSET $3)";
        const TAKE: &str = "UPDATE mail SET taken = 1 WHERE id = $1";
        let (seat, mut write) = self.change(asker).await?;
        let query = sqlx::query_as(if again { OLD } else { NEW }).bind(seat.team).bind(&seat.name);
        let rows: Vec<(i64, Vec<u8>)> =
            query.bind(PAGE_MESSAGES as i64 + 1).fetch_all(&mut *write).await?;
        let (mut page, mut bytes) = (TakeMailResponse::default(), 0);
        for (id, body) in rows {
            bytes += body.len();
            page.has_more = page.mail.len() == PAGE_MESSAGES || bytes > PAGE_BYTES;
            if page.has_more {
                break;
            }
            sqlx::query(TAKE).bind(id).execute(&mut *write).await?;
            page.mail.insert(if again { 0 } else { page.mail.len() }, decode(&body)?);
        }
        let prune = sqlx::query(PRUNE).bind(seat.team).bind(&seat.name).bind(PAGE_MESSAGES as i64);
        prune.execute(&mut *write).await?;
        write.commit().await?;
        Ok(page)
    }
}
