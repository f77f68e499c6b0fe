//! The links that begin a login. Each works once, for a short time, and for one subject.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    Secrets,
    error::SecretError,
    millis,
    oauth::{self, Scopes},
    store::{Record, RowKey},
};
use crate::{gateway::db::now, proto::v1::LoginNeed};

pub(super) const LIFETIME: Duration = Duration::from_mins(10);

/// Its row's owner is whose login it makes, and its target is its id.
#[derive(Serialize, Deserialize)]
pub(super) struct Link {
    pub server_digest: String,
    /// What the server has asked for, besides its usual scopes.
    pub scopes: Scopes,
    expires: i64,
}

impl Record for Link {
    const KIND: &str = "link";

    fn kept_until(&self) -> i64 {
        self.expires
    }
}

impl Secrets {
    /// An agent that keeps calling gets the same one, until half of its time is over.
    pub(super) async fn link(
        &self,
        subject: Option<&str>,
        need: &LoginNeed,
        scope: &str,
    ) -> Result<String, SecretError> {
        let key = RowKey::new(subject, &need.name, &uuid::Uuid::new_v4().simple().to_string());
        let (server_digest, scopes) = (need.server_digest.clone(), oauth::scopes(scope));
        let new = Link { server_digest, scopes, expires: now() + millis(LIFETIME) };
        let will_do = |it: &Link| {
            it.server_digest == new.server_digest
                && it.scopes.is_superset(&new.scopes)
                && it.expires > now() + millis(LIFETIME / 2)
        };
        let open = self
            .store
            .named::<Link>(&key)
            .await?
            .into_iter()
            .find(|it| it.1.as_ref().is_ok_and(will_do));
        let id = match open {
            Some((key, _)) => key.target,
            None => self.store.put(&key, &new).await.map(|()| key.target)?,
        };
        Ok(format!("{}/connect/{id}", self.public_url()))
    }
}
