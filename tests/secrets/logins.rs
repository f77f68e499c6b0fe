//! Logins at a server of the official SDK, and their tokens.

use futures_util::future::join_all;

use super::*;

#[tokio::test]
async fn on_a_laptop_opening_the_printed_link_is_all() {
    let crm = Crm::start(json!({})).await;
    let servers = json!({"mcpServers": {"crm": {"url": format!("{}/mcp", crm.origin)}}});
    let (home, work) = (folder(&[("servers.json", &servers.to_string())]), folder(&[]));
    let start = async || {
        let mut dev =
            toolgate(["dev", "--listen=127.0.0.1:0", "--servers=servers.json", "--data-dir=data"]);
        Gateway::from_command(dev.arg(work.path()).current_dir(home.path())).await
    };
    let mut dev = start().await;
    let link = link_in(&dev.process.logged("is listed only after a login").await);
    Browser::default().log_in(&link, "me").await;
    eventually("its tools", async || whoami(&dev.client).await.text() == "me").await;
    assert_eq!(crm.seen("sessions").await, 1);

    dev.process.signal(Signal::TERM);
    dev.process.ended().await;
    let dev = start().await;
    eventually("its tools", async || whoami(&dev.client).await.text() == "me").await;
    assert_eq!(dev.cli(&["logout", "crm"]).await.code, Some(0));
    Browser::default().log_in(&link_for(&dev.client, "crm__whoami").await, "other").await;
    assert_eq!(text(&whoami(&dev.client).await), "other");
}

#[tokio::test]
async fn each_subject_logs_in_and_the_listings_login_serves_nobody() {
    let company = Company::start().await;
    let Company { gateway, ada, bob, crm, .. } = &company;
    assert_eq!(why_not(gateway, "crm__whoami", "ada").await.unwrap(), "login_missing");
    company.log_in("ada", "crm__whoami").await;
    assert_eq!(text(&whoami(ada).await), "ada");
    assert_eq!(printed_for(gateway, "ada", &["read", "toolgate://crm/crm://me"]).await, "ada\n");
    for other in [bob, &gateway.client] {
        refusal(&whoami(other).await, "AUTH_REQUIRED");
    }

    let mut login = Process::start(&mut run_as(gateway, "bob", &["login", "crm"]));
    Browser::default().log_in(&login.logged("Log in at ").await, "bob").await;
    assert_eq!(login.ended().await.out, "You are logged in to crm.\n");
    assert_eq!(text(&whoami(bob).await), "bob");
    assert_eq!((crm.seen("clients").await, crm.seen("sessions").await), (1, 3));

    printed_for(gateway, "ada", &["logout", "crm"]).await;
    refusal(&whoami(ada).await, "AUTH_REQUIRED");
    assert_eq!((text(&whoami(bob).await), crm.seen("revoked").await), ("bob".into(), 2));
    for (arguments, why) in [
        (&["login", "crm", "--for-listing"][..], "role admin"),
        (&["login", "other"], "none of your tools"),
    ] {
        assert_has(&Process::start(&mut run_as(gateway, "ada", arguments)).ended().await.err, why);
    }
}

#[tokio::test]
async fn a_refused_token_is_renewed_once_and_an_outage_of_the_issuer_costs_no_login() {
    let company = Company::start().await;
    let Company { gateway, ada, crm, .. } = &company;
    company.log_in("ada", "crm__whoami").await;
    let issued = async || crm.control(json!({})).await["issued"].as_array().unwrap().len();
    for _ in 0..3 {
        let before = issued().await;
        crm.control(json!({"forget": ["access"]})).await;
        for result in join_all((0..30).map(|_| whoami(ada))).await {
            assert_eq!(text(&result), "ada");
        }
        // Ada's two, and perhaps the listing's.
        assert!((2..=4).contains(&(issued().await - before)));
    }
    assert_eq!(crm.seen("sessions").await, 2);

    // With the last, the refresh token would get no answer, so it must not be sent.
    for outage in
        [json!({"tokenStatus": 503}), json!({"tokenStatus": 429}), json!({"issuerStatus": 504})]
    {
        crm.control(outage).await;
        crm.control(json!({"forget": ["access"]})).await;
        assert!(refusal(&whoami(ada).await, "AUTH_UNAVAILABLE").retryable);
        crm.control(json!({"tokenStatus": 0, "issuerStatus": 0})).await;
        eventually("its renewal", async || whoami(ada).await.text() == "ada").await;
    }

    crm.control(json!({"forget": ["access", "refresh"]})).await;
    assert_has(&refusal(&whoami(ada).await, "AUTH_REQUIRED").message, "has expired");
    assert_eq!(why_not(gateway, "crm__whoami", "ada").await.unwrap(), "login_expired");
    company.log_in("ada", "crm__whoami").await;
    assert_eq!((text(&whoami(ada).await), crm.seen("reuses").await), ("ada".into(), 0));
}

#[tokio::test]
async fn a_refresh_token_that_a_failing_issuer_may_have_spent_is_not_sent_again() {
    let company = Company::start().await;
    let Company { ada, crm, .. } = &company;
    company.log_in("ada", "crm__whoami").await;
    crm.control(json!({"forget": ["access"], "failsAfterRefreshing": true})).await;
    assert_has(&refusal(&whoami(ada).await, "AUTH_REQUIRED").message, "has expired");
    crm.control(json!({"failsAfterRefreshing": false})).await;
    company.log_in("ada", "crm__whoami").await;
    assert_eq!((text(&whoami(ada).await), crm.seen("reuses").await), ("ada".into(), 0));
}

#[tokio::test]
async fn a_tool_that_needs_more_scope_asks_for_it_and_the_others_go_on() {
    let company = Company::start().await;
    let Company { gateway, ada, .. } = &company;
    company.log_in("ada", "crm__write").await;
    assert_has(
        &refusal(&call(ada, "crm__write", "{}").await, "AUTH_REQUIRED").message,
        "more scope",
    );
    assert_eq!(text(&whoami(ada).await), "ada");
    assert_eq!(why_not(gateway, "crm__write", "ada").await.unwrap(), "scope_missing");
    assert_eq!(why_not(gateway, "crm__whoami", "ada").await, None);
    company.log_in("ada", "crm__write").await;
    assert_eq!(text(&call(ada, "crm__write", "{}").await), "ada");
    assert_eq!(
        ada.list_secrets(Default::default()).await.unwrap().secrets[0].scopes,
        ["read", "write"]
    );
}

#[tokio::test]
async fn a_server_that_is_listed_openly_asks_for_a_login_only_where_it_needs_one() {
    let (gateway, crm) =
        (Guarded::with(&keys()).await, Crm::start(json!({"isListedOpenly": true})).await);
    let _bridge = gateway.provider(&mut crm.bridge(&gateway.address())).await;
    let (ada, bob) = (gateway.as_key("ada"), gateway.as_key("bob"));
    Browser::of("ada").log_in(&link_for(&ada, "crm__whoami").await, "ada").await;
    assert_eq!(text(&whoami(&ada).await), "ada");
    assert_eq!(text(&call(&bob, "crm__open", "{}").await), "for anybody");
    refusal(&whoami(&bob).await, "AUTH_REQUIRED");
}

#[tokio::test]
async fn tools_stay_when_the_listings_login_ends() {
    let company = Company::start().await;
    let Company { gateway, ada, crm, .. } = &company;
    crm.control(json!({"forget": ["access", "refresh"]})).await;
    company.log_in("ada", "crm__whoami").await;
    let problem = async || gateway.providers().await.remove(0).problem.unwrap_or_default().text;
    eventually("its report", async || {
        crm.control(json!({"announces": true})).await;
        problem().await.contains("is listed only after a login")
    })
    .await;
    assert_eq!(text(&whoami(ada).await), "ada");
    let mut login =
        Process::start(&mut run_as(gateway, "admin", &["login", "crm", "--for-listing"]));
    Browser::default().log_in(&login.logged("Log in at ").await, "lister").await;
    assert_eq!(login.ended().await.code, Some(0));
    eventually("the report's end", async || problem().await.is_empty()).await;
    assert_eq!(company.bridge.log().matches("speaks MCP").count(), 1);
}

#[tokio::test]
async fn an_issuer_that_has_forgotten_its_client_gets_a_new_one_at_the_second_try() {
    let company = Company::start().await;
    company.crm.control(json!({"forget": ["clients"]})).await;
    let first = Browser::of("ada").open(&link_for(&company.ada, "crm__whoami").await).await;
    assert_has(&first.text().await.unwrap(), "invalid_client");
    company.log_in("ada", "crm__whoami").await;
    assert_eq!(text(&whoami(&company.ada).await), "ada");
}

#[tokio::test]
async fn a_bridge_whose_key_does_not_name_the_server_is_told_so() {
    let (gateway, crm) = (Guarded::with(&keys()).await, Crm::start(json!({})).await);
    let bridge =
        Process::start(crm.bridge(&gateway.address()).env("TOOLGATE_TOKEN", secret("provider")));
    bridge.logged(r#"give it secrets = ["crm"]"#).await;
}

#[tokio::test]
async fn a_session_ends_with_the_login_that_began_it() {
    let company = Company::start().await;
    let Company { gateway, ada, .. } = &company;
    company.log_in("ada", "crm__whoami").await;
    assert_eq!(text(&whoami(ada).await), "ada");
    printed_for(gateway, "ada", &["logout", "crm"]).await;
    Browser::of("ada").log_in(&link_for(ada, "crm__whoami").await, "eve").await;
    refusal(&whoami(ada).await, "MCP_STATE_LOST");
    assert_eq!(text(&call(ada, "crm__whoami", json!({"expected": "eve"})).await), "eve");
    assert_eq!(company.crm.seen("crossed").await, 0);
}
