//! How a failure ends the command: its message and its exit code.

use std::{io, process::ExitCode};

use tonic::Code;
use toolgate::{client, providers::sdk};

pub const FAILED: u8 = 1;
pub const WRONG_USAGE: u8 = 2;
const NO_GATEWAY: u8 = 3;

/// A mistake on the command line that clap cannot see.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);

/// For a request that was well put, and that the gateway's state does not allow.
pub fn as_failure(error: client::Error) -> anyhow::Error {
    const OF_STATE: [Code; 4] =
        [Code::NotFound, Code::AlreadyExists, Code::FailedPrecondition, Code::ResourceExhausted];
    match error {
        client::Error::Refused(status) if OF_STATE.contains(&status.code()) => {
            anyhow::anyhow!("{}", status.message())
        }
        other => other.into(),
    }
}

pub fn report(error: &anyhow::Error) -> ExitCode {
    // As in `toolgate tools | head -1`: the reader has what it wanted.
    if error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    eprintln!("error: {error:#}");
    ExitCode::from(match error.downcast_ref::<client::Error>() {
        Some(client::Error::Unreachable(all)) if all.iter().all(|it| it.is_refusal()) => NO_GATEWAY,
        Some(client::Error::Unreachable(_) | client::Error::Lost(_)) => {
            eprintln!(
                "If none runs there, start one with `toolgate dev` or `toolgate serve`, or name \
                 another with --gateway."
            );
            NO_GATEWAY
        }
        // Among the methods that commands use, this says that the token's issuer is down, or the
        // gateway has no room for our connection.
        Some(client::Error::Refused(status)) if status.code() == Code::FailedPrecondition => {
            NO_GATEWAY
        }
        Some(_) => WRONG_USAGE,
        None if error.is::<UsageError>() => WRONG_USAGE,
        None if matches!(error.downcast_ref(), Some(sdk::Error::FolderConflict(_))) => WRONG_USAGE,
        None => FAILED,
    })
}
