//! The audit log's file: whole lines only, disk space set aside for them, and rotation.

use std::{
    fs::{self, File, Metadata},
    io::{self, Seek, Write},
    ops::Range,
    os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use rustix::{
    fs::{FallocateFlags, fallocate},
    io::Errno,
    process::{Resource, getrlimit},
};

/// Set aside for each line. The usual one has a fifth of it.
const LINE_BYTES: u64 = 2048;
/// Setting space aside costs more than a write, so it is done for many writes at once.
const AHEAD_BYTES: u64 = 256 << 10;
/// PIPE_BUF: a pipe takes this much whole, or not at all.
const ATOMIC_BYTES: usize = 4096;

pub(super) struct AuditFile {
    path: PathBuf,
    file: File,
    /// Of the file when it was opened.
    metadata: Metadata,
    /// The space that is set aside, from where the file last ended.
    allocated: Range<u64>,
}

impl AuditFile {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let file = File::options().create(true).append(true).mode(0o600).open(path)?;
        Ok(Self { path: path.into(), metadata: file.metadata()?, file, allocated: 0..0 })
    }

    /// Whether it ends within a line, as it can after a power cut.
    pub(super) fn is_torn(&self) -> bool {
        let mut last = *b"\n";
        if let Some(at) = self.metadata.len().checked_sub(1).filter(|_| self.metadata.is_file()) {
            let _ = File::open(&self.path).and_then(|it| it.read_exact_at(&mut last, at));
        }
        last != *b"\n"
    }

    /// Moves on to a new file if ours was renamed or deleted.
    pub(super) fn follow_rotation(&mut self) -> io::Result<()> {
        let is_ours =
            |it: Metadata| (it.dev(), it.ino()) == (self.metadata.dev(), self.metadata.ino());
        if !self.metadata.is_file() || fs::metadata(&self.path).is_ok_and(is_ours) {
            return Ok(());
        }
        match Self::open(&self.path) {
            Ok(next) => *self = next,
            // A file that still has a name loses nothing.
            Err(_) if self.file.metadata()?.nlink() > 0 => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Writes from the front of `lines`, and removes what is written.
    pub(super) fn append(&mut self, lines: &mut Vec<u8>) -> io::Result<()> {
        let mut done = 0;
        let mut outcome = Ok(());
        while done < lines.len() && outcome.is_ok() {
            let chunk = first_lines(&lines[done..]);
            let mut written = 0;
            while written < chunk.len() && outcome.is_ok() {
                match self.file.write(&chunk[written..]) {
                    Ok(0) => outcome = Err(io::ErrorKind::WriteZero.into()),
                    Ok(length) => written += length,
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    Err(error) => outcome = Err(error),
                }
            }
            let torn = chunk[..written].iter().rev().take_while(|&&it| it != b'\n').count();
            // What cannot be taken back is completed by the next write.
            done += if torn > 0 && self.take_back(torn as u64) { written - torn } else { written };
        }
        lines.drain(..done);
        outcome
    }

    fn take_back(&mut self, bytes: u64) -> bool {
        let (Ok(end), Ok(now)) = (self.file.stream_position(), self.file.metadata()) else {
            return false;
        };
        self.allocated = 0..0;
        // Another node may have added to the same file since.
        now.len() == end && end >= bytes && self.file.set_len(end - bytes).is_ok()
    }

    /// Sets space aside for up to `wanted` more lines, and says for how many. Never for none.
    pub(super) fn reserve(&mut self, wanted: usize) -> io::Result<usize> {
        if !self.metadata.is_file() {
            // A device that takes nothing says so even to an empty write.
            return self.file.write(&[]).map(|_| usize::MAX);
        }
        let (end, on_disk) = self.file.metadata().map(|it| (it.len(), it.blocks() * 512))?;
        let limit = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
        let mut lines = (wanted as u64).min(limit.saturating_sub(end) / LINE_BYTES);
        let mut why_not = Errno::FBIG;
        while lines > 0 {
            let bytes = lines * LINE_BYTES;
            // Truncation frees the space, even where it leaves the length as it was.
            if self.allocated.start <= end && end + bytes <= self.allocated.end.min(on_disk) {
                self.allocated.start = end;
                return Ok(lines as usize);
            }
            let ahead = (bytes + AHEAD_BYTES).min(limit - end);
            match self.allocate(end, ahead).or_else(|_| self.allocate(end, bytes)) {
                Ok(()) => return Ok(lines as usize),
                Err(full) => why_not = full,
            }
            lines /= 2;
        }
        Err(why_not.into())
    }

    fn allocate(&mut self, end: u64, bytes: u64) -> Result<(), Errno> {
        match fallocate(&self.file, FallocateFlags::KEEP_SIZE, end, bytes) {
            Err(full @ (Errno::NOSPC | Errno::DQUOT | Errno::FBIG)) => return Err(full),
            // Where space cannot be set aside, the first write that fails stops further calls.
            _ => self.allocated = end..end + bytes,
        }
        Ok(())
    }
}

/// As many whole lines as one atomic write takes, and at least one.
fn first_lines(text: &[u8]) -> &[u8] {
    let is_end = |&byte: &u8| byte == b'\n';
    let end = text[..text.len().min(ATOMIC_BYTES)].iter().rposition(is_end);
    end.or_else(|| text.iter().position(is_end)).map_or(text, |end| &text[..=end])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn space_is_set_aside_again_after_an_empty_file_is_truncated() {
        let path = tempfile::NamedTempFile::new().unwrap();
        let mut log = AuditFile::open(path.path()).unwrap();
        let on_disk = || path.as_file().metadata().unwrap().blocks();
        log.reserve(32).unwrap();
        let before = on_disk();
        path.as_file().set_len(0).unwrap();
        assert_eq!((log.reserve(32).unwrap(), on_disk()), (32, before));
    }
}
