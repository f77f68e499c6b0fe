//! Has the kernel confine a script's process, so that a flaw in QuickJS gains a script nothing.
//!
//! seccomp leaves it memory, the clock and its pipes. Landlock, which denies every path and TCP
//! port, is a second barrier, and the only one where seccomp is missing.

use landlock::{
    ABI, Access, AccessFs, AccessNet, Ruleset, RulesetAttr, RulesetError, RulesetStatus, Scope,
};

/// An older kernel enforces the part of it that it knows.
const LANDLOCK_ABI: ABI = ABI::V6;

/// The C library reads its time zone file on first use, which must come before confinement.
pub(super) fn load_time_zone() {
    #[expect(unsafe_code, reason = "the libc crate lacks it")]
    // SAFETY: POSIX declares it so, and it takes and returns nothing.
    unsafe extern "C" {
        safe fn tzset();
    }
    tzset();
}

/// For this thread, and those that it starts later. The error says why nothing was denied.
pub(super) fn deny_files_and_network() -> Result<(), String> {
    let restrict = || -> Result<_, RulesetError> {
        Ruleset::default()
            .handle_access(AccessFs::from_all(LANDLOCK_ABI))?
            .handle_access(AccessNet::from_all(LANDLOCK_ABI))?
            .scope(Scope::from_all(LANDLOCK_ABI))?
            .create()?
            .restrict_self()
    };
    match restrict().map(|status| status.ruleset) {
        Ok(RulesetStatus::NotEnforced) => Err("Landlock (the kernel does not offer it)".into()),
        Ok(_) => Ok(()),
        Err(error) => Err(format!("Landlock ({error})")),
    }
}

/// For every thread. None can be started afterwards. The error says why nothing was denied.
pub(super) fn deny_system_calls() -> Result<(), String> {
    let apply = || Ok(seccompiler::apply_filter_all_threads(&filter()?)?);
    apply().map_err(|error: tower::BoxError| format!("seccomp ({error})"))
}

/// Other calls fail, and do not kill: allocators try some that they can do without.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "riscv64"))]
fn filter() -> Result<seccompiler::BpfProgram, tower::BoxError> {
    use std::collections::BTreeMap;

    use libc::*;
    use seccompiler::{
        SeccompAction, SeccompCmpArgLen::Dword, SeccompCmpOp, SeccompCondition, SeccompFilter,
        SeccompRule,
    };

    let memory = [SYS_brk, SYS_mremap, SYS_munmap];
    let time = [SYS_clock_gettime, SYS_gettimeofday, SYS_clock_nanosleep, SYS_nanosleep];
    let threads = [SYS_futex, SYS_sched_yield, SYS_restart_syscall, SYS_exit, SYS_exit_group];
    let signals = [SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sigaltstack];
    let always = [&memory[..], &time, &threads, &signals, &[SYS_getrandom, SYS_getppid]].concat();
    let mut rules = BTreeMap::from_iter(always.into_iter().map(|call| (call, Vec::new())));

    let argument = |at, test, value: c_int| SeccompCondition::new(at, Dword, test, value as u64);
    let bits = |at, mask: c_int, value| argument(at, SeccompCmpOp::MaskedEq(mask as u64), value);
    for (call, conditions) in [
        (SYS_read, vec![argument(0, SeccompCmpOp::Eq, STDIN_FILENO)?]),
        (SYS_write, vec![argument(0, SeccompCmpOp::Eq, STDOUT_FILENO)?]),
        (SYS_write, vec![argument(0, SeccompCmpOp::Eq, STDERR_FILENO)?]),
        // No new code, and no file that it may have inherited.
        (SYS_mmap, vec![bits(2, PROT_EXEC, 0)?, bits(3, MAP_ANONYMOUS, MAP_ANONYMOUS)?]),
        (SYS_mprotect, vec![bits(2, PROT_EXEC, 0)?]),
        // The advice from there on can take the machine's memory out of use.
        (SYS_madvise, vec![argument(2, SeccompCmpOp::Lt, MADV_HWPOISON)?]),
    ] {
        rules.entry(call).or_default().push(SeccompRule::new(conditions)?);
    }
    let (denied, architecture) = (SeccompAction::Errno(EPERM as u32), std::env::consts::ARCH);
    Ok(SeccompFilter::new(rules, denied, SeccompAction::Allow, architecture.try_into()?)?
        .try_into()?)
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "riscv64")))]
fn filter() -> Result<seccompiler::BpfProgram, tower::BoxError> {
    Err("there is no filter for this processor".into())
}

#[cfg(test)]
mod tests {
    use std::{
        fs,
        io::{self, Write},
        net::{TcpListener, UdpSocket},
        process::Command,
        thread,
    };

    use super::*;

    /// In a thread, since confinement lasts.
    fn in_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
        thread::scope(|scope| scope.spawn(work).join().unwrap())
    }

    fn is_denied<T>(outcome: io::Result<T>) -> bool {
        outcome.is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
    }

    #[test]
    fn the_filter_leaves_memory_and_denies_files_sockets_and_programs() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        let denied = in_thread(|| {
            seccompiler::apply_filter(&filter().unwrap()).unwrap();
            assert_eq!(vec![1_u8; 64 << 20].last(), Some(&1));
            [
                is_denied(fs::read(file.path())),
                is_denied(fs::remove_file(file.path())),
                is_denied(file.as_file_mut().write(b"x")),
                is_denied(TcpListener::bind("127.0.0.1:0")),
                is_denied(UdpSocket::bind("127.0.0.1:0")),
                is_denied(Command::new("true").spawn()),
            ]
        });
        assert_eq!(denied, [true; 6]);
    }

    #[test]
    fn landlock_denies_files_unless_it_says_that_it_cannot() {
        let file = tempfile::NamedTempFile::new().unwrap();
        in_thread(|| {
            let is_enforced = deny_files_and_network().is_ok();
            assert_eq!(is_denied(fs::read(file.path())), is_enforced);
            assert_eq!(is_denied(fs::remove_file(file.path())), is_enforced);
        });
    }
}
