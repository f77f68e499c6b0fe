//! The database: its durability, its failures and its versions.

use chat_event::Kind;
use sqlx::{AnyConnection, Connection, Executor};

use super::*;

on_both_databases!(
    an_acknowledged_append_survives_a_kill,
    a_database_of_a_later_release_is_left_alone
);

async fn an_acknowledged_append_survives_a_kill(mut rig: Rig) {
    let host = rig.agent("");
    let mut seqs =
        futures_util::future::join_all((0..40).map(|_| host.say("c", &["a", "b"]))).await;
    rig.gateway.process.kill().await;
    seqs.sort();
    assert_eq!(seqs, Vec::from_iter((1..80).step_by(2)));
    rig.gateway = Rig::serve(&rig.folder).await;
    assert_eq!(rig.agent("").record_of("c").await.unwrap().len(), 80);

    rig.agent("last").call("unknown", json!({})).await;
    rig.gateway.process.signal(Signal::TERM);
    rig.gateway.process.ended().await;
    rig.gateway = Rig::serve(&rig.folder).await;
    assert_eq!(
        rig.agent("").record_of("last").await.unwrap().len(),
        1,
        "a stop writes the backlog"
    );
}

async fn a_database_of_a_later_release_is_left_alone(mut rig: Rig) {
    rig.gateway.process.kill().await;
    let file = format!("sqlite://{}", rig.folder.path().join("data/toolgate.db").display());
    let url =
        rig.postgres.as_ref().map_or(file.replace(' ', "%20"), |it| Postgres::url(&it.0.address));
    sqlx::any::install_default_drivers();
    let mut database = AnyConnection::connect(&url).await.unwrap();
    database.execute("UPDATE _sqlx_migrations SET version = 99").await.unwrap();
    let mut serve =
        Process::start(toolgate(["serve", "--config"]).arg(rig.folder.path().join("t.toml")));
    assert_has(&serve.ended().await.err, "a later Toolgate has brought it to version 99");
}

#[tokio::test]
async fn an_idle_chat_is_deleted_after_its_retention() {
    for is_postgres in [false, true] {
        let rig = Rig::start(is_postgres, "chats.retention = '2s'").await;
        let host = rig.agent("");
        host.say("idle", &["a"]).await;
        eventually("its end", async || {
            host.say("busy", &["a"]).await > 0 && host.record_of("idle").await.is_err()
        })
        .await;
        assert!(host.record_of("busy").await.unwrap().len() > 1);
    }
}

#[tokio::test]
async fn a_store_that_cannot_keep_up_delays_no_call_and_leaves_a_gap() {
    let rig = Rig::start(true, "chats.backlog_bytes = 5000").await;
    let (ann, wire) = (rig.agent("c"), &rig.postgres.as_ref().unwrap().1);
    wire.cut();
    for _ in 0..100 {
        refusal(&ann.call("unknown", json!({})).await, "UNKNOWN_TOOL");
    }
    refusal(&rig.agent("other").call("chat_list", json!({})).await, "CHAT_STORE_FAILED");
    wire.mend();
    let accounted = async || {
        let record = ann.record_of("c").await.unwrap_or_default();
        let missed: u64 = record
            .iter()
            .map(|it| if let Kind::Gap(gap) = it { gap.missed_calls } else { 0 })
            .sum();
        (missed, record.iter().filter(|it| matches!(it, Kind::Call(_))).count() as u64)
    };
    eventually(
        "every call",
        async || matches!(accounted().await, (missed @ 1.., calls) if missed + calls == 100),
    )
    .await;
    assert!(!rig.process.log().contains("hunter2"));
}

#[tokio::test]
async fn a_cluster_needs_postgres_and_shares_its_chats_and_teams() {
    let (etcd, postgres) = (Etcd::start(&[]).await, Postgres::start().await);
    let node = |flags: &[&str]| {
        let mut command = toolgate([
            "serve",
            "--listen=127.0.0.1:0",
            "--enable=chats,team",
            "--etcd",
            &etcd.address,
        ]);
        command.env("TOOLGATE_CLUSTER_SECRET", "a cluster's secret").args(flags);
        command
    };
    for (flags, why) in [
        (&[][..], "needs --database postgres://"),
        (&["--database", &Postgres::url(&own_address())], "refused"),
    ] {
        let ended = Process::start(&mut node(flags)).ended().await;
        assert!(ended.err.contains(why) && !ended.err.contains("hunter2"), "{}", ended.err);
    }
    let url = Postgres::url(&postgres.address);
    let [mut first, mut second] = [(); 2].map(|()| node(&["--database", &url]));
    let (near, far) =
        tokio::join!(Gateway::from_command(&mut first), Gateway::from_command(&mut second));
    let _providers = ["chats", "team"].map(|it| Process::start(&mut far.command(&["provide", it])));
    eventually("both families", async || near.offered().await.len() == 13).await;
    let [here, there] =
        [&near, &far].map(|it| Agent(it.client_as(|it| it.chat = Some("c".into()))));
    here.get("team_task_create", json!({"title": "shared"})).await;
    assert_eq!(
        here.get("chat_search", json!({"query": "shared"})).await["hits"][0]["source"],
        "team_task_create"
    );
    assert_eq!(there.get("team_task_list", json!({})).await["tasks"][0]["title"], "shared");
}

#[tokio::test]
async fn each_family_works_alone_and_dev_starts_it() {
    for (family, tool, count) in [("chats", "chat_list", 5), ("team", "team_members", 8)] {
        let root = folder(&[]);
        let mut command =
            toolgate(["dev", "--listen=127.0.0.1:0", "--data-dir=data", "--enable", family]);
        let dev = Gateway::from_command(command.current_dir(root.path())).await;
        let is_of_a_family =
            |name: &&String| name.starts_with("chat_") || name.starts_with("team_");
        eventually("its tools", async || {
            dev.offered().await.iter().filter(is_of_a_family).count() == count
        })
        .await;
        let agent = Agent(dev.client_as(|it| it.chat = Some("c".into())));
        agent.get(tool, json!({})).await;
        let record = agent.record_of("c").await.map_err(|it| it.to_string());
        assert_eq!(record.is_err_and(|it| it.contains("--enable chats")), family == "team");
    }
}
