//! One Attach stream, from Hello to its end.

use std::{
    collections::{HashMap, HashSet},
    future::ready,
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, stream};
use http::HeaderMap;
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::{Extensions, Request, Streaming, metadata::MetadataMap};
use tracing::{error, info, warn};

use super::{Context, invocation::Invocation, tool::Handler};
use crate::{
    client::{Connection, GatewayUrl, LARGEST_MESSAGE, TlsFiles},
    proto::{
        ToolName,
        activity::Activity,
        duration_from_wire,
        v1::{
            AttachRequest, AttachResponse, BundleState, BundleStatus, Drain, Hello, Invoke, Pong,
            Register, Welcome, attach_request::Message as Up, attach_response::Message as Down,
            provider_service_client::ProviderServiceClient,
        },
    },
};

const WELCOME_TIMEOUT: Duration = Duration::from_secs(6);
/// How long the gateway gets to read our last results after a drain.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);
/// A bundle can be rejected for what another provider holds, and that may leave.
const REOFFER_INTERVAL: Duration = Duration::from_secs(30);
const OUTBOX_MESSAGES: usize = 64;

/// What every session of a provider says and serves.
pub(super) struct Profile {
    pub hello: Hello,
    pub instance_id: Arc<str>,
    pub headers: HeaderMap,
    pub tls: TlsFiles,
    pub bundles: Vec<Register>,
    pub handlers: HashMap<ToolName, Handler>,
    pub drain_limit: Duration,
    /// Why each address last failed, so that a long outage is one line of log.
    pub complaints: Mutex<HashMap<String, String>>,
}

#[derive(Debug, Default)]
pub(super) struct Milestones {
    /// Every bundle has a status.
    pub registered: bool,
    pub asked_to_move: bool,
}

/// Serves until the stream breaks, or drains once `retire` is cancelled.
pub(super) async fn run(
    profile: Arc<Profile>,
    url: GatewayUrl,
    retire: CancellationToken,
    milestones: watch::Sender<Milestones>,
) {
    let opening = Session::open(profile.clone(), &url, milestones);
    let failure = match retire.run_until_cancelled(opening).await {
        None => return,
        Some(Err(failure)) => failure,
        Some(Ok(session)) => match session.serve(&retire).await {
            Ok(()) => return info!("left the gateway at {url}"),
            Err(cause) => format!("lost the gateway at {url} ({cause})"),
        },
    };
    let earlier = profile.complaints.lock().insert(url.to_string(), failure.clone());
    if retire.is_cancelled() {
        info!("{failure}");
    } else if earlier.as_ref() != Some(&failure) {
        warn!("{failure}; will keep trying");
    }
}

struct Session {
    profile: Arc<Profile>,
    connection: Connection,
    milestones: watch::Sender<Milestones>,
    inbox: Streaming<AttachResponse>,
    activity: Activity,
    silence_limit: Duration,
    max_result_bytes: usize,
    outbox: mpsc::Sender<AttachRequest>,
    /// What the reading loop has to say. It never waits for room, or it would stop reading.
    unsent: Vec<Up>,
    last_pong: Instant,
    unanswered: HashSet<String>,
    rejected: HashSet<String>,
    tasks: JoinSet<u64>,
    cancels: HashMap<u64, CancellationToken>,
    drained: bool,
}

impl Session {
    async fn open(
        profile: Arc<Profile>,
        url: &GatewayUrl,
        milestones: watch::Sender<Milestones>,
    ) -> Result<Self, String> {
        let connection =
            Connection::open(url, &profile.tls).await.map_err(|error| error.to_string())?;
        let (outbox, queued) = mpsc::channel(OUTBOX_MESSAGES);
        let mut opening = vec![AttachRequest::from(Up::Hello(profile.hello.clone()))];
        opening.extend(profile.bundles.iter().map(|bundle| Up::Register(bundle.clone()).into()));
        // Dropping our sender would not end the stream while a handler's thread keeps a Context.
        let until_empty_message = ReceiverStream::new(queued)
            .take_while(|request: &AttachRequest| ready(request.message.is_some()));
        let activity = Activity::new();
        let mut extensions = Extensions::new();
        extensions.insert(activity.clone());
        let request = Request::from_parts(
            MetadataMap::from_headers(profile.headers.clone()),
            extensions,
            stream::iter(opening).chain(until_empty_message),
        );
        let (inbox, welcome) = timeout(WELCOME_TIMEOUT, attach(connection.clone(), request))
            .await
            .unwrap_or_else(|_| Err("no Welcome came".into()))
            .map_err(|cause| format!("the gateway at {url} did not take us ({cause})"))?;
        milestones.send_modify(|reached| reached.registered = profile.bundles.is_empty());
        Ok(Self {
            connection,
            milestones,
            inbox,
            activity,
            silence_limit: duration_from_wire(welcome.silence_limit).unwrap_or(WELCOME_TIMEOUT),
            max_result_bytes: usize::try_from(welcome.max_result_bytes).unwrap_or(usize::MAX),
            outbox,
            unsent: Vec::new(),
            last_pong: Instant::now(),
            unanswered: profile.bundles.iter().map(|bundle| bundle.bundle.clone()).collect(),
            rejected: HashSet::new(),
            tasks: JoinSet::new(),
            cancels: HashMap::new(),
            drained: false,
            profile,
        })
    }

    /// Dropping the session drops the handlers that still run.
    async fn serve(mut self, retire: &CancellationToken) -> Result<(), String> {
        let (activity, outbox) = (self.activity.clone(), self.outbox.clone());
        let drain_limit = self.profile.drain_limit;
        let mut silence = pin!(activity.silent_for(self.silence_limit));
        let mut out_of_time = pin!(async {
            retire.cancelled().await;
            sleep(drain_limit).await;
        });
        let mut pong_due = pin!(sleep_until(self.last_pong + self.silence_limit / 2));
        let mut reoffer = pin!(sleep(REOFFER_INTERVAL));
        let mut draining = false;
        while !(self.drained && self.tasks.is_empty()) {
            tokio::select! {
                biased;
                Some(ended) = self.tasks.join_next() => {
                    ended.map(|call_id| self.cancels.remove(&call_id)).map_err(|e| e.to_string())?;
                }
                room = outbox.reserve(), if !self.unsent.is_empty() => match room {
                    Ok(room) => room.send(self.unsent.remove(0).into()),
                    // The inbox is about to say why.
                    Err(_) => self.unsent.clear(),
                },
                () = retire.cancelled(), if !draining => {
                    draining = true;
                    self.unsent.push(Up::Drain(Drain {}));
                }
                () = &mut out_of_time => {
                    return Err(format!("{} calls outlasted the drain", self.tasks.len()));
                }
                message = self.inbox.message() => {
                    let message = message.map_err(|status| status.message().to_owned())?;
                    self.receive(message.ok_or("it closed the stream")?);
                }
                () = &mut pong_due => {
                    // A Ping can be stuck behind a large Invoke that is still arriving.
                    if self.last_pong.elapsed() >= self.silence_limit / 2 {
                        self.pong();
                    }
                    pong_due.as_mut().reset(self.last_pong + self.silence_limit / 2);
                }
                () = &mut reoffer, if !draining && !self.rejected.is_empty() => {
                    self.reoffer();
                    reoffer.as_mut().reset(Instant::now() + REOFFER_INTERVAL);
                }
                () = &mut silence => return Err(format!("silent for {:?}", self.silence_limit)),
            }
        }
        let closed = async {
            let _ = outbox.send(AttachRequest::default()).await;
            // The gateway ends its side once it has read all of ours.
            while let Ok(Some(_)) = self.inbox.message().await {}
        };
        timeout(CLOSE_TIMEOUT, closed).await.map_err(|_| "it did not close the stream".into())
    }

    fn receive(&mut self, response: AttachResponse) {
        match response.message {
            Some(Down::Invoke(invoke)) => self.start(invoke),
            Some(Down::Cancel(cancel)) => {
                self.cancels.get(&cancel.call_id).inspect(|call| call.cancel());
            }
            Some(Down::Ping(_)) => self.pong(),
            Some(Down::BundleStatus(status)) => self.note(status),
            Some(Down::GoAway(_)) => self.milestones.send_modify(|now| now.asked_to_move = true),
            Some(Down::Drained(_)) => self.drained = true,
            Some(Down::Welcome(_)) | None => {}
        }
    }

    fn start(&mut self, mut invoke: Invoke) {
        let cancel = CancellationToken::new();
        self.cancels.insert(invoke.call_id, cancel.clone());
        let instance_id = self.profile.instance_id.clone();
        let invocation = Invocation {
            call_id: invoke.call_id,
            handler: self.profile.handlers.get(invoke.tool.as_str()).cloned(),
            arguments: std::mem::take(&mut invoke.arguments_json),
            context: Context::new(
                invoke,
                &self.connection,
                instance_id,
                cancel.clone(),
                self.outbox.clone(),
            ),
            cancel,
            outbox: self.outbox.clone(),
            max_result_bytes: self.max_result_bytes,
        };
        self.tasks.spawn(invocation.run());
    }

    fn pong(&mut self) {
        self.last_pong = Instant::now();
        if self.unsent.is_empty() {
            self.unsent.push(Up::Pong(Pong {}));
        }
    }

    fn reoffer(&mut self) {
        let rejected = std::mem::take(&mut self.rejected);
        let again = self.profile.bundles.iter().filter(|each| rejected.contains(&each.bundle));
        self.unsent.extend(again.cloned().map(Up::Register));
    }

    fn note(&mut self, status: BundleStatus) {
        let (bundle, url) = (&status.bundle, self.connection.url());
        let reason = status.reason.as_ref().map(ToString::to_string).unwrap_or_default();
        match status.state() {
            BundleState::Active => info!("bundle {bundle} is active at {url}"),
            BundleState::Rejected => {
                error!("bundle {bundle} is REJECTED at {url}, so its tools are absent. {reason}");
                self.rejected.insert(bundle.clone());
            }
            BundleState::Standby => warn!("bundle {bundle} is on standby at {url}. {reason}"),
            _ => warn!("bundle {bundle} is undecided at {url}. {reason}"),
        }
        if self.unanswered.remove(bundle) && self.unanswered.is_empty() {
            self.profile.complaints.lock().clear();
            self.milestones.send_modify(|reached| reached.registered = true);
        }
    }
}

async fn attach(
    connection: Connection,
    request: Request<impl futures_util::Stream<Item = AttachRequest> + Send + 'static>,
) -> Result<(Streaming<AttachResponse>, Welcome), String> {
    let cause = |status: tonic::Status| status.message().to_owned();
    let mut client =
        ProviderServiceClient::new(connection).max_decoding_message_size(LARGEST_MESSAGE);
    let mut inbox = client.attach(request).await.map_err(cause)?.into_inner();
    match inbox.message().await.map_err(cause)?.and_then(|first| first.message) {
        Some(Down::Welcome(welcome)) => Ok((inbox, welcome)),
        _ => Err("its first message was not Welcome".into()),
    }
}
