//! The table of requests. Every change takes one lock, so an approval is used once in a whole cluster.

use std::{collections::HashSet, time::Duration};

use prost::Message;
use sha2::{Digest, Sha256};
use sqlx::Result;

use super::request::Request;
use crate::{
    gateway::{
        config::ApprovalSettings,
        db::{Database, Lock, Transaction, decode, now, params, timestamp},
    },
    proto::v1::{Approval, ApprovalState},
};

const PENDING: i64 = ApprovalState::Pending as i64;
/// After it has expired, for people to look at.
const KEPT_FOR: Duration = Duration::from_hours(24);
const COLUMNS: &str = "SELECT body, state, expires FROM approvals";

type Row = (Vec<u8>, i64, i64);

pub(super) enum Joined {
    New(Approval),
    /// Pending or denied. Or used, if this call has just used it.
    Existing(Approval),
    /// The request that the call was waiting on has expired, or another call has used it.
    Gone(Option<Approval>),
    TooMany,
}

fn read_row((body, state, expires): Row) -> Result<Approval> {
    let mut approval =
        Approval { state: state as i32, expire_time: Some(timestamp(expires)), ..decode(&body)? };
    if expires <= now()
        && matches!(approval.state(), ApprovalState::Pending | ApprovalState::Approved)
    {
        approval.set_state(ApprovalState::Expired);
    }
    Ok(approval)
}

pub(super) fn subject_digest(subject: &str) -> String {
    hex::encode(Sha256::digest(subject))
}

pub(super) async fn begin_change(database: &Database) -> Result<Transaction> {
    let mut write = database.write().await?;
    write.lock(Lock::Approvals).await.map(|()| write)
}

/// Finds or makes the call's request, and uses it if it is approved. `awaited` is the id of the one
/// that the call has been held for. It is yet to be committed.
pub(super) async fn join(
    database: &Database,
    Request { fingerprint, subject, mut approval }: Request,
    awaited: Option<&str>,
    settings: &ApprovalSettings,
) -> Result<(Transaction, Joined)> {
    let mut write = begin_change(database).await?;
    let open = format!("{COLUMNS} WHERE fingerprint = $1 AND expires > $2");
    let open =
        write.optional(&open, params![&fingerprint, now()]).await?.map(read_row).transpose()?;
    let joined = match (open, awaited) {
        (Some(mut open), _) if open.state() == ApprovalState::Approved => {
            const USE: &str = "UPDATE approvals SET state = $2, fingerprint = NULL WHERE id = $1";
            open.set_state(ApprovalState::Used);
            write.execute(USE, params![&open.id, i64::from(open.state)]).await?;
            Joined::Existing(open)
        }
        (Some(open), _) => Joined::Existing(open),
        (None, Some(id)) => Joined::Gone(find(&mut write, id).await?),
        (None, None) => {
            const COUNT: &str =
                "SELECT count(*) FROM approvals WHERE state = $1 AND expires > $2 AND subject = $3";
            const INSERT: &str = "INSERT INTO approvals VALUES ($1, $2, $3, $4, $5, $6, $7)";
            let (subject, expires) =
                (subject_digest(&subject), now() + settings.ttl.as_millis() as i64);
            if write.number(COUNT, params![PENDING, now(), &subject]).await?
                >= settings.per_subject.get().into()
            {
                return Ok((write, Joined::TooMany));
            }
            write
                .execute(
                    "UPDATE approvals SET fingerprint = NULL WHERE fingerprint = $1",
                    params![&fingerprint],
                )
                .await?;
            let arguments = std::mem::take(&mut approval.arguments_json);
            let body = approval.encode_to_vec();
            write
                .execute(
                    INSERT,
                    params![
                        &approval.id,
                        &fingerprint,
                        &subject,
                        PENDING,
                        expires,
                        &body,
                        &arguments
                    ],
                )
                .await?;
            Joined::New(Approval {
                expire_time: Some(timestamp(expires)),
                arguments_json: arguments,
                ..approval
            })
        }
    };
    Ok((write, joined))
}

/// Without its arguments.
pub(super) async fn find(transaction: &mut Transaction, id: &str) -> Result<Option<Approval>> {
    transaction
        .optional(&format!("{COLUMNS} WHERE id = $1"), params![id])
        .await?
        .map(read_row)
        .transpose()
}

pub(super) async fn is_of_subject(
    transaction: &mut Transaction,
    id: &str,
    subject: &str,
) -> Result<bool> {
    const COUNT: &str = "SELECT count(*) FROM approvals WHERE id = $1 AND subject = $2";
    Ok(transaction.number(COUNT, params![id, &subject_digest(subject)]).await? > 0)
}

pub(super) async fn arguments(transaction: &mut Transaction, id: &str) -> Result<Option<String>> {
    let row =
        transaction.optional("SELECT arguments FROM approvals WHERE id = $1", params![id]).await?;
    Ok(row.map(|(text,)| text))
}

/// Without their arguments.
pub(super) async fn page(
    read: &mut Transaction,
    is_all: bool,
    after: &str,
    size: usize,
) -> Result<Vec<Approval>> {
    let filter = if is_all {
        String::new()
    } else {
        format!("AND state = {PENDING} AND expires > {}", now())
    };
    let query = format!("{COLUMNS} WHERE id > $1 {filter} ORDER BY id LIMIT {size}");
    read.all(&query, params![after]).await?.into_iter().map(read_row).collect()
}

/// `decided` has no arguments. Its decision stands for `ttl`.
pub(super) async fn save_decision(
    write: &mut Transaction,
    decided: &mut Approval,
    ttl: Duration,
) -> Result<()> {
    const DECIDE: &str = "UPDATE approvals SET state = $2, expires = $3, body = $4 WHERE id = $1";
    let expires = now() + ttl.as_millis() as i64;
    decided.expire_time = Some(timestamp(expires));
    write
        .execute(
            DECIDE,
            params![&decided.id, i64::from(decided.state), expires, &decided.encode_to_vec()],
        )
        .await
        .map(drop)
}

pub(super) async fn pending_ids(database: &Database) -> Result<HashSet<String>> {
    const IDS: &str = "SELECT id FROM approvals WHERE state = $1 AND expires > $2";
    let rows = database.read().await?.all(IDS, params![PENDING, now()]).await?;
    Ok(rows.into_iter().map(|(id,)| id).collect())
}

pub(super) async fn sweep(database: &Database) -> Result<()> {
    let (mut write, old) = (database.write().await?, now() - KEPT_FOR.as_millis() as i64);
    write.execute("DELETE FROM approvals WHERE expires < $1", params![old]).await?;
    write.commit().await
}
