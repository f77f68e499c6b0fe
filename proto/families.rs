//! The names that each tool family reserves.

pub(crate) const TERMINAL: &[&str] = &[
    "terminal_close",
    "terminal_list",
    "terminal_open",
    "terminal_read",
    "terminal_send",
    "terminal_signal",
];
pub(crate) const TEAM: &[&str] = &[
    "team_inbox",
    "team_interrupt",
    "team_members",
    "team_send",
    "team_spawn",
    "team_task_create",
    "team_task_list",
    "team_task_update",
];
pub(crate) const CHATS: &[&str] =
    &["chat_event", "chat_list", "chat_read", "chat_search", "chat_trace"];
pub(crate) const ALL: [&[&str]; 3] = [TERMINAL, TEAM, CHATS];
