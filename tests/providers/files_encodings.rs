//! UTF-16, and what `grep` says of the files that it cannot search.

use std::{fs, os::unix::fs::symlink};

use super::Served;
use crate::harness::*;

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(to_bytes).collect()
}

#[tokio::test]
async fn utf_16_is_read_searched_and_changed_and_stays_utf_16() {
    let files = Served::files(&[]).await;
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        for end in ["\r\n", "\n", "\r"] {
            // One byte of č is that of CR, and one of Ċ that of LF.
            let saved = |text: &str| utf16(&text.replace('\n', end), order);
            write(&files.root, "f", saved("Müller 😀\nč Ċ\n"));
            let read = files.call("read_file", json!({"path": "f"})).await;
            assert_eq!(text(&read), "     1\tMüller 😀\n     2\tč Ċ\n");
            assert_eq!(text(&files.call("grep", json!({"pattern": "^č"})).await), "f:2:č Ċ");
            let edit = json!({"path": "f", "old": "😀\nč", "new": "😀\nnew\nč"});
            text(&files.call("edit_file", edit).await);
            assert_eq!(fs::read(files.path("f")).unwrap(), saved("Müller 😀\nnew\nč Ċ\n"));
        }
        let written = files.call("write_file", json!({"path": "f", "content": "é\n"})).await;
        assert_eq!(text(&written), "Replaced f (6 bytes, still UTF-16).");
        assert_eq!(fs::read(files.path("f")).unwrap(), utf16("é\n", order));
    }
}

#[tokio::test]
async fn pages_are_whole_wherever_the_reader_s_chunks_end() {
    let files = Served::files(&[]).await;
    let mut random = fastrand::Rng::with_seed(1);
    let lines = [3, 0, 40_000, 17, 25_000, 100_001, 0, 9].map(|length| {
        String::from_iter((0..length).map(|_| ['a', 'é', '€', '😀'][random.usize(..4)])) + "\n"
    });
    let whole = lines.concat();
    let crlf = whole.replace('\n', "\r\n");
    for saved in [utf16(&crlf, u16::to_le_bytes), crlf.into(), whole.replace('\n', "\r").into()] {
        write(&files.root, "f", saved);
        let (mut read, mut next) = (String::new(), json!({"path": "f"}));
        loop {
            let page = structured(&files.call("read_file", next).await);
            read += page["content"].as_str().unwrap();
            assert_eq!(page["total_lines"], lines.len());
            let Some(offset) = page.get("next_offset") else { break };
            next = json!({"path": "f", "offset": offset, "column": page["next_column"]});
        }
        assert!(read == whole);
        for column in [4, 5, 6, 100] {
            let past = files.call("read_file", json!({"path": "f", "column": column})).await;
            refusal(&past, "FS_OUT_OF_RANGE");
        }
    }
}

#[tokio::test]
async fn grep_searches_past_a_late_nul_and_through_a_long_line() {
    let log = format!("error one\n{}\0\0error two\n", "fine\n".repeat(30_000));
    let files = Served::files(&[("log", &log)]).await;
    write(&files.root, "wide", format!("error\n{}\nerror\n", "x".repeat(5 << 20)));
    assert_eq!(
        text(&files.call("grep", json!({"pattern": "error"})).await),
        "log:1:error one\nlog:30002:␀␀error two\nwide:1:error\nwide:3:error"
    );
    let read = files.call("read_file", json!({"path": "log"})).await;
    assert_has(&refusal(&read, "FS_NOT_TEXT").message, "line 30002 has a NUL");
}

#[tokio::test]
async fn grep_says_what_it_could_not_search() {
    let files = Served::files(&[("shared/a", "other\n"), ("src/plain", "other\n")]).await;
    write(&files.root, "src/latin", b"Herr M\xfcller\n");
    (0..12).for_each(|n| write(&files.root, &format!("src/{n:02}.bin"), "Müller\0"));
    symlink("../shared", files.path("src/linked")).unwrap();

    let missed = files.call("grep", json!({"pattern": "Müller", "path": "src"})).await;
    for part in [
        "Nothing was found, but not everything could be searched.",
        "[Not UTF-8, so characters beyond ASCII could not match: \"src/latin\".]",
        "not entered unless named as path: \"src/linked\".]",
        "\"src/09.bin\" and 2 more.]",
    ] {
        assert_has(&text(&missed), part);
    }
    let skipped = &structured(&missed)["skipped"];
    assert_eq!(skipped["other_encoding"], json!({"count": 1, "paths": ["src/latin"]}));
    assert_eq!(skipped["binary"]["count"], 12);

    let by_name = files.call("grep", json!({"pattern": "M.ller", "path": "src/latin"})).await;
    assert_has(&text(&by_name), "src/latin:1:Herr M\u{fffd}ller\n[Not UTF-8");
    let listed = files.call("glob", json!({"pattern": "**/a", "path": "src"})).await;
    assert_eq!(structured(&listed)["skipped"]["linked_folder"]["paths"], json!(["src/linked"]));
    let complete = files.call("grep", json!({"pattern": "Müller", "include": "plain"})).await;
    assert_eq!(text(&complete), "No line matches.");
    assert_eq!(structured(&complete), json!({"matches": [], "truncated": false}));
}
