//! Gives each of a subject's chats its own roots. A session that subjects share is given none.
//!
//! Before 2026 roots belong to the session, and a server may ask once and keep them. So the calls of
//! a tool that has asked run one at a time. Before each the server is given that caller's roots, and
//! after it none.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::{
    sync::{self, OnceCell, OwnedMutexGuard, oneshot},
    time::timeout,
};

use super::{ActiveCall, Client};
use crate::{
    proto::{
        questions::{InputRequest, LIST_ROOTS},
        v1::ToolError,
    },
    providers::mcp::json::compact,
};

const CHANGED: &str = r#"{"jsonrpc":"2.0","method":"notifications/roots/list_changed"}"#;
const NO_ROOTS: &str = r#"{"roots":[]}"#;
/// How long a server has to ask again once it is told of a change.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_NAMES: usize = 4096;

#[derive(Default)]
pub(crate) struct SessionRoots {
    /// Each tool that has asked, and whether it may be using roots that the server keeps.
    askers: Mutex<HashMap<String, bool>>,
    in_use: Arc<sync::Mutex<()>>,
    /// Is given the id of the server's next request for roots.
    refresh: Mutex<Option<oneshot::Sender<Box<RawValue>>>>,
}

impl SessionRoots {
    fn may_be_kept_by(&self, name: &str) -> bool {
        self.askers.lock().get(name) == Some(&true)
    }

    /// Whether this request follows our own notification, and so belongs to no call.
    pub(super) fn takes(&self, id: &RawValue) -> bool {
        self.refresh.lock().take().is_some_and(|it| it.send(id.to_owned()).is_ok())
    }
}

/// One call's use of the session's roots. Dropping it takes them from the server.
pub(crate) struct RootsGuard<'a> {
    client: &'a Arc<Client>,
    name: &'a str,
    held: OnceCell<OwnedMutexGuard<()>>,
    may_be_kept: bool,
    /// The caller's, if the server is given them before the call.
    roots: Option<String>,
}

impl<'a> RootsGuard<'a> {
    /// Asks the caller if need be. Nothing is held meanwhile.
    pub(crate) async fn new(
        client: &'a Arc<Client>,
        call: &'a ActiveCall,
    ) -> Result<Self, ToolError> {
        let may_be_kept = client.inbox().roots.may_be_kept_by(&call.name);
        let mut roots = None;
        if may_be_kept && call.context.capabilities().roots {
            let request = InputRequest { method: LIST_ROOTS.into(), params: None };
            let answers = call.context.ask_raw(&[("roots".into(), request)].into()).await?;
            roots = answers.get("roots").map(|it| compact(it.get()));
        }
        Ok(Self { client, name: &call.name, held: OnceCell::new(), may_be_kept, roots })
    }

    /// Returns false if another call has had the session's roots for all of `max_wait`.
    pub(crate) async fn begin(&self, max_wait: Duration) -> bool {
        let may_be_kept = self.may_be_kept || self.client.inbox().roots.may_be_kept_by(self.name);
        if may_be_kept && timeout(max_wait, self.hold()).await.is_err() {
            return false;
        }
        if let Some(roots) = &self.roots {
            Box::pin(self.client.replace_roots(roots)).await;
        }
        true
    }

    /// Before the server gets the answer to a request for roots that it made during the call.
    pub(crate) async fn note_request(&self) {
        let roots = &self.client.inbox().roots;
        {
            let mut askers = roots.askers.lock();
            if askers.len() < MAX_NAMES || askers.contains_key(self.name) {
                // A tool that asks although it was just given them keeps none.
                *askers.entry(self.name.into()).or_insert(true) &= self.roots.is_none();
            }
        }
        if roots.may_be_kept_by(self.name) {
            self.hold().await;
        }
    }

    async fn hold(&self) {
        self.held.get_or_init(|| self.client.inbox().roots.in_use.clone().lock_owned()).await;
    }
}

impl Drop for RootsGuard<'_> {
    fn drop(&mut self) {
        let Some(held) = self.held.take() else { return };
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let client = self.client.clone();
            runtime.spawn(async move {
                client.replace_roots(NO_ROOTS).await;
                drop(held);
            });
        }
    }
}

impl Client {
    async fn replace_roots(&self, result: &str) {
        let (refresh, asked) = oneshot::channel();
        *self.inbox().roots.refresh.lock() = Some(refresh);
        let exchange = async {
            self.connection.notify(&self.session(), CHANGED.into()).await;
            let id = asked.await.ok()?;
            let reply = format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#);
            self.connection.notify(&self.session(), reply).await;
            // Once that is answered, the server has read the reply.
            self.ping().await.ok()
        };
        let _ = timeout(REFRESH_TIMEOUT, exchange).await;
    }
}
