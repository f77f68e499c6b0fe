//! What one call costs.

use std::{sync::atomic::Ordering::Relaxed, time::Instant};

use anyhow::{Result, ensure};
use sha2::{Digest, Sha256};
use toolgate::client::{Client, Identity};

use crate::{
    callers::{
        LARGE, Load, Mcp, ROUNDS, SECOND, SMALL, compare, compare_costs, compare_in_turns_of, wrk,
    },
    providers::{EXPORTS, ProviderTask, attach, echo, upstream},
    servers::{BOTH_CORES, Server, until},
};

pub const SMALL_CALLS: Mcp = Mcp { unit: "x", bytes: SMALL, fields: "", headers: &[] };
pub const PLAIN: Load = Load::Mcp(SMALL_CALLS);
pub const LARGE_CALLS: Load = Load::Mcp(Mcp { bytes: LARGE, ..SMALL_CALLS });
pub const LARGE_ESCAPED_CALLS: Load =
    Load::Mcp(Mcp { unit: LINE_OF_CODE, bytes: LARGE, ..SMALL_CALLS });
pub const LINE_OF_CODE: &str =
    r#"    let greeting = format!(\"Hello, {name}!\"); // Says hello.\n"#;
const WORDS: &str = "the quick brown fox jumps over a lazy dog at noon ";
/// As a client of MCP 2026-07-28 sends them.
pub const USUAL_CALLS: Mcp = Mcp {
    unit: WORDS,
    bytes: SMALL,
    fields: r#""_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientInfo":{"name":"bench","version":"1.0.0"},"io.modelcontextprotocol/clientCapabilities":{}},"#,
    headers: &["mcp-protocol-version: 2026-07-28", "mcp-method: tools/call", "mcp-name: echo"],
};
pub const KEY: &str = "the benchmark's key";

/// Attaches echo to `provider_node`, and waits until `entry_node` lists it.
pub async fn serve_echo(
    entry_node: &Server,
    provider_node: &Server,
    key: Option<&str>,
) -> Result<ProviderTask> {
    let provider = attach(provider_node, "echo", vec![echo("echo", "Echoes.")], key)?;
    let mut identity = Identity::default();
    identity.token = key.map(Into::into);
    until_listed(&Client::connect([entry_node.url()?], &identity).await?, "echo").await?;
    Ok(provider)
}

pub async fn until_listed(client: &Client, tool: &str) -> Result<()> {
    let is_listed = async || {
        client.list_tools().await.is_ok_and(|it| it.tools.iter().any(|it| it.name == tool))
    };
    until(tool, is_listed).await
}

/// A gateway with echo attached.
pub async fn gateway_with_echo(
    settings: &str,
    variables: &[(&str, &str)],
    key: Option<&str>,
) -> Result<(Server, ProviderTask)> {
    let gateway = Server::toolgate(settings, variables).await?;
    let echo = serve_echo(&gateway, &gateway, key).await?;
    Ok((gateway, echo))
}

pub async fn idle() -> Result<()> {
    let mut starts = Vec::new();
    for _ in 0..ROUNDS {
        let began = Instant::now();
        let gateway = Server::toolgate("", &[]).await?;
        starts.push((began.elapsed(), gateway.megabytes("VmRSS")?, gateway.megabytes("RssAnon")?));
    }
    starts.sort_by_key(|it| it.0);
    let (took, resident, own) = starts[ROUNDS / 2];
    println!("Idle: ready in {took:.0?}, with {resident:.1} MB, of which {own:.1} are no file's");
    Ok(())
}

/// The provider is `examples/echo`, in a process of its own as a user's would be.
async fn start_beside_nginx() -> Result<[Server; 3]> {
    let gateway = Server::toolgate("", &[]).await?;
    let echo = Server::example_echo(&gateway)?;
    until_listed(&gateway.client().await?, "echo").await?;
    Ok([gateway, Server::nginx(&upstream().await?).await?, echo])
}

async fn compare_with_nginx(name: &str, load: Load<'_>) -> Result<()> {
    let [gateway, nginx, _echo] = start_beside_nginx().await?;
    let theirs = if let Load::Grpc { .. } = load { Load::Mcp(USUAL_CALLS) } else { load };
    compare_costs(&format!("{name}, to nginx"), [(&[&gateway], load), (&[&nginx], theirs)]).await
}

pub async fn small() -> Result<()> {
    compare_with_nginx("MCP 2026-07-28, 100 B", Load::Mcp(USUAL_CALLS)).await?;
    {
        let ([gateway, nginx, _echo], load) = (start_beside_nginx().await?, Load::Mcp(USUAL_CALLS));
        compare_in_turns_of(
            SECOND,
            "The same in turns of 1 s",
            [(&[&gateway], load), (&[&nginx], load)],
        )
        .await?;
    }
    let older = Mcp { unit: WORDS, ..SMALL_CALLS };
    compare_with_nginx("MCP 2025-11-25, 100 B", Load::Mcp(older)).await?;
    // An id holds all of its session, so this one is good at any gateway.
    let session = format!("mcp-session-id: 1.2025-11-25.{0}.{0}", "0".repeat(32));
    compare_with_nginx("The same in a session", Load::Mcp(Mcp { headers: &[&session], ..older }))
        .await
}

pub async fn grpc() -> Result<()> {
    let load = |is_shared| Load::Grpc { bytes: SMALL, is_shared };
    compare_with_nginx("gRPC, 100 B", load(false)).await?;
    compare_with_nginx("gRPC, 100 B, all on one connection", load(true)).await
}

pub async fn large() -> Result<()> {
    compare_with_nginx("MCP, 64 KiB of words", Load::Mcp(Mcp { bytes: LARGE, ..USUAL_CALLS }))
        .await?;
    let code = Mcp { unit: LINE_OF_CODE, bytes: LARGE, ..USUAL_CALLS };
    compare_with_nginx("MCP, 64 KiB with escapes", Load::Mcp(code)).await
}

pub async fn latency() -> Result<()> {
    let ((gateway, _echo), nginx) =
        (gateway_with_echo("", &[], None).await?, Server::nginx(&upstream().await?).await?);
    let latency = async |side: usize| Ok(wrk([&gateway, &nginx][side], 1, SMALL_CALLS).await?.1);
    compare("Median latency on one connection, to nginx", ROUNDS, latency).await
}

fn key_settings() -> String {
    let digest = hex::encode(Sha256::digest(KEY));
    format!("[[keys]]\nname = 'bench'\nrole = 'admin'\nsha256 = '{digest}'\n")
}

fn rule(name: &str, tools: &str) -> String {
    let when = r#"args.text.startsWith("prod_")"#;
    format!("[[rules]]\nname = '{name}'\ntools = ['{tools}']\nwhen = '{when}'\naction = 'deny'\n")
}

fn rules_of_other_tools(count: usize) -> String {
    (0..count).map(|it| rule(&it.to_string(), &format!("db{it}__*"))).collect()
}

/// Compares a gateway with these settings, which traces 1% of its calls if `is_traced`, to a plain one.
async fn compare_setup(name: &str, settings: &str, is_traced: bool) -> Result<()> {
    let sampling = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*format!("http://{}", upstream().await?)),
        ("OTEL_TRACES_SAMPLER", "parentbased_traceidratio"),
        ("OTEL_TRACES_SAMPLER_ARG", "0.01"),
    ];
    let (key, exports) = (settings.contains("[[keys]]").then_some(KEY), EXPORTS.load(Relaxed));
    let (gateway, _echo) =
        gateway_with_echo(settings, if is_traced { &sampling } else { &[] }, key).await?;
    let bearer = key.map(|it| format!("authorization: Bearer {it}"));
    let load = Load::Mcp(Mcp { headers: &Vec::from_iter(bearer.as_deref()), ..SMALL_CALLS });
    compare_with_plain(name, &[&gateway], load).await?;
    ensure!(is_traced == (EXPORTS.load(Relaxed) > exports), "spans were not exported as asked");
    Ok(())
}

pub async fn keys() -> Result<()> {
    compare_setup("With a key, to without", &key_settings(), false).await
}

pub async fn guarded() -> Result<()> {
    compare_setup("With the audit log, to none", "audit_log = 'audit.jsonl'", false).await?;
    let (key, rules) = (key_settings(), rules_of_other_tools(9) + &rule("own", "echo"));
    let settings = format!(
        "audit_log = 'audit.jsonl'\n{key}rate = {{ calls = 1000000, per = '1s' }}\n{rules}"
    );
    compare_setup(
        "With a key, a rate, ten rules, the audit log and 1% traced, to none",
        &settings,
        true,
    )
    .await
}

/// The load has one of the two cores too, so nginx shows what that alone costs.
pub async fn cores() -> Result<()> {
    let threaded = Server::toolgate_on(BOTH_CORES, "", &[]).await?;
    let _echo = serve_echo(&threaded, &threaded, None).await?;
    compare_with_plain("On two cores, to one", &[&threaded], PLAIN).await?;

    let upstream = upstream().await?;
    let first = Server::nginx_worker(BOTH_CORES, &upstream, "ADDRESS").await?;
    let second = Server::nginx_worker(BOTH_CORES, &upstream, &first.address).await?;
    let single = Server::nginx(&upstream).await?;
    let sides = [(&[&first, &second][..], PLAIN), (&[&single], PLAIN)];
    compare_costs("nginx with two workers on two cores, to one", sides).await
}

pub async fn rules() -> Result<()> {
    let others = rules_of_other_tools(10);
    for (name, settings, load) in [
        ("With ten rules of other tools", &others, PLAIN),
        ("With one rule that is evaluated", &rule("own", "echo"), PLAIN),
        ("The same at 64 KiB", &rule("own", "echo"), LARGE_CALLS),
    ] {
        let (ruled, _echo) = gateway_with_echo(settings, &[], None).await?;
        let (plain, _echo) = gateway_with_echo("", &[], None).await?;
        compare_costs(&format!("{name}, to none"), [(&[&ruled], load), (&[&plain], load)]).await?;
    }
    Ok(())
}

pub async fn traces() -> Result<()> {
    compare_setup("With 1% traced, to none", "", true).await
}

pub async fn hop() -> Result<()> {
    let etcd = Server::etcd().await?;
    let cluster = [("TOOLGATE_ETCD", &*etcd.address), ("TOOLGATE_CLUSTER_SECRET", KEY)];
    let (near, far) =
        (Server::toolgate("", &cluster).await?, Server::toolgate("", &cluster).await?);
    let _echo = serve_echo(&near, &far, None).await?;
    compare_with_plain("Across two nodes, to one", &[&near, &far], PLAIN).await
}

pub async fn compare_with_plain(name: &str, servers: &[&Server], load: Load<'_>) -> Result<()> {
    let (plain, _echo) = gateway_with_echo("", &[], None).await?;
    compare_costs(name, [(servers, load), (&[&plain], PLAIN)]).await
}
