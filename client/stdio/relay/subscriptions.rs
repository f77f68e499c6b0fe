//! Keeps the client's streams of changes going through a restart of the gateway. After a gap, it is
//! told that all which it follows may have changed.

use std::time::Duration;

use http::HeaderValue;
use serde_json::{Value, json};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{Failure, OWN_ID, Relay, accepted};
use crate::client::stdio::{
    events::Messages,
    message::{Envelope, Message},
};

const RETRY_PAUSE: Duration = Duration::from_millis(250);
const REFUSAL_PAUSE: Duration = Duration::from_secs(5);
const ACKNOWLEDGED: &str = "notifications/subscriptions/acknowledged";
const UPDATED: &str = "notifications/resources/updated";

impl Relay {
    async fn notify(&self, method: &str, params: &Value) {
        self.say(Message::new(None, method, params).json.to_vec()).await;
    }

    /// The GET stream of the versions before 2026.
    pub(super) async fn follow_session(&self) {
        let (mut headers, over) = {
            let mut session = self.session.lock();
            std::mem::replace(&mut session.replaced, self.input_ended.child_token()).cancel();
            (session.headers.clone(), session.replaced.clone())
        };
        let following = async {
            while !headers.is_empty() {
                let sent =
                    self.endpoint.send(headers.clone(), None, &CancellationToken::new()).await;
                // With any id the gateway announces the lists anew.
                let is_resumed =
                    headers.insert("last-event-id", HeaderValue::from_static("0")).is_some();
                match accepted(sent).await {
                    Ok(response) => {
                        let passing = async {
                            let mut messages = Messages::of(response);
                            while let Ok(Some(json)) = messages.next().await {
                                self.say(json).await;
                            }
                        };
                        tokio::select! {
                            () = passing => {}
                            () = self.restore_session(), if is_resumed => {}
                        }
                    }
                    Err(Failure::Refused(_)) => sleep(REFUSAL_PAUSE).await,
                    Err(Failure::Failed(_)) => {}
                }
                sleep(RETRY_PAUSE).await;
            }
        };
        over.run_until_cancelled(following).await;
    }

    /// Never ends. A resource can be subscribed to only once its provider is back.
    async fn restore_session(&self) {
        let (level, mut missing) = {
            let session = self.session.lock();
            (session.log_level.clone(), session.uris.clone())
        };
        if let Some(level) = level {
            self.succeeds("logging/setLevel", &json!({"level": level})).await;
        }
        loop {
            for uri in std::mem::take(&mut missing) {
                let (is_wanted, params) =
                    (self.session.lock().uris.contains(&uri), json!({"uri": uri}));
                if is_wanted && self.succeeds("resources/subscribe", &params).await {
                    self.notify(UPDATED, &params).await;
                } else if is_wanted {
                    missing.push(uri);
                }
            }
            sleep(REFUSAL_PAUSE).await;
        }
    }

    async fn succeeds(&self, method: &str, params: &Value) -> bool {
        let Ok(response) = self.post(&Message::new(Some(OWN_ID), method, params)).await else {
            return false;
        };
        matches!(Messages::of(response).next().await, Ok(Some(json)) if Envelope::of(&json).error.is_none())
    }

    /// `subscriptions/listen`, which the gateway ends when it stops, or when a token expires.
    pub(super) async fn listen(&self, request: &Message) {
        let mut is_acknowledged = false;
        loop {
            match self.post(request).await {
                Ok(response) => {
                    let mut messages = Messages::of(response);
                    while let Ok(Some(json)) = messages.next().await {
                        match &*Envelope::of(&json).method {
                            "" if is_acknowledged => break,
                            "" => return self.say(json).await,
                            ACKNOWLEDGED if std::mem::replace(&mut is_acknowledged, true) => {
                                self.announce_gap(&json).await
                            }
                            _ => self.say(json).await,
                        }
                    }
                }
                Err(Failure::Failed(_)) if is_acknowledged => {}
                Err(failure) => return self.report(request, &failure).await,
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn announce_gap(&self, acknowledgment: &[u8]) {
        let message: Value = serde_json::from_slice(acknowledgment).unwrap_or_default();
        let (meta, followed) = (&message["params"]["_meta"], &message["params"]["notifications"]);
        for list in ["tools", "prompts", "resources"] {
            if followed[format!("{list}ListChanged")] == true {
                self.notify(&format!("notifications/{list}/list_changed"), &json!({"_meta": meta}))
                    .await;
            }
        }
        for uri in followed["resourceSubscriptions"].as_array().into_iter().flatten() {
            self.notify(UPDATED, &json!({"_meta": meta, "uri": uri})).await;
        }
    }
}
