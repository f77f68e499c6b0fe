//! `--servers`.

use super::*;

#[tokio::test]
async fn dev_reads_a_file_as_people_save_it_and_each_server_fails_alone() {
    let (address, script) = (own_address(), json!(script("unruly_server.py")));
    let servers = format!(
        "\u{feff}// Mine.\r\n{{\"inputs\": [], \"servers\": {{\r\n{}}},\r\n}}",
        [
            format!(r#""good": {{"command": "${{PYTHON}}", "args": [{script}, "${{workspaceFolder}}/tools.json",], /* note */ "envFile": ".env", "disabledTools": ["u"], "env": {{"KEY": "${{env:MINE}}"}}}},"#),
            r#""unset": {"command": "${NOWHERE}"},"#.into(),
            r#""broken": {"command": "false"},"#.into(),
            r#""off": {"command": "false", "disabled": true},"#.into(),
            format!(r#""toolgate": {{"type": "http", "url": "http://{address}/mcp"}},"#),
        ]
        .join("\r\n")
    );
    let tools = json!([listed("t"), listed("u")]).to_string();
    let root = folder(&[
        (".vscode/mcp.json", &servers),
        ("tools.json", &tools),
        (".env", "FILED='a b'\r\n"),
    ]);
    let mut command = toolgate(["dev", "--listen", &address, "--servers"]);
    command.arg(root.path().join(".vscode/mcp.json")).arg(root.path());
    let mut dev =
        Gateway::from_command(command.env("PYTHON", python()).env("MINE", "$(mine)")).await;
    eventually("its tool", async || dev.offered().await.contains(&"good__t".into())).await;
    let seen = text(&dev.call("good__t", json!({"do": "environment"})).await);
    let seen: Value = serde_json::from_str(&seen).unwrap();
    assert_eq!(
        [&seen["KEY"], &seen["FILED"], &seen["TOOLGATE_TOKEN"]],
        [&json!("$(mine)"), &json!("a b"), &Value::Null]
    );
    dev.process.logged(r#""NOWHERE" is not set"#).await;
    dev.process.logged(r#"server "broken" failed"#).await;
    assert_eq!(dev.offered().await.iter().filter(|it| it.contains("__")).count(), 1);
    dev.process.signal(Signal::TERM);
    let ended = dev.process.ended().await;
    assert!(ended.code == Some(0) && !ended.err.contains(r#""off""#));
}

#[tokio::test]
async fn a_file_that_cannot_be_used_stops_the_command_and_says_why() {
    let root = folder(&[
        ("cut.json", "{\n\"servers\": {"),
        ("other.json", "{}"),
        ("empty.json", r#"{"mcpServers": {}}"#),
    ]);
    for (file, why) in [
        ("cut.json", "line 2"),
        ("other.json", "no \"mcpServers\""),
        ("empty.json", "no server"),
        ("none.json", "cannot read"),
    ] {
        for start in
            [&["provide", "mcp", "--gateway=127.0.0.1:1"][..], &["dev", "--listen=127.0.0.1:0"]]
        {
            let mut command = toolgate(start);
            let ended = Process::start(command.args(["--servers", file]).current_dir(root.path()))
                .ended()
                .await;
            assert_eq!(ended.code, Some(2));
            assert_has(&ended.err, why);
        }
    }
}
