//! Keeps a server subscribed to the resources that callers follow, for as long as their leases last.

use std::{sync::Arc, time::Duration};

use serde_json::json;
use tokio::time::{Instant, interval, sleep, timeout};

use super::{Client, Request, RequestError, RpcError};
use crate::proto::v1::Caller;

/// As `provider.proto` promises.
const LEASE: Duration = Duration::from_secs(180);
const SWEEP_INTERVAL: Duration = Duration::from_secs(30);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
/// A stream stays this long beside the one that replaces it, so that no update falls between them.
const OVERLAP: Duration = Duration::from_millis(200);
const MAX_URIS: usize = 10_000;

impl Client {
    /// Begins or renews a lease.
    pub(crate) async fn subscribe(&self, uri: &str, caller: &Caller) -> Result<(), RequestError> {
        let (session, subscribed) = (self.session(), &self.inbox().subscribed);
        let (is_new, count) = (!subscribed.borrow().contains_key(uri), subscribed.borrow().len());
        let refusal = |code, message: &str| {
            Err(RequestError::Rpc(RpcError { code, message: message.into(), data: None }))
        };
        self.inbox().pending.lock().note_work(caller);
        if !session.has_subscriptions {
            return refusal(
                RpcError::METHOD_NOT_FOUND,
                "This server announces no updates of its resources",
            );
        } else if is_new && count >= MAX_URIS {
            return refusal(
                RpcError::INTERNAL,
                "This server has as many subscriptions as the bridge keeps",
            );
        } else if is_new && !session.is_stateless() {
            self.request(&Request::new("resources/subscribe").with("uri", uri)).await?;
        }
        let acknowledged = self.inbox().acknowledged.notified();
        subscribed.send_if_modified(|all| all.insert(uri.into(), Instant::now() + LEASE).is_none());
        if is_new && session.is_stateless() {
            let _ = timeout(ANSWER_TIMEOUT, acknowledged).await;
        }
        Ok(())
    }

    pub(super) async fn keep_subscriptions(self: Arc<Self>) {
        tokio::join!(self.end_leases(), self.follow_sessions(), self.listen_for_updates());
    }

    async fn end_leases(&self) {
        let mut sweeps = interval(SWEEP_INTERVAL);
        loop {
            let (now, mut ended) = (sweeps.tick().await, Vec::new());
            self.inbox().subscribed.send_if_modified(|all| {
                ended.extend(all.extract_if(.., |_, until| *until <= now).map(|it| it.0));
                !ended.is_empty()
            });
            for uri in ended.iter().filter(|_| !self.session().is_stateless()) {
                self.send_briefly("resources/unsubscribe", uri).await;
                // A caller has come back meanwhile, and its request may have been the earlier.
                if self.inbox().subscribed.borrow().contains_key(uri) {
                    self.send_briefly("resources/subscribe", uri).await;
                }
            }
        }
    }

    /// A new session has no subscriptions, and has missed what changed before it.
    async fn follow_sessions(&self) {
        let mut sessions = self.session.subscribe();
        while sessions.changed().await.is_ok() {
            for uri in self.subscribed_uris().iter().filter(|_| !self.session().is_stateless()) {
                self.send_briefly("resources/subscribe", uri).await;
                self.inbox().note_update(uri);
            }
        }
    }

    /// In 2026 one request names them all, and is replaced when they change.
    async fn listen_for_updates(&self) {
        let mut changes = self.inbox().subscribed.subscribe();
        changes.mark_changed();
        let listen = async |uris: Vec<String>| match self.session() {
            session if session.is_stateless() && !uris.is_empty() => {
                self.listen_for(&session, json!({"resourceSubscriptions": uris})).await
            }
            _ => std::future::pending().await,
        };
        let mut current = Box::pin(listen(Vec::new()));
        loop {
            tokio::select! {
                never = &mut current => match never {},
                _ = changes.changed() => {}
            }
            let earlier = std::mem::replace(&mut current, Box::pin(listen(self.subscribed_uris())));
            tokio::select! {
                never = &mut current => match never {},
                never = earlier => match never {},
                () = sleep(OVERLAP) => {}
            }
        }
    }

    fn subscribed_uris(&self) -> Vec<String> {
        self.inbox().subscribed.borrow().keys().cloned().collect()
    }

    async fn send_briefly(&self, method: &'static str, uri: &str) {
        let _ = timeout(ANSWER_TIMEOUT, self.request(&Request::new(method).with("uri", uri))).await;
    }
}
