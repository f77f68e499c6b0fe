//! Who is asking, and what they may do. It knows no tool's definition, and no provider.

mod authority;
mod bearer;
mod call_tokens;
mod caller;
mod credential;
mod delegation;
mod error;
mod extras_access;
#[cfg(test)]
mod fuzz;
mod groups;
mod grpc;
mod issuer_keys;
mod jwt;
mod limiter;
mod login;
mod mode_claims;
mod oidc;
mod origin;
mod policy;
mod profiles;
#[cfg(test)]
mod properties;
mod rates;
mod restriction;
mod revocation;
mod rules;
mod secret_file;
mod token_tools;
mod workspaces;

pub(super) use authority::Authority;
pub(super) use call_tokens::{TokenGuard, call_id, issuer_of};
pub(super) use caller::{Caller, Hidden, why_not_workspace};
pub(super) use credential::{Credential, EndSignal};
pub(super) use delegation::MintError;
pub(super) use error::AuthError;
pub(super) use grpc::{caller_of, credential_of, invalid_credential};
pub(super) use limiter::Limiter;
pub(super) use login::Login;
pub(super) use origin::check_origin;
pub(super) use policy::{ManagedKeys, Policy};
pub(super) use rates::{NotCounted, Spending};
pub(super) use rules::{Decision, Match, Rules};
pub(super) use secret_file::{secrets_key, token_secret};
pub(super) use token_tools::{RUN_CODE, receives_call_token};
