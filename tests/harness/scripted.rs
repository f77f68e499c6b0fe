//! A provider that speaks the wire by hand, one message at a time.

use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;
use toolgate::proto::v1::provider_service_client::ProviderServiceClient;

use super::*;

pub fn hello() -> Hello {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let instance_id = format!("instance-{}", COUNT.fetch_add(1, Ordering::Relaxed));
    Hello { provider: "scripted".into(), instance_id, ..Hello::default() }
}

pub fn one_at_a_time() -> Hello {
    Hello { max_concurrent_calls: 1, ..hello() }
}

/// An offer that takes any object.
pub fn offer(name: &str) -> Offer {
    offer_with(name, |_| {})
}

pub fn read_only(name: &str) -> Offer {
    offer_with(name, |tool| tool.hints = Some(Hints { read_only: Some(true), ..Hints::default() }))
}

pub fn offer_with(name: &str, change: impl FnOnce(&mut Tool)) -> Offer {
    let mut tool = Tool {
        name: name.into(),
        description: format!("The description of {name}."),
        input_schema_json: r#"{"type": "object"}"#.into(),
        ..Tool::default()
    };
    change(&mut tool);
    Offer { tool: Some(tool), ..Offer::default() }
}

pub fn on_folder(name: &str, path: &str) -> Offer {
    Offer { folder: Some(Folder { path: path.into(), ..Folder::default() }), ..offer(name) }
}

/// An offer of a pinned tool.
pub fn named(name: &str) -> Offer {
    Offer { tool: Some(Tool { name: name.into(), ..Tool::default() }), ..Offer::default() }
}

/// Answers pings by itself. Dropping it ends its stream.
pub struct Scripted {
    outbox: mpsc::Sender<AttachRequest>,
    inbox: mpsc::Receiver<Result<Down, Status>>,
    _reader: AbortOnDropHandle<()>,
}

impl Scripted {
    /// A stream on which nothing has been said yet.
    pub async fn open(gateway: &Gateway) -> Self {
        Self::open_with(gateway, None).await
    }

    pub async fn open_with(gateway: &Gateway, token: Option<&str>) -> Self {
        let (outbox, queued) = mpsc::channel(64);
        let mut request = tonic::Request::new(ReceiverStream::new(queued));
        if let Some(token) = token {
            request
                .metadata_mut()
                .insert("authorization", format!("Bearer {token}").parse().unwrap());
        }
        let client = ProviderServiceClient::new(gateway.connection().await);
        let attaching = client.max_decoding_message_size(usize::MAX).attach(request).await;
        let (heard, inbox) = mpsc::channel(100_000);
        let pongs = outbox.clone();
        let reader = tokio::spawn(async move {
            let mut stream = match attaching {
                Ok(response) => response.into_inner(),
                Err(status) => return drop(heard.send(Err(status)).await),
            };
            loop {
                match stream.message().await.map(|next| next.and_then(|it| it.message)) {
                    Ok(Some(Down::Ping(_))) => drop(pongs.send(Up::Pong(Pong {}).into()).await),
                    Ok(Some(message)) => drop(heard.send(Ok(message)).await),
                    end => return drop(heard.send(Err(end.err().unwrap_or(Status::ok("")))).await),
                }
            }
        });
        Self { outbox, inbox, _reader: AbortOnDropHandle::new(reader) }
    }

    pub async fn attach(gateway: &Gateway, hello: Hello) -> Self {
        Self::open(gateway).await.greet(hello).await
    }

    pub async fn greet(mut self, hello: Hello) -> Self {
        self.send(Up::Hello(hello)).await;
        assert!(matches!(self.next().await, Down::Welcome(_)));
        self
    }

    /// Attached, with one active bundle named "main".
    pub async fn offering(gateway: &Gateway, offers: impl IntoIterator<Item = Offer>) -> Self {
        Self::offering_as(gateway, hello(), offers).await
    }

    pub async fn offering_as(
        gateway: &Gateway,
        hello: Hello,
        offers: impl IntoIterator<Item = Offer>,
    ) -> Self {
        let mut provider = Self::attach(gateway, hello).await;
        let status = provider.register("main", offers).await;
        assert_eq!(status.state(), BundleState::Active, "{status:?}");
        provider
    }

    pub async fn send(&self, message: Up) {
        // A stream that the gateway has ended shows in what is read next.
        let _ = within("room to send", self.outbox.send(message.into())).await;
    }

    pub async fn next(&mut self) -> Down {
        within("a message", self.inbox.recv()).await.unwrap().unwrap()
    }

    /// How the gateway ends the stream.
    pub async fn end(&mut self) -> Status {
        loop {
            if let Err(status) = within("the stream's end", self.inbox.recv()).await.unwrap() {
                return status;
            }
        }
    }

    pub async fn register(
        &mut self,
        bundle: &str,
        offers: impl IntoIterator<Item = Offer>,
    ) -> BundleStatus {
        let offers = offers.into_iter().collect();
        self.send(Up::Register(Register { bundle: bundle.into(), offers, ..Default::default() }))
            .await;
        self.status().await
    }

    /// Registers what must be rejected with this code.
    pub async fn rejected(
        &mut self,
        code: &str,
        offers: impl IntoIterator<Item = Offer>,
    ) -> BundleStatus {
        let status = self.register("main", offers).await;
        assert_eq!(status.state(), BundleState::Rejected, "{status:?}");
        assert_eq!(status.reason.as_ref().unwrap().code, code, "{status:?}");
        status
    }

    pub async fn status(&mut self) -> BundleStatus {
        match self.next().await {
            Down::BundleStatus(status) => status,
            other => panic!("expected a status, not {other:?}"),
        }
    }

    pub async fn invoke(&mut self) -> Invoke {
        match self.next().await {
            Down::Invoke(invoke) => invoke,
            other => panic!("expected a call, not {other:?}"),
        }
    }

    pub async fn expect_cancel(&mut self, invoke: &Invoke) {
        assert_eq!(self.next().await, Down::Cancel(Cancel { call_id: invoke.call_id }));
    }

    /// Proves that nothing was sent to it: a status comes after whatever was sent before.
    pub async fn expect_nothing(&mut self) {
        assert_eq!(self.register("probe", []).await.bundle, "probe");
    }

    pub async fn finish(&self, invoke: &Invoke, text: &str) {
        self.finish_with(invoke, ToolResult::from_text(text)).await;
    }

    pub async fn finish_with(&self, invoke: &Invoke, result: ToolResult) {
        let finished =
            CallFinished { call_id: invoke.call_id, result: Some(result), ..Default::default() };
        self.send(Up::Finished(finished)).await;
    }

    pub async fn decline(&self, invoke: &Invoke, error: Option<ToolError>) {
        let result = error.map(ToolResult::from);
        self.send(Up::Finished(CallFinished {
            call_id: invoke.call_id,
            result,
            not_started: true,
            decline: None,
        }))
        .await;
    }

    pub async fn report(&self, invoke: &Invoke, done: f64, message: &str) {
        let progress = Some(Progress { done, total: Some(10.0), message: message.into() });
        self.send(Up::Progress(CallProgress { call_id: invoke.call_id, progress })).await;
    }

    /// Gives 30 results of nearly 1 MiB from `bulk`, to streams that nobody reads.
    pub async fn fill_unread(
        &mut self,
        slow: &mut tool_service_client::ToolServiceClient<toolgate::client::Connection>,
    ) -> Vec<tonic::Response<tonic::Streaming<StreamToolResponse>>> {
        let (mut unread, mut invokes) = (Vec::new(), Vec::new());
        for _ in 0..30 {
            let call =
                Some(toolgate::proto::v1::Call { tool: "bulk".into(), ..Default::default() });
            unread.push(
                slow.stream_tool(StreamToolRequest { call, ..Default::default() }).await.unwrap(),
            );
            invokes.push(self.invoke().await);
        }
        for invoke in &invokes {
            self.finish(invoke, &"x".repeat((1 << 20) - 100)).await;
        }
        unread
    }

    /// Skips all else, and waits however long it takes. None once the stream has ended.
    pub async fn next_invoke(&mut self) -> Option<Invoke> {
        loop {
            if let Down::Invoke(invoke) = self.inbox.recv().await?.ok()? {
                return Some(invoke);
            }
        }
    }

    /// Answers every call with `label`, until the handle is dropped.
    pub fn answering(mut self, label: &str) -> AbortOnDropHandle<()> {
        let label = label.to_owned();
        AbortOnDropHandle::new(tokio::spawn(async move {
            while let Some(invoke) = self.next_invoke().await {
                self.finish(&invoke, &label).await;
            }
        }))
    }
}
