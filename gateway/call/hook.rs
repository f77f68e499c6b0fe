//! How a feature follows some calls of tools, without this module knowing of it.

use std::pin::Pin;

use futures_util::future::BoxFuture;

use super::{Call, Refusal};
use crate::{gateway::budget::RequestBudget, proto::v1::ToolResult};

pub(in crate::gateway) trait Hook: Send + Sync {
    /// None if it has no interest in the call. `refusal` is why the call was not admitted.
    fn start(&self, call: &mut Call, refusal: Option<&Refusal>) -> Option<Box<dyn HookGuard>>;

    /// Whether `start` would use the call's `late_cancel`.
    fn wants_late_cancel(&self, _: &Call) -> bool {
        false
    }
}

/// Its methods are called in this order. If the call is cancelled, it is dropped before the rest.
pub(in crate::gateway) trait HookGuard: Send {
    fn note_result(&mut self, _: &ToolResult) {}

    /// What the answer must wait for.
    fn commit(&mut self) -> Option<BoxFuture<'_, ()>> {
        None
    }

    /// For a call with no error. Its response has not been sent yet.
    fn succeed(&mut self, _: &RequestBudget) {}
}

/// Ends if the client says that it has given up on a call, and so ignores the answer.
pub(in crate::gateway) type LateCancel = Pin<Box<dyn Future<Output = ()> + Send + Sync>>;

/// The hooks that follow one call.
pub(super) struct ActiveHooks(Vec<Box<dyn HookGuard>>);

impl ActiveHooks {
    pub(super) fn start(
        hooks: &[Box<dyn Hook>],
        call: &mut Call,
        refusal: Option<&Refusal>,
    ) -> Self {
        let hooks = if call.is_of_tool() { hooks } else { &[] };
        Self(hooks.iter().filter_map(|hook| hook.start(call, refusal)).collect())
    }

    pub(super) fn note_result(&mut self, result: &ToolResult) {
        self.0.iter_mut().for_each(|guard| guard.note_result(result));
    }

    pub(super) async fn finish(mut self, result: &ToolResult, request_budget: &RequestBudget) {
        for commit in self.0.iter_mut().filter_map(|guard| guard.commit()) {
            commit.await;
        }
        if result.error.is_none() {
            self.0.iter_mut().for_each(|guard| guard.succeed(request_budget));
        }
    }
}
