//! The dashboard and the alerts of `deploy/`, against a real Prometheus.

use super::*;

fn program(name: &str) -> Command {
    let mut command = Command::new(name);
    command.env_clear().env("PATH", path_with(&["prometheus"]));
    command
}

#[tokio::test]
async fn every_query_has_data_and_every_alert_can_fire() {
    let rules = project().join("deploy/prometheus/alerts.yaml");
    let checked =
        Process::start(program("promtool").args(["check", "rules"]).arg(&rules)).ended().await;
    assert_eq!(checked.code, Some(0), "{}", checked.err);

    let mut etcd = Etcd::start(&[]).await;
    let [near, far] = pair(&etcd, |_| {}).await;
    let _provider = Scripted::offering(&far, [offer("t")]).await.answering("");
    let mut serve = toolgate(["serve", "--listen=127.0.0.1:0", "--audit-log=/dev/full"]);
    let unaudited = Gateway::from_command(&mut serve).await;
    let settings = json!({
        "global": {"scrape_interval": "200ms", "evaluation_interval": "200ms"},
        "rule_files": [rules],
        "scrape_configs": [{"job_name": "toolgate", "static_configs": [{"targets": [near.address(), far.address(), unaudited.address()]}]}],
    });
    let (folder, address) = (folder(&[("prometheus.yml", &settings.to_string())]), own_address());
    let flags = [
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        "--enable-feature=exemplar-storage",
        "--web.listen-address",
        &address,
    ];
    let prometheus = Process::start(program("prometheus").args(flags).current_dir(folder.path()));
    prometheus.logged("ready to receive").await;
    let ask = async |path: &str, query: &str| {
        let query = query.replace("$__rate_interval_ms", "60000").replace("$__rate_interval", "1m");
        let request =
            mcp::http().get(format!("http://{address}/api/v1/{path}")).query(&[("query", &query)]);
        let mut answer: Value = request.send().await.unwrap().json().await.unwrap();
        assert_eq!(answer["status"], "success", "{query}: {answer}");
        answer["data"].take()
    };
    let has_data = async |query: &str| {
        ask("query", query).await["result"]
            .as_array()
            .unwrap()
            .iter()
            .any(|it| it["value"][1] != "NaN")
    };

    let dashboard = std::fs::read(project().join("deploy/grafana/toolgate.json")).unwrap();
    let dashboard: Value = serde_json::from_slice(&dashboard).unwrap();
    let targets = Vec::from_iter(
        dashboard["panels"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|it| it["targets"].as_array().unwrap()),
    );
    assert!(targets.len() > 10);
    for target in targets {
        let query = target["expr"].as_str().unwrap();
        eventually(query, async || {
            tokio::join!(near.call("t", "{}"), near.call("missing", "{}"));
            has_data(query).await
        })
        .await;
    }

    let first_of = |title: &str| {
        let mut panels = dashboard["panels"].as_array().unwrap().iter();
        panels.find(|it| it["title"] == title).unwrap()["targets"][0].clone()
    };
    let query_of = |title| first_of(title)["expr"].as_str().unwrap().to_owned();
    // Nothing has ever served `lsp`, so it is not down.
    assert!(has_data(&format!("({}) == 0", query_of("Pinned tools without a backend"))).await);
    for _ in 0..6 {
        refusal(&near.call("t", "[]").await, "INVALID_ARGS");
    }
    let burst = format!(
        r#"({}) == 0.1 and on (code) label_replace(vector(1), "code", "INVALID_ARGS", "", "")"#,
        query_of("Failures by code")
    );
    eventually("a code's first burst", async || has_data(&burst).await).await;
    traced_call(&near, "01", "t", json!({})).await;
    assert_eq!(first_of("95th percentile by tool")["exemplar"], true);
    let slowest = query_of("95th percentile by tool");
    eventually("an exemplar", async || {
        ask("query_exemplars", &slowest).await.to_string().contains(TRACE_ID)
    })
    .await;
    assert!(has_data(r#"toolgate_queue_duration_seconds_bucket{le=~"0.00001|1e-05"}"#).await);

    let alerts = |name: &str| format!(r#"ALERTS{{alertname="Toolgate{name}"}}"#);
    assert!(!has_data(r#"ALERTS{alertname!="ToolgateAuditLogUnwritable"}"#).await);
    eventually("the audit alert", async || has_data(&alerts("AuditLogUnwritable")).await).await;
    eventually("flapping", async || {
        let _backend = Scripted::offering(&near, [named("lsp")]).await;
        let was_seen =
            has_data(r#"max_over_time(toolgate_pinned_tool_up{tool="lsp"}[1m]) == 1"#).await;
        was_seen && has_data(&alerts("ProviderFlapping")).await
    })
    .await;
    let pins_down = format!("({}) == 1", query_of("Pinned tools without a backend"));
    eventually("a pin that is down", async || has_data(&pins_down).await).await;
    etcd.process.kill().await;
    far.process.signal(Signal::KILL);
    for name in ["PinnedToolWithoutBackend", "EtcdUnreachable", "NodesNotLinked", "NodeDown"] {
        eventually(name, async || has_data(&alerts(name)).await).await;
    }
}
