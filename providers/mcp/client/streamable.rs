//! The Streamable HTTP transport: a POST for each message, whose response holds the answer.

use std::{convert::Infallible, sync::Arc, time::Duration};

use http::{HeaderMap, HeaderName, Method, StatusCode};
use reqwest::Response;
use tokio::time::{sleep, timeout};

use super::{
    bearer::Bearer,
    endpoint::{Endpoint, is_event_stream, read_body},
    events::Events,
    failure::RequestError,
    inbox::Inbox,
    pending::NO_REQUEST,
    request::{Request, SESSION_ID, Session},
};

const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");
/// Tries in a row to resume a stream.
const MAX_RESUMES: usize = 3;
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);
/// Before asking again for a stream of notifications that was refused.
pub(super) const LISTEN_RETRY: Duration = Duration::from_secs(60);

pub(super) struct Streamable {
    pub endpoint: Endpoint,
    pub inbox: Arc<Inbox>,
}

impl Streamable {
    /// Sends a request, and passes what comes back to the inbox.
    pub(super) async fn exchange(
        &self,
        session: &Session,
        request: &Request,
        id: u64,
        mut headers: HeaderMap,
    ) -> Result<(), RequestError> {
        headers.extend(request.headers(session));
        let message = request.to_json(id, session);
        let response = self.endpoint.post(headers, message).await?;
        if let Some(session_id) = response.headers().get(SESSION_ID)
            && request.method == "initialize"
        {
            session.id.get_or_init(|| session_id.clone());
        }
        let is_accepted = response.status() == StatusCode::ACCEPTED;
        if is_event_stream(&response) && !is_accepted {
            return self.follow(session, response, id).await;
        }
        let body = read_body(response).await?;
        self.inbox.receive(&body, Some(id));
        // After a 202, the answer can still come on the stream of notifications.
        if !self.inbox.pending.lock().is_awaited(id) || is_accepted && session.is_initialized() {
            return Ok(());
        }
        Err(match body.trim_ascii().is_empty() {
            true => RequestError::Lost("its response was empty".into()),
            false => RequestError::Malformed("it is no JSON-RPC response to the request".into()),
        })
    }

    async fn follow(
        &self,
        session: &Session,
        response: Response,
        id: u64,
    ) -> Result<(), RequestError> {
        let mut events = Events::new(response);
        loop {
            let why = match events.next().await {
                Ok(Some(event)) if event.event == "endpoint" => {
                    return Err(RequestError::Malformed("it is in the HTTP+SSE transport".into()));
                }
                Ok(Some(event)) => {
                    self.inbox.receive(event.data.as_bytes(), Some(id));
                    if self.inbox.pending.lock().is_awaited(id) {
                        continue;
                    }
                    // Its connection can be used again only if the body is read to its end.
                    tokio::spawn(timeout(DRAIN_TIMEOUT, async move { events.next().await }));
                    return Ok(());
                }
                Ok(None) => "its event stream ended".into(),
                Err(RequestError::TooLarge) => return Err(RequestError::TooLarge),
                Err(failure) => failure.to_string(),
            };
            if session.is_stateless() || events.last_id().is_none() {
                return Err(RequestError::Lost(why));
            }
            // Whatever keeps us from resuming, the request has arrived.
            self.resume(session, &mut events)
                .await
                .map_err(|it| RequestError::Lost(it.to_string()))?;
        }
    }

    async fn resume(&self, session: &Session, events: &mut Events) -> Result<(), RequestError> {
        let mut tries = 0;
        loop {
            sleep(events.retry).await;
            let mut headers = session.headers();
            headers.extend(events.last_id().map(|it| (LAST_EVENT_ID, it)));
            tries += 1;
            match self.endpoint.get_events(headers).await {
                Ok(response) => {
                    events.resume(response);
                    return Ok(());
                }
                Err(failure) if tries == MAX_RESUMES || is_permanent(&failure) => {
                    return Err(failure);
                }
                Err(_) => {}
            }
        }
    }

    /// Reads what a server of the 2025 versions sends unasked.
    pub(super) async fn listen(&self, session: &Session, bearer: &Bearer) -> Infallible {
        let mut tokens = bearer.token.subscribe();
        loop {
            if let Ok(response) = self.endpoint.get_events(session.headers()).await {
                let mut events = Events::new(response);
                self.inbox.note_gap();
                loop {
                    while let Ok(Some(event)) = events.next().await {
                        self.inbox.receive(event.data.as_bytes(), Some(NO_REQUEST));
                    }
                    if self.resume(session, &mut events).await.is_err() {
                        break;
                    }
                }
            }
            let _ = timeout(LISTEN_RETRY, tokens.changed()).await;
        }
    }

    pub(super) async fn end(&self, session: &Session) {
        if session.id.get().is_some() {
            let _ = self.endpoint.send(Method::DELETE, session.headers(), None).await;
        }
    }
}

fn is_permanent(failure: &RequestError) -> bool {
    failure.is_refused() || matches!(failure.status(), Some(400..=408))
}
