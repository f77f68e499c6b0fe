//! Carries a server's questions and log messages to the caller of one call, while that call runs.
//!
//! This is for servers that send them as messages of their own. In 2026 questions come in a result.

use std::{
    collections::HashMap,
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Instant,
};

use futures_util::{
    StreamExt,
    stream::{AbortHandle, Abortable, FuturesUnordered},
};
use serde_json::{json, value::RawValue};
use tokio::sync::mpsc;

use super::{
    client::{ActiveCall, Client, Incoming, RELATED_TASK, RootsGuard},
    json::{Object, compact, raw},
};
use crate::proto::{
    codes,
    questions::LIST_ROOTS,
    v1::{ToolError, ToolResult},
};

/// A server's own ids may be long, and mean nothing to the caller.
const KEY: &str = "answer";

/// Runs `work`, which sends the call's requests.
pub(super) async fn relay(
    client: &Arc<Client>,
    call: &Arc<ActiveCall>,
    mut incoming: mpsc::Receiver<Incoming>,
    may_give_roots: bool,
    mut work: Pin<&mut impl Future<Output = Result<ToolResult, ToolError>>>,
) -> Result<ToolResult, ToolError> {
    let (context, roots) = (&call.context, &RootsGuard::new(client, call).await?);
    let time_left = context
        .deadline()
        .map_or(context.time_limit(), |it| it.saturating_duration_since(Instant::now()));
    let turn = client
        .inbox()
        .turns
        .take(&call.name, context.capabilities().can_answer(), time_left / 2)
        .await;
    let is_ready = turn.is_some() && roots.begin(time_left / 4).await;
    let Some(mut turn) = turn.filter(|_| is_ready) else {
        let message = "This MCP server can ask only one caller at a time, and another has not answered yet. The call did not run.";
        return Err(ToolError::new(codes::OVERLOADED, message).with_retryable(true));
    };
    let (mut asking, mut refusal) = (FuturesUnordered::new(), None);
    let mut open = OpenQuestions { client, by_id: HashMap::new() };
    let outcome = loop {
        call.is_asking.store(!open.by_id.is_empty(), Relaxed);
        tokio::select! {
            biased;
            Some(message) = incoming.recv() => match message {
                Incoming::Log(log) => context.send_log(log).await,
                Incoming::Withdrawn(id) => open.by_id.remove(&id).iter().for_each(|it| it.1.abort()),
                Incoming::Question { id, request, .. } if request.method == LIST_ROOTS && !may_give_roots => {
                    client.inbox().reply(&id, Err("a server that several subjects share gets no roots."));
                }
                Incoming::Question { id, request, was_unnamed } => {
                    if was_unnamed {
                        turn.note_unnamed_question();
                    }
                    let (key, (abort, registration)) = (id.get().to_owned(), AbortHandle::new_pair());
                    open.by_id.insert(key.clone(), (id, abort));
                    let ask = async move {
                        let is_for_roots = request.method == LIST_ROOTS;
                        let responses = context.ask_raw(&[(KEY.into(), request)].into()).await;
                        if is_for_roots && responses.is_ok() {
                            roots.note_request().await;
                        }
                        (key, responses)
                    };
                    asking.push(Abortable::new(ask, registration));
                }
            },
            Some(answered) = asking.next() => {
                let Ok((key, responses)) = answered else { continue };
                turn.be_alone().await;
                let result = responses.map(|mut it| for_server(it.remove(KEY).unwrap_or_default(), call));
                if let Some((id, _)) = open.by_id.remove(&key) {
                    client.inbox().reply(&id, result.as_deref().map_err(|it| &*it.message));
                }
                refusal = result.err().or(refusal);
            }
            outcome = &mut work => break outcome,
            () = turn.let_others_in() => {}
        }
    };
    while let Ok(message) = incoming.try_recv() {
        match message {
            Incoming::Log(log) => context.send_log(log).await,
            Incoming::Question { id, .. } => client.inbox().reply(&id, Err(CALL_IS_OVER)),
            Incoming::Withdrawn(_) => {}
        }
    }
    // A server that could go on without the answer has a result. One that could not has only its own words for ours.
    let has_failed = outcome.as_ref().map_or(true, |it| it.error.is_some());
    refusal.filter(|it| has_failed && it.code == codes::MCP_INPUT_REQUIRED).map_or(outcome, Err)
}

const CALL_IS_OVER: &str = "the call that asked is over.";

fn for_server(result: Box<RawValue>, call: &ActiveCall) -> String {
    let of_task = call
        .task_id
        .get()
        .zip(Object::of(&result))
        .map(|(task, it)| it.with("_meta", &raw(&json!({RELATED_TASK: {"taskId": task}}))));
    compact(of_task.as_ref().unwrap_or(&result).get())
}

/// The server is told when no answer will come, however the call ends.
struct OpenQuestions<'a> {
    client: &'a Client,
    by_id: HashMap<String, (Box<RawValue>, AbortHandle)>,
}

impl Drop for OpenQuestions<'_> {
    fn drop(&mut self) {
        self.by_id.values().for_each(|(id, _)| self.client.inbox().reply(id, Err(CALL_IS_OVER)));
    }
}
