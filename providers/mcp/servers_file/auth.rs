//! An entry's keys about OAuth, in the spellings of each client.

use clap::ValueEnum;
use serde_json::Value;

use super::{
    entry::{Entry, ValueKind},
    keys::{Key, Keys},
};
use crate::{
    common::text::quote,
    providers::mcp::server::{Auth, AuthMode},
};

/// They are about the client's own way back from a login, and the gateway has its own.
const CALLBACK_KEYS: [&str; 4] = ["callbackPort", "callbackUrl", "callbackHost", "redirectUri"];

impl Entry<'_> {
    pub(super) fn auth(&mut self) -> Result<Auth, String> {
        let mut auth = Auth::default();
        for key in self.keys.all(&["oauth", "auth"]) {
            match key.value {
                Value::Bool(false) => auth.mode = Some(AuthMode::None),
                Value::Bool(true) => auth.mode = Some(AuthMode::Oauth),
                Value::Object(table) => self.read_client(Keys::of(table), &mut auth)?,
                _ => {
                    let mode = AuthMode::from_str(&key.text()?.replace('_', "-"), true);
                    auth.mode = Some(mode.map_err(|_| {
                        format!(
                            "its {} is not oauth, client-credentials, token-exchange or none",
                            quote(key.name)
                        )
                    })?);
                }
            }
        }
        if let Some(key) = self.keys.first(&["scopes"]) {
            auth.scope = scope(key)?;
        }
        Ok(auth)
    }

    fn read_client(&mut self, mut keys: Keys<'_>, auth: &mut Auth) -> Result<(), String> {
        if keys.first(&["enabled"]).map(Key::flag).transpose()? == Some(false) {
            auth.mode = Some(AuthMode::None);
            return Ok(());
        }
        let Auth { client_id, client_secret, issuer, .. } = auth;
        for (name, field) in
            [("clientId", client_id), ("clientSecret", client_secret), ("issuer", issuer)]
        {
            if let Some(key) = keys.first(&[name]) {
                *field = self.expand(&key.scalar(key.value)?, ValueKind::Value)?.trim().into();
            }
        }
        if let Some(key) = keys.first(&["scopes", "scope"]) {
            auth.scope = scope(key)?;
        }
        let callbacks = keys.all(&CALLBACK_KEYS).into_iter().map(|it| it.name.to_owned());
        self.ignored.extend(callbacks.chain(keys.finish()?));
        Ok(())
    }
}

fn scope(key: Key<'_>) -> Result<String, String> {
    key.value.as_str().map_or_else(|| Ok(key.names()?.join(" ")), |it| Ok(it.into()))
}
