//! `terminal_open` with a command does what `terminal_send` does, so it must be no way around that
//! tool's restrictions.

use serde::{Deserialize, de::IgnoredAny};

use super::{Call, CallService, Refusal};
use crate::proto::{codes, v1::ToolError};

const OPEN: &str = "terminal_open";
const SEND: &str = "terminal_send";

impl CallService {
    /// The arguments have been validated.
    pub(super) fn check_terminal_command(&self, call: &Call) -> Result<(), Refusal> {
        #[derive(Deserialize)]
        struct Arguments {
            command: Option<IgnoredAny>,
        }
        let has_command = || {
            serde_json::from_str(&call.arguments).is_ok_and(|it: Arguments| it.command.is_some())
        };
        if &*call.tool != OPEN || !call.is_of_tool() || !has_command() {
            return Ok(());
        }
        let for_send = self.authority.policy().rules.naming(SEND).unwrap_or_default();
        let for_both = for_send.naming(OPEN).unwrap_or_default();
        // A condition may be written for the name or the `text` of a send.
        let is_ruled_alike = for_send.rules.iter().all(|it| it.settings.when.is_none())
            && (for_send.rules.len(), for_send.rates.len())
                == (for_both.rules.len(), for_both.rates.len());
        let message = match (call.caller.may_use(SEND), is_ruled_alike) {
            (true, true) => return Ok(()),
            (true, false) => {
                "Commands have rules here, so this one did not run. Open the terminal without it, and give it to terminal_send."
            }
            (false, _) => "This caller may not run commands in a terminal. The call did not run.",
        };
        Err(Refusal::Ruled(ToolError::new(codes::POLICY_DENIED, message)))
    }
}
