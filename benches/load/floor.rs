//! What the HTTP library and the kernel alone cost: a server that checks nothing and has no provider.

use std::convert::Infallible;

use anyhow::Result;
use bytes::Bytes;
use futures_util::stream;
use http::{HeaderMap, HeaderValue, Request, Response, Version};
use http_body::Frame;
use http_body_util::{BodyExt, Either, Full, StreamBody};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto::Builder,
};
use prost::Message;
use tokio::net::TcpListener;
use toolgate::proto::v1::{CallToolResponse, ToolResult};

use crate::{
    callers::{LARGE, Load, Mcp, SMALL, compare_costs},
    cost::USUAL_CALLS,
    providers::upstream,
    servers::{PROXY_CORE, Server},
};

/// With this argument the benchmark is that server.
pub const SERVE: &str = "bare-server";

/// Over HTTP/1 it sends each body back, and over HTTP/2 always the same gRPC result.
pub async fn serve(address: &str) -> Result<()> {
    let result = CallToolResponse { result: Some(ToolResult::from_text("x".repeat(SMALL))) };
    let prefix = [&[0][..], &(result.encoded_len() as u32).to_be_bytes()].concat();
    let result = Bytes::from([prefix, result.encode_to_vec()].concat());
    let listener = TcpListener::bind(address).await?;
    loop {
        let ((socket, _), result) = (listener.accept().await?, result.clone());
        socket.set_nodelay(true)?;
        let answer = service_fn(move |request: Request<Incoming>| {
            let (result, is_grpc) = (result.clone(), request.version() == Version::HTTP_2);
            async move {
                let body = request.into_body().collect().await?.to_bytes();
                if !is_grpc {
                    return Ok::<_, hyper::Error>(Response::new(Either::Left(Full::new(body))));
                }
                let mut status = HeaderMap::new();
                status.insert("grpc-status", HeaderValue::from_static("0"));
                let frames =
                    [Frame::data(result), Frame::trailers(status)].map(Ok::<_, Infallible>);
                let mut response =
                    Response::new(Either::Right(StreamBody::new(stream::iter(frames))));
                response
                    .headers_mut()
                    .insert("content-type", HeaderValue::from_static("application/grpc"));
                Ok(response)
            }
        });
        tokio::spawn(async move {
            _ = Builder::new(TokioExecutor::new())
                .serve_connection(TokioIo::new(socket), answer)
                .await;
        });
    }
}

pub async fn run() -> Result<()> {
    let bare = Server::role(PROXY_CORE, &format!("{SERVE} ADDRESS"))?.listening().await?;
    let nginx = Server::nginx(&upstream().await?).await?;
    let (small, large) = (Load::Mcp(USUAL_CALLS), Load::Mcp(Mcp { bytes: LARGE, ..USUAL_CALLS }));
    let grpc = Load::Grpc { bytes: SMALL, is_shared: false };
    for (name, ours, theirs) in
        [("100 B", small, small), ("64 KiB", large, large), ("gRPC", grpc, small)]
    {
        let name = format!("A bare server, {name}, to nginx");
        compare_costs(&name, [(&[&bare], ours), (&[&nginx], theirs)]).await?;
    }
    Ok(())
}
