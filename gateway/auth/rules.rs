//! Which rules and rates concern a call, and what they decide. It does no I/O.

use std::sync::Arc;

use super::{Caller, rates::CallRate};
use crate::{
    gateway::{
        config::{Action, Glob, Rule, ToolRate, first_match},
        expression::{Budget, Condition, EvaluationError, Inputs},
        json::Tree,
    },
    proto::v1::Hints,
};

pub(in crate::gateway) struct CompiledRule {
    pub settings: Rule,
    condition: Option<Condition>,
}

pub(in crate::gateway) struct CountedRate {
    pub settings: ToolRate,
    pub counter: Arc<CallRate>,
}

impl CountedRate {
    /// The one whose allowance a call is taken from.
    pub fn subject<'a>(&self, caller: &'a Caller) -> &'a str {
        if self.settings.each_subject { caller.subject() } else { "" }
    }
}

/// All of a gateway's, or those that name one tool.
#[derive(Clone, Default)]
pub(in crate::gateway) struct Rules {
    pub rules: Vec<Arc<CompiledRule>>,
    pub rates: Vec<Arc<CountedRate>>,
}

/// A rule that applies to a call.
#[derive(Clone)]
pub(in crate::gateway) struct Match {
    pub rule: Arc<CompiledRule>,
    /// Set if it applies only because its condition cannot be evaluated.
    pub failure: Option<String>,
}

pub(in crate::gateway) enum Decision {
    Allow,
    Deny(Match),
    Ask(Vec<Match>),
}

impl CompiledRule {
    pub(super) fn new(settings: &Rule) -> Result<Arc<Self>, String> {
        Ok(Arc::new(Self { condition: settings.compile()?, settings: settings.clone() }))
    }

    pub fn reads_arguments(&self) -> bool {
        self.condition.as_ref().is_some_and(Condition::reads_arguments)
    }
}

impl Rules {
    /// None if no rule or rate names the tool.
    pub fn naming(&self, tool: &str) -> Option<Self> {
        let rules = self.rules.iter().filter(|it| first_match(&it.settings.tools, tool).is_some());
        let rates = self.rates.iter().filter(|it| first_match(&it.settings.tools, tool).is_some());
        let named = Self { rules: rules.cloned().collect(), rates: rates.cloned().collect() };
        (!named.rules.is_empty() || !named.rates.is_empty()).then_some(named)
    }

    /// Each with where it stands.
    pub fn globs(&self) -> impl Iterator<Item = (String, &Glob)> {
        let rules = self
            .rules
            .iter()
            .map(|it| (format!("the rule {:?}", it.settings.name), &it.settings.tools));
        let rates = self
            .rates
            .iter()
            .map(|it| (format!("the rate of {}", it.settings.rate()), &it.settings.tools));
        rules
            .chain(rates)
            .flat_map(|(place, globs)| globs.iter().map(move |it| (place.clone(), it)))
    }

    pub fn read_arguments(&self) -> bool {
        self.rules.iter().any(|it| it.reads_arguments())
    }

    /// Also returns whether the budget ran out, so that a larger one might decide otherwise.
    pub fn decide(
        &self,
        caller: &Caller,
        (tool, hints): (&str, Hints),
        arguments: &Tree,
        budget: &Budget,
    ) -> (Decision, bool) {
        let inputs = Inputs {
            arguments,
            tool,
            hints,
            subject: caller.subject(),
            workspace: caller.workspace.as_str(),
            groups: caller.credential.groups(),
            chat: &caller.chat,
            model: caller.model(),
        };
        let mut is_over_budget = false;
        let mut judge = |rule: &Arc<CompiledRule>| {
            let verdict = rule.condition.as_ref().map_or(Ok(true), |it| it.holds(&inputs, budget));
            is_over_budget |= verdict == Err(EvaluationError::OverBudget);
            let failure = verdict.as_ref().err().map(ToString::to_string);
            verdict.unwrap_or(true).then(|| Match { rule: rule.clone(), failure })
        };
        let with = |action| self.rules.iter().filter(move |it| it.settings.action == action);
        let decision = match with(Action::Deny).find_map(&mut judge) {
            Some(denial) => Decision::Deny(denial),
            None => match Vec::from_iter(with(Action::Ask).filter_map(&mut judge)) {
                asking if asking.is_empty() => Decision::Allow,
                asking => Decision::Ask(asking),
            },
        };
        (decision, is_over_budget)
    }
}

impl Match {
    /// The rule's message and any failure, as sentences to append.
    pub fn explanation(&self) -> String {
        let message = self.rule.settings.message.trim();
        let stop = if message.ends_with(char::is_alphanumeric) { "." } else { "" };
        let message = if message.is_empty() { String::new() } else { format!(" {message}{stop}") };
        match &self.failure {
            Some(why) => {
                format!("{message} The rule applies because it cannot be evaluated: {why}.")
            }
            None => message,
        }
    }
}
