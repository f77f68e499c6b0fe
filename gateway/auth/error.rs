//! Why a credential, or a header that describes a caller, is refused.

pub(super) const UNKNOWN_KEY: &str = "it is no key of this gateway";

/// No message repeats any part of what was presented.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(in crate::gateway) enum AuthError {
    #[error("this gateway needs a credential: send `authorization: Bearer KEY`, or use --token")]
    Missing,
    #[error("the credential is not valid: {0}")]
    Invalid(&'static str),
    /// It was genuine, so its holder is not guessing and must be told to get a new one.
    #[error("the credential is not valid: it has expired")]
    Expired,
    /// Genuine too, as is the next.
    #[error("the credential is not valid: {0}")]
    KeyEnded(&'static str),
    #[error("the credential is not valid: its teammate {0}")]
    TeammateGone(&'static str),
    #[error(
        "the token cannot be checked, because its issuer's keys cannot be fetched; the gateway's log says why"
    )]
    IssuerUnreachable,
    #[error("a teammate's token cannot be checked, because the database fails; try again")]
    RosterUnreachable,
    #[error(
        "the key cannot be checked, because this node has not reached its database since it started"
    )]
    KeysUnreachable,
}

impl AuthError {
    pub const CALL_IS_OVER: Self = Self::Invalid("the call that it was issued for is over");
}

#[derive(Debug, thiserror::Error)]
#[error("{header}: {problem}")]
pub(in crate::gateway) struct BadHeader {
    pub(super) header: &'static str,
    pub(super) problem: String,
    /// It is well formed, and asks for more than the credential grants.
    pub(super) is_forbidden: bool,
}

pub(super) fn bad(header: &'static str, problem: impl ToString) -> BadHeader {
    BadHeader { header, problem: problem.to_string(), is_forbidden: false }
}
