//! The flags of every command that talks to a gateway.

use toolgate::{
    client::{Client, GatewayUrl, Identity, TlsFiles},
    proto::DEFAULT_ADDRESS,
};

use crate::logins;

#[derive(clap::Args)]
pub struct GatewayFlags {
    /// The gateway to ask. Several are tried in turn
    #[arg(long, env = "TOOLGATE_GATEWAY", value_name = "URL", value_delimiter = ',')]
    #[arg(default_value = DEFAULT_ADDRESS)]
    pub gateway: Vec<GatewayUrl>,
}

impl GatewayFlags {
    /// With no token in `identity`, it uses that of `toolgate login`.
    pub async fn connect(&self, identity: &Identity) -> anyhow::Result<Client> {
        let (client, mut identity) =
            (Client::connect(self.gateway.clone(), identity).await?, identity.clone());
        if identity.token.is_none() {
            identity.token = logins::token(&self.gateway, &client).await?;
        }
        Ok(client.with_identity(&identity)?)
    }
}

/// For a command that asks about the gateway itself, and so describes no caller.
#[derive(clap::Args)]
pub struct AdminFlags {
    #[command(flatten)]
    remote: GatewayFlags,
    /// The credential to present
    #[arg(long, env = "TOOLGATE_TOKEN", hide_env_values = true)]
    token: Option<String>,
    #[command(flatten)]
    tls: TlsFiles,
}

impl AdminFlags {
    pub async fn connect(&self) -> anyhow::Result<Client> {
        let mut identity = Identity::default();
        (identity.token, identity.tls) = (self.token.clone(), self.tls.clone());
        self.remote.connect(&identity).await
    }
}
