//! REST APIs as tools.

mod documents;
mod requests;

use tempfile::TempDir;
use tokio::process::Command;

use crate::{
    access::{Guarded, key, secret},
    bridge::{python, script},
    govern::call,
    harness::*,
};

/// Its document's URL.
async fn shop() -> (Process, String) {
    let shop = Process::start(Command::new(python()).arg(script("shop.py")));
    let url = format!("{}/openapi.json", shop.printed("server at ").await);
    (shop, url)
}

/// A gateway with the document's tools, as `api__…`.
struct Offered {
    gateway: Gateway,
    _rest: (Process, TempDir),
}

impl Offered {
    async fn start(document: impl ToString, flags: &[&str]) -> Self {
        let (gateway, folder) =
            (Gateway::start().await, folder(&[("spec", &document.to_string())]));
        let mut command = gateway.command(&["provide", "openapi", "--name=api", "--spec=spec"]);
        let provider = gateway.provider(command.args(flags).current_dir(folder.path())).await;
        Self { gateway, _rest: (provider, folder) }
    }

    async fn call(&self, operation: &str, arguments: impl ToString) -> ToolResult {
        self.gateway.call(&format!("api__{operation}"), arguments).await
    }

    async fn tool(&self, operation: &str) -> Tool {
        let mut tools = self.gateway.list().await.tools.into_iter();
        tools.find(|it| it.name == format!("api__{operation}")).unwrap()
    }

    async fn arguments(&self, operation: &str) -> Value {
        serde_json::from_str::<Value>(&self.tool(operation).await.input_schema_json).unwrap()["properties"].take()
    }
}

#[tokio::test]
async fn a_fastapi_application_works_through_its_own_document() {
    let (gateway, (_shop, url)) = (Gateway::start().await, shop().await);
    let flags = ["provide", "openapi", "--name=shop", "--exclude=*_cost", "--spec", &url];
    let _provider = gateway.provider(&mut gateway.command(&flags)).await;
    let tree =
        json!({"name": "a", "parts": [{"name": "b", "parts": [{"name": "c", "parts": []}]}]});
    let files = json!(["hé", {"filename": "a.png", "content_type": "image/png", "base64": "AP8="}]);
    for (tool, arguments, expected) in [
        (
            "get_item",
            json!({"name": "a b?é#", "tag": ["x&y=1", "z"], "limit": 5.0, "x-trace": "t", "flavour": "mint"}),
            json!(["a b?é#", ["x&y=1", "z"], 5, "t", "mint"]),
        ),
        (
            "put_category",
            json!({"id": u64::MAX, "body": tree}),
            json!({"id": u64::MAX.to_string(), "name": "a", "parts": tree["parts"]}),
        ),
        ("order", json!({"body": {"item": "a+b&c", "sizes": [1, 2]}}), json!(["a+b&c", [1, 2]])),
        (
            "upload",
            json!({"body": {"note": "n\r\n", "files": files}}),
            json!([
                "n\r\n",
                ["files", "application/octet-stream", "68c3a9"],
                ["a.png", "image/png", "00ff"]
            ]),
        ),
        ("old", json!({}), json!(["new", [], null, null, null])),
    ] {
        assert_eq!(structured(&gateway.call(&format!("shop__{tool}"), arguments).await), expected);
    }
    for (tool, arguments, code, words) in [
        (
            "get_item",
            json!({"name": "none"}),
            "HTTP_ERROR",
            "404 Not Found.\n{\"detail\":\"no such item\"}",
        ),
        ("get_item", json!({"name": "a/cost"}), "INVALID_ARGS", "name has a slash"),
        ("get_item", json!({"name": "a/undocumented"}), "INVALID_ARGS", "name has a slash"),
        ("get_item", json!({"name": "a", "limit": 101}), "INVALID_ARGS", "100"),
        ("get_item", json!({"name": "a", "limt": 1}), "INVALID_ARGS", "no argument \"limt\""),
        ("get_cost", json!({"name": "a"}), "UNKNOWN_TOOL", ""),
        ("me", json!({}), "HTTP_ERROR", "the security scheme key"),
    ] {
        assert_has(
            &refusal(&gateway.call(&format!("shop__{tool}"), arguments).await, code).message,
            words,
        );
    }
    let hints = |tool: &Tool| tool.hints.map(|it| [it.read_only, it.idempotent, it.destructive]);
    let listed = gateway.list().await.tools;
    let of = |name: &str| hints(listed.iter().find(|it| it.name.ends_with(name)).unwrap()).unwrap();
    let (yes, no) = (Some(true), Some(false));
    assert_eq!(
        ["get_item", "put_category", "order"].map(of),
        [[yes, yes, no], [no, yes, yes], [no, no, None]]
    );
}

#[tokio::test]
async fn an_entry_of_a_servers_file_has_each_persons_credential_and_follows_the_file() {
    let keys = key("ada", "caller", "") + &key("bridge", "provider", "secrets = ['shop']");
    let (gateway, (_shop, url)) = (Guarded::with(&keys).await, shop().await);
    let save = |tools: &[&str]| {
        let entry = json!({"openapi": url, "credentials": {"key": "${user:shop}"}, "readOnly": true, "includeTools": tools});
        write(
            &gateway.folder,
            "servers.json",
            json!({"mcpServers": {"shop": entry, "lost": {"openapi": "none.yaml"}}}).to_string(),
        );
    };
    save(&["me", "old", "order"]);
    let mut command = gateway.command(&["provide", "mcp", "--servers=servers.json"]);
    let _bridge = Process::start(
        command.env("TOOLGATE_TOKEN", secret("bridge")).current_dir(gateway.folder.path()),
    );
    gateway.until_offered(&["shop__me", "shop__old"]).await;
    let ada = gateway.as_key("ada");
    assert_eq!(call(&ada, "shop__old", "{}").await.error, None);
    refusal(&call(&ada, "shop__me", "{}").await, "AUTH_REQUIRED");
    ada.set_secret(SetSecretRequest { name: "shop".into(), value: "hunter3".into() })
        .await
        .unwrap();
    assert_eq!(text(&call(&ada, "shop__me", "{}").await), "\"3retnuh\"");
    let why = async || {
        gateway.client.explain_tool("lost__a", None).await.unwrap().findings.remove(0).fact
    };
    eventually("the other's report", async || why().await.contains("cannot be read")).await;
    save(&["me"]);
    gateway.until_offered(&["shop__me"]).await;
}
