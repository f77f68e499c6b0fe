//! `ApprovalService`: who may see and decide a request.

use std::sync::Arc;

use serde_json::json;
use tonic::{Request, Response, Status};

use super::{Approvals, store};
use crate::{
    common::text::{abridge, quote},
    gateway::{
        auth::{Credential, credential_of},
        config::Role,
        db::{RequestError, Transaction, commit_with_timeout, with_timeout},
    },
    proto::v1::{
        Approval, ApprovalState, DecideApprovalRequest, DecideApprovalResponse,
        ListApprovalsRequest, ListApprovalsResponse, approval_service_server::ApprovalService,
    },
};

const PAGE_SIZE: usize = 200;
/// With one more request, a page stays under gRPC clients' usual limit of 4 MiB.
const PAGE_BYTES: usize = 1 << 20;
const MAX_REASON_BYTES: usize = 2000;

fn not_found() -> Status {
    Status::not_found(
        "there is no request with that id that you may decide; `toolgate approvals` lists them",
    )
}

/// Other text could hold what PostgreSQL refuses.
fn checked_id(id: &str) -> Result<&str, Status> {
    id.trim().bytes().all(|it| it.is_ascii_hexdigit()).then_some(id.trim()).ok_or_else(not_found)
}

impl Approvals {
    fn may_decide(&self, approver: &Credential, approval: &Approval) -> bool {
        let policy = self.authority.policy();
        // A name means one or the other, so no key passes for a group, and no group for a key.
        let is_named = |name: &String| match policy.has_group(name) {
            true => approver.groups().contains(name),
            false => name == approver.subject(),
        };
        let mut lists = approval.rules.iter().map(|it| &it.approvers);
        approver.may_decide_in(&approval.workspace)
            && (approver.acts_as(Role::Admin)
                || lists.all(|it| it.is_empty() || it.iter().any(is_named)))
    }

    pub async fn list(
        &self,
        approver: &Credential,
        request: &ListApprovalsRequest,
    ) -> Result<ListApprovalsResponse, RequestError> {
        let (id, after, mut page) = (
            checked_id(&request.id)?,
            checked_id(&request.page_token)?,
            ListApprovalsResponse::default(),
        );
        if !self.database.exists() {
            return if id.is_empty() { Ok(page) } else { Err(not_found().into()) };
        }
        let (mut read, mut bytes) = (self.database.get().await?.read().await?, 0);
        let candidates = match id {
            "" => store::page(&mut read, request.all, after, PAGE_SIZE).await?,
            id => vec![
                store::find(&mut read, id)
                    .await?
                    .filter(|it| self.may_decide(approver, it))
                    .ok_or_else(not_found)?,
            ],
        };
        if let Some(last) = candidates.get(PAGE_SIZE - 1) {
            page.next_page_token.clone_from(&last.id);
        }
        for mut approval in candidates.into_iter().filter(|it| self.may_decide(approver, it)) {
            if let Some(last) = page.approvals.last().filter(|_| bytes > PAGE_BYTES) {
                page.next_page_token.clone_from(&last.id);
                break;
            }
            if !request.without_arguments {
                let Some(arguments) = store::arguments(&mut read, &approval.id).await? else {
                    continue;
                };
                (bytes, approval.arguments_json) = (bytes + arguments.len(), arguments);
            }
            page.approvals.push(approval);
        }
        Ok(page)
    }

    /// In a task, so that an approver who leaves cannot part a decision from its audit line.
    pub async fn decide(
        self: &Arc<Self>,
        approver: Arc<Credential>,
        request: DecideApprovalRequest,
    ) -> Result<Approval, Status> {
        let approvals = self.clone();
        let deciding = async move {
            let line = approvals.monitor.reserve_event().await?;
            let approval =
                commit_with_timeout(approvals.write_decision(&approver, &request)).await?;
            let fields = json!({
                "approval": approval.id, "subject": approval.subject, "workspace": approval.workspace, "tool": approval.tool,
                "decision": approval.state().word(), "decided_by": approval.decided_by, "reason": approval.reason,
            });
            line.write("approval_decided", fields).await;
            approvals.poll_now.notify_one();
            Ok(approval)
        };
        let outcome = self.shutdown.tasks.spawn(deciding).await;
        outcome.map_err(|_| Status::internal("the decision's task failed"))?
    }

    async fn write_decision(
        &self,
        approver: &Credential,
        request: &DecideApprovalRequest,
    ) -> Result<(Transaction, Approval), RequestError> {
        let id = checked_id(&request.id)?;
        if !self.database.exists() {
            return Err(not_found().into());
        }
        let mut write = store::begin_change(self.database.get().await?).await?;
        let found = store::find(&mut write, id).await?;
        let mut approval =
            found.filter(|it| self.may_decide(approver, it)).ok_or_else(not_found)?;
        let (is_open, ttl) = {
            let policy = self.authority.policy();
            (policy.is_open(), policy.approvals.ttl)
        };
        if !is_open && store::is_of_subject(&mut write, id, approver.subject()).await? {
            return Err(Status::permission_denied(
                "this is your own call, so somebody else must decide it",
            )
            .into());
        }
        if approval.state() != ApprovalState::Pending {
            let by = if approval.decided_by.is_empty() {
                String::new()
            } else {
                format!(", and {} decided it", quote(&approval.decided_by))
            };
            return Err(Status::failed_precondition(format!(
                "the request is already {}{by}",
                approval.state().word()
            ))
            .into());
        }
        approval.set_state(if request.approve {
            ApprovalState::Approved
        } else {
            ApprovalState::Denied
        });
        approval.decided_by = approver.subject().into();
        approval.reason = abridge(request.reason.trim(), MAX_REASON_BYTES).into();
        store::save_decision(&mut write, &mut approval, ttl).await?;
        approval.arguments_json = store::arguments(&mut write, id).await?.unwrap_or_default();
        Ok((write, approval))
    }
}

#[tonic::async_trait]
impl ApprovalService for Arc<Approvals> {
    async fn list_approvals(
        &self,
        request: Request<ListApprovalsRequest>,
    ) -> Result<Response<ListApprovalsResponse>, Status> {
        with_timeout(self.list(&*credential_of(&request)?, request.get_ref())).await
    }

    async fn decide_approval(
        &self,
        request: Request<DecideApprovalRequest>,
    ) -> Result<Response<DecideApprovalResponse>, Status> {
        let approval = self.decide(credential_of(&request)?, request.into_inner()).await?;
        Ok(Response::new(DecideApprovalResponse { approval: Some(approval) }))
    }
}
