//! What a node needs to join, and whom it lets in.

use super::*;
use crate::access::certify;

#[tokio::test]
async fn a_node_says_what_it_lacks() {
    for (flags, secret, why) in [
        ("--etcd 127.0.0.1:1", "", "TOOLGATE_CLUSTER_SECRET"),
        ("--advertise 127.0.0.1:1", SECRET, "without --etcd"),
        ("--etcd 127.0.0.1:1 --advertise 0.0.0.0:7400", SECRET, "wildcard"),
        ("--etcd 127.0.0.1:1 --etcd-user u", SECRET, "TOOLGATE_ETCD_PASSWORD"),
        ("--etcd https://127.0.0.1:1 --etcd-ca-cert none.pem", SECRET, "cannot read none.pem"),
    ] {
        let mut command = toolgate(["serve"].into_iter().chain(flags.split(' ')));
        let ended = Process::start(command.env("TOOLGATE_CLUSTER_SECRET", secret)).ended().await;
        assert_eq!(ended.code, Some(1));
        assert_has(&ended.err, why);
    }
}

#[tokio::test]
async fn a_node_is_ready_only_once_it_has_joined() {
    let etcd = Etcd::start(&[]).await;
    let wire = TcpProxy::to([etcd.address.clone()]).await;
    wire.cut();
    let process = Process::start(&mut node("127.0.0.1:0", &wire.address));
    let url = format!("{}/readyz", process.logged("listening on ").await);
    let readiness = async || mcp::http().get(&url).send().await.unwrap().status();
    assert_eq!(readiness().await, 503);
    wire.restore();
    eventually("readiness", async || readiness().await == 200).await;
}

#[tokio::test]
async fn a_node_that_has_not_joined_refuses_retryably() {
    let cluster = Cluster::of(1).await;
    let _provider =
        told(&cluster.nodes[0], BundleState::Active, [offer("t")]).await.answering("ran");
    let wire = TcpProxy::to([cluster.etcd.address.clone()]).await;
    wire.cut();
    let process = Process::start(&mut node("127.0.0.1:0", &wire.address));
    let url = process.logged("listening on ").await;
    // The Rust client would not connect to a node that is not ready, and others do not check.
    let grpc = reqwest::Client::builder().no_proxy().http2_prior_knowledge().build().unwrap();
    for method in [
        "ToolService/ListTools",
        "AdminService/ExplainTool",
        "AdminService/ListDefinitions",
        "ProviderService/Attach",
    ] {
        let request = grpc.post(format!("{url}/toolgate.v1.{method}")).body(vec![0; 5]);
        let response = request.header("content-type", "application/grpc").send().await.unwrap();
        assert_eq!(response.headers()["grpc-status"], "14", "{method}");
    }
    let ask = async |method: &str, params: Value| {
        let body = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        mcp::answer(mcp::http().post(format!("{url}/mcp")).json(&body)).await.1
    };
    let (listing, call) =
        (ask("tools/list", json!({})).await, ask("tools/call", json!({"name": "t"})).await);
    for error in [&listing["error"]["data"], &call["result"]["_meta"]] {
        assert_eq!(error["toolgate/error"]["code"], "CLUSTER_UNAVAILABLE", "{listing} {call}");
        assert_eq!(error["toolgate/error"]["retryable"], true);
    }

    wire.restore();
    process.logged("joined the cluster").await;
    assert_eq!(
        ask("tools/call", json!({"name": "t"})).await["result"]["content"][0]["text"],
        "ran"
    );
}

#[tokio::test]
async fn a_node_with_the_wrong_secret_or_address_is_never_ready() {
    let cluster = Cluster::of(1).await;
    let ours = &cluster.nodes[0];
    let other = Cluster::of(1).await;
    let third = Cluster::of(1).await;
    let mistakes = [
        (&cluster, "TOOLGATE_CLUSTER_SECRET", "another secret", "reaches none of the nodes"),
        (&other, "TOOLGATE_ADVERTISE", &own_address(), "no other node reaches it"),
        (&third, "TOOLGATE_ADVERTISE", &third.nodes[0].inbound.address, "another node advertises"),
    ];
    let strangers = join_all(mistakes.map(async |(cluster, variable, value, why)| {
        let process =
            Process::start(node("127.0.0.1:0", &cluster.etcd.address).env(variable, value));
        let url = format!("{}/readyz", process.logged("listening on ").await);
        assert_has(&process.logged("not ready").await, why);
        assert_eq!(mcp::http().get(&url).send().await.unwrap().status(), 503);
        process
    }))
    .await;
    for process in [&ours.process, &strangers[0]] {
        process.logged("another TOOLGATE_CLUSTER_SECRET").await;
    }
    Member::start(&cluster.etcd, "").await.process.logged("joined the cluster").await;
    let plain = mcp::http().post(format!("{}/toolgate.node.v1.NodeService/Flush", ours.url));
    let plain = plain.header("content-type", "application/grpc");
    assert_eq!(plain.send().await.unwrap().headers()["grpc-status"], "12", "unimplemented");
    assert!(!cluster.etcd.ctl("get --prefix /").await.contains(SECRET));
}

#[tokio::test]
async fn a_node_with_other_families_says_so_loudly_and_keeps_to_its_own() {
    let cluster = Cluster::of(1).await;
    let (plain, rich) =
        (&cluster.nodes[0], Member::start(&cluster.etcd, "enable = ['terminal']").await);
    for node in [plain, &rich] {
        assert_has(&node.process.logged("ERROR THE NODE").await, "families");
    }
    let mut provider = told(
        &rich,
        BundleState::Active,
        toolgate::gateway::Family::Terminal.tools().iter().map(|it| offer(it)),
    )
    .await;
    provider.register("more", [offer("t")]).await;
    plain.until_offered(&["t"]).await;
    assert_has(
        &plain.cli(&["providers"]).await.out,
        "it enables the families [terminal], and this node []",
    );
}

#[tokio::test]
async fn links_share_a_port_with_the_clients_tls() {
    let (etcd, files) = (Etcd::start(&[]).await, folder(&[]));
    certify(&files, "gate");
    let start = async || {
        let mut command = node("127.0.0.1:0", &etcd.address);
        command.args(["--tls-cert=gate.pem", "--tls-key=gate.key", "--tls-client-ca=gate-ca.pem"]);
        Process::start(command.current_dir(files.path()))
    };
    for node in [start().await, start().await].iter() {
        node.logged("linked to the node").await;
    }
}

#[tokio::test]
async fn etcd_s_tls_and_users_are_supported() {
    let files = folder(&[]);
    certify(&files, "etcd");
    let path = |name: &str| files.path().join(name).display().to_string();
    let secure = format!("https://localhost:{}", {
        let free = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        free.local_addr().unwrap().port()
    });
    let etcd = Etcd::start(&[
        &format!("--listen-client-urls=http://ADDRESS,{secure}"),
        &format!("--cert-file={}", path("etcd.pem")),
        &format!("--key-file={}", path("etcd.key")),
        &format!("--trusted-ca-file={}", path("etcd-ca.pem")),
        "--client-cert-auth",
        "--auth-token-ttl=1",
    ])
    .await;
    for line in [
        "user add root:root",
        "user add gate:hunter2",
        "role add gate",
        "role grant-permission gate --prefix readwrite /ours/",
        "user grant-role gate gate",
        "auth enable",
    ] {
        etcd.ctl(line).await;
    }
    let start = |password| {
        let mut command = node("127.0.0.1:0", &secure);
        command.args(["--etcd-ca-cert=etcd-ca.pem", "--etcd-cert=etcd.pem", "--etcd-key=etcd.key"]);
        command.args(["--etcd-user=gate", "--etcd-prefix=/ours"]).current_dir(files.path());
        command.env("TOOLGATE_ETCD_PASSWORD", password);
        command
    };
    let gateway = Gateway::from_command(&mut start("hunter2")).await;
    let mistaken = Process::start(&mut start("hunter3"));
    assert_has(&mistaken.logged("cannot use etcd").await, "invalid user ID or password");
    // By the time that it gives up waiting, the other's token has expired.
    mistaken.logged("not ready").await;
    let _provider = told(&gateway, BundleState::Active, [offer("t")]).await;
    assert!(!(mistaken.log() + &gateway.process.log()).contains("hunter"));
}

/// The nodes' own keys come after all the claims.
#[tokio::test]
async fn a_node_reads_more_keys_than_fit_on_one_page() {
    let settings = "[limits]\nbundles_per_provider = 2000";
    let mut cluster = Cluster::on(Etcd::start(&[]).await, 1, settings).await;
    let mut provider = Scripted::attach(&cluster.nodes[0], hello()).await;
    for name in (0..1100).map(|it| format!("t{it}")) {
        let offers = vec![offer(&name)];
        provider.send(Up::Register(Register { bundle: name, offers, extras: None })).await;
    }
    for _ in 0..1100 {
        assert_eq!(provider.status().await.state(), BundleState::Active);
    }
    cluster.nodes.push(Member::start(&cluster.etcd, settings).await);
    cluster.until_linked().await;
    told(&cluster.nodes[1], BundleState::Active, [offer("new")]).await;
}
