//! Mounts the services of the chats and team families.

use std::sync::Arc;

use axum::{Router, middleware::from_fn_with_state, routing::any};
use tonic::{Request, Status};

use super::{caller_of, mount, read_small, read_within_budget};
use crate::{
    gateway::{
        Node,
        access::Caller,
        chats::{HostDoor, ReadingDoor},
        store::Fault,
        team::TeamDoor,
    },
    proto::v1::{
        chat_reading_service_server::ChatReadingServiceServer,
        chat_service_server::{ChatServiceServer, SERVICE_NAME},
        team_report_service_server::TeamReportServiceServer,
        team_service_server::TeamServiceServer,
    },
};

/// A task or a message, with room to spare.
const LARGEST_REQUEST: usize = 512 << 10;

pub(super) fn routes(node: &Arc<Node>) -> Router {
    let limits = &node.settings.limits;
    let small = from_fn_with_state((LARGEST_REQUEST, limits.stall_limit), read_small);
    let chats = match &node.chats {
        Some(chats) => {
            let host =
                ChatServiceServer::new(HostDoor { node: node.clone(), chats: chats.clone() });
            let reading = ChatReadingServiceServer::new(ReadingDoor {
                node: node.clone(),
                chats: chats.clone(),
            });
            mount(host.max_decoding_message_size(limits.message_bytes))
                .layer(from_fn_with_state(node.clone(), read_within_budget))
                .merge(mount(reading).layer(small.clone()))
        }
        None => {
            let off =
                Status::failed_precondition("chats are off; start the gateway with --enable chats");
            Router::new().route(
                &format!("/{SERVICE_NAME}/{{method}}"),
                any(async || off.into_http::<axum::body::Body>()),
            )
        }
    };
    let Some(teams) = node.teams.clone() else { return chats };
    let door = TeamDoor { node: node.clone(), teams };
    let team = mount(TeamServiceServer::new(door.clone()))
        .merge(mount(TeamReportServiceServer::new(door)));
    chats.merge(team.layer(small))
}

/// The caller whose call of one of these tools a provider is serving. It must have a chat.
pub(in crate::gateway) fn borrower_of<T>(
    request: &Request<T>,
    tools: &[&str],
    no_chat: &'static str,
) -> Result<Caller, Status> {
    let caller = caller_of(request)?;
    if !caller.credential.lent_for().is_some_and(|tool| tools.contains(&tool)) {
        return Err(Status::permission_denied(format!(
            "this takes the call token of {}",
            tools.join(" or ")
        )));
    }
    if caller.chat.is_empty() {
        let message = "This tool answers only a chat, and the call names none. The host application \
                       names it in the toolgate-chat header.";
        return Err(Fault::refused(no_chat, message).into());
    }
    Ok(caller)
}
