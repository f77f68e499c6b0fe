//! Finds the tool, and checks the call against its definition.

use std::{
    collections::BTreeMap,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::future::BoxFuture;
use tokio::time::timeout_at;
use tower::{Service, ServiceExt};

use super::{
    Refusal,
    arguments::{Checker, RoutingArguments},
    at_most_once::{Attempt, Miss},
};
use crate::{
    gateway::{
        Model, Node,
        catalog::{Definition, Found},
    },
    proto::v1::ToolResult,
};

/// An attempt that may be sent to any route of `found`.
pub(super) struct Checked {
    pub attempt: Attempt,
    pub found: Found,
    pub arguments: RoutingArguments,
}

#[derive(Clone)]
pub(super) struct Check<S> {
    node: Arc<Node>,
    checker: Checker,
    inner: S,
}

impl<S> Check<S> {
    pub(super) fn new(node: Arc<Node>, inner: S) -> Self {
        Self { checker: Checker::new(&node.settings.limits), node, inner }
    }
}

impl<S> Service<Attempt> for Check<S>
where
    S: Service<Checked, Response = ToolResult, Error = Miss, Future: Send> + Clone + Send + 'static,
{
    type Response = ToolResult;
    type Error = Miss;
    type Future = BoxFuture<'static, Result<ToolResult, Miss>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Miss>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, attempt: Attempt) -> Self::Future {
        let Self { node, checker, inner } = self.clone();
        Box::pin(async move { inner.oneshot(check(&node, &checker, attempt).await?).await })
    }
}

async fn check(node: &Node, checker: &Checker, attempt: Attempt) -> Result<Checked, Refusal> {
    let (call, limits) = (&attempt.call, &node.settings.limits);
    let registry = &node.registry;
    let snapshot = if attempt.is_first { registry.snapshot() } else { registry.settled_snapshot() };
    // First, so that a hidden tool gives nothing away through the other checks.
    let found = snapshot.find(&call.caller, &call.tool).ok_or(Refusal::UnknownTool)?;
    drop(snapshot);
    call.trail.notes().tool = Some(found.definition.name.clone());

    let digest = found.definition.digest();
    if !call.expected_digest.is_empty() && call.expected_digest != digest
        || attempt.may_have_run.as_ref().is_some_and(|earlier| earlier.digest() != digest)
    {
        return Err(Refusal::ToolChanged);
    }
    check_model(&node.authority.policy().models, call.caller.model(), &found.definition)?;

    let arguments = if let Some(verdict) = checker.quickly(&found, &call.arguments) {
        verdict
    } else {
        let longest = found.routes().map(|route| route.terms.timeout).max();
        let allowed = call.allowance(longest.unwrap_or(limits.call_timeout));
        let checking = checker.at_leisure(&found, &call.arguments);
        let checked = timeout_at(call.received + allowed, checking).await;
        checked.map_err(|_| Refusal::TimedOutWaiting(allowed))?
    };
    Ok(Checked { arguments: arguments.map_err(Refusal::InvalidArguments)?, found, attempt })
}

pub(in crate::gateway) fn check_model(
    models: &BTreeMap<String, Model>,
    model: &str,
    definition: &Definition,
) -> Result<(), Refusal> {
    let declared = || models.get(model).filter(|_| !model.is_empty());
    let mut required = definition.tool.required_model_inputs.iter();
    match required.find(|&input| !declared().is_some_and(|model| model.input.contains(input))) {
        None => Ok(()),
        Some(input) => Err(Refusal::ModelLacksInput {
            model: model.into(),
            declared: declared().is_some(),
            input: input.clone(),
        }),
    }
}
