//! What the rules and the tools' rates make of a call: allow, deny or hold.

use std::time::Duration;

use futures_util::future::BoxFuture;

use super::{
    Call, CallService, Refusal,
    retry::{Attempt, AttemptError},
};
use crate::gateway::{
    auth::{Decision, Match, Rules},
    catalog::{Definition, ResolvedTool},
    json::Tree,
};

/// Gets a person's approval for the calls that need one.
pub(in crate::gateway) trait ApprovalGate: Send + Sync {
    fn open(&self, call: &Call) -> Result<Box<dyn Hold>, Refusal>;
}

/// One call at that gate.
pub(in crate::gateway) trait Hold: Send {
    fn pass<'a>(
        &'a mut self,
        call: &'a Call,
        definition: &'a Definition,
        asking: &'a [Match],
    ) -> BoxFuture<'a, Result<Passage, Refusal>>;
}

pub(in crate::gateway) enum Passage {
    /// It has used up an approval, and may run once.
    Admitted,
    /// It has waited, and there is news. The tool and the rules may have changed meanwhile.
    CheckAgain,
}

/// What lasts through a call's attempts.
#[derive(Default)]
pub(super) struct Authorization {
    hold: Option<Box<dyn Hold>>,
    /// The digest of the definition that it is approved for.
    approved_for: Option<String>,
    is_counted: bool,
}

impl CallService {
    /// None if no rule or rate names its tool. A search is a way to list, and so has none.
    pub(super) fn rules_for(&self, call: &Call) -> Option<Rules> {
        self.authority
            .policy()
            .rules
            .naming(&call.tool)
            .filter(|_| call.is_of_tool() && !call.caller.sees_search_tools())
    }

    pub(super) async fn authorize(
        &self,
        call: &Call,
        found: &ResolvedTool,
        rules: &Rules,
        parsed: Option<Tree>,
        attempt: &Attempt,
        state: &mut Authorization,
    ) -> Result<(), AttemptError> {
        let (caller, text) = (&call.caller, &call.arguments);
        let decision = match self.checker.decide_inline(rules, caller, found, text, parsed) {
            Some(decision) => decision,
            None => {
                let deciding = self.checker.decide_blocking(rules, caller, found, text);
                Box::pin(self.within_time_limit(call, found, deciding)).await?
            }
        };
        match decision {
            Decision::Allow => {}
            Decision::Deny(denial) => {
                call.timer.stats().ruling().rules = vec![denial.rule.settings.name.clone()];
                return Err(Refusal::denied_by(&denial).into());
            }
            Decision::Ask(asking) => {
                call.timer.stats().ruling().rules =
                    asking.iter().map(|it| it.rule.settings.name.clone()).collect();
                Box::pin(self.get_approval(call, found, (rules, &asking), attempt, state)).await?;
            }
        }
        if !std::mem::replace(&mut state.is_counted, true) {
            // So that a call which one rate refuses takes nothing from another.
            check_rates(call, rules)?;
            for rate in &rules.rates {
                Box::pin(rate.counter.count(rate.subject(&call.caller)))
                    .await
                    .map_err(Refusal::ToolRateLimited)?;
            }
        }
        Ok(())
    }

    async fn get_approval(
        &self,
        call: &Call,
        found: &ResolvedTool,
        (rules, asking): (&Rules, &[Match]),
        attempt: &Attempt,
        state: &mut Authorization,
    ) -> Result<(), AttemptError> {
        let digest = found.definition.digest();
        match &state.approved_for {
            // One approval admits one run, even of a tool that is safe to repeat.
            _ if attempt.may_have_run.is_some() => return Err(Refusal::ToolChanged.into()),
            Some(approved) if approved == digest => return Ok(()),
            Some(_) => return Err(Refusal::ToolChanged.into()),
            None => {}
        }
        // An approval is not spent on a call that is sure to be refused.
        if found.routes().next().is_none() {
            return Err(found
                .definition
                .pinned
                .map_or(Refusal::Unserved, |it| Refusal::NoProvider(Some(it)))
                .into());
        }
        check_rates(call, rules)?;
        if let Some(route) = found.routes().next() {
            self.secrets_for(call, route, None).await?;
        }
        let mut hold = state.hold.take().map_or_else(|| self.approvals.open(call), Ok)?;
        match hold.pass(call, &found.definition, asking).await? {
            Passage::Admitted => state.approved_for = Some(digest.into()),
            Passage::CheckAgain => {
                state.hold = Some(hold);
                return Err(AttemptError::Stale);
            }
        }
        Ok(())
    }
}

fn check_rates(call: &Call, rules: &Rules) -> Result<(), Refusal> {
    let waits =
        rules.rates.iter().filter_map(|it| it.counter.check(it.subject(&call.caller)).err());
    waits.max().map_or(Ok(()), |wait: Duration| Err(Refusal::ToolRateLimited(wait)))
}
