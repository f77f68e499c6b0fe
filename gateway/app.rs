//! Builds each part of a gateway from what it needs, starts them, and stops them in order.
//!
//! Only this module sees them all, and none of them knows of it.

mod stop;

use std::{future::pending, net::SocketAddr, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tracing::info;

use super::{
    api::{
        Authenticator, Routes,
        admin::{Admin, UnmatchedGlobs},
        grpc::{GrpcServices, Health, ToolApi},
        mcp::McpService,
    },
    auth::{Authority, Login},
    budget::Budget,
    call::{ArgumentChecker, CallService, Hook, Placements, Questions, RunningCalls},
    cluster::{Callbacks, Cluster},
    config::{Family, Settings, SettingsError},
    db::{Database, LazyDatabase},
    features::{
        Storage,
        approvals::{Approvals, Gate},
        chats::{Chats, RecordHook},
        keys::Keys,
        search::Search,
        secrets::Secrets,
        team::{MailHook, Teams},
    },
    metrics::Monitor,
    shutdown::{AbortOnDrop, Shutdown},
    transport::{BodyReader, Server},
    upstream::{AttachService, BeforeDrain, Registry},
};
use crate::client::GatewayUrl;

pub(super) struct App {
    /// As at the start. What a reload can change is read from `authority`.
    pub settings: Arc<Settings>,
    pub shutdown: Arc<Shutdown>,
    pub budget: Arc<Budget>,
    pub authority: Arc<Authority>,
    pub monitor: Arc<Monitor>,
    pub registry: Arc<Registry>,
    cluster: Option<Arc<Cluster>>,
    storage: Storage,
    pub keys: Arc<Keys>,
    approvals: Arc<Approvals>,
    secrets: Arc<Secrets>,
    search: Arc<Search>,
    placements: Arc<Placements>,
    running: Arc<RunningCalls>,
    unmatched: Arc<UnmatchedGlobs>,
    chats: Option<Arc<Chats>>,
    teams: Option<Arc<Teams>>,
}

impl App {
    pub(super) fn new(
        settings: Settings,
        bound: SocketAddr,
        database: Option<Arc<Database>>,
    ) -> Result<Self, SettingsError> {
        let (settings, shutdown) = (Arc::new(settings), Shutdown::new());
        let budget = Budget::new(settings.limits.bytes_in_flight);
        let node_id = &uuid::Uuid::new_v4().simple().to_string()[..12];
        let address = match settings.cluster.is_on() {
            true => {
                settings.cluster.advertise.as_ref().map_or(bound.to_string(), GatewayUrl::address)
            }
            false => String::new(),
        };
        let registry = Arc::new(Registry::new(&settings, node_id, address));
        registry.repin(settings.load_pins()?.0);
        let monitor = Arc::new(Monitor::new(&settings)?);
        let authority = Arc::new(Authority::new(&settings)?);
        let cluster = Cluster::new(&settings, &authority, &registry, &monitor, &budget, &shutdown)?;
        let if_on = |family| database.clone().filter(|_| settings.enable.contains(&family));
        let chats =
            if_on(Family::Chats).map(|it| Chats::new(it, &settings, cluster.clone()).into());
        let teams = if_on(Family::Team).map(|it| {
            let limits = settings.team.clone();
            Teams::new(it, limits, authority.clone(), registry.clone(), shutdown.clone()).into()
        });
        let database = LazyDatabase::new(settings.clone(), database);
        let keys = Keys::new(
            database.clone(),
            authority.clone(),
            cluster.clone(),
            monitor.clone(),
            shutdown.clone(),
        );
        let approvals = Approvals::new(
            &settings,
            database.clone(),
            authority.clone(),
            monitor.clone(),
            shutdown.clone(),
        );
        let secrets = Secrets::new(
            &settings,
            database.clone(),
            authority.clone(),
            registry.clone(),
            monitor.clone(),
            shutdown.clone(),
        );
        let search = Search::new(&settings.search, registry.clone(), authority.clone());
        let placements = Placements::new(database.clone(), cluster.clone());
        let storage = Storage::new(database, &shutdown);
        Ok(Self {
            settings,
            shutdown,
            budget,
            authority,
            monitor,
            registry,
            cluster,
            storage,
            keys,
            approvals,
            secrets,
            search,
            placements,
            running: Arc::default(),
            unmatched: Arc::default(),
            chats,
            teams,
        })
    }

    /// Each listener comes with whether it speaks TLS.
    ///
    /// An unboxed future is compiled where it is awaited. That would put the path of a call in
    /// the program's crate, from which nothing of ours can be inlined.
    pub(super) fn serve(
        &self,
        listeners: Vec<(TcpListener, bool)>,
        address: SocketAddr,
        stop: CancellationToken,
    ) -> BoxFuture<'_, ()> {
        self.run(listeners, address, stop).boxed()
    }

    async fn run(
        &self,
        listeners: Vec<(TcpListener, bool)>,
        address: SocketAddr,
        stop: CancellationToken,
    ) {
        let Self { settings, shutdown, .. } = self;
        let _abort_on_drop = AbortOnDrop(shutdown.clone());
        let health = Health::new().await;
        let server = self.server(&health);
        for (listener, is_tls) in listeners {
            shutdown.tasks.spawn(server.clone().accept(listener, is_tls));
        }
        self.start_tasks();
        let starting = async {
            let announce = || info!("listening on {}://{address}", settings.scheme());
            let Some(cluster) = &self.cluster else { return announce() };
            cluster.start(self.placements.clone());
            cluster.opened.cancelled().await;
            announce();
            if !cluster.joined.is_cancelled() {
                health.set_ready(false).await;
                cluster.joined.cancelled().await;
                health.set_ready(true).await;
            }
        };
        tokio::select! {
            biased;
            () = starting.then(|()| pending()) => {}
            () = stop.cancelled() => {}
        }
        self.stop(&health).await;
    }

    fn start_tasks(&self) {
        let Self { settings, shutdown, .. } = self;
        self.storage.start(
            self.chats.clone(),
            self.teams.clone(),
            self.placements.clone(),
            settings.chats.retention,
            shutdown,
        );
        let (monitor, keys, approvals) =
            (self.monitor.clone(), self.keys.clone(), self.approvals.clone());
        shutdown.spawn_until_closing(async move { monitor.keep_reporting_denials().await });
        shutdown.spawn_until_closing(async move { keys.run().await });
        shutdown.spawn_until_closing(async move { approvals.run().await });
        let (secrets, search) = (self.secrets.clone(), self.search.clone());
        shutdown.spawn_until_closing(async move { search.run().await });
        shutdown.spawn_until_closing(async move { secrets.run().await });
        let (unmatched, authority, registry) =
            (self.unmatched.clone(), self.authority.clone(), self.registry.clone());
        shutdown
            .spawn_until_closing(async move { unmatched.keep_checking(authority, registry).await });
    }

    fn server(&self, health: &Health) -> Arc<Server<Routes>> {
        let Self { settings, shutdown, budget, authority, monitor, cluster, teams, .. } = self;
        let (calls, bodies) = (self.call_service(), self.body_reader());
        let mcp = McpService::new(calls.clone(), bodies.clone());
        let registry = self.registry.clone();
        let grpc = GrpcServices {
            admin: self.admin(calls.checker.clone()),
            tools: Arc::new(ToolApi { calls, registry, shutdown: shutdown.clone(), bodies }),
            keys: self.keys.clone(),
            login: Arc::new(Login::new(authority.clone())),
            authority: authority.clone(),
            chats: self.chats.clone(),
            teams: teams.clone(),
            health: health.clone(),
        };
        let authenticator = Authenticator::new(
            settings.clone(),
            authority.clone(),
            monitor.clone(),
            cluster.clone(),
            teams.clone(),
            shutdown.clone(),
            self.unmatched.clone(),
        );
        let callbacks = self.callbacks(&mcp, grpc.tools.calls.clone(), grpc.admin.clone());
        let peers = cluster.as_ref().map(|it| it.endpoint(callbacks));
        let routes = Routes::new(
            authenticator,
            mcp,
            grpc,
            self.attach_service(),
            shutdown.clone(),
            cluster.clone(),
        );
        Server::new(routes, peers, &settings.limits, budget.clone(), shutdown.clone())
    }

    pub(super) fn call_service(&self) -> Arc<CallService> {
        let mut hooks: Vec<Box<dyn Hook>> = Vec::new();
        hooks.extend(self.chats.clone().map(|it| Box::new(RecordHook(it)) as _));
        hooks.extend(self.teams.clone().map(|it| Box::new(MailHook(it)) as _));
        Arc::new(CallService {
            limits: self.settings.limits.clone(),
            authority: self.authority.clone(),
            registry: self.registry.clone(),
            cluster: self.cluster.clone(),
            monitor: self.monitor.clone(),
            shutdown: self.shutdown.clone(),
            checker: ArgumentChecker::new(&self.settings.limits),
            questions: Questions::new(&self.registry.node_id, self.cluster.clone()),
            approvals: Box::new(Gate(self.approvals.clone())),
            secrets: Box::new(self.secrets.clone()),
            finder: Box::new(self.search.clone()),
            placements: self.placements.clone(),
            running: self.running.clone(),
            hooks,
        })
    }

    pub(super) fn body_reader(&self) -> Arc<BodyReader> {
        let monitor = self.monitor.clone();
        let on_no_room = Box::new(move || monitor.note_no_room());
        Arc::new(BodyReader { limits: self.settings.limits.clone(), on_no_room })
    }

    fn attach_service(&self) -> AttachService {
        let flush = |cluster: Arc<Cluster>| -> BeforeDrain {
            Box::new(move || {
                let cluster = cluster.clone();
                async move { cluster.flush_all().await }.boxed()
            })
        };
        AttachService {
            limits: self.settings.limits.clone(),
            registry: self.registry.clone(),
            monitor: self.monitor.clone(),
            budget: self.budget.clone(),
            shutdown: self.shutdown.clone(),
            before_drain: self.cluster.clone().map(flush),
        }
    }

    fn admin(&self, checker: ArgumentChecker) -> Arc<Admin> {
        Arc::new(Admin {
            settings: self.settings.clone(),
            authority: self.authority.clone(),
            registry: self.registry.clone(),
            cluster: self.cluster.clone(),
            monitor: self.monitor.clone(),
            budget: self.budget.clone(),
            chats: self.chats.clone(),
            approvals: self.approvals.clone(),
            secrets: self.secrets.clone(),
            checker,
            running: self.running.clone(),
            keys: self.keys.clone(),
            unmatched: self.unmatched.clone(),
        })
    }

    fn callbacks(
        &self,
        mcp: &Arc<McpService>,
        calls: Arc<CallService>,
        admin: Arc<Admin>,
    ) -> Callbacks {
        let (questions, placements) = (calls.questions.clone(), calls.placements.clone());
        let (chats, keys, mcp) = (self.chats.clone(), self.keys.clone(), mcp.clone());
        let (mcp_requests, sessions) = (mcp.mcp_requests.clone(), mcp.sessions.clone());
        Callbacks {
            cancel_request: Box::new(move |request| _ = mcp_requests.cancel(&request.into())),
            pass_answer: Box::new(move |request| questions.answer_here(request)),
            resume: Box::new(move |request| mcp.resume_here(request)),
            update_session: Box::new(move |request| sessions.update(&request).unwrap_or_default()),
            put_key: Box::new(move |key| keys.put([key])),
            note_placement: Box::new(move |request| calls.placements.answer_peer(request)),
            list_placements: Box::new(move || placements.all()),
            inspect: Box::new(move |query| admin.clone().answer_peer(query).boxed()),
            count_unrecorded: Box::new(move |owner| {
                let chats = chats.clone();
                Box::pin(async move {
                    let Some(chats) = chats else { return 0 };
                    chats.backlog.unwritten_calls(&owner.workspace, &owner.subject).await
                })
            }),
        }
    }
}
