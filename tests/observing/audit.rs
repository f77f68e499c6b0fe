//! The audit log when its file is full, stalls, is rotated or is left by a process that ends.

use std::{fs, io::Read, path::PathBuf};

use futures_util::future::join_all;
use rustix::{
    fs::{CWD, Mode, mkfifoat},
    process::{Pid, Resource, Rlimit, prlimit},
};
use tempfile::TempDir;

use super::*;

fn log_in(folder: &TempDir) -> PathBuf {
    folder.path().join("audit")
}

async fn auditing(path: impl AsRef<std::ffi::OsStr>, flags: &[&str]) -> Gateway {
    let mut serve = toolgate(["serve", "--listen=127.0.0.1:0", "--audit-log"]);
    Gateway::from_command(serve.arg(path).args(flags)).await
}

#[track_caller]
fn parse(text: &str) -> Vec<Value> {
    assert!(text.is_empty() || text.ends_with('\n'), "a torn line");
    text.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}

fn lines(folder: &TempDir) -> Vec<Value> {
    parse(&fs::read_to_string(log_in(folder)).unwrap())
}

fn successes(lines: &[Value]) -> usize {
    lines.iter().filter(|it| it["code"] == "OK").count()
}

fn total(lines: &[Value], field: &str) -> u64 {
    lines.iter().filter_map(|it| it[field].as_u64()).sum()
}

fn limit_files(gateway: &Gateway, bytes: Option<u64>) {
    let id = Pid::from_raw(gateway.process.id.cast_signed());
    prlimit(id, Resource::Fsize, Rlimit { current: bytes, maximum: None }).unwrap();
}

/// Returns how many ran before the first refusal.
async fn call_until_refused(gateway: &Gateway) -> usize {
    for ran in 0..10_000 {
        let result = gateway.call("t", "{}").await;
        if result.error.is_some() {
            assert!(refusal(&result, "AUDIT_UNAVAILABLE").retryable);
            return ran;
        }
    }
    panic!("no call was refused");
}

async fn stop(mut gateway: Gateway) -> String {
    gateway.process.signal(Signal::TERM);
    gateway.process.ended().await.err
}

#[tokio::test]
async fn a_call_that_cannot_be_audited_does_not_run() {
    let gateway = auditing("/dev/full", &[]).await;
    let mut provider = Scripted::offering(&gateway, [offer("t")]).await;
    assert!(refusal(&gateway.call("t", "{}").await, "AUDIT_UNAVAILABLE").retryable);
    // An Invoke would have come before this status.
    assert_eq!(provider.register("more", [offer("u")]).await.state(), BundleState::Active);
    assert_has(&scrape(&gateway).await, "toolgate_audit_up 0");
    let why = gateway.client.explain_tool("t", None).await.unwrap();
    assert_eq!((why.callable, &*why.findings[0].kind), (false, "audit"));
    gateway.process.logged("cannot write the audit log, so calls are refused").await;

    let lenient = auditing("/dev/full", &["--on-audit-failure=continue"]).await;
    let _provider = Scripted::offering(&lenient, [offer("t")]).await.answering("ran");
    assert_eq!(text(&lenient.call("t", "{}").await), "ran");
}

#[tokio::test]
async fn a_full_file_has_a_whole_line_for_each_call_that_ran_and_counts_the_refused() {
    let folder = folder(&[]);
    let gateway = auditing(log_in(&folder), &[]).await;
    let _provider = Scripted::offering(&gateway, [offer("t")]).await.answering("ran");
    limit_files(&gateway, Some(30_000));
    let ran = call_until_refused(&gateway).await;
    assert!(ran > 50);
    assert_eq!(successes(&lines(&folder)), ran);

    limit_files(&gateway, None);
    gateway.process.logged("can be written again").await;
    assert_eq!(text(&gateway.call("t", "{}").await), "ran");
    stop(gateway).await;
    let all = lines(&folder);
    assert_eq!(successes(&all), ran + 1);
    assert_eq!([total(&all, "refused_calls"), total(&all, "missed_calls")], [1, 0]);
}

#[tokio::test]
async fn a_write_that_breaks_off_is_taken_back_and_made_later() {
    let folder = folder(&[]);
    let gateway = auditing(log_in(&folder), &[]).await;
    let mut provider = Scripted::offering(&gateway, [offer("t")]).await;
    let call = gateway.start_call("t", "{}");
    let invoke = provider.invoke().await;
    limit_files(&gateway, Some(100));
    provider.finish_with(&invoke, ToolResult::default()).await;
    assert_eq!(call.await.unwrap().error, None);
    gateway.process.logged("cannot write the audit log").await;
    eventually("no torn line", async || fs::read(log_in(&folder)).unwrap().is_empty()).await;
    limit_files(&gateway, None);
    gateway.process.logged("can be written again").await;
    assert_eq!(successes(&lines(&folder)), 1);
}

/// A gateway whose audit log is a pipe, and that pipe's other end.
async fn behind_a_pipe(folder: &TempDir) -> (Gateway, fs::File) {
    let path = log_in(folder);
    mkfifoat(CWD, &path, Mode::RWXU).unwrap();
    let opening = tokio::task::spawn_blocking(|| fs::File::open(path).unwrap());
    (auditing(log_in(folder), &[]).await, opening.await.unwrap())
}

fn read_all(mut pipe: fs::File) -> Vec<Value> {
    let mut text = String::new();
    pipe.read_to_string(&mut text).unwrap();
    parse(&text)
}

#[tokio::test]
async fn a_stalled_sink_stops_calls_and_loses_no_line() {
    let folder = folder(&[]);
    let (gateway, pipe) = behind_a_pipe(&folder).await;
    let _provider = Scripted::offering(&gateway, [offer("t")]).await.answering("ran");
    let ran = call_until_refused(&gateway).await;
    let reading = tokio::task::spawn_blocking(|| read_all(pipe));
    eventually("calls again", async || gateway.call("t", "{}").await.error.is_none()).await;
    stop(gateway).await;
    assert_eq!(successes(&reading.await.unwrap()), ran + 1);
}

#[tokio::test]
async fn what_a_stalled_sink_lacks_at_exit_goes_to_the_log() {
    let folder = folder(&[]);
    let (gateway, pipe) = behind_a_pipe(&folder).await;
    let _provider = Scripted::offering(&gateway, [offer("t")]).await.answering("ran");
    let ran = call_until_refused(&gateway).await;
    let logged = stop(gateway).await.matches("may lack this line").count();
    assert!(logged > 0);
    assert_eq!(successes(&read_all(pipe)) + logged, ran);
}

#[tokio::test]
async fn an_answered_call_has_its_line_however_the_process_ends() {
    let folder = folder(&[]);
    let mut gateway = auditing(log_in(&folder), &[]).await;
    let _provider = Scripted::offering(&gateway, [offer("t")]).await.answering("ran");
    let results = join_all((0..600).map(|_| gateway.call("t", "{}"))).await;
    gateway.process.kill().await;
    assert!(results.iter().all(|it| it.error.is_none()));
    assert_eq!(successes(&lines(&folder)), 600);
}

#[tokio::test]
async fn a_call_that_a_second_signal_cuts_off_has_its_line() {
    let folder = folder(&[]);
    let gateway = auditing(log_in(&folder), &[]).await;
    let mut provider = Scripted::offering(&gateway, [offer("t")]).await;
    let _call = gateway.start_call("t", "{}");
    provider.invoke().await;
    gateway.process.signal(Signal::TERM);
    gateway.process.logged("stopping").await;
    stop(gateway).await;
    assert_eq!(lines(&folder)[0]["tool"], "t");
}

#[tokio::test]
async fn a_deleted_file_is_made_again_and_an_earlier_torn_line_spoils_no_other() {
    let folder = folder(&[("audit", r#"{"version":1,"ti"#)]);
    let gateway = auditing(log_in(&folder), &[]).await;
    gateway.call("first", "{}").await;
    let text = fs::read_to_string(log_in(&folder)).unwrap();
    let all = parse(text.strip_prefix("{\"version\":1,\"ti\n").unwrap());
    assert_eq!(json!([all[0]["missed_calls"], all[1]["tool"]]), json!([1, "first"]));
    fs::remove_file(log_in(&folder)).unwrap();
    gateway.call("second", "{}").await;
    assert_eq!(lines(&folder)[0]["tool"], "second");
}
