//! What the providers of other people's servers share: names, lists of tools, and `${user:NAME}`.

pub(super) mod names;
pub(super) mod personal;
pub(super) mod tool_filter;
