//! The provider's half of an Attach stream, from after Hello to its end.

use std::{pin::pin, sync::Arc};

use futures_util::FutureExt;
use tokio::{
    sync::Semaphore,
    task::{coop::consume_budget, spawn_blocking},
    time::timeout,
};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::{
    AttachService, Results,
    decode::{Decoded, decode, decode_result, is_result},
    handle::ProviderHandle,
    info::check_label,
    results::LAST_RESULT_TIMEOUT,
};
use crate::{
    common::activity::Activity,
    gateway::{
        auth::invalid_credential, budget::Account, catalog::RegistrationError, shutdown::Phase,
        transport::framing::MessageReader,
    },
    proto::{
        pieces::{Decoding, Joiner},
        v1::{CallLog, CallProgress, Extras, Offer, Register, attach_request::Message},
    },
};

pub(super) struct Reader {
    pub service: Arc<AttachService>,
    pub handle: Arc<ProviderHandle>,
    pub results: Results,
    pub definitions: Arc<Account>,
    pub activity: Activity,
    pub checks: Arc<Semaphore>,
    pub drained: bool,
}

impl Reader {
    pub(super) async fn run(mut self, inbox: MessageReader, gone: CancellationToken) {
        let (closing, credential) =
            (self.service.shutdown[Phase::Closing].clone(), self.handle.info.credential.clone());
        let mut large = Decoding::new();
        let end = tokio::select! {
            outcome = self.read(inbox, &mut large) => {
                outcome.err().unwrap_or_else(|| Status::ok("it closed its stream"))
            }
            () = credential.invalidated() => invalid_credential(),
            () = gone.cancelled() => Status::cancelled("its connection closed"),
            () = closing.cancelled() => Status::unavailable("the gateway is stopping"),
        };
        // It has come whole, so its call is not lost.
        if let Ok(Some(result)) = large.finish().await {
            let _ = timeout(LAST_RESULT_TIMEOUT, self.take(result)).await;
        }
        let (handle, status) = (self.handle.clone(), end.clone());
        self.service.registry.run_serially(move |it| it.detach(&handle, &status)).await;
        super::info::log_about!(info, self.handle.info, reason = end.message(), "a provider left");
        if !self.handle.is_drained() {
            self.service.monitor.note_loss(&self.handle.info.provider);
        }
    }

    async fn read(
        &mut self,
        mut inbox: MessageReader,
        large: &mut Decoding<Decoded>,
    ) -> Result<(), Status> {
        self.add_to_catalog().await?;
        let limit = self.service.limits.silence_limit;
        let activity = self.activity.clone();
        let (mut silence, mut pieces) = (pin!(activity.silent_for(limit)), Joiner::default());
        loop {
            let request = tokio::select! {
                biased;
                result = large.next() => {
                    self.take(result?).await?;
                    continue;
                }
                request = inbox.message() => request?,
                () = &mut silence => {
                    return Err(Status::deadline_exceeded(format!("it was silent for {limit:?}")));
                }
            };
            let Some(request) = request else { return Ok(()) };
            let limits = &self.service.limits;
            let mut decoded = decode(request, limits).await?;
            if let Decoded::Message(Some(Message::Piece(piece))) = decoded {
                decoded = match pieces.add(piece, limits.message_bytes)? {
                    Some(whole) if is_result(&whole) => large
                        .begin(|| decode_result(whole))
                        .await?
                        .unwrap_or(Decoded::Message(None)),
                    Some(whole) => decode(whole, limits).await?,
                    None => Decoded::Message(None),
                };
            }
            self.take(decoded).await?;
            // Thousands of small messages can lie decoded in one frame, with no await between.
            consume_budget().await;
        }
    }

    /// On another thread, or calls would wait with it for other providers' changes.
    async fn add_to_catalog(&self) -> Result<(), Status> {
        let (registry, handle) = (self.service.registry.clone(), self.handle.clone());
        let turn = self.checks.clone().acquire_owned().await;
        spawn_blocking(move || {
            let _turn = turn;
            registry.add_to_catalog(&handle);
        })
        .await
        .map_err(|_| Status::internal("adding it to the catalog failed"))?;
        self.activity.touch();
        Ok(())
    }

    async fn take(&mut self, decoded: Decoded) -> Result<(), Status> {
        match decoded {
            Decoded::Message(Some(message)) => self.handle(message).await,
            Decoded::Message(None) => Ok(()),
            Decoded::OversizedBundle { bundle, problem } => {
                self.register(bundle, Err(RegistrationError::limit(problem))).await
            }
        }
    }

    async fn handle(&mut self, message: Message) -> Result<(), Status> {
        match message {
            Message::Finished(mut finished) => {
                if let Some(entry) = self.handle.finish(&mut finished) {
                    self.results.deliver(entry, finished, || self.activity.touch()).await;
                }
            }
            Message::Progress(CallProgress { call_id, progress }) => {
                progress.into_iter().for_each(|it| self.handle.queue.forward_progress(call_id, it));
            }
            Message::Log(CallLog { call_id, log }) => {
                log.into_iter().for_each(|it| self.handle.queue.forward_log(call_id, it));
            }
            Message::Ask(_) if self.handle.is_not_reading() => {
                return Err(Status::resource_exhausted("it keeps asking and reads no answer"));
            }
            Message::Ask(ask) => self.handle.queue.forward_ask(ask),
            Message::ResourceUpdated(it) => {
                self.service.registry.resource_updates.note_own(&self.handle.info.scope, it);
            }
            Message::Pong(_) => {}
            Message::Piece(_) => return Err(out_of_order("pieces may not join to another Piece")),
            Message::Problem(problem) => self.handle.set_problem(&problem),
            Message::Hello(_) => return Err(out_of_order("Hello may come only once")),
            Message::Register(Register { bundle, offers, extras }) => {
                self.register(bundle, Ok((offers, extras))).await?
            }
            Message::Unregister(it) => {
                let handle = self.handle.clone();
                self.service
                    .registry
                    .run_serially(move |registry| registry.unregister(&handle, &it.bundle))
                    .await;
            }
            Message::Drain(_) if self.drained => {}
            Message::Drain(_) => {
                self.drained = true;
                self.drain().await;
            }
        }
        Ok(())
    }

    async fn drain(&self) {
        let (registry, handle) = (self.service.registry.clone(), self.handle.clone());
        let drain = async move { registry.run_serially(move |it| it.drain(&handle)).await };
        match &self.service.before_drain {
            None => drain.await,
            Some(wait) => self.service.shutdown.spawn_until_closing(wait().then(|()| drain)),
        }
    }

    async fn register(
        &self,
        bundle: String,
        contents: Result<(Vec<Offer>, Option<Extras>), RegistrationError>,
    ) -> Result<(), Status> {
        if self.drained {
            return Err(out_of_order("Register may not follow Drain; open a new stream"));
        }
        check_label("Register.bundle", &bundle)?;
        if self.handle.is_not_reading() {
            return Err(Status::resource_exhausted("it keeps registering and reads no status"));
        }
        let (service, handle) = (self.service.clone(), self.handle.clone());
        let account = self.definitions.clone();
        // One that serves calls waits for no other's bundle, since its results would wait too.
        let is_new = handle.queue.read(|calls| calls.live.is_empty() && calls.running() == 0);
        let turn = if is_new { self.checks.clone().acquire_owned().await.ok() } else { None };
        // If the stream ends meanwhile, the catalog no longer knows it and ignores the bundle.
        spawn_blocking(move || {
            let _turn = turn;
            let forbids =
                |tool: &str| handle.info.credential.why_not_offer(&handle.info.scope, tool);
            let (checked, extras) = match contents {
                Ok((offers, extras)) => {
                    let granted =
                        RegistrationError::check_secrets(&offers, extras.as_ref(), |it| {
                            handle.info.credential.why_not_receive(it)
                        });
                    let admission = &service.registry.admission;
                    match (admission.check_bundle(offers, extras, Some(&account), forbids), granted)
                    {
                        (((names, Ok(_)), _), Err(rejection)) => ((names, Err(rejection)), None),
                        (checked, _) => checked,
                    }
                }
                Err(rejection) => ((Vec::new(), Err(rejection)), None),
            };
            service.registry.register(&handle, &bundle, checked, extras);
        })
        .await
        .map_err(|_| Status::internal("checking its bundle failed"))?;
        self.activity.touch();
        Ok(())
    }
}

/// No offer outlives its reader, even one that panicked.
impl Drop for Reader {
    fn drop(&mut self) {
        if self.service.registry.handle(self.handle.id).is_some() {
            self.service
                .registry
                .detach(&self.handle, &Status::internal("the gateway stopped reading"));
        }
    }
}

pub(super) fn out_of_order(problem: &str) -> Status {
    Status::failed_precondition(problem)
}
