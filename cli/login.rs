//! `toolgate login` and `toolgate logout`.

use std::{
    collections::HashMap,
    env,
    future::pending,
    io::{self, IsTerminal},
    net::Ipv4Addr,
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, bail};
use axum::{Router, extract::Query, routing::get};
use http::StatusCode;
use serde_json::json;
use tokio::{net::TcpListener, process::Command, sync::mpsc, time::timeout};
use tokio_util::sync::CancellationToken;
use toolgate::{
    client::{Client, Identity},
    proto::v1::{
        BeginLoginRequest, BeginServerLoginRequest, FinishLoginRequest, RemoveSecretRequest,
    },
};

use crate::{
    exit::as_failure,
    logins,
    output::{self, Format, escape_controls},
    remote::GatewayFlags,
};

const TIMEOUT: Duration = Duration::from_mins(10);
/// For the browser to get its page.
const LAST_PAGE_TIMEOUT: Duration = Duration::from_secs(1);

type Parameters = HashMap<String, String>;

#[derive(clap::Args)]
#[command(after_help = "Later commands use a login to the gateway whenever they have no --token.")]
pub struct Login {
    #[command(flatten)]
    server: Server,
    /// The port on this machine to which the issuer sends the browser back [default: a free one]
    #[arg(long, env = "TOOLGATE_PORT")]
    port: Option<u16>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    remote: GatewayFlags,
    #[command(flatten)]
    identity: Identity,
}

#[derive(clap::Args)]
struct Server {
    /// A bridged server that takes OAuth [default: the gateway itself]
    server: Option<String>,
    /// For admins: the login with which that server is listed, and which serves no call
    #[arg(long, requires = "server")]
    for_listing: bool,
}

#[derive(clap::Args)]
pub struct Logout {
    #[command(flatten)]
    server: Server,
    #[command(flatten)]
    remote: GatewayFlags,
    #[command(flatten)]
    identity: Identity,
}

impl Login {
    pub async fn run(self) -> anyhow::Result<()> {
        let listening = TcpListener::bind((Ipv4Addr::LOCALHOST, self.port.unwrap_or(0))).await;
        let listener = listening.context("cannot listen for the browser; choose another --port")?;
        match &self.server.server {
            Some(name) => self.at_server(name, listener).await,
            None => self.at_gateway(listener).await,
        }
    }

    async fn at_server(&self, name: &str, listener: TcpListener) -> anyhow::Result<()> {
        let (client, for_listing) =
            (self.remote.connect(&self.identity).await?, self.server.for_listing);
        let port = listener.local_addr()?.port().into();
        let request = BeginServerLoginRequest { name: name.into(), for_listing, port };
        let begun = client.begin_server_login(request).await.map_err(as_failure)?;
        let answer = browse(&begun.url, listener, begun.state).await?;
        // Anew, since the person's own token may have been renewed or have expired meanwhile.
        let client = self.remote.connect(&self.identity).await?;
        client
            .finish_server_login(serde_json::from_value(json!(answer))?)
            .await
            .map_err(as_failure)?;
        Ok(output::print(&match (self.format.json, for_listing) {
            (true, _) => json!({"server": name, "for_listing": for_listing}).to_string(),
            (false, true) => format!("{name} is listed with that login from now on."),
            (false, false) => format!("You are logged in to {name}."),
        })?)
    }

    async fn at_gateway(&self, listener: TcpListener) -> anyhow::Result<()> {
        let mut identity = Identity::default();
        identity.tls = self.identity.tls.clone();
        let client = Client::connect(self.remote.gateway.clone(), &identity).await?;
        let redirect_uri = format!("http://{}/callback", listener.local_addr()?);
        let begun = client
            .begin_login(BeginLoginRequest { redirect_uri: redirect_uri.clone() })
            .await
            .map_err(as_failure)?;
        let mut answer = browse(&begun.url, listener, begun.state).await?;
        let Some(code) = answer.remove("code") else {
            let why = answer
                .get("error_description")
                .or(answer.get("error"))
                .map_or("it gave no code", |it| it);
            bail!("the issuer refused the login: {}", escape_controls(why));
        };
        let request = FinishLoginRequest {
            redirect_uri,
            code,
            verifier: begun.verifier,
            ..Default::default()
        };
        let person = client.finish_login(request).await.map_err(as_failure)?;
        logins::keep(&self.remote.gateway, &person).await?;
        let (subject, role) = (&person.subject, &person.role);
        let name = if person.display_name.is_empty() {
            String::new()
        } else {
            format!(" ({})", person.display_name)
        };
        let groups =
            if person.groups.is_empty() { "no group".into() } else { person.groups.join(", ") };
        Ok(output::print(&match self.format.json {
            true => json!({"subject": subject, "display_name": person.display_name, "role": role, "groups": person.groups}).to_string(),
            false => format!("You are logged in as {subject}{name}, with the role {role}, in {groups}."),
        })?)
    }
}

impl Logout {
    pub async fn run(self) -> anyhow::Result<()> {
        let Server { server, for_listing } = self.server;
        let Some(name) = server else {
            return Ok(output::print(match logins::forget(&self.remote.gateway).await? {
                true => "You are logged out.",
                false => "You were not logged in at that gateway.",
            })?);
        };
        let request = RemoveSecretRequest { name: name.clone(), is_login: true, for_listing };
        self.remote
            .connect(&self.identity)
            .await?
            .remove_secret(request)
            .await
            .map_err(as_failure)?;
        Ok(output::print(&format!("The login to {name} is removed."))?)
    }
}

/// Sends the person to `url`, and returns what the browser comes back with.
async fn browse(url: &str, listener: TcpListener, state: String) -> anyhow::Result<Parameters> {
    eprintln!("Log in at {}", escape_controls(url));
    open_browser(url);
    let answer = timeout(TIMEOUT, redirect(listener, state)).await;
    answer.with_context(|| format!("nobody logged in within {TIMEOUT:?}"))
}

/// The link has been printed, so it does not matter if this fails.
fn open_browser(url: &str) {
    let has_desktop = ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|it| env::var_os(it).is_some());
    if has_desktop
        && io::stderr().is_terminal()
        && ["https://", "http://"].iter().any(|it| url.starts_with(it))
    {
        let _ = Command::new("xdg-open")
            .arg(url)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
    }
}

/// The first that has our `state`, from the browser or pasted at the terminal.
async fn redirect(listener: TcpListener, state: String) -> Parameters {
    let (arrived, mut arrivals) = mpsc::channel(1);
    let take =
        move |it: Parameters| it.get("state") == Some(&state) && arrived.try_send(it).is_ok();
    if io::stdin().is_terminal() {
        eprintln!("If your browser is on another machine, paste here the address that it ends at.");
        let take = take.clone();
        std::thread::spawn(move || {
            let parameters = |line: String| {
                Some(url::Url::parse(line.trim()).ok()?.query_pairs().into_owned().collect())
            };
            for line in io::stdin().lines().map_while(Result::ok) {
                if parameters(line).is_some_and(&take) {
                    return;
                }
                eprintln!(
                    "That is not the address of this login. It begins with http://127.0.0.1."
                );
            }
        });
    }
    let page = async move |Query(parameters)| match take(parameters) {
        true => (StatusCode::OK, "You can close this tab, and go back to the terminal.\n"),
        false => (StatusCode::BAD_REQUEST, "This is not the login that toolgate is waiting for.\n"),
    };
    let over = CancellationToken::new();
    let serving = axum::serve(listener, Router::new().route("/callback", get(page)))
        .with_graceful_shutdown(over.clone().cancelled_owned());
    let serving = tokio::spawn(serving.into_future());
    let Some(parameters) = arrivals.recv().await else { return pending().await };
    over.cancel();
    let _ = timeout(LAST_PAGE_TIMEOUT, serving).await;
    parameters
}
