//! The docs' examples, run from the installed packages, and the SDKs' own unit tests.

use std::collections::BTreeSet;

use toolgate::proto::codes;

use super::*;
use crate::docs::blocks;

/// A page's first block is a provider of `add`. The next, if it has one, offers more, and the last calls both.
async fn follow(sdk: Sdk, blocks: &[String], printed: &str) {
    let gateway = Gateway::start().await;
    let start =
        |text: &String| Process::start(sdk.script(text).env("TOOLGATE_GATEWAY", gateway.address()));
    let (caller, providers) = blocks.split_last().unwrap();
    let _providers = Vec::from_iter(providers.iter().map(start));
    gateway.until_serving(providers.len()).await;
    let added =
        mcp::Mcp::connect(&gateway, "2025-11-25").await.call("add", json!({"a": 1, "b": 2})).await;
    assert_eq!(added["content"], json!([{"type": "text", "text": "3"}]));
    let ended = start(caller).ended().await;
    assert_eq!((ended.code, &*ended.out), (Some(0), printed), "{}", ended.err);
}

const PRINTED: &str = "3\n1 of 2\n2 of 2\nOrdered 2 for ada.\nSHOP_SOLD_OUT, and it may have run\n";

#[tokio::test]
async fn the_python_page_s_examples_run() {
    let all = blocks("docs/python.md", "python");
    follow(Sdk::Python, &all, PRINTED).await;
    for page in ["README.md", "sdks/python/README.md"] {
        assert_eq!(blocks(page, "python"), all[..1]);
    }
}

#[tokio::test]
async fn the_typescript_page_s_examples_run_and_have_sound_types() {
    let all = blocks("docs/typescript.md", "ts");
    follow(Sdk::Typescript, &all, PRINTED).await;
    assert_eq!(blocks("sdks/typescript/README.md", "ts"), all[..1]);

    let mistake = all[0].replace("a + b", "a + b.length");
    for (text, is_sound) in
        [(mistake, false)].into_iter().chain(all.into_iter().map(|it| (it, true)))
    {
        let file = installed("node").join("example.mts");
        fs::write(&file, text).unwrap();
        let tools = project().join("sdks/typescript/node_modules");
        let mut tsc = Command::new(tools.join(".bin/tsc"));
        tsc.args([
            "--noEmit",
            "--strict",
            "--exactOptionalPropertyTypes",
            "--module",
            "nodenext",
            "--types",
            "node",
            "--typeRoots",
        ]);
        let ended = Process::start(tsc.arg(tools.join("@types")).arg(file)).ended().await;
        assert_eq!(ended.code == Some(0), is_sound, "{}", ended.out);
    }
}

#[tokio::test]
async fn their_unit_tests_pass() {
    let mut python = Command::new(installed("python/bin/python"));
    python
        .args(["-B", "-m", "unittest", "discover"])
        .current_dir(project().join("sdks/python/tests"));
    let mut node = Command::new("node");
    node.args(["--test", "tests/sdk.test.js"]).current_dir(project().join("sdks/typescript"));
    for mut command in [python, node] {
        let ended = Process::start(&mut command).ended().await;
        assert_eq!(ended.code, Some(0), "{}{}", ended.out, ended.err);
    }
}

#[test]
fn they_have_the_crates_version_and_agree_on_which_calls_did_not_run() {
    let read = |path| fs::read_to_string(project().join("sdks").join(path)).unwrap();
    for (path, quote) in
        [("python/toolgate/_results.py", r#"""""#), ("typescript/src/results.ts", "`")]
    {
        let source = read(path);
        let listed = source.split_once("DID_NOT_RUN").unwrap().1.split(quote).nth(1).unwrap();
        assert_eq!(
            BTreeSet::from_iter(listed.split_whitespace()),
            codes::DID_NOT_RUN.iter().copied().collect()
        );
    }
    for path in ["python/pyproject.toml", "typescript/package.json"] {
        assert_has(&read(path), concat!(" \"", env!("CARGO_PKG_VERSION"), "\""));
    }
}
