//! Mounts the services of the chats and team families.

use std::sync::Arc;

use axum::{Router, middleware::from_fn_with_state, routing::any};
use tonic::Status;

use super::{mount, mount_within_budget, read_small};
use crate::{
    gateway::{
        features::{
            chats::{Chats, HostApi, ReadingApi},
            team::{TeamApi, Teams},
        },
        transport::BodyReader,
    },
    proto::v1::{
        chat_reading_service_server::ChatReadingServiceServer,
        chat_service_server::{ChatServiceServer, SERVICE_NAME},
        team_report_service_server::TeamReportServiceServer,
        team_service_server::TeamServiceServer,
    },
};

/// A task or a message, with room to spare.
const MAX_REQUEST: usize = 512 << 10;

pub(super) fn routes(
    chats: Option<Arc<Chats>>,
    teams: Option<Arc<Teams>>,
    bodies: &Arc<BodyReader>,
) -> Router {
    let limits = &bodies.limits;
    let small = from_fn_with_state((MAX_REQUEST, limits.stall_limit), read_small);
    let chats = match chats {
        Some(chats) => {
            let host =
                ChatServiceServer::new(HostApi { teams: teams.clone(), chats: chats.clone() });
            let reading = ChatReadingServiceServer::new(ReadingApi { chats });
            mount_within_budget(host.max_decoding_message_size(limits.message_bytes), bodies)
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
    let Some(teams) = teams else { return chats };
    let service = TeamApi { teams };
    let team = mount(TeamServiceServer::new(service.clone()))
        .merge(mount(TeamReportServiceServer::new(service)));
    chats.merge(team.layer(small))
}
