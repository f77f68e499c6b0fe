//! What callers, providers and operators reach: it translates between the wire and the layers below.
//!
//! It does not know how those are built, and decides nothing about a call.

pub(super) mod admin;
mod authenticate;
mod challenge;
mod console;
pub(super) mod grpc;
pub(super) mod mcp;
mod routes;

pub(super) use authenticate::Authenticator;
pub(super) use routes::Routes;
