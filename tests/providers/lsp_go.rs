//! `lsp`, against a real gopls.

use super::{Served, lsp::places};
use crate::harness::*;

const MISTYPED: &str = "package a\n\nfunc First() int { return \"text\" }\n";

fn module(name: &str) -> String {
    format!("module example.com/{name}\n\ngo 1.21\n")
}

#[tokio::test]
async fn a_module_that_does_not_load_is_reported_until_it_is_mended() {
    let lsp = Served::lsp(&[("go.mod", "modul a\n"), ("a.go", MISTYPED)]).await;
    assert_has(&lsp.about("diagnostics", "a.go").await, "unknown directive: modul");
    assert_has(&lsp.no_project("references", "a.go").await, "go.mod does not load");

    write(&lsp.root, "go.mod", module("a"));
    assert_has(&lsp.about("diagnostics", "a.go").await, "a.go:3:27: error: cannot use");
    write(&lsp.root, "a.go", MISTYPED.replace("\"text\"", "1"));
    assert_eq!(lsp.about("diagnostics", "a.go").await, "No diagnostics.");
    write(&lsp.root, "off.go", format!("//go:build never\n\n{MISTYPED}"));
    assert_has(&lsp.about("diagnostics", "off.go").await, "build tags");
}

#[tokio::test]
async fn nested_modules_are_found_and_their_symbols_listed_in_full() {
    let items = String::from_iter((0..150).map(|n| format!("func Item{n}() {{}}\n")));
    let user = module("b") + "require example.com/a v0.0.0\nreplace example.com/a => ../../x/a\n";
    let lsp = Served::lsp(&[
        ("x/a/go.mod", &module("a")),
        ("x/a/a.go", &format!("package a\n{items}")),
        ("y/b/go.mod", &user),
        ("y/b/b.go", "package b\nimport \"example.com/a\"\ntype T int\nfunc (T) LastOfTheItems() { a.Item0() }\n"),
    ])
    .await;
    assert_eq!(lsp.symbols(".", "Item").await.lines().count(), 151);
    assert_eq!(places(&lsp.symbols("y", "item").await), ["y/b/b.go:4:10"]);
    assert_eq!(places(&lsp.at("definition", "y/b/b.go:4:31").await), ["x/a/a.go:2:6"]);
    assert_eq!(
        places(&lsp.at("references", "x/a/a.go:2:6").await),
        ["x/a/a.go:2:6", "y/b/b.go:4:31"]
    );
}

#[tokio::test]
async fn projects_beyond_the_limit_are_named_and_loaded_when_asked_about() {
    let lsp = Served::lsp(&[]).await;
    for n in 10..28 {
        write(&lsp.root, &format!("m{n}/go.mod"), module("a"));
        write(&lsp.root, &format!("m{n}/a.go"), MISTYPED);
    }
    assert_has(&lsp.at("references", "m10/a.go:3:6").await, "m26/go.mod, m27/go.mod]");
    assert_has(&lsp.about("diagnostics", "m27/a.go").await, "m27/a.go:3:27: error");
}
