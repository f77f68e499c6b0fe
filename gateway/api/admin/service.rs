//! `AdminService`.

use std::time::{Duration, SystemTime};

use tonic::{Request, Response, Status};

use super::{Admin, viewer};
use crate::{
    gateway::{
        auth::credential_of,
        metrics::{CallFilter, CallRecord},
    },
    proto::{
        duration_from_wire,
        v1::{admin_service_server::AdminService, *},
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

    async fn list_calls(
        &self,
        request: Request<ListCallsRequest>,
    ) -> Result<Response<ListCallsResponse>, Status> {
        credential_of(&request)?;
        let ListCallsRequest {
            tool,
            caller,
            workspace,
            code,
            failed,
            min_duration,
            running,
            limit,
            cursor,
        } = request.into_inner();
        let after = match &*cursor {
            "" => Default::default(),
            _ => serde_json::from_str(&cursor)
                .map_err(|_| Status::invalid_argument("the cursor is not one of ours"))?,
        };
        let min_micros = duration_from_wire(min_duration).unwrap_or_default().as_micros();
        let (min_micros, limit) = (min_micros.try_into().unwrap_or(u64::MAX), limit as usize);
        let filter =
            CallFilter { tool, caller, workspace, code, failed, min_micros, running, limit, after };
        let list = self.calls(filter).await?;
        Ok(Response::new(ListCallsResponse {
            has_gap: list.has_gap || list.matched > list.calls.len(),
            calls: list.calls.into_iter().map(summary).collect(),
            cursor: serde_json::json!(list.ended).to_string(),
            missing_nodes: list.missing,
            gone_nodes: self.gone_nodes().into_iter().map(|it| it.address).collect(),
        }))
    }

    async fn cancel_call(
        &self,
        request: Request<CancelCallRequest>,
    ) -> Result<Response<CancelCallResponse>, Status> {
        self.cancel(&request.get_ref().id, &*credential_of(&request)?).await?;
        Ok(Response::new(CancelCallResponse {}))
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
        let offers = self.all_definitions(&names).await;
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

fn summary(it: CallRecord) -> CallSummary {
    let time = |micros| Duration::from_micros(micros).try_into().ok();
    CallSummary {
        id: it.id,
        start_time: Some((SystemTime::UNIX_EPOCH + Duration::from_micros(it.time)).into()),
        state: it.state,
        tool: it.tool,
        method: it.method,
        subject: it.subject,
        workspace: it.workspace,
        chat: it.chat,
        provider: it.provider,
        instance_id: it.instance,
        code: it.code,
        message: it.message,
        attempts: it.attempts,
        duration: time(it.total),
        held_duration: time(it.parts.held),
        gateway_duration: time(it.parts.gateway),
        hop_duration: time(it.parts.hop),
        queue_duration: time(it.parts.queue),
        provider_duration: time(it.parts.provider),
        trace_id: it.trace_id,
    }
}
