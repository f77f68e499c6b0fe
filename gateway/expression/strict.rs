//! Makes `==`, `!=` and `in` fail on values of different types.
//!
//! In CEL `"5" == 5` is false, but many providers would take the one for the other.

use cel::{
    DeclarationError, Env, ExecutionError, IdedExpr,
    common::{
        ast::{EntryExpr, Expr, LiteralValue, operators},
        types::{CelBool, CelList, DYN_TYPE},
        value::{CowVal, Val},
    },
};

use super::functions::Outcome;

// No condition can spell these.
const EQUALS: &str = "==";
const DIFFERS: &str = "!=";
const IS_IN: &str = "in";

pub(super) fn declare(env: &mut Env) -> Result<(), DeclarationError> {
    let any = || vec![DYN_TYPE, DYN_TYPE];
    env.add_overload(EQUALS, EQUALS, any(), |it| compare(EQUALS, &it, equals))?;
    env.add_overload(DIFFERS, DIFFERS, any(), |it| compare(DIFFERS, &it, differs))?;
    env.add_overload(IS_IN, IS_IN, any(), |it| compare(IS_IN, &it, is_in))
}

/// All numbers are of one.
pub(super) fn type_of(value: &dyn Val) -> &str {
    match value.get_type().name() {
        "int" | "uint" | "double" => "number",
        "null_type" => "null",
        name => name,
    }
}

/// Its depth must have been checked.
pub(super) fn rewrite(node: &mut IdedExpr) {
    match &mut node.expr {
        Expr::Call(call) => {
            let strict = match &*call.func_name {
                _ if call.args.iter().any(expects_other_types) => None,
                operators::EQUALS => Some(EQUALS),
                operators::NOT_EQUALS => Some(DIFFERS),
                operators::IN => Some(IS_IN),
                _ => None,
            };
            if let Some(name) = strict {
                call.func_name = name.into();
            }
            call.target.as_deref_mut().into_iter().chain(&mut call.args).for_each(rewrite);
        }
        Expr::Comprehension(it) => {
            let it = &mut **it;
            [&mut it.iter_range, &mut it.loop_cond, &mut it.loop_step, &mut it.result]
                .into_iter()
                .for_each(rewrite);
        }
        Expr::Select(it) => rewrite(&mut it.operand),
        Expr::List(it) => it.elements.iter_mut().for_each(rewrite),
        Expr::Map(map) => {
            for entry in &mut map.entries {
                if let EntryExpr::MapEntry(it) = &mut entry.expr {
                    rewrite(&mut it.key);
                    rewrite(&mut it.value);
                }
            }
        }
        _ => {}
    }
}

/// Whether it is `null`, or a list that is written with several types.
fn expects_other_types(operand: &IdedExpr) -> bool {
    let written_type = |node: &IdedExpr| match &node.expr {
        Expr::Literal(it) => Some(type_of(&*it.to_val()).to_owned()),
        _ => None,
    };
    let Expr::List(list) = &operand.expr else {
        return matches!(operand.expr, Expr::Literal(LiteralValue::Null));
    };
    let mut types = list.elements.iter().filter_map(written_type);
    types.next().is_some_and(|first| types.any(|it| it != first))
}

fn compare<'b, 'v>(
    name: &str,
    operands: &[CowVal<'b, 'v>],
    test: fn(&dyn Val, &dyn Val) -> Result<bool, String>,
) -> Outcome<'b, 'v> {
    let [left, right] = operands else {
        return Err(ExecutionError::invalid_argument_count(2, operands.len()));
    };
    let verdict = test(&**left, &**right).map_err(|it| ExecutionError::function_error(name, it))?;
    Ok(CowVal::owned(CelBool::from(verdict)))
}

fn equals(left: &dyn Val, right: &dyn Val) -> Result<bool, String> {
    match (type_of(left), type_of(right)) {
        (one, other) if one == other => Ok(left.equals(right)),
        (one, other) => Err(format!("it compares a {one} with a {other}")),
    }
}

fn differs(left: &dyn Val, right: &dyn Val) -> Result<bool, String> {
    equals(left, right).map(|it| !it)
}

fn is_in(item: &dyn Val, all: &dyn Val) -> Result<bool, String> {
    let container =
        all.as_container().ok_or_else(|| format!("it looks into a {}", type_of(all)))?;
    if container.contains(item).map_err(|it| it.to_string())? {
        return Ok(true);
    }
    let mut items = all.downcast_ref::<CelList<'_>>().into_iter().flat_map(|it| it.inner());
    items.try_fold(false, |_, it| equals(item, &**it))
}
