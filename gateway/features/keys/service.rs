//! `KeyService`.

use std::{sync::Arc, time::Duration};

use prost::Message;
use serde_json::json;
use tonic::{Request, Response, Status};

use super::{Keys, record};
use crate::{
    common::text::quote,
    gateway::{
        auth::credential_of,
        cluster::wire::StoredKey,
        config::Key,
        db::{
            Lock, RequestError, Transaction, commit_with_timeout, decode, now, now_in_micros,
            params, with_short_timeout, with_timeout,
        },
        features::secrets,
    },
    proto::v1::{key_service_server::KeyService, *},
};

const MAX_KEYS: i64 = 20_000;
const MAX_TIME: Duration = Duration::from_hours(100 * 365 * 24);

type Answer<T> = Result<Response<T>, Status>;
/// Is given the key of that name, if there is one, and the time.
type Edit = Box<dyn FnOnce(Option<StoredKey>, i64) -> Result<StoredKey, Status> + Send>;

#[derive(Clone, Copy)]
enum Change {
    Created,
    Rotated,
    Expiring,
    Revoked,
}

fn millis(time: Option<prost_types::Duration>) -> Result<Option<i64>, Status> {
    let checked = |it| {
        Duration::try_from(it).ok().filter(|it| *it <= MAX_TIME).map(|it| it.as_millis() as i64)
    };
    time.map(|it| {
        checked(it).ok_or_else(|| Status::invalid_argument("a time is from 0 to 100 years"))
    })
    .transpose()
}

fn lifetime(time: Option<prost_types::Duration>) -> Result<Option<i64>, Status> {
    match millis(time)? {
        Some(0) => Err(Status::invalid_argument(
            "a key cannot expire as it is made; for one that lasts, give no time",
        )),
        lifetime => Ok(lifetime),
    }
}

/// The name is not repeated: it may be the key itself.
fn existing(found: Option<StoredKey>) -> Result<StoredKey, Status> {
    found.ok_or_else(|| Status::not_found("no key has that name; `toolgate keys list` shows them"))
}

fn unrevoked(found: Option<StoredKey>) -> Result<StoredKey, Status> {
    let key = Some(existing(found)?).filter(|it| !it.is_revoked);
    key.ok_or_else(|| {
        Status::failed_precondition("that key is revoked; create one of the same name")
    })
}

impl Keys {
    /// In a task, so that an admin who leaves cannot part a change from its audit line.
    async fn change<T>(
        self: &Arc<Self>,
        request: &Request<T>,
        name: &str,
        change: Change,
        edit: Edit,
    ) -> Result<Option<ApiKey>, Status> {
        let (admin, policy) = (credential_of(request)?, Arc::clone(&self.authority.policy()));
        if policy.is_open() {
            return Err(Status::failed_precondition(
                "this gateway has no credentials, so a key would guard nothing. First add an admin's key to its settings: toolgate token --name ops --role admin",
            ));
        }
        if policy.is_configured(name) && !matches!(change, Change::Revoked) {
            return Err(in_settings(name));
        }
        let (keys, name) = (self.clone(), name.replace('\0', " "));
        let changing = async move {
            let (monitor, is_configured) = (&keys.monitor, policy.is_configured(&name));
            let (event, line) = match change {
                Change::Created => ("key_created", monitor.reserve_event().await?),
                Change::Rotated => ("key_rotated", monitor.reserve_event().await?),
                Change::Expiring => ("key_expiry_set", monitor.reserve_event().await?),
                Change::Revoked => ("key_revoked", monitor.unreserved_event()),
            };
            // One in the database that a key of the settings hides must not come back later.
            let (stored, last_use) =
                match commit_with_timeout(keys.write(&name, change, edit)).await {
                    Err(_) if is_configured => return Err(in_settings(&name)),
                    saved => saved?,
                };
            keys.put([stored.clone()]);
            let key = stored.describe(last_use, now());
            let expires = key.expire_time.map(|it| it.to_string());
            line.write(event, json!({"key": name, "role": key.role, "expire_time": expires, "by": admin.subject()})).await;
            if let Some(cluster) = &keys.cluster {
                let stored = &stored;
                cluster.ask_all(|it| async move { it.put_key(stored.clone()).await }).await;
            }
            if is_configured { Err(in_settings(&name)) } else { Ok(Some(key)) }
        };
        self.shutdown
            .tasks
            .spawn(changing)
            .await
            .map_err(|_| Status::internal("the change's task failed"))?
    }

    /// Also returns when it was last used.
    async fn write(
        &self,
        name: &str,
        change: Change,
        edit: Edit,
    ) -> Result<(Transaction, (StoredKey, i64)), RequestError> {
        const UPSERT: &str = "INSERT INTO api_keys VALUES ($1, $2, $3, $4) \
            ON CONFLICT (name) DO UPDATE SET version = $2, body = $3, last_used = $4";
        let mut write = self.database.get().await?.write().await?;
        write.lock(Lock::Keys).await?;
        let row: Option<(Vec<u8>, i64)> = write
            .optional("SELECT body, last_used FROM api_keys WHERE name = $1", params![name])
            .await?;
        let (earlier, last_use) =
            row.map(|(body, time)| (decode::<StoredKey>(&body), time)).unzip();
        let mut stored = edit(earlier.transpose()?, now())?;
        if last_use.is_none()
            && write.number("SELECT count(*) FROM api_keys", &[]).await? >= MAX_KEYS
        {
            let message = format!(
                "the database has {MAX_KEYS} keys; use the name of one that is revoked or expired"
            );
            return Err(Status::resource_exhausted(message).into());
        }
        // A name can pass to somebody else, who must not get the earlier holder's logins with it.
        if matches!(change, Change::Created | Change::Revoked)
            && !self.authority.policy().is_configured(name)
        {
            secrets::delete_all_of(&mut write, name).await?;
        }
        // The clock keeps it rising when the database is restored from a backup.
        let latest = write.number("SELECT COALESCE(max(version), 0) FROM api_keys", &[]).await?;
        stored.version = now_in_micros().max(latest + 1);
        let first_made = stored.secrets.last().map_or(0, |it| it.created);
        let last_use = last_use.filter(|&it| it >= first_made).unwrap_or(0);
        write
            .execute(UPSERT, params![name, stored.version, &stored.encode_to_vec(), last_use])
            .await?;
        Ok((write, (stored, last_use)))
    }

    async fn list(&self) -> Result<ListKeysResponse, RequestError> {
        let policy = Arc::clone(&self.authority.policy());
        let configured = |it| ApiKey { state: KeyState::InSettings.into(), ..record::to_wire(it) };
        let mut keys = Vec::from_iter(policy.configured_keys.iter().map(configured));
        if self.is_in_use() {
            with_short_timeout(self.save_uses(0)).await?;
            let mut read = self.database.get().await?.read().await?;
            for (body, last_use) in
                read.all::<(Vec<u8>, i64)>("SELECT body, last_used FROM api_keys", &[]).await?
            {
                keys.push(decode::<StoredKey>(&body)?.describe(last_use, now()));
            }
        }
        keys.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(ListKeysResponse { keys })
    }
}

fn in_settings(name: &str) -> Status {
    Status::failed_precondition(format!(
        "the key {} is in the settings; change or remove it there, on every node",
        quote(name)
    ))
}

#[tonic::async_trait]
impl KeyService for Arc<Keys> {
    async fn create_key(&self, request: Request<CreateKeyRequest>) -> Answer<CreateKeyResponse> {
        let CreateKeyRequest { key, lifetime: asked } = request.get_ref();
        let key = record::from_wire(&key.clone().unwrap_or_default())
            .map_err(Status::invalid_argument)?;
        if let Some(model) = key
            .default_model
            .as_ref()
            .filter(|it| !self.authority.policy().models.contains_key(*it))
        {
            return Err(Status::invalid_argument(format!(
                "the model {} is not declared in the settings",
                quote(model)
            )));
        }
        let (lifetime, secret, wire) =
            (lifetime(*asked)?, Key::random_secret(), record::to_wire(&key));
        let kept = secret.clone();
        let create = move |earlier: Option<StoredKey>, now| {
            if earlier.is_some_and(|it| it.state(now) == KeyState::Active) {
                return Err(Status::already_exists(
                    "a key has that name; rotate it, or revoke it first",
                ));
            }
            let mut stored = StoredKey { key: Some(wire), ..StoredKey::default() };
            stored.add_secret(&kept, now, lifetime, now);
            Ok(stored)
        };
        let key = self.change(&request, &key.name, Change::Created, Box::new(create)).await?;
        Ok(Response::new(CreateKeyResponse { key, secret }))
    }

    async fn list_keys(&self, request: Request<ListKeysRequest>) -> Answer<ListKeysResponse> {
        credential_of(&request)?;
        with_timeout(self.list()).await
    }

    async fn rotate_key(&self, request: Request<RotateKeyRequest>) -> Answer<RotateKeyResponse> {
        let RotateKeyRequest { name, overlap, lifetime: asked } = request.get_ref();
        let (overlap, lifetime, secret) =
            (millis(*overlap)?.unwrap_or(0), lifetime(*asked)?, Key::random_secret());
        let kept = secret.clone();
        let rotate = move |earlier, now| {
            let mut stored = unrevoked(earlier)?;
            if overlap > 0 && stored.is_full(now) {
                return Err(Status::failed_precondition(
                    "too many of its earlier secrets still work; wait, or rotate it with no overlap, which ends them all",
                ));
            }
            stored.add_secret(&kept, now, lifetime.or(stored.lifetime), now + overlap);
            Ok(stored)
        };
        let key = self.change(&request, name, Change::Rotated, Box::new(rotate)).await?;
        Ok(Response::new(RotateKeyResponse { key, secret }))
    }

    async fn expire_key(&self, request: Request<ExpireKeyRequest>) -> Answer<ExpireKeyResponse> {
        let after = millis(request.get_ref().after)?.unwrap_or(0);
        let expire = move |earlier, now: i64| {
            let mut stored = unrevoked(earlier)?;
            stored.end_by(now + after);
            stored.secrets.iter_mut().take(1).for_each(|it| it.ends = Some(now + after));
            Ok(stored)
        };
        let key = self
            .change(&request, &request.get_ref().name, Change::Expiring, Box::new(expire))
            .await?;
        Ok(Response::new(ExpireKeyResponse { key }))
    }

    async fn revoke_key(&self, request: Request<RevokeKeyRequest>) -> Answer<RevokeKeyResponse> {
        let revoke = |earlier, _| Ok(StoredKey { is_revoked: true, ..existing(earlier)? });
        let key = self
            .change(&request, &request.get_ref().name, Change::Revoked, Box::new(revoke))
            .await?;
        Ok(Response::new(RevokeKeyResponse { key }))
    }
}
