//! `AdminService`.

use tonic::{Request, Response, Status};

use super::{Admin, viewer};
use crate::{
    gateway::auth::credential_of,
    proto::v1::{
        ExplainToolRequest, ExplainToolResponse, GetWebhookSecretRequest, GetWebhookSecretResponse,
        ListDefinitionsRequest, ListDefinitionsResponse, ListProvidersRequest,
        ListProvidersResponse, OfferedDefinition, admin_service_server::AdminService,
    },
};

#[tonic::async_trait]
impl AdminService for Admin {
    async fn explain_tool(
        &self,
        request: Request<ExplainToolRequest>,
    ) -> Result<Response<ExplainToolResponse>, Status> {
        self.registry.ensure_joined()?;
        let ExplainToolRequest { tool, key, groups, arguments_json } = request.get_ref();
        let caller =
            viewer(self, credential_of(&request)?, (key, groups), request.metadata().as_ref())?;
        Ok(Response::new(self.explain(&caller, tool, arguments_json).await))
    }

    async fn get_webhook_secret(
        &self,
        request: Request<GetWebhookSecretRequest>,
    ) -> Result<Response<GetWebhookSecretResponse>, Status> {
        credential_of(&request)?;
        Ok(Response::new(GetWebhookSecretResponse { secret: self.approvals.webhook_secret() }))
    }

    async fn list_definitions(
        &self,
        request: Request<ListDefinitionsRequest>,
    ) -> Result<Response<ListDefinitionsResponse>, Status> {
        credential_of(&request)?;
        self.registry.ensure_joined()?;
        let (snapshot, mut names) = (self.registry.snapshot(), request.into_inner().tools);
        names.extend(snapshot.pins.all().map(|(_, it)| it.name.to_string()));
        let mut offers = self.registry.own_definitions(&names);
        if let Some(cluster) = &self.cluster {
            let names = &names;
            offers.extend(
                cluster
                    .ask_all(|it| async move { it.definitions(names.clone()).await })
                    .await
                    .concat(),
            );
        }
        let pins = snapshot.pins.all().map(|(scope, it)| OfferedDefinition {
            workspace: scope.to_string(),
            tool: Some(it.as_offered().clone()),
            ..OfferedDefinition::default()
        });
        Ok(Response::new(ListDefinitionsResponse { pins: pins.collect(), offers }))
    }

    async fn list_providers(
        &self,
        request: Request<ListProvidersRequest>,
    ) -> Result<Response<ListProvidersResponse>, Status> {
        credential_of(&request)?;
        let (nodes, etcd_problem) =
            self.cluster.as_ref().map(|it| it.describe()).unwrap_or_default();
        Ok(Response::new(ListProvidersResponse {
            providers: self.all_providers().await,
            bytes_in_flight: self.budget.used() as u64,
            nodes,
            etcd_problem,
        }))
    }
}
