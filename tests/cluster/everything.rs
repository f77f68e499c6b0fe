//! The official clients against `server-everything`, alone, behind two nodes, and behind `dev --stdio`.

use std::fs;

use regex::Regex;

use super::*;
use crate::bridge::{everything, npm};

/// What a client printed, without the prefixes, the times of day and the gateway's own tools.
async fn seen_by(mut client: Command, prefix: &str, server: &[&str]) -> Value {
    let ended = Process::start(client.arg(prefix).args(server)).ended().await;
    assert_eq!(ended.code, Some(0), "{}", ended.err);
    let varying =
        Regex::new(r#"s__|toolgate://s/|# Server: s\\n\\n|\d+:\d\d:\d\d|UmVzb3VyY2Ug[^"]*"#);
    let mut seen: Value =
        serde_json::from_str(&varying.unwrap().replace_all(&ended.out, "")).unwrap();
    seen["instructions"] = seen["instructions"].as_str().unwrap().trim().into();
    let tools = seen["tools"].as_array_mut().unwrap();
    tools.retain(|it| !PINNED.contains(&it["name"].as_str().unwrap()));
    for tool in tools.iter_mut().filter_map(Value::as_object_mut) {
        // The bridge runs a tool's task, so behind the gateway no tool needs one.
        tool.remove("execution");
        tool.retain(|_, it| it.as_object().is_none_or(|it| !it.keys().eq(["toolgate/digest"])));
    }
    for result in seen.as_object_mut().unwrap().values_mut().filter_map(Value::as_object_mut) {
        result.entry("isError").or_insert(false.into());
    }
    for list in ["tools", "prompts", "resources", "templates", "read"] {
        seen[list].sort_all_objects();
        seen[list].as_array_mut().unwrap().sort_by_key(|it| format!("{} {it}", it["name"]));
    }
    seen
}

fn differences(path: &str, alone: &Value, behind: &Value) -> Vec<String> {
    let within = |key: &dyn std::fmt::Display, a, b| differences(&format!("{path}/{key}"), a, b);
    match (alone, behind) {
        (Value::Object(a), Value::Object(b)) => {
            let keys = a.keys().chain(b.keys().filter(|it| !a.contains_key(*it)));
            keys.flat_map(|key| within(key, &alone[key], &behind[key])).collect()
        }
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            (0..a.len()).flat_map(|at| within(&at, &a[at], &b[at])).collect()
        }
        _ => Vec::from_iter((alone != behind).then(|| format!("{path}: {alone} became {behind}"))),
    }
}

async fn compare(client: impl Fn() -> Command) -> Vec<String> {
    let (cluster, (_server, url)) =
        tokio::join!(Cluster::of(2), everything("streamableHttp", "listening"));
    let _bridge = cluster.nodes[0]
        .provider(
            cluster.nodes[0]
                .command(&["provide", "mcp", "--name=s"])
                .arg("--")
                .args([npm("everything")]),
        )
        .await;
    cluster.until_replicas("s__trigger-url-elicitation", 1).await;
    let alone = seen_by(client(), "", &[&format!("{url}/mcp")]).await;
    let behind = seen_by(client(), "s__", &[&format!("{}/mcp", cluster.nodes[1].url)]).await;
    let servers = json!({"mcpServers": {"s": {"command": npm("everything")}}});
    let files = folder(&[("servers.json", &servers.to_string())]);
    let (dir, program) = (files.path().to_str().unwrap(), env!("CARGO_BIN_EXE_toolgate"));
    let [servers, data] = [format!("--servers={dir}/servers.json"), format!("--data-dir={dir}")];
    let dev = ["env", "TOOLGATE_ALLOW=s__*", program, "dev", "--stdio", dir, &servers, &data];
    let over_stdio = seen_by(client(), "s__", &dev).await;
    let counts = ["tools", "prompts", "resources"].map(|it| alone[it].as_array().unwrap().len());
    assert_eq!(counts, [17, 4, 7]);
    [differences("", &alone, &behind), differences("stdio", &alone, &over_stdio)].concat()
}

fn python(mode: &str) -> Command {
    let mut command = Command::new(peer("venv/bin/python"));
    command.arg(project().join("tests/peers/use_everything.py")).arg(mode).env("no_proxy", "*");
    command
}

#[tokio::test]
async fn nothing_is_lost_in_passing_to_the_python_client() {
    assert_eq!(compare(|| python("legacy")).await, [""; 0]);
    // Alone the server speaks 2025, and the gateway 2026, whose results have fields of their own.
    let mut found = compare(|| python("auto")).await;
    found.retain(|it| {
        ![
            "/ttlMs: ",
            "/cacheScope: ",
            "/_meta: null became {\"io.modelcontextprotocol/serverInfo\"",
        ]
        .iter()
        .any(|field| it.contains(field))
    });
    assert_eq!(found, [""; 0]);
}

#[tokio::test]
async fn nothing_is_lost_in_passing_to_the_typescript_client() {
    let peers = project().join("tests/peers");
    let client = || {
        let mut command = Command::new("node");
        command.args([
            "--input-type=module",
            "-",
            &fs::read_to_string(peers.join("use_everything.json")).unwrap(),
        ]);
        command
            .stdin(fs::File::open(peers.join("use_everything.mjs")).unwrap())
            .current_dir(peer(""));
        command
    };
    assert_eq!(compare(client).await, [""; 0]);
}
