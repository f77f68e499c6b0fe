//! Spans, as a collector gets them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use axum::{body::Bytes, routing::post};
use opentelemetry_proto::tonic::{
    collector::trace::v1::{
        ExportTraceServiceRequest, ExportTraceServiceResponse,
        trace_service_server::{TraceService, TraceServiceServer},
    },
    common::v1::{KeyValue, any_value},
};
use parking_lot::Mutex;
use prost::Message;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::*;

#[derive(Debug, Clone)]
struct Span {
    name: String,
    ids: [String; 3],
    /// With its process's.
    attributes: BTreeMap<String, String>,
}

/// Takes OTLP over gRPC and over HTTP, on one port.
#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<Span>>>);

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: tonic::Request<ExportTraceServiceRequest>,
    ) -> tonic::Result<tonic::Response<ExportTraceServiceResponse>> {
        self.keep(request.into_inner());
        Ok(ExportTraceServiceResponse::default().into())
    }
}

impl Collector {
    async fn start() -> (Self, String, AbortOnDropHandle<()>) {
        let (collector, listener) =
            (Self::default(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let (url, by_http) =
            (format!("http://{}", listener.local_addr().unwrap()), collector.clone());
        let routes = axum::Router::new()
            .route(
                "/v1/traces",
                post(async move |body: Bytes| by_http.keep(Message::decode(body).unwrap())),
            )
            .fallback_service(TraceServiceServer::new(collector.clone()));
        let serving = tokio::spawn(async { axum::serve(listener, routes).await.unwrap() });
        (collector, url, AbortOnDropHandle::new(serving))
    }

    fn keep(&self, request: ExportTraceServiceRequest) {
        let plain = |KeyValue { key, value, .. }| match value.unwrap().value.unwrap() {
            any_value::Value::StringValue(text) => (key, text),
            other => (key, format!("{other:?}")),
        };
        for process in request.resource_spans {
            let own = process.resource.unwrap().attributes;
            self.0.lock().extend(process.scope_spans.into_iter().flat_map(|it| it.spans).map(
                |span| Span {
                    name: span.name,
                    ids: [span.trace_id, span.span_id, span.parent_span_id].map(hex::encode),
                    attributes: own.iter().cloned().chain(span.attributes).map(plain).collect(),
                },
            ));
        }
    }

    /// The caller's trace as an outline, in which an orphan would be missing.
    fn outline(&self) -> String {
        fn below(spans: &[Span], parent: &str, depth: usize) -> String {
            let children = spans.iter().filter(|it| it.ids[2] == parent).map(|it| {
                let error =
                    it.attributes.get("error.type").map(|it| format!(" {it}")).unwrap_or_default();
                let line = format!(
                    "{}{} ({}){error}\n",
                    " ".repeat(depth),
                    it.name,
                    it.attributes["service.name"]
                );
                line + &below(spans, &it.ids[1], depth + 1)
            });
            BTreeSet::from_iter(children).into_iter().collect()
        }
        let spans = self.0.lock();
        let outline = below(&spans, CALLERS_SPAN, 0);
        assert!(
            spans.iter().all(|it| it.ids[0] == TRACE_ID) && outline.lines().count() == spans.len(),
            "{spans:#?}"
        );
        outline
    }

    fn find(&self, name: &str) -> Span {
        self.0.lock().iter().find(|it| it.name == name).unwrap().clone()
    }
}

/// Nothing is sent before the exit, so these tests also show the flush.
fn export_to(command: &mut Command, url: &str, protocol: &str) {
    let variables = [
        ("EXPORTER_OTLP_ENDPOINT", url),
        ("EXPORTER_OTLP_PROTOCOL", protocol),
        ("BSP_SCHEDULE_DELAY", "3600000"),
    ];
    command.envs(variables.map(|(name, value)| (format!("OTEL_{name}"), value)));
}

async fn stop(processes: impl IntoIterator<Item = Process>) {
    for mut process in processes {
        process.signal(Signal::TERM);
        assert_eq!(process.ended().await.code, Some(0));
    }
}

#[tokio::test]
async fn one_trace_runs_through_the_hop_a_script_and_a_bridged_server() {
    let ((collector, url, _serving), etcd) = (Collector::start().await, Etcd::start(&[]).await);
    let [near, far] = pair(&etcd, |it| export_to(it, &url, "grpc")).await;
    let (python, script) = (peer("venv/bin/python"), project().join("tests/peers/sdk_server.py"));
    let (mut code, mut bridge) =
        (far.command(&["provide", "code"]), far.command(&["provide", "mcp", "--name=s"]));
    [&mut code, bridge.arg("--").args([python, script])]
        .into_iter()
        .for_each(|it| export_to(it, &url, ""));
    let providers = [far.provider(&mut code).await, far.provider(&mut bridge).await];
    eventually("the tools", async || near.offered().await.len() == 5).await;

    let script =
        json!({"code": "try { await tools.missing({}) } catch {} return tools.s__whoami({})"});
    let seen_by_the_server = traced_call(&near, "01", "run_code", script.clone()).await.to_string();
    assert_has(&traced_call(&near, "00", "run_code", script).await.to_string(), TRACE_ID);
    stop(providers.into_iter().chain([near.process, far.process])).await;
    assert_eq!(
        collector.outline(),
        "\
execute_tool run_code (toolgate-gateway)
 hop (toolgate-gateway)
  dispatch (toolgate-gateway)
   queue (toolgate-gateway)
   run run_code (toolgate-code)
    execute_tool (toolgate-gateway) UNKNOWN_TOOL
    execute_tool s__whoami (toolgate-gateway)
     dispatch (toolgate-gateway)
      queue (toolgate-gateway)
      run s__whoami (toolgate-mcp)
"
    );
    assert_has(
        &seen_by_the_server,
        &format!("{TRACE_ID}-{}-01", collector.find("run s__whoami").ids[1]),
    );
    let door = collector.find("execute_tool run_code").attributes;
    let named =
        ["gen_ai.operation.name", "gen_ai.tool.name", "gen_ai.conversation.id", "mcp.method.name"];
    assert_eq!(named.map(|it| &door[it]), ["execute_tool", "run_code", "chat-1", "tools/call"]);
    assert_eq!(door["mcp.protocol.version"], mcp::MODERN);
    assert!(door["jsonrpc.request.id"].parse::<u64>().is_ok());
    assert_eq!(collector.find("execute_tool").attributes["gen_ai.tool.name"], "missing");
    let spans = collector.0.lock();
    assert_eq!(
        BTreeSet::from_iter(spans.iter().map(|it| &it.attributes["service.instance.id"])).len(),
        4
    );
    assert!(!format!("{spans:?}").contains("catch"), "no arguments without the opt-in");
}

#[tokio::test]
async fn a_retry_shows_and_content_comes_on_opt_in() {
    let (collector, url, _serving) = Collector::start().await;
    let mut serve = toolgate(["serve", "--listen=127.0.0.1:0"]);
    export_to(
        serve.envs([
            ("OTEL_SERVICE_NAME", "ours"),
            ("OTEL_RESOURCE_ATTRIBUTES", "service.name=outranked"),
            ("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true"),
        ]),
        &url,
        "http/protobuf",
    );
    let gateway = Gateway::from_command(&mut serve).await;
    let mut echo = example("echo");
    export_to(echo.args(["--gateway", &gateway.address()]), &url, "grpc");
    let echo = gateway.provider(&mut echo).await;
    let definition = gateway.list().await.tools.remove(0);
    let mut doomed =
        Scripted::offering(&gateway, [Offer { tool: Some(definition), ..Offer::default() }]).await;
    // Frozen with a call, echo is the more loaded of the two.
    echo.signal(Signal::STOP);
    let calls = async {
        doomed.invoke().await;
        drop(doomed);
        echo.signal(Signal::CONT);
    };
    let arguments = json!({"text": "hello"});
    let call = || traced_call(&gateway, "01", "echo", arguments.clone());
    tokio::join!(call(), call(), calls);
    stop([echo, gateway.process]).await;
    assert_has(
        &collector.outline(),
        "execute_tool echo (ours)\n dispatch (ours)\n  queue (ours)\n  run echo (echo)\n dispatch (ours) provider_lost\n",
    );
    let door = collector.find("execute_tool echo").attributes;
    assert_eq!(
        [&door["gen_ai.tool.call.arguments"], &door["gen_ai.tool.call.result"]],
        [&arguments.to_string(), "hello"]
    );
}

#[tokio::test]
async fn a_collector_that_hangs_holds_up_no_call_and_no_exit() {
    let hung = TcpProxy::to([]).await;
    hung.stall();
    for protocol in ["grpc", "http/protobuf"] {
        let mut serve = toolgate(["serve", "--listen=127.0.0.1:0"]);
        export_to(&mut serve, &format!("http://{}", hung.address), protocol);
        serve.envs([
            ("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000"),
            ("OTEL_BSP_MAX_QUEUE_SIZE", "10"),
            ("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "1"),
        ]);
        let gateway = Gateway::from_command(&mut serve).await;
        for _ in 0..50 {
            refusal(&gateway.call("missing", "{}").await, "UNKNOWN_TOOL");
        }
        stop([gateway.process]).await;
    }
}

#[tokio::test]
async fn a_sampler_s_verdict_reaches_the_provider_and_only_its_traces_are_exported() {
    let (collector, url, _serving) = Collector::start().await;
    let mut serve = toolgate(["serve", "--listen=127.0.0.1:0"]);
    serve.envs([
        ("OTEL_TRACES_SAMPLER", "ParentBased_TraceIdRatio"),
        ("OTEL_TRACES_SAMPLER_ARG", "0.5"),
    ]);
    export_to(serve.env("OTEL_TRACES_EXPORTER", "OTLP"), &url, "HTTP/Protobuf");
    let gateway = Gateway::from_command(&mut serve).await;
    assert!(!gateway.process.log().contains("WARN"));
    let mut provider = Scripted::offering(&gateway, [offer("t")]).await;
    let mut sampled = BTreeSet::new();
    for _ in 0..64 {
        let call = gateway.start_call("t", "{}");
        let invoke = provider.invoke().await;
        provider.finish(&invoke, "").await;
        text(&call.await.unwrap());
        let [_, id, _, flags] = Vec::from_iter(invoke.traceparent.split('-'))[..] else {
            panic!("{invoke:?}")
        };
        // The standard sampler's rule at one half, so that any other service decides alike.
        assert_eq!(flags, if &id[16..17] < "8" { "01" } else { "00" }, "{id}");
        sampled.extend((flags == "01").then(|| id.to_owned()));
    }
    drop(provider);
    stop([gateway.process]).await;
    assert!((1..64).contains(&sampled.len()));
    let spans = collector.0.lock();
    assert_eq!(BTreeSet::from_iter(spans.iter().map(|it| it.ids[0].clone())), sampled);
    assert_eq!(spans.len(), 3 * sampled.len());
}

#[tokio::test]
async fn a_call_through_call_tool_is_traced_as_that_tools() {
    let (collector, url, _serving) = Collector::start().await;
    let mut command = toolgate(["serve", "--listen=127.0.0.1:0"]);
    export_to(&mut command, &url, "grpc");
    let gateway = Gateway::from_command(&mut command).await;
    let answering = Scripted::offering(&gateway, [offer("t")]).await.answering("ran");
    let mut client = mcp::Mcp::connect(&gateway, mcp::MODERN).await;
    client.headers.insert("toolgate-mode", "search".parse().unwrap());
    let parent = format!("00-{TRACE_ID}-{CALLERS_SPAN}-01");
    client.headers.insert("traceparent", parent.parse().unwrap());
    client.call("call_tool", json!({"name": "t"})).await;
    drop(answering);
    stop([gateway.process]).await;
    assert!(collector.outline().starts_with("execute_tool t ("), "{}", collector.outline());
}

/// Takes only clients with a certificate, and passes their bytes on to `target`.
async fn mutual_tls(folder: &std::path::Path, target: String) -> (u16, AbortOnDropHandle<()>) {
    use tokio_rustls::rustls::{
        RootCertStore, ServerConfig,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
        server::WebPkiClientVerifier,
    };
    let certificate = |name| CertificateDer::from_pem_file(folder.join(name)).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(certificate("client-ca.pem")).unwrap();
    let key = PrivateKeyDer::from_pem_file(folder.join("server.key")).unwrap();
    let crypto = Arc::new(tokio_rustls::rustls::crypto::aws_lc_rs::default_provider());
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), crypto.clone());
    let clients = clients.build().unwrap();
    let config = ServerConfig::builder_with_provider(crypto).with_safe_default_protocol_versions();
    let config = config.unwrap().with_client_cert_verifier(clients);
    let mut config = config.with_single_cert(vec![certificate("server.pem")], key).unwrap();
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let serving = tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let Ok(mut client) = acceptor.accept(client).await else { continue };
            let mut server = tokio::net::TcpStream::connect(&target).await.unwrap();
            tokio::spawn(
                async move { tokio::io::copy_bidirectional(&mut client, &mut server).await },
            );
        }
    });
    (port, AbortOnDropHandle::new(serving))
}

#[tokio::test]
async fn spans_reach_a_collector_with_its_own_authority_and_mutual_tls() {
    let folder = folder(&[]);
    ["server", "client"].iter().for_each(|it| crate::access::tls::certify(&folder, it));
    let authority = std::fs::read_to_string(folder.path().join("server-ca.pem")).unwrap();
    write(&folder, "server-ca.pem", format!("\u{feff}{authority}"));
    for protocol in ["GRPC", "http/protobuf"] {
        let (collector, url, _serving) = Collector::start().await;
        let (port, _passing) = mutual_tls(folder.path(), url.replace("http://", "")).await;
        let mut serve = toolgate(["serve", "--listen=127.0.0.1:0"]);
        export_to(serve.current_dir(folder.path()), &format!("https://localhost:{port}"), protocol);
        serve.envs([
            ("OTEL_EXPORTER_OTLP_CERTIFICATE", "server-ca.pem"),
            ("OTEL_EXPORTER_OTLP_TRACES_CLIENT_CERTIFICATE", "client.pem"),
            ("OTEL_EXPORTER_OTLP_CLIENT_KEY", "client.key"),
            ("OTEL_BSP_SCHEDULE_DELAY", "50"),
        ]);
        let gateway = Gateway::from_command(&mut serve).await;
        gateway.call("missing", "{}").await;
        eventually(protocol, async || collector.0.lock().len() == 1).await;

        let misled =
            Gateway::from_command(serve.env("OTEL_EXPORTER_OTLP_CLIENT_KEY", "absent.key")).await;
        misled.process.logged("no spans are exported: cannot read absent.key").await;
    }
}

#[tokio::test]
async fn baggage_reaches_the_provider_and_a_broken_traceparent_does_not() {
    let gateway = Gateway::start().await;
    let mut provider = Scripted::offering(&gateway, [offer("t")]).await;
    let mut client = mcp::Mcp::connect(&gateway, mcp::MODERN).await;
    client.headers.insert("baggage", "team=a%20b".parse().unwrap());
    client
        .headers
        .insert("traceparent", format!("ff-{TRACE_ID}-{CALLERS_SPAN}-01").parse().unwrap());
    let serving = async {
        let invoke = provider.invoke().await;
        assert_eq!([&*invoke.meta_json, &*invoke.traceparent], [r#"{"baggage":"team=a%20b"}"#, ""]);
        provider.finish(&invoke, "").await;
    };
    tokio::join!(client.call("t", json!({})), serving);
}
