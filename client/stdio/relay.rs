//! Passes each of the client's messages on, and sees that each request gets one response.

mod subscriptions;

use std::{collections::HashMap, pin::pin, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, Response};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::{Semaphore, mpsc},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tonic::body::Body;

use super::{
    endpoint::{Endpoint, lost},
    events::Messages,
    lines::MAX_LINE_BYTES,
    message::{CALL_TOOL, Envelope, Message, unattributed_error},
};
use crate::proto::{
    codes,
    mirrored::HeaderParam,
    mirroring::{self, header_value},
    v1::ToolError,
};

const SESSION_ID: HeaderName = HeaderName::from_static("mcp-session-id");
const OWN_ID: &str = "toolgate-stdio";
const CANCELLED: &str = "notifications/cancelled";
const HEADER_MISMATCH: i64 = -32020;
/// What a message counts as besides its text. So at most 4,096 are under way.
const MESSAGE_BYTES: usize = 128 << 10;
const MAX_BYTES_IN_FLIGHT: usize = 2 * MAX_LINE_BYTES;
/// A cancellation can overtake its request.
const CANCEL_REPEAT: Duration = Duration::from_millis(200);
const CANCEL_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Relay {
    pub endpoint: Endpoint,
    output: mpsc::Sender<Vec<u8>>,
    session: Mutex<Session>,
    /// By the request's id, as JSON.
    running: Mutex<HashMap<String, CancellationToken>>,
    /// The ids of the questions that the client has not answered, each with its call's.
    questions: Mutex<HashMap<Value, Value>>,
    /// By tool, for those whose calls the gateway has refused without them.
    mirrored: Mutex<HashMap<String, Vec<HeaderParam>>>,
    room: Arc<Semaphore>,
    /// Apart, since an answer to a question frees room.
    room_for_answers: Arc<Semaphore>,
    pub input_ended: CancellationToken,
    pub stopping: CancellationToken,
}

/// Of the versions before 2026.
#[derive(Default)]
struct Session {
    /// Its id, which outlives the gateway. The rest does not.
    headers: HeaderMap,
    log_level: Option<String>,
    uris: Vec<String>,
    /// Ends its stream of changes.
    replaced: CancellationToken,
}

enum Failure {
    /// With the gateway's JSON-RPC error.
    Refused(Value),
    Failed(ToolError),
}

impl Relay {
    pub(super) fn new(endpoint: Endpoint, output: mpsc::Sender<Vec<u8>>) -> Self {
        let (session, running, questions, mirrored, input_ended, stopping) = Default::default();
        let [room, room_for_answers] = [(); 2].map(|()| Semaphore::new(MAX_BYTES_IN_FLIGHT).into());
        Self {
            endpoint,
            output,
            session,
            running,
            questions,
            mirrored,
            room,
            room_for_answers,
            input_ended,
            stopping,
        }
    }

    async fn say(&self, json: impl Into<Option<Vec<u8>>>) {
        if let Some(json) = json.into() {
            // The client is gone, and the server is about to end.
            let _ = self.output.send(json).await;
        }
    }

    pub(super) async fn take(self: &Arc<Self>, line: Vec<u8>, tasks: &mut JoinSet<()>) {
        if line.len() > MAX_LINE_BYTES {
            return self
                .say(unattributed_error(
                    -32600,
                    &format!("A line may have {MAX_LINE_BYTES} bytes."),
                ))
                .await;
        }
        let line = Bytes::from(line);
        let json =
            line.slice_ref(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii());
        let message = match Message::read(json.clone()) {
            Ok(message) => message,
            Err(error) => return self.say((!json.is_empty()).then_some(error)).await,
        };
        let relay = self.clone();
        match &*message.method {
            // Before the next line, which needs its session.
            "initialize" => return self.forward(&message, &CancellationToken::new()).await,
            "notifications/initialized" => {
                return drop(tasks.spawn(async move { relay.follow_session().await }));
            }
            // Any other may be of a batch, which only the gateway can take apart.
            CANCELLED
                if let Some(it) =
                    self.running.lock().get(&message.params.request_id.to_string()) =>
            {
                return it.cancel();
            }
            "" => drop(self.questions.lock().remove(&Envelope::of(&json).id.unwrap_or_default())),
            _ => {}
        }
        let is_answer = message.requests.is_empty() && message.method.is_empty();
        let room = if is_answer { &self.room_for_answers } else { &self.room };
        let Ok(room) = room.clone().try_acquire_many_owned((json.len() + MESSAGE_BYTES) as u32)
        else {
            let error = ToolError::new(
                codes::OVERLOADED,
                "Too many requests are under way. This one did not run.",
            );
            return self.say(message.failed(&error.with_retryable(true))).await;
        };
        let (id, cancel) = (message.id().map(Value::to_string), self.stopping.child_token());
        self.running.lock().extend(id.clone().map(|it| (it, cancel.clone())));
        tasks.spawn(async move {
            relay.forward_until(&message, &cancel).await;
            id.map(|it| relay.running.lock().remove(&it));
            relay.withdraw_questions(&message).await;
            drop(room);
        });
    }

    async fn withdraw_questions(&self, call: &Message) {
        let open =
            Vec::from_iter(self.questions.lock().extract_if(|_, it| Some(&*it) == call.id()));
        for (id, _) in open {
            self.say(Message::new(None, CANCELLED, &json!({"requestId": id})).json.to_vec()).await;
        }
    }

    async fn forward_until(&self, message: &Message, cancel: &CancellationToken) {
        if message.method == "subscriptions/listen" {
            cancel
                .run_until_cancelled(self.input_ended.run_until_cancelled(self.listen(message)))
                .await;
            return;
        }
        let mut forwarding = pin!(self.forward(message, cancel));
        if cancel.run_until_cancelled(&mut forwarding).await.is_some()
            || message.version().is_some()
        {
            return;
        }
        // In a session, a disconnect cancels nothing.
        let cancelling = async {
            loop {
                for (id, _) in &message.requests {
                    let _ =
                        self.post(&Message::new(None, CANCELLED, &json!({"requestId": id}))).await;
                }
                sleep(CANCEL_REPEAT).await;
            }
        };
        tokio::select! {
            () = forwarding => {}
            _ = timeout(CANCEL_TIMEOUT, cancelling) => {}
        }
    }

    async fn forward(&self, message: &Message, cancel: &CancellationToken) {
        let outcome = self.exchange(message, cancel).await;
        if let Some(failure) = outcome.err().filter(|_| !cancel.is_cancelled()) {
            self.report(message, &failure).await;
        }
    }

    async fn report(&self, message: &Message, failure: &Failure) {
        self.say(match failure {
            Failure::Refused(error) => message.refused(error),
            Failure::Failed(error) => message.failed(error),
        })
        .await;
    }

    async fn exchange(&self, message: &Message, cancel: &CancellationToken) -> Result<(), Failure> {
        let response = match self.post_unless(message, cancel).await {
            // Such a call has not run.
            Err(Failure::Refused(error))
                if error["code"] == HEADER_MISMATCH && message.method == CALL_TOOL =>
            {
                self.learn_mirrored(message).await;
                self.post_unless(message, cancel).await
            }
            outcome => outcome,
        }?;
        if let Some(id) =
            response.headers().get(SESSION_ID).filter(|_| message.method == "initialize")
        {
            let session = Session {
                headers: HeaderMap::from_iter([(SESSION_ID, id.clone())]),
                ..Session::default()
            };
            std::mem::replace(&mut *self.session.lock(), session).replaced.cancel();
        }
        let mut messages = Messages::of(response);
        while let Some(json) = messages.next().await.map_err(|it| Failure::Failed(lost(&it)))? {
            let Envelope { id, method, error, .. } = Envelope::of(&json);
            if let Some((id, call)) = id.filter(|_| !method.is_empty()).zip(message.id()) {
                self.questions.lock().insert(id, call.clone());
            }
            if method.is_empty() && error.is_none() {
                self.session.lock().note(message);
            }
            self.say((!cancel.is_cancelled()).then_some(json)).await;
            if method.is_empty() {
                return Ok(());
            }
        }
        Err(Failure::Failed(lost("its stream ended")))
    }

    async fn post(&self, message: &Message) -> Result<Response<Body>, Failure> {
        self.post_unless(message, &CancellationToken::new()).await
    }

    async fn post_unless(
        &self,
        message: &Message,
        cancel: &CancellationToken,
    ) -> Result<Response<Body>, Failure> {
        let mut headers = message.headers();
        if message.version().is_none() {
            headers.extend(self.session.lock().headers.clone());
        } else if let Some(name) =
            message.params.name.as_ref().filter(|_| message.method == CALL_TOOL)
            && let Some(mirrored) = self.mirrored.lock().get(name)
        {
            let values = mirroring::values(mirrored, Envelope::of(&message.json).arguments());
            headers.extend(values.iter().filter_map(|(name, text)| {
                Some((name.parse::<HeaderName>().ok()?, header_value(text)))
            }));
        }
        accepted(self.endpoint.send(headers, Some(message.json.clone()), cancel).await).await
    }

    async fn learn_mirrored(&self, call: &Message) -> Option<()> {
        let listing = Message::new(Some(OWN_ID), "tools/list", &json!({"_meta": call.params.meta}));
        let json = Messages::of(self.post(&listing).await.ok()?).next().await.ok()??;
        let listed: Value = serde_json::from_slice(&json).ok()?;
        let all = listed["result"]["tools"].as_array()?.iter().filter_map(|tool| {
            let mirrored = mirroring::annotated(&tool["inputSchema"].to_string()).ok();
            Some((tool["name"].as_str()?.into(), mirrored.filter(|it| !it.is_empty())?))
        });
        *self.mirrored.lock() = all.collect();
        Some(())
    }
}

async fn accepted(sent: Result<Response<Body>, ToolError>) -> Result<Response<Body>, Failure> {
    let response = sent.map_err(Failure::Failed)?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let body = Messages::of(response).next().await.ok().flatten().unwrap_or_default();
    Err(
        match Envelope::of(&body).error.and_then(|it| serde_json::from_str::<Value>(it.get()).ok())
        {
            Some(error) if error["code"].is_i64() => Failure::Refused(error),
            // From a proxy, which may have passed the request on.
            _ if status.is_server_error() => Failure::Failed(lost(&format!("HTTP {status}"))),
            _ => {
                let words =
                    crate::common::text::abridge(String::from_utf8_lossy(&body).trim(), 300)
                        .into_owned();
                Failure::Refused(
                    json!({"code": -32600, "message": format!("The gateway answered {status}. {words}")}),
                )
            }
        },
    )
}

impl Session {
    /// Of a request that has succeeded.
    fn note(&mut self, Message { method, params, .. }: &Message) {
        match &**method {
            "logging/setLevel" => self.log_level.clone_from(&params.level),
            "resources/subscribe" | "resources/unsubscribe" => {
                self.uris.retain(|it| Some(it) != params.uri.as_ref());
                self.uris.extend(params.uri.clone().filter(|_| method == "resources/subscribe"));
            }
            _ => {}
        }
    }
}
