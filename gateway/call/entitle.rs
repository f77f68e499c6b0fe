//! What a caller's credential means for one call: its rate, its end, and the token lent for it.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::future::BoxFuture;
use tower::Service;

use super::{Call, Refusal};
use crate::{
    gateway::{Node, access::receives_call_token},
    proto::{
        codes,
        v1::{ToolError, ToolResult},
    },
};

#[derive(Clone)]
pub(super) struct Entitle<S> {
    node: Arc<Node>,
    inner: S,
}

impl<S> Entitle<S> {
    pub(super) fn new(node: Arc<Node>, inner: S) -> Self {
        Self { node, inner }
    }
}

impl<S> Service<Call> for Entitle<S>
where
    S: Service<Call, Response = ToolResult, Future: Send + 'static>,
{
    type Response = ToolResult;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<ToolResult, S::Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut call: Call) -> Self::Future {
        let credential = call.caller.credential.clone();
        if let Err(wait) = credential.count_call() {
            return Box::pin(async move { Ok(Refusal::RateLimited(wait).into_result(&call.tool)) });
        }
        let loan = receives_call_token(&call.tool).then(|| {
            let (token, loan) =
                self.node.authority.call_tokens.lend(&self.node.id, &call.caller, &call.tool);
            call.token = token;
            loan
        });
        // A plain call was let in whole, and is not cut off halfway. A stream is.
        let ends_with_credential = call.progress.is_some() || credential.is_call_token();
        let answer = self.inner.call(call);
        Box::pin(async move {
            let _loan = loan;
            tokio::select! {
                biased;
                answer = answer => answer,
                () = credential.lapsed(), if ends_with_credential => {
                    let message = "The call's credential lapsed, so it was cancelled. It may have run.";
                    Ok(ToolError::new(codes::OUTCOME_UNKNOWN, message).into())
                }
            }
        })
    }
}
