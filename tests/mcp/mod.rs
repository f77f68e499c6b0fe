//! The MCP door.

mod conformance;
mod context;
mod official_clients;
mod protocol;
mod questions;
mod results;
mod streams;
