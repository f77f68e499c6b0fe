//! Gives each subject its own process or session of a server, so that none meets another's state.
//!
//! The connection from which the server is listed serves only callers that have no credential.

use std::{
    collections::{HashMap, HashSet},
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, Semaphore, SetOnce, watch},
    time::{Instant, sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::info;

use super::{
    Bridge, Config,
    call::Backend,
    client::Client,
    drift::Listed,
    health::Health,
    listing::{self, Listing},
    names,
    secrets::Secrets,
    server::{Limit, Server, Target},
    upstream::Upstream,
    uris::Namespace,
};
use crate::{
    common::text::{abridge, quote},
    proto::{ANONYMOUS, codes, v1::ToolError},
    providers::{
        Keeper,
        sdk::{Context, Options, ResourceUpdates},
    },
};

const STATE_LOST: &str = "MCP_STATE_LOST";
const OUTDATED: &str = "its tools have changed, and are being listed again";
const MAX_PROCESSES: usize = 50;
const MAX_SESSIONS: usize = 1000;
/// Of one subject, and of subjects, that are yet to be told of a loss.
const MAX_CHATS: usize = 256;
const MAX_LOSSES: usize = 10_000;
const MAX_RESTART_DELAY: Duration = Duration::from_mins(1);

/// All connections to one server. They outlive a restart of the one that lists it.
pub(super) struct Instances {
    server: Server,
    config: Config,
    keeper: Keeper,
    max_concurrent_calls: Option<u32>,
    pub updates: ResourceUpdates,
    pub listed: Mutex<Listed>,
    disputed: Notify,
    /// One has turned out to ask its questions only in a version of MCP that has sessions.
    needs_session: AtomicBool,
    subjects: Mutex<Subjects>,
    /// Held until a process has ended, which is later than it leaves `subjects`.
    places: Semaphore,
    tasks: TaskTracker,
    stop: CancellationToken,
}

#[derive(Default)]
struct Subjects {
    running: HashMap<String, Arc<Instance>>,
    losses: HashMap<String, Loss>,
}

#[derive(Default)]
struct Instance {
    backend: SetOnce<Result<Arc<Backend>, String>>,
    leases: watch::Sender<usize>,
    /// Those that have called a tool, and so may count on its state.
    chats: Mutex<HashSet<String>>,
    last_used: Mutex<Option<Instant>>,
    /// Why it takes no more calls.
    removed: SetOnce<String>,
}

struct Loss {
    why: String,
    untold: HashSet<String>,
}

/// A server as its tools and prompts reach it.
pub(super) struct Backends {
    pub listing: Arc<Backend>,
    pub instances: Arc<Instances>,
}

/// Keeps an instance from being ended as idle.
pub(super) struct Lease(Arc<Instance>);

impl Drop for Lease {
    fn drop(&mut self) {
        *self.0.last_used.lock() = Some(Instant::now());
        self.0.leases.send_modify(|it| *it -= 1);
    }
}

fn max_subjects(config: &Config, server: &Server) -> usize {
    let usual = match server.target {
        Target::Stdio { .. } => MAX_PROCESSES,
        Target::Http { .. } => MAX_SESSIONS,
    };
    config.max_subjects.map_or(usual, usize::from)
}

impl Backends {
    /// The caller's own, which is started if need be.
    pub(super) async fn for_caller(
        &self,
        context: &Context,
        is_tool: bool,
    ) -> Result<(Arc<Backend>, Option<Lease>), ToolError> {
        let Self { listing, instances } = self;
        let caller = context.caller();
        if caller.subject == ANONYMOUS
            || instances.config.is_shared(&instances.server)
            || !listing.client.may_keep_state()
        {
            return Ok((listing.clone(), None));
        }
        let chat = is_tool.then_some(&*caller.chat_id);
        let lease = instances.lease(context, chat, &listing.client)?;
        let backend = lease.0.backend.wait().await.clone().map_err(|why| {
            // Not declined, since the gateway would try again just while the tool is absent.
            if why.starts_with(OUTDATED) {
                let message = format!("This call to an MCP server did not run: {why}");
                return ToolError::new(codes::PROVIDER_UNAVAILABLE, message).with_retryable(true);
            }
            let message = format!(
                "The MCP server did not start for this caller: {why} The call did not run. If the server cannot run twice, an operator can mark it as shared."
            );
            context.decline(ToolError::new(codes::PROVIDER_UNAVAILABLE, message).with_retryable(true))
        })?;
        let mut chats = lease.0.chats.lock();
        if let Some(chat) = chat.filter(|it| chats.len() < MAX_CHATS && !chats.contains(*it)) {
            chats.insert(chat.into());
        }
        drop(chats);
        Ok((backend, Some(lease)))
    }
}

impl Instances {
    pub(super) fn new(bridge: &Bridge, server: &Server, options: &Options) -> Arc<Self> {
        Arc::new(Self {
            server: server.clone(),
            config: bridge.config.clone(),
            keeper: bridge.keeper.clone(),
            max_concurrent_calls: options.max_concurrent_calls,
            updates: ResourceUpdates::default(),
            listed: Mutex::default(),
            disputed: Notify::new(),
            needs_session: false.into(),
            subjects: Mutex::default(),
            places: Semaphore::new(
                max_subjects(&bridge.config, server).min(Semaphore::MAX_PERMITS),
            ),
            tasks: TaskTracker::new(),
            stop: CancellationToken::new(),
        })
    }

    pub(super) async fn end(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// Waits for a moment with no call, if one comes soon, so that the restart holds none up.
    pub(super) async fn until_listing_is_outdated(&self) {
        while !self.listed.lock().is_outdated() {
            self.disputed.notified().await;
        }
        let is_busy = || self.subjects.lock().running.values().any(|it| *it.leases.borrow() > 0);
        let until = Instant::now() + MAX_RESTART_DELAY;
        while is_busy() && Instant::now() < until {
            sleep(Duration::from_millis(50)).await;
        }
    }

    /// Ends the processes that may run other code than is now listed. Their running calls finish.
    pub(super) fn note_start(&self, listing: &Arc<Listing>) {
        if !self.listed.lock().note_start(listing) {
            return;
        }
        let mut subjects = self.subjects.lock();
        for (subject, instance) in subjects.running.clone() {
            subjects.remove(
                &subject,
                &instance,
                "it was started again, since its tools have changed",
            );
        }
    }

    /// `subject` is the one whose own connection it is.
    pub(super) fn backend(&self, client: &Arc<Client>, subject: Option<&str>) -> Arc<Backend> {
        let (is_listing, subject) = (subject.is_none(), subject.unwrap_or_default().to_owned());
        // The links of a server that has no resources lead elsewhere, and stay as they are.
        let has_namespace = client.session().has_resources && !self.config.no_prefix;
        let namespace = Namespace(has_namespace.then(|| names::offered(None, &self.server.name)));
        let (updates, wrapper) = (self.updates.clone(), namespace.clone());
        let inbox = client.inbox();
        inbox.on_update.get_or_init(|| {
            Box::new(move |uri| updates.notify_subject(&wrapper.wrap(uri), &subject))
        });
        inbox.turns.fit_to(self.max_concurrent_calls);
        let secrets = Secrets::of(&self.server.target);
        Arc::new(Backend { client: client.clone(), secrets, namespace, is_listing })
    }

    fn lease(
        self: &Arc<Self>,
        context: &Context,
        chat: Option<&str>,
        listing: &Arc<Client>,
    ) -> Result<Lease, ToolError> {
        let (subject, mut subjects) = (&context.caller().subject, self.subjects.lock());
        if let Some(why) = chat.and_then(|it| subjects.tell(subject, it)) {
            let message = format!(
                "The MCP server has lost what it kept from your earlier calls, such as open pages or a login: {why}. This call did not run. Make it again, after setting up anything that it needs."
            );
            return Err(ToolError::new(STATE_LOST, message).with_retryable(true));
        }
        if !subjects.running.contains_key(subject) {
            let most = max_subjects(&self.config, &self.server);
            if subjects.running.len() >= most && !subjects.make_room(self.config.max_idle / 10) {
                let message = format!(
                    "This MCP server already runs for as many subjects as the bridge's --max-subjects allows ({most}). The call did not run."
                );
                let error = ToolError::new(codes::OVERLOADED, message).with_retryable(true);
                return Err(context.decline(error));
            }
            let instance = subjects.running.entry(subject.clone()).or_default().clone();
            let (subject, has_roots) = (subject.clone(), context.capabilities().roots);
            self.tasks.spawn(self.clone().run(subject, instance, listing.clone(), has_roots));
        }
        let instance = subjects.running[subject].clone();
        instance.leases.send_modify(|it| *it += 1);
        Ok(Lease(instance))
    }

    async fn run(
        self: Arc<Self>,
        subject: String,
        instance: Arc<Instance>,
        listing: Arc<Client>,
        has_roots: bool,
    ) {
        let (mut upstream, secrets) = (Upstream::default(), Secrets::of(&self.server.target));
        let mut place = None;
        let serving = async {
            let limit = self.config.start_limit(&self.server).time;
            place = timeout(limit, self.places.acquire()).await.ok();
            match place {
                Some(_) => self.serve(&mut upstream, &subject, &instance, listing, has_roots).await,
                None => "the one whose place it takes has not ended".into(),
            }
        };
        let why = self.stop.run_until_cancelled(serving).await;
        let why = secrets.mask(why.as_deref().unwrap_or("the bridge is stopping"));
        let why = abridge(&why, 1000);
        self.subjects.lock().remove(&subject, &instance, &why);
        let last_output_sentence = secrets.mask(&upstream.end().await);
        let (name, subject) = (quote(&self.server.name), quote(&subject));
        info!("server {name} has ended for {subject}: {why}.{last_output_sentence}");
        let _ = instance.backend.set(Err(format!("{why}.")));
    }

    /// Returns why it is over.
    async fn serve(
        &self,
        upstream: &mut Upstream,
        subject: &str,
        instance: &Arc<Instance>,
        listing: Arc<Client>,
        has_roots: bool,
    ) -> String {
        let Limit { time, setting } = self.config.start_limit(&self.server);
        let discovers = listing.session().is_stateless() && !self.needs_session.load(Relaxed);
        let connecting = upstream.connect(&self.server.target, &self.keeper, discovers);
        let client = match timeout(time, connecting).await {
            Ok(Ok(client)) => client,
            Ok(Err(why)) => return why,
            Err(_) => return format!("it did not start within {time:?} ({setting})"),
        };
        if has_roots {
            client.await_opening_requests(&listing).await;
        }
        drop(listing);
        // A process runs what is installed when it starts. Sessions all meet the same program.
        if upstream.process.is_some()
            && self.listed.lock().is_worth_comparing()
            && let Ok(Ok(own)) = timeout(time, listing::read(&client)).await
            && self.listed.lock().is_outdated_by(&own)
        {
            self.disputed.notify_one();
            return OUTDATED.into();
        }
        client.keep_to_this_session();
        let _ = instance.backend.set(Ok(self.backend(&client, Some(subject))));
        let (process, silence_limit) = (upstream.process.as_ref(), self.config.silence_limit);
        let health = Health { client: &client, process, silence_limit, list_time: Duration::ZERO };
        let idle_time = self.config.max_idle;
        let idle = format!("it was not used for {}", humantime::format_duration(idle_time));
        let changing = async {
            client.inbox().needs_session.cancelled().await;
            self.needs_session.store(true, Relaxed);
            // The only chat has just been told by its call's error.
            let mut chats = instance.chats.lock();
            if chats.len() == 1 {
                chats.clear();
            }
        };
        let changing = async {
            changing.await;
            let why = "it was started again in MCP 2025, which its questions need";
            self.remove_when_unused(subject, instance, Duration::ZERO, why).await
        };
        let expiring = async {
            client.expired.cancelled().await;
            self.subjects.lock().remove(subject, instance, "the server has ended its session");
            pending().await
        };
        let draining = async {
            let why = instance.removed.wait().await;
            let _ = instance.leases.subscribe().wait_for(|it| *it == 0).await;
            why.clone()
        };
        tokio::select! {
            why = expiring => why,
            why = draining => why,
            why = health.until_lost(|| client.session().has_tools) => why,
            why = self.remove_when_unused(subject, instance, idle_time, &idle) => why,
            why = changing => why,
        }
    }

    async fn remove_when_unused(
        &self,
        subject: &str,
        instance: &Arc<Instance>,
        time: Duration,
        why: &str,
    ) -> String {
        let mut leases = instance.leases.subscribe();
        loop {
            let _ = leases.wait_for(|it| *it == 0).await;
            if timeout(time, leases.changed()).await.is_err() {
                // Leases are taken under this lock, so none begins on one that is ending.
                let mut subjects = self.subjects.lock();
                if *leases.borrow() == 0 {
                    subjects.remove(subject, instance, why);
                    return why.into();
                }
            }
        }
    }
}

impl Subjects {
    fn remove(&mut self, subject: &str, instance: &Arc<Instance>, why: &str) {
        if !self.running.get(subject).is_some_and(|it| Arc::ptr_eq(it, instance)) {
            return;
        }
        self.running.remove(subject);
        let _ = instance.removed.set(why.into());
        let mut untold = std::mem::take(&mut *instance.chats.lock());
        if untold.is_empty() {
            return;
        }
        let earlier = self.losses.remove(subject).into_iter().flat_map(|it| it.untold);
        untold.extend(earlier.take(MAX_CHATS - untold.len()));
        if self.losses.len() >= MAX_LOSSES {
            self.losses.extract_if(|_, _| true).next();
        }
        self.losses.insert(subject.into(), Loss { why: why.into(), untold });
    }

    /// Ends the one that has been unused for the longest, if that is at least `time`.
    fn make_room(&mut self, time: Duration) -> bool {
        let unused = self.running.iter().filter(|it| *it.1.leases.borrow() == 0);
        let oldest = unused
            .filter_map(|it| Some((it.1.last_used.lock().filter(|it| it.elapsed() >= time)?, it)))
            .min_by_key(|it| it.0);
        let Some((_, (subject, instance))) = oldest else { return false };
        let (subject, instance) = (subject.clone(), instance.clone());
        self.remove(&subject, &instance, "it was unused, and another subject needed its place");
        true
    }

    /// Gives the reason of a loss once to each chat that it concerns.
    fn tell(&mut self, subject: &str, chat: &str) -> Option<String> {
        let loss = self.losses.get_mut(subject)?;
        let why = loss.untold.remove(chat).then(|| loss.why.clone());
        if loss.untold.is_empty() {
            self.losses.remove(subject);
        }
        why
    }
}
