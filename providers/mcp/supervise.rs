//! Keeps one server running, and its tools offered while it answers.

use std::{convert::Infallible, future::pending, pin::pin, sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::{
    Bridge,
    backends::Backends,
    client::Client,
    extras::{self, ListedExtras},
    health::Health,
    instances::Instances,
    listing::{self, Listing},
    mask::ServerMask,
    names, offer, personal,
    problem_report::ProblemReport,
    server::{Limit, Server, Target},
    upstream::Upstream,
};
use crate::{
    common::text::{abridge, counted, quote},
    proto::v1::Problem,
    providers::sdk::{self, Extras, Options, Provider, Tool},
};

pub(super) const RESTART_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(500))
    .with_max_delay(Duration::from_secs(30))
    .without_max_times();
const SLOW_START: Duration = Duration::from_secs(3);
/// After this long, a failure is a new one, and the waits start over.
const HEALTHY_AFTER: Duration = Duration::from_secs(10);
/// For servers that announce no changes, and for announcements that were lost.
const RELIST_INTERVAL: Duration = Duration::from_secs(60);
/// Bounds what a server that announces without end can cost.
const LIST_PAUSE: Duration = Duration::from_millis(100);
/// For a server that declares no tools. Some have tools all the same, and some never answer.
const UNDECLARED_LIST_TIMEOUT: Duration = Duration::from_secs(3);
const FIRST_EXTRAS_TIMEOUT: Duration = Duration::from_secs(2);
/// Unless it announces a change, a server spends at most one part in this many on listing resources.
const IDLE_PER_LISTING: u32 = 20;
const MAX_RELIST_INTERVAL: Duration = Duration::from_secs(300);
/// For the results that a server gave just before it went.
const LAST_RESULTS_TIMEOUT: Duration = Duration::from_millis(25);

enum AttemptEnd {
    Stopped(Result<(), sdk::Error>),
    NoHandshake(String),
    Lost(String),
    NeedsSession,
    /// A newer process lists other tools.
    Outdated,
}

/// Cancels `settled` once the server's tools are registered, or it has failed.
pub(super) async fn run(
    bridge: &Bridge,
    server: &Server,
    options: &Options,
    stop: &CancellationToken,
    settled: &CancellationToken,
) -> Result<(), sdk::Error> {
    let instances = Instances::new(bridge, server, options);
    let outcome = keep_listed(bridge, server, &instances, options, stop, settled).await;
    instances.end().await;
    outcome
}

async fn keep_listed(
    bridge: &Bridge,
    server: &Server,
    instances: &Arc<Instances>,
    options: &Options,
    stop: &CancellationToken,
    settled: &CancellationToken,
) -> Result<(), sdk::Error> {
    let (mut waits, mut discovers) = (RESTART_BACKOFF.build(), true);
    let (auth, names) = (&instances.auth, server.personal.names());
    let target = &server.target_with(personal::for_listing).unwrap_or_else(|why| {
        warn!(
            "server {} is listed without its TOOLGATE_LIST_ variables: {why}",
            quote(&server.name)
        );
        server.target.clone()
    });
    let mask = &ServerMask::of(
        target,
        names.iter().filter_map(|it| personal::for_listing(it)),
        &auth.bearer,
    );
    let mut report = None;
    while !stop.is_cancelled() {
        let (started, upstream) = (Instant::now(), Upstream::default());
        let mut attempt = Attempt { bridge, server, target, instances, mask, settled, upstream };
        let end = attempt.serve(discovers, options, stop, &mut report).await;
        settled.cancel();
        let last_output_sentence = mask.text(&attempt.upstream.end().await);
        let refused = auth.bearer.refused.send_replace(None);
        let mut why = match end {
            AttemptEnd::Stopped(outcome) => return outcome,
            AttemptEnd::Lost(why) => why,
            AttemptEnd::NeedsSession => {
                info!(
                    "server {} starts again in MCP 2025, which its questions need",
                    quote(&server.name)
                );
                discovers = false;
                continue;
            }
            AttemptEnd::Outdated => {
                info!("server {} starts again, since its tools have changed", quote(&server.name));
                continue;
            }
            // Some older servers die of being asked for the newer protocol.
            AttemptEnd::NoHandshake(why) => {
                discovers ^= refused.is_none();
                why
            }
        };
        why = mask.text(&why);
        let mut show = |text| {
            report
                .get_or_insert_with(|| ProblemReport::new(bridge, &server.name, options))
                .set(text)
        };
        if let Some(refused) = &refused {
            match stop.run_until_cancelled(auth.get_listing_token(refused, &mut show)).await {
                Some(Ok(true)) if auth.has_few_tries() => continue,
                Some(Err(problem)) => {
                    why = format!("it wants an OAuth token, and {}", mask.text(&problem))
                }
                Some(Ok(_)) => {}
                None => break,
            }
        }
        if started.elapsed() > HEALTHY_AFTER + bridge.config.silence_limit {
            waits = RESTART_BACKOFF.build();
        }
        let last_output_sentence = server.personal.listing_hint() + &last_output_sentence;
        let (wait, why) = (waits.next().unwrap_or_default(), abridge(&why, 1000));
        warn!(
            "server {} failed: {why}. Trying again in {wait:?}.{last_output_sentence}",
            quote(&server.name)
        );
        let text =
            format!("The server failed: {why}. It is being tried again.{last_output_sentence}");
        show(text);
        stop.run_until_cancelled(auth.pause_and_sync(wait)).await;
    }
    Ok(())
}

/// An earlier failure says more, and stays.
async fn report_slow_start(
    bridge: &Bridge,
    server: &Server,
    options: &Options,
    report: &mut Option<ProblemReport>,
) -> Infallible {
    sleep(SLOW_START).await;
    if report.is_none() {
        let text = "The server is still starting, and has not listed its tools yet.";
        report.insert(ProblemReport::new(bridge, &server.name, options)).set(text.into());
    }
    pending().await
}

/// Waits for a moment with no call, so that the restart loses none.
async fn until_session_is_due(client: &Client) {
    client.inbox().needs_session.cancelled().await;
    while !client.inbox().turns.is_idle() {
        sleep(LIST_PAUSE).await;
    }
}

/// One start of a server.
struct Attempt<'a> {
    bridge: &'a Bridge,
    server: &'a Server,
    target: &'a Target,
    instances: &'a Arc<Instances>,
    mask: &'a ServerMask,
    settled: &'a CancellationToken,
    upstream: Upstream,
}

impl Attempt<'_> {
    /// `report` is withdrawn once the server has started.
    async fn serve(
        &mut self,
        discovers: bool,
        options: &Options,
        stop: &CancellationToken,
        report: &mut Option<ProblemReport>,
    ) -> AttemptEnd {
        let Self { bridge, server, .. } = *self;
        let Limit { time, setting } = bridge.config.start_limit(server);
        let starting = timeout(time, self.start(discovers));
        let starting = async {
            tokio::select! {
                started = starting => started,
                never = report_slow_start(bridge, server, options, report) => match never {},
            }
        };
        let (client, listing, list_time) = match stop.run_until_cancelled(starting).await {
            Some(Ok(Ok(started))) => started,
            Some(Ok(Err(end))) => return end,
            Some(Err(_)) => {
                return AttemptEnd::NoHandshake(format!(
                    "it did not start within {time:?} ({setting})"
                ));
            }
            None => return AttemptEnd::Stopped(Ok(())),
        };
        *report = None;
        let listing = Arc::new(listing);
        self.instances.note_start(&listing);
        let (name, session) = (names::sanitized(&self.server.name), client.session());
        info!(
            "server {} speaks MCP {}, and has {}",
            quote(&self.server.name),
            abridge(&session.version, 64).escape_debug(),
            counted(listing.len(), "tool")
        );

        let (listing_backend, instances) =
            (self.instances.backend(&client, self.mask, None), self.instances.clone());
        let backends = Arc::new(Backends { listing: listing_backend, instances });
        let (tools, offered) = watch::channel(self.to_tools(&listing, &backends));
        // A server that is slow to list these does not hold up its tools.
        let (extras, offered_extras) = watch::channel(Extras::default());
        let mut following_extras = pin!(self.follow_extras(&backends, &extras));
        let mut first_extras = extras.subscribe();
        tokio::select! {
            never = &mut following_extras => match never {},
            _ = first_extras.changed() => {}
            () = sleep(FIRST_EXTRAS_TIMEOUT) => {
                extras.send_replace(self.to_extras(&ListedExtras::of_session(&client), &backends));
            }
        }
        let (problem, shown) = watch::channel(Problem::default());
        let mut provider =
            Provider::new(&name).resource_updates(self.instances.updates.clone()).problem(shown);
        provider.instance_id.clone_from(&self.instances.id);
        let show = |text| {
            _ = problem.send_if_modified(|it| std::mem::replace(&mut it.text, text) != it.text)
        };
        let relist = || {
            client.inbox().list_changed.notify_one();
            client.inbox().extras_changed.notify_one();
        };
        let version = abridge(&session.server_version, 64).replace(char::is_control, "");
        let provider =
            provider.version(&version).changing_bundle_with_extras(&name, offered, offered_extras);
        // Either way its running calls finish first.
        let ending = stop.run_until_cancelled(self.instances.until_listing_is_outdated());
        let running = provider.run_noting_registration(
            options.clone(),
            async { _ = ending.await },
            self.settled,
        );
        let mut providing = pin!(running);
        let process = self.upstream.process.as_ref();
        let silence_limit = self.bridge.config.silence_limit;
        let health = Health { client: &client, process, silence_limit, list_time };
        let end = tokio::select! {
            outcome = &mut providing => return match outcome {
                Ok(()) if !stop.is_cancelled() => AttemptEnd::Outdated,
                outcome => AttemptEnd::Stopped(outcome),
            },
            why = health.until_lost(|| !tools.borrow().is_empty()) => AttemptEnd::Lost(why),
            () = until_session_is_due(&client) => AttemptEnd::NeedsSession,
            never = self.follow_list(&backends, listing, &tools) => match never {},
            never = following_extras => match never {},
            never = self.instances.auth.keep_listable(relist, show) => match never {},
        };
        client.inbox().closed.cancel();
        match timeout(LAST_RESULTS_TIMEOUT, providing).await {
            Ok(outcome) if outcome.is_err() || stop.is_cancelled() => AttemptEnd::Stopped(outcome),
            _ => end,
        }
    }

    /// Also returns how long the listing took.
    async fn start(
        &mut self,
        discovers: bool,
    ) -> Result<(Arc<Client>, Listing, Duration), AttemptEnd> {
        let auth = &self.instances.auth;
        let connecting =
            self.upstream.connect(self.target, &auth.bearer, &self.instances.keeper, discovers);
        let client = connecting.await.map_err(AttemptEnd::NoHandshake)?;
        let (started, reading) = (Instant::now(), listing::read(&client));
        let listing = if client.session().has_tools {
            reading.await.map_err(AttemptEnd::Lost)?
        } else {
            let read = timeout(UNDECLARED_LIST_TIMEOUT, reading).await.ok().and_then(Result::ok);
            read.unwrap_or_else(|| {
                client.inbox().list_changed.notify_one();
                Listing::new()
            })
        };
        let list_time = started.elapsed();
        auth.note_listed().await.map_err(AttemptEnd::Lost)?;
        Ok((client, listing, list_time))
    }

    /// A server that fails to list keeps its tools, and its state.
    async fn follow_list(
        &self,
        backends: &Arc<Backends>,
        mut listing: Arc<Listing>,
        tools: &watch::Sender<Arc<[Tool]>>,
    ) -> Infallible {
        let client = &backends.listing.client;
        let (limit, mut retries, mut retry) =
            (self.bridge.config.start_limit(self.server).time, RESTART_BACKOFF.build(), None);
        let mut needs = self.instances.auth.needs.subscribe();
        loop {
            let announced =
                timeout(retry.unwrap_or(RELIST_INTERVAL), client.inbox().list_changed.notified());
            tokio::select! {
                _ = announced => {}
                _ = needs.changed() => {
                    tools.send_replace(self.to_tools(&listing, backends));
                    continue;
                }
            }
            if retry.take().is_none() {
                retries = RESTART_BACKOFF.build();
            }
            let late = |_| Err(format!("it did not list its tools within {limit:?}"));
            let read = timeout(limit, listing::read(client)).await.unwrap_or_else(late);
            match read.inspect(|_| self.instances.auth.note_relisted()) {
                Ok(now) if now == *listing => {}
                Ok(now) => {
                    tools.send_replace(self.to_tools(&now, backends));
                    listing = now.into();
                    self.instances.listed.lock().note_change(&listing);
                }
                Err(_) if listing.is_empty() && !client.session().has_tools => {}
                Err(why) => {
                    let why = self.mask.text(&why);
                    warn!("server {} keeps its earlier list: {why}", quote(&self.server.name));
                    retry = retries.next();
                }
            }
            sleep(LIST_PAUSE).await;
        }
    }

    /// Sends `offered` after the first try, whatever it brings, and then at each change.
    async fn follow_extras(
        &self,
        backends: &Arc<Backends>,
        offered: &watch::Sender<Extras>,
    ) -> Infallible {
        let (client, limit) =
            (&backends.listing.client, self.bridge.config.start_limit(self.server).time);
        let (name, mut retries) = (&self.server.name, RESTART_BACKOFF.build());
        let (mut listed, mut earlier) = (ListedExtras::default(), None);
        let mut needs = self.instances.auth.needs.subscribe();
        loop {
            let started = Instant::now();
            let wait = match listed.refresh(client, limit).await {
                Ok(()) => {
                    retries = RESTART_BACKOFF.build();
                    RELIST_INTERVAL
                }
                Err(why) => {
                    let why = self.mask.text(&why);
                    warn!("server {} keeps an earlier list: {why}", quote(name));
                    retries.next().unwrap_or_default()
                }
            };
            if earlier.as_ref() != Some(&listed) {
                offered.send_replace(self.to_extras(earlier.insert(listed.clone()), backends));
            }
            let wait = wait.max(MAX_RELIST_INTERVAL.min(started.elapsed() * IDLE_PER_LISTING));
            sleep(LIST_PAUSE).await;
            tokio::select! {
                _ = timeout(wait, client.inbox().extras_changed.notified()) => {}
                _ = needs.changed() => drop(offered.send_replace(self.to_extras(&listed, backends))),
            }
        }
    }

    fn to_extras(&self, listed: &ListedExtras, backends: &Arc<Backends>) -> Extras {
        let prefix = Some(self.server.name.as_str()).filter(|_| !self.bridge.config.no_prefix);
        extras::to_extras(listed, &self.server.name, prefix, backends)
    }

    fn to_tools(&self, listing: &Listing, backends: &Arc<Backends>) -> Arc<[Tool]> {
        offer::to_tools(listing, self.server, &self.bridge.config, backends)
    }
}
