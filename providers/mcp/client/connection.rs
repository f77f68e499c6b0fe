//! Sends one message over any of the three transports, and waits for a request's answer.

use std::{sync::Arc, time::Duration};

use http::{HeaderMap, header::AUTHORIZATION};
use serde_json::json;
use tokio::time::timeout;

use super::{
    bearer::{Bearer, Refused, authorization},
    endpoint::Endpoint,
    failure::{CLOSED, RequestError},
    inbox::Inbox,
    pending::{Answer, Purpose},
    request::{Request, Session},
    sse::Stream,
    stdio::Pipes,
    streamable::Streamable,
};

const NOTIFY_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) enum Transport {
    Stdio(Pipes),
    Streamable(Streamable),
    /// Where each session opens its stream.
    Sse(Endpoint),
}

pub(super) struct Connection {
    pub transport: Transport,
    pub inbox: Arc<Inbox>,
    pub bearer: Arc<Bearer>,
}

impl Connection {
    pub(super) fn streamable(&self) -> Option<&Streamable> {
        let Transport::Streamable(http) = &self.transport else { return None };
        Some(http)
    }

    /// One in which to send `initialize`.
    pub(super) async fn new_session(&self) -> Result<Session, RequestError> {
        let token = self.bearer.token.borrow().clone();
        let stream = match &self.transport {
            Transport::Sse(server) => Some(
                Stream::open(server, &self.inbox)
                    .await
                    .inspect_err(|it| self.note_refusal(token, it))?,
            ),
            _ => None,
        };
        Ok(Session { stream, ..Session::default() })
    }

    fn note_refusal(&self, token: String, failure: &RequestError) {
        if let Some(challenge) = failure.challenge().cloned() {
            self.bearer.refused.send_replace(Some(Refused { token, challenge }));
        }
    }

    /// Dropping it cancels a call.
    pub(super) async fn exchange(&self, session: &Session, request: &Request) -> Answer {
        if self.inbox.closed.is_cancelled() {
            return Err(RequestError::unsent(CLOSED));
        }
        let (id, answered) = self.inbox.pending.lock().open(request.purpose.clone());
        // In 2026, closing the response is how HTTP cancels.
        let cancels = matches!(request.purpose, Purpose::Call(_) | Purpose::Subscription)
            && !(session.is_stateless() && self.streamable().is_some());
        let _waiting = AbandonOnDrop { inbox: &self.inbox, id, cancels };
        let sending = async {
            let token = match &request.purpose {
                Purpose::Call(call) => call.context.secrets().access_token.clone(),
                _ => self.bearer.token.borrow().clone(),
            };
            let headers = || HeaderMap::from_iter([(AUTHORIZATION, authorization(&token))]);
            let sent = match &self.transport {
                Transport::Stdio(pipes) => pipes.send(request.to_json(id, session)).await,
                Transport::Streamable(http) => {
                    Box::pin(http.exchange(session, request, id, headers())).await
                }
                Transport::Sse(_) => {
                    Box::pin(post_to_stream(session, headers(), request.to_json(id, session))).await
                }
            };
            if let (Err(failure), Purpose::Query) = (&sent, &request.purpose)
                && ["server/discover", "initialize", "tools/list"].contains(&request.method)
            {
                self.note_refusal(token, failure);
            }
            match sent {
                Ok(()) => {}
                Err(RequestError::Answered(result)) => {
                    self.inbox.pending.lock().finish(id, Ok(result))
                }
                Err(failure) => self.inbox.pending.lock().finish(id, Err(failure)),
            }
            std::future::pending().await
        };
        let ended = session.stream.as_ref().map_or(&self.inbox.closed, |it| &it.ended);
        tokio::select! {
            biased;
            Ok(answer) = answered => answer,
            () = self.inbox.closed.cancelled() => Err(RequestError::Lost(CLOSED.into())),
            () = ended.cancelled() => Err(RequestError::Lost(CLOSED.into())),
            never = sending => never,
        }
    }

    /// Sends a notification or a reply. What becomes of it changes nothing for us.
    pub(super) async fn notify(&self, session: &Session, message: String) {
        if self.streamable().is_none() {
            self.inbox.pending.lock().note_notification();
        }
        match &self.transport {
            Transport::Stdio(pipes) => drop(pipes.send(message).await),
            Transport::Streamable(http) => {
                drop(timeout(NOTIFY_TIMEOUT, http.endpoint.post(session.headers(), message)).await);
            }
            Transport::Sse(_) => drop(
                timeout(NOTIFY_TIMEOUT, post_to_stream(session, HeaderMap::new(), message)).await,
            ),
        }
    }
}

async fn post_to_stream(
    session: &Session,
    headers: HeaderMap,
    message: String,
) -> Result<(), RequestError> {
    let stream = session.stream.as_ref().filter(|it| !it.ended.is_cancelled());
    stream.ok_or(RequestError::unsent(CLOSED))?.endpoint.post(headers, message).await.map(drop)
}

struct AbandonOnDrop<'a> {
    inbox: &'a Inbox,
    id: u64,
    cancels: bool,
}

impl Drop for AbandonOnDrop<'_> {
    fn drop(&mut self) {
        if self.inbox.pending.lock().abandon(self.id) && self.cancels {
            let (method, params) = ("notifications/cancelled", json!({"requestId": self.id}));
            let message = json!({"jsonrpc": "2.0", "method": method, "params": params});
            let _ = self.inbox.notices.try_send(message.to_string());
        }
    }
}
