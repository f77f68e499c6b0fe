//! Finds what has changed on disk.
//!
//! The project is scanned before each question. A watcher would be cheaper, but its events arrive
//! some time after the write, and an agent asks right after it writes.

use std::{
    collections::BTreeMap,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use crate::providers::root::Root;

const MOST_FILES: usize = 200_000;
/// Skipped even where no `.gitignore` names them.
const GENERATED: [&str; 2] = ["node_modules", "__pycache__"];

/// LSP's numbers for them.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Change {
    Created = 1,
    Changed = 2,
    Deleted = 3,
}

/// The change time is in it because a program can set the modification time back.
type Stamp = (u64, u64, i64, i64);

/// The project's files at one moment, by absolute path.
#[derive(Default)]
pub(super) struct Scan(BTreeMap<PathBuf, Stamp>);

impl Scan {
    pub(super) fn of(root: &Root) -> Self {
        let mut walk = root.walk(Path::new(""));
        walk.filter_entry(|entry| !GENERATED.iter().any(|name| entry.file_name() == *name));
        let files = walk.build().flatten().filter_map(|entry| {
            let it = entry.metadata().ok().filter(|it| it.is_file())?;
            Some((entry.into_path(), (it.ino(), it.size(), it.ctime(), it.ctime_nsec())))
        });
        Self(files.take(MOST_FILES).collect())
    }

    pub(super) fn paths(&self) -> impl Iterator<Item = &Path> {
        self.0.keys().map(PathBuf::as_path)
    }

    pub(super) fn contains(&self, path: &Path) -> bool {
        self.0.contains_key(path)
    }

    pub(super) fn changes_since<'a>(&'a self, earlier: &'a Self) -> Vec<(&'a Path, Change)> {
        let present = self.0.iter().filter_map(|(path, stamp)| match earlier.0.get(path) {
            None => Some((path.as_path(), Change::Created)),
            Some(old) => (old != stamp).then_some((path.as_path(), Change::Changed)),
        });
        let gone = earlier.paths().filter(|path| !self.contains(path));
        present.chain(gone.map(|path| (path, Change::Deleted))).collect()
    }
}
