//! Starts a shell so that it marks where each command begins and ends.
//!
//! A mark is an operating-system command, `ESC ] SECRET ; … BEL`, which shows as nothing. The secret
//! is new for each terminal, so no file or log that is printed there holds a mark.

use std::{env, ffi::OsStr, path::Path};

use tokio::process::Command;

use crate::providers::Keeper;

pub(super) const STARTED: &str = "started";
pub(super) const ENDED: &str = "ended";

pub(super) fn command(keeper: &Keeper, shell: &Path, secret: &str) -> Command {
    let mut command = keeper.command(shell.as_os_str());
    command.env("TERM", "xterm-256color").env_remove("COLUMNS").env_remove("LINES");
    // A pager would only make a model press the space bar.
    command.envs(["PAGER", "GIT_PAGER", "MANPAGER"].map(|name| (name, "cat")));
    if ["LC_ALL", "LC_CTYPE", "LANG"]
        .iter()
        .all(|it| env::var_os(it).is_none_or(|it| it.is_empty()))
    {
        command.env("LANG", "C.UTF-8");
    }
    let end_mark = |status| format!("\x1b]{secret};{ENDED};{status}\x07");
    match shell.file_name().and_then(OsStr::to_str) {
        Some("bash") => command.args(["--noprofile", "--norc", "-i"]).envs([
            ("PROMPT_COMMAND", &*bash_set_up(secret)),
            ("INPUTRC", "/dev/null"),
            ("HISTFILE", ""),
        ]),
        Some("zsh") => command
            .args(["-f", "-i", "+o", "promptsp", "+o", "banghist"])
            .env("PS1", format!("%{{{}%}}$ ", end_mark("%?"))),
        _ => command.arg("-i").env_remove("ENV").env("PS1", end_mark("$?") + "$ "),
    };
    command
}

/// Runs once, before the first prompt. Since bash 5.1 the hook is an array, and a later element
/// survives a script that assigns to it.
fn bash_set_up(secret: &str) -> String {
    format!(
        r#"unset PROMPT_COMMAND PS0 PS1 PS2 HISTFILE INPUTRC; set +H
bind 'set enable-bracketed-paste on'; bind 'set convert-meta off'; bind 'set output-meta on'
PS0='\e]{secret};{STARTED}\a' PS1='$ ' PS2='> '
PROMPT_COMMAND[BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] > 500 ? 9 : 0]='{{ printf "\e]{secret};{ENDED};%s\a" $? >/dev/tty; }} 2>/dev/null'
printf '\e]{secret};{ENDED};0\a'"#
    )
}
