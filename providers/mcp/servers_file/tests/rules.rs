//! What holds for any client's file: references, restrictions and the naming of mistakes.

use super::*;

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
fn a_subjects_own_secret_stands_in_headers_and_env_and_never_comes_from_a_variable() {
    let headers = json!({"a": "${KEY} ${user:one}:${user:two}", "b": "${SNEAKY}"});
    let expected = json!({"headers": {"a": "k <one>:<two>", "b": "${user:other}"}});
    check_entry("mcp.json", json!({"url": "http://a", "headers": headers}), expected);
    let entry = json!({"command": "a", "args": ["${KEY}"], "env": {"KEY": "${user:k}"}});
    check_entry("mcp.json", entry, json!({"run": ["a", "${KEY}"], "env": {"KEY": "<k>"}}));
    let codex = "[mcp_servers.s]\nurl = 'http://a'\nbearer_token = '${user:k}'";
    check(&[("config.toml", codex)], json!({"s": {"headers": {"authorization": "Bearer <k>"}}}));
}
