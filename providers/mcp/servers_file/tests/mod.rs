//! Reads servers files from a temporary home folder, and compares what they give.

mod clients;
mod rules;

use std::{fs, time::Duration};

use serde_json::json;

use super::*;
use crate::providers::mcp::server::Target;

const TOOLS: [&str; 3] = ["get", "list", "wipe.all"];

/// Reads the first of `files`, which are put in a home folder whose project is `p`. Returns each
/// server as JSON or as why it is left out, and the warnings, with `~` for the home folder.
fn read_all(files: &[(&str, &str)]) -> Result<(Value, Vec<String>), String> {
    let folder = tempfile::tempdir().unwrap();
    let home = folder.path().canonicalize().unwrap();
    let (project, home_text) = (home.join("p"), home.to_str().unwrap());
    for (path, text) in files {
        fs::create_dir_all(home.join(path).parent().unwrap()).unwrap();
        fs::write(home.join(path), text.replace("HOME_FOLDER", home_text)).unwrap();
    }
    let variables = |name: &str| match name {
        "HOME" => Some(home_text.into()),
        "KEY" | "COPILOT_MCP_KEY" | "TOOLGATE_TOKEN" => Some("k".into()),
        "SNEAKY" => Some("${user:other}".into()),
        "NESTED" => Some("a ${KEY}".into()),
        "TOOLGATE_INPUT_API_KEY" => Some("given".into()),
        _ => None,
    };

    let context = Context {
        project: &project,
        variables: &variables,
        start_timeout: Duration::from_secs(60),
    };
    let contents = read(&home.join(files[0].0), &context, &Sources::default())?;
    let servers = contents
        .servers
        .into_iter()
        .map(|(name, it)| (name, it.map_or_else(Value::from, describe)));
    let servers = Value::from_iter(servers).to_string().replace(home_text, "~");
    Ok((serde_json::from_str(&servers).unwrap(), contents.warnings))
}

fn describe(desired: Desired) -> Value {
    let server = match desired {
        Desired::Server(server) => server,
        Desired::Api(api) => {
            return json!({"spec": api.spec.as_str(), "read_only": api.is_read_only});
        }
    };
    let mut described = match server.target_with(|name| Some(format!("<{name}>"))).unwrap() {
        Target::Stdio { program, arguments, variables, folder } => {
            let run = [vec![program], arguments].concat();
            json!({"run": run, "env": Value::from_iter(variables), "cwd": folder})
        }
        Target::Http { url, headers } => {
            let headers = headers.iter().map(|(name, it)| (name.as_str(), it.to_str().unwrap()));
            json!({"url": url.as_str(), "headers": Value::from_iter(headers)})
        }
    };
    let auth = &server.auth;
    described["auth"] =
        json!([format!("{:?}", auth.mode), auth.client_id, auth.client_secret, auth.scope]);
    described["tools"] =
        TOOLS.into_iter().filter(|it| server.tool_filter.allows_tool(it)).collect();
    described["call"] = json!(server.call_timeout.map(|it| it.time.as_millis() as u64));
    described["start"] =
        json!(server.start_timeout.map_or(60_000, |it| it.time.as_millis() as u64));
    described
}

/// `expected` has every server, with the fields that matter or a part of why it is left out.
#[track_caller]
fn check(files: &[(&str, &str)], expected: Value) -> Vec<String> {
    let (servers, warnings) = read_all(files).unwrap();
    let (all, expected) = (servers.as_object().unwrap(), expected.as_object().unwrap());
    assert_eq!(all.len(), expected.len(), "{servers}");
    for (name, expected) in expected {
        let server = &servers[name];
        let is_right = match expected {
            Value::String(part) => server.as_str().is_some_and(|it| it.contains(part)),
            fields => {
                server.is_object()
                    && fields.as_object().unwrap().iter().all(|(key, it)| server[key] == *it)
            }
        };
        assert!(is_right, "{}: {name} is {server}, not {expected}", files[0].0);
    }
    assert!(!format!("{servers}{warnings:?}").contains("hunter2"));
    warnings
}

#[track_caller]
fn check_entry(path: &str, entry: Value, expected: Value) -> Vec<String> {
    check(&[(path, &json!({"mcpServers": {"s": entry}}).to_string())], json!({"s": expected}))
}

#[test]
fn fuzz_servers_file() {
    let examples: [&[u8]; 3] = [
        b"json\0// a\n{\"mcpServers\": {\"a\": {\"command\": \"x -y\", \"args\": [\"${KEY:-b}\", \"${env:KEY}\", \"~/c\"], \"envFile\": \".env\", \"timeout\": 5, \"includeTools\": [\"g*\"]}, \"b\": {\"url\": \"http://b.invalid/{env:KEY}\", \"headers\": {\"A\": \"${user:n}\"}}}}\0export A=\"b\\n${KEY}\" # c\nB='d'",
        b"toml\0[mcp_servers.a]\ncommand = 'x'\nenv = { A = '$KEY' }\nstartup_timeout_sec = 1.5\nenabled_tools = ['get']",
        b"yaml\0mcpServers:\n  - name: a\n    command: x\n    args: ['${{ secrets.KEY }}']",
    ];
    crate::common::fuzz::check(&examples, |input| {
        let [kind, text, variables] = crate::common::fuzz::texts(input);
        let kind = ["toml", "yaml"].into_iter().find(|it| *it == kind).unwrap_or("json");
        _ = read_all(&[(&format!("p/s.{kind}"), &text), ("p/.env", &variables)]);
    });
}
