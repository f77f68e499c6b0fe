//! What a server has told us of its own accord: whether it is at work, and its diagnostics.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
    time::Duration,
};

use serde_json::{Value, json};
use tokio::{sync::watch, time::Instant};
use url::Url;

use super::wire::Listener;

const MOST_JOBS: usize = 1024;
const MOST_DIAGNOSED_FILES: usize = 10_000;

pub(super) struct Status {
    jobs: HashSet<String>,
    /// rust-analyzer says outright whether it is done.
    loading: bool,
    /// When it last began or ended a job, or published diagnostics.
    pub last_news: Instant,
    pub diagnostics: HashMap<PathBuf, Published>,
}

pub(super) struct Published {
    /// The version of the document that they are for, if the server says.
    pub version: Option<u64>,
    pub list: Value,
}

impl Status {
    pub(super) fn new() -> Self {
        Self {
            jobs: HashSet::new(),
            loading: false,
            last_news: Instant::now(),
            diagnostics: HashMap::new(),
        }
    }

    pub(super) fn is_busy(&self) -> bool {
        self.loading || !self.jobs.is_empty()
    }

    pub(super) fn has_diagnosed(&self, path: &Path, version: u64) -> bool {
        self.diagnostics.get(path).is_some_and(|it| it.version.is_none_or(|its| its == version))
    }

    /// Returns whether it was news.
    fn hear(&mut self, method: &str, mut params: Value) -> bool {
        match (method, params["value"]["kind"].as_str()) {
            ("$/progress", Some("begin")) if self.jobs.len() < MOST_JOBS => {
                self.jobs.insert(params["token"].to_string());
            }
            ("$/progress", Some("end")) => drop(self.jobs.remove(&params["token"].to_string())),
            ("experimental/serverStatus", _) => self.loading = params["quiescent"] == false,
            ("textDocument/publishDiagnostics", _) => {
                let Some(path) = path_of(&params["uri"]) else { return false };
                if self.diagnostics.len() >= MOST_DIAGNOSED_FILES {
                    self.diagnostics.clear();
                }
                let version = params["version"].as_u64();
                self.diagnostics
                    .insert(path, Published { version, list: params["diagnostics"].take() });
            }
            _ => return false,
        }
        self.last_news = Instant::now();
        true
    }
}

/// Keeps `status` current, and gives the server's requests the plainest answer that LSP allows.
pub(super) fn listener(status: watch::Sender<Status>, folders: Value) -> Listener {
    Box::new(move |method, params| match method {
        "workspace/configuration" => {
            Some(json!(vec![Value::Null; params["items"].as_array().map_or(0, Vec::len)]))
        }
        "workspace/workspaceFolders" => Some(folders.clone()),
        "workspace/applyEdit" => Some(json!({"applied": false})),
        "window/workDoneProgress/create"
        | "window/showMessageRequest"
        | "workspace/diagnostic/refresh"
        | "client/registerCapability"
        | "client/unregisterCapability" => Some(Value::Null),
        _ => {
            status.send_if_modified(|status| status.hear(method, params));
            None
        }
    })
}

/// Ends once the server has no job and has had no news for `pause`, counted from now at the
/// earliest. Servers begin their work a moment after the change that causes it.
pub(super) async fn at_rest(status: &mut watch::Receiver<Status>, pause: Duration) {
    let began = Instant::now();
    while let Ok(last_news) = status.wait_for(|it| !it.is_busy()).await.map(|it| it.last_news) {
        let rested = last_news.max(began) + pause;
        if rested <= Instant::now() {
            return;
        }
        tokio::time::sleep_until(rested).await;
    }
}

pub(super) fn uri_of(path: &Path) -> String {
    Url::from_file_path(path).map(String::from).unwrap_or_default()
}

pub(super) fn path_of(uri: &Value) -> Option<PathBuf> {
    Url::parse(uri.as_str()?).ok().filter(|url| url.scheme() == "file")?.to_file_path().ok()
}
