//! Tokens with which a provider acts as its caller, for as long as one call runs.

use std::sync::Arc;

use dashmap::DashMap;
use http::HeaderMap;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::AbortOnDropHandle,
};

use super::{
    AuthError, Caller, Credential, Policy,
    bearer::bearer,
    credential::{Grant, IssuedFor},
    token_tools::RUN_CODE,
};
use crate::gateway::config::{Key, Mode};

pub(super) const PREFIX: &str = "tgc1.";

/// By digest. Unlike delegated tokens these are stored, since each must end with its call.
#[derive(Default, Clone)]
pub(in crate::gateway) struct CallTokens(Arc<DashMap<[u8; 32], Arc<Credential>>>);

/// Dropping it ends the token, and cancels the calls made with it.
pub(in crate::gateway) struct TokenGuard {
    table: CallTokens,
    digest: [u8; 32],
    _cancel: DropGuard,
}

impl CallTokens {
    pub fn issue(&self, node: &str, caller: &Caller, tool: &str) -> (String, TokenGuard) {
        let call = CancellationToken::new();
        // Fixed even when empty, or the provider could name a chat or a model of its choosing.
        let (chat, model) = (Some(caller.chat.clone()), Some(caller.model().into()));
        let token = format!("{PREFIX}{node}.{}", Key::random_secret());
        let (own, call_id) = (caller.as_grant(), call_id(&token));
        let script_id = caller.credential.script_id().or((tool == RUN_CODE).then_some(&call_id));
        let (tool, script_id) = (tool.into(), script_id.map(String::from));
        let issued_for = Some(match own.issued_for.clone() {
            Some(outer) => IssuedFor { tool, call_id, script_id, ..outer },
            None => IssuedFor {
                tool,
                call_id,
                script_id,
                model: caller.credential.grant.model.clone(),
                mode: own.mode,
            },
        });
        let grant = Grant { chat, model, mode: Some(Mode::Direct), issued_for, ..own };
        let root = caller.credential.root.clone();
        let credential =
            Credential { call: Some(call.clone()), ..Credential::of_token(root, grant) };
        let digest = Sha256::digest(&token).into();
        self.0.insert(digest, Arc::new(credential));
        (token, TokenGuard { table: self.clone(), digest, _cancel: call.drop_guard() })
    }

    pub fn verify(&self, token: &str) -> Result<Arc<Credential>, AuthError> {
        let found = self.0.get(&<[u8; 32]>::from(Sha256::digest(token))).map(|it| it.clone());
        let credential = found.ok_or(AuthError::CALL_IS_OVER)?;
        if credential.is_invalidated() {
            return Err(AuthError::Invalid("its caller's credential is no longer valid"));
        }
        Ok(credential)
    }
}

/// Names the call that a token was issued for, and grants nothing.
pub(in crate::gateway) fn call_id(token: &str) -> String {
    hex::encode(&Sha256::digest(token)[..16])
}

/// The id of the node that issued a request's call token, and that token.
pub(in crate::gateway) fn issuer_of(headers: &HeaderMap) -> Option<(&str, &str)> {
    let token = str::from_utf8(bearer(headers).ok()??).ok()?;
    Some((token.strip_prefix(PREFIX)?.split_once('.')?.0, token))
}

/// A call token as another node is told of it.
#[derive(Serialize, Deserialize)]
struct TokenClaims {
    root: String,
    fingerprint: [u8; 32],
    grant: Grant,
}

impl Credential {
    pub fn claims(&self) -> String {
        let (root, fingerprint) = (self.root.id.clone(), self.root.fingerprint);
        serde_json::json!(TokenClaims { root, fingerprint, grant: self.grant.clone() }).to_string()
    }

    /// `watcher` cancels `over` when the issuing node's call ends.
    pub fn introspected(
        claims: &str,
        policy: &Policy,
        over: CancellationToken,
        watcher: AbortOnDropHandle<()>,
    ) -> Result<Self, AuthError> {
        const FOREIGN: AuthError =
            AuthError::Invalid("its caller's key is not in this node's settings");
        let claims: TokenClaims = serde_json::from_str(claims).map_err(|_| FOREIGN)?;
        let root = policy.roots.get(&claims.root).filter(|it| it.fingerprint == claims.fingerprint);
        let credential = Self::of_token(root.ok_or(FOREIGN)?.clone(), claims.grant);
        Ok(Self { call: Some(over), _watcher: Some(watcher), ..credential })
    }
}

impl Drop for TokenGuard {
    fn drop(&mut self) {
        self.table.0.remove(&self.digest);
    }
}
