//! A schema's patterns, in little memory.
//!
//! An automaton holds `X{1,2048}` as 2,048 copies of X, and one Unicode class can take 40 KB. The
//! backtracking engine keeps a counter instead, but it is used only for a repetition that has a
//! lookahead in it. So a pattern whose automaton is large gets an empty lookahead in each.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{Arc, LazyLock, Weak},
};

use fancy_regex::{Regex, RegexBuilder};
use jsonschema::{ValidationError, json::Node};
use jsonschema_regex::{RepeatedClass, Search, is_valid_ecma_regex, search_form, to_rust_regex};
use parking_lot::Mutex;
use regex_automata::{Input, hybrid::dfa::DFA, nfa::thompson};
use regex_syntax::ast::{self, Ast};
use serde_json::Value;

use super::{
    keyword::{Compiled, keyword},
    meter,
    value::MeteredValue,
};

const MAX_AUTOMATON_BYTES: usize = 32 << 10;
const MAX_TEMPORARY_BYTES: usize = 10 << 20;
const MAX_CACHE_BYTES: usize = 128 << 10;
/// A match within these takes well under a millisecond, and its engine keeps little memory.
const SHORT_TEXT_BYTES: usize = 1 << 10;
const FEW_BACKTRACKS: usize = 4096;
/// An automaton with such a count can be in that many states at each byte.
const LARGE_COUNT: usize = 100;
const STEPS_PER_SHORT_MATCH: usize = 1000;

/// The `pattern` keyword.
pub(super) fn compile(value: &Value) -> Compiled {
    let invalid = || ValidationError::custom(format!("{value} is not a regular expression"));
    let pattern = value.as_str().and_then(Pattern::shared).ok_or_else(invalid)?;
    let message = format!("does not match \"{}\"", value.as_str().unwrap_or_default());
    keyword(message, move |value: MeteredValue<'_>| {
        value.as_string().is_none_or(|it| pattern.is_match(&it))
    })
}

pub(super) fn is_valid(source: &str) -> bool {
    Pattern::shared(source).is_some()
}

pub(super) fn matcher(source: &str) -> Option<impl Fn(&str) -> bool + use<>> {
    Pattern::shared(source).map(|pattern| move |text: &str| pattern.is_match(text))
}

/// An equivalent for a key of `patternProperties`, which the validator compiles, if that is large.
pub(super) fn smaller_key(source: &str) -> Option<String> {
    // A lookahead changes how a pattern that is not ECMA-262 is read.
    let is_large = is_valid_ecma_regex(source) && small(&to_rust_regex(source).ok()?).is_none();
    is_large.then(|| with_counters(source))?
}

pub(super) fn may_backtrack(pattern: &str) -> bool {
    let refers_back = |after: &str| after.starts_with(|c: char| c == 'k' || c.is_ascii_digit());
    ["(?=", "(?!", "(?<", "(?>", "(?P"].iter().any(|it| pattern.contains(it))
        || pattern.split('\\').skip(1).any(refers_back)
}

enum Pattern {
    /// `^X{m,n}$`, which needs no engine.
    Class(RepeatedClass),
    Regex {
        regex: Regex,
        /// Its time for each byte of a text has no small bound.
        is_costly: bool,
        /// As it was before it got counters.
        original: String,
    },
}

impl Pattern {
    /// Generated schemas repeat the same few patterns in every tool.
    fn shared(source: &str) -> Option<Arc<Self>> {
        static KNOWN: LazyLock<Mutex<HashMap<String, Weak<Pattern>>>> =
            LazyLock::new(Mutex::default);
        if let Some(known) = KNOWN.lock().get(source).and_then(Weak::upgrade) {
            return Some(known);
        }
        let pattern = Arc::new(Self::new(source)?);
        let mut known = KNOWN.lock();
        if known.len() == known.capacity() {
            known.retain(|_, it| it.strong_count() > 0);
            let live = known.len();
            known.reserve(live);
        }
        known.insert(source.into(), Arc::downgrade(&pattern));
        Some(pattern)
    }

    fn new(source: &str) -> Option<Self> {
        let translated = to_rust_regex(source).ok()?;
        let original = match search_form(source, &translated) {
            Some(Search::RepeatedClass(class)) => return Some(Self::Class(class)),
            Some(Search::Collapsed(shorter)) => shorter,
            None => translated.into_owned(),
        };
        let counting =
            || builder(with_counters(&original).as_ref().unwrap_or(&original)).build().ok();
        let regex = small(&original).or_else(counting)?;
        let is_costly = may_backtrack(regex.as_str()) || has_large_count(source);
        Some(Self::Regex { regex, is_costly, original })
    }

    fn is_match(&self, text: &str) -> bool {
        let (regex, is_costly, original) = match self {
            Self::Class(class) => return class.is_match(text),
            Self::Regex { regex, is_costly, original } => (regex, *is_costly, original),
        };
        if is_costly && meter::is_inline() {
            meter::charge(STEPS_PER_SHORT_MATCH);
        }
        let is_bounded = !is_costly || text.len() <= SHORT_TEXT_BYTES;
        if let Some(Ok(verdict)) = is_bounded.then(|| regex.is_match(text)) {
            return verdict;
        }
        if meter::is_inline() {
            meter::give_up();
        }
        // Each is built for this match alone. The second has a higher limit on backtracking.
        let backtracking = || Regex::new(regex.as_str()).ok()?.is_match(text).ok();
        run_automaton(original, text).or_else(backtracking).unwrap_or_else(|| meter::give_up())
    }
}

fn has_large_count(pattern: &str) -> bool {
    let counts = pattern.split('{').skip(1).filter_map(|it| it.split('}').next());
    counts
        .flat_map(|it| it.split(','))
        .any(|it| it.parse().is_ok_and(|it: usize| it >= LARGE_COUNT))
}

/// A byte at a time, so that it can stop with its call. None if the pattern has no automaton that fits.
fn run_automaton(pattern: &str, text: &str) -> Option<bool> {
    let mut builder = DFA::builder();
    builder.configure(DFA::config().skip_cache_capacity_check(true));
    builder.thompson(thompson::Config::new().nfa_size_limit(Some(MAX_TEMPORARY_BYTES)));
    let automaton = builder.build(pattern).ok()?;
    let mut cache = automaton.create_cache();
    let mut state = automaton.start_state_forward(&mut cache, &Input::new(text)).ok()?;
    for piece in text.as_bytes().chunks(SHORT_TEXT_BYTES) {
        meter::stop_if_abandoned();
        for &byte in piece {
            state = automaton.next_state(&mut cache, state, byte).ok()?;
            if state.is_match() || state.is_dead() {
                return Some(state.is_match());
            }
        }
    }
    Some(automaton.next_eoi_state(&mut cache, state).ok()?.is_match())
}

fn builder(pattern: &str) -> RegexBuilder {
    let mut builder = RegexBuilder::new(pattern);
    builder.backtrack_limit(FEW_BACKTRACKS).delegate_dfa_size_limit(MAX_CACHE_BYTES);
    builder
}

fn small(pattern: &str) -> Option<Regex> {
    builder(pattern).delegate_size_limit(MAX_AUTOMATON_BYTES).build().ok()
}

/// Makes `(?:X(?=))*` of each `X*`, and likewise for the other repetitions.
fn with_counters(pattern: &str) -> Option<String> {
    // The parser takes no lookarounds, and all that is wanted of it is where things are.
    let masks = [("(?=", "(?:"), ("(?!", "(?:"), ("(?<=", "(?:_"), ("(?<!", "(?:_")];
    let masked = masks.iter().fold(pattern.to_owned(), |text, (from, to)| text.replace(from, to));
    let Ok(mut inserts) =
        ast::visit(&ast::parse::Parser::new().parse(&masked).ok()?, Inserts::default());
    inserts.sort_by_key(|&(at, _)| at);
    let (mut rewritten, mut copied) = (String::new(), 0);
    for (at, text) in inserts {
        rewritten.extend([&pattern[copied..at], text]);
        copied = at;
    }
    Some(rewritten + &pattern[copied..])
}

#[derive(Default)]
struct Inserts(Vec<(usize, &'static str)>);

impl ast::Visitor for Inserts {
    type Output = Vec<(usize, &'static str)>;
    type Err = Infallible;

    fn visit_pre(&mut self, ast: &Ast) -> Result<(), Infallible> {
        // To the engine `X++` is one possessive repetition, and to the parser two.
        if let Ast::Repetition(repetition) = ast
            && !matches!(*repetition.ast, Ast::Repetition(_))
        {
            let repeated = repetition.ast.span();
            self.0.extend([(repeated.start.offset, "(?:"), (repeated.end.offset, "(?=))")]);
        }
        Ok(())
    }

    fn finish(self) -> Result<Self::Output, Infallible> {
        Ok(self.0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::select};

    use super::*;
    use crate::gateway::seeded;

    const TOKENS: &str =
        r"a b é . \d \p{L} [^a] [(?=] ( (?: (?= (?! ) ) | ^ $ * + ? *? {2} {0,3} {2,}";

    proptest! {
        #![proptest_config(seeded(4000))]

        #[test]
        fn counters_change_no_verdict(tokens in vec(select(Vec::from_iter(TOKENS.split(' '))), 1..8), texts in vec("[abé1 ]{0,5}", 8)) {
            let source = tokens.concat();
            if let Ok(reference) = regress::Regex::with_flags(&source, "u") {
                let translated = to_rust_regex(&source).unwrap();
                prop_assume!(Regex::new(&translated).is_ok());
                let counting = Regex::new(&with_counters(&translated).unwrap()).unwrap();
                for text in texts {
                    let by_automaton = run_automaton(&translated, &text);
                    prop_assert!(by_automaton.is_none_or(|it| it == reference.find(&text).is_some()), "{} on {}", source, text);
                    prop_assert_eq!(counting.is_match(text.as_str()).unwrap(), reference.find(&text).is_some(), "{} on {}", source, text);
                }
            }
        }
    }

    #[test]
    fn a_long_match_stops_when_its_call_is_abandoned() {
        let abandoned = tokio_util::sync::CancellationToken::new();
        abandoned.cancel();
        let unlimited = usize::MAX;
        let allowance = meter::WorkLimit {
            steps: unlimited,
            stack_bytes: unlimited,
            text_bytes: unlimited,
            abandoned: Some(abandoned),
        };
        for source in ["^[ab]*a[ab]{200}c", "^[ab]*a[ab]{2000}c"] {
            let pattern = Pattern::new(source).unwrap();
            assert!(
                allowance.spend_on(|| pattern.is_match(&"ab".repeat(5000))).is_err(),
                "{source}"
            );
        }
    }

    #[test]
    fn a_large_pattern_is_kept_with_counters_and_a_small_one_is_not() {
        for (source, expected) in [
            (r"^arn:[a-z-]+:.{1,2048}$", true),
            (r"^([\p{L}\p{Z}\p{N}_.:/=+\-@]*)$", true),
            (r"^(?=.{1,253}\.?$)[a-z]+", true),
            (r"^[0-9a-f]{8}-[0-9a-f]{4}$", false),
        ] {
            let Some(Pattern::Regex { regex, .. }) = Pattern::new(source) else {
                panic!("{source}")
            };
            assert_eq!(regex.as_str().contains("(?=))"), expected, "{source}");
            assert!(small(regex.as_str()).is_some(), "{source}");
        }
    }
}
