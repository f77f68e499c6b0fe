//! Keeps a program from reading the variables and memory of the other processes of its user.
//!
//! Linux lets no process in a Landlock domain inspect one outside it, whatever else the domain allows.

use std::{
    io,
    process::{Child, Command},
    thread,
};

use landlock::{
    AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreatedAttr, Scope,
};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
use tower::BoxError;

/// From a thread of its own, so that this process stays outside.
pub(super) fn spawn(command: &mut Command) -> io::Result<Child> {
    let spawning = || {
        enter_domain().map_err(|why| {
            io::Error::other(format!(
                "it could read others' secrets, since Landlock cannot isolate it ({why}). \
                 That takes Linux 5.19 or later. To go without, give the bridge --no-isolation"
            ))
        })?;
        command.spawn()
    };
    thread::scope(|scope| scope.spawn(spawning).join())
        .map_err(|_| io::Error::other("it panicked"))?
}

fn enter_domain() -> Result<(), BoxError> {
    let strict = || Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    // A domain must deny something. Before Linux 6.12 that has to be about files, and bars mounts.
    let ruleset = match strict().scope(Scope::Signal) {
        Ok(ruleset) => ruleset.create()?,
        Err(_) => (strict().handle_access(AccessFs::MakeBlock | AccessFs::Refer)?.create()?)
            .add_rule(PathBeneath::new(PathFd::new("/")?, AccessFs::Refer))?,
    };
    ruleset.restrict_self()?;
    // With either, root reads variables in spite of Landlock. No program that it starts gets them back.
    let (mut sets, dropped) =
        (capabilities(None)?, CapabilitySet::SYS_ADMIN | CapabilitySet::PERFMON);
    for set in [&mut sets.effective, &mut sets.permitted, &mut sets.inheritable] {
        set.remove(dropped);
    }
    Ok(set_capabilities(None, sets)?)
}
