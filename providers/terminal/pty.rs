//! Our end of a pseudo-terminal.

use std::{io, os::fd::OwnedFd};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::fstat,
    io::{Errno, ioctl_fionbio, read, write},
    process::Pid,
    pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt},
    termios::{
        InputModes, LocalModes, OptionalActions, QueueSelector, Winsize, tcflush, tcgetattr,
        tcgetpgrp, tcsetattr, tcsetwinsize,
    },
};

pub(super) const ROWS: u16 = 50;
pub(super) const COLUMNS: u16 = 200;

const FLAGS: OpenptFlags = OpenptFlags::RDWR.union(OpenptFlags::NOCTTY).union(OpenptFlags::CLOEXEC);

/// Neither reading nor writing blocks.
pub(super) struct Pty {
    master: OwnedFd,
    /// The device number of the programs' end.
    pub device: u64,
}

impl Pty {
    /// Also returns the programs' end.
    pub(super) fn open() -> io::Result<(Self, OwnedFd)> {
        let master = openpt(FLAGS)?;
        unlockpt(&master)?;
        ioctl_fionbio(&master, true)?;
        tcsetwinsize(
            &master,
            Winsize { ws_row: ROWS, ws_col: COLUMNS, ws_xpixel: 0, ws_ypixel: 0 },
        )?;
        let mut modes = tcgetattr(&master)?;
        // Nobody could press Ctrl-Q after a stray Ctrl-S.
        modes.input_modes = (modes.input_modes | InputModes::IUTF8) - InputModes::IXON;
        tcsetattr(&master, OptionalActions::Now, &modes)?;
        let slave = ioctl_tiocgptpeer(&master, FLAGS)?;
        Ok((Self { master, device: fstat(&slave)?.st_rdev }, slave))
    }

    /// Blocks until there is output, or no program has the terminal any more.
    pub(super) fn wait_for_output(&self) {
        let _ = poll(&mut [PollFd::new(&self.master, PollFlags::IN)], None);
    }

    /// 0: nothing for now. None: no program has the terminal any more.
    pub(super) fn read(&self, buffer: &mut [u8]) -> Option<usize> {
        match read(&self.master, buffer) {
            Err(Errno::AGAIN | Errno::INTR) => Some(0),
            outcome => outcome.ok().filter(|&size| size > 0),
        }
    }

    /// How much of it there was room for.
    pub(super) fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        match write(&self.master, bytes) {
            Err(Errno::AGAIN | Errno::INTR) => Ok(0),
            outcome => Ok(outcome?),
        }
    }

    /// Polling makes the kernel deliver what it still holds, so this is exact.
    pub(super) fn has_unread_input(&self) -> bool {
        let slave = ioctl_tiocgptpeer(&self.master, FLAGS);
        slave.is_ok_and(|it| {
            poll(&mut [PollFd::new(&it, PollFlags::IN)], Some(&Timespec::default())) != Ok(0)
        })
    }

    pub(super) fn discard_input(&self) {
        let _ = ioctl_tiocgptpeer(&self.master, FLAGS)
            .and_then(|it| tcflush(it, QueueSelector::IFlush));
    }

    pub(super) fn foreground(&self) -> Option<Pid> {
        tcgetpgrp(&self.master).ok()
    }

    pub(super) fn modes(&self) -> LocalModes {
        tcgetattr(&self.master).map_or(LocalModes::all(), |it| it.local_modes)
    }
}
