//! `glob` and `grep`.

use super::Served;
use crate::harness::*;

const TREE: [(&str, &str); 9] = [
    (".gitignore", "build/\r\n*.log\r\n!keep.log\r\n"),
    (".ci/run", "needle\n"),
    ("build/out.rs", "needle\n"),
    ("keep.log", "needle\n"),
    ("main.rs", "Needle\n"),
    ("src/.gitignore", "\u{feff}generated.rs\n"),
    ("src/generated.rs", "needle\n"),
    ("src/lib.rs", "hay\na needle\n"),
    ("src/trace.log", "needle\n"),
];

#[tokio::test]
async fn both_honour_gitignore_in_a_repository_or_not() {
    let files = Served::files(&TREE).await;
    write(&files.root, "binary", "needle\n\0");
    for _ in 0..2 {
        let found = files.call("grep", json!({"pattern": "needle"})).await;
        let found = text(&found);
        let (lines, note) = found.rsplit_once('\n').unwrap();
        assert_eq!(lines, ".ci/run:1:needle\nkeep.log:1:needle\nsrc/lib.rs:2:a needle");
        assert_has(note, "\"binary\"");
        assert_eq!(
            text(&files.call("glob", json!({"pattern": "**/*.rs"})).await),
            "main.rs\nsrc/lib.rs"
        );
        let below = files.call("glob", json!({"pattern": "*.{rs,log}", "path": "src"})).await;
        assert_eq!(text(&below), "src/lib.rs");
        write(&files.root, ".git/HEAD", "needle\n");
    }
    let asked_for = files.call("grep", json!({"pattern": "needle", "path": "build"})).await;
    assert_eq!(text(&asked_for), "build/out.rs:1:needle");
    refusal(
        &files.call("grep", json!({"pattern": "needle", "path": "binary"})).await,
        "FS_NOT_TEXT",
    );
}

#[tokio::test]
async fn a_repository_above_the_root_counts_unless_it_ignores_the_root_itself() {
    let outer = folder(&[(".git/HEAD", ""), ("project/a.rs", ""), ("project/b.log", "")]);
    let files =
        Served::start("files", &[], |it| _ = it.arg("--root").arg(outer.path().join("project")))
            .await;
    for (rule, expected) in [("*.log", "a.rs"), ("*", "a.rs\nb.log")] {
        write(&outer, ".gitignore", rule);
        assert_eq!(text(&files.call("glob", json!({"pattern": "*"})).await), expected);
    }
}

#[tokio::test]
async fn grep_narrows_by_include_and_names_a_bad_pattern() {
    let files = Served::files(&TREE).await;
    for (include, expected) in [
        ("*.rs", "main.rs:1:Needle\nsrc/lib.rs:2:a needle"),
        ("*.c, lib.*", "src/lib.rs:2:a needle"),
        ("!*.rs", ".ci/run:1:needle\nkeep.log:1:needle"),
        ("./src/*.rs", "src/lib.rs:2:a needle"),
    ] {
        assert_eq!(
            text(&files.call("grep", json!({"pattern": "(?i)needle", "include": include})).await),
            expected
        );
    }
    assert_has(
        &refusal(&files.call("grep", json!({"pattern": "f("})).await, "FS_BAD_PATTERN").message,
        "unclosed group",
    );
    refusal(&files.call("glob", json!({"pattern": "[a"})).await, "FS_BAD_PATTERN");
    refusal(&files.call("grep", json!({"pattern": "a", "path": "missing"})).await, "FS_NOT_FOUND");
}

#[tokio::test]
async fn long_output_is_cut_and_says_so() {
    let wide = format!("{}needle{}", "é".repeat(50_000), "é".repeat(50_000));
    let files = Served::files(&[("tall", &"hay\n".repeat(201)), ("wide", &wide)]).await;
    let tall = files.call("grep", json!({"pattern": "hay"})).await;
    assert_eq!(
        (structured(&tall)["matches"].as_array().unwrap().len(), &structured(&tall)["truncated"]),
        (200, &json!(true))
    );
    assert_has(&text(&tall), "[Cut at 200 matching lines. Narrow");
    let wide = text(&files.call("grep", json!({"pattern": "needle"})).await);
    assert!(wide.contains("éneedleé") && wide.len() < 450, "{wide}");

    (0..1000).for_each(|n| write(&files.root, &format!("f{n}"), ""));
    let many = files.call("glob", json!({"pattern": "*"})).await;
    assert_eq!(structured(&many)["paths"].as_array().unwrap().len(), 1000);
    assert_has(&text(&many), "[Cut at 1,000 paths. Narrow");
}

#[tokio::test]
async fn grep_shows_context_folds_case_and_names_files() {
    let files = Served::files(&[
        ("a", "1\r\nÉ\r\n3\r\né\r\n5\r\n6\r\n7\r\né"),
        ("b", "é\n2\n3\n"),
        ("c", "e\n"),
    ])
    .await;
    let found =
        files.call("grep", json!({"pattern": "é", "ignore_case": true, "context": 1})).await;
    assert_eq!(
        text(&found),
        "a-1-1\na:2:É\na-3-3\na:4:é\na-5-5\n--\na-7-7\na:8:é\n--\nb:1:é\nb-2-2"
    );
    assert_eq!(
        ["matches", "context"].map(|it| structured(&found)[it].as_array().unwrap().len()),
        [4, 5]
    );
    let named = files.call("grep", json!({"pattern": "é", "files_only": true, "context": 1})).await;
    assert_eq!(text(&named), "a\nb");
    assert_eq!(structured(&named), json!({"matches": [], "files": ["a", "b"], "truncated": false}));

    write(&files.root, "many", "-\n-\n-\n-\nx\n".repeat(500));
    let cut = text(&files.call("grep", json!({"pattern": "x", "context": 1})).await);
    assert_has(&cut, "many:1000:x\nmany-1001--\n[Cut at 200 matching lines.");
    let cut = text(&files.call("grep", json!({"pattern": "x", "context": 50})).await);
    assert_has(
        &cut,
        "many:600:x\nmany-601--\nmany-602--\nmany-603--\nmany-604--\n[Cut at 120 matching lines.",
    );
}
