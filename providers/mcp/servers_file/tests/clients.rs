//! Each client's files, as its own docs describe them.

use super::*;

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
fn opencode_s_second_version() {
    let text = r#"{"permissions": [{"action": "s_list", "resource": "*", "effect": "deny"}],
        "mcp": {"timeout": {"startup": 45000}, "servers": {
        "s": {"command": ["a", "{env:UNSET}"], "timeout": {"request": 900}}}}}"#;
    let server =
        json!({"run": ["a", ""], "tools": ["get", "wipe.all"], "call": 900, "start": 45000});
    assert_eq!(check(&[("q/opencode.json", text)], json!({"s": server})).len(), 1);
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
