//! Chooses the connection for a call: the caller's own, or the one from which the server is listed.

use std::sync::Arc;

use super::{
    call::Backend,
    instances::Instances,
    subjects::{Lease, StartError},
};
use crate::{
    proto::{
        ANONYMOUS, codes,
        v1::{Decline, ToolError},
    },
    providers::sdk::Context,
};

/// A server as its tools and prompts reach it.
pub(super) struct Backends {
    pub listing: Arc<Backend>,
    pub instances: Arc<Instances>,
}

fn unavailable(message: impl Into<String>) -> ToolError {
    ToolError::new(codes::PROVIDER_UNAVAILABLE, message).with_retryable(true)
}

impl Backends {
    pub(super) fn holds_subject_state(&self) -> bool {
        self.listing.client.may_keep_state() && !self.instances.is_shared()
    }

    /// The lease is set for a connection of the caller's own.
    pub(super) async fn for_caller(
        &self,
        context: &Context,
        is_tool: bool,
    ) -> Result<(Arc<Backend>, Option<Lease>), ToolError> {
        let (Self { listing, instances }, caller) = (self, context.caller());
        let placement = context.placement();
        let lacks_state = placement.only_if_held && !instances.has_state_of(&caller.subject);
        if lacks_state || placement.is_query {
            let error =
                unavailable("This replica was only asked whether it has the caller's state.");
            return Err(context.decline_for(Decline { lacks_state, ..Decline::default() }, error));
        }
        let (has_secrets, lacks_some) = {
            let (needs, sent) = (instances.auth.needs.borrow(), context.secrets());
            let lacks_token = needs.login.as_ref().is_some_and(|it| !it.is_optional)
                && sent.access_token.is_empty();
            (
                !needs.names.is_empty(),
                lacks_token || needs.names.iter().any(|it| !sent.values.contains_key(it)),
            )
        };
        if lacks_some {
            let message = "The gateway has not sent the caller's credential for this MCP server. The call did not run.";
            return Err(context.decline(unavailable(message)));
        }
        // Without credentials there is one subject, whose login is also the listing's.
        let uses_listing = match caller.subject == ANONYMOUS {
            true => !has_secrets,
            false => !self.holds_subject_state() && !instances.auth.is_personal(),
        };
        if uses_listing {
            return Ok((listing.clone(), None));
        }
        let chat = (is_tool && listing.client.may_keep_state()).then_some(&*caller.chat_id);
        let mut may_retry = true;
        loop {
            let lease = instances.lease(context, chat, &listing.client)?;
            let (why, refused) = match lease.0.backend.wait().await.clone() {
                Ok(backend) => {
                    chat.inspect(|it| lease.0.note_chat(it));
                    return Ok((backend, Some(lease)));
                }
                // Not declined, since the gateway would try again just while the tool is absent.
                Err(StartError::Outdated) => {
                    return Err(unavailable(
                        "This call to an MCP server did not run: its tools have changed, and are being listed again.",
                    ));
                }
                Err(StartError::Failed(why, refused)) => (why, refused),
            };
            if let Some(refused) = refused {
                // Another call had begun that start, with an earlier token.
                if refused.token != context.secrets().access_token && std::mem::take(&mut may_retry)
                {
                    continue;
                } else if let Some(error) =
                    Box::pin(instances.auth.refusal(&refused.challenge, &why, context)).await
                {
                    return Err(error);
                }
            }
            let hint = match has_secrets {
                true => "Your secret for it may be wrong",
                false => "If the server cannot run twice, an operator can mark it as shared",
            };
            let message = format!(
                "The MCP server did not start for this caller: {why}. The call did not run. {hint}."
            );
            return Err(context.decline(unavailable(message)));
        }
    }
}
