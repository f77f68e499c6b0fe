//! Questions in MCP 2026-07-28: the response holds them, and the client sends its request again.
//!
//! The call itself waits here meanwhile, so it never runs twice. The `requestState` is a random
//! name for it, which is good once, for the same caller and the same request, at any node.

use std::{future::ready, sync::Arc, time::Duration};

use bytestring::ByteString;
use dashmap::DashMap;
use futures_util::{StreamExt, future::BoxFuture, stream, stream::BoxStream};
use http::StatusCode;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::value::RawValue;
use sha2::{Digest as _, Sha256};
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::{
    McpService,
    render::Outcome,
    reply::Reply,
    respond::Responder,
    rpc::{self, RpcError},
    version::Version,
};
use crate::{
    gateway::{
        call::{Call, check_held, owner_of},
        cluster::wire::{Owner, ResumeRequest, ResumeResponse},
        json,
        shutdown::Phase,
        upstream::{Event, EventReceiver},
    },
    proto::{
        codes,
        questions::{InputRequests, InputResponses},
        v1::{Method, ToolError, ToolResult},
    },
};

/// How long after its question has expired a late client can still learn what became of the call.
const KEPT_AFTER_TIMEOUT: Duration = Duration::from_secs(60);
/// Larger arguments must come again byte for byte.
const MAX_CANONICAL_BYTES: usize = 256 << 10;
const UNKNOWN_STATE: &str = "This requestState is used, expired, or not of this request and caller. Nothing was run for this request, but the call that it came from may have run in part.";

type Messages = BoxStream<'static, ResumeResponse>;

/// Who made a request, and for what.
pub(super) struct Origin {
    pub owner: Owner,
    method: Method,
    name: String,
    arguments: ByteString,
}

impl Origin {
    pub(super) fn of(call: &Call) -> Self {
        Self {
            owner: owner_of(&call.caller),
            method: call.method,
            name: call.tool.clone(),
            arguments: call.arguments.clone(),
        }
    }

    /// A client may write the same arguments in another order.
    fn fingerprint(&self, max_depth: usize) -> Vec<u8> {
        let small = Some(&self.arguments).filter(|it| it.len() <= MAX_CANONICAL_BYTES);
        let canonical = small.and_then(|it| json::parse(it, max_depth).ok()).map(|mut tree| {
            tree.canonicalize();
            tree.to_string()
        });
        let hash =
            Sha256::new().chain_update(format!("{} {:?} ", self.method.mcp_name(), self.name));
        hash.chain_update(canonical.as_deref().unwrap_or(&self.arguments)).finalize().to_vec()
    }
}

/// A call that lasts through several requests. Dropping it cancels the call.
pub(super) struct AskingCall {
    origin: Origin,
    events: EventReceiver,
    outcome: BoxFuture<'static, Option<ToolResult>>,
    /// The ask that the client has been shown.
    ask: Option<(u64, InputRequests)>,
    /// What has come for it so far, or came with the first request.
    responses: InputResponses,
}

impl AskingCall {
    pub(super) fn new(
        origin: Origin,
        events: EventReceiver,
        outcome: BoxFuture<'static, Option<ToolResult>>,
        responses: InputResponses,
    ) -> Self {
        Self { origin, events, outcome, ask: None, responses }
    }

    /// Passes on the answers if all are there. Otherwise returns the questions that lack one.
    fn unanswered(&mut self) -> Option<InputRequests> {
        let (id, requests) = self.ask.as_ref()?;
        self.responses.retain(|key, _| requests.contains_key(key));
        let mut missing = requests.clone();
        missing.retain(|key, _| !self.responses.contains_key(key));
        let held = if missing.is_empty() { Ok(()) } else { check_held(&self.responses) };
        if !missing.is_empty() && held.is_ok() && self.events.0.is_open(*id) {
            return Some(missing);
        }
        let responses = std::mem::take(&mut self.responses);
        self.events.0.answer(*id, held.map(|()| responses));
        self.ask = None;
        None
    }
}

struct ParkedCall {
    owner: Owner,
    fingerprint: Vec<u8>,
    /// The lock only makes it shareable.
    call: Mutex<(AskingCall, Responder)>,
    _expiry: AbortOnDropHandle<()>,
}

/// By `requestState`. Each holds a place at a provider and its request's bytes, which bounds them.
#[derive(Clone, Default)]
pub(super) struct ParkedCalls(Arc<DashMap<String, ParkedCall>>);

impl McpService {
    /// The messages for one request: up to the call's next question, or its result.
    pub(super) fn go_on(&self, call: AskingCall, responder: Responder) -> Messages {
        let messages = stream::unfold(Some((self.clone(), call, responder)), async |state| {
            let (service, mut call, mut responder) = state?;
            let note = loop {
                if let Some(questions) = call.unanswered() {
                    return Some((service.park(call, responder, questions), None));
                }
                match call.events.next().await {
                    Some(Event::Progress(it)) if let Some(note) = responder.progress(&it) => {
                        break note;
                    }
                    Some(Event::Log(it)) if let Some(note) = responder.log(&it) => break note,
                    Some(Event::Ask(id, requests)) => call.ask = Some((id, requests)),
                    Some(_) => {}
                    None => return Some((last(responder.respond(&call.outcome.await?)), None)),
                }
            };
            Some((
                ResumeResponse { json: note.into(), ..ResumeResponse::default() },
                Some((service, call, responder)),
            ))
        });
        messages.boxed()
    }

    fn park(
        &self,
        call: AskingCall,
        responder: Responder,
        input_requests: InputRequests,
    ) -> ResumeResponse {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Body<'a> {
            input_requests: InputRequests,
            request_state: &'a str,
        }
        let (state, limits) = (self.calls.questions.new_id(), &self.calls.limits);
        let body = Outcome::input_required(Body { input_requests, request_state: &state });
        let response = last(Reply::Json(rpc::response(&responder.id, &body).into()));
        let (parked, key, closing) =
            (self.parked.clone(), state.clone(), self.shutdown[Phase::Closing].clone());
        let kept_for = limits.question_timeout + KEPT_AFTER_TIMEOUT;
        let expiry = self.shutdown.tasks.spawn(async move {
            closing.run_until_cancelled(sleep(kept_for)).await;
            parked.0.remove(&key);
        });
        let (owner, fingerprint) =
            (call.origin.owner.clone(), call.origin.fingerprint(limits.argument_depth));
        let call = Mutex::new((call, responder));
        self.parked.0.insert(
            state,
            ParkedCall { owner, fingerprint, call, _expiry: AbortOnDropHandle::new(expiry) },
        );
        response
    }

    /// `repeated` is the call as the client has sent it again. It is not run.
    pub(super) fn resume(
        &self,
        repeated: &Call,
        state: String,
        responder: Responder,
        responses: &InputResponses,
    ) -> Messages {
        let (origin, peer) = (Origin::of(repeated), self.calls.questions.maker_of(&state));
        let request = ResumeRequest {
            state,
            fingerprint: origin.fingerprint(self.calls.limits.argument_depth),
            owner: Some(origin.owner),
            responses_json: serde_json::to_string(responses).unwrap_or_default(),
            id_json: responder.id.get().into(),
            progress_token_json: responder
                .progress_token
                .as_deref()
                .map_or("", RawValue::get)
                .into(),
            log_level: responder.log_level.into(),
        };
        let messages = match peer {
            Some(peer) => peer.resume(request).boxed(),
            None => self.resume_here(request),
        };
        let lost = ToolError::new(
            codes::OUTCOME_UNKNOWN,
            "The node that had the call was lost, so it may have run.",
        );
        let messages =
            messages.chain(stream::once(async move { last(responder.respond(&lost.into())) }));
        let (request_budget, mut is_over) = (repeated.request_budget.clone(), false);
        let up_to_last = messages.take_while(move |it| {
            request_budget.add(if it.is_last && !is_over { it.json.len() } else { 0 });
            ready(!std::mem::replace(&mut is_over, it.is_last))
        });
        up_to_last.boxed()
    }

    pub fn resume_here(&self, request: ResumeRequest) -> Messages {
        let id = RawValue::from_string(request.id_json).unwrap_or_default();
        let is_meant = |it: &ParkedCall| {
            Some(&it.owner) == request.owner.as_ref() && it.fingerprint == request.fingerprint
        };
        let Some((_, parked)) = self.parked.0.remove_if(&request.state, |_, it| is_meant(it))
        else {
            let refusal = RpcError::invalid_params(UNKNOWN_STATE).with_status(StatusCode::OK);
            return stream::iter([last(Reply::refusing(&refusal, Some(&id)))]).boxed();
        };
        let (mut call, earlier) = parked.call.into_inner();
        call.responses
            .append(&mut serde_json::from_str(&request.responses_json).unwrap_or_default());
        let responder = Responder {
            id,
            version: Version::July2026,
            progress_token: RawValue::from_string(request.progress_token_json).ok(),
            log_level: request.log_level.try_into().unwrap_or_default(),
            ..earlier
        };
        self.go_on(call, responder)
    }
}

fn last(reply: Reply) -> ResumeResponse {
    let http_status =
        if let Reply::Refused { status, .. } = &reply { status.as_u16().into() } else { 0 };
    ResumeResponse { json: reply.into_json().unwrap_or_default(), is_last: true, http_status }
}

/// One body if the response is the first message, and comes before `stream_at`.
pub(super) async fn into_reply(mut messages: Messages, stream_at: Option<Instant>) -> Reply {
    let first = match stream_at {
        Some(time) => timeout_at(time, messages.next()).await.ok().flatten(),
        None => messages.next().await,
    };
    let text = |message: ResumeResponse| String::from_utf8(message.json).unwrap_or_default();
    match first {
        Some(message) if message.is_last => {
            match u16::try_from(message.http_status).ok().and_then(|it| it.try_into().ok()) {
                Some(status) => Reply::Refused { status, json: text(message) },
                None => Reply::Json(message.json),
            }
        }
        first => Reply::Events(stream::iter(first).chain(messages).map(text).boxed()),
    }
}
