//! `AdminService`.

use std::sync::Arc;

use tonic::{Request, Response, Status};

use super::credential_of;
use crate::{
    gateway::{Node, Role, access::Caller, explain::explain},
    proto::v1::{
        AttachedProvider, ExplainToolRequest, ExplainToolResponse, ListProvidersRequest,
        ListProvidersResponse, admin_service_server::AdminService,
    },
};

pub(super) struct AdminDoor {
    pub node: Arc<Node>,
}

#[tonic::async_trait]
impl AdminService for AdminDoor {
    async fn explain_tool(
        &self,
        request: Request<ExplainToolRequest>,
    ) -> Result<Response<ExplainToolResponse>, Status> {
        let ExplainToolRequest { tool, key } = request.get_ref();
        let own = credential_of(&request)?;
        let credential = match key.as_str() {
            "" => own,
            // Not repeated: it may be the key itself rather than its name.
            name => self.node.authority.policy().key_named(name).ok_or_else(|| {
                Status::not_found("no key has that name; give the name that it has in the settings")
            })?,
        };
        if !credential.acts_as(Role::Caller) {
            return Err(Status::invalid_argument(
                "that is a provider's key, which can call no tool",
            ));
        }
        let caller = Caller::new(credential, request.metadata().as_ref())?;
        Ok(Response::new(explain(&self.node, &caller, tool)))
    }

    async fn list_providers(
        &self,
        request: Request<ListProvidersRequest>,
    ) -> Result<Response<ListProvidersResponse>, Status> {
        credential_of(&request)?;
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
