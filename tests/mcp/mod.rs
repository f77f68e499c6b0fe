//! The MCP door.

mod official_clients;
mod protocol;
mod results;
mod streams;
