//! The gateway, through its gRPC services.

mod at_most_once;
mod bad_input;
mod calls;
mod isolation;
mod limits;
mod liveness;
mod pieces;
mod port;
mod routing;
mod rules;
mod schemas;
mod shutdown;
mod workspaces;
