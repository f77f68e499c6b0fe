//! Each SDK sends a large result in pieces, but only to a gateway that takes them.

use futures_util::{StreamExt, stream, stream::BoxStream};
use prost::Message;
use tokio::{net::TcpListener, sync::mpsc};
use tonic::{Request, Response, Status, Streaming};
use toolgate::proto::v1::{
    AttachRequest, AttachResponse,
    provider_service_server::{ProviderService, ProviderServiceServer},
};

use super::*;

const BYTES: usize = 300_000;

for_sdks!([rust Rust, python Python, typescript Typescript]: a_large_result_goes_in_pieces_if_it_may);

/// It makes one call once the provider has registered, and passes on what comes after.
struct OneCall {
    takes_pieces: bool,
    received: mpsc::Sender<Up>,
}

#[tonic::async_trait]
impl ProviderService for OneCall {
    type AttachStream = BoxStream<'static, Result<AttachResponse, Status>>;

    async fn attach(
        &self,
        request: Request<Streaming<AttachRequest>>,
    ) -> Result<Response<Self::AttachStream>, Status> {
        let minute = Some(prost_types::Duration { seconds: 60, nanos: 0 });
        let welcome = Down::Welcome(Welcome {
            silence_limit: minute,
            max_result_bytes: 1 << 20,
            max_message_bytes: 2 << 20,
            takes_pieces: self.takes_pieces,
            ..Welcome::default()
        });
        let received = self.received.clone();
        let answers = request.into_inner().flat_map(move |request| {
            stream::iter(match request.ok().and_then(|it| it.message) {
                Some(Up::Register(Register { bundle, .. })) => vec![
                    Down::BundleStatus(BundleStatus {
                        bundle,
                        state: BundleState::Active.into(),
                        ..BundleStatus::default()
                    }),
                    Down::Invoke(Invoke {
                        call_id: 1,
                        tool: "large".into(),
                        arguments_json: json!({"bytes": BYTES}).to_string(),
                        timeout: minute,
                        ..Invoke::default()
                    }),
                ],
                Some(result @ (Up::Piece(_) | Up::Finished(_))) => {
                    received.try_send(result).unwrap();
                    Vec::new()
                }
                _ => Vec::new(),
            })
        });
        Ok(Response::new(stream::iter([welcome]).chain(answers).map(|it| Ok(it.into())).boxed()))
    }
}

async fn a_large_result_goes_in_pieces_if_it_may(sdk: Sdk) {
    for takes_pieces in [true, false] {
        let (received, mut inbox) = mpsc::channel(16);
        let routes = axum::Router::new()
            .route_service(
                "/grpc.health.v1.Health/Check",
                tonic_health::server::health_reporter().1,
            )
            .fallback_service(ProviderServiceServer::new(OneCall { takes_pieces, received }));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let _provider = sdk.provider(&listener.local_addr().unwrap().to_string());
        tokio::spawn(axum::serve(listener, routes).into_future());

        let (mut joined, mut pieces) = (Vec::new(), 0);
        let last = loop {
            match within("the result", inbox.recv()).await.unwrap() {
                Up::Piece(piece) => {
                    joined.extend(piece.data);
                    pieces += 1;
                    if joined.len() as u64 == piece.message_bytes {
                        break AttachRequest::decode(&*joined).unwrap().message.unwrap();
                    }
                }
                whole => break whole,
            }
        };
        let Up::Finished(finished) = last else { panic!("{last:?}") };
        assert!(text(&finished.result.unwrap()) == "x".repeat(BYTES));
        assert_eq!(pieces, if takes_pieces { 5 } else { 0 });
    }
}
