//! Each subject's own secrets and logins.

mod conformance;
mod grants;
mod leaks;
mod links;
mod logins;
mod values;

use reqwest::{Response, header, redirect};
use tokio::process::Command;
use toolgate::client::Client;

use crate::{
    access::{Guarded, key, secret},
    govern::call,
    harness::*,
};

/// `bridge` may be sent the secrets `crm` and `notes`.
pub fn keys() -> String {
    ["ada", "bob"].map(|it| key(it, "caller", "")).concat()
        + &key("bridge", "provider", "secrets = ['crm', 'notes']")
}

pub fn node_script(script: &str, argument: impl ToString) -> Command {
    let mut node = Command::new(peer("node22"));
    node.current_dir(peer("")).args([
        "--input-type=module",
        "--eval",
        script,
        &argument.to_string(),
    ]);
    node
}

/// `tests/peers/oauth_server.mjs`.
pub struct Crm {
    _process: Process,
    pub origin: String,
}

impl Crm {
    pub async fn start(settings: Value) -> Self {
        let process =
            Process::start(&mut node_script(include_str!("../peers/oauth_server.mjs"), settings));
        Self { origin: process.printed("server at ").await, _process: process }
    }

    /// Returns what it has seen.
    pub async fn control(&self, settings: Value) -> Value {
        let request = mcp::http().post(format!("{}/control", self.origin)).json(&settings);
        request.send().await.unwrap().json().await.unwrap()
    }

    pub async fn seen(&self, count: &str) -> u64 {
        self.control(json!({})).await[count].as_u64().unwrap()
    }

    pub fn bridge(&self, gateways: &str) -> Command {
        let url = format!("{}/mcp", self.origin);
        let mut command =
            toolgate(["provide", "mcp", "--name=crm", "--url", &url, "--gateway", gateways]);
        command.env("TOOLGATE_TOKEN", secret("bridge"));
        command
    }

    /// With an admin's login for listing.
    pub async fn listed_at(&self, gateway: &Gateway, bridge: &mut Command) -> Process {
        let bridge = Process::start(bridge);
        let link = link_in(&bridge.logged("is listed only after a login").await);
        Browser::of("admin").log_in(&link, "lister").await;
        bridge.logged("is active").await;
        gateway.until_offered(&["crm__leak", "crm__open", "crm__whoami", "crm__write"]).await;
        bridge
    }
}

/// The first URL.
pub fn link_in(text: &str) -> String {
    text.split_whitespace()
        .find(|it| it.starts_with("http"))
        .unwrap_or_else(|| panic!("no link in {text:?}"))
        .into()
}

pub async fn link_for(client: &Client, tool: &str) -> String {
    link_in(&refusal(&call(client, tool, "{}").await, "AUTH_REQUIRED").message)
}

/// As much of a browser as a login needs.
#[derive(Default)]
pub struct Browser {
    /// Sent with a link, in place of signing in on the page.
    token: Option<String>,
    cookies: Vec<String>,
}

impl Browser {
    pub fn of(key: &str) -> Self {
        Self::holding(&secret(key))
    }

    pub fn holding(token: &str) -> Self {
        Self { token: Some(token.into()), cookies: Vec::new() }
    }

    async fn send(
        &mut self,
        request: impl FnOnce(reqwest::Client) -> reqwest::RequestBuilder,
    ) -> Response {
        let http = reqwest::Client::builder()
            .no_proxy()
            .redirect(redirect::Policy::none())
            .build()
            .unwrap();
        let response =
            request(http).header(header::COOKIE, self.cookies.join("; ")).send().await.unwrap();
        let cookies = response.headers().get_all(header::SET_COOKIE).iter();
        self.cookies
            .extend(cookies.map(|it| it.to_str().unwrap().split(';').next().unwrap().into()));
        response
    }

    async fn follow(&mut self, mut response: Response) -> Response {
        while let Some(next) = response.headers().get(header::LOCATION) {
            let url = response.url().join(next.to_str().unwrap()).unwrap();
            response = self.send(|it| it.get(url)).await;
        }
        response
    }

    pub async fn open(&mut self, url: &str) -> Response {
        let token = self.token.clone().filter(|_| url.contains("/connect/"));
        let response = self
            .send(|it| token.into_iter().fold(it.get(url), reqwest::RequestBuilder::bearer_auth))
            .await;
        self.follow(response).await
    }

    /// Submits the form of `oauth_server.mjs`.
    pub async fn allow(&mut self, form: Response, account: &str) -> Response {
        let (url, page) = (form.url().clone(), form.text().await.unwrap());
        let action = page
            .split('"')
            .find(|it| it.starts_with("/allow/"))
            .unwrap_or_else(|| panic!("{page}"));
        let posting = |it: reqwest::Client| {
            let request = it.post(url.join(action).unwrap()).body(format!("account={account}"));
            request.header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
        };
        let response = self.send(posting).await;
        self.follow(response).await
    }

    pub async fn log_in(&mut self, url: &str, account: &str) {
        let form = self.open(url).await;
        let last = self.allow(form, account).await;
        assert_eq!(last.status(), 200, "{}", last.text().await.unwrap());
    }
}

/// Runs `tests/peers/connections.mjs`, and returns the token with which it was signed in.
pub async fn in_chromium(mut facts: Value) -> String {
    facts["pictures"] = env!("CARGO_TARGET_TMPDIR").into();
    let mut browser = node_script(include_str!("../peers/connections.mjs"), facts);
    let ended = Process::start(browser.env("PATH", path_with(&["chromium"]))).ended().await;
    assert_eq!(ended.code, Some(0), "{}", ended.err);
    ended.out.trim().into()
}

/// A gateway with [`keys`], and a listed `crm`.
struct Company {
    gateway: Guarded,
    crm: Crm,
    bridge: Process,
    ada: Client,
    bob: Client,
}

impl Company {
    async fn start() -> Self {
        let (gateway, crm) = (Guarded::with(&keys()).await, Crm::start(json!({})).await);
        let bridge = crm.listed_at(&gateway, &mut crm.bridge(&gateway.address())).await;
        Self { ada: gateway.as_key("ada"), bob: gateway.as_key("bob"), gateway, crm, bridge }
    }

    async fn log_in(&self, who: &str, tool: &str) {
        Browser::of(who).log_in(&link_for(&self.gateway.as_key(who), tool).await, who).await;
    }
}

async fn whoami(client: &Client) -> ToolResult {
    call(client, "crm__whoami", "{}").await
}

/// The kind of the first finding, if the tool cannot be called.
async fn why_not(gateway: &Gateway, tool: &str, key: &str) -> Option<String> {
    let why = gateway.client.explain_tool(tool, Some(key)).await.unwrap();
    (!why.callable).then(|| why.findings[0].kind.clone())
}

fn run_as(gateway: &Gateway, key: &str, arguments: &[&str]) -> Command {
    let mut command = gateway.command(arguments);
    command.env("TOOLGATE_TOKEN", secret(key));
    command
}

async fn printed_for(gateway: &Gateway, key: &str, arguments: &[&str]) -> String {
    let ended = Process::start(&mut run_as(gateway, key, arguments)).ended().await;
    assert_eq!(ended.code, Some(0), "{}", ended.err);
    ended.out
}

async fn set(client: &Client, name: &str, value: &str) {
    client.set_secret(SetSecretRequest { name: name.into(), value: value.into() }).await.unwrap();
}

/// `unruly_server.py` as `s`, with each subject's secret `notes` in `NOTES_KEY`.
async fn notes_server(gateway: &Guarded, adjust: impl FnOnce(&mut Command)) -> Process {
    use crate::bridge::{listed, python, script};
    let arguments = [script("unruly_server.py"), "tools.json".into()];
    let server =
        json!({"command": python(), "args": arguments, "env": {"NOTES_KEY": "key ${user:notes}"}});
    write(&gateway.folder, "servers.json", json!({"mcpServers": {"s": server}}).to_string());
    write(&gateway.folder, "tools.json", json!([listed("t")]).to_string());
    let mut bridge = run_as(gateway, "bridge", &["provide", "mcp", "--servers=servers.json"]);
    adjust(bridge.current_dir(gateway.folder.path()));
    gateway.provider(&mut bridge).await
}
