//! Keeps one server running, and its tools offered while it answers.

use std::{convert::Infallible, future::pending, pin::pin, sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::FutureExt;
use rmcp::model::SubscriptionFilter;
use serde_json::Value;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::{
    Bridge, list, names,
    server::Server,
    upstream::{Session, Upstream, connect},
};
use crate::{
    proto::text::{abridge, counted, quote},
    providers::{
        child::server::Process,
        sdk::{self, Options, Provider, Tool},
    },
};

const RESTART: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(500))
    .with_max_delay(Duration::from_secs(30))
    .without_max_times();
/// After this long, a failure is a new one, and the waits start over.
const HEALTHY_AFTER: Duration = Duration::from_secs(10);
/// For servers that announce no changes, and for announcements that were lost.
const RELIST: Duration = Duration::from_secs(60);
/// Bounds what a server that announces without end can cost.
const LIST_PAUSE: Duration = Duration::from_millis(100);
const LISTEN_PAUSE: Duration = Duration::from_secs(1);
/// For the results that a server gave just before it went.
const LAST_RESULTS: Duration = Duration::from_millis(25);
/// A server gets this long to exit once its input is closed.
const EXIT_WAIT: Duration = Duration::from_millis(500);
const KEEPER_WAIT: Duration = Duration::from_secs(3);

enum End {
    Stopped(Result<(), sdk::Error>),
    NoHandshake(String),
    Lost(String),
}

pub(super) async fn run(
    bridge: &Bridge,
    server: &Server,
    options: &Options,
    stop: &CancellationToken,
) -> Result<(), sdk::Error> {
    let (mut waits, mut tries_modern) = (RESTART.build(), true);
    while !stop.is_cancelled() {
        let started = Instant::now();
        let mut life = Life { bridge, server, session: None, process: None };
        let end = life.serve(tries_modern, options, stop).await;
        let last_words = life.end().await;
        let why = match end {
            End::Stopped(outcome) => return outcome,
            End::Lost(why) => why,
            // Some older servers die of being asked for the newer protocol.
            End::NoHandshake(why) => {
                tries_modern = !tries_modern;
                why
            }
        };
        if started.elapsed() > HEALTHY_AFTER + bridge.config.silence_limit {
            waits = RESTART.build();
        }
        let (wait, why) = (waits.next().unwrap_or_default(), abridge(&why, 1000));
        warn!(
            "server {} failed: {why}. Trying again in {wait:?}.{last_words}",
            quote(&server.name)
        );
        stop.run_until_cancelled(sleep(wait)).await;
    }
    Ok(())
}

/// One start of a server.
struct Life<'a> {
    bridge: &'a Bridge,
    server: &'a Server,
    session: Option<Session>,
    process: Option<Process>,
}

impl Life<'_> {
    async fn serve(
        &mut self,
        tries_modern: bool,
        options: &Options,
        stop: &CancellationToken,
    ) -> End {
        let config = &self.bridge.config;
        let starting = timeout(config.start_timeout, self.start(tries_modern));
        let (upstream, listed) = match stop.run_until_cancelled(starting).await {
            Some(Ok(Ok(started))) => started,
            Some(Ok(Err(end))) => return end,
            Some(Err(_)) => {
                let limit = config.start_timeout;
                return End::NoHandshake(format!(
                    "it did not start within {limit:?} (--start-timeout)"
                ));
            }
            None => return End::Stopped(Ok(())),
        };
        let (name, info) = (names::legal(&self.server.name), upstream.peer.peer_info());
        let protocol = info.as_ref().map(|it| it.protocol_version.to_string()).unwrap_or_default();
        info!(
            "server {} speaks MCP {protocol}, and has {}",
            quote(&self.server.name),
            counted(listed.len(), "tool")
        );
        let version =
            info.as_ref().and_then(|it| it.server_info.as_ref()).map_or("", |it| &it.version);

        let (tools, offered) = watch::channel(self.to_tools(&listed, &upstream));
        let version = abridge(version, 64).replace(char::is_control, "");
        let provider = Provider::new(&name).version(&version).changing_bundle(&name, offered);
        let mut providing = pin!(provider.run_until(options.clone(), stop.cancelled()));
        let why = tokio::select! {
            outcome = &mut providing => return End::Stopped(outcome),
            why = upstream.until_lost(config.silence_limit) => why,
            why = self.follow_list(&upstream, listed, tools) => why,
            never = listen(&upstream) => match never {},
        };
        upstream.signs.closed.cancel();
        timeout(LAST_RESULTS, providing).await.map_or(End::Lost(why), End::Stopped)
    }

    async fn start(&mut self, tries_modern: bool) -> Result<(Upstream, Vec<Value>), End> {
        let connecting =
            connect(&self.server.target, &self.bridge.keeper, tries_modern, &mut self.process);
        let (session, upstream) = connecting.await.map_err(End::NoHandshake)?;
        self.session = Some(session);
        let listed = list::read(&upstream).await.map_err(End::Lost)?;
        Ok((upstream, listed))
    }

    /// Ends if the server is gone. One that merely refuses to list keeps its tools, and its state.
    async fn follow_list(
        &self,
        upstream: &Upstream,
        mut listed: Vec<Value>,
        tools: watch::Sender<Arc<[Tool]>>,
    ) -> String {
        let (limit, mut retries, mut retry) =
            (self.bridge.config.start_timeout, RESTART.build(), None);
        loop {
            let _ = timeout(retry.unwrap_or(RELIST), upstream.signs.list_changed.notified()).await;
            if retry.take().is_none() {
                retries = RESTART.build();
            }
            match timeout(limit, list::read(upstream)).await {
                Ok(Ok(now)) if now == listed => {}
                Ok(Ok(now)) => {
                    tools.send_replace(self.to_tools(&now, upstream));
                    listed = now;
                }
                Ok(Err(why)) if upstream.probe().await.is_err() => return why,
                Ok(Err(why)) => {
                    warn!("server {} keeps its earlier list: {why}", quote(&self.server.name));
                    retry = retries.next();
                }
                Err(_) => return format!("it did not list its tools within {limit:?}"),
            }
            sleep(LIST_PAUSE).await;
        }
    }

    fn to_tools(&self, listed: &[Value], upstream: &Upstream) -> Arc<[Tool]> {
        list::to_tools(listed, self.server, &self.bridge.config, upstream)
    }

    /// Returns what there is to say of its process, as sentences to append.
    async fn end(self) -> String {
        if let Some(session) = self.session {
            let _ = timeout(EXIT_WAIT, session.cancel()).await;
        }
        let Some(mut process) = self.process else { return String::new() };
        let own_end = timeout(EXIT_WAIT, process.child.wait()).await.ok().and_then(Result::ok);
        process.dismiss();
        let _ = timeout(KEEPER_WAIT, process.child.wait()).await;
        let status = own_end.map(|status| format!(" It ended with {status}.")).unwrap_or_default();
        status + &process.last_words().await
    }
}

/// Since 2026, a server announces changes only to those who ask.
async fn listen(upstream: &Upstream) -> Infallible {
    let tools = upstream.peer.peer_info().and_then(|it| it.capabilities.tools.clone());
    if !upstream.is_modern() || tools.is_none_or(|it| it.list_changed != Some(true)) {
        return pending().await;
    }
    loop {
        let wanted = SubscriptionFilter::builder().tools_list_changed().build();
        let Ok(mut subscription) = upstream.peer.listen(wanted).await else {
            sleep(RELIST).await;
            continue;
        };
        // Something may have changed before we listened, or since the stream has ended.
        upstream.signs.list_changed.notify_one();
        while subscription.next().map(|it| matches!(it, Ok(Some(_)))).await {}
        upstream.signs.list_changed.notify_one();
        sleep(LISTEN_PAUSE).await;
    }
}
