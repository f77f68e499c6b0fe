//! Finds the tool, and checks the call against its definition.

use std::collections::BTreeMap;

use tokio::time::timeout_at;

use super::{Call, Calls, Refusal, arguments::RoutingArguments, at_most_once::Attempt};
use crate::gateway::{
    Model,
    catalog::{Definition, Found},
    json::Tree,
};

/// The call may be sent to any route of `found`.
pub(super) struct Checked {
    pub found: Found,
    pub arguments: RoutingArguments,
}

impl Calls {
    pub(super) async fn check(
        &self,
        call: &Call,
        attempt: &Attempt,
        parsed: Option<Box<Tree>>,
    ) -> Result<Checked, Refusal> {
        let Self { node, checker, .. } = self;
        if !attempt.is_first && node.closing.is_cancelled() {
            return Err(Refusal::Stopping);
        }
        let registry = &node.registry;
        let snapshot =
            if attempt.is_first { registry.snapshot() } else { registry.settled_snapshot() };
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

        let arguments = if let Some(verdict) = checker.quickly(&found, &call.arguments, parsed) {
            verdict
        } else {
            let longest = found.routes().map(|route| route.terms.timeout).max();
            let allowed = call.allowance(longest.unwrap_or(node.settings.limits.call_timeout));
            let checking = checker.at_leisure(&found, &call.arguments);
            let checking = node.closing.run_until_cancelled(checking);
            let checked = Box::pin(timeout_at(call.received + allowed, checking)).await;
            checked.map_err(|_| Refusal::TimedOutWaiting(allowed))?.ok_or(Refusal::Stopping)?
        };
        Ok(Checked { arguments: arguments?, found })
    }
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
