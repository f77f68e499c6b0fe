//! A subject's own secrets, and its logins at servers.

use super::{Client, Error};
use crate::proto::v1;

impl Client {
    /// Stores a secret of this caller's subject, in place of any of that name.
    pub async fn set_secret(
        &self,
        request: v1::SetSecretRequest,
    ) -> Result<v1::SetSecretResponse, Error> {
        self.unary("/toolgate.v1.SecretService/SetSecret", request).await
    }

    /// The names and states of its secrets and logins, and of those that its tools need.
    pub async fn list_secrets(
        &self,
        request: v1::ListSecretsRequest,
    ) -> Result<v1::ListSecretsResponse, Error> {
        self.unary("/toolgate.v1.SecretService/ListSecrets", request).await
    }

    /// Deletes a secret or a login.
    pub async fn remove_secret(
        &self,
        request: v1::RemoveSecretRequest,
    ) -> Result<v1::RemoveSecretResponse, Error> {
        self.unary("/toolgate.v1.SecretService/RemoveSecret", request).await
    }

    /// The URL at which a person logs in to a server.
    pub async fn begin_server_login(
        &self,
        request: v1::BeginServerLoginRequest,
    ) -> Result<v1::BeginServerLoginResponse, Error> {
        self.unary("/toolgate.v1.SecretService/BeginServerLogin", request).await
    }

    /// Has the gateway trade the code of that login for tokens, and keep them.
    pub async fn finish_server_login(
        &self,
        request: v1::FinishServerLoginRequest,
    ) -> Result<v1::FinishServerLoginResponse, Error> {
        self.unary("/toolgate.v1.SecretService/FinishServerLogin", request).await
    }

    /// Encrypts all secrets again, under the gateway's current key.
    pub async fn reencrypt_secrets(
        &self,
        request: v1::ReencryptSecretsRequest,
    ) -> Result<v1::ReencryptSecretsResponse, Error> {
        self.unary("/toolgate.v1.SecretService/ReencryptSecrets", request).await
    }

    /// For a provider: describes a server, and gets the token with which to list it.
    pub async fn get_listing_token(
        &self,
        request: v1::GetListingTokenRequest,
    ) -> Result<v1::GetListingTokenResponse, Error> {
        self.unary("/toolgate.v1.ServerAuthService/GetListingToken", request).await
    }
}
