//! Linux's file leases, which tell whether another program has a file open, and make one that
//! opens it wait. Unlike a lock, a lease needs nothing from that program.

#![expect(unsafe_code, reason = "rustix has no wrapper for leases")]

use std::{fs::File, io, os::fd::AsRawFd};

use libc::{EAGAIN, F_GETLEASE, F_RDLCK, F_SETLEASE, F_WRLCK, SIGURG, c_int};

const F_SETSIG: c_int = 10;
/// NFS, CIFS and SMB2, which refuse leases that nobody competes for.
const NETWORK_FILE_SYSTEMS: [u32; 3] = [0x6969, 0xff53_4d42, 0xfe53_4d42];

/// The answer to a request for a lease. One that is held ends when the file is closed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Lease {
    Held,
    Refused,
    /// The file is another user's, or its file system has no leases.
    Unavailable,
}

impl Lease {
    /// Refused if the file is open for writing.
    pub(super) fn against_writers(file: &File) -> Self {
        Self::take(file, F_RDLCK)
    }

    /// Refused if the file is open elsewhere at all.
    pub(super) fn exclusive(file: &File) -> Self {
        Self::take(file, F_WRLCK)
    }

    fn take(file: &File, kind: c_int) -> Self {
        let is_local = rustix::fs::fstatfs(file)
            .is_ok_and(|it| !NETWORK_FILE_SYSTEMS.contains(&(it.f_type as u32)));
        if !is_local {
            return Self::Unavailable;
        }
        // A waiting opener is announced by a signal. SIGIO would end us, and SIGURG is ignored.
        match fcntl(file, F_SETSIG, SIGURG).and_then(|_| fcntl(file, F_SETLEASE, kind)) {
            Ok(_) => Self::Held,
            Err(error) if error.raw_os_error() == Some(EAGAIN) => Self::Refused,
            Err(_) => Self::Unavailable,
        }
    }

    /// For a lease against writers: whether one has begun to open the file.
    pub(super) fn has_waiting_writer(self, file: &File) -> bool {
        self == Self::Held && !fcntl(file, F_GETLEASE, 0).is_ok_and(|kind| kind == F_RDLCK)
    }
}

fn fcntl(file: &File, command: c_int, argument: c_int) -> io::Result<c_int> {
    // SAFETY: the descriptor is open, and each command used here takes an integer, not a pointer.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, argument) } {
        -1 => Err(io::Error::last_os_error()),
        answer => Ok(answer),
    }
}
