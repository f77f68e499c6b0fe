//! One managed key: its secrets, when each ends, and its forms. It does no I/O.

use std::sync::{Arc, atomic::AtomicBool};

use clap::ValueEnum;

use crate::{
    gateway::{
        auth::ManagedKeys,
        cluster::wire::{StoredKey, StoredSecret},
        config::{Key, Rate, Role},
        db::timestamp,
    },
    proto::v1::{ApiKey, Globs, KeyRate, KeyState},
};

const MAX_SECRETS: usize = 4;

fn parse_all<T: std::str::FromStr<Err = String>>(texts: &[String]) -> Result<Vec<T>, String> {
    texts.iter().map(|it| it.trim().parse()).collect()
}

/// As it would stand in the settings, but for its digest.
pub(super) fn from_wire(wire: &ApiKey) -> Result<Key, String> {
    let role = match &*wire.role {
        "" => Role::Caller,
        word => Role::from_str(word, false)
            .map_err(|_| "a role is caller, approver, provider or admin")?,
    };
    let rate = |it: KeyRate| {
        Rate::new(it.calls, it.per.and_then(|it| it.try_into().ok()).unwrap_or_default())
    };
    let workspace = (!wire.workspace.is_empty()).then(|| wire.workspace.parse());
    let key = Key {
        workspace: workspace
            .transpose()
            .map_err(|why: crate::proto::InvalidName| why.to_string())?,
        workspaces: parse_all(&wire.workspaces)?,
        allow: wire.allow.as_ref().map(|it| parse_all(&it.globs)).transpose()?,
        deny: parse_all(&wire.deny)?,
        secrets: parse_all(&wire.secrets)?,
        rate: wire.rate.map(rate).transpose()?,
        default_model: Some(wire.default_model.clone()).filter(|it| !it.is_empty()),
        mode: (!wire.mode.is_empty()).then(|| wire.mode.parse()).transpose()?,
        ..Key::new(&wire.name, role, Key::PREFIX)
    };
    key.validate().map(|()| key)
}

pub(super) fn to_wire(key: &Key) -> ApiKey {
    ApiKey {
        name: key.name.clone(),
        role: key.role.to_string(),
        workspace: key.workspace.as_ref().map(ToString::to_string).unwrap_or_default(),
        workspaces: key.workspaces.iter().map(|it| it.text.clone()).collect(),
        allow: key
            .allow
            .as_ref()
            .map(|it| Globs { globs: it.iter().map(ToString::to_string).collect() }),
        deny: key.deny.iter().map(ToString::to_string).collect(),
        secrets: key.secrets.iter().map(ToString::to_string).collect(),
        rate: key.rate.map(|it| KeyRate { calls: it.calls.get(), per: it.per.try_into().ok() }),
        default_model: key.default_model.clone().unwrap_or_default(),
        mode: key.mode.map(|it| it.to_string()).unwrap_or_default(),
        ..ApiKey::default()
    }
}

impl StoredKey {
    pub(super) fn name(&self) -> &str {
        self.key.as_ref().map_or("", |it| &it.name)
    }

    pub(super) fn settings(&self) -> Result<Key, String> {
        from_wire(self.key.as_ref().ok_or("it has no name")?)
    }

    pub(super) fn state(&self, now: i64) -> KeyState {
        match self.secrets.first() {
            Some(newest) if !self.is_revoked && newest.ends.is_none_or(|it| it > now) => {
                KeyState::Active
            }
            Some(_) if !self.is_revoked => KeyState::Expired,
            _ => KeyState::Revoked,
        }
    }

    /// Whether a further secret would push out one that still works.
    pub(super) fn is_full(&self, now: i64) -> bool {
        self.secrets.get(MAX_SECRETS - 1).is_some_and(|it| it.ends.is_none_or(|it| it > now))
    }

    /// Gives it a new secret, and ends the earlier ones by `overlap_end`.
    pub(super) fn add_secret(
        &mut self,
        secret: &str,
        now: i64,
        lifetime: Option<i64>,
        overlap_end: i64,
    ) {
        self.end_by(overlap_end);
        self.lifetime = lifetime;
        let sha256 = Key::new("", Role::Caller, secret).sha256.into();
        self.secrets
            .insert(0, StoredSecret { sha256, created: now, ends: lifetime.map(|it| now + it) });
        self.secrets.truncate(MAX_SECRETS);
    }

    pub(super) fn end_by(&mut self, end: i64) {
        self.secrets
            .iter_mut()
            .for_each(|it| it.ends = Some(it.ends.map_or(end, |it| it.min(end))));
    }

    pub(super) fn add_to(&self, managed: &mut ManagedKeys, was_used: &Arc<AtomicBool>, now: i64) {
        let Ok(key) = self.settings() else { return };
        for (age, secret) in self.secrets.iter().enumerate() {
            let Ok(sha256) = secret.sha256[..].try_into() else { continue };
            let why = match (self.is_revoked, age) {
                (true, _) => "it has been revoked",
                _ if secret.ends.is_none_or(|it| it > now) => {
                    managed.working.push((Key { sha256, ..key.clone() }, was_used.clone()));
                    continue;
                }
                (_, 0) => "it has expired",
                _ => "a newer key has replaced it",
            };
            managed.ended.insert(sha256, why);
        }
    }

    /// `last_use` is 0 for never.
    pub(super) fn describe(&self, last_use: i64, now: i64) -> ApiKey {
        let (newest, earlier) = (self.secrets.first(), self.secrets.iter().skip(1));
        let overlap_end =
            earlier.filter_map(|it| it.ends).max().filter(|&it| it > now && !self.is_revoked);
        ApiKey {
            state: self.state(now).into(),
            create_time: newest.map(|it| timestamp(it.created)),
            expire_time: newest.and_then(|it| it.ends).map(timestamp),
            last_use_time: (last_use > 0).then(|| timestamp(last_use)),
            overlap_end_time: overlap_end.map(timestamp),
            ..self.key.clone().unwrap_or_default()
        }
    }
}
