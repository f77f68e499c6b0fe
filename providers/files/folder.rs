//! All access to the disk.
//!
//! A path is resolved first, for a clear answer. It is then opened through a handle to the root,
//! so that a link swapped in meanwhile still cannot lead outside.

use std::{
    io::{self, Read, Write},
    os::unix::fs::fchown,
    path::{Path, PathBuf},
};

use cap_std::{
    ambient_authority,
    fs::{Dir, File, FileTypeExt, Metadata, MetadataExt, OpenOptions, OpenOptionsExt},
};
use cap_tempfile::TempFile;
use parking_lot::{Mutex, MutexGuard};
use rustix::fs::OFlags;
use xattr::FileExt;

use super::{error::Problem, text};
use crate::providers::{SetupError, root::Root, sdk::Context};

pub(super) const LARGEST_FILE: usize = 128 << 20;

pub(super) struct Folder {
    root: Root,
    writing: Mutex<()>,
}

impl Folder {
    pub(super) fn open(path: &Path) -> Result<Self, SetupError> {
        Ok(Self { root: Root::open(path)?, writing: Mutex::new(()) })
    }

    /// Opened anew each time: the folder may have been moved away and made again.
    fn dir(&self) -> io::Result<Dir> {
        Dir::open_ambient_dir(self.root.path(), ambient_authority())
    }

    pub(super) fn root(&self) -> &Path {
        self.root.path()
    }

    pub(super) fn resolve(&self, asked: impl AsRef<Path>) -> Result<PathBuf, Problem> {
        let path = self.root.resolve(asked.as_ref())?;
        Ok(if path.as_os_str().is_empty() { ".".into() } else { path })
    }

    pub(super) fn is_folder(&self, path: &Path) -> Result<bool, Problem> {
        Ok(self.dir()?.metadata(path)?.is_dir())
    }

    pub(super) fn open_file(&self, path: &Path) -> Result<(File, Metadata), Problem> {
        // Merely opening a device can act on it, and opening a pipe waits for a writer.
        let dir = self.dir()?;
        regular(dir.metadata(path)?)?;
        let flags = (OFlags::NONBLOCK | OFlags::NOCTTY).bits().cast_signed();
        let file = dir.open_with(path, OpenOptions::new().read(true).custom_flags(flags))?;
        let metadata = regular(file.metadata()?)?;
        Ok((file, metadata))
    }

    pub(super) fn read_text(&self, path: &Path) -> Result<(String, Metadata), Problem> {
        let (file, metadata) = self.open_file(path)?;
        let mut bytes = Vec::new();
        if metadata.len() <= LARGEST_FILE as u64 {
            file.take(LARGEST_FILE as u64 + 1).read_to_end(&mut bytes)?;
        }
        if metadata.len().max(bytes.len() as u64) > LARGEST_FILE as u64 {
            return Err(Problem::TooLarge(LARGEST_FILE >> 20));
        }
        Ok((text::decode(bytes)?, metadata))
    }

    /// Held from reading a file to replacing it, so that two edits at once both take effect.
    pub(super) fn lock_for_writing(&self) -> MutexGuard<'_, ()> {
        self.writing.lock()
    }

    /// Readers see the old file or the new one, never part of either. It keeps the `earlier`
    /// file's mode and, where we may, its owner and extended attributes.
    pub(super) fn replace(
        &self,
        path: &Path,
        content: &str,
        earlier: Option<&Metadata>,
    ) -> Result<(), Problem> {
        // Renaming over a read-only file would succeed.
        if earlier.is_some_and(|earlier| earlier.permissions().readonly()) {
            return Err(Problem::Denied("it is marked read-only"));
        }
        if content.contains('\0') {
            return Err(Problem::NulInContent);
        }
        let name = path.file_name().ok_or(Problem::NotAFile("a folder"))?;
        let parent = Path::new(".").join(path.parent().unwrap_or(Path::new("")));
        let dir = self.dir()?;
        dir.create_dir_all(&parent)?;
        let parent = dir.open_dir(parent)?;
        let mut fresh = TempFile::new(&parent)?;
        if let Some(earlier) = earlier {
            let _ = fchown(fresh.as_file(), Some(earlier.uid()), None);
            let _ = fchown(fresh.as_file(), None, Some(earlier.gid()));
            let _ = copy_attributes(self.open_file(path)?.0, fresh.as_file());
            fresh.as_file().set_permissions(earlier.permissions())?;
        }
        fresh.write_all(content.as_bytes())?;
        fresh.as_file().sync_all()?;
        Ok(fresh.replace(name)?)
    }

    /// The files below `start` that `.gitignore` leaves, in order, relative to the root. A link
    /// counts if it leads to a file within the root. Ends early if the call is cancelled.
    pub(super) fn files_below<'a>(
        &'a self,
        start: &Path,
        context: &'a Context,
    ) -> impl Iterator<Item = io::Result<PathBuf>> + use<'a> {
        let walk = self.root.walk(start, |entry| entry.file_name() == ".git");
        walk.take_while(|_| !context.is_cancelled()).filter_map(|entry| {
            let entry = match entry {
                Ok(entry) => entry,
                // The others are bad lines in ignore files, which git skips too.
                Err(error) => return error.into_io_error().map(Err),
            };
            let path = entry.path().strip_prefix(self.root()).ok()?;
            let kind = entry.file_type()?;
            let leads_to_file =
                || self.resolve(path).is_ok_and(|target| self.root().join(target).is_file());
            (kind.is_file() || kind.is_symlink() && leads_to_file()).then(|| Ok(path.to_owned()))
        })
    }
}

/// Access control lists are among them.
fn copy_attributes(from: File, to: &File) -> io::Result<()> {
    let (from, to) = (from.into_std(), to.try_clone()?.into_std());
    for name in from.list_xattr()? {
        let _ = to.set_xattr(&name, &from.get_xattr(&name)?.unwrap_or_default());
    }
    Ok(())
}

fn regular(metadata: Metadata) -> Result<Metadata, Problem> {
    let kind = metadata.file_type();
    match () {
        () if kind.is_file() => Ok(metadata),
        () if kind.is_dir() => Err(Problem::NotAFile("a folder (glob lists its files)")),
        () if kind.is_fifo() => Err(Problem::NotAFile("a pipe")),
        () if kind.is_socket() => Err(Problem::NotAFile("a socket")),
        () => Err(Problem::NotAFile("a device")),
    }
}
