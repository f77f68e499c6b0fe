//! What a token exchange needs: the gateway's client at its OIDC issuer, and the person's token.

use serde::Deserialize;

use super::{
    Secrets,
    error::SecretError,
    oauth::{Client, Metadata, Scopes},
    record::PersonToken,
    store::RowKey,
};
use crate::gateway::{auth::Credential, config::is_trustworthy, db::now};

impl Secrets {
    /// The gateway's own client at its OIDC issuer, and the scopes to ask for.
    pub(super) async fn exchange_client(
        &self,
        name: &str,
    ) -> Result<(Client, Scopes), SecretError> {
        let issuer = self.authority.policy().issuer.clone();
        let Some((exchange, issuer)) =
            issuer.as_ref().and_then(|it| Some((it.settings.exchange.get(name)?, it)))
        else {
            return Err(SecretError::Refused(format!(
                "it needs a token exchange, and the gateway's settings have no [oidc.exchange.{name}]"
            )));
        };
        let metadata = issuer.metadata().await.map_err(SecretError::Unavailable)?;
        let metadata = Metadata::deserialize(&*metadata).ok();
        let metadata = metadata.filter(|it| is_trustworthy(&it.token_endpoint)).ok_or(
            SecretError::Refused("the OIDC issuer has no token_endpoint with https".into()),
        )?;
        let client = Client {
            id: issuer.settings.client_id.clone().unwrap_or_default(),
            secret: issuer.settings.client_secret.clone().map(|it| it.0),
            resource: exchange.resource.clone(),
            audience: exchange.audience.clone(),
            ..Client::at(&metadata, &metadata.token_endpoint)
        };
        Ok((client, exchange.scopes.iter().cloned().collect()))
    }

    pub(super) async fn person_token(&self, caller: &Credential) -> Result<String, SecretError> {
        if let Some(token) = &caller.issuer_token {
            return Ok(token.0.clone());
        }
        let kept =
            self.store.get::<PersonToken>(&RowKey::new(Some(caller.subject()), "", "")).await?;
        kept.map(|it| it.token).map_err(|_| {
            SecretError::Refused(
                "it takes only people who have signed in through the gateway's OIDC issuer, and tokens that they have minted".into(),
            )
        })
    }

    pub(super) async fn keep_person_token(&self, person: &Credential) -> Result<(), SecretError> {
        let Some((token, left)) = person.issuer_token.as_ref().zip(person.expires_in()) else {
            return Ok(());
        };
        let key = RowKey::new(Some(person.subject()), "", "");
        let expires = (now() / 1000).saturating_add_unsigned(left).saturating_mul(1000);
        match self.store.get::<PersonToken>(&key).await? {
            Ok(kept) if kept.expires >= expires => Ok(()),
            _ => self.store.put(&key, &PersonToken { token: token.0.clone(), expires }).await,
        }
    }
}
