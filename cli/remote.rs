//! The flags of every command that talks to a gateway.

use toolgate::{
    client::{self, Client, GatewayUrl, Identity},
    proto::DEFAULT_ADDRESS,
};

#[derive(clap::Args)]
pub struct Remote {
    /// The gateway to ask. Several are tried in turn
    #[arg(long, env = "TOOLGATE_GATEWAY", value_name = "URL", value_delimiter = ',')]
    #[arg(default_value = DEFAULT_ADDRESS)]
    gateway: Vec<GatewayUrl>,
}

impl Remote {
    pub async fn connect(&self, identity: &Identity) -> Result<Client, client::Error> {
        Client::connect(self.gateway.clone(), identity).await
    }
}
