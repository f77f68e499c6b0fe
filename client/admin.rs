//! What admins and approvers ask of a gateway, and logging in.
//!
//! After [`Error::Lost`] a change may or may not have been made.

use super::{Client, Error};
use crate::proto::v1;

impl Client {
    /// As [`explain_tool`](Self::explain_tool), for a person's groups or a call's arguments too.
    pub async fn explain(
        &self,
        request: v1::ExplainToolRequest,
    ) -> Result<v1::ExplainToolResponse, Error> {
        self.unary("/toolgate.v1.AdminService/ExplainTool", request).await
    }

    /// The running or recent calls of every node.
    pub async fn list_calls(
        &self,
        request: v1::ListCallsRequest,
    ) -> Result<v1::ListCallsResponse, Error> {
        self.unary("/toolgate.v1.AdminService/ListCalls", request).await
    }

    /// Cancels somebody's running call.
    pub async fn cancel_call(
        &self,
        request: v1::CancelCallRequest,
    ) -> Result<v1::CancelCallResponse, Error> {
        self.unary("/toolgate.v1.AdminService/CancelCall", request).await
    }

    /// The secret that signs announcements of requests for approval.
    pub async fn get_webhook_secret(
        &self,
        request: v1::GetWebhookSecretRequest,
    ) -> Result<v1::GetWebhookSecretResponse, Error> {
        self.unary("/toolgate.v1.AdminService/GetWebhookSecret", request).await
    }

    /// One page of the requests that this approver may decide.
    pub async fn list_approvals(
        &self,
        request: v1::ListApprovalsRequest,
    ) -> Result<v1::ListApprovalsResponse, Error> {
        self.unary("/toolgate.v1.ApprovalService/ListApprovals", request).await
    }

    /// Approves or denies a request.
    pub async fn decide_approval(
        &self,
        request: v1::DecideApprovalRequest,
    ) -> Result<v1::DecideApprovalResponse, Error> {
        self.unary("/toolgate.v1.ApprovalService/DecideApproval", request).await
    }

    /// Makes a key in the gateway's database.
    pub async fn create_key(
        &self,
        request: v1::CreateKeyRequest,
    ) -> Result<v1::CreateKeyResponse, Error> {
        self.unary("/toolgate.v1.KeyService/CreateKey", request).await
    }

    /// The keys of the database and of the settings.
    pub async fn list_keys(
        &self,
        request: v1::ListKeysRequest,
    ) -> Result<v1::ListKeysResponse, Error> {
        self.unary("/toolgate.v1.KeyService/ListKeys", request).await
    }

    /// Gives a key a new secret.
    pub async fn rotate_key(
        &self,
        request: v1::RotateKeyRequest,
    ) -> Result<v1::RotateKeyResponse, Error> {
        self.unary("/toolgate.v1.KeyService/RotateKey", request).await
    }

    /// Sets when a key expires.
    pub async fn expire_key(
        &self,
        request: v1::ExpireKeyRequest,
    ) -> Result<v1::ExpireKeyResponse, Error> {
        self.unary("/toolgate.v1.KeyService/ExpireKey", request).await
    }

    /// Ends a key, on every node.
    pub async fn revoke_key(
        &self,
        request: v1::RevokeKeyRequest,
    ) -> Result<v1::RevokeKeyResponse, Error> {
        self.unary("/toolgate.v1.KeyService/RevokeKey", request).await
    }

    /// The URL at which a person logs in to the gateway's issuer.
    pub async fn begin_login(
        &self,
        request: v1::BeginLoginRequest,
    ) -> Result<v1::BeginLoginResponse, Error> {
        self.unary("/toolgate.v1.LoginService/BeginLogin", request).await
    }

    /// Trades the code of that login, or a refresh token, for an access token.
    pub async fn finish_login(
        &self,
        request: v1::FinishLoginRequest,
    ) -> Result<v1::FinishLoginResponse, Error> {
        self.unary("/toolgate.v1.LoginService/FinishLogin", request).await
    }
}
