//! A provider: its bundles, and the loop that keeps it attached.

use std::{collections::HashSet, sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::{sync::watch, time::sleep};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    Error, Extras, Options, Prompt, Resource, ResourceUpdates, Tool,
    changing::ChangingBundle,
    registration::Bundle,
    session::{self, SessionConfig, SessionProgress},
};
use crate::{
    client::GatewayUrl,
    process::StopSignals,
    proto::{
        Scope, ToolName,
        v1::{Hello, Problem},
    },
    telemetry,
};

/// With its jitter, a wait is between one and two times this series.
const RECONNECT_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_secs(1))
    .without_max_times()
    .with_jitter();

const MOVE_RETRY_INTERVAL: Duration = Duration::from_millis(200);

/// A set of tools, offered for as long as it runs.
#[derive(Debug)]
#[must_use]
pub struct Provider {
    name: String,
    version: String,
    pub(crate) instance_id: String,
    /// A tool that differs from its pin does not cost its bundle the others.
    pub(crate) drops_drifted_tools: bool,
    default_scope: Option<Scope>,
    drain_limit: Duration,
    default_concurrency: u32,
    bundles: Vec<(String, Vec<Tool>)>,
    /// Of the bundle that has its own name.
    extras: Extras,
    resource_updates: ResourceUpdates,
    changing: Vec<ChangingBundle>,
    problem: watch::Receiver<Problem>,
}

impl Provider {
    /// A provider with no tools yet. Its replicas share the name.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            version: String::new(),
            instance_id: uuid::Uuid::new_v4().simple().to_string(),
            drops_drifted_tools: false,
            default_scope: None,
            drain_limit: Duration::from_secs(30),
            default_concurrency: 0,
            bundles: Vec::new(),
            extras: Extras::default(),
            resource_updates: ResourceUpdates::default(),
            changing: Vec::new(),
            problem: watch::channel(Problem::default()).1,
        }
    }

    /// The version that `toolgate providers` shows.
    pub fn version(mut self, version: &str) -> Self {
        self.version = version.into();
        self
    }

    /// Serves every workspace, unless the options name one.
    pub fn for_everyone(mut self) -> Self {
        self.default_scope = Some(Scope::Everyone);
        self
    }

    /// Takes this many calls at once, unless the options name a number.
    pub fn max_concurrent_calls(mut self, calls: u32) -> Self {
        self.default_concurrency = calls;
        self
    }

    /// How long running calls get to finish when the provider stops. The default is 30 s.
    pub fn drain_limit(mut self, limit: Duration) -> Self {
        self.drain_limit = limit;
        self
    }

    /// Adds a tool to the bundle that has the provider's own name.
    pub fn tool(self, tool: Tool) -> Self {
        let name = self.name.clone();
        self.bundle(&name, [tool])
    }

    /// Adds a prompt to the bundle that has the provider's own name.
    pub fn prompt(self, prompt: Prompt) -> Self {
        Self { extras: self.extras.prompt(prompt), ..self }
    }

    /// Adds a resource or a template to that bundle.
    pub fn resource(self, resource: Resource) -> Self {
        Self { extras: self.extras.resource(resource), ..self }
    }

    /// Tells the model how to use that bundle's tools.
    pub fn instructions(self, text: &str) -> Self {
        Self { extras: self.extras.instructions(text), ..self }
    }

    /// Passes on what is given to [`ResourceUpdates::notify`].
    pub fn resource_updates(self, resource_updates: ResourceUpdates) -> Self {
        Self { resource_updates, ..self }
    }

    /// Adds tools to a bundle. A bundle's tools are accepted, listed and withdrawn together.
    pub fn bundle(mut self, name: &str, tools: impl IntoIterator<Item = Tool>) -> Self {
        match self.bundles.iter_mut().find(|(bundle, _)| bundle == name) {
            Some((_, earlier)) => earlier.extend(tools),
            None => self.bundles.push((name.into(), tools.into_iter().collect())),
        }
        self
    }

    /// Adds a bundle whose tools come from elsewhere, and can change. Each new list replaces the
    /// last in one revision. Tools that the gateway rejects are left out, with a warning. A list
    /// that is too long for one bundle becomes several, which change one after the other.
    pub fn changing_bundle(self, name: &str, tools: watch::Receiver<Arc<[Tool]>>) -> Self {
        self.changing_bundle_with_extras(name, tools, watch::channel(Extras::default()).1)
    }

    /// The same, with prompts, resources and instructions that can change too.
    pub fn changing_bundle_with_extras(
        mut self,
        name: &str,
        tools: watch::Receiver<Arc<[Tool]>>,
        extras: watch::Receiver<Extras>,
    ) -> Self {
        self.changing.push(ChangingBundle::new(name, tools, extras));
        self
    }

    /// Tells operators what keeps the provider from offering tools, in `toolgate providers` and
    /// `toolgate why`. Each value replaces the last.
    pub fn problem(mut self, problem: watch::Receiver<Problem>) -> Self {
        self.problem = problem;
        self
    }

    /// Serves until SIGTERM or SIGINT, then drains. A second signal ends the drain.
    ///
    /// It sets up [logs and traces](telemetry::init), unless the program has done so.
    pub async fn run(self, options: Options) -> Result<(), Error> {
        let telemetry = telemetry::init(&self.name);
        let (signals, stop) = (StopSignals::install()?, CancellationToken::new());
        let outcome = signals.govern(&stop, self.run_until(options, stop.cancelled())).await;
        telemetry.flush().await;
        outcome.unwrap_or(Ok(()))
    }

    /// Serves until `stop` ends, then drains. Leaves signals and logs to the program.
    pub async fn run_until(self, options: Options, stop: impl Future) -> Result<(), Error> {
        self.run_noting_registration(options, stop, &CancellationToken::new()).await
    }

    /// Cancels `registered` once a gateway has given every bundle a status.
    pub(crate) async fn run_noting_registration(
        self,
        options: Options,
        stop: impl Future,
        registered: &CancellationToken,
    ) -> Result<(), Error> {
        let config = Arc::new(self.config(&options)?);
        let mut sessions = Vec::new();
        tokio::select! {
            _ = stop => {}
            () = config.stopping.cancelled() => {}
            () = stay_attached(&config, &options.gateway, &mut sessions, registered) => {}
        }
        config.stopping.cancel();
        for session in sessions {
            let _ = session.task.await;
        }
        config.folder_conflict.get().map_or(Ok(()), |it| Err(Error::FolderConflict(it.clone())))
    }

    fn config(mut self, options: &Options) -> Result<SessionConfig, Error> {
        let (own_name, mut extras) = (self.name.clone(), self.extras.offer(&self.name));
        if extras.is_some() {
            self = self.bundle(&own_name, []);
        }
        let mut names = HashSet::new();
        for tool in self.bundles.iter().flat_map(|(_, tools)| tools) {
            let name: ToolName = tool.definition.name.parse()?;
            if !names.insert(name) {
                return Err(Error::DuplicateTool(tool.definition.name.clone()));
            }
        }
        let headers = options.check()?;
        let scope = options.workspace.clone().or(self.default_scope);
        let hello = Hello {
            provider: self.name,
            instance_id: self.instance_id,
            workspace: scope.map(|scope| scope.to_string()).unwrap_or_default(),
            max_concurrent_calls: options.max_concurrent_calls.unwrap_or(self.default_concurrency),
            version: self.version,
        };
        let bundles = self.bundles.into_iter().map(|(name, tools)| Bundle {
            extras: extras.take_if(|_| name == own_name),
            name,
            tools: tools.into(),
            is_divisible: false,
            drops_drifted_tools: self.drops_drifted_tools,
        });
        Ok(SessionConfig {
            instance_id: hello.instance_id.as_str().into(),
            hello,
            headers,
            tls: options.tls.clone(),
            bundles: bundles.collect(),
            changing: self.changing,
            resource_updates: self.resource_updates,
            problem: self.problem,
            drain_limit: self.drain_limit,
            stopping: CancellationToken::new(),
            last_errors: Default::default(),
            folder_conflict: Default::default(),
            has_been_active: Default::default(),
        })
    }
}

struct RunningSession {
    retire: CancellationToken,
    reached: watch::Receiver<SessionProgress>,
    task: AbortOnDropHandle<()>,
}

impl RunningSession {
    fn start(config: &Arc<SessionConfig>, url: &GatewayUrl) -> Self {
        let retire = config.stopping.child_token();
        let (report, reached) = watch::channel(SessionProgress::default());
        let task = tokio::spawn(session::run(config.clone(), url.clone(), retire.clone(), report));
        Self { retire, reached, task: AbortOnDropHandle::new(task) }
    }

    fn is_serving(&self) -> bool {
        !self.task.is_finished() && !self.retire.is_cancelled()
    }
}

/// Opens a session whenever there is none, or the gateway asks us to move. Never ends.
async fn stay_attached(
    config: &Arc<SessionConfig>,
    urls: &[GatewayUrl],
    sessions: &mut Vec<RunningSession>,
    registered: &CancellationToken,
) {
    let mut waits = RECONNECT_BACKOFF.build();
    for url in urls.iter().cycle() {
        sessions.retain(|session| !session.task.is_finished());
        let earlier = sessions.len();
        sessions.push(RunningSession::start(config, url));
        let mut reached = sessions[earlier].reached.clone();

        let (old, new) = (&sessions[..earlier], &sessions[earlier]);
        if let Ok(active) = reached.wait_for(|it| it.registered).await.map(|it| it.active_bundles) {
            registered.cancel();
            // Only now, and only to a node that takes as much, so that a move leaves no gap.
            if old.iter().any(|it| it.is_serving() && it.reached.borrow().active_bundles > active) {
                new.retire.cancel();
            } else {
                old.iter().for_each(|session| session.retire.cancel());
                waits = RECONNECT_BACKOFF.build();
            }
        }
        let _ = reached.wait_for(|reached| reached.asked_to_move).await;
        // A node that is stopping waits only so long for us to move.
        let is_moving = old.iter().any(RunningSession::is_serving);
        let wait = waits.next().unwrap_or_default();
        sleep(if is_moving { wait.min(MOVE_RETRY_INTERVAL) } else { wait }).await;
    }
}
