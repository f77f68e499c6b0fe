//! Tokens with which a provider acts as its caller, for as long as one call runs.

use std::sync::Arc;

use dashmap::DashMap;
use sha2::{Digest, Sha256};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Caller, Credential, Unwelcome, credential::Grant};
use crate::gateway::{Family, Key};

pub(super) const PREFIX: &str = "tgc1.";
pub(super) const RUN_CODE: &str = "run_code";

pub(in crate::gateway) fn receives_call_token(tool: &str) -> bool {
    express_start(tool).is_some()
}

/// How a glob must begin to grant such a tool to a provider.
pub(super) fn express_start(tool: &str) -> Option<&'static str> {
    let families = [(Family::Chats.tools(), "chat_"), (Family::Team.tools(), "team_")];
    let mut groups = families.into_iter().chain([(&[RUN_CODE][..], RUN_CODE)]);
    groups.find(|(tools, start)| tool.starts_with(start) && tools.contains(&tool)).map(|it| it.1)
}

/// By digest. Unlike delegated tokens these are stored, since each must end with its call.
#[derive(Default, Clone)]
pub(in crate::gateway) struct CallTokens(Arc<DashMap<[u8; 32], Arc<Credential>>>);

/// Dropping it ends the token, and cancels the calls made with it.
pub(in crate::gateway) struct Loan {
    table: CallTokens,
    digest: [u8; 32],
    _cancel: DropGuard,
}

impl CallTokens {
    pub fn lend(&self, caller: &Caller) -> (String, Loan) {
        let call = CancellationToken::new();
        // Fixed even when empty, or the provider could name a chat or a model of its choosing.
        let (chat, model) = (Some(caller.chat.clone()), Some(caller.model.clone()));
        let grant = Grant { chat, model, code_mode: Some(false), ..caller.as_grant() };
        let root = caller.credential.root.clone();
        let credential =
            Credential { call: Some(call.clone()), ..Credential::of_token(root, grant) };
        let token = format!("{PREFIX}{}", Key::random_secret());
        let digest = Sha256::digest(&token).into();
        self.0.insert(digest, Arc::new(credential));
        (token, Loan { table: self.clone(), digest, _cancel: call.drop_guard() })
    }

    pub(super) fn verify(&self, token: &str) -> Result<Arc<Credential>, Unwelcome> {
        let found = self.0.get(&<[u8; 32]>::from(Sha256::digest(token))).map(|it| it.clone());
        let credential =
            found.ok_or(Unwelcome::Invalid("the call that it was lent for is over"))?;
        if credential.has_lapsed() {
            return Err(Unwelcome::Invalid("its caller's credential has lapsed"));
        }
        Ok(credential)
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.table.0.remove(&self.digest);
    }
}
