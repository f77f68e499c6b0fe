//! Checks a call's arguments against its tool's schema.
//!
//! Most checks are so short that moving to another thread would cost more than they do. The rest
//! must not hold up the thread that serves other calls.

use std::{sync::Arc, thread};

use bytestring::ByteString;
use jsonschema::{ValidationError, error::ValidationErrorKind};
use tokio::sync::{Semaphore, oneshot};
use tokio_util::sync::CancellationToken;

use crate::{
    gateway::{
        Limits,
        catalog::{Allowance, Definition, Found, Seen, Spent},
        json::{self, Fields, Tree},
    },
    proto::text::{abridge, counted},
};

const QUICK_BYTES: usize = 256 << 10;
/// About a millisecond.
const QUICK: Allowance =
    Allowance { steps: 100_000, stack_bytes: 256 << 10, text_bytes: QUICK_BYTES, abandoned: None };
const SLOW_STEPS: usize = 10_000_000;
const SLOW_STEPS_PER_BYTE: usize = 64;
/// Half of it is kept for runs of subschemas that never look at the value.
const SLOW_STACK_BYTES: usize = 64 << 20;
/// Parsed JSON can be sixty times its text, so this many of the largest are parsed at once.
const LARGEST_AT_ONCE: usize = 4;
const MOST_FAULTS: usize = 5;

/// The string arguments that a tool's offers route by. The parsed rest is not kept.
#[derive(Debug, Default)]
pub(super) struct RoutingArguments(Vec<(String, String)>);

impl RoutingArguments {
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }
}

/// The error says what is wrong with the arguments.
type Verdict = Result<RoutingArguments, String>;

#[derive(Clone)]
pub(super) struct Checker {
    most_bytes: usize,
    deepest: usize,
    /// In units of `QUICK_BYTES`.
    room: Arc<Semaphore>,
}

impl Checker {
    pub(super) fn new(limits: &Limits) -> Self {
        let room = (limits.argument_bytes.div_ceil(QUICK_BYTES) * LARGEST_AT_ONCE).max(32);
        Self {
            most_bytes: limits.argument_bytes,
            deepest: limits.argument_depth,
            room: Arc::new(Semaphore::new(room)),
        }
    }

    /// None if it takes more than a moment. `parsed` is the text's tree, if a door has made it.
    pub(super) fn quickly(
        &self,
        found: &Found,
        text: &ByteString,
        parsed: Option<Box<Tree>>,
    ) -> Option<Verdict> {
        if text.len() > self.most_bytes {
            return Some(Err(format!(
                "they have {} bytes, and the limit is {}",
                text.len(),
                self.most_bytes
            )));
        }
        match parsed {
            _ if found.definition.is_hard_to_meter => None,
            Some(tree) => validate(found, &tree, &QUICK).ok(),
            None if text.len() > QUICK_BYTES => None,
            None => self.check(found, text, &QUICK).ok(),
        }
    }

    /// On a thread of its own. Dropping the future stops it.
    pub(super) async fn at_leisure(&self, found: &Found, text: &ByteString) -> Verdict {
        let turn = found.definition.slow_checks.clone().acquire_owned().await;
        let room =
            self.room.clone().acquire_many_owned(text.len().div_ceil(QUICK_BYTES) as u32).await;
        let abandoned = CancellationToken::new();
        let _stop_it = abandoned.clone().drop_guard();
        let allowance = Allowance {
            steps: SLOW_STEPS + text.len() * SLOW_STEPS_PER_BYTE,
            stack_bytes: SLOW_STACK_BYTES / 2,
            text_bytes: usize::MAX,
            abandoned: Some(abandoned),
        };
        let (checker, found, text) = (self.clone(), found.clone(), text.clone());
        let (reply, verdict) = oneshot::channel();
        // If it cannot start, `reply` is dropped.
        let _ = thread::Builder::new().stack_size(SLOW_STACK_BYTES).spawn(move || {
            let _held = (turn, room);
            let _ = reply.send(checker.check(&found, &text, &allowance));
        });
        let verdict = verdict.await.unwrap_or(Err(Spent));
        verdict.unwrap_or_else(|Spent| {
            Err("checking them against the tool's schema takes too much work; nest them less"
                .into())
        })
    }

    fn check(
        &self,
        found: &Found,
        text: &ByteString,
        allowance: &Allowance,
    ) -> Result<Verdict, Spent> {
        match json::parse(text, self.deepest) {
            Ok(tree) => validate(found, &tree, allowance),
            Err(error) => Ok(Err(format!("they are not acceptable JSON: {error}"))),
        }
    }
}

fn validate(found: &Found, tree: &Tree, allowance: &Allowance) -> Result<Verdict, Spent> {
    let Tree::Object(fields) = tree else { return Ok(Err("they must be a JSON object".into())) };
    if allowance.spend_on(|| found.definition.validator.is_valid(Seen(tree)))? {
        return Ok(Ok(routing_arguments(found, fields)));
    }
    match explain(&found.definition, tree, allowance) {
        Err(Spent) if allowance.abandoned.is_some() => {
            Ok(Err("they do not fit the tool's schema, in more ways than can be listed".into()))
        }
        faults => faults.map(Err),
    }
}

/// Every fault if there are few, else the first.
fn explain(definition: &Definition, value: &Tree, allowance: &Allowance) -> Result<String, Spent> {
    let validator = &definition.validator;
    let all =
        || validator.iter_errors(Seen(value)).take(MOST_FAULTS).map(|it| describe(&it)).collect();
    let first = || validator.validate(Seen(value)).err().iter().map(describe).collect();
    let faults: Vec<String> = allowance.spend_on(all).or_else(|Spent| allowance.spend_on(first))?;
    Ok(faults.join("; "))
}

/// Names the field, and never repeats its value, which may be huge or secret.
fn describe(fault: &ValidationError<'_>) -> String {
    let field = match fault.instance_path().as_str().strip_prefix('/') {
        Some(path) => format!("`{}`", abridge(path, 200)),
        None => "the object".into(),
    };
    let sentence = match fault.kind() {
        // The library names only the first two.
        ValidationErrorKind::Enum { options } => format!("{field} is not one of {options}"),
        // The library would look into the value for these two.
        ValidationErrorKind::AdditionalItems { limit } => {
            format!("{field} has more than {}", counted(*limit, "item"))
        }
        ValidationErrorKind::PropertyNames { error } => {
            let key = format!("the key {}", error.instance());
            let sentence = error.masked_with(key.as_str()).to_string();
            if sentence.contains(&key) { sentence } else { format!("for {key}, {sentence}") }
        }
        _ => fault.masked_with(field.as_str()).to_string(),
    };
    let sentence = abridge(&sentence, 500);
    if sentence.contains(&field) || fault.instance_path().is_empty() {
        sentence.into_owned()
    } else {
        format!("in {field}, {sentence}")
    }
}

fn routing_arguments(found: &Found, fields: &Fields) -> RoutingArguments {
    let mut kept = RoutingArguments::default();
    for terms in found.routes().map(|route| &route.terms) {
        let by_suffix = terms.only_for.as_ref().map(|only| &only.argument);
        for name in by_suffix.into_iter().chain(&terms.instance_argument) {
            if let (Some(Tree::String(text)), None) = (fields.get(name.as_str()), kept.get(name)) {
                kept.0.push((name.clone(), text.as_str().into()));
            }
        }
    }
    kept
}
