//! The least that a gateway can do: it reads a call's JSON once, passes the call to one provider over
//! the real protocol, and writes the result. It checks, limits and counts nothing, unless it is given [`Checks`].

use std::{
    collections::HashMap,
    convert::Infallible,
    mem::take,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Poll, Waker},
    thread::available_parallelism,
    time::Instant,
};

use anyhow::{Context, Result};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures_util::{StreamExt, stream};
use http::{HeaderMap, HeaderValue, Request, Response, Version};
use http_body::Frame;
use http_body_util::{BodyExt, Either, Full, StreamBody};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto::Builder,
};
use jiter::Jiter;
use parking_lot::Mutex;
use prost::Message;
use tokio::{
    net::TcpListener, runtime::Runtime, sync::oneshot, task::spawn_blocking, time::timeout,
};
use tonic_health::pb::{HealthCheckResponse, health_check_response::ServingStatus};
use toolgate::proto::v1::{
    AttachRequest, AttachResponse, BundleState, BundleStatus, CallToolRequest, CallToolResponse,
    Invoke, ToolResult, Welcome, attach_request::Message as Up, attach_response::Message as Down,
    content::Kind,
};

use crate::relay_checks::{Checks, TIME_LIMIT};

/// With one of these arguments the benchmark is that gateway.
pub const SERVE: &str = "bare-relay";
pub const SERVE_CHECKING: &str = "checking-relay";
const PREFIX_BYTES: usize = 5;
const MAX_BYTES: u32 = 1 << 20;
/// The escaper wants room for six times what it is given.
const ESCAPE_GROWTH: usize = 6;

type Frames = stream::BoxStream<'static, Result<Frame<Bytes>, Infallible>>;
type Body = Either<Full<Bytes>, StreamBody<Frames>>;

#[derive(Default)]
struct Relay {
    checks: Option<Checks>,
    has_tool: AtomicBool,
    provider: Mutex<ProviderStream>,
}

#[derive(Default)]
struct ProviderStream {
    unsent: Vec<u8>,
    writer: Option<Waker>,
    last_id: u64,
    calls: HashMap<u64, oneshot::Sender<ToolResult>>,
}

fn put_message(message: &impl Message, out: &mut Vec<u8>) {
    out.put_u8(0);
    out.put_u32(message.encoded_len() as u32);
    _ = message.encode(out);
}

fn grpc_response(frames: Frames) -> Response<Body> {
    let mut response = Response::new(Either::Right(StreamBody::new(frames)));
    response.headers_mut().insert("content-type", HeaderValue::from_static("application/grpc"));
    response
}

fn grpc_answer(message: &impl Message) -> Response<Body> {
    let (mut framed, mut status) = (Vec::new(), HeaderMap::new());
    put_message(message, &mut framed);
    status.insert("grpc-status", HeaderValue::from_static("0"));
    let frames = [Frame::data(framed.into()), Frame::trailers(status)].map(Ok);
    grpc_response(stream::iter(frames).boxed())
}

fn arguments_of(body: &[u8]) -> Option<&str> {
    let mut parser = Jiter::new(body);
    for wanted in ["params", "arguments"] {
        let mut is_found = parser.next_object().ok()?? == wanted;
        while !is_found {
            parser.next_skip().ok()?;
            is_found = parser.next_key().ok()?? == wanted;
        }
    }
    let start = parser.current_index();
    parser.next_skip().ok()?;
    str::from_utf8(&body[start..parser.current_index()]).ok()
}

impl Relay {
    fn send(&self, message: Down) {
        let writer = {
            let mut provider = self.provider.lock();
            put_message(&AttachResponse { message: Some(message) }, &mut provider.unsent);
            provider.writer.take()
        };
        writer.into_iter().for_each(Waker::wake);
    }

    async fn call(&self, arguments_json: String) -> Result<ToolResult> {
        let (sender, result) = oneshot::channel();
        let call_id = {
            let ProviderStream { last_id, calls, .. } = &mut *self.provider.lock();
            *last_id += 1;
            calls.insert(*last_id, sender);
            *last_id
        };
        let tool = "echo".into();
        self.send(Down::Invoke(Invoke { call_id, tool, arguments_json, ..Invoke::default() }));
        Ok(result.await?)
    }

    async fn read_provider(self: Arc<Self>, mut body: Incoming) -> Result<()> {
        let mut unread = BytesMut::new();
        while let Some(frame) = body.frame().await {
            unread.put(frame?.into_data().unwrap_or_default());
            while let Some(length) = unread.get(1..PREFIX_BYTES).map(|mut it| it.get_u32() as usize)
                && unread.len() >= PREFIX_BYTES + length
            {
                let message = AttachRequest::decode(&unread[PREFIX_BYTES..][..length])?.message;
                unread.advance(PREFIX_BYTES + length);
                match message {
                    Some(Up::Register(it)) => {
                        let (bundle, state) = (it.bundle, BundleState::Active.into());
                        self.send(Down::BundleStatus(BundleStatus {
                            bundle,
                            state,
                            ..Default::default()
                        }));
                        self.has_tool.store(true, Relaxed);
                    }
                    Some(Up::Finished(it)) => {
                        let call = self.provider.lock().calls.remove(&it.call_id);
                        _ = call.context("no such call")?.send(it.result.unwrap_or_default());
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }

    fn attach(self: Arc<Self>, body: Incoming) -> Response<Body> {
        let long = Some(prost_types::Duration { seconds: 3600, nanos: 0 });
        self.send(Down::Welcome(Welcome {
            silence_limit: long,
            call_timeout: long,
            max_result_bytes: MAX_BYTES.into(),
            max_message_bytes: MAX_BYTES.into(),
            ..Welcome::default()
        }));
        tokio::spawn(self.clone().read_provider(body));
        let frames = stream::poll_fn(move |cx| {
            let mut provider = self.provider.lock();
            let unsent = take(&mut provider.unsent);
            if unsent.is_empty() {
                provider.writer = Some(cx.waker().clone());
                return Poll::Pending;
            }
            Poll::Ready(Some(Ok(Frame::data(unsent.into()))))
        });
        grpc_response(frames.boxed())
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Body>> {
        match request.uri().path() {
            "/toolgate.v1.ProviderService/Attach" => return Ok(self.attach(request.into_body())),
            "/grpc.health.v1.Health/Check" => {
                return Ok(grpc_answer(&HealthCheckResponse {
                    status: ServingStatus::Serving.into(),
                }));
            }
            "/readyz" => {
                anyhow::ensure!(self.has_tool.load(Relaxed), "no provider");
                return Ok(Response::new(Either::Left(Full::default())));
            }
            _ => {}
        }
        let is_grpc = request.version() == Version::HTTP_2;
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        if is_grpc {
            let call =
                CallToolRequest::decode(body.slice(PREFIX_BYTES..))?.call.unwrap_or_default();
            let result = Some(self.call(call.arguments_json).await?);
            return Ok(grpc_answer(&CallToolResponse { result }));
        }
        let result = match &self.checks {
            None => self.call(arguments_of(&body).context("no arguments")?.into()).await?,
            Some(checks) => {
                let (began, arguments) = (Instant::now(), checks.read(&head.headers, &body)?);
                let result = timeout(TIME_LIMIT, self.call(arguments.into())).await??;
                checks.note_end(began);
                result
            }
        };
        let Some(Kind::Text(text)) = result.content.first().and_then(|it| it.kind.as_ref()) else {
            anyhow::bail!("no text");
        };
        let mut json = Vec::with_capacity(ESCAPE_GROWTH * text.len() + 256);
        json.extend(br#"{"jsonrpc":"2.0","id":1,"result":{"content":[{"type":"text","text":"#);
        json_escape_simd::escape_into(text, &mut json);
        json.extend(br#"}],"isError":false}}"#);
        Ok(Response::new(Either::Left(Full::new(json.into()))))
    }
}

async fn accept(address: String, relay: Arc<Relay>) -> Result<()> {
    let listener = TcpListener::bind(address).await?;
    loop {
        let ((socket, _), relay) = (listener.accept().await?, relay.clone());
        socket.set_nodelay(true)?;
        let answer = service_fn(move |request| relay.clone().answer(request));
        tokio::spawn(async move {
            let mut builder = Builder::new(TokioExecutor::new());
            builder.http2().max_frame_size(MAX_BYTES).initial_connection_window_size(4 * MAX_BYTES);
            _ = builder.serve_connection(TokioIo::new(socket), answer).await;
        });
    }
}

/// Like `toolgate serve`, it has a thread for each of its cores.
pub async fn serve(address: &str, checks: Option<Checks>) -> Result<()> {
    let accepting = accept(address.into(), Arc::new(Relay { checks, ..Relay::default() }));
    if available_parallelism()?.get() == 1 {
        return accepting.await;
    }
    spawn_blocking(|| Runtime::new()?.block_on(accepting)).await?
}
