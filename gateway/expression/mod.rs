//! A rule's condition, in CEL. It knows a call only as the plain [`Inputs`].

mod check;
mod functions;
mod strict;
mod values;

use std::{
    fmt,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Instant,
};

use cel::{Context, Env, ExecutionError, IdedExpr, Value};
use tokio_util::sync::CancellationToken;

pub(super) use self::values::Inputs;
use self::{check::Uses, values::Variables};
use crate::common::text::abridge;

const MAX_BYTES: usize = 8 << 10;
const MAX_COPIED_BYTES: usize = 32 << 20;

static ENVIRONMENT: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let env = functions::environment().and_then(|mut it| strict::declare(&mut it).map(|()| it));
    env.expect("no two of its functions are alike").into()
});

pub(super) struct Condition {
    expression: IdedExpr,
    uses: Uses,
}

/// What one call may spend on all of its conditions.
pub(super) struct Budget {
    /// Of `all`, `exists`, `map` and their like.
    rounds_left: AtomicU64,
    /// Of those that may copy all of the arguments.
    copies_left: AtomicU64,
    /// A round can read a long text, so counting them is not enough.
    until: Option<(Instant, CancellationToken)>,
}

impl Budget {
    pub(super) fn new(
        rounds: u64,
        argument_bytes: usize,
        until: Option<(Instant, CancellationToken)>,
    ) -> Self {
        let copies = (MAX_COPIED_BYTES / argument_bytes.max(1)) as u64;
        Self { rounds_left: rounds.into(), copies_left: copies.into(), until }
    }

    fn spend_round(&self, may_copy: bool) -> bool {
        let is_over = |(end, abandoned): &(Instant, CancellationToken)| {
            abandoned.is_cancelled() || Instant::now() > *end
        };
        let spend =
            |left: &AtomicU64| left.fetch_update(Relaxed, Relaxed, |it| it.checked_sub(1)).is_ok();
        spend(&self.rounds_left)
            && (!may_copy || spend(&self.copies_left))
            && !self.until.as_ref().is_some_and(is_over)
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum EvaluationError {
    OverBudget,
    /// It may repeat a part of the arguments.
    Failed(String),
}

impl fmt::Display for EvaluationError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OverBudget => "it takes too much work",
            Self::Failed(why) => why,
        })
    }
}

impl Condition {
    /// The error gives the line and column.
    pub(super) fn compile(source: &str) -> Result<Self, String> {
        if source.len() > MAX_BYTES {
            return Err(format!("it is longer than {MAX_BYTES} bytes"));
        }
        let program = ENVIRONMENT.compile(source).map_err(|all| {
            let first = all.errors.first();
            let ((line, column), problem) = first.map(|it| (it.pos, &*it.msg)).unwrap_or_default();
            // The rest lists every token that the grammar has.
            let problem = problem.split(" expecting {").next().unwrap_or_default();
            let hint = match problem {
                _ if ["'and'", "'or'"].iter().any(|it| problem.contains(it)) => "; write && and ||",
                _ if problem.contains('\\') => "; double each backslash in a text",
                _ => "",
            };
            let problem = problem.replace("'<EOF>'", "at the end");
            format!("line {line}, column {column}: {problem}{hint}")
        })?;
        let uses = Uses::of(program.expression(), &ENVIRONMENT).map_err(|(id, problem)| {
            let (start, _) = program.source_info().offset_for(id).unwrap_or_default();
            let before = &source[..source.floor_char_boundary(start as usize)];
            let (line, text) = before.split('\n').enumerate().last().unwrap_or_default();
            format!("line {}, column {}: {problem}", line + 1, text.chars().count() + 1)
        })?;
        let mut expression = program.expression().clone();
        strict::rewrite(&mut expression);
        Ok(Self { expression, uses })
    }

    pub(super) fn reads_arguments(&self) -> bool {
        self.uses.arguments.as_ref().is_none_or(|it| !it.is_empty())
    }

    pub(super) fn holds(
        &self,
        inputs: &Inputs<'_>,
        budget: &Budget,
    ) -> Result<bool, EvaluationError> {
        let variables = Variables::new(inputs, &self.uses).map_err(EvaluationError::Failed)?;
        let is_interrupted = || !budget.spend_round(self.uses.copies_in_loop);
        let mut context = Context::with_env(ENVIRONMENT.clone());
        context.set_variable_resolver(&variables);
        if self.uses.has_loop {
            context.set_interrupt(&is_interrupted);
        }
        // Not `resolve_val`, which ignores the interrupt.
        match context.resolve(&self.expression) {
            Ok(Value::Bool(verdict)) => Ok(verdict),
            Ok(_) => Err(EvaluationError::Failed("it gives neither true nor false".into())),
            Err(ExecutionError::Interrupted) => Err(EvaluationError::OverBudget),
            Err(ExecutionError::NoSuchKey(key)) => {
                Err(EvaluationError::Failed(format!("there is no field {:?}", abridge(&key, 100))))
            }
            Err(error) => Err(EvaluationError::Failed(abridge(&error.to_string(), 300).into())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gateway::json;

    /// None if it cannot be evaluated.
    fn verdict(source: &str, arguments: &str) -> Option<bool> {
        let tree = json::parse(&arguments.into(), 128).unwrap();
        let groups = ["sre".to_owned()];
        let inputs =
            Inputs { tool: "db__drop", subject: "ada", groups: &groups, ..Inputs::of(&tree) };
        let condition = Condition::compile(source).unwrap_or_else(|it| panic!("{source}: {it}"));
        condition.holds(&inputs, &Budget::new(100, arguments.len(), None)).ok()
    }

    #[test]
    fn it_sees_the_values_that_the_provider_will() {
        for (source, arguments, expected) in [
            ("args.table.startsWith('prod_')", r#"{"t\u0061ble": "\u0070rod_a"}"#, Some(true)),
            ("args.table.startsWith('prod_')", r#"{"table": "test"}"#, Some(false)),
            ("args.table.startsWith('prod_')", "{}", None),
            ("args.table.startsWith('prod_')", r#"{"table": 1}"#, None),
            ("has(args.force) && args.force", "{}", Some(false)),
            ("args.?force.orValue(false)", "{}", Some(false)),
            ("'force' in args", r#"{"force": null}"#, Some(true)),
            ("args['a-b'].c[1] == null", r#"{"a-b": {"c": [0, null]}}"#, Some(true)),
            ("args.n == 9007199254740993", r#"{"n": 9007199254740992}"#, Some(false)),
            ("args.n == 18446744073709551615u", r#"{"n": 18446744073709551615}"#, Some(true)),
            ("args.n > 100 && args.n % 2 == 0", r#"{"n": 1.0e3}"#, Some(true)),
            ("args.n > 100", r#"{"n": 100.1}"#, Some(true)),
            ("args.n > 100.5", r#"{"n": 100, "other": 1e-999}"#, Some(false)),
            ("args.n > 100", r#"{"n": 100.00000000000000000001}"#, None),
            ("args.sql.lowerAscii().matches('^drop\\\\s')", r#"{"sql": "DROP t"}"#, Some(true)),
            ("matches(args.sql, '(?i)^drop')", r#"{"sql": "select"}"#, Some(false)),
            ("type(args.n) == string", r#"{"n": "1"}"#, Some(true)),
            ("args.n", r#"{"n": 1}"#, None),
            ("'sre' in caller.groups && caller.subject == 'ada'", "{}", Some(true)),
            ("tool.name == 'db__drop' && tool.destructive && !tool.read_only", "{}", Some(true)),
            ("tool.hints.open_world && caller.chat == ''", "{}", Some(true)),
            ("args.to.exists(args, args == 2)", r#"{"to": [1, 2]}"#, Some(true)),
        ] {
            assert_eq!(verdict(source, arguments), expected, "{source} on {arguments}");
        }
    }

    #[test]
    fn a_value_of_another_type_is_not_simply_unequal() {
        for (source, value, expected) in [
            ("args.a == 5", r#""5""#, None),
            ("args.a != 5", r#""5""#, None),
            ("args.a == 5", "null", None),
            ("args.a == 5.0", "5", Some(true)),
            ("args.a != 5", "6.5", Some(true)),
            ("args.a == true", r#""true""#, None),
            ("args.a == caller.subject", r#"["ada"]"#, None),
            ("args.a in ['prod']", r#"["prod"]"#, None),
            ("args.a in ['prod', 'live']", r#""test""#, Some(false)),
            ("5 in args.a", r#"[1, "5"]"#, None),
            ("5 in args.a", r#"["1", 5]"#, Some(true)),
            ("args.a.exists(it, it.id == 5)", r#"[{"id": "5"}]"#, None),
            ("args.a != null", "1", Some(true)),
            ("args.a in [5, '5']", "6", Some(false)),
            ("type(args.a) == string && args.a == 'x'", "1", Some(false)),
        ] {
            let arguments = format!(r#"{{"a": {value}}}"#);
            assert_eq!(verdict(source, &arguments), expected, "{source} on {value}");
        }
    }

    #[test]
    fn a_key_that_a_provider_could_take_for_another_cannot_be_evaluated() {
        for (source, arguments) in [
            ("args.table == 'prod'", r#"{"table": "test", "TABLE": "prod"}"#),
            ("has(args.force)", r#"{"Force": true}"#),
            ("'force' in args", r#"{"Force": true}"#),
            (
                "args.all.exists(it, it.kind == 'a')",
                r#"{"all": [{"kind": "b", "\u212Aind": "a"}]}"#,
            ),
        ] {
            assert_eq!(verdict(source, arguments), None, "{source} on {arguments}");
        }
    }

    #[test]
    fn loops_are_bounded_and_no_or_hides_that() {
        let source = "args.a.exists(x, args.a.exists(y, x + y < 0)) || false";
        assert_eq!(verdict(source, &format!(r#"{{"a": {:?}}}"#, [1; 5])), Some(false));
        assert_eq!(verdict(source, &format!(r#"{{"a": {:?}}}"#, [1; 20])), None);

        let large = format!(r#"{{"a": {:?}, "b": "{}"}}"#, [1; 50], "x".repeat(1 << 20));
        assert_eq!(
            verdict("args.a.map(x, x * 2).size() == 50 && args.b != ''", &large),
            Some(true)
        );
        assert_eq!(verdict("args.a.map(x, args.b + 'x').size() == 50", &large), None);
    }

    #[test]
    fn a_mistake_is_found_at_load_with_its_place() {
        let deep = format!("1{} > 0", " + 1".repeat(60));
        for (source, expected) in [
            ("args.a ==", "line 1, column 10: "),
            ("true &&\n  arg.a", "line 2, column 3: there is no variable arg"),
            ("'é' == 'é' && arg.a", "line 1, column 15: there is no variable arg"),
            ("args.a.startswith('x')", "there is no function startswith"),
            ("'x' in caller.group", "caller has no field group"),
            ("tool.hints.readOnly", "tool.hints has no field readOnly"),
            ("args.a.matches('(')", "unclosed group"),
            ("args.a.matches(args.b)", "in quotes"),
            ("args.a.replace('', args.b) == ''", "in quotes"),
            ("'prod'", "true or false"),
            ("tool.name", "true or false"),
            ("caller.groups == 'sre'", "a list with a string"),
            ("caller.subject > 5", "a string with a number"),
            (r"args.a.matches('\bdrop')", "double each backslash"),
            (r"args.a.matches('\d')", "double each backslash"),
            ("args.a.isUnder('secret/*')", "no glob"),
            ("args.a.isUnder()", "PATH.isUnder(FOLDER)"),
            ("args.a > 1 and args.b", "write &&"),
            (&deep, "nests"),
        ] {
            let problem = Condition::compile(source).err().unwrap_or_default();
            assert!(problem.contains(expected), "{source}: {problem}");
        }
    }
}
