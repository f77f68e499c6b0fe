//! The gateway, through its gRPC services.

mod bad_input;
mod calls;
mod limits;
mod liveness;
mod port;
mod routing;
mod rules;
mod shutdown;
mod workspaces;
