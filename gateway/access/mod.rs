//! Who is asking, and what they may see. Both doors resolve their caller here.

mod caller;
mod origin;
mod restriction;

pub(super) use caller::{BadHeader, Caller};
pub(super) use origin::check_origin;
