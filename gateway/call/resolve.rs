//! Finds the tool, and checks the call against its definition.

use std::collections::BTreeMap;

use tokio::time::timeout_at;

use super::{
    Call, CallService, Refusal,
    arguments::{Check, RoutingArguments},
    retry::Attempt,
};
use crate::gateway::{
    auth::Rules,
    catalog::{Definition, ResolvedTool, Snapshot},
    config::Model,
    json::Tree,
    shutdown::Phase,
};
use crate::proto::v1::Method;

impl Call {
    pub(super) fn look_up(&self, snapshot: &Snapshot) -> Option<ResolvedTool> {
        if self.is_of_tool() {
            return snapshot.find(&self.caller, &self.tool);
        }
        let (extras, found) = snapshot.extras.find(&self.caller, self.method, &self.tool)?;
        let is_prompt = matches!(self.method, Method::GetPrompt | Method::CompletePrompt);
        // Metrics count them by server, since there can be any number of URIs.
        let label =
            format!("{:.53}__{}", extras.server, if is_prompt { "prompts" } else { "resources" });
        self.timer.stats().tool = label.parse().ok();
        *self.server.lock() = extras.server.to_string();
        Some(found)
    }
}

impl CallService {
    /// The call may be sent to any route of the tool. `known` is what the API has found already.
    pub(super) fn resolve(
        &self,
        call: &Call,
        attempt: &Attempt,
        known: Option<ResolvedTool>,
    ) -> Result<ResolvedTool, Refusal> {
        if !attempt.is_first && self.shutdown.has_begun(Phase::Closing) {
            return Err(Refusal::Stopping);
        }
        let look_up = || call.look_up(&self.registry.snapshot());
        // First, so that a hidden tool gives nothing away through the other checks.
        let found = known.or_else(look_up).ok_or_else(|| {
            match call.is_of_tool() && call.caller.is_in_search_mode() {
                true => Refusal::UnknownInSearchMode,
                false => Refusal::Unknown(call.method),
            }
        })?;
        if call.is_of_tool() {
            call.timer.stats().tool = Some(found.definition.name.clone());
        }

        let digest = found.definition.digest();
        if !call.expected_digest.is_empty() && call.expected_digest != digest
            || attempt.may_have_run.as_ref().is_some_and(|earlier| earlier.digest() != digest)
        {
            return Err(Refusal::ToolChanged);
        }
        if call.must_be_read_only && !found.definition.tool.hints.is_some_and(|it| it.read_only()) {
            return Err(Refusal::NotReadOnly);
        }
        check_model(&self.authority.policy().models, call.caller.model(), &found.definition)?;
        Ok(found)
    }

    /// Leaves the arguments' tree in `parsed` if the rules read it and it has not had to wait.
    pub(super) async fn validate(
        &self,
        call: &Call,
        found: &ResolvedTool,
        rules: Option<&Rules>,
        parsed: &mut Option<Tree>,
    ) -> Result<RoutingArguments, Refusal> {
        let check = Check::of(found, rules);
        let is_read_by_rules = rules.is_some_and(Rules::read_arguments);
        if is_read_by_rules && parsed.is_none() {
            *parsed = self.checker.parse_for_rules(&call.arguments);
        }
        let verdict = self.checker.validate_inline(check, &call.arguments, parsed.as_ref());
        // The budget does not count a tree that waits, and a dense one is sixty times its text.
        if !is_read_by_rules || verdict.is_none() {
            *parsed = None;
        }
        if let Some(verdict) = verdict {
            return verdict;
        }
        let checking = self.checker.validate_blocking(check, &call.arguments);
        Box::pin(self.within_time_limit(call, found, checking)).await
    }

    pub(super) async fn within_time_limit<T>(
        &self,
        call: &Call,
        found: &ResolvedTool,
        check: impl Future<Output = Result<T, Refusal>>,
    ) -> Result<T, Refusal> {
        let longest = found.routes().map(|route| route.terms.timeout).max();
        let allowed = call.allowance(longest.unwrap_or(self.limits.call_timeout));
        let checking = self.shutdown[Phase::Closing].run_until_cancelled(check);
        let checked = timeout_at(call.deadline(allowed), checking).await;
        checked.map_err(|_| Refusal::TimedOutWaiting(allowed))?.ok_or(Refusal::Stopping)?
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
