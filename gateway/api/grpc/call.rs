//! Reads a call and writes its result. Nearly every gRPC request is a `CallTool`, so that has a way
//! past the router and tonic.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use axum::{body::Body, extract::Request, response::Response};
use bytes::Bytes;
use http::{HeaderMap, Method};
use prost::Message;
use serde_json::value::RawValue;
use tokio::task::spawn_blocking;
use tonic::Status;

use super::ToolApi;
use crate::{
    gateway::{
        auth::{Caller, Credential, invalid_credential},
        budget::{MAX_INLINE_BYTES, RequestBudget},
        call::{Call, Refusal, forwarded_meta},
        transport::{
            BodyError,
            framing::{self, PREFIX_BYTES, framed},
            header,
        },
    },
    proto::v1::{self, CallToolRequest, CallToolResponse},
    telemetry::spans::TraceContext,
};

/// Whether it is for [`ToolApi::call`]. What an encoding means is for tonic to say.
pub(in crate::gateway::api) fn is_call(request: &Request) -> bool {
    request.uri().path() == "/toolgate.v1.ToolService/CallTool"
        && request.method() == Method::POST
        && header::values(request.headers(), "grpc-encoding").next().is_none()
}

impl ToolApi {
    pub(in crate::gateway::api) async fn call(
        &self,
        credential: Arc<Credential>,
        request_budget: &RequestBudget,
        request: &mut Request,
    ) -> Response {
        let answering = async {
            let body = self.bodies.read(request.body_mut(), PREFIX_BYTES, request_budget).await;
            let call = match body {
                Err(BodyError::NoRoom) => None,
                // Authentication saw only the headers, and the body may have taken minutes.
                Ok(_) if credential.is_invalidated() => return Err(invalid_credential()),
                body => {
                    let message: CallToolRequest = framing::decode_only(&body?)?;
                    let caller = Caller::new(credential, request.headers())?;
                    Some(to_call(message.call, caller, request.headers(), request_budget)?)
                }
            };
            // Its headers' memory can serve the next request while this one waits.
            *request = Request::default();
            self.run_and_frame(call).await
        };
        match answering.await {
            Ok(message) => framing::response(Body::new(framing::unary_body(message))),
            Err(status) => status.into_http(),
        }
    }

    /// Gives the framed response. `call` is None if there was no room to read it.
    pub(super) async fn run_and_frame(&self, call: Option<Call>) -> Result<Bytes, Status> {
        let result = match call {
            Some(call) => self.calls.run(call).await,
            None => Refusal::NodeFull.into_result(""),
        };
        let message = CallToolResponse { result: Some(result) };
        if message.encoded_len() <= MAX_INLINE_BYTES {
            return Ok(framed(&message).into());
        }
        let encoding = spawn_blocking(move || framed(&message).into());
        encoding.await.map_err(|_| Status::internal("encoding the result failed"))
    }
}

pub(super) fn to_call(
    wire: Option<v1::Call>,
    caller: Caller,
    headers: &HeaderMap,
    request_budget: &RequestBudget,
) -> Result<Call, Status> {
    let wire = wire.ok_or_else(|| Status::invalid_argument("the request has no call"))?;
    let mut call = Call {
        expected_digest: wire.expected_digest,
        meta: read_meta(&wire.meta_json, headers)?,
        timeout: deadline_header(headers)?,
        trace: TraceContext::from_headers(headers),
        ..Call::new(caller, wire.tool, wire.arguments_json.into(), request_budget.clone())
    };
    call.unwrap_call_tool();
    Ok(call)
}

fn read_meta(json: &str, headers: &http::HeaderMap) -> Result<String, Status> {
    let fields: BTreeMap<String, &RawValue> = match json {
        "" => BTreeMap::new(),
        _ => serde_json::from_str(json)
            .map_err(|_| Status::invalid_argument("meta_json is no JSON object"))?,
    };
    forwarded_meta(fields, headers).map_err(Status::invalid_argument)
}

/// Reads `grpc-timeout`: digits and a unit. tonic's own reader is private.
fn deadline_header(headers: &HeaderMap) -> Result<Option<Duration>, Status> {
    let Some(value) = header::values(headers, "grpc-timeout").next() else { return Ok(None) };
    let parse = || {
        let (unit, digits) = value.as_bytes().split_last()?;
        let unit = match unit {
            b'H' => Duration::from_secs(3600),
            b'M' => Duration::from_secs(60),
            b'S' => Duration::from_secs(1),
            b'm' => Duration::from_millis(1),
            b'u' => Duration::from_micros(1),
            b'n' => Duration::from_nanos(1),
            _ => return None,
        };
        unit.checked_mul(str::from_utf8(digits).ok()?.parse().ok()?)
    };
    parse().map(Some).ok_or_else(|| Status::invalid_argument("grpc-timeout is malformed"))
}
