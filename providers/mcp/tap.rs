//! Listens in on a transport.
//!
//! rmcp gives each notification to a task of its own, where progress could overtake progress, or
//! come after its result. Here messages are still in order.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use rmcp::{
    RoleClient,
    model::{
        ClientJsonRpcMessage, GetExtensions, GetMeta, JsonRpcMessage, ProgressToken,
        ServerJsonRpcMessage, ServerNotification,
    },
    transport::Transport,
};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::{proto::activity::Activity, providers::sdk::Context};

pub(super) struct Signs {
    pub activity: Activity,
    pub list_changed: Notify,
    pub closed: CancellationToken,
}

/// As an extension of a request: who is to hear of its progress.
pub(super) type Listener = Weak<Context>;

pub(super) struct Tap<T> {
    inner: T,
    signs: Arc<Signs>,
    listeners: HashMap<ProgressToken, Listener>,
}

impl<T> Tap<T> {
    pub(super) fn new(inner: T, signs: Arc<Signs>) -> Self {
        Self { inner, signs, listeners: HashMap::new() }
    }
}

impl<T: Transport<RoleClient>> Transport<RoleClient> for Tap<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        if let JsonRpcMessage::Request(sent) = &message
            && let Some(listener) = sent.request.extensions().get::<Listener>()
            && let Some(token) = sent.request.get_meta().get_progress_token()
        {
            self.listeners.retain(|_, it| it.strong_count() > 0);
            self.listeners.insert(token, listener.clone());
        }
        self.inner.send(message)
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        loop {
            let Some(message) = self.inner.receive().await else {
                self.signs.closed.cancel();
                return None;
            };
            self.signs.activity.touch();
            let JsonRpcMessage::Notification(news) = &message else { return Some(message) };
            match &news.notification {
                ServerNotification::ProgressNotification(report) => {
                    let report = &report.params;
                    if let Some(call) =
                        self.listeners.get(&report.progress_token).and_then(Weak::upgrade)
                    {
                        call.progress(
                            report.progress,
                            report.total,
                            report.message.clone().unwrap_or_default(),
                        );
                    }
                }
                ServerNotification::ToolListChangedNotification(_) => {
                    self.signs.list_changed.notify_one()
                }
                ServerNotification::LoggingMessageNotification(_) => {}
                _ => return Some(message),
            }
        }
    }

    fn close(&mut self) -> impl Future<Output = Result<(), T::Error>> + Send {
        self.inner.close()
    }
}
