//! How each SDK sends large results, to a gateway that the test scripts.

use std::{collections::BTreeMap, time::Duration};

use futures_util::{StreamExt, stream, stream::BoxStream};
use prost::Message;
use tokio::{net::TcpListener, sync::mpsc};
use tonic::{Request, Response, Status, Streaming};
use toolgate::proto::v1::{
    AttachRequest, AttachResponse,
    provider_service_server::{ProviderService, ProviderServiceServer},
};

use super::*;

const LARGE: usize = 8 << 20;
const MINUTE: Option<prost_types::Duration> = Some(prost_types::Duration { seconds: 60, nanos: 0 });

for_sdks!([rust Rust, python Python, typescript Typescript]:
    a_large_result_goes_in_pieces_if_it_may,
    a_large_result_that_waits_is_dropped_when_its_call_is_cancelled,
    a_stopping_provider_waits_for_a_gateway_that_is_slow_to_read,
);

/// Hands each stream to the test.
struct Acceptor(mpsc::Sender<(Streaming<AttachRequest>, mpsc::Sender<Down>)>);

#[tonic::async_trait]
impl ProviderService for Acceptor {
    type AttachStream = BoxStream<'static, Result<AttachResponse, Status>>;

    async fn attach(
        &self,
        request: Request<Streaming<AttachRequest>>,
    ) -> Result<Response<Self::AttachStream>, Status> {
        let (outbox, mut unsent) = mpsc::channel(64);
        self.0.try_send((request.into_inner(), outbox)).unwrap();
        let answers = stream::poll_fn(move |cx| unsent.poll_recv(cx));
        Ok(Response::new(answers.map(|it| Ok(it.into())).boxed()))
    }
}

/// It reads only when the test does.
struct ScriptedGateway {
    provider: Process,
    inbox: Streaming<AttachRequest>,
    outbox: mpsc::Sender<Down>,
    joined: Vec<u8>,
    pieces: usize,
}

impl ScriptedGateway {
    /// Its provider is active.
    async fn start(sdk: Sdk, takes_pieces: bool) -> Self {
        let (acceptor, mut streams) = mpsc::channel(1);
        let routes = axum::Router::new()
            .route_service(
                "/grpc.health.v1.Health/Check",
                tonic_health::server::health_reporter().1,
            )
            .fallback_service(ProviderServiceServer::new(Acceptor(acceptor)));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let provider = sdk.provider(&listener.local_addr().unwrap().to_string());
        tokio::spawn(axum::serve(listener, routes).into_future());
        let (inbox, outbox) = within("the provider", streams.recv()).await.unwrap();
        let mut gateway = Self { provider, inbox, outbox, joined: Vec::new(), pieces: 0 };
        gateway.send(Down::Welcome(Welcome {
            silence_limit: MINUTE,
            max_result_bytes: 16 << 20,
            max_message_bytes: 32 << 20,
            takes_pieces,
            ..Welcome::default()
        }));
        loop {
            if let Up::Register(Register { bundle, .. }) = gateway.next().await {
                let state = BundleState::Active.into();
                gateway.send(Down::BundleStatus(BundleStatus {
                    bundle,
                    state,
                    ..Default::default()
                }));
                return gateway;
            }
        }
    }

    fn send(&self, message: Down) {
        self.outbox.try_send(message).unwrap();
    }

    fn call(&self, call_id: u64, bytes: usize) {
        let (tool, arguments_json) = ("large".into(), json!({"bytes": bytes}).to_string());
        self.send(Down::Invoke(Invoke {
            call_id,
            tool,
            arguments_json,
            timeout: MINUTE,
            ..Invoke::default()
        }));
    }

    /// With pieces joined.
    async fn next(&mut self) -> Up {
        loop {
            match within("a message", self.inbox.message()).await.unwrap().unwrap().message.unwrap()
            {
                Up::Piece(piece) => {
                    self.joined.extend_from_slice(&piece.data);
                    self.pieces += 1;
                    if self.joined.len() as u64 == piece.message_bytes {
                        let whole = std::mem::take(&mut self.joined);
                        return AttachRequest::decode(&*whole).unwrap().message.unwrap();
                    }
                }
                whole => return whole,
            }
        }
    }

    async fn result(&mut self) -> (u64, ToolResult) {
        loop {
            if let Up::Finished(finished) = self.next().await {
                return (finished.call_id, finished.result.unwrap());
            }
        }
    }
}

async fn a_large_result_goes_in_pieces_if_it_may(sdk: Sdk) {
    for takes_pieces in [true, false] {
        let mut gateway = ScriptedGateway::start(sdk, takes_pieces).await;
        gateway.call(1, 300_000);
        assert!(text(&gateway.result().await.1) == "x".repeat(300_000));
        assert_eq!(gateway.pieces, if takes_pieces { 5 } else { 0 });
    }
}

async fn a_large_result_that_waits_is_dropped_when_its_call_is_cancelled(sdk: Sdk) {
    let (mut gateway, mut results) = (ScriptedGateway::start(sdk, true).await, BTreeMap::new());
    (1..=16).for_each(|call_id| gateway.call(call_id, LARGE));
    // Once one has come whole, the others have had time to queue behind it.
    results.extend([gateway.result().await]);
    (1..=16).for_each(|call_id| gateway.send(Down::Cancel(Cancel { call_id })));
    for _ in 1..16 {
        results.extend([gateway.result().await]);
    }
    assert_eq!(Vec::from_iter(results.keys().copied()), Vec::from_iter(1..=16));
    let (dropped, whole): (Vec<_>, Vec<_>) =
        results.values().partition(|it| it.code() == Some("CANCELLED"));
    assert!(!dropped.is_empty() && whole.iter().all(|it| text(it).len() == LARGE));
    gateway.call(17, LARGE);
    assert_eq!(text(&gateway.result().await.1).len(), LARGE);
}

async fn a_stopping_provider_waits_for_a_gateway_that_is_slow_to_read(sdk: Sdk) {
    let mut gateway = ScriptedGateway::start(sdk, true).await;
    // Before it has read Welcome, it would leave with no drain.
    gateway.call(1, 1);
    gateway.result().await;
    gateway.provider.signal(Signal::TERM);
    while !matches!(gateway.next().await, Up::Drain(_)) {}
    gateway.call(2, LARGE);
    gateway.send(Down::Drained(Drained {}));
    // The slowness is the input: beyond an SDK's least wait, and within its drain limit.
    tokio::time::sleep(Duration::from_secs(13)).await;
    assert_eq!(text(&gateway.result().await.1).len(), LARGE);
    drop(gateway.outbox);
    assert_eq!(gateway.provider.ended().await.code, Some(0));
}
