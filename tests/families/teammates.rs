//! Spawning, stopping and mailing teammates.

use super::*;

/// Leaves its token and a daemon's id in files, for the test to act on, and stays.
pub(super) const PUPPET: [&str; 3] = [
    "sh",
    "-c",
    r#"echo "$TOOLGATE_TOKEN"; [ "$TOOLGATE_TASK" != fail ] || exit 3
       setsid sleep 600 & echo "$TOOLGATE_TOKEN $!" >$$; mv $$ "$TOOLGATE_MEMBER"; wait"#,
];

on_both_databases!(
    a_real_runner_claims_a_task_over_mcp_and_reports_back,
    a_teammate_is_no_wider_than_its_lead_and_teams_are_capped,
    roster_mail_and_tasks_survive_their_provider,
);

impl Rig {
    /// The new teammate, and its daemon's id.
    pub(super) async fn puppet(&self, spawner: &Agent, name: &str) -> (Agent, u32) {
        text(&spawner.call("team_spawn", json!({"name": name, "task": "wait"})).await);
        self.take_over(name).await
    }

    async fn take_over(&self, name: &str) -> (Agent, u32) {
        let file = self.folder.path().join(name);
        eventually("a runner", async || file.exists()).await;
        let left = std::fs::read_to_string(file).unwrap();
        let (token, daemon) = left.trim().split_once(' ').unwrap();
        (Agent(self.client_as(|it| it.token = Some(token.into()))), daemon.parse().unwrap())
    }
}

async fn states(lead: &Agent) -> Value {
    column(&lead.get("team_members", json!({})).await["members"], "state")
}

async fn a_real_runner_claims_a_task_over_mcp_and_reports_back(rig: Rig) {
    let (python, script) = (peer("venv/bin/python"), project().join("tests/peers/teammate.py"));
    let _team = rig.team(&[python.to_str().unwrap(), script.to_str().unwrap()]).await;
    let (lead, task) = (rig.agent("lead's"), "--help; $(touch pwned) `x` 'é'\nsecond line");
    lead.get("team_task_create", json!({"title": "Work"})).await;
    let member = lead.get("team_spawn", json!({"task": task})).await;
    let mail = lead.get("team_inbox", json!({"wait_seconds": 55})).await["messages"][0].take();
    assert_eq!([&mail["from"], &mail["text"]], ["teammate-1", &format!("Done: {task}")]);
    let task = lead.get("team_task_list", json!({})).await["tasks"][0].take();
    assert_eq!([&task["owner"], &task["status"]], ["teammate-1", "done"]);
    eventually("its exit", async || states(&lead).await == json!(["exited"])).await;
    assert_eq!(
        lead.get("chat_trace", json!({})).await["descendants"][0]["chat_id"],
        member["chat_id"]
    );
    assert!(!rig.folder.path().join("pwned").exists());
    assert_eq!(states(&rig.agent("another")).await, json!([]));
}

async fn a_teammate_is_no_wider_than_its_lead_and_teams_are_capped(rig: Rig) {
    let (_team, _tools) = (rig.team(&PUPPET).await, rig.scripted(&["a", "b", "c"]).await);
    let lead = rig.agent_as("c", |it| it.deny = Some("a".into()));
    lead.get("team_spawn", json!({"name": "first", "task": "wait", "deny": ["b"]})).await;
    let (first, daemon) = rig.take_over("first").await;
    let (second, _) = rig.puppet(&first, "second").await;
    let tools = second.0.list_tools().await.unwrap().tools;
    assert_eq!(Vec::from_iter(tools.iter().map(|it| &it.name).filter(|it| it.len() == 1)), ["c"]);
    assert_eq!(second.get("team_members", json!({})).await["you"], "second");
    assert!(second.record_of("c").await.is_err());

    let spawn = async |agent: &Agent, name: &str| {
        agent.call("team_spawn", json!({"name": name, "task": "wait"})).await
    };
    assert_has(&refusal(&spawn(&second, "third").await, "TEAM_LIMIT").message, "max_depth");
    refusal(&spawn(&lead, "first").await, "TEAM_NAME_TAKEN");
    refusal(&spawn(&lead, "../x").await, "INVALID_ARGS");
    let racing = futures_util::future::join_all((0..10).map(|_| spawn(&lead, ""))).await;
    assert_eq!(racing.iter().filter(|it| it.code() == Some("TEAM_LIMIT")).count(), 4);

    refusal(&second.call("team_interrupt", json!({"name": "first"})).await, "TEAM_NOT_PERMITTED");
    assert_eq!(lead.get("team_interrupt", json!({"name": "first"})).await["state"], "interrupted");
    assert!(!is_running(daemon));
    assert_eq!(states(&lead).await[1], "interrupted", "with its own teammate");
    let deleting = lead.0.delete_chat(DeleteChatRequest { chat_id: "c".into() }).await;
    assert_has(&deleting.unwrap_err().to_string(), "Interrupt it first");
    lead.get("team_spawn", json!({"name": "failing", "task": "fail"})).await;
    let notice = lead.call("team_inbox", json!({"wait_seconds": 55})).await;
    assert_eq!(text(&notice), "From failing: [Its process exited with 3.] [its token]");
    let seen_by_a_sibling =
        rig.take_over("teammate-3").await.0.call("team_members", json!({})).await;
    assert!(!text(&seen_by_a_sibling).contains("its token"));
}

async fn roster_mail_and_tasks_survive_their_provider(rig: Rig) {
    let (mut team, lead) = (rig.team(&PUPPET).await, rig.agent("c"));
    let (mate, daemon) = rig.puppet(&lead, "mate").await;
    let send = async |agent: &Agent, to: &str, text: &str| {
        agent.call("team_send", json!({"to": to, "text": text})).await
    };
    refusal(&send(&lead, "nobody", "").await, "TEAM_NO_SUCH_MEMBER");
    let (waited, _) = tokio::join!(
        mate.call("team_inbox", json!({"wait_seconds": 55})),
        send(&lead, "*", "to all")
    );
    assert_eq!(text(&waited), "From lead: to all");
    for words in ["one\0", "two"] {
        text(&send(&mate, "lead", words).await);
    }
    lead.get("team_task_create", json!({"title": "Kept"})).await;

    team.kill().await;
    rig.until_providers(1).await;
    eventually("the runner's end", async || !is_running(daemon)).await;
    let _without_a_runner = rig.team(&[]).await;
    assert_eq!(states(&lead).await, json!(["lost"]));
    assert_eq!(lead.get("team_task_list", json!({})).await["tasks"][0]["title"], "Kept");
    for (again, expected) in
        [(false, json!(["one\0", "two"])), (false, json!([])), (true, json!(["one\0", "two"]))]
    {
        assert_eq!(
            column(&lead.get("team_inbox", json!({"again": again})).await["messages"], "text"),
            expected
        );
    }
    assert_has(
        &refusal(&lead.call("team_spawn", json!({"task": "x"})).await, "TEAM_NO_RUNNER").message,
        "--runner",
    );
    refusal(&rig.agent("").call("team_inbox", json!({})).await, "TEAM_CHAT_REQUIRED");
    lead.0.delete_chat(DeleteChatRequest { chat_id: "c".into() }).await.unwrap();
    assert_has(&mate.0.list_tools().await.unwrap_err().to_string(), "has ended");
}

#[tokio::test]
async fn a_lead_in_code_mode_gets_a_teammate_in_code_mode() {
    let rig = Rig::start(false, "").await;
    let _team = rig.team(&PUPPET).await;
    let _code =
        rig.provider(&mut rig.command(&["provide", "code", "--token", &secret("ops")])).await;
    let lead = rig.agent_as("c", |it| it.mode = Some("code".into()));
    text(
        &lead
            .call(
                "run_code",
                json!({"code": "await tools.team_spawn({name: 'mate', task: 'wait'})"}),
            )
            .await,
    );
    let tools = rig.take_over("mate").await.0.0.list_tools().await.unwrap().tools;
    assert_eq!(Vec::from_iter(tools.iter().map(|it| &it.name)), ["run_code"]);
}

#[tokio::test]
async fn a_teammates_call_is_ruled_as_its_leads() {
    let rule =
        crate::govern::rule("no", "a", "deny", "when = \"args.n > 1 && caller.subject == 'ann'\"");
    let rig = Rig::with(&rule).await;
    let (_team, _tool) = (rig.team(&PUPPET).await, rig.scripted(&["a"]).await.answering("ran"));
    let (teammate, _) = rig.puppet(&rig.agent("c"), "first").await;
    text(&teammate.call("a", json!({"n": 1})).await);
    refusal(&teammate.call("a", json!({"n": 2})).await, "POLICY_DENIED");
}
