//! Reloads the settings on SIGHUP, and when one of their files changes.

use std::{
    fs,
    io::{self, IsTerminal},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    task::spawn_blocking,
    time::sleep,
};
use tokio_util::sync::CancellationToken;
use toolgate::gateway::Reloader;
use tracing::{error, info, warn};

use crate::serve::Serve;

/// Polled, because notifications miss a link that is swapped further up a path, as Kubernetes
/// does it, and never come from a network file system.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub struct Reloads {
    signal: Signal,
    had_terminal: bool,
    /// None: only SIGHUP reloads.
    files: Option<Files>,
}

impl Reloads {
    /// Call it before the settings are first read, so that no change is missed.
    pub fn install(serve: &Serve) -> io::Result<Self> {
        // A pipe can be read only once.
        let can_watch = serve.config.as_deref().is_none_or(Path::is_file);
        Ok(Self {
            signal: signal(SignalKind::hangup())?,
            had_terminal: has_terminal(),
            files: can_watch.then(|| Files::of(serve)),
        })
    }

    /// Stops watching if whoever can write in `folder` could change one of the files.
    pub fn distrust(&mut self, folder: &Path) {
        let is_inside = |path: &PathBuf| {
            let mut resolved = [path.parent(), Some(path)]
                .into_iter()
                .flatten()
                .map(|it| Path::new(".").join(it).canonicalize());
            resolved.any(|it| it.is_ok_and(|it| it.starts_with(folder)))
        };
        if self.files.take_if(|files| files.paths.iter().any(is_inside)).is_some() {
            info!("only SIGHUP reloads the settings, since the tools can write to their files");
        }
    }

    pub async fn run(mut self, serve: &Serve, gateway: Reloader, stop: &CancellationToken) {
        loop {
            tokio::select! {
                biased;
                () = stop.cancelled() => return,
                _ = self.signal.recv() => {
                    // The signal's first meaning: the window that we ran in was closed.
                    if self.had_terminal && !has_terminal() {
                        return stop.cancel();
                    }
                }
                () = changed(self.files.as_ref(), serve.config.is_some()) => {}
            }
            let (serve, gateway, watches) = (serve.clone(), gateway.clone(), self.files.is_some());
            let reloading = spawn_blocking(move || {
                let files = watches.then(|| Files::of(&serve));
                reload(&serve, &gateway);
                files
            });
            if let Some(Ok(files)) = stop.run_until_cancelled(reloading).await {
                self.files = files;
            }
        }
    }
}

fn reload(serve: &Serve, gateway: &Reloader) {
    match serve.settings().and_then(|settings| Ok(gateway.reload(settings)?)) {
        Ok(fixed) => {
            if !fixed.is_empty() {
                warn!("changes to {} take effect only at a restart", fixed.join(", "));
            }
            match gateway.admits_nobody() {
                true => warn!(
                    "reloaded the settings, which have no credentials now, so nobody is let in until a restart"
                ),
                false => info!("reloaded the settings"),
            }
        }
        Err(problem) => error!("keeping the old settings: {problem:#}"),
    }
}

/// What tells one state of a file from another. None: it is missing or empty, as it is while a slow
/// program's output is redirected to it.
type Version = Option<(u64, u64, u64, i64, i64)>;

/// The settings file first, if there is one, and then those that the settings name.
struct Files {
    paths: Vec<PathBuf>,
    versions: Vec<Version>,
}

impl Files {
    fn of(serve: &Serve) -> Self {
        let mut paths = Vec::from_iter(serve.config.clone());
        let mut versions = Vec::from_iter(paths.iter().map(|it| version(it)));
        if let Ok(settings) = serve.unchecked_settings() {
            let named =
                [settings.pins, settings.tls.cert, settings.tls.key, settings.tls.client_ca];
            for path in named.into_iter().flatten() {
                versions.push(version(&path));
                paths.push(path);
            }
        }
        Self { paths, versions }
    }
}

fn version(path: &Path) -> Version {
    let it = fs::metadata(path).ok().filter(|it| it.is_file() && it.len() > 0)?;
    Some((it.dev(), it.ino(), it.len(), it.ctime(), it.ctime_nsec()))
}

/// Ends once the files have changed and then stayed as they are for an interval: a file may be
/// half written, or a certificate renewed and its key not yet.
async fn changed(files: Option<&Files>, has_settings_file: bool) {
    let Some(files) = files.filter(|it| !it.paths.is_empty()) else {
        return std::future::pending().await;
    };
    let (mut before, mut has_warned) = (files.versions.clone(), false);
    loop {
        sleep(POLL_INTERVAL).await;
        let paths = files.paths.clone();
        let looking = spawn_blocking(move || Vec::from_iter(paths.iter().map(|it| version(it))));
        let Ok(now) = looking.await else { continue };
        let is_being_replaced = has_settings_file && now[0].is_none();
        if now == before && now != files.versions {
            if !is_being_replaced {
                return;
            }
            if !std::mem::replace(&mut has_warned, true) {
                warn!("keeping the old settings while their file is missing or empty");
            }
        }
        before = now;
    }
}

fn has_terminal() -> bool {
    io::stdin().is_terminal() || io::stderr().is_terminal()
}
