//! `TokenService`.

use std::sync::Arc;

use tonic::{Request, Response, Status};

use crate::{
    gateway::{
        auth::{Authority, MintError, caller_of},
        call::SecretSource,
        features::secrets::Secrets,
    },
    proto::v1::{MintTokenRequest, MintTokenResponse, token_service_server::TokenService},
};

pub(super) struct TokenApi {
    pub authority: Arc<Authority>,
    pub secrets: Arc<Secrets>,
}

#[tonic::async_trait]
impl TokenService for TokenApi {
    async fn mint_token(
        &self,
        request: Request<MintTokenRequest>,
    ) -> Result<Response<MintTokenResponse>, Status> {
        let parent = caller_of(&request)?;
        match self.authority.signer.mint(&parent, request.get_ref()) {
            Ok((token, expires)) => {
                self.secrets.prepare_delegation(&parent.credential).await;
                let expire_time =
                    Some(prost_types::Timestamp { seconds: expires.cast_signed(), nanos: 0 });
                Ok(Response::new(MintTokenResponse { token, expire_time }))
            }
            Err(MintError::Malformed(problem)) => Err(Status::invalid_argument(problem)),
            Err(MintError::Wider(problem)) => Err(Status::permission_denied(problem)),
        }
    }
}
