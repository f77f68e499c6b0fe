//! Checks a call's arguments against its tool's schema, and against the rules.
//!
//! Most checks are so short that moving to another thread would cost more than they do. The rest
//! must not hold up the thread that serves other calls.

use std::{
    hash::{BuildHasher, RandomState},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use bytestring::ByteString;
use jsonschema::Validator;
use tokio::{
    runtime::{Builder, Runtime},
    sync::{Semaphore, oneshot},
};
use tokio_util::sync::CancellationToken;

use super::Refusal;
use crate::gateway::{
    auth::{Caller, Decision, Rules},
    catalog::ResolvedTool,
    config::Limits,
    expression::Budget,
    json::{self, Fields, Tree},
    schema::{Metered, MeteredValue, WorkExceeded, WorkLimit, describe},
};

const QUICK_BYTES: usize = 256 << 10;
/// About a millisecond.
const QUICK: WorkLimit =
    WorkLimit { steps: 100_000, stack_bytes: 256 << 10, text_bytes: QUICK_BYTES, abandoned: None };
const SLOW_STEPS: usize = 10_000_000;
const SLOW_STEPS_PER_BYTE: usize = 64;
/// Half of it is kept for runs of subschemas that never look at the value.
const SLOW_STACK_BYTES: usize = 64 << 20;
/// Parsed JSON can be sixty times its text, so this many of the largest are parsed at once.
const MAX_AT_ONCE: usize = 4;
const MAX_FAULTS: usize = 5;
/// Rules copy what they read, so larger arguments are quick only if they are a few long strings.
const QUICK_DENSE_BYTES: usize = 8 << 10;
/// Each round of a rule's loop may read all of the arguments.
const QUICK_BYTES_IN_ROUNDS: usize = 1 << 20;
const QUICK_ROUNDS: usize = 1000;
const SLOW_ROUNDS: u64 = 1_000_000;
const SLOW_RULES_TIME: Duration = Duration::from_secs(2);

/// Used only for its pool of blocking threads, which have large stacks and end when long idle.
static THREADS: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_current_thread();
    builder.thread_name("argument-check").thread_stack_size(SLOW_STACK_BYTES);
    builder.build().expect("it has no driver that could fail")
});

/// The string arguments that a tool's offers route by. The parsed rest is not kept.
#[derive(Debug, Default)]
pub(super) struct RoutingArguments(Vec<(String, String)>);

impl RoutingArguments {
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }
}

/// A tool, and how closely its schema is applied.
#[derive(Clone, Copy)]
pub(super) struct Check<'a> {
    found: &'a ResolvedTool,
    is_lenient: bool,
}

impl<'a> Check<'a> {
    /// A provider that checks its own arguments may take `"5"` for 5, which a rule would not.
    pub(super) fn of(found: &'a ResolvedTool, rules: Option<&Rules>) -> Self {
        Self { found, is_lenient: found.is_lenient() && !rules.is_some_and(Rules::read_arguments) }
    }
}

type Validation = Result<RoutingArguments, Refusal>;

fn invalid(problem: impl Into<String>) -> Validation {
    Err(Refusal::InvalidArguments(problem.into()))
}

/// A panic in a check is a fault of ours, and says nothing about the arguments.
fn catch_panic(
    check: impl FnOnce() -> Result<Validation, WorkExceeded>,
) -> Result<Validation, WorkExceeded> {
    catch_unwind(AssertUnwindSafe(check)).unwrap_or(Ok(Err(Refusal::CheckFailed)))
}

#[derive(Clone)]
pub(in crate::gateway) struct ArgumentChecker {
    max_bytes: usize,
    max_depth: usize,
    /// In units of `QUICK_BYTES`.
    room: Arc<Semaphore>,
    /// By the hash of a subject. So another's call waits for one of its costly conditions, not for all.
    rule_turns: Arc<[Semaphore; 256]>,
    hasher: RandomState,
}

impl ArgumentChecker {
    pub(in crate::gateway) fn new(limits: &Limits) -> Self {
        let room = (limits.argument_bytes.div_ceil(QUICK_BYTES) * MAX_AT_ONCE).max(32);
        Self {
            max_bytes: limits.argument_bytes,
            max_depth: limits.argument_depth,
            room: Arc::new(Semaphore::new(room)),
            rule_turns: Arc::new([const { Semaphore::const_new(1) }; 256]),
            hasher: RandomState::new(),
        }
    }

    /// The text's tree, if it is quick to make and small enough for rules to read at once.
    pub(super) fn parse_for_rules(&self, text: &ByteString) -> Option<Tree> {
        match text.len() {
            ..=QUICK_DENSE_BYTES => json::parse(text, self.max_depth).ok(),
            bytes if bytes <= QUICK_BYTES => json::parse_whole_if_sparse(text, self.max_depth),
            _ => None,
        }
    }

    /// None if it takes more than a moment. `parsed` is the text's tree, if it has been made.
    pub(super) fn validate_inline(
        &self,
        check: Check<'_>,
        text: &ByteString,
        parsed: Option<&Tree>,
    ) -> Option<Validation> {
        if text.len() > self.max_bytes {
            return Some(invalid(format!(
                "they have {} bytes, and the limit is {}",
                text.len(),
                self.max_bytes
            )));
        }
        let compiled = check.found.definition.ready_check(check.is_lenient)?;
        match parsed {
            _ if compiled.is_hard_to_meter => None,
            Some(tree) => catch_panic(|| validate(check, tree, &QUICK)).ok(),
            None if text.len() > QUICK_BYTES => None,
            None => self.check(check, text, &QUICK).ok(),
        }
    }

    pub(super) async fn validate_blocking(
        &self,
        check: Check<'_>,
        text: &ByteString,
    ) -> Validation {
        let (checker, found, is_lenient) = (self.clone(), check.found.clone(), check.is_lenient);
        let checking = self.on_thread(check.found, text, move |text, abandoned| {
            let allowance = WorkLimit {
                steps: SLOW_STEPS + text.len() * SLOW_STEPS_PER_BYTE,
                stack_bytes: SLOW_STACK_BYTES / 2,
                text_bytes: usize::MAX,
                abandoned: Some(abandoned),
            };
            checker.check(Check { found: &found, is_lenient }, &text, &allowance)
        });
        checking.await?.unwrap_or_else(|WorkExceeded| {
            invalid("checking them against the tool's schema takes too much work; make them smaller, or nest them less")
        })
    }

    /// None if it takes more than a moment. `text` has been validated.
    pub(super) fn decide_inline(
        &self,
        rules: &Rules,
        caller: &Caller,
        found: &ResolvedTool,
        text: &ByteString,
        parsed: Option<Tree>,
    ) -> Option<Decision> {
        let tree = match parsed {
            _ if !rules.read_arguments() => Tree::Null,
            _ if text.len() > QUICK_BYTES => return None,
            Some(tree) => tree,
            None => self.parse_for_rules(text)?,
        };
        let rounds = QUICK_ROUNDS.min(QUICK_BYTES_IN_ROUNDS / text.len().max(1));
        let deciding =
            || decide(rules, caller, found, &tree, &Budget::new(rounds as u64, text.len(), None));
        let (decision, is_over_budget) = catch_unwind(AssertUnwindSafe(deciding)).ok()?;
        (!is_over_budget).then_some(decision)
    }

    pub(in crate::gateway) async fn decide_blocking(
        &self,
        rules: &Rules,
        caller: &Caller,
        found: &ResolvedTool,
        text: &ByteString,
    ) -> Result<Decision, Refusal> {
        let turn = self.hasher.hash_one(caller.subject()) as u8;
        let _turn = self.rule_turns[usize::from(turn)].acquire().await;
        let (rules, caller, tool, max_depth) =
            (rules.clone(), caller.clone(), found.clone(), self.max_depth);
        let deciding = self.on_thread(found, text, move |text, abandoned| {
            let tree = json::parse(&text, max_depth).map_err(Refusal::InvalidArguments)?;
            let budget = Budget::new(
                SLOW_ROUNDS,
                text.len(),
                Some((Instant::now() + SLOW_RULES_TIME, abandoned)),
            );
            Ok(decide(&rules, &caller, &tool, &tree, &budget).0)
        });
        deciding.await?
    }

    /// What a call with these arguments would meet, for `toolgate why`.
    pub(in crate::gateway) async fn try_out(
        &self,
        rules: &Rules,
        caller: &Caller,
        found: &ResolvedTool,
        text: &ByteString,
    ) -> Result<Decision, Refusal> {
        self.validate_blocking(Check::of(found, Some(rules)), text).await?;
        self.decide_blocking(rules, caller, found, text).await
    }

    /// On one that serves no other call meanwhile. Dropping the future cancels the job's token.
    async fn on_thread<T: Send + 'static>(
        &self,
        found: &ResolvedTool,
        text: &ByteString,
        job: impl FnOnce(ByteString, CancellationToken) -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        let turn = found.definition.slow_checks.clone().acquire_owned().await;
        let room =
            self.room.clone().acquire_many_owned(text.len().div_ceil(QUICK_BYTES) as u32).await;
        let (abandoned, text) = (CancellationToken::new(), text.clone());
        let _stop_it = abandoned.clone().drop_guard();
        let (start, permits) = oneshot::channel();
        let job = move || {
            let _held = permits.blocking_recv().ok()?;
            Some(job(text, abandoned))
        };
        // Tokio panics when it can have no thread, and keeps the job. So the permits follow it.
        let running = catch_unwind(AssertUnwindSafe(|| THREADS.spawn_blocking(job)));
        let running = running.map_err(|_| Refusal::NoThread)?;
        let _ = start.send((turn, room));
        running.await.ok().flatten().ok_or(Refusal::CheckFailed)
    }

    fn check(
        &self,
        check: Check<'_>,
        text: &ByteString,
        allowance: &WorkLimit,
    ) -> Result<Validation, WorkExceeded> {
        catch_panic(|| match json::parse(text, self.max_depth) {
            Ok(tree) => validate(check, &tree, allowance),
            Err(error) => Ok(invalid(format!("they are not acceptable JSON: {error}"))),
        })
    }
}

fn decide(
    rules: &Rules,
    caller: &Caller,
    found: &ResolvedTool,
    tree: &Tree,
    budget: &Budget,
) -> (Decision, bool) {
    let tool = &found.definition.tool;
    rules.decide(caller, (&tool.name, tool.hints.unwrap_or_default()), tree, budget)
}

fn validate(
    Check { found, is_lenient }: Check<'_>,
    tree: &Tree,
    allowance: &WorkLimit,
) -> Result<Validation, WorkExceeded> {
    let Tree::Object(fields) = tree else { return Ok(invalid("they must be a JSON object")) };
    let validator = &found.definition.argument_check(is_lenient).validator;
    let passes = match allowance.spend_on(|| validator.is_valid(MeteredValue(tree))) {
        // What is too much work for us is left to the provider.
        Err(WorkExceeded) if is_lenient && allowance.abandoned.is_some() => true,
        verdict => verdict?,
    };
    if passes {
        return Ok(Ok(routing_arguments(found, fields)));
    }
    match explain(validator, tree, allowance) {
        Err(WorkExceeded) if allowance.abandoned.is_some() => {
            Ok(invalid("they do not fit the tool's schema, in more ways than can be listed"))
        }
        faults => faults.map(invalid),
    }
}

/// Every fault if there are few, else the first.
fn explain(
    validator: &Validator<Metered>,
    value: &Tree,
    allowance: &WorkLimit,
) -> Result<String, WorkExceeded> {
    let all = || {
        let faults = validator.iter_errors(MeteredValue(value));
        faults.flat_map(|it| describe(&it, MAX_FAULTS)).take(MAX_FAULTS).collect()
    };
    let first = || {
        validator
            .validate(MeteredValue(value))
            .err()
            .iter()
            .flat_map(|it| describe(it, 1))
            .collect()
    };
    let faults: Vec<String> =
        allowance.spend_on(all).or_else(|WorkExceeded| allowance.spend_on(first))?;
    Ok(faults.join("; "))
}

fn routing_arguments(found: &ResolvedTool, fields: &Fields) -> RoutingArguments {
    let mut kept = RoutingArguments::default();
    for name in found.routing_arguments() {
        if let Some(Tree::String(text)) = fields.get(name.as_str()) {
            kept.0.push((name.clone(), text.as_str().into()));
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_in_a_check_is_not_blamed_on_the_caller() {
        let refusal = catch_panic(|| panic!("a fault of ours")).unwrap().unwrap_err();
        assert_eq!(refusal.into_result("t").code(), Some("CHECK_FAILED"));
    }
}
