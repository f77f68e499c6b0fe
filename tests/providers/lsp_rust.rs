//! `lsp`, against a real rust-analyzer.

use super::{Served, lsp::places};
use crate::harness::*;

const MISTYPED: &str = "pub fn first() -> u32 {\n    \"text\"\n}\n";

fn manifest(name: &str) -> String {
    format!("[package]\nname = '{name}'\nversion = '0.1.0'\nedition = '2021'\n")
}

#[tokio::test]
async fn a_crate_that_does_not_load_is_reported_until_it_is_mended() {
    let typo = manifest("one").replace("[package]", "[package");
    let lsp = Served::lsp(&[("Cargo.toml", &typo), ("src/lib.rs", MISTYPED)]).await;
    for operation in ["diagnostics", "references", "workspace_symbols"] {
        let message = lsp.no_project(operation, "src/lib.rs").await;
        assert_has(&message, "Cargo.toml does not load");
        assert_has(&message, "[package");
    }
    assert_has(&lsp.about("document_symbols", "src/lib.rs").await, "function first");

    write(&lsp.root, "Cargo.toml", manifest("one"));
    assert_has(&lsp.about("diagnostics", "src/lib.rs").await, "src/lib.rs:2:5: error");
    write(&lsp.root, "Cargo.toml", typo);
    assert_has(&lsp.no_project("diagnostics", "src/lib.rs").await, "Cargo.toml does not load");
    std::fs::remove_file(lsp.path("Cargo.toml")).unwrap();
    assert_has(&lsp.no_project("diagnostics", "src/lib.rs").await, "no folder above it");
}

#[tokio::test]
async fn nested_crates_are_found_and_their_symbols_listed_in_full() {
    let items = String::from_iter((0..250).map(|n| format!("pub fn an_item_{n}() {{}}\n")));
    let lsp = Served::lsp(&[
        ("services/api/Cargo.toml", "[workspace]\nmembers = ['crates/*']\nresolver = '2'\n"),
        ("services/api/crates/one/Cargo.toml", &manifest("one")),
        ("services/api/crates/one/src/lib.rs", &format!("{MISTYPED}pub struct ItemKind;\n")),
        ("tools/x/two/Cargo.toml", &manifest("two")),
        ("tools/x/two/src/lib.rs", &format!("{items}pub fn item() {{}}\n")),
        ("old/Cargo.toml", "[package"),
    ])
    .await;
    let one = "services/api/crates/one/src/lib.rs";
    assert_has(&lsp.about("diagnostics", one).await, &format!("{one}:2:5: error"));
    assert_eq!(lsp.about("diagnostics", "tools/x/two/src/lib.rs").await, "No diagnostics.");

    let found = lsp.symbols(".", "item").await;
    assert!(found.starts_with("tools/x/two/src/lib.rs:251:8: function item\n"), "{found}");
    assert_has(&found, "[Cut at 200 of 252 results.");
    assert_has(&found, "[old/Cargo.toml does not load");
    assert_eq!(lsp.symbols("services", "item").await, format!("{one}:4:12: struct ItemKind"));
}

#[tokio::test]
async fn the_compiler_s_errors_follow_each_change() {
    let moved = "pub fn twice(text: String) -> [String; 2] {\n    [text, text]\n}\n";
    let lsp = Served::lsp(&[
        ("Cargo.toml", &manifest("one")),
        ("src/lib.rs", "pub mod a;\npub use a::twice;\n"),
        ("src/a.rs", moved),
        ("src/stray.rs", MISTYPED),
    ])
    .await;
    assert_has(&lsp.about("diagnostics", "src/lib.rs").await, "found errors in src/a.rs");
    assert_has(&lsp.about("diagnostics", "src/a.rs").await, "2:12: error: use of moved value");
    assert_eq!(places(&lsp.at("definition", "src/lib.rs:2:12").await), ["src/a.rs:1:8"]);
    assert_has(&lsp.no_project("references", "src/stray.rs").await, "no `mod` line");
    assert_has(&lsp.about("diagnostics", "src/stray.rs").await, "no `mod` line");

    write(&lsp.root, "src/a.rs", moved.replace("[text,", "[text.clone(),"));
    assert_eq!(lsp.about("diagnostics", "src/a.rs").await, "No diagnostics.");
    write(&lsp.root, "tests/new.rs", moved);
    assert_has(&lsp.about("diagnostics", "tests/new.rs").await, "use of moved value");
    write(&lsp.root, "src/a.rs", moved);
    assert_has(&lsp.about("diagnostics", "src/a.rs").await, "use of moved value");
}

#[tokio::test]
async fn errors_in_a_dependency_are_named_and_so_is_a_failing_build_script() {
    let needy = manifest("app") + "[dependencies]\nbase = { path = '../base' }\n";
    let lsp = Served::lsp(&[
        ("app/Cargo.toml", &needy),
        ("app/src/lib.rs", "pub use base::first;\n"),
        ("base/Cargo.toml", &manifest("base")),
        ("base/src/lib.rs", MISTYPED),
    ])
    .await;
    assert_has(&lsp.about("diagnostics", "app/src/lib.rs").await, "errors in base/src/lib.rs");
    write(&lsp.root, "base/src/lib.rs", "pub fn first() {}\n");
    assert_eq!(lsp.about("diagnostics", "base/src/lib.rs").await, "No diagnostics.");
    assert_eq!(lsp.about("diagnostics", "app/src/lib.rs").await, "No diagnostics.");
    write(&lsp.root, "base/build.rs", "fn main() { panic!() }\n");
    assert_has(&lsp.about("diagnostics", "app/src/lib.rs").await, "the answer is incomplete");
}

#[tokio::test]
async fn a_build_script_runs_again_when_its_input_changes() {
    let script = "fn main() { assert!(std::fs::read(\"input\").unwrap() == b\"good\") }\n";
    let lsp = Served::lsp(&[
        ("Cargo.toml", &manifest("one")),
        ("build.rs", script),
        ("input", "good"),
        ("src/lib.rs", "pub fn f() {}\n"),
    ])
    .await;
    assert_eq!(lsp.about("diagnostics", "src/lib.rs").await, "No diagnostics.");
    write(&lsp.root, "input", "bad");
    assert_has(&lsp.about("diagnostics", "src/lib.rs").await, "Failed to run build scripts");
    write(&lsp.root, "input", "good");
    assert_eq!(lsp.about("diagnostics", "src/lib.rs").await, "No diagnostics.");
    write(&lsp.root, "build.rs", "fn main() { panic!() }\n");
    assert_has(&lsp.about("diagnostics", "src/lib.rs").await, "Failed to run build scripts");
}

#[tokio::test]
async fn a_dependency_that_cannot_be_found_is_reported() {
    let needy = manifest("one") + "[dependencies]\ngone = { path = 'gone' }\n";
    let lsp = Served::lsp(&[("Cargo.toml", &needy), ("src/lib.rs", "pub fn f() {}\n")]).await;
    let answer = lsp.about("diagnostics", "src/lib.rs").await;
    assert_has(&answer, "the answer is incomplete");
    assert_has(&answer, "gone");
}
