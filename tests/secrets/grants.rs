//! Tokens that need no login, and issuers that the gateway must take care with.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use axum::{Router, http::StatusCode, routing::any};

use super::*;

#[tokio::test]
async fn a_persons_token_is_exchanged_and_never_passed_on() {
    let issuer = Process::start(&mut node_script(include_str!("../peers/issuer.mjs"), 3600));
    let oidc = format!(
        "[oidc]\nissuer = '{}'\nresource = 'https://tools.example.com/mcp'\nscopes = ['tools']\n\
         client_id = 'exchanger'\nclient_secret = 'hunter2 of the client'\n\
         [oidc.exchange.crm]\nresource = 'https://crm.example.com/'\n",
        issuer.printed("issuer at ").await
    );
    let (gateway, crm) = (Guarded::with(&(oidc + &keys())).await, Crm::start(json!({})).await);
    let _bridge =
        gateway.provider(crm.bridge(&gateway.address()).arg("--auth=token-exchange")).await;
    let sign_in = async |person: &str| {
        let url = format!("{}/connections#/none", gateway.url);
        gateway.holder(
            &in_chromium(json!({"url": url, "person": person, "refusal": "has expired"})).await,
        )
    };
    let (ada, grace) = (sign_in("ada").await, sign_in("grace").await);
    let minted = gateway.holder(&grace.mint_token(Default::default()).await.unwrap().token);
    for (client, expected) in [(&ada, "ada"), (&minted, "grace"), (&grace, "grace"), (&ada, "ada")]
    {
        assert_eq!(text(&whoami(client).await), expected);
    }
    assert_eq!(issuer.output().matches("token-exchange").count(), 2);
    assert_has(
        &refusal(&whoami(&gateway.as_key("bob")).await, "AUTH_REQUIRED").message,
        "only people",
    );
    assert_eq!(why_not(&gateway, "crm__whoami", "bob").await.unwrap(), "token_exchange");

    // The gateway's operator, and no provider, says which audiences there are.
    let url = format!("{}/mcp", crm.origin);
    let other = ["provide", "mcp", "--name=notes", "--auth=token-exchange", "--url", &url];
    Process::start(&mut run_as(&gateway, "bridge", &other))
        .logged("have no [oidc.exchange.notes]")
        .await;
}

/// A server that refuses everything, and is its own issuer. `change` edits both of its documents.
async fn refusing(change: impl Fn(&mut Value) + Clone + Send + Sync + 'static) -> WebServer {
    let document = async move |headers: http::HeaderMap| {
        let origin = format!("http://{}", headers["host"].to_str().unwrap());
        let mut both = json!({
            "resource": origin, "authorization_servers": [origin], "issuer": origin,
            "authorization_endpoint": format!("{origin}/authorize"), "token_endpoint": format!("{origin}/token"),
            "code_challenge_methods_supported": ["S256"], "client_id_metadata_document_supported": true,
        });
        change(&mut both);
        both.to_string()
    };
    WebServer::serve(Router::new().route("/mcp", any(StatusCode::UNAUTHORIZED)).fallback(document))
        .await
}

fn bridge_to(gateway: &Gateway, server: &WebServer, flags: &[&str]) -> Process {
    let url = format!("{}/mcp", server.url);
    Process::start(
        run_as(gateway, "bridge", &["provide", "mcp", "--name=crm", "--url", &url]).args(flags),
    )
}

#[tokio::test]
async fn metadata_leads_nowhere_that_the_guard_forbids() {
    let (gateway, requests) = (Guarded::with(&keys()).await, Arc::new(AtomicUsize::new(0)));
    let counted = requests.clone();
    let inner =
        WebServer::serve(Router::new().fallback(async move || _ = counted.fetch_add(1, Relaxed)))
            .await;
    // That server of ours, by a spelling that the guard does not count as this machine's own.
    let private = format!("http://[::ffff:127.0.0.1]:{}", inner.port);
    for field in [
        "authorization_servers",
        "authorization_endpoint",
        "token_endpoint",
        "registration_endpoint",
    ] {
        let value = if field.ends_with('s') { json!([private]) } else { json!(private) };
        let server = refusing(move |it| it[field] = value.clone()).await;
        let link = link_in(&bridge_to(&gateway, &server, &[]).logged("only after a login").await);
        let page = Browser::of("admin").open(&link).await.text().await.unwrap();
        assert_has(
            &page,
            "is not a public address. If that is right, an operator adds the host to secrets.allow_hosts",
        );
    }
    let challenge = [("www-authenticate", format!("Bearer resource_metadata=\"{private}\""))];
    let server = WebServer::serve(
        Router::new().fallback(async move || (StatusCode::UNAUTHORIZED, challenge)),
    )
    .await;
    bridge_to(&gateway, &server, &[])
        .logged("adds the host to the bridge's --oauth-allow-host")
        .await;
    assert_eq!(requests.load(Relaxed), 0);
}

#[tokio::test]
async fn an_issuer_without_pkce_gets_no_login() {
    let gateway = Guarded::with(&keys()).await;
    let server = refusing(|it| it["code_challenge_methods_supported"] = json!(["plain"])).await;
    let link = link_in(&bridge_to(&gateway, &server, &[]).logged("only after a login").await);
    assert_has(&Browser::of("admin").open(&link).await.text().await.unwrap(), "PKCE");
}

#[tokio::test]
async fn the_gateways_own_metadata_document_is_its_client_id() {
    let public = "https://tools.example.com";
    let (gateway, server) = (
        Guarded::with(&format!("public_url = '{public}'\n{}", keys())).await,
        refusing(|_| {}).await,
    );
    let here = |url: &str| url.replace(public, &gateway.url.to_string());
    let link = link_in(&bridge_to(&gateway, &server, &[]).logged("only after a login").await);
    let mut browser = Browser::of("admin");
    let asked = Value::from_iter(browser.open(&here(&link)).await.url().query_pairs());
    assert!(browser.cookies[0].starts_with("__Host-"));
    let document: Value = mcp::http()
        .get(here(asked["client_id"].as_str().unwrap()))
        .send()
        .await
        .unwrap()
        .json()
        .await
        .unwrap();
    assert_eq!(
        (&document["client_id"], &document["redirect_uris"][0]),
        (&asked["client_id"], &asked["redirect_uri"])
    );
}

#[tokio::test]
async fn a_clients_secret_does_not_follow_its_server_to_another_issuer() {
    let (gateway, moves) = (Guarded::with(&keys()).await, Arc::new(AtomicUsize::new(0)));
    let moved = moves.clone();
    let server = refusing(move |it| {
        let issuer = format!("{}/{}", it["issuer"].as_str().unwrap(), moved.load(Relaxed));
        it["authorization_servers"] = json!([issuer]);
    })
    .await;
    let client = ["--oauth-client-id=ours", "--oauth-client-secret=hunter3"];
    bridge_to(&gateway, &server, &client).logged("only after a login").await;
    moves.fetch_add(1, Relaxed);
    bridge_to(&gateway, &server, &client).logged("its client was registered at").await;
    let named = format!("--oauth-issuer={}/1", server.url);
    bridge_to(&gateway, &server, &[client[0], client[1], &named])
        .logged("only after a login")
        .await;
}
