//! Reading, writing and editing.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
};

use futures_util::future::join_all;

use super::Served;
use crate::harness::*;

/// A call of each tool that takes a file.
fn on(path: &str) -> [(&'static str, Value); 4] {
    [
        ("read_file", json!({"path": path})),
        ("edit_file", json!({"path": path, "old": "s", "new": "x"})),
        ("grep", json!({"path": path, "pattern": "s"})),
        ("write_file", json!({"path": path, "content": "x"})),
    ]
}

#[tokio::test]
async fn reads_are_numbered_and_paged_however_the_file_was_saved() {
    let files = Served::files(&[("empty", "")]).await;
    for saved in ["a\n\né\nd\n", "a\r\n\r\né\r\nd", "a\r\ré\rd\r", "\u{feff}a\n\r\né\nd\r\n"] {
        write(&files.root, "f", saved);
        let whole = files.call("read_file", json!({"path": "f"})).await;
        assert_eq!(text(&whole), "     1\ta\n     2\t\n     3\té\n     4\td\n", "{saved:?}");
        let page = files.call("read_file", json!({"path": "f", "offset": 2, "limit": 2})).await;
        assert_eq!(
            text(&page),
            "     2\t\n     3\té\n[Lines 2 to 3 of 4. Continue with offset 4.]"
        );
        assert_eq!(text(&files.call("grep", json!({"pattern": "^[aé]$"})).await), "f:1:a\nf:3:é");
    }
    let past = files.call("read_file", json!({"path": "f", "offset": 5})).await;
    assert_has(&refusal(&past, "FS_OUT_OF_RANGE").message, "has 4 lines");
    assert_eq!(
        text(&files.call("read_file", json!({"path": "empty"})).await),
        "[The file is empty.]"
    );
    refusal(&files.call("read_file", json!({"path": "missing"})).await, "FS_NOT_FOUND");
}

#[tokio::test]
async fn following_the_pages_gives_back_the_whole_file() {
    let whole = format!("{}{}\nlast\n", "short\n".repeat(2500), "é".repeat(120_001));
    let files = Served::files(&[("f", &whole)]).await;
    let (mut read, mut next) = (String::new(), json!({"path": "f"}));
    loop {
        let page = structured(&files.call("read_file", next).await);
        read += page["content"].as_str().unwrap();
        let Some(offset) = page.get("next_offset") else { break };
        next = json!({"path": "f", "offset": offset, "column": page["next_column"]});
    }
    assert!(read == whole);
}

#[tokio::test]
async fn nothing_leads_outside_the_root() {
    let outside = folder(&[("secret", "secret")]);
    let files = Served::files(&[("sub/inside", "inside")]).await;
    symlink(outside.path(), files.path("folder")).unwrap();
    symlink(outside.path().join("secret"), files.path("file")).unwrap();
    symlink(outside.path().join("new"), files.path("dangling")).unwrap();
    let secret = outside.path().join("secret").display().to_string();
    let climbing = format!("sub/../../{}/secret", outside.path().file_name().unwrap().display());
    for path in
        [&secret, &climbing, "file", "dangling", "folder/secret", "folder/a/b", "missing/../file"]
    {
        for (tool, arguments) in on(path) {
            refusal(&files.call(tool, arguments).await, "FS_OUTSIDE_ROOT");
        }
    }
    for arguments in [json!({"pattern": "*", "path": "folder"}), json!({"pattern": "../*"})] {
        refusal(&files.call("glob", arguments).await, "FS_OUTSIDE_ROOT");
    }
    let listed = structured(&files.call("glob", json!({"pattern": "**"})).await);
    assert_eq!(listed["paths"], json!(["sub/inside"]));
    let found = structured(&files.call("grep", json!({"pattern": "secret"})).await);
    assert_eq!(found["matches"], json!([]));
    assert_eq!(found["skipped"]["outside_root"]["paths"], json!(["dangling", "file", "folder"]));
    assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(secret).unwrap(), "secret");
}

#[tokio::test]
async fn links_and_absolute_paths_within_the_root_work() {
    let files = Served::files(&[("sub/real", "0")]).await;
    symlink("sub/real", files.path("relative")).unwrap();
    symlink(files.path("sub"), files.path("absolute")).unwrap();
    let absolute = files.path("sub/real").display().to_string();
    for (step, path) in
        ["relative", "absolute/real", &absolute, "./sub/../sub/real"].iter().enumerate()
    {
        let edit = json!({"path": path, "old": step.to_string(), "new": (step + 1).to_string()});
        assert_eq!(structured(&files.call("edit_file", edit).await)["path"], "sub/real");
    }
    assert!(files.path("relative").is_symlink());
    assert_eq!(fs::read_to_string(files.path("relative")).unwrap(), "4");
    symlink("loop", files.path("loop")).unwrap();
    refusal(&files.call("read_file", json!({"path": "loop"})).await, "FS_BAD_PATH");
}

#[tokio::test]
async fn pipes_sockets_and_devices_are_refused() {
    let files = Served::files(&[]).await;
    assert!(
        std::process::Command::new("mkfifo").arg(files.path("pipe")).status().unwrap().success()
    );
    let _socket = std::os::unix::net::UnixListener::bind(files.path("socket")).unwrap();
    for (tool, arguments) in [on("pipe"), on("socket")].concat() {
        refusal(&files.call(tool, arguments).await, "FS_NOT_A_FILE");
    }
    assert_eq!(
        text(&files.call("grep", json!({"pattern": "."})).await).split(':').next(),
        Some("No file was searched")
    );

    let devices = Served::start("files", &[], |command| _ = command.args(["--root", "/dev"])).await;
    let zero = devices.call("read_file", json!({"path": "zero"})).await;
    assert_has(&refusal(&zero, "FS_NOT_A_FILE").message, "a device");
}

#[tokio::test]
async fn a_file_that_is_not_text_is_refused_by_name_and_left_alone() {
    let files = Served::files(&[]).await;
    for (name, bytes) in [
        ("image.png", &b"\x89PNG\0s"[..]),
        ("latin.txt", b"s\ncaf\xe9"),
        ("unmarked.txt", b"s\0t\0"),
        ("half a pair.txt", b"\xff\xfes\0\x00\xd8"),
        ("odd.txt", b"\xff\xfes\0t"),
        ("utf-32.txt", b"\xff\xfe\0\0s\0\0\0"),
    ] {
        write(&files.root, name, bytes);
        for (tool, arguments) in on(name).into_iter().filter(|(tool, _)| *tool != "grep") {
            assert_has(&refusal(&files.call(tool, arguments).await, "FS_NOT_TEXT").message, name);
        }
        assert_eq!(fs::read(files.path(name)).unwrap(), bytes);
    }
}

#[tokio::test]
async fn an_edit_keeps_the_mark_the_line_ends_and_the_mode() {
    let files = Served::files(&[("run.sh", "\u{feff}one\r\ntwo\r\ntwo\r\nend")]).await;
    fs::set_permissions(files.path("run.sh"), Permissions::from_mode(0o750)).unwrap();
    let edit = async |old, new, all| {
        files
            .call(
                "edit_file",
                json!({"path": "run.sh", "old": old, "new": new, "replace_all": all}),
            )
            .await
    };
    assert_has(&refusal(&edit("two", "2", false).await, "FS_AMBIGUOUS_MATCH").message, "line 2, 3");
    assert_has(
        &refusal(&edit("one  two", "2", false).await, "FS_NO_MATCH").message,
        "other spaces",
    );
    refusal(&edit("three", "3", true).await, "FS_NO_MATCH");
    refusal(&edit("", "3", true).await, "INVALID_ARGS");
    text(&edit("one\ntwo", "one\nand\ntwo", false).await);
    assert_eq!(structured(&edit("two", "2", true).await)["replacements"], 2);
    assert_eq!(
        fs::read_to_string(files.path("run.sh")).unwrap(),
        "\u{feff}one\r\nand\r\n2\r\n2\r\nend"
    );
    assert_eq!(fs::metadata(files.path("run.sh")).unwrap().permissions().mode() & 0o777, 0o750);

    fs::set_permissions(files.path("run.sh"), Permissions::from_mode(0o444)).unwrap();
    refusal(&edit("end", "fin", false).await, "FS_PERMISSION_DENIED");
}

#[tokio::test]
async fn edits_at_once_all_take_effect() {
    let lines = |word: &str| String::from_iter((0..40).map(|n| format!("<{word} {n}>\n")));
    let files = Served::files(&[("f", &lines("old"))]).await;
    let edit = |n| json!({"path": "f", "old": format!("<old {n}>"), "new": format!("<new {n}>")});
    join_all((0..40).map(|n| files.call("edit_file", edit(n)))).await;
    assert_eq!(fs::read_to_string(files.path("f")).unwrap(), lines("new"));
}

#[tokio::test]
async fn a_write_makes_its_folders_and_is_never_seen_in_part() {
    let files = Served::files(&[]).await;
    let put = async |letter: &str| {
        structured(
            &files
                .call("write_file", json!({"path": "a/b/f", "content": letter.repeat(1 << 20)}))
                .await,
        )
    };
    assert_eq!(put("x").await, json!({"path": "a/b/f", "bytes": 1 << 20, "created": true}));
    let writing = async {
        for letter in ["y", "z"].repeat(5) {
            assert_eq!(put(letter).await["created"], false);
        }
    };
    let reading = async {
        loop {
            let seen = fs::read(files.path("a/b/f")).unwrap();
            assert!(seen.len() == 1 << 20 && seen.first() == seen.last());
            tokio::task::yield_now().await;
        }
    };
    tokio::select! { () = writing => {}, () = reading => {} }
    assert_eq!(fs::read_dir(files.path("a/b")).unwrap().count(), 1, "no temporary file stays");
    refusal(&files.call("write_file", json!({"path": "a", "content": ""})).await, "FS_NOT_A_FILE");
}

#[tokio::test]
async fn a_root_that_is_made_anew_is_the_one_that_is_used() {
    let files = Served::files(&[("old", "")]).await;
    let elsewhere = folder(&[]);
    fs::rename(files.root.path(), elsewhere.path().join("moved")).unwrap();
    write(&files.root, "fresh", "1\n2\n");
    assert_eq!(
        text(&files.call("read_file", json!({"path": "fresh", "offset": 2.0})).await),
        "     2\t2\n"
    );
    text(&files.call("write_file", json!({"path": "new", "content": ""})).await);
    assert!(files.path("new").exists());
    refusal(
        &files.call("write_file", json!({"path": "new", "content": "\0"})).await,
        "FS_NOT_TEXT",
    );
}

#[tokio::test]
async fn several_edits_are_made_in_order_or_not_at_all() {
    let files = Served::files(&[("a", "one\r\ntwo two\r\n")]).await;
    let edit = async |edits| files.call("edit_file", json!({"path": "a", "edits": edits})).await;
    let first = json!({"old": "one\n", "new": "1\nthree\n"});
    let failed =
        refusal(&edit(json!([first, {"old": "two", "new": "2"}])).await, "FS_AMBIGUOUS_MATCH");
    assert_has(&failed.message, "edit 2, and none");
    for arguments in [
        json!({"path": "a", "old": "one"}),
        json!({"path": "a", "old": "one", "new": "", "edits": [first]}),
    ] {
        refusal(&files.call("edit_file", arguments).await, "INVALID_ARGS");
    }
    assert_eq!(std::fs::read(files.path("a")).unwrap(), b"one\r\ntwo two\r\n");
    let all = json!([first, {"old": "two", "new": "2", "replace_all": true}, {"old": "three", "new": "3"}]);
    assert_eq!(structured(&edit(all).await)["replacements"], 4);
    assert_eq!(std::fs::read(files.path("a")).unwrap(), b"1\r\n3\r\n2 2\r\n");
}
