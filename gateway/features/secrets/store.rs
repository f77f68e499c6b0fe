//! The table `secrets`: records that are encrypted as they are written. Every wait has a bound.

use std::sync::{Arc, Once};

use serde::{Serialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};
use tracing::warn;

use super::{
    cipher::{Cipher, Keys},
    error::SecretError,
};
use crate::{
    gateway::db::{LazyDatabase, Param, Transaction, now, params, with_short_timeout},
    proto::v1::{ReencryptSecretsResponse, SecretState},
};

const ROW: &str = "owner = $1 AND kind = $2 AND name = $3 AND target = $4";
/// Of one kind.
const MAX_ROWS_OF_SUBJECT: i64 = 200;
const MAX_SHARED_ROWS: i64 = 10_000;
const PAGE_ROWS: i64 = 200;

/// What a row holds, as JSON. A field that is added needs a default.
pub(super) trait Record: Serialize + DeserializeOwned + Send + Sync {
    const KIND: &str;

    /// When its row may be deleted.
    fn kept_until(&self) -> i64 {
        i64::MAX
    }
}

/// With a record's kind, it names a row.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct RowKey {
    /// Empty: no subject's.
    pub owner: String,
    pub name: String,
    pub target: String,
}

impl RowKey {
    pub(super) fn new(subject: Option<&str>, name: &str, target: &str) -> Self {
        let owner = subject.map(digest).unwrap_or_default();
        Self { owner, name: name.into(), target: target.into() }
    }

    fn params<'a>(&'a self, kind: &'a str) -> [Param<'a>; 4] {
        [&*self.owner, kind, &self.name, &self.target].map(Param::from)
    }

    fn place(&self, kind: &str) -> String {
        serde_json::json!([self.owner, kind, self.name, self.target]).to_string()
    }
}

pub(super) fn digest(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}

pub(super) struct Store {
    pub database: Arc<LazyDatabase>,
    pub cipher: Cipher,
}

type Found<R> = Result<R, SecretState>;

fn read<R: Record>(keys: &Keys, key: &RowKey, body: Option<&[u8]>) -> Found<R> {
    let plain = keys.decrypt(&key.place(R::KIND), body.ok_or(SecretState::Missing)?);
    if plain.is_none() {
        static WARNING: Once = Once::new();
        WARNING.call_once(|| warn!("some secrets are encrypted under a key that this node lacks; if TOOLGATE_SECRETS_KEY or the cluster secret has changed, give the earlier one as TOOLGATE_SECRETS_OTHER_KEY"));
    }
    plain.and_then(|it| serde_json::from_slice(&it.0).ok()).ok_or(SecretState::Unreadable)
}

impl Store {
    pub(super) async fn get<R: Record>(&self, key: &RowKey) -> Result<Found<R>, SecretError> {
        let found = self.select(ROW, &key.params(R::KIND)).await?.pop();
        Ok(found.map_or(Err(SecretState::Missing), |it| it.1))
    }

    pub(super) async fn require<R: Record>(&self, key: &RowKey) -> Result<R, SecretError> {
        self.get(key).await?.map_err(SecretError::Lacking)
    }

    pub(super) async fn all_of<R: Record>(
        &self,
        owner: &str,
    ) -> Result<Vec<(RowKey, Found<R>)>, SecretError> {
        self.select("owner = $1 AND kind = $2", params![owner, R::KIND]).await
    }

    pub(super) async fn named<R: Record>(
        &self,
        RowKey { owner, name, .. }: &RowKey,
    ) -> Result<Vec<(RowKey, Found<R>)>, SecretError> {
        self.select("owner = $1 AND kind = $2 AND name = $3", params![owner, R::KIND, name]).await
    }

    /// For kinds whose target is a random id.
    pub(super) async fn with_id<R: Record>(
        &self,
        id: &str,
    ) -> Result<Option<(RowKey, R)>, SecretError> {
        let id = id.replace(|it: char| !it.is_ascii_graphic(), " ");
        let found = self.select("kind = $1 AND target = $2", params![R::KIND, &id]).await?.pop();
        Ok(found.and_then(|(key, record)| Some((key, record.ok()?))))
    }

    async fn select<R: Record>(
        &self,
        condition: &str,
        values: &[Param<'_>],
    ) -> Result<Vec<(RowKey, Found<R>)>, SecretError> {
        let query =
            format!("SELECT owner, name, target, expires, body FROM secrets WHERE {condition}");
        let (database, keys) = (self.database.get().await?, self.cipher.keys().await?);
        let reading =
            async { Ok::<_, SecretError>(database.look_up().await?.all(&query, values).await?) };
        let rows: Vec<(String, String, String, i64, Vec<u8>)> = with_short_timeout(reading).await?;
        let live =
            rows.into_iter().filter(|it| it.3 > now()).map(|(owner, name, target, _, body)| {
                let key = RowKey { owner, name, target };
                let record = read(keys, &key, Some(&body));
                (key, record)
            });
        Ok(live.collect())
    }

    pub(super) async fn put<R: Record>(&self, key: &RowKey, record: &R) -> Result<(), SecretError> {
        self.write(async |write, keys| {
            const OTHERS: &str = "SELECT count(*) FROM secrets WHERE owner = $1 AND kind = $2 \
                AND NOT (name = $3 AND target = $4) AND expires > $5";
            let most = if key.owner.is_empty() { MAX_SHARED_ROWS } else { MAX_ROWS_OF_SUBJECT };
            let values = [&key.params(R::KIND)[..], &[now().into()]].concat();
            if write.number(OTHERS, &values).await? >= most {
                let kind = R::KIND;
                return Err(SecretError::Refused(format!("there are {most} {kind}s already")));
            }
            save(write, keys, key, record).await
        })
        .await
    }

    /// While no other node changes the row. Saves it and returns it if `edit` gives true.
    pub(super) async fn update<R: Record>(
        &self,
        key: &RowKey,
        edit: impl FnOnce(&mut R) -> bool + Send,
    ) -> Result<Option<R>, SecretError> {
        self.write(async |write, keys| {
            let body = lock(write, key, R::KIND).await?;
            let Ok(mut record) = read(keys, key, body.as_deref()) else { return Ok(None) };
            if !edit(&mut record) {
                return Ok(None);
            }
            save(write, keys, key, &record).await.map(|()| Some(record))
        })
        .await
    }

    /// Of two nodes that do this at once, only one gets true.
    pub(super) async fn delete<R: Record>(&self, key: &RowKey) -> Result<bool, SecretError> {
        let delete = format!("DELETE FROM secrets WHERE {ROW}");
        self.write(async |write, _| Ok(write.execute(&delete, &key.params(R::KIND)).await? > 0))
            .await
    }

    pub(super) async fn sweep(&self) -> Result<(), SecretError> {
        let database = self.database.get().await?;
        with_short_timeout(async {
            let mut write = database.write().await?;
            write.execute("DELETE FROM secrets WHERE expires < $1", params![now()]).await?;
            Ok(write.commit().await?)
        })
        .await
    }

    /// A page in each transaction, so that logins go on meanwhile.
    pub(super) async fn reencrypt(&self) -> Result<ReencryptSecretsResponse, SecretError> {
        const PAGE: &str = "SELECT owner, kind, name, target FROM secrets \
            WHERE (owner, kind, name, target) > ($1, $2, $3, $4) \
            ORDER BY owner, kind, name, target LIMIT $5";
        let replace = format!("UPDATE secrets SET body = $5 WHERE {ROW}");
        let (mut counts, mut last) = <(ReencryptSecretsResponse, (RowKey, String))>::default();
        loop {
            let is_over = self.write(async |write, keys| {
                let after = [&last.0.params(&last.1)[..], &[PAGE_ROWS.into()]].concat();
                let page: Vec<(String, String, String, String)> = write.all(PAGE, &after).await?;
                let is_over = page.is_empty();
                for (owner, kind, name, target) in page {
                    last = (RowKey { owner, name, target }, kind);
                    let ((key, kind), place) = (&last, last.0.place(&last.1));
                    let Some(body) = lock(write, key, kind).await? else { continue };
                    match keys.decrypt(&place, &body) {
                        None => counts.unreadable += 1,
                        Some((_, true)) => {}
                        Some((plain, false)) => {
                            let body = keys.encrypt(&place, plain)?;
                            let values = [&key.params(kind)[..], &[(&body).into()]].concat();
                            counts.changed += write.execute(&replace, &values).await?;
                        }
                    }
                }
                Ok(is_over)
            });
            if is_over.await? {
                return Ok(counts);
            }
        }
    }

    async fn write<T>(
        &self,
        work: impl AsyncFnOnce(&mut Transaction, &Keys) -> Result<T, SecretError>,
    ) -> Result<T, SecretError> {
        let (database, keys) = (self.database.get().await?, self.cipher.keys().await?);
        with_short_timeout(async {
            let mut write = database.write().await?;
            let outcome = work(&mut write, keys).await?;
            write.commit().await?;
            Ok(outcome)
        })
        .await
    }
}

/// Returns its body. SQLite has no `FOR UPDATE`.
async fn lock(write: &mut Transaction, key: &RowKey, kind: &str) -> sqlx::Result<Option<Vec<u8>>> {
    let lock = format!("UPDATE secrets SET expires = expires WHERE {ROW} RETURNING body");
    Ok(write.optional::<(Vec<u8>,)>(&lock, &key.params(kind)).await?.map(|it| it.0))
}

async fn save<R: Record>(
    write: &mut Transaction,
    keys: &Keys,
    key: &RowKey,
    record: &R,
) -> Result<(), SecretError> {
    const UPSERT: &str = "INSERT INTO secrets (owner, kind, name, target, expires, body) \
        VALUES ($1, $2, $3, $4, $5, $6) \
        ON CONFLICT (owner, kind, name, target) DO UPDATE SET expires = $5, body = $6";
    let body = keys.encrypt(&key.place(R::KIND), serde_json::json!(record).to_string().into())?;
    let values = [&key.params(R::KIND)[..], &[record.kept_until().into(), (&body).into()]].concat();
    write.execute(UPSERT, &values).await?;
    Ok(())
}

/// For a key that ends for good. Its name may be given to somebody else.
pub(in crate::gateway) async fn delete_all_of(
    write: &mut Transaction,
    subject: &str,
) -> sqlx::Result<()> {
    write.execute("DELETE FROM secrets WHERE owner = $1", params![&digest(subject)]).await.map(drop)
}
