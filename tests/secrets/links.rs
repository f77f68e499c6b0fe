//! Who can complete a link, and how a client is given one.

use super::*;
use crate::harness::mcp::Mcp;

#[tokio::test]
async fn only_its_own_subject_can_use_a_link_and_only_once() {
    let company = Company::start().await;
    let Company { gateway, ada, bob, .. } = &company;
    let link = link_for(ada, "crm__whoami").await;
    assert_eq!(link_for(ada, "crm__whoami").await, link);
    let minted = ada.mint_token(Default::default()).await.unwrap().token;
    for mut other in [Browser::of("bob"), Browser::of("admin"), Browser::holding(&minted)] {
        assert_eq!(other.open(&link).await.status(), 403);
    }
    assert_eq!(Browser::default().open(&link).await.url().path(), "/connections");

    // Ada passes on the issuer's page, and Bob logs in there.
    let form = Browser::of("ada").open(&link).await;
    assert_eq!(Browser::default().allow(form, "bob").await.status(), 403);
    assert_eq!(Browser::of("ada").open(&link).await.status(), 410);

    // The same with a login that she has begun at a terminal, and whose code she never gets.
    let port = WebServer::serve(axum::Router::new()).await;
    let request =
        BeginServerLoginRequest { name: "crm".into(), for_listing: false, port: port.port.into() };
    let (begun, mut browser) = (ada.begin_server_login(request).await.unwrap(), Browser::default());
    let form = browser.open(&begun.url).await;
    let end = browser.allow(form, "bob").await;
    assert_eq!(end.url().port(), Some(port.port));
    let answer = serde_json::from_value(Value::from_iter(end.url().query_pairs())).unwrap();
    crate::access::turned_away(
        bob.finish_server_login(answer).await,
        tonic::Code::PermissionDenied,
    );
    for client in [ada, bob, &gateway.client] {
        refusal(&whoami(client).await, "AUTH_REQUIRED");
    }
}

#[tokio::test]
async fn a_link_expires() {
    let company = Company::start().await;
    let data = folder(&[]);
    let gateway =
        Guarded::run("serve", &keys(), |it| _ = it.arg("--data-dir").arg(data.path())).await;
    let _bridge =
        company.crm.listed_at(&gateway, &mut company.crm.bridge(&gateway.address())).await;
    let link = link_for(&gateway.as_key("ada"), "crm__whoami").await;
    let options =
        sqlx::sqlite::SqliteConnectOptions::new().filename(data.path().join("toolgate.db"));
    let earlier = sqlx::query("UPDATE secrets SET expires = expires - 600000 WHERE kind = 'link'");
    earlier.execute(&sqlx::SqlitePool::connect_with(options).await.unwrap()).await.unwrap();
    assert_eq!(Browser::of("ada").open(&link).await.status(), 410);
}

#[tokio::test]
async fn a_client_that_opens_links_is_asked_and_its_call_then_runs() {
    let company = Company::start().await;
    let declining = Answering::with(json!({"action": "decline"}));
    let declined = company.ada.call_with(Call::new("crm__whoami", "{}"), &declining).await.unwrap();
    assert_has(&declining.heard.lock()[0], &link_in(&refusal(&declined, "AUTH_REQUIRED").message));

    let mut ada = Mcp::with_token(&company.gateway, &secret("ada")).await;
    ada.capabilities = json!({"elicitation": {"url": {}}});
    let params = json!({"name": "crm__whoami", "arguments": {}});
    let asked = ada.result("tools/call", params.clone()).await;
    let link = asked["inputRequests"]["login"]["params"]["url"]
        .as_str()
        .unwrap_or_else(|| panic!("{asked}"));
    let (again, mut browser) =
        (Mcp::with_answer(&params, &asked, &json!({"action": "accept"})), Browser::of("ada"));
    let (result, ()) = tokio::join!(ada.result("tools/call", again), browser.log_in(link, "ada"));
    assert_eq!(result["content"][0]["text"], "ada");

    // One that answers only after the login.
    let mut bob = Mcp::with_token(&company.gateway, &secret("bob")).await;
    bob.capabilities = ada.capabilities;
    let asked = bob.result("tools/call", params.clone()).await;
    Browser::of("bob")
        .log_in(asked["inputRequests"]["login"]["params"]["url"].as_str().unwrap(), "bob")
        .await;
    eventually("its run", async || company.crm.seen("calls").await == 2).await;
    let again = Mcp::with_answer(&params, &asked, &json!({"action": "accept"}));
    assert_eq!(bob.result("tools/call", again).await["content"][0]["text"], "bob");
    bob.capabilities = json!({});
    assert_eq!(bob.result("tools/call", params).await["content"][0]["text"], "bob");
}

#[tokio::test]
async fn a_person_sets_connects_and_removes_on_the_page() {
    let company = Company::start().await;
    let Company { gateway, ada, crm, .. } = &company;
    let _notes = notes_server(gateway, |_| {}).await;
    let url = link_for(ada, "crm__whoami").await;
    in_chromium(json!({"url": url, "key": secret("bob"), "refusal": "made for somebody else"}))
        .await;
    let url = link_for(ada, "s__t").await;
    in_chromium(json!({"url": url, "key": secret("ada"), "secret": "typed in", "account": "ada"}))
        .await;
    text(&call(ada, "s__t", "{}").await);
    assert_eq!((whoami(ada).await.code(), crm.seen("revoked").await), (Some("AUTH_REQUIRED"), 2));
}
