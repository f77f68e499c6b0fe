//! Rules that deny, tools' rates, and what `why` says of them.

use super::*;
use crate::{access::sees, bridge::self_checking, harness::mcp::Mcp};

const PRODUCTION: &str = r#"when = 'args.table.startsWith("prod_")'
message = "Production tables are changed by migrations.""#;

#[tokio::test]
async fn a_rule_denies_through_both_doors_and_changes_no_listing() {
    let gateway = Gateway::with(&rule("keep-production", "db__*", "deny", PRODUCTION)).await;
    let mut provider = Scripted::offering(&gateway, [offer("db__drop"), offer("other")]).await;
    assert_eq!(gateway.offered().await, ["db__drop", "other"]);

    let denial =
        refusal(&gateway.call("db__drop", r#"{"table": "\u0070rod_a"}"#).await, "POLICY_DENIED");
    assert_has(
        &denial.message,
        "\"keep-production\" forbids this call, so it did not run. Production tables",
    );
    assert!(!denial.retryable);
    assert_has(
        &refusal(&gateway.call("db__drop", "{}").await, "POLICY_DENIED").message,
        "no field \"table\"",
    );
    refusal(
        &gateway.call("db__drop", r#"{"table": "prod_a", "table": "a"}"#).await,
        "INVALID_ARGS",
    );
    let large = [
        json!({"table": "prod_a", "pad": "x".repeat(100_000)}),
        json!({"table": "prod_a", "pad": vec![0; 200_000]}),
    ];
    for mcp in Mcp::both(&gateway).await {
        for arguments in [json!({"table": "prod_a"})].iter().chain(&large) {
            assert_has(&mcp.call("db__drop", arguments.clone()).await.to_string(), "POLICY_DENIED");
        }
    }
    provider.expect_nothing().await;
    let _answering = provider.answering("ran");
    text(&gateway.call("db__drop", json!({"table": "test", "pad": vec![0; 200_000]})).await);
    text(&gateway.call("other", json!({"table": "prod_a"})).await);
}

#[tokio::test]
async fn text_after_the_arguments_is_refused_at_every_size_that_a_rule_reads() {
    let gateway = Gateway::with(&rule("keep-production", "db__*", "deny", PRODUCTION)).await;
    let _answering = Scripted::offering(&gateway, [offer("db__drop")]).await.answering("ran");
    for bytes in [10, 100_000, 400_000] {
        let arguments = json!({"table": "test", "pad": "x".repeat(bytes)});
        text(&gateway.call("db__drop", format!(" {arguments}\r\n")).await);
        for tail in [r#"{"table": "prod_a"}"#, "\u{c}"] {
            refusal(&gateway.call("db__drop", format!("{arguments}{tail}")).await, "INVALID_ARGS");
        }
    }
}

#[tokio::test]
async fn a_scripts_call_and_a_sub_agents_are_ruled_as_their_subjects() {
    let rules =
        rule("no-ada", "t", "deny", "when = \"caller.subject == 'ada' && caller.chat == 'c'\"");
    let gateway = Guarded::with(
        &(rules
            + &key("ada", "caller", "")
            + &key("code", "provider", "workspace = '*'\nallow = ['run_code']")),
    )
    .await;
    let _answering = gateway.offering(&["t"]).await.answering("ran");
    let _code = gateway
        .provider(gateway.command(&["provide", "code"]).env("TOOLGATE_TOKEN", secret("code")))
        .await;
    let mint = async |mode: &str| {
        let terms = MintTokenRequest { chat: "c".into(), mode: mode.into(), ..Default::default() };
        gateway.holder(&gateway.as_key("ada").mint_token(terms).await.unwrap().token)
    };
    refusal(&call(&mint("direct").await, "t", "{}").await, "POLICY_DENIED");
    let script = json!({"code": "try { await tools.t({}) } catch (error) { return error.code }"});
    assert_has(&text(&call(&mint("code").await, "run_code", script).await), "POLICY_DENIED");
    text(&call(&gateway.as_key("ada"), "t", "{}").await);
}

#[tokio::test]
async fn a_value_that_a_lenient_provider_would_convert_cannot_slip_past() {
    let gateway = Gateway::with(&rule("not-one", "ruled", "deny", "when = 'args.id == 1'")).await;
    let schema = json!({"type": "object", "properties": {"id": {"type": "integer"}}});
    let offers = ["ruled", "free"].map(|it| self_checking(it, &schema.to_string()));
    let _answering = Scripted::offering(&gateway, offers).await.answering("ran");
    text(&gateway.call("free", json!({"id": "1"})).await);
    refusal(&gateway.call("ruled", json!({"id": "1"})).await, "INVALID_ARGS");
    refusal(&gateway.call("ruled", r#"{"id": 1.0}"#).await, "POLICY_DENIED");
}

#[tokio::test]
async fn a_costly_rule_is_cut_off_and_counts_as_matching() {
    let when = "when = 'args.all.exists(a, args.all.exists(b, a + b < 0))'";
    let gateway = Gateway::with(&rule("pairs", "t", "deny", when)).await;
    let _answering = Scripted::offering(&gateway, [offer("t")]).await.answering("ran");
    text(&gateway.call("t", json!({"all": vec![1; 50]})).await);
    let denial =
        refusal(&gateway.call("t", json!({"all": vec![1; 100_000]})).await, "POLICY_DENIED");
    assert_has(&denial.message, "too much work");
}

#[tokio::test]
async fn a_broken_rule_is_named_and_a_reload_keeps_the_old_ones() {
    let gateway = Guarded::with(&rule("old", "t", "deny", "")).await;
    let _answering = gateway.offering(&["t"]).await.answering("ran");
    gateway.reload(&rule("new", "t", "deny", "when = 'true && args.a.startswith(1)'")).await;
    assert_has(&gateway.process.log(), "in the when of the rule \"new\", line 1, column ");
    refusal(&gateway.call("t", "{}").await, "POLICY_DENIED");
    gateway.reload("").await;
    text(&gateway.call("t", "{}").await);

    for (settings, expected) in [
        (rule("a", "t", "deny", "").repeat(2), "two rules are named"),
        (rule("a", "t", "allow", ""), "expected `deny` or `ask`"),
        (rule("a", "t", "deny", "approver = 'caller'"), "has no approver"),
        ("[groups.a]\nallow = ['*']".into(), "groups_claim"),
        ("[approvals]\nwebhook = 'hooks.example.com'".into(), "must be an https://"),
    ] {
        let folder = folder(&[("t.toml", &settings)]);
        let ended =
            Process::start(toolgate(["check", "t.toml"]).current_dir(folder.path())).ended().await;
        assert_has(&ended.err, expected);
    }
}

#[tokio::test]
async fn why_says_which_rule_would_decide_without_calling() {
    let rules = rule("keep-production", "db__*", "deny", PRODUCTION)
        + &rule("review", "db__drop", "ask", "");
    let gateway = Guarded::with(&(rules + &key("ada", "caller", ""))).await;
    let mut provider = gateway.offering(&["db__drop", "db__read"]).await;
    for (tool, arguments, callable, kinds) in [
        ("db__drop", r#"{"table": "prod_a"}"#, false, "rule_denies served"),
        ("db__drop", r#"{"table": "a"}"#, true, "served rule_asks"),
        ("db__read", r#"{"table": "a"}"#, true, "served rules_pass"),
        ("db__drop", "", true, "served rule_asks rule_depends"),
        ("db__drop", "[", false, "invalid_args served"),
    ] {
        let why =
            json_as(&gateway, "admin", &["why", tool, "--as", "ada", "--args", arguments]).await;
        let found = Vec::from_iter(
            why["findings"].as_array().unwrap().iter().map(|it| it["kind"].as_str().unwrap()),
        );
        assert_eq!((why["callable"] == true, &*found.join(" ")), (callable, kinds), "{why}");
    }
    provider.expect_nothing().await;
    assert_eq!(pending(&gateway.client).await, []);
}

#[tokio::test]
async fn a_glob_that_guards_nothing_is_reported_with_the_near_names() {
    let gateway = Guarded::with(
        &(rule("typo", "own__drop_tabel", "deny", "")
            + &key("ada", "caller", "deny = ['drop_table']")),
    )
    .await;
    let _provider = gateway.offering(&["own__drop_table", "own__send"]).await;
    assert_eq!(
        sees(
            &gateway
                .client_as(|it| (it.token, it.deny) = (Some(secret("admin")), Some("send".into())))
        )
        .await,
        "own__drop_table own__send"
    );
    let effect = "matches no offered tool, so it has no effect.";
    let why = run_as(&gateway, "admin", &["why", "own__drop_table", "--as", "ada"]).await;
    assert_has(
        &why,
        &format!(
            "\"drop_table\" in the key's deny list {effect}\n  Remedy: Did you mean own__drop_table?"
        ),
    );
    for warning in [
        format!("\"own__drop_tabel\" in the rule \"typo\" {effect} Did you mean own__drop_table?"),
        format!(
            "\"drop_table\" in the deny list of the key \"ada\" {effect} Did you mean own__drop_table?"
        ),
        format!("\"send\" in a caller's toolgate-deny header {effect} Did you mean own__send?"),
    ] {
        gateway.process.logged(&warning).await;
        let state = mcp::http()
            .get(format!("{}/console/overview", gateway.url))
            .bearer_auth(secret("admin"));
        let problems = mcp::answer(state).await.1["problems"].take();
        assert!(problems.as_array().unwrap().iter().any(|it| it["text"] == warning), "{problems}");
    }
}

#[tokio::test]
async fn a_tools_rate_is_for_all_callers_or_for_each() {
    let rates = "[[rates]]\ntools = ['shared_*']\ncalls = 2\nper = '1h'\n\
                 [[rates]]\ntools = ['own']\ncalls = 1\nper = '1h'\neach_subject = true\n";
    let gateway = Guarded::with(&(key("ada", "caller", "") + rates)).await;
    let _answering =
        gateway.offering(&["shared_a", "shared_b", "own", "free"]).await.answering("ran");
    let (ada, admin) = (&gateway.as_key("ada"), &gateway.client);
    for (client, tool, is_let_through) in [
        (ada, "shared_a", true),
        (admin, "shared_b", true),
        (admin, "shared_a", false),
        (ada, "own", true),
        (ada, "own", false),
        (admin, "own", true),
        (ada, "free", true),
    ] {
        let result = call(client, tool, "{}").await;
        assert_eq!(result.code(), (!is_let_through).then_some("RATE_LIMITED"), "{tool}");
        assert!(result.error.is_none_or(|it| it.retry_after_ms > Some(1_000_000)));
    }
}
