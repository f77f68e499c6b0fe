//! What providers say of their OAuth servers, and the tokens with which they list them.

use std::{sync::Arc, time::Duration};

use prost::Message as _;
use serde::{Deserialize, Serialize};
use tonic::{Request, Response, Status};

use super::{
    Secrets,
    error::SecretError,
    millis,
    store::{Record, RowKey},
    tokens::TokenRequest,
};
use crate::{
    common::text::quote,
    gateway::{auth::credential_of, call::RefusedToken, db::now},
    proto::{
        ANONYMOUS, ToolName,
        v1::{
            GetListingTokenRequest, GetListingTokenResponse, Grant, LoginNeed, ProtectedServer,
            server_auth_service_server::ServerAuthService,
        },
    },
};

const MAX_BYTES: usize = 16 << 10;
const KEPT_FOR: Duration = Duration::from_hours(30 * 24);
const SAVED_EVERY: Duration = Duration::from_hours(1);

#[derive(Serialize, Deserialize)]
pub(super) struct Server {
    pub described: ProtectedServer,
    pub updated: i64,
}

impl Record for Server {
    const KIND: &str = "server";

    fn kept_until(&self) -> i64 {
        self.updated + millis(KEPT_FOR)
    }
}

impl Secrets {
    /// Whose login lists servers. Without credentials there is one person, who logs in once.
    pub(super) fn lister(&self) -> Option<&'static str> {
        self.authority.policy().is_open().then_some(ANONYMOUS)
    }

    pub(super) async fn server(
        &self,
        name: &str,
        server_digest: &str,
    ) -> Result<ProtectedServer, SecretError> {
        let found = self.store.get::<Server>(&RowKey::new(None, name, server_digest)).await?;
        found.map(|it| it.described).map_err(|_| {
            SecretError::Unavailable(
                "its provider has not told the gateway how to log in to it yet".into(),
            )
        })
    }

    async fn describe(
        &self,
        described: ProtectedServer,
        need: &LoginNeed,
    ) -> Result<(), SecretError> {
        let key = RowKey::new(None, &need.name, &need.server_digest);
        match self.store.get::<Server>(&key).await? {
            Ok(known)
                if known.described == described && now() < known.updated + millis(SAVED_EVERY) =>
            {
                Ok(())
            }
            // Otherwise a server could have the client's secret sent wherever it likes.
            Ok(Server { described: known, .. })
                if !described.client_id.is_empty()
                    && known.client_id == described.client_id
                    && known.issuer != described.issuer
                    && !described.is_issuer_fixed =>
            {
                Err(SecretError::Refused(format!(
                    "it now names the issuer {}, and its client was registered at {}. If the client is good at both, give the new one as oauth.issuer or --oauth-issuer",
                    quote(&described.issuer),
                    quote(&known.issuer)
                )))
            }
            _ => self.store.put(&key, &Server { described, updated: now() }).await,
        }
    }
}

#[tonic::async_trait]
impl ServerAuthService for Arc<Secrets> {
    async fn get_listing_token(
        &self,
        request: Request<GetListingTokenRequest>,
    ) -> Result<Response<GetListingTokenResponse>, Status> {
        let provider = credential_of(&request)?;
        let GetListingTokenRequest { server, refusal, refused_token, is_repeat } =
            request.into_inner();
        let is_whole = |it: &ProtectedServer| {
            it.name.parse::<ToolName>().is_ok()
                && it.encoded_len() <= MAX_BYTES
                && url::Url::parse(&it.url).is_ok()
                && Grant::try_from(it.grant).is_ok()
        };
        let server = server.filter(is_whole).ok_or_else(|| {
            Status::invalid_argument(
                "the server needs a legal name, a URL and a known grant, in 16 KiB",
            )
        })?;
        if let Some(why) = provider.why_not_receive(&server.name) {
            return Err(Status::permission_denied(why));
        }
        let need = server.need();
        self.describe(server, &need).await?;
        let refused =
            refusal.map(|refusal| RefusedToken { token: refused_token, refusal, is_repeat });
        let request =
            TokenRequest { need: &need, caller: None, tool: "", refused: refused.as_ref() };
        let mut response = GetListingTokenResponse::default();
        // Before the login is read, so that one which ends in between is seen.
        let is_under_way =
            refused.is_some() && self.is_under_way(&self.login_key(None, &need)).await?;
        match (self.access_token(&request).await, &refused) {
            (Ok(login), _) => {
                let left = (login.renew_at < i64::MAX).then(|| (login.renew_at - now()).max(1));
                response.renew_after =
                    left.and_then(|it| Duration::from_millis(it.cast_unsigned()).try_into().ok());
                response.access_token = login.access_token;
            }
            (Err(SecretError::Lacking(_)), Some(RefusedToken { refusal, .. })) if !is_under_way => {
                response.login_url = self.link(self.lister(), &need, &refusal.scope).await?;
            }
            (Err(SecretError::Lacking(_)), _) => {}
            // The server may let itself be listed with no token.
            (Err(SecretError::Refused(_)), None) if need.grant() == Grant::TokenExchange => {}
            (Err(error), _) => return Err(error.into()),
        }
        Ok(Response::new(response))
    }
}
