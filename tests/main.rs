//! End-to-end tests: the built binary, over real sockets, against scripted and real peers.
//!
//! Run them with `tests/run`, which fetches the real peers first.

#![allow(clippy::unwrap_used)]

mod access;
mod bridge;
mod cli;
mod cluster;
mod dev;
mod docs;
mod families;
mod gateway;
mod govern;
mod guides;
mod harness;
mod imports;
mod mcp;
mod observing;
mod openapi;
mod pins;
mod providers;
mod released;
mod sdk;
mod sdks;
mod search;
mod secrets;
mod stdio;
