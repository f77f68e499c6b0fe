//! Files that other providers and programs use at the same time, and calls that take much work.

use std::{
    fs::{self, File},
    io::Write,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::future::join_all;

use super::Served;
use crate::harness::*;

fn slots(word: &str, count: usize) -> String {
    (0..count).map(|n| format!("<{word} {n}>\n")).collect()
}

fn edit(path: &str, old: &str, new: &str) -> Value {
    json!({"path": path, "old": old, "new": new})
}

fn fill_slot(n: usize, word: &str) -> Value {
    edit("f", &format!("<empty {n}>"), &format!("<{word} {n}>"))
}

impl Served {
    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.root.path()).unwrap();
        let mut names =
            Vec::from_iter(entries.map(|it| it.unwrap().file_name().display().to_string()));
        names.sort();
        names
    }

    async fn until_running(&self, count: u32) {
        eventually("running calls", async || self.providers().await[0].running_calls == count)
            .await;
    }

    fn peak_memory(&self) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.provider.id)).unwrap();
        let kib = status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap();
        kib.parse::<usize>().unwrap() << 10
    }
}

#[tokio::test]
async fn edits_through_two_providers_all_stay() {
    let files = Served::files(&[]).await;
    let other = Gateway::start().await;
    let _second = other.provide_on("files", files.root.path()).await;
    for is_linked in [false, true] {
        write(&files.root, "f", slots("empty", 100));
        if is_linked {
            fs::hard_link(files.path("f"), files.path("link")).unwrap();
        }
        let through = |n| if n % 2 == 0 { &files.gateway } else { &other };
        let edits = (0..100).map(|n| through(n).call("edit_file", fill_slot(n, "filled")));
        join_all(edits).await.iter().for_each(|result| drop(text(result)));
        assert_eq!(files.read("f"), slots("filled", 100));
    }
    assert_eq!(files.names(), ["f", "link"]);
}

#[tokio::test]
async fn lines_that_a_program_appends_during_edits_all_stay() {
    let files = Served::files(&[]).await;
    for (word, pause) in [("filled", 1), ("ok", 1), ("filled", 15)] {
        write(&files.root, "f", slots("empty", 60));
        let (path, stop) = (files.path("f"), Arc::new(AtomicBool::new(false)));
        let stopped = stop.clone();
        let appender = tokio::task::spawn_blocking(move || {
            let mut appended = String::new();
            while !stopped.load(Relaxed) && Arc::strong_count(&stopped) > 1 {
                let line = format!("line at {}\n", appended.len());
                File::options()
                    .append(true)
                    .open(&path)
                    .unwrap()
                    .write_all(line.as_bytes())
                    .unwrap();
                appended += &line;
                std::thread::sleep(Duration::from_millis(pause));
            }
            appended
        });
        for n in 0..60 {
            text(&files.gateway.call("edit_file", fill_slot(n, word)).await);
        }
        stop.store(true, Relaxed);
        let appended = appender.await.unwrap();
        assert_eq!(files.read("f"), slots(word, 60) + &appended);
    }
    assert_eq!(files.names(), ["f"]);
}

#[tokio::test]
async fn a_program_that_keeps_a_file_open_for_writing_loses_nothing() {
    let files = Served::files(&[("log", "one\n")]).await;
    let mut log = File::options().append(true).open(files.path("log")).unwrap();
    text(&files.call("edit_file", edit("log", "one", "ONE")).await);
    log.write_all(b"two\n").unwrap();
    let longer = files.call("edit_file", edit("log", "two", "second")).await;
    assert!(refusal(&longer, "FS_BUSY").retryable);
    assert_eq!(files.read("log"), "ONE\ntwo\n");

    text(&files.call("write_file", json!({"path": "log", "content": "new\n"})).await);
    log.write_all(b"three\n").unwrap();
    drop(log);
    let _follower = File::open(files.path("log")).unwrap();
    text(&files.call("edit_file", edit("log", "three", "3")).await);
    assert_eq!(files.read("log"), "new\n3\n");
}

#[tokio::test]
async fn a_write_or_edit_reaches_every_hard_link() {
    let files = Served::files(&[("f", "one two\n")]).await;
    fs::hard_link(files.path("f"), files.path("link")).unwrap();
    for reader in [None, Some(File::open(files.path("f")).unwrap())] {
        for (tool, arguments, expected) in [
            ("write_file", json!({"path": "f", "content": "a b c d e f\n"}), "a b c d e f\n"),
            ("edit_file", edit("link", "b", "long"), "a long c d e f\n"),
            ("edit_file", edit("f", " c d", ""), "a long e f\n"),
            ("edit_file", edit("f", "long", "LONG"), "a LONG e f\n"),
            ("write_file", json!({"path": "link", "content": ""}), ""),
        ] {
            text(&files.call(tool, arguments).await);
            assert_eq!([files.read("f"), files.read("link")], [expected; 2], "{reader:?}");
        }
    }
    assert_eq!(files.names(), ["f", "link"]);
}

#[tokio::test]
async fn a_write_that_is_cancelled_while_it_waits_never_lands_and_holds_up_no_other() {
    let files = Served::files(&[("f", "kept")]).await;
    let locked = File::open(files.path("f")).unwrap();
    locked.lock().unwrap();
    let mut waiting = vec![files.start_call("edit_file", edit("f", "kept", "edited"))];
    let lost = json!({"path": "f", "content": "written"});
    waiting.extend((0..40).map(|_| files.start_call("write_file", &lost)));
    files.until_running(41).await;
    text(&files.call("write_file", json!({"path": "other", "content": ""})).await);
    text(&files.call("read_file", json!({"path": "f"})).await);

    waiting.iter().for_each(|call| call.abort());
    files.until_idle().await;
    // It queues behind the cancelled ones, so they are over when it is.
    let last = files.start_call("edit_file", edit("f", "kept", "kept, and more"));
    files.until_running(1).await;
    locked.unlock().unwrap();
    text(&last.await.unwrap());
    assert_eq!(files.read("f"), "kept, and more");
}

/// Work that grew with the square of the line would outlast any patience.
#[tokio::test]
async fn every_match_in_a_very_long_line_is_replaced() {
    let files = Served::files(&[]).await;
    for (before, after) in [("", "\r\n"), ("first\r\n", "")] {
        write(&files.root, "f", [before, &"abc,".repeat(1 << 20), after].concat());
        let all = json!({"path": "f", "old": ",", "new": "\n", "replace_all": true});
        assert_eq!(structured(&files.call("edit_file", all).await)["replacements"], 1 << 20);
        assert!(files.read("f") == [before, &"abc\r\n".repeat(1 << 20), after].concat());
    }
}

#[tokio::test]
async fn slow_searches_hold_up_no_other_tool() {
    let files = Served::files(&[("small", "text\n")]).await;
    let mut random = fastrand::Rng::with_seed(1);
    let line = String::from_iter((0..2000).map(|_| if random.bool() { 'é' } else { 'a' }));
    write(&files.root, "slow/f", (line + "\n").repeat(8000));
    let slow = json!({"pattern": r"a\w{40}\b\w{20}", "path": "slow"});
    let searches = Vec::from_iter((0..8).map(|_| files.start_call("grep", &slow)));
    files.until_running(8).await;
    text(&files.call("read_file", json!({"path": "small"})).await);
    text(&files.call("edit_file", edit("small", "text", "word")).await);
    text(&files.call("glob", json!({"pattern": "*"})).await);
    text(&files.call("grep", json!({"pattern": "word", "path": "small"})).await);
    assert!(searches.iter().all(|search| !search.is_finished()));
}

#[tokio::test]
async fn reads_of_a_large_file_hold_a_page_each_and_no_small_read_up() {
    let files = Served::files(&[("small", "x")]).await;
    write(&files.root, "large", format!("{}\n", "x".repeat(999)).repeat(16_000));
    text(&files.call("read_file", json!({"path": "small"})).await);
    let before = files.peak_memory();
    let line = json!({"path": "large", "offset": 15_999, "limit": 1});
    let reads = Vec::from_iter((0..24).map(|_| files.start_call("read_file", &line)));
    eventually("the first read", async || reads.iter().any(|it| it.is_finished())).await;
    text(&files.gateway.call("read_file", json!({"path": "small"})).await);
    assert!(reads.iter().filter(|it| !it.is_finished()).count() > 8);
    for page in join_all(reads).await {
        assert_eq!(structured(&page.unwrap())["total_lines"], 16_000);
    }
    let growth = files.peak_memory() - before;
    assert!(growth < 32 << 20, "{growth}");
}
