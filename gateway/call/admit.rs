//! Counts running calls, and takes no new ones once the node is stopping.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::future::BoxFuture;
use tower::Service;

use super::{Call, Refusal};
use crate::{gateway::Node, proto::v1::ToolResult};

#[derive(Clone)]
pub(super) struct Admit<S> {
    node: Arc<Node>,
    inner: S,
}

impl<S> Admit<S> {
    pub(super) fn new(node: Arc<Node>, inner: S) -> Self {
        Self { node, inner }
    }
}

impl<S> Service<Call> for Admit<S>
where
    S: Service<Call, Response = ToolResult, Future: Send + 'static>,
{
    type Response = ToolResult;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<ToolResult, S::Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, call: Call) -> Self::Future {
        // Counted before the check, or the node could see no calls and stop between the two.
        let counted = self.node.running_calls.token();
        // A running call cannot finish without the calls that it makes.
        if self.node.refusing.is_cancelled() && !call.caller.credential.is_call_token() {
            return Box::pin(async move { Ok(Refusal::Stopping.into_result(&call.tool)) });
        }
        let answer = self.inner.call(call);
        Box::pin(async move {
            let _counted = counted;
            answer.await
        })
    }
}
