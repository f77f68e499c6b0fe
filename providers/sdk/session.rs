//! One Attach stream, from Hello to its end.

use std::{
    collections::HashMap,
    pin::pin,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{StreamExt, future::join, stream};
use http::HeaderMap;
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;
use tonic::{Extensions, Request, Streaming, metadata::MetadataMap};
use tracing::{Instrument, info, warn};

use super::{
    Context, ResourceUpdates,
    changing::{ChangingBundle, next_change},
    invocation::{self, Invocation},
    registration::{Bundle, BundleRegistration, Tools},
    tool::Handler,
};
use crate::{
    client::{Connection, GatewayUrl, MAX_GRPC_MESSAGE_BYTES, TlsFiles},
    common::{activity::Activity, priority_queue::PriorityQueue, text::counted},
    proto::{
        codes, duration_from_wire,
        v1::{
            AttachRequest, AttachResponse, BundleStatus, Drain, Hello, Invoke, Method, Pong,
            Problem, Register, Welcome, attach_request::Message as Up,
            attach_response::Message as Down, provider_service_client::ProviderServiceClient,
        },
    },
};

const WELCOME_TIMEOUT: Duration = Duration::from_secs(6);
/// The least time that the gateway gets to read our last results after a drain.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);
/// A bundle can be rejected for what another provider holds, and that may leave.
const REOFFER_INTERVAL: Duration = Duration::from_secs(30);
const RESERVED_FOLDER_RETRY: Duration = Duration::from_secs(1);
/// Twice the longest wait between a provider's tries to connect.
const RECONNECTING_TIME: Duration = Duration::from_secs(4);

/// What every session of a provider says and serves.
pub(super) struct SessionConfig {
    pub hello: Hello,
    pub instance_id: Arc<str>,
    pub headers: HeaderMap,
    pub tls: TlsFiles,
    pub bundles: Vec<Bundle>,
    pub changing: Vec<ChangingBundle>,
    pub resource_updates: ResourceUpdates,
    pub problem: watch::Receiver<Problem>,
    /// It begins when the provider stops. After a move, the gateway bounds the old calls.
    pub drain_limit: Duration,
    pub stopping: CancellationToken,
    /// Why each address last failed, so that a long outage is one line of log.
    pub last_errors: Mutex<HashMap<String, String>>,
    /// The gateway's message, if that is why the provider stops.
    pub folder_conflict: OnceLock<String>,
    pub has_been_active: AtomicBool,
}

impl SessionConfig {
    /// A gateway that has restarted knows of no folder, and gives a workspace to the first that comes.
    fn may_displace_folder_provider(&self) -> bool {
        let has_folder = |tools: &Tools| tools.iter().any(|it| it.offer().folder.is_some());
        let has_met_an_outage = !self.last_errors.lock().is_empty();
        has_met_an_outage
            && !self.has_been_active.load(Relaxed)
            && (self.bundles.iter().any(|it| has_folder(&it.tools))
                || self.changing.iter().any(|it| has_folder(&it.tools.borrow())))
    }
}

#[derive(Debug, Default)]
pub(super) struct SessionProgress {
    /// Every bundle has a status.
    pub registered: bool,
    pub active_bundles: usize,
    pub asked_to_move: bool,
}

/// Serves until the stream breaks, or drains once `retire` is cancelled.
pub(super) async fn run(
    config: Arc<SessionConfig>,
    url: GatewayUrl,
    retire: CancellationToken,
    progress: watch::Sender<SessionProgress>,
) {
    let opening = Session::open(config.clone(), &url, progress);
    let failure = match retire.run_until_cancelled(opening).await {
        None => return,
        Some(Err(failure)) => failure,
        Some(Ok(session)) => match session.serve(&retire).await {
            Ok(()) => return info!("left the gateway at {url}"),
            Err(cause) => format!("lost the gateway at {url} ({cause})"),
        },
    };
    let earlier = config.last_errors.lock().insert(url.to_string(), failure.clone());
    if retire.is_cancelled() {
        info!("{failure}");
    } else if earlier.as_ref() != Some(&failure) {
        warn!("{failure}; will keep trying");
    }
}

struct Session {
    config: Arc<SessionConfig>,
    connection: Connection,
    progress: watch::Sender<SessionProgress>,
    inbox: Streaming<AttachResponse>,
    activity: Activity,
    silence_limit: Duration,
    max_result_bytes: usize,
    welcome: Welcome,
    outgoing: PriorityQueue<AttachRequest>,
    /// What the reading loop has to say. It never waits for room, or it would stop reading.
    unsent: Vec<Up>,
    last_pong: Instant,
    registrations: Vec<BundleRegistration>,
    tasks: JoinSet<u64>,
    calls: HashMap<u64, Context>,
    draining: bool,
    drained: bool,
}

impl Session {
    async fn open(
        config: Arc<SessionConfig>,
        url: &GatewayUrl,
        progress: watch::Sender<SessionProgress>,
    ) -> Result<Self, String> {
        let connect =
            async || Connection::open(url, &config.tls).await.map_err(|it| it.to_string());
        if config.may_displace_folder_provider() {
            connect().await?;
            info!(
                "waiting {RECONNECTING_TIME:?}, so that providers which {url} had come back first"
            );
            sleep(RECONNECTING_TIME).await;
        }
        let connection = connect().await?;
        // Dropping our sender would not end the stream while a handler's thread keeps a Context.
        let (outgoing, queued) = PriorityQueue::open(|it: &AttachRequest| it.message.is_none());
        let mut opening = vec![AttachRequest::from(Up::Hello(config.hello.clone()))];
        let mut registrations =
            Vec::from_iter(config.bundles.iter().cloned().map(BundleRegistration::new));
        opening.extend(registrations.iter_mut().map(|it| Up::Register(it.offer_all()).into()));
        let activity = Activity::new();
        let mut extensions = Extensions::new();
        extensions.insert(activity.clone());
        let request = Request::from_parts(
            MetadataMap::from_headers(config.headers.clone()),
            extensions,
            stream::iter(opening).chain(queued),
        );
        let (inbox, welcome) = timeout(WELCOME_TIMEOUT, attach(connection.clone(), request))
            .await
            .unwrap_or_else(|_| Err("no Welcome came".into()))
            .map_err(|cause| format!("the gateway at {url} did not take us ({cause})"))?;
        let has_bundles = !config.bundles.is_empty() || !config.changing.is_empty();
        progress.send_modify(|reached| reached.registered = !has_bundles);
        Ok(Self {
            connection,
            progress,
            inbox,
            activity,
            silence_limit: duration_from_wire(welcome.silence_limit).unwrap_or(WELCOME_TIMEOUT),
            max_result_bytes: usize::try_from(welcome.max_result_bytes).unwrap_or(usize::MAX),
            welcome,
            outgoing,
            unsent: Vec::new(),
            last_pong: Instant::now(),
            registrations,
            draining: false,
            tasks: JoinSet::new(),
            calls: HashMap::new(),
            drained: false,
            config,
        })
    }

    /// Dropping the session drops the handlers that still run.
    async fn serve(mut self, retire: &CancellationToken) -> Result<(), String> {
        let (activity, outgoing) = (self.activity.clone(), self.outgoing.clone());
        let (stopping, drain_limit) = (self.config.stopping.clone(), self.config.drain_limit);
        let mut silence = pin!(activity.silent_for(self.silence_limit));
        let mut out_of_time = pin!(async {
            stopping.cancelled().await;
            sleep(drain_limit).await;
        });
        let mut pong_due = pin!(sleep_until(self.last_pong + self.silence_limit / 2));
        let updates = self.config.resource_updates.clone();
        let mut reoffer = pin!(sleep(REOFFER_INTERVAL));
        let (mut changing, mut problem) =
            (self.config.changing.clone(), self.config.problem.clone());
        changing.iter_mut().for_each(|it| self.offer_changed(it));
        if !problem.borrow_and_update().text.is_empty() {
            problem.mark_changed();
        }
        while !(self.drained && self.tasks.is_empty()) {
            tokio::select! {
                biased;
                Some(ended) = self.tasks.join_next() => {
                    ended.map(|call_id| self.calls.remove(&call_id)).map_err(|e| e.to_string())?;
                }
                room = outgoing.small.reserve(), if !self.unsent.is_empty() => match room {
                    Ok(room) => room.send(self.unsent.remove(0).into()),
                    // The inbox is about to say why.
                    Err(_) => self.unsent.clear(),
                },
                () = retire.cancelled(), if !self.draining => {
                    self.draining = true;
                    self.unsent.push(Up::Drain(Drain {}));
                }
                () = &mut out_of_time => {
                    return Err(format!("{} outlasted the drain", counted(self.tasks.len(), "call")));
                }
                message = self.inbox.message() => {
                    let message = message.map_err(|status| status.message().to_owned())?;
                    let message = message.ok_or("it closed the stream")?;
                    if is_folder_reserved(&message) {
                        reoffer.as_mut().reset(Instant::now() + RESERVED_FOLDER_RETRY);
                    }
                    self.receive(message);
                }
                () = &mut pong_due => {
                    // A Ping can be stuck behind a large Invoke that is still arriving.
                    if self.last_pong.elapsed() >= self.silence_limit / 2 {
                        self.pong();
                    }
                    pong_due.as_mut().reset(self.last_pong + self.silence_limit / 2);
                }
                at = next_change(&mut changing), if self.registrations.iter().all(BundleRegistration::is_answered) => {
                    self.offer_changed(&mut changing[at]);
                }
                Ok(()) = problem.changed(), if self.unsent.is_empty() => {
                    self.unsent.push(Up::Problem(problem.borrow_and_update().clone()));
                }
                update = updates.next(), if self.unsent.is_empty() && !self.draining => {
                    self.unsent.push(Up::ResourceUpdated(update));
                }
                () = &mut reoffer, if self.registrations.iter().any(BundleRegistration::is_worth_retrying) => {
                    self.reoffer(BundleRegistration::is_worth_retrying);
                    reoffer.as_mut().reset(Instant::now() + REOFFER_INTERVAL);
                }
                () = &mut silence => return Err(format!("silent for {:?}", self.silence_limit)),
            }
        }
        let closed = async {
            outgoing.send(AttachRequest::default()).await;
            // The gateway ends its side once it has read all of ours.
            while let Ok(Some(_)) = self.inbox.message().await {}
        };
        // Large results may still be on their way.
        let late = join(sleep(CLOSE_TIMEOUT), timeout(drain_limit, out_of_time));
        tokio::select! {
            () = closed => Ok(()),
            _ = late => Err("it did not close the stream".into()),
        }
    }

    fn receive(&mut self, response: AttachResponse) {
        match response.message {
            Some(Down::Invoke(invoke)) => self.start(invoke),
            Some(Down::Cancel(cancel)) => {
                self.calls.get(&cancel.call_id).inspect(|call| call.cancel());
            }
            Some(Down::Answer(answer)) => {
                self.calls.get(&answer.call_id).inspect(|call| call.take_answer(answer.clone()));
            }
            Some(Down::Ping(_)) => self.pong(),
            Some(Down::BundleStatus(status)) => self.on_status(status),
            Some(Down::GoAway(_)) => self.progress.send_modify(|now| now.asked_to_move = true),
            Some(Down::Reoffer(_)) => self.reoffer(BundleRegistration::lacks_tools),
            Some(Down::Drained(_)) => self.drained = true,
            Some(Down::Welcome(_)) | None => {}
        }
    }

    fn start(&mut self, mut invoke: Invoke) {
        let cancel = CancellationToken::new();
        let instance_id = self.config.instance_id.clone();
        let (span, for_logs) = invocation::spans(&mut invoke);
        let (handler, time_limit) = self.find_handler(&invoke).unzip();
        let time_limit = time_limit.flatten().or(duration_from_wire(self.welcome.call_timeout));
        let (call_id, arguments) = (invoke.call_id, std::mem::take(&mut invoke.arguments_json));
        let context = Context::new(
            invoke,
            &self.connection,
            instance_id,
            time_limit.unwrap_or_default(),
            cancel.clone(),
            self.outgoing.small.clone(),
        );
        self.calls.insert(call_id, context.clone());
        let invocation = Invocation {
            span,
            call_id,
            handler,
            arguments,
            context,
            cancel,
            outgoing: self.outgoing.clone(),
            max_result_bytes: self.max_result_bytes,
            takes_pieces: self.welcome.takes_pieces,
        };
        self.tasks.spawn(invocation.run().instrument(for_logs));
    }

    /// With its time limit, if it has its own.
    fn find_handler(&self, invoke: &Invoke) -> Option<(Handler, Option<Duration>)> {
        // A method that we do not know must not be taken for a tool's call.
        let method = Method::try_from(invoke.method).ok()?;
        if method == Method::Unspecified {
            let tool = self.registrations.iter().find_map(|it| it.tool(&invoke.tool))?;
            return Some((tool.handler.clone(), tool.time_limit()));
        }
        let extras = self.registrations.iter().find_map(|it| it.extras_of(&invoke.server))?;
        let (handler, key) = (extras.handler.clone(), invoke.tool.clone());
        Some((
            Arc::new(move |arguments, context| handler(method, key.clone(), arguments, context)),
            None,
        ))
    }

    fn pong(&mut self) {
        self.last_pong = Instant::now();
        if self.unsent.is_empty() {
            self.unsent.push(Up::Pong(Pong {}));
        }
    }

    fn register(&mut self, register: Register) {
        if !self.draining {
            self.unsent.push(Up::Register(register));
        }
    }

    fn offer_changed(&mut self, changed: &mut ChangingBundle) {
        for bundle in changed.split(&self.welcome) {
            let place = self.registrations.iter().position(|it| it.bundle.name == bundle.name);
            let place = place.unwrap_or_else(|| {
                self.registrations.push(BundleRegistration::new(bundle.clone()));
                self.registrations.len() - 1
            });
            self.registrations[place].bundle = bundle;
            let register = self.registrations[place].offer_all();
            self.register(register);
        }
    }

    fn reoffer(&mut self, is_due: fn(&BundleRegistration) -> bool) {
        let due = self.registrations.iter_mut().filter(|it| is_due(it));
        Vec::from_iter(due.map(BundleRegistration::offer_all))
            .into_iter()
            .for_each(|it| self.register(it));
    }

    fn on_status(&mut self, status: BundleStatus) {
        // Offered again, it would get in as soon as the right provider restarts.
        if let Some(reason) = status.reason.as_ref().filter(|it| it.code == codes::FOLDER_CONFLICT)
        {
            self.config.folder_conflict.get_or_init(|| reason.to_string());
            return self.config.stopping.cancel();
        }
        let registration = self.registrations.iter_mut().find(|it| it.bundle.name == status.bundle);
        if let Some(smaller) =
            registration.and_then(|it| it.on_status(&status, self.connection.url()))
        {
            self.register(smaller);
        }
        if self.registrations.iter().all(BundleRegistration::is_answered) {
            self.config.last_errors.lock().clear();
            let active = self.registrations.iter().filter(|it| it.is_active).count();
            self.config.has_been_active.fetch_or(active > 0, Relaxed);
            self.progress.send_modify(|now| (now.registered, now.active_bundles) = (true, active));
        }
    }
}

fn is_folder_reserved(response: &AttachResponse) -> bool {
    let Some(Down::BundleStatus(status)) = &response.message else { return false };
    status.reason.as_ref().is_some_and(|it| it.code == codes::FOLDER_RESERVED)
}

async fn attach(
    connection: Connection,
    request: Request<impl futures_util::Stream<Item = AttachRequest> + Send + 'static>,
) -> Result<(Streaming<AttachResponse>, Welcome), String> {
    let cause = |status: tonic::Status| status.message().to_owned();
    let mut client =
        ProviderServiceClient::new(connection).max_decoding_message_size(MAX_GRPC_MESSAGE_BYTES);
    let mut inbox = client.attach(request).await.map_err(cause)?.into_inner();
    match inbox.message().await.map_err(cause)?.and_then(|first| first.message) {
        Some(Down::Welcome(welcome)) => Ok((inbox, welcome)),
        _ => Err("its first message was not Welcome".into()),
    }
}
