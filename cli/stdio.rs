//! `toolgate stdio`.

use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;
use toolgate::{
    client::{Identity, stdio::Server},
    process::StopSignals,
};

use crate::{logins, remote::GatewayFlags};

#[derive(clap::Args)]
#[command(mut_arg("chat", |it| it.help("The chat that is asking [default: a new one]")))]
pub struct Stdio {
    #[command(flatten)]
    remote: GatewayFlags,
    /// Serve this one of the gateway's profiles
    #[arg(long, env = "TOOLGATE_PROFILE", value_name = "NAME")]
    profile: Option<String>,
    #[command(flatten)]
    identity: Identity,
}

impl Stdio {
    pub async fn run(self) -> anyhow::Result<()> {
        let urls = self.remote.gateway;
        // A login's token is renewed many times in a long run.
        let server =
            Server::new(urls.clone(), self.identity)?.token_source(Box::new(move |client| {
                let urls = urls.clone();
                async move { logins::token(&urls, &client).await.map_err(|it| format!("{it:#}")) }
                    .boxed()
            }));
        let server = self.profile.iter().fold(server, |it, name| it.profile(name));
        let stop = CancellationToken::new();
        StopSignals::install()?.govern(&stop, server.run_until(stop.cancelled())).await;
        Ok(())
    }
}
