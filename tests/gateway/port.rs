//! What else the one port serves, and whom it turns away.

use tonic::{Code, Status};
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest, server_reflection_response::MessageResponse,
};

use crate::harness::{mcp::http, *};

#[tokio::test]
async fn reflection_describes_every_service() {
    let gateway = Gateway::start().await;
    let mut client = ServerReflectionClient::new(gateway.connection().await);
    let mut ask = async |request| {
        let request =
            ServerReflectionRequest { message_request: Some(request), ..Default::default() };
        let mut answers = client.server_reflection_info(tokio_stream::once(request)).await.unwrap();
        answers.get_mut().message().await.unwrap().unwrap().message_response.unwrap()
    };
    let MessageResponse::ListServicesResponse(list) =
        ask(MessageRequest::ListServices(String::new())).await
    else {
        panic!("no list of services");
    };
    for name in ["toolgate.v1.ToolService", "toolgate.v1.ProviderService", "grpc.health.v1.Health"]
    {
        assert!(list.service.iter().any(|service| service.name == name), "{name}");
        let file = ask(MessageRequest::FileContainingSymbol(name.into())).await;
        assert!(matches!(file, MessageResponse::FileDescriptorResponse(_)), "{file:?}");
    }
}

#[tokio::test]
async fn a_foreign_origin_or_host_gets_403_on_every_route() {
    let gateway = Gateway::with("allowed_origins = ['app://desk']").await;
    let own = gateway.url.to_string();
    for (path, usual) in [
        ("/", 200),
        ("/healthz", 200),
        ("/readyz", 200),
        ("/mcp", 405),
        ("/nowhere", 404),
        ("/toolgate.v1.ToolService/ListTools", 415),
        ("/toolgate.v1.ProviderService/Attach", 415),
    ] {
        for (header, value, expected) in [
            ("origin", "https://evil.test", 403),
            ("origin", "null", 403),
            ("host", "evil.test", 403),
            ("origin", &own, usual),
            ("origin", "app://desk", usual),
            ("host", "localhost", usual),
        ] {
            let response = http().get(format!("{own}{path}")).header(header, value).send().await;
            assert_eq!(response.unwrap().status(), expected, "{path} with {header}: {value}");
        }
    }
}

#[tokio::test]
async fn it_refuses_to_listen_beyond_loopback_and_says_why() {
    for command in ["serve", "dev", "check"] {
        for address in ["0.0.0.0:0", "[::]:0"] {
            let ended = Process::start(&mut toolgate([command, "--listen", address])).ended().await;
            assert_eq!(ended.code, Some(1));
            assert_has(&ended.err, "has no credentials");
        }
    }
}

#[tokio::test]
async fn a_badly_framed_call_gets_a_grpc_status() {
    let gateway = Gateway::start().await;
    let client = reqwest::Client::builder().no_proxy().http2_prior_knowledge().build().unwrap();
    let url = format!("http://{}/toolgate.v1.ToolService/CallTool", gateway.address());
    for (body, code) in [
        (&[][..], Code::Internal),
        (&[0, 0, 0, 0, 9, 1], Code::Internal),
        (&[0, 0, 0, 0, 1, 0xff], Code::Internal),
        (&[1, 0, 0, 0, 0], Code::Internal),
        (&[0; 10], Code::Internal),
        (&[0, 0, 0, 0, 0], Code::InvalidArgument),
    ] {
        // With that header it is tonic that reads it.
        for header in ["x-other", "grpc-encoding"] {
            let request = client.post(&url).header("content-type", "application/grpc").body(body);
            let response = request.header(header, "identity").send().await.unwrap();
            let status = Status::from_header_map(response.headers());
            assert_eq!(status.unwrap().code(), code, "{body:?} {header}");
        }
    }
    for url in [url.replace("ToolService/CallTool", "ProviderService/Attach"), url] {
        let request = client.post(url).header("content-type", "application/grpc");
        let refused = request.header("grpc-encoding", "gzip").send().await.unwrap();
        assert_eq!(
            [&refused.headers()["grpc-status"], &refused.headers()["grpc-accept-encoding"]],
            ["12", "identity"]
        );
    }
}

#[tokio::test]
async fn a_grpc_method_runs_only_a_grpc_request() {
    let gateway = Gateway::start().await;
    let mut provider = Scripted::offering(&gateway, [offer("t")]).await;
    let client = reqwest::Client::builder().no_proxy().http2_prior_knowledge().build().unwrap();
    let post = |method: &str, kind: Option<&str>| {
        let call_of_t = &b"\0\0\0\0\x05\x0a\x03\x0a\x01t"[..];
        let request = client.post(format!("{}/toolgate.v1.{method}", gateway.url)).body(call_of_t);
        kind.into_iter().fold(request, |it, kind| it.header("content-type", kind)).send()
    };
    for method in ["ToolService/CallTool", "ToolService/StreamTool", "ProviderService/Attach"] {
        for kind in
            [None, Some("text/plain"), Some("application/grpc+json"), Some("application/grpc-web")]
        {
            assert_eq!(post(method, kind).await.unwrap().status(), 415, "{method} {kind:?}");
        }
    }
    for method in ["CallTool", "StreamTool"] {
        let request = client.get(format!("{}/toolgate.v1.ToolService/{method}", gateway.url));
        let request = request.header("content-type", "application/grpc");
        let refused = request.body(&b"\0\0\0\0\x05\x0a\x03\x0a\x01t"[..]).send().await.unwrap();
        assert_eq!(refused.headers()["grpc-status"], "12");
    }
    provider.expect_nothing().await;
    let _answering = provider.answering("ran");
    let answer = post("ToolService/CallTool", Some("application/grpc+proto")).await.unwrap();
    assert!(answer.bytes().await.unwrap().ends_with(b"ran"));
    let request = client.post(format!("{}/toolgate.v1.ToolService/CallTool", gateway.url));
    let request =
        request.header("content-type", "application/grpc").header("grpc-encoding", "identity");
    let answer = request.body(&b"\0\0\0\0\x05\x0a\x03\x0a\x01t"[..]).send().await.unwrap();
    assert!(answer.bytes().await.unwrap().ends_with(b"ran"));
}

#[tokio::test]
async fn it_serves_on_one_core() {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let allowed = status.split("Cpus_allowed_list:").nth(1).unwrap().trim_start();
    let mut command = tokio::process::Command::new("taskset");
    command.args(["-c", allowed.split(['-', ',', '\n']).next().unwrap()]);
    command.args([env!("CARGO_BIN_EXE_toolgate"), "serve", "--listen=127.0.0.1:0"]);
    command
        .env_clear()
        .envs([("PATH", &*std::env::var("PATH").unwrap()), ("TOOLGATE_LOG_FORMAT", "text")]);
    let mut gateway = Gateway::from_command(&mut command).await;
    let _provider = Scripted::offering(&gateway, [offer("t")]).await.answering("fine");
    let large = json!({"text": "x".repeat(1 << 20)});
    assert_eq!(text(&gateway.call("t", large).await), "fine");
    gateway.process.signal(Signal::TERM);
    assert_eq!(gateway.process.ended().await.code, Some(0));
}
