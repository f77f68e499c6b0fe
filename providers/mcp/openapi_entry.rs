//! Serves an OpenAPI entry of a servers file, once its document can be read.

use backon::BackoffBuilder;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::{Bridge, problem_report::ProblemReport, supervise::RESTART_BACKOFF};
use crate::{
    common::text::quote,
    providers::{
        openapi::Api,
        sdk::{self, Options},
    },
};

/// Cancels `settled` once its tools are registered, or it has failed.
pub(super) async fn run(
    bridge: &Bridge,
    mut api: Api,
    options: &Options,
    stop: &CancellationToken,
    settled: &CancellationToken,
) -> Result<(), sdk::Error> {
    api.has_prefix = !bridge.config.no_prefix;
    let of_flag = bridge.config.call_timeout.map(|it| (it, super::CALL_TIMEOUT_FLAG.into()));
    api.call_timeout = api.call_timeout.or(of_flag);
    let (mut waits, mut report) = (RESTART_BACKOFF.build(), None);
    while let Some(loaded) = stop.run_until_cancelled(api.provider()).await {
        let why = match loaded {
            Ok(provider) => {
                drop(report);
                return provider
                    .run_noting_registration(options.clone(), stop.cancelled(), settled)
                    .await;
            }
            Err(why) => why,
        };
        settled.cancel();
        let wait = waits.next().unwrap_or_default();
        warn!("API {} failed: {why}. Trying again in {wait:?}.", quote(&api.name));
        let report = report.get_or_insert_with(|| ProblemReport::new(bridge, &api.name, options));
        report.set(format!("The API failed: {why}. It is being tried again."));
        stop.run_until_cancelled(sleep(wait)).await;
    }
    Ok(())
}
