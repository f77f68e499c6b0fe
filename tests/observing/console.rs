//! The console, in Chromium, on three nodes. `tests/peers/console.mjs` has the steps of each
//! scene, and leaves screenshots in `target/tmp`.

use super::*;
use crate::access::{key, secret};

const MARKUP: &str = "<img src=x onerror=alert(1)><b id=injected>\u{202e}";
const LONG: &str = "github__list_pull_request_review_comments_for_repository";
const PINS: &str = r#"{"version": 1, "tools": [{"workspace": "default", "name": "deploy",
    "description": "Deploys a build.", "input_schema": {"type": "object"}}]}"#;

async fn play(scene: &str) {
    let settings = "trace_url = 'http://127.0.0.1:1/trace/{trace_id}'\npins = 'pins.json'\ndefault_model = 'm'\nmodels.m.input = ['image']\n\
                    approvals.wait = '15min'\nlimits.call_timeout = '15min'\n\
                    [[rules]]\nname = 'care'\ntools = ['*_for_repository']\naction = 'ask'\n";
    let keys = key("ops", "admin", "")
        + &key("reader", "caller", "allow = ['read_*', 'github__*']")
        + &key("runner", "provider", "workspace = '*'\nallow = ['run_code']")
        + &key("ada", "caller", "workspace = 'acme'");
    let root = folder(&[
        ("t.toml", &format!("{settings}{keys}")),
        ("pins.json", PINS),
        ("default/f", "x"),
        ("acme/f", "x"),
    ]);
    image::RgbImage::from_pixel(48, 32, [40, 150, 190].into())
        .save(root.path().join("default/a.png"))
        .unwrap();
    let (etcd, postgres) = tokio::join!(Etcd::start(&[]), Postgres::start());
    let start = async || {
        let shared = |it: &mut Command| {
            _ = it
                .arg("--config")
                .arg(root.path().join("t.toml"))
                .args(["--database", &Postgres::url(&postgres.address)])
        };
        let mut node = node(&etcd, shared).await;
        node.client = node.client_as(|it| it.token = Some(secret("ops")));
        node
    };
    let [near, middle, far] = [start().await, start().await, start().await];
    let provide = async |node: &Gateway, key: &str, line: &str| {
        let mut command = node.command(&Vec::from_iter(line.split(' ')));
        node.provider(command.env("TOOLGATE_TOKEN", secret(key)).current_dir(root.path())).await
    };
    let files = provide(&middle, "ops", "provide files --root=default --image-store=store").await;
    let _others = [
        provide(&far, "ops", "provide files --root=acme --workspace=acme").await,
        provide(&middle, "runner", "provide code").await,
    ];

    let attach = async |node: &Gateway, provider: &str, instance: &str| {
        let hello = Hello {
            provider: provider.into(),
            instance_id: instance.into(),
            version: instance.into(),
            ..hello()
        };
        Scripted::open_with(node, Some(&secret("ops"))).await.greet(hello).await
    };
    let (mut hostile, mut github) =
        (attach(&far, MARKUP, MARKUP).await, attach(&near, "github", "").await);
    let schema = json!({"type": "object", "properties": {MARKUP: {"description": MARKUP, "enum": [MARKUP]}}});
    let tool = offer_with("hostile", |it| {
        (it.description, it.input_schema_json) = (MARKUP.into(), schema.to_string())
    });
    let extras = Extras {
        server: "notes".into(),
        prompts_json:
            json!([{"name": "review", "description": MARKUP, "arguments": [{"name": MARKUP}]}, {"name": "odd", "description": 5, "arguments": {}}])
                .to_string(),
        resources_json: json!([{"uri": "notes://a", "name": MARKUP, "description": MARKUP}])
            .to_string(),
        ..Extras::default()
    };
    hostile
        .send(Up::Register(Register {
            bundle: MARKUP.into(),
            offers: vec![tool, offer("hang")],
            extras: Some(extras),
        }))
        .await;
    hostile.status().await;
    hostile.send(Up::Problem(Problem { text: MARKUP.into(), ..Problem::default() })).await;
    eventually("its tools", async || near.offered().await.contains(&"hang".into())).await;
    github
        .register("pulls", [offer(LONG), offer(&LONG.replace("repository", "organization"))])
        .await;
    github.register("rival", [offer("hostile"), offer("waiting")]).await;
    github.register("bad", [offer("compact"), offer(MARKUP)]).await;
    github.register("drifted", [offer_with("deploy", |it| it.description = MARKUP.into())]).await;
    for bundle in 0..if scene == "many" { 20 } else { 0 } {
        github
            .register(
                &format!("b{bundle}"),
                (0..500).map(|it| offer(&format!("many_{bundle}_{it}"))),
            )
            .await;
    }
    let _answering = github.answering("done");
    let _failing = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(async move {
        while let Some(invoke) = hostile.next_invoke().await {
            let result = match invoke.method() {
                Method::Unspecified if invoke.tool == "hang" => continue,
                Method::Unspecified => ToolError::new(MARKUP, MARKUP).into(),
                _ => ToolResult {
                    structured_json: json!({"messages": [{"role": "user", "content": {"type": "text", "text": MARKUP}}]}).to_string(),
                    ..ToolResult::default()
                },
            };
            hostile.finish_with(&invoke, result).await;
        }
    }));

    let mut browser = Command::new("node");
    browser.env("PATH", path_with(&["chromium"])).current_dir(peer(""));
    let steps = std::fs::read_to_string(project().join("tests/peers/console.mjs")).unwrap();
    browser.args(["--input-type=module", "--eval", &steps]);
    let facts = json!({
        "scene": scene, "urls": ([&near, &middle, &far].map(|it| it.url.to_string())), "markup": MARKUP, "long": LONG,
        "secrets": {"ops": secret("ops"), "reader": secret("reader"), "ada": secret("ada")}, "root": root.path(),
        "ids": {"files": files.id, "near": near.process.id, "far": far.process.id},
        "traceparent": format!("00-{TRACE_ID}-{CALLERS_SPAN}-01"), "pictures": env!("CARGO_TARGET_TMPDIR"),
    });
    let mut browser = Process::start(browser.arg(facts.to_string()));
    // Each step has its own limit, and there are many.
    while !browser.output().ends_with("done\n") {
        let before = browser.output();
        eventually("the next step", async || browser.output() != before || !is_running(browser.id))
            .await;
        if !is_running(browser.id) {
            break;
        }
    }
    let ended = browser.ended().await;
    assert_eq!(ended.code, Some(0), "{}", ended.err);
    assert!(ended.out.ends_with("done\n"));
}

#[tokio::test]
async fn every_page_is_accessible_fits_a_phone_and_keeps_text_as_text() {
    play("pages").await;
}

#[tokio::test]
async fn a_tool_is_tried_once_in_the_workspace_that_is_shown() {
    play("trying").await;
}

#[tokio::test]
async fn calls_and_keys_are_managed_by_keyboard() {
    play("managing").await;
}

#[tokio::test]
async fn no_page_passes_old_news_for_live() {
    play("outages").await;
}

#[tokio::test]
async fn ten_thousand_tools_are_searched_a_page_at_a_time() {
    play("many").await;
}
