//! Gives each subject its own process or session of a server, so that none meets another's state.

use std::{
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, Semaphore},
    time::{Instant, sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::info;

use super::{
    Bridge, Config,
    auth::ServerAuth,
    call::Backend,
    client::Client,
    drift::Listed,
    health::Health,
    listing::{self, Listing},
    mask::ServerMask,
    names,
    server::{Limit, Server, Target},
    shared_users::{EarlierState, SharedUsers},
    subjects::{Instance, Lease, StartError, Subjects},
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
const SESSION_ENDED: &str = "the server has ended its session";
const BRIDGE_GONE: &str = "the bridge that ran it has stopped, or is out of reach";
const MAX_PROCESSES: usize = 50;
const MAX_SESSIONS: usize = 1000;
const MAX_RESTART_DELAY: Duration = Duration::from_mins(1);

/// All connections to one server. They outlive a restart of the one that lists it.
pub(super) struct Instances {
    /// As a replica. The gateway knows by it that a subject's state is still here.
    pub id: String,
    pub auth: Arc<ServerAuth>,
    server: Server,
    config: Config,
    pub keeper: Keeper,
    max_concurrent_calls: Option<u32>,
    pub updates: ResourceUpdates,
    pub listed: Mutex<Listed>,
    disputed: Notify,
    /// One has turned out to ask its questions only in a version of MCP that has sessions.
    needs_session: AtomicBool,
    subjects: Mutex<Subjects>,
    shared_users: Mutex<SharedUsers>,
    /// Held until a process has ended, which is later than it leaves `subjects`.
    places: Semaphore,
    tasks: TaskTracker,
    stop: CancellationToken,
}

fn max_subjects(config: &Config, server: &Server) -> usize {
    let usual = match server.target {
        Target::Stdio { .. } => MAX_PROCESSES,
        Target::Http { .. } => MAX_SESSIONS,
    };
    config.max_subjects.map_or(usual, usize::from)
}

fn state_lost(why: &str) -> ToolError {
    let message = format!(
        "The MCP server has lost what it kept from your earlier calls, such as open pages or a login: {why}. This call did not run. Make it again, after setting up anything that it needs."
    );
    ToolError::new(STATE_LOST, message).with_retryable(true)
}

impl Instances {
    pub(super) fn new(bridge: &Bridge, server: &Server, options: &Options) -> Arc<Self> {
        Arc::new(Self {
            id: uuid::Uuid::new_v4().simple().to_string(),
            auth: ServerAuth::new(server, &bridge.config, options).into(),
            server: server.clone(),
            config: bridge.config.clone(),
            keeper: bridge.keeper.clone().isolating(server.is_isolated),
            max_concurrent_calls: options.max_concurrent_calls,
            updates: ResourceUpdates::default(),
            listed: Mutex::default(),
            disputed: Notify::new(),
            needs_session: false.into(),
            subjects: Mutex::default(),
            shared_users: Mutex::default(),
            places: Semaphore::new(
                max_subjects(&bridge.config, server).min(Semaphore::MAX_PERMITS),
            ),
            tasks: TaskTracker::new(),
            stop: CancellationToken::new(),
        })
    }

    pub(super) fn is_shared(&self) -> bool {
        self.config.is_shared(&self.server) && !self.auth.is_personal()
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
    pub(super) fn backend(
        &self,
        client: &Arc<Client>,
        mask: &ServerMask,
        subject: Option<&str>,
    ) -> Arc<Backend> {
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
        let (auth, mask) = (self.auth.clone(), mask.clone());
        Arc::new(Backend { client: client.clone(), auth, mask, namespace, is_listing })
    }

    pub(super) fn has_state_of(&self, subject: &str) -> bool {
        self.subjects.lock().knows(subject)
            || subject == ANONYMOUS && self.shared_users.lock().has_anonymous
    }

    /// For a tool's call on the listing's connection. Returns whether its chat has state there.
    pub(super) fn note_shared_use(
        &self,
        context: &Context,
        listing: &Client,
    ) -> Result<bool, ToolError> {
        if !listing.may_keep_state() {
            return Ok(false);
        }
        let (caller, placement) = (context.caller(), context.placement());
        match self.shared_users.lock().note(caller, &listing.session(), placement.is_repeat) {
            _ if placement.has_moved => Err(state_lost(BRIDGE_GONE)),
            EarlierState::Lost => Err(state_lost("it was started again, or has ended its session")),
            earlier => Ok(earlier == EarlierState::Kept),
        }
    }

    /// `chat` is set for a call that may count on the server's state. The instance is started if need be.
    pub(super) fn lease(
        self: &Arc<Self>,
        context: &Context,
        chat: Option<&str>,
        listing: &Arc<Client>,
    ) -> Result<Lease, ToolError> {
        let (subject, mut subjects) = (&context.caller().subject, self.subjects.lock());
        let (sent, placement) = (context.secrets(), context.placement());
        if let Some(stale) = subjects.running.get(subject).filter(|it| !it.adopt(sent)).cloned() {
            subjects.remove(subject, &stale, "it was started again with your new secret or login");
        }
        if let Some(why) = chat.and_then(|it| subjects.tell(subject, it, placement.is_repeat)) {
            return Err(state_lost(&why));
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
            let target = self.server.target_with(|name| sent.values.get(name).cloned()).map_err(|why| {
                let message = format!("With your secret, {why}. Ask the user to set it anew. The call did not run.");
                ToolError::new(codes::AUTH_REQUIRED, message)
            })?;
            let instance =
                Arc::new(Instance { secrets: sent.values.clone(), ..Instance::default() });
            instance.adopt(sent);
            instance.bearer.token.send_replace(sent.access_token.clone());
            subjects.running.insert(subject.clone(), instance.clone());
            let (subject, has_roots) = (subject.clone(), context.capabilities().roots);
            self.tasks.spawn(self.clone().run(
                subject,
                instance,
                target,
                listing.clone(),
                has_roots,
            ));
        }
        let instance = subjects.running[subject].clone();
        if self.auth.bearer.is_expected() {
            instance.bearer.set(&sent.access_token);
        }
        instance.leases.send_modify(|it| *it += 1);
        let lease = Lease(instance);
        match placement.has_moved && chat.is_some() {
            true => Err(state_lost(BRIDGE_GONE)),
            false => Ok(lease),
        }
    }

    /// For a call that has found its session over, and so has not run.
    pub(super) fn end_expired(&self, context: &Context, lease: &Lease) -> ToolError {
        let (caller, mut subjects) = (context.caller(), self.subjects.lock());
        subjects.remove(&caller.subject, &lease.0, SESSION_ENDED);
        subjects.tell(&caller.subject, &caller.chat_id, false);
        state_lost(SESSION_ENDED)
    }

    async fn run(
        self: Arc<Self>,
        subject: String,
        instance: Arc<Instance>,
        target: Target,
        listing: Arc<Client>,
        has_roots: bool,
    ) {
        let mask = ServerMask::of(&target, instance.secrets.values().cloned(), &instance.bearer);
        let mut upstream = Upstream::default();
        let mut place = None;
        let serving = async {
            let limit = self.config.start_limit(&self.server).time;
            place = timeout(limit, self.places.acquire()).await.ok();
            match place {
                Some(_) => {
                    self.serve(
                        &mut upstream,
                        &subject,
                        &instance,
                        (&target, &mask),
                        listing,
                        has_roots,
                    )
                    .await
                }
                None => "the one whose place it takes has not ended".into(),
            }
        };
        let why = self.stop.run_until_cancelled(serving).await;
        let why = mask.text(why.as_deref().unwrap_or("the bridge is stopping"));
        let why = abridge(&why, 1000);
        self.subjects.lock().remove(&subject, &instance, &why);
        let last_output_sentence = mask.text(&upstream.end().await);
        let (name, subject) = (quote(&self.server.name), quote(&subject));
        info!("server {name} has ended for {subject}: {why}.{last_output_sentence}");
        let _ = instance
            .backend
            .set(Err(StartError::Failed(why.into(), instance.bearer.refused.send_replace(None))));
    }

    /// Returns why it is over.
    async fn serve(
        &self,
        upstream: &mut Upstream,
        subject: &str,
        instance: &Arc<Instance>,
        (target, mask): (&Target, &ServerMask),
        listing: Arc<Client>,
        has_roots: bool,
    ) -> String {
        let Limit { time, setting } = self.config.start_limit(&self.server);
        let discovers = listing.session().is_stateless() && !self.needs_session.load(Relaxed);
        let connecting = upstream.connect(target, &instance.bearer, &self.keeper, discovers);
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
            let _ = instance.backend.set(Err(StartError::Outdated));
            return "its tools have changed".into();
        }
        client.keep_to_this_session();
        let _ = instance.backend.set(Ok(self.backend(&client, mask, Some(subject))));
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
            self.subjects.lock().remove(subject, instance, SESSION_ENDED);
            pending().await
        };
        let draining = async {
            let why = instance.removed.wait().await;
            let _ = instance.leases.subscribe().wait_for(|it| *it == 0).await;
            why.clone()
        };
        // The listing connection watches an HTTP server, and a thousand sessions need not too.
        let losing = async {
            if process.is_some() {
                return health.until_lost(|| client.session().has_tools).await;
            }
            client.inbox().closed.cancelled().await;
            "its connection closed".into()
        };
        tokio::select! {
            why = expiring => why,
            why = draining => why,
            why = losing => why,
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
