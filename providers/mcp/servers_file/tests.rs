//! Each client's files, as its own docs describe them.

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
fn references_are_expanded_once_and_stay_one_argument() {
    let env =
        json!({"N": 1, "GONE": null, "E": "${env:KEY}${UNSET:-${KEY}}${workspaceFolder}$KEY${"});
    let entry = json!({"command": "run ${NESTED} 'b c' ~/d", "cwd": "sub", "env": env});
    let env = json!({"N": "1", "GONE": null, "E": "kk~/x$KEY${"});
    let run = ["run", "a ${KEY}", "b c", "~/d"];
    check_entry("x/servers.json", entry, json!({"run": run, "env": env, "cwd": "~/x/sub"}));
}

#[test]
fn what_a_shell_or_the_server_fills_in_is_left_to_it() {
    let run = ["bash", "-lc", "for f in *; do echo ${f%.x} ${f} ${1}; done"];
    check_entry("mcp.json", json!({"command": run}), json!({"run": run}));
    let run = ["mcp-remote", "Authorization:${KEY}"];
    let entry = json!({"command": run[0], "args": [run[1]], "env": {"KEY": "own"}});
    check_entry("claude_desktop_config.json", entry, json!({"run": run}));
}

#[test]
fn servers_start_in_their_project() {
    for (path, folder) in [
        ("q/.vscode/mcp.json", json!("~/q")),
        ("q/.cursor/mcp.json", json!("~/q")),
        ("q/.gemini/settings.json", json!("~/q")),
        ("q/.kiro/settings/mcp.json", json!("~/q")),
        ("q/.mcp.json", json!("~/q")),
        (".cursor/mcp.json", json!("~/p")),
        (".codeium/windsurf/mcp_config.json", json!("~/p")),
        (".config/Claude/claude_desktop_config.json", json!("~/p")),
        ("q/servers.json", Value::Null),
    ] {
        check_entry(path, json!({"command": "a"}), json!({"cwd": folder}));
    }
}

#[test]
fn a_timeout_has_its_clients_unit() {
    for (path, timeout, call, start, warnings) in [
        ("cline_mcp_settings.json", json!(1800), json!(1_800_000), 1_800_000, 0),
        ("q/.gemini/settings.json", json!(600), json!(600), 60_000, 0),
        (".copilot/mcp-config.json", json!(90_000), json!(90_000), 90_000, 0),
        ("q/.mcp.json", json!(2000), json!(2000), 60_000, 0),
        ("q/.mcp.json", json!(30), Value::Null, 60_000, 1),
        ("mcp.json", json!(30), json!(30_000), 60_000, 0),
        ("mcp.json", json!("30000"), json!(30_000), 60_000, 0),
        ("mcp.json", json!(2000), json!(2000), 60_000, 1),
        ("mcp.json", json!("2s"), json!(2000), 60_000, 0),
        ("mcp.json", json!(-1), Value::Null, 60_000, 1),
    ] {
        let entry = json!({"command": "a", "timeout": timeout});
        assert_eq!(check_entry(path, entry, json!({"call": call, "start": start})).len(), warnings);
    }
    let entry = json!({"command": "a", "timeout": 1, "callTimeout": "2m", "startTimeout": "3s"});
    check_entry("mcp.json", entry, json!({"call": 120_000, "start": 3000}));
    let entry = json!({"command": "a", "timeout": 1800, "autoApprove": []});
    check_entry("mcp.json", entry, json!({"call": 1_800_000}));
}

#[test]
fn claude_code() {
    let servers = r#"{"mcpServers": {"s": {"command": "${CLAUDE_PROJECT_DIR}/a", "args": ["$KEY"]},
        "all": {"command": "a"}, "no": {"command": "a"}, "off": {"command": "a"},
        "far": {"type": "sse", "url": "https://a.test/sse"}}}"#;
    let settings = r#"{"permissions": {"deny": ["Bash(rm *)", "mcp__s__wipe_all", "mcp__all"]},
        "disabledMcpjsonServers": ["no"], "deniedMcpServers": [{"serverUrl": "https://*.test"}]}"#;
    let state = r#"{"mcpServers": {"s": {"command": "user"}, "off": {"command": "a"}}, "projects": {
        "HOME_FOLDER/p": {"mcpServers": {"s": {"command": "local"}}, "disabledMcpServers": ["off"]},
        "/other": {"mcpServers": {"other": {"command": "a"}}}}}"#;
    check(
        &[
            ("p/.mcp.json", servers),
            ("p/.claude/settings.local.json", settings),
            (".claude.json", state),
        ],
        json!({
            "s": {"run": ["~/p/a", "$KEY"], "tools": ["get", "list"], "env": {"CLAUDE_PROJECT_DIR": "~/p"}},
            "all": {"tools": []},
            "no": "\"disabledMcpjsonServers\" in ~/p/.claude/settings.local.json lists it",
            "off": "disabledMcpServers",
            "far": "deniedMcpServers",
        }),
    );
    let expected = json!({"s": {"run": ["local"], "cwd": "~/p"}, "off": "disabledMcpServers"});
    assert!(check(&[(".claude.json", state)], expected)[0].contains("1 other project"));
}

#[test]
fn claude_code_plugins() {
    let servers = ("x/.mcp.json", r#"{"s": {"command": "${CLAUDE_PLUGIN_ROOT}/a"}}"#);
    let manifest =
        ("x/.claude-plugin/plugin.json", r#"{"name": "x", "mcpServers": "./.mcp.json"}"#);
    let settings =
        (".claude/settings.json", r#"{"permissions": {"deny": ["mcp__plugin_x_s__get"]}}"#);
    let env = json!({"CLAUDE_PLUGIN_ROOT": "~/x", "CLAUDE_PROJECT_DIR": "~/p"});
    for files in [[servers, manifest, settings], [manifest, servers, settings]] {
        check(
            &files,
            json!({"s": {"run": ["~/x/a"], "cwd": "~/p", "env": env, "tools": TOOLS[1..]}}),
        );
    }
}

#[test]
fn vs_code() {
    let list = r#"{"inputs": [{"id": "port", "default": "80"}, {"id": "api-key", "default": "x"}],
        "servers": {"s": {"command": "a", "args": ["${input:port}", "${input:api-key}", "${workspaceFolder}"]},
        "boxed": {"command": "a", "sandboxEnabled": true}}}"#;
    let workspace =
        format!(r#"{{"folders": [{{"path": "../q"}}], "settings": {{"mcp": {list}}}}}"#);
    for (path, text, folder) in [
        ("q/.vscode/mcp.json", list.into(), "~/q"),
        ("q/.vscode/settings.json", format!(r#"{{"mcp": {list}}}"#), "~/q"),
        (
            "q/.devcontainer/devcontainer.json",
            format!(r#"{{"customizations": {{"vscode": {{"mcp": {list}}}}}}}"#),
            "~/q",
        ),
        ("w/my.code-workspace", workspace, "~/w/../q"),
    ] {
        let s = json!({"run": ["a", "80", "given", folder], "cwd": folder});
        check(&[(path, &text)], json!({"s": s, "boxed": "\"sandboxEnabled\" is a restriction"}));
    }
}

#[test]
fn codex() {
    let text = r#"
        model = "m"
        [mcp_servers.s]
        command = "a"
        args = ["${KEY}"]
        cwd = "sub"
        env = { A = "pa$word" }
        env_vars = ["KEY"]
        enabled_tools = ["get", "wipe.all"]
        disabled_tools = ["wipe.all"]
        startup_timeout_sec = 2.5
        tool_timeout_sec = 1200
        [mcp_servers.web]
        url = "https://a.test/mcp"
        bearer_token_env_var = "KEY"
        http_headers = { A = "b" }
        env_http_headers = { C = "KEY", D = "UNSET" }
        startup_timeout_ms = 500
        tools.get.approval_mode = "approve"
        [mcp_servers.off]
        command = "a"
        enabled = false
        [mcp_servers.keyless]
        url = "https://a.test/mcp"
        bearer_token_env_var = "hunter2"
    "#;
    let expected = json!({
        "s": {"run": ["a", "${KEY}"], "cwd": "~/p/sub", "env": {"A": "pa$word", "KEY": "k"},
            "tools": ["get"], "start": 2500, "call": 1_200_000},
        "web": {"headers": {"a": "b", "c": "k", "authorization": "Bearer k"}, "start": 500, "tools": TOOLS},
        "keyless": "is not set",
    });
    check(&[(".codex/config.toml", text)], expected);
    check(&[(".codex/config.toml", "model = 'm'")], json!({}));
}

#[test]
fn gemini_cli() {
    let text = r#"{"mcp": {"allowed": ["s", "web", "no", "off"], "excluded": ["no"]},
        "tools": {"exclude": ["mcp_web_list", "wipe.all"]}, "mcpServers": {
        "s": {"command": "a", "env": {"A": "$KEY", "B": "pa$word"}, "includeTools": ["get(x)"], "trust": true},
        "web": {"httpUrl": "https://a.test/mcp", "headers": {"A": "Bearer $KEY"}},
        "no": {"command": "a"}, "off": {"command": "a"}, "other": {"command": "a"}}}"#;
    let states = (".gemini/mcp-server-enablement.json", r#"{"off": {"enabled": false}}"#);
    let expected = json!({
        "s": {"env": {"A": "k", "B": "pa$word"}, "tools": ["get"]},
        "web": {"headers": {"a": "Bearer k"}, "tools": ["get"]},
        "no": "\"mcp.excluded\" lists it",
        "off": "enablement",
        "other": "\"mcp.allowed\" does not list it",
    });
    assert!(check(&[("q/.gemini/settings.json", text), states], expected).is_empty());
}

#[test]
fn opencode() {
    let text = r#"{"tools": {"s*": false, "s_?et": true, "quiet": false}, "permission": {"web_wipe*": "deny"},
        "mcp": {"s": {"type": "local", "command": ["a b", "${KEY}"], "environment": {"A": "{env:KEY}"}, "timeout": 900},
        "quiet": {"type": "local", "command": ["a"]}, "off": {"enabled": false},
        "web": {"type": "remote", "url": "https://a.test", "oauth": false, "headers": {"A": "{file:key}"}}}}"#;
    let expected = json!({
        "s": {"run": ["a b", "${KEY}"], "env": {"A": "k"}, "tools": ["get"], "call": 900, "start": 900, "cwd": "~/q"},
        "quiet": {"tools": []},
        "web": {"headers": {"a": "filed"}, "tools": ["get", "list"]},
    });
    assert!(check(&[("q/opencode.jsonc", text), ("q/key", "filed\n")], expected).is_empty());
}

#[test]
fn zed() {
    let text = r#"{"context_server_timeout": 90, "context_servers": {
        "s": {"source": "custom", "command": "a", "args": ["${KEY}"], "timeout": 1200},
        "old": {"command": {"path": "a", "args": ["b"], "env": {"C": "d"}}, "settings": {}},
        "extension": {"settings": {}}},
        "agent": {"profiles": {"write": {"context_servers": {"s": {"tools": {"list": false}}}}},
        "tool_permissions": {"tools": {"mcp:s:wipe.all": {"default": "deny"}}}}}"#;
    let expected = json!({
        "s": {"run": ["a", "${KEY}"], "call": 1_200_000, "tools": ["get"]},
        "old": {"run": ["a", "b"], "env": {"C": "d"}, "call": 90_000, "tools": TOOLS},
        "extension": "a Zed extension",
    });
    check(&[("q/.zed/settings.json", text)], expected);
}

#[test]
fn copilot_cline_and_windsurf() {
    let env = json!({"A": "$KEY", "B": "COPILOT_MCP_KEY"});
    let entry =
        json!({"type": "local", "command": "a", "args": ["$KEY"], "env": env, "tools": ["get"]});
    let expected = json!({"run": ["a", "$KEY"], "env": {"A": "k", "B": "k"}, "tools": ["get"]});
    check_entry("mcp.json", entry, expected);
    check_entry("mcp.json", json!({"command": "a", "tools": ["*"]}), json!({"tools": TOOLS}));
    check_entry("mcp.json", json!({"command": "a", "tools": []}), json!({"tools": []}));
    let transport = json!({"type": "streamableHttp", "url": "https://a.test", "requestInit": {"headers": {"A": "b"}}});
    check_entry(
        "cline_mcp_settings.json",
        json!({"transport": transport}),
        json!({"headers": {"a": "b"}}),
    );
    let text = r#"{"mcpServers": {"s": {"serverUrl": "https://a.test", "headers": {"A": "${file:~/key}"},
        "disabledTools": ["get", "list"]}}}"#;
    let expected = json!({"s": {"headers": {"a": "filed"}, "tools": ["wipe.all"]}});
    check(&[(".codeium/windsurf/mcp_config.json", text), ("key", "filed")], expected);
}

#[test]
fn an_unknown_key_gets_one_warning() {
    let entry =
        json!({"command": "a", "colour": 1, "author": "me", "_note": "", "autoApprove": []});
    let text = json!({"mcpServers": {"a": entry, "b": entry}}).to_string();
    assert_eq!(
        check(&[("mcp.json", &text)], json!({"a": {}, "b": {}})),
        [
            r#"the key "author" of "a", "b" is ignored"#,
            r#"the key "colour" of "a", "b" is ignored"#
        ]
    );
}

#[test]
fn each_mistake_is_named_and_no_value_is() {
    for (entry, why) in [
        (json!({"command": "a", "args": ["${UNSET}"]}), r#""UNSET" is not set"#),
        (json!({"command": "a", "args": ["${env:TOOLGATE_TOKEN}"]}), "Toolgate's own"),
        (json!({"command": "a", "env_vars": ["TOOLGATE_TOKEN"]}), "Toolgate's own"),
        (json!({"command": "a", "env": {"K": "${input:my-key}"}}), "set TOOLGATE_INPUT_MY_KEY"),
        (json!({"command": "a", "env": {"K": "${command:hunter2}"}}), "only its client"),
        (json!({"command": "a", "env": "K=hunter2"}), r#""env" has the wrong type"#),
        (json!({"command": "a", "envFile": "none"}), "cannot read ~/none"),
        (json!({"command": "a", "disabled": "yes"}), r#""disabled" has the wrong type"#),
        (json!({"command": "a", "excludeTools": "hunter2"}), "not a list of names"),
        (json!({"command": "a", "allowNetwork": false}), "a restriction"),
        (json!({"command": "a", "sandbox": true}), "a restriction"),
        (json!({"command": "a", "readOnly": true}), "a restriction"),
        (json!({"command": "a", "callTimeout": 5}), "such as 90s"),
        (json!({"type": "ws", "url": "ws://a"}), "WebSocket"),
        (json!({"serverUrl": "a/hunter2"}), "not a whole http"),
        (json!({"url": "http://a", "headers": {"k": "hunter2\nb: c"}}), "control character"),
        (json!({"url": "http://a", "oauth": {"tokenUrl": "hunter2"}}), "authenticate"),
        (json!({"url": "http://a", "auth": "hunter2"}), "is not oauth"),
        (json!({"url": "http://a", "auth": "client_credentials"}), "need a client id"),
        (json!({"url": "http://a", "auth": "oauth", "shared": true}), "cannot be shared"),
        (json!({"command": "a", "auth": "oauth"}), "has a URL"),
        (json!({"command": "a", "env": {"K": "${user:k}"}, "shared": true}), "cannot be shared"),
        (json!({"command": "a", "args": ["${user:k}"]}), "only in a header or in env"),
        (json!({"command": "a", "env": {"K": "${A:-${user:k}}"}}), "not inside another"),
        (json!({"command": "a", "env": {"K": "${user:hunter2 !}"}}), "1 to 64 letters"),
        (json!({"url": "http://a", "headersHelper": "hunter2"}), "authenticate"),
        (json!({"url": "http://a", "authProviderType": "google_credentials"}), "authenticate"),
        (json!({}), "neither"),
        (json!("hunter2"), "not an object"),
    ] {
        check_entry("mcp.json", entry, why.into());
    }
    for (path, text, why) in [
        ("a.toml", "\n[mcp_servers.s]\nenv = hunter2", "line 3"),
        ("settings.json", r#"{"formatter": {"command": "hunter2"}}"#, "no \"mcpServers\""),
        ("mcp.json", r#"{"mcpServers": []}"#, "not an object"),
    ] {
        let error = read_all(&[(path, text)]).unwrap_err();
        assert!(error.contains(why) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_restriction_is_applied_however_it_is_spelt() {
    let without_list = json!({"tools": ["get", "wipe.all"]});
    for (key, value, expected) in [
        ("disallowedTools", json!(["mcp__s__list"]), &without_list),
        ("excludeTools", json!(["s__list"]), &without_list),
        ("excludeTools", json!(["list(all)"]), &without_list),
        ("tools", json!({"list": {"disabled": true}}), &without_list),
        ("toolConfig", json!({"list": {"enabled": false}}), &json!("a restriction")),
        ("hiddenTools", json!("list"), &json!("a restriction")),
        ("options", json!({"disabledTools": ["list"]}), &json!("a restriction")),
    ] {
        check_entry("mcp.json", json!({"command": "a", key: value}), expected.clone());
    }
    let off = r#"{"servers": {"a": {"command": "a", "disable": true}, "b": {"command": "a", "active": false}}}"#;
    check(&[("mcp.json", off)], json!({}));
    let list = r#"{"s": {"type": "local", "command": "a"}}"#;
    let denial = r#"{"permissions": {"deny": ["mcp__s__list(*)"]}}"#;
    let zed =
        r#"{"tool_permissions": {"tools": {"mcp:s:list": {"always_deny": [{"pattern": "."}]}}}}"#;
    for (path, text) in [
        ("p/.mcp.json", list.into()),
        (
            "p/opencode.json",
            format!(r#"{{"mcp": {list}, "agent": {{"build": {{"tools": {{"s_list": false}}}}}}}}"#),
        ),
        ("p/.zed/settings.json", format!(r#"{{"context_servers": {list}, "agent": {zed}}}"#)),
    ] {
        check(&[(path, &text), ("p/.claude/settings.json", denial)], json!({"s": without_list}));
    }
    let vscode = json!({"mcp": {"servers": {"s": {"command": "a"}}}, "settings": {"chat.mcp.access": "registry"}});
    let container = json!({"customizations": {"vscode": vscode}}).to_string();
    check(&[("p/.devcontainer/devcontainer.json", &container)], json!({"s": "does not allow"}));
}

#[test]
fn an_input_that_names_itself_leaves_its_server_out() {
    let file = r#"{"inputs": [{"id": "a", "default": "${X:-${input.a}}"}],
        "servers": {"s": {"command": "${input:a}"}}}"#;
    check(&[("mcp.json", file)], json!({"s": "only its client"}));
}

#[test]
fn a_file_that_tools_make_changes_nothing_until_the_user_asks() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().canonicalize().unwrap();
    let (mut sources, manifest) = (Sources::new(Some(root.clone())), root.join("new/plugin.json"));
    assert!(sources.kind(&manifest).is_none());
    fs::create_dir_all(&manifest).unwrap();
    assert!(sources.kind(&manifest).is_none());
    sources.forget();
    assert!(sources.kind(&manifest).is_some());
}
#[test]
fn probe() {
    let Ok(paths) = std::env::var("PROBE") else { return };
    let all = std::env::var("PROBE_ALL").is_ok();
    let variables = |name: &str| match name {
        "HOME" => Some("/tmp/files-real/home".into()),
        _ if name.ends_with("URL") => all.then(|| "https://x.test".into()),
        _ => all.then(|| "SET".into()),
    };
    for path in paths.lines() {
        let context = Context {
            project: Path::new("/tmp/files-real/p"),
            variables: &variables,
            start_timeout: Duration::from_secs(60),
        };
        match read(Path::new(path), &context, &Sources::default()) {
            Err(why) => println!("\n@{}", json!({"path": path, "error": why})),
            Ok(it) => println!(
                "\n@{}",
                json!({"path": path, "warnings": it.warnings, "servers": Value::from_iter(it.servers.into_iter().map(|(n, s)| (n, s.map_or_else(Value::from, describe))))})
            ),
        }
    }
}

#[test]
fn values_that_a_client_gets_from_its_other_files_are_found() {
    let args = ["${CLAUDE_PLUGIN_DATA}", "${user_config.port}", "${LOCAL}"];
    let plugin = json!({"s": {"command": "a", "args": args}}).to_string();
    let manifest = r#"{"name": "n.1", "userConfig": {"port": {"default": 80}}}"#;
    let files = [
        (".claude/plugins/cache/shop/n/1/.mcp.json", &*plugin),
        (".claude/plugins/cache/shop/n/1/.claude-plugin/plugin.json", manifest),
        ("p/.claude/settings.local.json", r#"{"env": {"LOCAL": "l"}}"#),
    ];
    check(&files, json!({"s": {"run": ["a", "~/.claude/plugins/data/n-1-shop", "80", "l"]}}));
    let gemini = r#"{"mcpServers": {"s": {"command": "a", "args": ["$KEY $FILED", "Z*,$TMP"]}}}"#;
    let files = [("p/.gemini/settings.json", gemini), ("p/.env", "KEY=other\nFILED=f")];
    check(&files, json!({"s": {"run": ["a", "k f", "Z*,$TMP"]}}));
}

#[test]
fn opencode_s_second_version() {
    let text = r#"{"permissions": [{"action": "s_list", "resource": "*", "effect": "deny"}],
        "mcp": {"timeout": {"startup": 45000}, "servers": {
        "s": {"command": ["a", "{env:UNSET}"], "timeout": {"request": 900}}}}}"#;
    let server =
        json!({"run": ["a", ""], "tools": ["get", "wipe.all"], "call": 900, "start": 45000});
    assert_eq!(check(&[("q/opencode.json", text)], json!({"s": server})).len(), 1);
}

#[test]
fn a_subjects_own_secret_stands_in_headers_and_env_and_never_comes_from_a_variable() {
    let headers = json!({"a": "${KEY} ${user:one}:${user:two}", "b": "${SNEAKY}"});
    let expected = json!({"headers": {"a": "k <one>:<two>", "b": "${user:other}"}});
    check_entry("mcp.json", json!({"url": "http://a", "headers": headers}), expected);
    let entry = json!({"command": "a", "args": ["${KEY}"], "env": {"KEY": "${user:k}"}});
    check_entry("mcp.json", entry, json!({"run": ["a", "${KEY}"], "env": {"KEY": "<k>"}}));
    let codex = "[mcp_servers.s]\nurl = 'http://a'\nbearer_token = '${user:k}'";
    check(&[("config.toml", codex)], json!({"s": {"headers": {"authorization": "Bearer <k>"}}}));
}

#[test]
fn each_clients_keys_for_oauth_are_read() {
    for (mut entry, expected) in [
        (json!({"auth": "oauth"}), ["Some(Oauth)", "", "", ""]),
        (json!({"oauth": false}), ["Some(None)", "", "", ""]),
        (
            json!({"oauth": {"enabled": true, "clientId": "i", "scopes": ["a", "b"]}}),
            ["None", "i", "", "a b"],
        ),
        (
            json!({"auth": {"CLIENT_ID": "i", "CLIENT_SECRET": "${KEY}"}, "scopes": ["a"]}),
            ["None", "i", "k", "a"],
        ),
        (
            json!({"auth": "client-credentials", "oauth": {"clientId": "i", "clientSecret": "s", "scope": "a b"}}),
            ["Some(ClientCredentials)", "i", "s", "a b"],
        ),
    ] {
        entry["url"] = "http://a".into();
        check_entry("mcp.json", entry, json!({"auth": expected}));
    }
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
