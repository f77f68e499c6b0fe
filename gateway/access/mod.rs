//! Who is asking, and what they may do. Both doors, and providers' streams, are judged here.

mod authority;
mod call_tokens;
mod caller;
mod credential;
mod delegation;
#[cfg(test)]
mod fuzz;
mod issuer_keys;
mod jwt;
mod limiter;
mod oidc;
mod origin;
mod policy;
#[cfg(test)]
mod properties;
mod restriction;
mod token_secret;
mod workspaces;

pub(super) use authority::{Authority, Unwelcome};
pub(super) use call_tokens::{Loan, RUN_CODE, call_id, lender_of, receives_call_token};
pub(super) use caller::{BadHeader, Caller, Hidden, workspace_objection};
pub(super) use credential::{ANONYMOUS, Credential, EndSignal};
pub(super) use delegation::MintError;
pub(super) use limiter::Limiter;
pub(super) use origin::{check_origin, is_loopback};
pub(super) use policy::Policy;
pub use restriction::Glob;
pub(super) use token_secret::token_secret;
pub use workspaces::WorkspaceGlob;
