//! The MCP door.

mod conformance;
mod official_clients;
mod protocol;
mod results;
mod streams;
