//! The official SDKs. Each script goes through the same steps, and this side plays the provider.

use tokio::process::Command;

use crate::harness::*;

fn yielding(name: &str, property: Value) -> Offer {
    let schema = json!({"type": "object", "properties": {"a": property}});
    offer_with(name, |tool| tool.output_schema_json = schema.to_string())
}

/// Over HTTP, and then through `toolgate stdio`. Returns what it printed over HTTP.
async fn go_through(client: impl Fn() -> Command) -> String {
    let over_http = go_through_once(&mut client(), false).await;
    go_through_once(&mut client(), true).await;
    over_http
}

async fn go_through_once(client: &mut Command, is_stdio: bool) -> String {
    let gateway = Gateway::start().await;
    let root = folder(&[("notes.txt", "one\na needle\n")]);
    let _files = gateway.provide_on("files", root.path()).await;
    let loose =
        r#"{"properties": {"any": true, "region": {"type": "string", "x-mcp-header": "Region"}}}"#;
    let offers = [
        offer("work"),
        // Each is a valid schema that the TypeScript SDK's validator cannot compile.
        yielding("escaped", json!({"pattern": "^\\d\\-\\d$"})),
        yielding("nullable", json!({"nullable": true})),
        yielding("empty", json!({"enum": []})),
        offer_with("odd", |tool| {
            tool.input_schema_json = loose.into();
            tool.output_schema_json = r#"{"type": "array"}"#.into();
        }),
    ];
    let mut provider = Scripted::offering(&gateway, offers).await;
    if is_stdio {
        client.args([env!("CARGO_BIN_EXE_toolgate"), "stdio", "--gateway"]);
    }
    let mut script = Process::start(client.arg(format!("{}/mcp", gateway.url)));

    let providing = async {
        let odd = provider.invoke().await;
        let media = Media { mime_type: "image/png".into(), data: "png".into() };
        let content = vec![Content { kind: Some(content::Kind::Media(media)) }];
        provider
            .finish_with(
                &odd,
                ToolResult {
                    content,
                    structured_json: "[1]".into(),
                    error: None,
                    ..Default::default()
                },
            )
            .await;

        let work = provider.invoke().await;
        provider.report(&work, 1.0, "one").await;
        provider.report(&work, 2.0, "two").await;
        script.printed("saw progress").await;
        provider.finish(&work, "worked").await;

        let doomed = provider.invoke().await;
        provider.report(&doomed, 1.0, "cancel me").await;
        provider.expect_cancel(&doomed).await;

        script.printed("listening").await;
        provider.register("more", [offer("newcomer")]).await;
    };
    tokio::select! {
        () = providing => {}
        failure = script.logged("Error") => panic!("the client failed: {failure}"),
    }
    let ended = script.ended().await;
    assert_eq!(ended.code, Some(0));
    gateway.until_idle().await;
    ended.out
}

fn python(mode: &str) -> Command {
    let mut command = Command::new(peer("venv/bin/python"));
    command
        .arg("-u")
        .arg(project().join("tests/peers/mcp_client.py"))
        .arg(mode)
        .env("no_proxy", "*");
    command
}

#[tokio::test]
async fn the_python_sdk_in_its_default_mode() {
    assert_has(&go_through(|| python("auto")).await, "speaking 2026-07-28");
}

#[tokio::test]
async fn the_python_sdk_in_legacy_mode() {
    assert_has(&go_through(|| python("legacy")).await, "speaking 2025-11-25");
}

#[tokio::test]
async fn the_typescript_sdk() {
    // From standard input, so that its imports are looked for beside the fetched packages.
    let client = || {
        let script = std::fs::File::open(project().join("tests/peers/mcp_client.mjs")).unwrap();
        let mut command = Command::new("node");
        command.args(["--input-type=module", "-"]).stdin(script).current_dir(peer(""));
        command
    };
    assert_has(&go_through(client).await, "speaking 2025-11-25");
}
