//! Refused credentials: counted, recorded and throttled.

use super::*;

#[tokio::test]
async fn a_source_that_keeps_failing_gets_429_and_its_valid_credentials_still_pass() {
    let gateway = Guarded::with(&format!("audit_log = 'audit'\n{}", key("ci", "caller", ""))).await;
    let lifetime = Some(prost_types::Duration { seconds: 1, nanos: 0 });
    let brief =
        gateway.client.mint_token(MintTokenRequest { lifetime, ..Default::default() }).await;
    let (http, url) = (mcp::http(), format!("{}/mcp", gateway.url));
    let present = async |token: &str| http.get(&url).bearer_auth(token).send().await.unwrap();
    let mut statuses = Vec::new();
    for attempt in 0..500 {
        let response = present(&format!("guess-{attempt}")).await;
        assert!(response.headers().contains_key("www-authenticate"));
        assert_eq!(response.headers().contains_key("retry-after"), response.status() == 429);
        statuses.push(response.status().as_u16());
    }
    let count = |status| statuses.iter().filter(|&&it| it == status).count();
    assert_eq!(statuses[..60], [401; 60]);
    assert!(count(429) > 300 && count(401) + count(429) == 500);

    assert_eq!(present(&secret("ci")).await.status(), 405);
    assert_eq!(http.get(&url).send().await.unwrap().status(), 401);
    turned_away(gateway.as_key("ci").list_providers().await, Code::PermissionDenied);
    let metrics = http.get(format!("{}/metrics", gateway.url)).bearer_auth(secret("admin"));
    let metrics = metrics.send().await.unwrap().text().await.unwrap();
    for (reason, count) in
        [("invalid", count(401)), ("throttled", count(429)), ("missing", 1), ("forbidden", 1)]
    {
        assert_has(&metrics, &format!("auth_failures_total{{reason=\"{reason}\"}} {count}\n"));
    }

    let read = || std::fs::read_to_string(gateway.folder.path().join("audit")).unwrap();
    let lines = || Vec::from_iter(read().lines().flat_map(serde_json::from_str::<Value>));
    let recorded = || lines().iter().filter_map(|it| it["refused_requests"].as_u64()).sum::<u64>();
    eventually("all in the audit log", async || recorded() == 502).await;
    assert!(lines().len() < 100 && lines().iter().all(|it| it["source"] == "127.0.0.1"));
    assert!(lines().iter().any(|it| it["subject"] == "ci" && it["code"] == "PERMISSION_DENIED"));
    assert_has(&gateway.process.logged("refused a credential").await, "127.0.0.1");
    assert!(!(read() + &gateway.process.log()).contains("guess-"));

    // The holder of an old token is told to renew it, whatever its neighbours send.
    let brief = brief.unwrap().token;
    eventually("the expiry", async || present(&brief).await.status() != 405).await;
    let wrong = gateway.holder("guess");
    eventually("a throttled call", async || {
        let Err(Error::Refused(status)) = wrong.call(Call::new("t", "{}")).await else { panic!() };
        status.code() == Code::ResourceExhausted
    })
    .await;
    assert_eq!(present(&brief).await.status(), 401);
}
