//! `AdminService`.

use std::sync::Arc;

use tonic::{Request, Response, Status};

use crate::{
    gateway::Node,
    proto::v1::{
        AttachedProvider, ListProvidersRequest, ListProvidersResponse,
        admin_service_server::AdminService,
    },
};

pub(super) struct AdminDoor {
    pub node: Arc<Node>,
}

#[tonic::async_trait]
impl AdminService for AdminDoor {
    async fn list_providers(
        &self,
        _: Request<ListProvidersRequest>,
    ) -> Result<Response<ListProvidersResponse>, Status> {
        let Node { id, registry, budget, .. } = &*self.node;
        let providers = registry
            .links()
            .iter()
            .map(|link| AttachedProvider { node_id: id.clone(), ..registry.describe(link) })
            .collect();
        Ok(Response::new(ListProvidersResponse {
            providers,
            bytes_in_flight: budget.used() as u64,
        }))
    }
}
