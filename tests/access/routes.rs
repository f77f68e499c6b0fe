//! Each route of the port, with each role and with none.

use super::*;

#[tokio::test]
async fn each_route_admits_exactly_its_roles() {
    let (anyone, known, callers) = (
        "none wrong caller provider approver admin delegated",
        "caller provider approver admin delegated",
        "caller approver admin delegated",
    );
    let routes = [
        ("/healthz", anyone),
        ("/readyz", anyone),
        ("/.well-known/oauth-protected-resource", anyone),
        ("/grpc.health.v1.Health/Check", anyone),
        ("/assets/main.js", anyone),
        ("/", "admin"),
        ("/console/overview", "admin"),
        ("/console/cancel", "admin"),
        ("/keys", "admin"),
        ("/toolgate.v1.AdminService/CancelCall", "admin"),
        ("/console/tool", "admin"),
        ("/metrics", "admin"),
        ("/login", anyone),
        ("/toolgate.v1.LoginService/BeginLogin", anyone),
        ("/approvals", "approver admin"),
        ("/toolgate.v1.ApprovalService/DecideApproval", "approver admin"),
        ("/toolgate.v1.KeyService/ListKeys", "admin"),
        ("/toolgate.v1.AdminService/GetWebhookSecret", "admin"),
        ("/nowhere", known),
        ("//mcp", "admin"),
        ("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", known),
        ("/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", known),
        ("/mcp", callers),
        ("/mcp/", callers),
        ("/toolgate.v1.ToolService/ListTools", callers),
        ("/toolgate.v1.ToolService/WatchTools", callers),
        ("/toolgate.v1.ToolService/CallTool", callers),
        ("/toolgate.v1.ToolService/StreamTool", callers),
        ("/toolgate.v1.TokenService/MintToken", callers),
        ("/toolgate.v1.ProviderService/Attach", "provider admin"),
        ("/toolgate.v1.AdminService/ListProviders", "admin"),
        ("/toolgate.v1.AdminService/ExplainTool", "admin"),
    ];
    // A gateway for every few, since one throttles an address after 60 wrong credentials.
    for routes in routes.chunks(10) {
        let gateway =
            Guarded::with(&(key("caller", "caller", "") + &key("approver", "approver", ""))).await;
        let minted = gateway.client.mint_token(MintTokenRequest::default()).await.unwrap().token;
        let holders = [
            ("none", None),
            ("wrong", Some("wrong".into())),
            ("caller", Some(secret("caller"))),
            ("provider", Some(secret("provider"))),
            ("approver", Some(secret("approver"))),
            ("admin", Some(secret("admin"))),
            ("delegated", Some(minted)),
        ];
        for &(path, admitted) in routes {
            for (holder, token) in &holders {
                let expected = match (admitted.contains(holder), known.contains(holder)) {
                    (true, _) => None,
                    (false, true) => Some((403, "7")),
                    (false, false) => Some((401, "16")),
                };
                for (method, kind) in [
                    ("GET", "text/plain"),
                    ("POST", "application/json"),
                    ("POST", "application/grpc"),
                ] {
                    let mut request = mcp::http()
                        .request(method.parse().unwrap(), format!("{}{path}", gateway.url));
                    if let Some(token) = token {
                        request = request.bearer_auth(token);
                    }
                    let response = request.header("content-type", kind).send().await.unwrap();
                    let grpc_status =
                        response.headers().get("grpc-status").map(|it| it.to_str().unwrap());
                    let refusal =
                        [(401, "16"), (403, "7")].into_iter().find(|&(http, grpc)| match kind {
                            "application/grpc" => grpc_status == Some(grpc),
                            _ => response.status() == http,
                        });
                    assert_eq!(refusal, expected, "{method} {path} as {holder}");
                }
            }
        }
    }
}

#[tokio::test]
async fn with_a_credential_it_may_listen_beyond_loopback() {
    let folder = folder(&[("t.toml", &key("a", "caller", ""))]);
    let mut check = toolgate(["check", "t.toml", "--listen", "0.0.0.0:7400"]);
    assert_has(&Process::start(check.current_dir(folder.path())).ended().await.out, "a (caller)");
}
