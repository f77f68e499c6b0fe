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
    client::{Client, Identity, TlsFiles},
    proto::v1::{BeginLoginRequest, FinishLoginRequest},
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
#[command(after_help = "Later commands use the login whenever they have no --token.")]
pub struct Login {
    /// The port on this machine to which the issuer sends the browser back [default: a free one]
    #[arg(long, env = "TOOLGATE_PORT")]
    port: Option<u16>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    remote: GatewayFlags,
    #[command(flatten)]
    tls: TlsFiles,
}

impl Login {
    pub async fn run(self) -> anyhow::Result<()> {
        let mut identity = Identity::default();
        identity.tls = self.tls;
        let client = Client::connect(self.remote.gateway.clone(), &identity).await?;
        let listening = TcpListener::bind((Ipv4Addr::LOCALHOST, self.port.unwrap_or(0))).await;
        let listener = listening.context("cannot listen for the browser; choose another --port")?;
        let redirect_uri = format!("http://{}/callback", listener.local_addr()?);
        let begun = client
            .begin_login(BeginLoginRequest { redirect_uri: redirect_uri.clone() })
            .await
            .map_err(as_failure)?;
        eprintln!("Log in at {}", escape_controls(&begun.url));
        open_browser(&begun.url);
        let answer = timeout(TIMEOUT, redirect(listener, begun.state)).await;
        let mut answer = answer.with_context(|| format!("nobody logged in within {TIMEOUT:?}"))?;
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

pub async fn logout(remote: GatewayFlags) -> anyhow::Result<()> {
    let was_there = logins::forget(&remote.gateway).await?;
    Ok(output::print(if was_there {
        "You are logged out."
    } else {
        "You were not logged in at that gateway."
    })?)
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
