//! How a feature follows some calls, without this module knowing of it.

use std::pin::Pin;

use super::Call;
use crate::gateway::budget::Tab;

pub(in crate::gateway) trait Hook: Send + Sync {
    fn applies_to(&self, call: &Call) -> bool;

    /// For an admitted call that it applies to.
    fn start(&self, call: &mut Call) -> Box<dyn HookGuard>;
}

/// It is only dropped if its call fails or is cancelled.
pub(in crate::gateway) trait HookGuard: Send {
    /// The response with this tab has not been sent yet.
    fn succeed(self: Box<Self>, tab: &Tab);
}

/// Ends if the client says that it has given up on a call, and so ignores the answer.
pub(in crate::gateway) type LateCancel = Pin<Box<dyn Future<Output = ()> + Send + Sync>>;
