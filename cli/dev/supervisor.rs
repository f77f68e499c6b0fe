//! Keeps one provider process running.

use std::{
    env,
    ffi::OsString,
    io,
    path::PathBuf,
    process::{self, ExitStatus, Stdio},
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBuilder};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::{
    io::AsyncReadExt,
    process::Command,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;
use toolgate::{process::ReloadSignal, watch::WatchedFiles};
use tracing::warn;

use crate::exit::{UsageError, WRONG_USAGE};

const RESTART_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(1))
    .with_max_delay(Duration::from_secs(30))
    .without_max_times();
/// One that ran this long did not fail for its settings.
const HEALTHY_AFTER: Duration = Duration::from_secs(2);
/// Once the gateway is gone, a provider has only its own children left to end.
const EXIT_TIMEOUT: Duration = Duration::from_millis(1200);

pub struct Supervisor {
    pub name: &'static str,
    pub program: PathBuf,
    pub arguments: Vec<OsString>,
    pub token: String,
    /// For the bridge, which is passed SIGHUP.
    pub servers: Option<ServersFile>,
}

pub struct ServersFile {
    pub path: PathBuf,
    /// The folder that the tools can write to.
    pub untrusted: PathBuf,
    /// Cancelled once each server has offered its tools, or has failed.
    pub settled: CancellationToken,
}

impl Supervisor {
    /// Restarts the process until `stop`, and returns once it is gone.
    pub async fn run(
        self,
        stop: &CancellationToken,
        gateway_gone: &CancellationToken,
    ) -> Result<(), UsageError> {
        let mut waits = RESTART_BACKOFF.build();
        while !stop.is_cancelled() {
            let started = Instant::now();
            let mut trusted = self.watch_servers_file();
            let ending = self.run_once(stop, gateway_gone, &mut trusted).await;
            if stop.is_cancelled() {
                break;
            }
            if ending.as_ref().is_ok_and(|it| it.code() == Some(WRONG_USAGE.into())) {
                stop.cancel();
                let hint = match self.servers {
                    Some(_) => "",
                    None => {
                        ". A flag that it names comes from a variable: --allow-host is TOOLGATE_ALLOW_HOST, and so on"
                    }
                };
                let name = self.name;
                return Err(UsageError(format!(
                    "the {name} provider refuses a setting, as it says above{hint}"
                )));
            }
            if started.elapsed() >= HEALTHY_AFTER {
                waits = RESTART_BACKOFF.build();
            }
            let wait = waits.next().unwrap_or_default();
            let ending = ending.map_or_else(|error| error.to_string(), |it| it.to_string());
            warn!("the {} provider ended ({ending}); starting it again in {wait:?}", self.name);
            stop.run_until_cancelled(sleep(wait)).await;
            // A new bridge would run whatever a tool has written there.
            if self.servers.as_ref().is_some_and(|it| trusted.any_inside(&it.untrusted))
                && trusted.have_changed()
            {
                let mut signal =
                    ReloadSignal::install().map_err(|it| UsageError(it.to_string()))?;
                warn!("its servers file has changed, so it waits for: kill -HUP {}", process::id());
                stop.run_until_cancelled(signal.recv(stop)).await;
            }
        }
        Ok(())
    }

    fn watch_servers_file(&self) -> WatchedFiles {
        let mut files = WatchedFiles::default();
        self.servers.iter().for_each(|it| files.add(&it.path));
        files
    }

    async fn run_once(
        &self,
        stop: &CancellationToken,
        gateway_gone: &CancellationToken,
        trusted: &mut WatchedFiles,
    ) -> io::Result<ExitStatus> {
        let mut command = Command::new(&self.program);
        // In a group of its own, so that Ctrl-C reaches it once, through us.
        command.args(&self.arguments).process_group(0).stdin(Stdio::piped());
        command.stdout(if self.servers.is_some() { Stdio::piped() } else { Stdio::null() });
        command.env("TOOLGATE_TOKEN", &self.token);
        for name in [
            "CLUSTER_SECRET",
            "SECRETS_KEY",
            "SECRETS_OTHER_KEY",
            "EMBEDDINGS_KEY",
            "DATABASE",
            "ETCD_PASSWORD",
            "CA_CERT",
            "CLIENT_CERT",
            "CLIENT_KEY",
        ] {
            command.env_remove(format!("TOOLGATE_{name}"));
        }
        if let Ok(service) = env::var("OTEL_SERVICE_NAME") {
            command.env("OTEL_SERVICE_NAME", format!("{service}-{}", self.name));
        }
        if env::var_os("TOOLGATE_LOG").is_none() {
            // The gateway already logs when they attach and detach.
            command.env("TOOLGATE_LOG", "warn");
        }
        let mut reload_triggers = ReloadSignal::install()?;
        let mut child = command.spawn()?;
        // Held open for as long as we live, however we die. `wait` would close it.
        let _stdin_guard = child.stdin.take();
        let group = child.id().and_then(|id| Pid::from_raw(id.cast_signed())).map(KillGroupOnDrop);
        let stopping = async {
            while stop.run_until_cancelled(reload_triggers.recv(stop)).await.is_some() {
                *trusted = self.watch_servers_file();
                group
                    .as_ref()
                    .filter(|_| self.servers.is_some())
                    .map(|it| kill_process(it.0, Signal::HUP));
            }
            group.as_ref().map(|group| kill_process(group.0, Signal::TERM));
            gateway_gone.cancelled().await;
            sleep(EXIT_TIMEOUT).await;
        };
        let output = child.stdout.take();
        let reading = async {
            if let Some((mut output, servers)) = output.zip(self.servers.as_ref())
                && output.read_u8().await.is_ok()
            {
                servers.settled.cancel();
            }
            std::future::pending().await
        };
        tokio::select! {
            status = child.wait() => return status,
            () = reading => {}
            () = stopping => drop(group),
        }
        child.wait().await
    }
}

/// Kills a process group when dropped.
struct KillGroupOnDrop(Pid);

impl Drop for KillGroupOnDrop {
    fn drop(&mut self) {
        let _ = kill_process_group(self.0, Signal::KILL);
    }
}
