//! A workspace's files and languages are served from one folder.

use std::path::Path;

use tokio::process::Command;

use crate::harness::*;

fn provide(gateway: &Gateway, kind: &str, root: &Path, flags: &[&str]) -> Command {
    let mut command = gateway.command(&["provide", kind]);
    command.args(flags).arg("--root").arg(root);
    command
}

fn real(root: &Path) -> String {
    root.canonicalize().unwrap().display().to_string()
}

async fn assert_refused(command: &mut Command, folders: [&Path; 2]) -> String {
    let ended = Process::start(command).ended().await;
    assert_eq!(ended.code, Some(2), "{}", ended.err);
    assert_has(&ended.err, "FOLDER_CONFLICT");
    folders.into_iter().for_each(|it| assert_has(&ended.err, &real(it)));
    ended.err
}

#[tokio::test]
async fn a_files_provider_for_another_folder_exits_and_names_both() {
    let (gateway, a, b) = (Gateway::start().await, folder(&[("f", "a")]), folder(&[("f", "b")]));
    let mut first = gateway.provide_on("files", a.path()).await;
    assert_refused(&mut provide(&gateway, "files", b.path(), &[]), [a.path(), b.path()]).await;
    for command in [&["providers"][..], &["providers", "--json"], &["why", "write_file"]] {
        assert_has(&gateway.cli(command).await.out, &real(a.path()));
    }
    let state = reqwest::get(format!("{}/console/providers", gateway.url)).await.unwrap();
    assert_has(&state.text().await.unwrap(), &real(a.path()));

    first.kill().await;
    gateway.until_providers(0).await;
    refusal(
        &gateway.call("write_file", json!({"path": "f", "content": "a"})).await,
        "UNKNOWN_TOOL",
    );
    let why = gateway.cli(&["why", "write_file"]).await.out;
    assert_has(&why, &format!("{} keeps its place", real(a.path())));
    assert_has(&why, "for 2 minutes");
    let second = Process::start(&mut provide(&gateway, "files", b.path(), &[]));
    second.logged("is active").await;
    assert_has(&text(&gateway.call("read_file", json!({"path": "f"})).await), "b");
}

#[tokio::test]
async fn a_folder_that_is_offered_while_the_right_one_restarts_gets_no_write() {
    let (gateway, a, b) = (Gateway::start().await, folder(&[]), folder(&[]));
    let mut right = gateway.provide_on("files", a.path()).await;
    let write = async || gateway.call("write_file", json!({"path": "f", "content": "a"})).await;
    for signal in [Signal::KILL, Signal::TERM] {
        right.signal(signal);
        right.ended().await;
        gateway.until_providers(0).await;
        let mut wrong = Process::start(&mut provide(&gateway, "files", b.path(), &[]));
        wrong.logged("FOLDER_RESERVED").await;
        refusal(&write().await, "UNKNOWN_TOOL");
        right = Process::start(&mut provide(&gateway, "files", a.path(), &[]));
        right.logged("is active").await;
        text(&write().await);
        assert_eq!(wrong.ended().await.code, Some(2));
    }
    assert_eq!([&a, &b].map(|it| it.path().join("f").exists()), [true, false]);
}

#[tokio::test]
async fn a_folder_that_is_offered_while_the_gateway_restarts_comes_second() {
    let (address, a, b) = (own_address(), folder(&[("f", "first")]), folder(&[]));
    let serve =
        async || Gateway::from_command(&mut toolgate(["serve", "--listen", &address])).await;
    let mut gateway = serve().await;
    let _right = gateway.provide_on("files", a.path()).await;
    gateway.process.kill().await;
    let mut wrong = Process::start(&mut provide(&gateway, "files", b.path(), &[]));
    wrong.logged("no gateway answers").await;
    let gateway = serve().await;
    wrong.logged("come back first").await;
    assert_eq!(wrong.ended().await.code, Some(2));
    assert_has(&text(&gateway.call("read_file", json!({"path": "f"})).await), "first");
}

#[tokio::test]
async fn a_provider_that_is_restarted_in_a_loop_does_not_get_in_while_the_right_one_restarts() {
    let (gateway, a, b) = (Gateway::start().await, folder(&[("f", "first")]), folder(&[]));
    let mut right = gateway.provide_on("files", a.path()).await;
    let start_wrong = async || {
        assert_refused(&mut provide(&gateway, "files", b.path(), &[]), [a.path(), b.path()]).await
    };
    for _ in 0..3 {
        start_wrong().await;
    }
    right.kill().await;
    gateway.until_providers(0).await;
    assert_has(&start_wrong().await, "in case it is restarting");
    let _again = gateway.provide_on("files", a.path()).await;
    assert_has(&text(&gateway.call("read_file", json!({"path": "f"})).await), "first");
}

#[tokio::test]
async fn replicas_share_a_folder_or_a_volume_and_workspaces_share_nothing() {
    let (gateway, a, b) = (Gateway::start().await, folder(&[]), folder(&[]));
    let link = b.path().join("link");
    std::os::unix::fs::symlink(a.path(), &link).unwrap();
    let mut running = Vec::new();
    for (root, flag) in [
        (a.path(), "--volume=shared"),
        (b.path(), "--volume=shared"),
        (b.path(), "--workspace=own"),
        (a.path(), "--workspace=linked"),
        (&link, "--workspace=linked"),
    ] {
        running.push(gateway.provider(&mut provide(&gateway, "files", root, &[flag])).await);
    }
    let c = folder(&[]);
    let mut other = provide(&gateway, "files", c.path(), &["--volume=other"]);
    assert_has(&assert_refused(&mut other, [c.path(); 2]).await, "(volume \"shared\")");
}

#[tokio::test]
async fn each_language_is_served_from_one_folder() {
    let gateway = Gateway::start().await;
    let (a, b) = (folder(&[]), folder(&[("m.c", "int answer(void) { return 42; }\n")]));
    let lsp = |root: &Path, server: &str| {
        let mut command = provide(&gateway, "lsp", root, &["--server", server]);
        command.env("PATH", "");
        command
    };
    let _python = gateway.provider(&mut lsp(a.path(), "py=/bin/cat")).await;
    let said = assert_refused(&mut lsp(b.path(), "c,py=/bin/cat"), [a.path(), b.path()]).await;
    assert_has(&said, "lsp for .py files");
    let clangd = format!("c=/usr/bin/env 'PATH={}' clangd", path_with(&["clangd"]));
    let _c = gateway.provider(&mut lsp(b.path(), &clangd)).await;
    let question = json!({"operation": "document_symbols", "path": "m.c"});
    assert_has(&text(&gateway.call("lsp", question).await), "answer");
}

#[tokio::test]
async fn an_offer_that_names_no_folder_cannot_join_one_that_does() {
    let gateway = Gateway::start().await;
    let _named = Scripted::offering(&gateway, [on_folder("t", "/a")]).await;
    let status =
        Scripted::attach(&gateway, hello()).await.rejected("FOLDER_CONFLICT", [offer("t")]).await;
    assert_has(
        &status.reason.unwrap().message,
        "from /a. If your tools do something else, rename them",
    );
}

#[tokio::test]
async fn of_two_standbys_on_different_folders_only_one_is_kept() {
    let gateway = Gateway::start().await;
    let holder =
        Scripted::offering(&gateway, [offer_with("t", |it| it.title = "old".into())]).await;
    let mut standbys = Vec::new();
    for path in ["/a", "/b"] {
        let mut provider = Scripted::attach(&gateway, hello()).await;
        assert_eq!(
            provider.register("main", [on_folder("t", path)]).await.state(),
            BundleState::Standby
        );
        standbys.push(provider);
    }
    drop(holder);
    assert_eq!(standbys[0].status().await.state(), BundleState::Active);
    let status = standbys[1].status().await;
    assert_eq!(
        (status.state(), &*status.reason.unwrap().code),
        (BundleState::Rejected, "FOLDER_CONFLICT")
    );
}
