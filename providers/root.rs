//! The folder that a provider is confined to.

use std::{
    fs,
    path::{Component, Path, PathBuf},
};

use ignore::WalkBuilder;

use super::SetupError;

/// Where Linux, too, calls a chain of links a loop.
const MOST_LINKS: usize = 40;
const LONGEST_PATH: usize = 4096;

#[derive(Debug, thiserror::Error)]
pub(super) enum BadPath {
    #[error("lies outside the root folder. Give a path within it, relative to it")]
    Outside,
    #[error("is not a usable path: it is too long, holds a NUL, or its symbolic links loop")]
    Unusable,
}

#[derive(Debug)]
pub(super) struct Root(PathBuf);

impl Root {
    pub(super) fn open(path: &Path) -> Result<Self, SetupError> {
        let real = path.canonicalize().and_then(|real| fs::read_dir(&real).map(|_| real));
        real.map(Self).map_err(|error| {
            SetupError(format!("cannot use {} as the root folder: {error}", path.display()))
        })
    }

    /// Absolute, and free of links.
    pub(super) fn path(&self) -> &Path {
        &self.0
    }

    /// Where `asked` leads, as a link-free path relative to the root. Its end need not exist, and
    /// the answer does not depend on whether something outside does.
    pub(super) fn resolve(&self, asked: &Path) -> Result<PathBuf, BadPath> {
        let bytes = asked.as_os_str().as_encoded_bytes();
        if bytes.len() > LONGEST_PATH || bytes.contains(&0) {
            return Err(BadPath::Unusable);
        }
        let (mut real, mut ahead, mut links) = (self.0.clone(), asked.to_owned(), 0);
        loop {
            let mut parts = ahead.components();
            let Some(part) = parts.next() else { break };
            let mut rest = parts.as_path().to_owned();
            match part {
                Component::CurDir => {}
                Component::ParentDir => drop(real.pop()),
                part => real.push(part),
            }
            if let Ok(target) = fs::read_link(&real) {
                links += 1;
                if links > MOST_LINKS {
                    return Err(BadPath::Unusable);
                }
                real.pop();
                rest = target.join(rest);
            }
            ahead = rest;
        }
        real.strip_prefix(&self.0).map(Path::to_owned).map_err(|_| BadPath::Outside)
    }

    /// A walk from `start` that honours `.gitignore`, in a repository or not, and follows no link.
    pub(super) fn walk(&self, start: &Path) -> WalkBuilder {
        let in_repository = self.0.ancestors().any(|folder| folder.join(".git").exists());
        let mut walk = WalkBuilder::new(self.0.join(start));
        // In a repository, this stops the ignore files of folders above it from counting.
        walk.require_git(in_repository).git_global(false);
        walk
    }
}
