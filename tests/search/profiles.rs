//! Views at `/mcp/NAME`.

use super::*;
use crate::harness::mcp::answer;

#[tokio::test]
async fn a_profile_only_narrows_and_a_reload_changes_it() {
    let settings = |allow: &str| {
        let keys =
            key("ada", "caller", "deny = ['read_b']") + &key("bob", "caller", "mode = 'direct'");
        format!(
            "models.sees.input = ['image']\n[profiles.review]\nallow = [{allow}]\nmode = 'search'\nmodel = 'sees'\n[profiles.plain]\ndeny = ['web_*', 'lsp']\n{keys}"
        )
    };
    let gateway = Guarded::with(&settings("'read_*'")).await;
    let mut provider = gateway.attach_as("provider", hello()).await;
    let image = offer_with("read_image", |it| it.required_model_inputs.push("image".into()));
    provider.register("main", [offer("read_b"), offer("write"), image]).await;
    let _answering = provider.answering("ran");
    let at = async |profile: &str, who: &str| {
        let mut mcp = Mcp::with_token(&gateway, &secret(who)).await;
        mcp.url += profile;
        for (name, value) in
            [("toolgate-mode", "direct"), ("toolgate-model", "blind"), ("toolgate-allow", "*")]
        {
            mcp.headers.insert(name, value.parse().unwrap());
        }
        mcp
    };
    let listed = async |mcp: &Mcp| names(&mcp.result("tools/list", json!({})).await);
    let (review, plain) = (at("/review", "ada").await, at("/plain/", "ada").await);
    let found = async || {
        names(
            &review.call("find_tools", json!({"query": "description"})).await["structuredContent"],
        )
    };
    assert_eq!(
        [listed(&review).await, found().await, listed(&plain).await],
        [THREE, "read_image", "read_image write"]
    );
    assert_eq!(listed(&at("/review", "bob").await).await, "read_b read_image");
    for (tool, words) in
        [("read_image", "ran"), ("write", "UNKNOWN_TOOL"), ("read_b", "UNKNOWN_TOOL")]
    {
        assert_has(&review.call("call_tool", json!({"name": tool})).await.to_string(), words);
    }
    let status = async |mcp: Mcp| {
        mcp.request("tools/list", json!({})).send().await.unwrap().status().as_u16()
    };
    assert_eq!(
        [status(at("/none", "ada").await).await, status(at("/none", "nobody").await).await],
        [404, 401]
    );

    let (mut ending, mut staying) = (review.changes().await, plain.changes().await);
    gateway.reload(&settings("'write'")).await;
    assert!(ending.next().await.is_none_or(|it| it["error"].is_object()));
    assert_eq!(found().await, "write");
    let _more = gateway.offering(&["more"]).await;
    assert_eq!(staying.next().await.unwrap()["method"], "notifications/tools/list_changed");
    assert_eq!(answer(plain.request("tools/list", json!({}))).await.0, 200);
}

#[tokio::test]
async fn dev_with_a_model_reads_images() {
    let root = folder(&[]);
    let pixel =
        b"GIF89a\x01\0\x01\0\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\x01\0\x01\0\0\x02\x02D\x01\0;";
    write(&root, "a.gif", pixel);
    let mut command = toolgate(["dev", "--listen=127.0.0.1:0", "--model=vision-1.5"]);
    let dev = Gateway::from_command(command.arg(root.path())).await;
    dev.until_serving(4).await;
    assert_eq!(dev.call("read_image", json!({"path": "a.gif"})).await.error, None);
}
