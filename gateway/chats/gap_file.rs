//! Keeps count, in the data folder, of the calls that a failing database lacks. If the process ends
//! before the database is back, the next one marks them as gaps.

use std::{
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::{task::spawn_blocking, time::timeout};
use tracing::warn;

use super::{Chats, backlog::Missing};
use crate::{
    gateway::store::{ChatKey, params},
    proto::text::counted,
};

const FOLDER: &str = "unrecorded";
const VERSION: u32 = 1;
const SAVE_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Serialize, Deserialize)]
struct Contents {
    version: u32,
    /// Gateways with different databases may share a data folder.
    writer_id: String,
    chats: Vec<(ChatKey, Missing)>,
}

#[derive(Clone)]
pub(super) struct GapFile {
    folder: PathBuf,
    /// Locked while it is written.
    path: Arc<Mutex<PathBuf>>,
}

impl GapFile {
    pub(super) fn new(data_folder: &Path, writer_id: &str) -> Self {
        let folder = data_folder.join(FOLDER);
        Self { path: Arc::new(folder.join(format!("{writer_id}.json")).into()), folder }
    }

    /// With nothing missing there is no file.
    fn save(&self, contents: &Contents) -> io::Result<()> {
        let path = self.path.lock();
        if contents.chats.is_empty() {
            return if path.exists() { fs::remove_file(&*path) } else { Ok(()) };
        }
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let draft = path.with_extension("draft");
        fs::write(&draft, serde_json::to_vec(contents)?)?;
        fs::rename(draft, &*path)
    }

    fn load_all(&self) -> Vec<(PathBuf, Contents)> {
        let paths = fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|it| it.path());
        let load = |path: PathBuf| {
            let loaded =
                fs::read(&path).and_then(|it| Ok(serde_json::from_slice::<Contents>(&it)?));
            let loaded =
                loaded.inspect_err(|error| warn!("cannot read {}: {error}", path.display()));
            Some((path, loaded.ok().filter(|it| it.version == VERSION)?))
        };
        paths.filter(|it| it.extension().is_some_and(|it| it == "json")).filter_map(load).collect()
    }
}

impl Chats {
    /// Never ends.
    pub(super) async fn keep_gap_file(&self) {
        loop {
            self.backlog.until_unhealthy().await;
            let mut has_warned = false;
            // Until every call that was answered without a commit has one.
            loop {
                if let Err(error) = self.save_gaps(self.backlog.unwritten()).await
                    && !std::mem::replace(&mut has_warned, true)
                {
                    warn!("cannot note the unrecorded calls in the data folder: {error}");
                }
                let is_flushed = timeout(SAVE_INTERVAL, self.backlog.flush()).await.is_ok();
                if is_flushed && self.backlog.is_healthy() {
                    break;
                }
            }
            let _ = self.save_gaps([]).await;
        }
    }

    /// Marks the gaps that earlier processes left. After an error, the next start tries again.
    pub(super) async fn mark_earlier_gaps(&self) {
        const KNOWN: &str = "SELECT count(*) FROM writers WHERE id = $1";
        for (path, Contents { writer_id, chats, .. }) in
            self.gap_file.iter().flat_map(GapFile::load_all).collect::<Vec<_>>()
        {
            let marking = async {
                if self.database.read().await?.number(KNOWN, params![&writer_id]).await? > 0 {
                    for (chat, missing) in chats {
                        self.backlog.push_gap(chat, missing);
                    }
                    self.backlog.flush().await;
                    fs::remove_file(&path)?;
                }
                Ok::<_, sqlx::Error>(())
            };
            if let Err(error) = marking.await {
                warn!("cannot mark the gaps that {} lists: {error}", path.display());
            }
        }
    }

    /// For a process that stops.
    pub(super) async fn leave_gaps(&self) {
        let unwritten = self.backlog.unwritten();
        let count: u64 = unwritten.values().map(|it| it.calls).sum();
        let calls = counted(count, "call");
        match self.save_gaps(unwritten).await {
            _ if count == 0 => {}
            Ok(()) => warn!("{calls} went unrecorded; the next start marks the gaps"),
            Err(error) => warn!("{calls} went unrecorded, and the gaps cannot be noted: {error}"),
        }
    }

    async fn save_gaps(
        &self,
        chats: impl IntoIterator<Item = (ChatKey, Missing)>,
    ) -> io::Result<()> {
        let file = self.gap_file.clone().ok_or_else(|| io::Error::other("there is none"))?;
        let (writer_id, chats) = (self.database.writer_id.clone(), Vec::from_iter(chats));
        spawn_blocking(move || file.save(&Contents { version: VERSION, writer_id, chats })).await?
    }
}
