//! Many subjects on one HTTP server, each with its own secret and its own session.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use axum::{
    Router,
    body::{Body, Bytes},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use futures_util::{future::try_join_all, stream};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::net::TcpListener;
use toolgate::{
    client::{Call, Client, Identity},
    proto::v1::SetSecretRequest,
};

use crate::{cost::until_listed, servers::Server};

const SUBJECTS: usize = 200;
const TOOL: &str = "crm__whoami";

/// A server with sessions, whose one tool answers with the key that it was sent.
async fn answer(headers: HeaderMap, body: Bytes) -> Response {
    let request: Value = serde_json::from_slice(&body).unwrap_or_default();
    let key = headers.get("x-key").and_then(|it| it.to_str().ok()).unwrap_or_default();
    let result = match request["method"].as_str().unwrap_or_default() {
        _ if request["id"].is_null() => return StatusCode::ACCEPTED.into_response(),
        "initialize" => json!({
            "protocolVersion": "2025-11-25",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "crm", "version": "1"},
        }),
        "tools/list" => json!({"tools": [{"name": "whoami", "inputSchema": {"type": "object"}}]}),
        // A part of it, since the whole would be masked.
        "tools/call" => json!({"content": [{"type": "text", "text": key.rsplit('-').next()}]}),
        "ping" => json!({}),
        _ => return StatusCode::BAD_REQUEST.into_response(),
    };
    let headers = [("content-type", "application/json"), ("mcp-session-id", key)];
    (headers, json!({"jsonrpc": "2.0", "id": request["id"], "result": result}).to_string())
        .into_response()
}

async fn events() -> impl IntoResponse {
    let silence = Body::from_stream(stream::pending::<Result<Bytes>>());
    ([(header::CONTENT_TYPE, "text/event-stream")], silence)
}

fn key(name: &str, more: &str) -> String {
    let digest = hex::encode(Sha256::digest(name));
    format!("[[keys]]\nname = '{name}'\nsha256 = '{digest}'\n{more}\n")
}

async fn subject(gateway: &Server, at: usize) -> Result<Client> {
    let mut identity = Identity::default();
    identity.token = Some(format!("s{at}"));
    let client = Client::connect([gateway.url()?], &identity).await?;
    let secret = SetSecretRequest { name: "crm".into(), value: format!("secret-{at}") };
    client.set_secret(secret).await?;
    Ok(client)
}

async fn time_call((at, client): (usize, &Client)) -> Result<Duration> {
    let began = Instant::now();
    let result = client.call(Call::new(TOOL, "{}")).await?;
    ensure!(result.text() == at.to_string(), "subject {at} got {result:?}");
    Ok(began.elapsed())
}

async fn time_calls(name: &str, clients: &[Client], is_at_once: bool) -> Result<()> {
    let (calls, mut times) = (clients.iter().enumerate().map(time_call), Vec::new());
    if is_at_once {
        times = try_join_all(calls).await?;
    } else {
        for call in calls {
            times.push(call.await?);
        }
    }
    times.sort();
    let longest = times.last().context("no calls")?;
    println!("{name}: median {:.2?}, longest {longest:.2?}", times[times.len() / 2]);
    Ok(())
}

pub async fn run() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/mcp", listener.local_addr()?);
    let routes = Router::new().route("/mcp", get(events).post(answer));
    tokio::spawn(axum::serve(listener, routes).into_future());
    let servers = json!({"mcpServers": {"crm": {"url": url, "headers": {"X-Key": "${user:crm}"}}}});
    let keys = key("bridge", "role = 'provider'\nsecrets = ['crm']")
        + &String::from_iter((0..SUBJECTS).map(|at| key(&format!("s{at}"), "role = 'caller'")));

    for (how, is_at_once) in [("one after another", false), ("all at once", true)] {
        let gateway = Server::toolgate(&keys, &[]).await?;
        let variables = [("TOOLGATE_TOKEN", "bridge"), ("TOOLGATE_LIST_CRM", "lister")];
        let bridge = Server::bridge(&gateway, &servers.to_string(), &variables)?;
        let clients = try_join_all((0..SUBJECTS).map(|at| subject(&gateway, at))).await?;
        until_listed(&clients[0], TOOL).await?;
        let memory = || anyhow::Ok([gateway.megabytes("RssAnon")?, bridge.megabytes("RssAnon")?]);
        let before = memory()?;
        time_calls(&format!("First calls of {SUBJECTS}, {how}"), &clients, is_at_once).await?;
        time_calls("Their second calls", &clients, is_at_once).await?;
        let after = memory()?;
        for (at, name) in ["gateway", "bridge"].into_iter().enumerate() {
            println!("The {name}'s own memory: {:.1} MB, from {:.1} MB", after[at], before[at]);
        }
    }
    Ok(())
}
