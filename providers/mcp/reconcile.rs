//! Starts, replaces and stops servers until those that run are the desired ones.

use std::{collections::BTreeMap, pin::pin, time::Duration};

use futures_util::{Stream, StreamExt, stream::FuturesUnordered};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::info;

use super::{
    Bridge, openapi_entry,
    problem_report::ProblemReport,
    server::{Desired, Target},
    supervise,
};
use crate::{
    common::text::quote,
    providers::sdk::{self, Options},
};

/// How long a changed server goes on serving while its successor starts.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(10);

/// Each server by its name, or why it is left out.
pub(super) type DesiredServers = BTreeMap<String, Result<Desired, String>>;

/// Ends once `stop` has come and every server has drained.
pub(super) async fn follow(
    bridge: &Bridge,
    changes: impl Stream<Item = DesiredServers>,
    options: &Options,
    stop: &CancellationToken,
) -> Result<(), sdk::Error> {
    let mut changes = pin!(changes.fuse());
    let mut running = BTreeMap::<String, (Result<Desired, String>, CancellationToken)>::new();
    let mut tasks = FuturesUnordered::new();
    let (mut starting, mut has_had_secrets) = (FuturesUnordered::new(), false);
    loop {
        let mut wanted = tokio::select! {
            () = stop.cancelled() => break,
            Some(wanted) = changes.next() => wanted,
            Some(()) = starting.next() => {
                starting.is_empty().then(|| bridge.settled.cancel());
                continue;
            }
            Some(outcome) = tasks.next() => {
                outcome?;
                continue;
            }
        };
        if !bridge.config.no_isolation {
            isolate_once_any_has_secrets(&mut wanted, &mut has_had_secrets);
        }
        for (name, (_, retire)) in running.extract_if(.., |name, _| !wanted.contains_key(name)) {
            info!("server {} has been removed", quote(&name));
            retire.cancel();
        }
        for (name, entry) in wanted {
            if running.get(&name).is_some_and(|it| it.0 == entry) {
                continue;
            }
            let (retire, mut predecessor) = (stop.child_token(), CancellationToken::new());
            if let Some((old, token)) =
                running.insert(name.clone(), (entry.clone(), retire.clone()))
            {
                info!("server {} has been changed", quote(&name));
                // A new restriction applies at once.
                match (old, &entry) {
                    (Ok(old), Ok(new)) if old.tool_filter() == new.tool_filter() => {
                        predecessor = token
                    }
                    _ => token.cancel(),
                }
            }
            starting.extend(entry.is_ok().then(|| predecessor.clone().cancelled_owned()));
            tasks.push(run(bridge, name, entry, options, retire, predecessor));
        }
    }
    while let Some(outcome) = tasks.next().await {
        outcome?;
    }
    Ok(())
}

/// All of them, since any may have a tool that reads files. It lasts, since processes that have
/// secrets outlive their entry.
fn isolate_once_any_has_secrets(wanted: &mut DesiredServers, has_had_secrets: &mut bool) {
    let with_process = wanted.values_mut().filter_map(|it| match it {
        Ok(Desired::Server(server)) if matches!(server.target, Target::Stdio { .. }) => {
            Some(server)
        }
        _ => None,
    });
    let servers = Vec::from_iter(with_process);
    *has_had_secrets |= servers.iter().any(|it| !it.personal.0.is_empty());
    servers.into_iter().for_each(|it| it.is_isolated = *has_had_secrets);
}

async fn run(
    bridge: &Bridge,
    name: String,
    entry: Result<Desired, String>,
    options: &Options,
    retire: CancellationToken,
    predecessor: CancellationToken,
) -> Result<(), sdk::Error> {
    let _at_the_latest = predecessor.clone().drop_guard();
    match entry {
        // A client's file often names Toolgate too.
        Ok(Desired::Server(server))
            if bridge.config.servers.is_some() && server.is_one_of(&options.gateway) =>
        {
            info!("server {} is left out: it is this gateway", quote(&name));
        }
        Ok(desired) => {
            let handover = async {
                let _ = timeout(HANDOVER_TIMEOUT, predecessor.cancelled()).await;
                predecessor.cancel();
            };
            let serving = async {
                match desired {
                    Desired::Server(it) => {
                        supervise::run(bridge, &it, options, &retire, &predecessor).await
                    }
                    Desired::Api(it) => {
                        openapi_entry::run(bridge, *it, options, &retire, &predecessor).await
                    }
                }
            };
            tokio::join!(serving, handover).0?;
        }
        Err(why) => {
            let report = ProblemReport::new(bridge, &name, options);
            report.set(format!("The server is left out of its servers file: {why}."));
            retire.cancelled().await;
        }
    }
    Ok(())
}
