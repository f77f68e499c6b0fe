//! Finds at load what a condition reads, and the mistakes that CEL's parser lets through.
//!
//! Left until a call, a misspelt name would make the rule match every call.

use std::{collections::BTreeSet, sync::Arc};

use cel::{
    Env, IdedExpr,
    common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators},
};
use regex::Regex;

use super::{
    functions::{IS_UNDER, MATCHES, keep_pattern},
    strict::type_of,
};

pub(super) const HINTS: [&str; 4] = ["read_only", "idempotent", "destructive", "open_world"];
const CALLER_FIELDS: [&str; 5] = ["subject", "workspace", "groups", "chat", "model"];
/// Nothing interrupts these, and with two of a caller's texts they take the product of their lengths.
const QUADRATIC: [&str; 5] = ["replace", "join", "format", "indexOf", "lastIndexOf"];
const COMPARISONS: [&str; 6] = [
    operators::EQUALS,
    operators::NOT_EQUALS,
    operators::LESS,
    operators::LESS_EQUALS,
    operators::GREATER,
    operators::GREATER_EQUALS,
];
/// Evaluation is recursive.
const MAX_DEPTH: usize = 48;

/// The id of an expression, and what is wrong with it.
type Mistake = (u64, String);

pub(super) struct Uses {
    /// The fields of `args` that it reads. None: any.
    pub arguments: Option<BTreeSet<String>>,
    /// Every key that it looks up, at any depth.
    pub keys: BTreeSet<String>,
    pub has_loop: bool,
    /// A loop builds a list, and may put more than its own item into it in each round.
    pub copies_in_loop: bool,
    _patterns: Vec<Arc<Regex>>,
}

struct Checker<'a> {
    env: &'a Env,
    uses: Uses,
    /// The variables of the loops that it is in.
    bound: Vec<&'a str>,
    /// Where in those the variables of the innermost loop that builds a list begin.
    building_from: Option<usize>,
}

impl Uses {
    pub(super) fn of(root: &IdedExpr, env: &Env) -> Result<Self, Mistake> {
        let (keys, _patterns) = Default::default();
        let uses = Self {
            arguments: Some(BTreeSet::new()),
            keys,
            has_loop: false,
            copies_in_loop: false,
            _patterns,
        };
        let mut checker = Checker { env, uses, bound: Vec::new(), building_from: None };
        checker.visit(root, 0)?;
        match checker.known_type(root).as_deref() {
            None | Some("bool") => Ok(checker.uses),
            Some(_) => Err((root.id, "it must give true or false".into())),
        }
    }
}

fn text(expression: &IdedExpr) -> Option<&str> {
    let Expr::Literal(LiteralValue::String(text)) = &expression.expr else { return None };
    Some(text.inner())
}

impl<'a> Checker<'a> {
    fn visit(&mut self, node: &'a IdedExpr, depth: usize) -> Result<(), Mistake> {
        if depth > MAX_DEPTH {
            return Err((node.id, format!("it nests more than {MAX_DEPTH} levels deep")));
        }
        let (mistake, depth) = (|problem: String| Err((node.id, problem)), depth + 1);
        if let Expr::Ident(name) = &node.expr {
            self.note_read(name);
        }
        match &node.expr {
            Expr::Ident(name) if self.bound.contains(&&**name) => Ok(()),
            Expr::Ident(name) if name == "args" => {
                self.uses.arguments = None;
                Ok(())
            }
            Expr::Ident(name) if name == "tool" || name == "caller" => Ok(()),
            Expr::Ident(name) if self.env.types().find_type(name).is_some() => Ok(()),
            Expr::Ident(name) => mistake(format!(
                "there is no variable {name}; use args, tool or caller, and put text in quotes"
            )),
            Expr::Select(select) => self.look_up(&select.operand, &select.field, node.id, depth),
            Expr::Call(call) => self.call(call, node.id, depth),
            Expr::Comprehension(it) => {
                self.uses.has_loop = true;
                self.visit(&it.iter_range, depth)?;
                let (outer, building_from) = (self.bound.len(), self.building_from);
                if matches!(it.accu_init.expr, Expr::List(_)) {
                    self.building_from = Some(outer);
                }
                let names = [&it.iter_var, &it.accu_var].into_iter().chain(&it.iter_var2);
                self.bound.extend(names.map(String::as_str));
                for part in [&it.accu_init, &it.loop_cond, &it.loop_step, &it.result] {
                    self.visit(part, depth)?;
                }
                self.bound.truncate(outer);
                self.building_from = building_from;
                Ok(())
            }
            Expr::List(list) => list.elements.iter().try_for_each(|it| self.visit(it, depth)),
            Expr::Map(map) => map.entries.iter().try_for_each(|entry| match &entry.expr {
                EntryExpr::MapEntry(it) => {
                    self.visit(&it.key, depth).and(self.visit(&it.value, depth))
                }
                EntryExpr::StructField(it) => self.visit(&it.value, depth),
            }),
            Expr::Struct(it) => mistake(format!("there is no type {}", it.type_name)),
            Expr::Literal(_) | Expr::Unspecified => Ok(()),
        }
    }

    fn note_read(&mut self, variable: &str) {
        self.uses.copies_in_loop |=
            self.building_from.is_some_and(|it| !self.bound[it..].contains(&variable));
    }

    /// As in `tool.hints`, if it is one of our variables or a field of one.
    fn path(&self, node: &IdedExpr) -> Option<String> {
        match &node.expr {
            Expr::Ident(name) if !self.bound.contains(&&**name) => Some(name.clone()),
            Expr::Select(it) => Some(format!("{}.{}", self.path(&it.operand)?, it.field)),
            _ => None,
        }
    }

    /// None if only a call can tell.
    fn known_type(&self, node: &IdedExpr) -> Option<String> {
        if let Expr::Literal(it) = &node.expr {
            return Some(type_of(&*it.to_val()).into());
        }
        let is_test = matches!(&node.expr, Expr::Select(it) if it.test);
        let name = match self.path(node)?.rsplit_once('.')? {
            _ if is_test => "bool",
            ("caller", "groups") => "list",
            ("caller", field) if CALLER_FIELDS.contains(&field) => "string",
            ("tool", "name") => "string",
            ("tool" | "tool.hints", hint) if HINTS.contains(&hint) => "bool",
            _ => return None,
        };
        Some(name.into())
    }

    fn look_up(
        &mut self,
        within: &'a IdedExpr,
        key: &str,
        id: u64,
        depth: usize,
    ) -> Result<(), Mistake> {
        let path = self.path(within).unwrap_or_default();
        let fields = match &*path {
            "caller" => CALLER_FIELDS.to_vec(),
            "tool" => [&["name", "hints"][..], &HINTS].concat(),
            "tool.hints" => HINTS.to_vec(),
            "args" => {
                self.note_read("args");
                self.uses.keys.insert(key.into());
                self.uses.arguments.iter_mut().for_each(|it| _ = it.insert(key.into()));
                return Ok(());
            }
            _ => {
                self.uses.keys.insert(key.into());
                return self.visit(within, depth);
            }
        };
        match fields.contains(&key) {
            true => self.visit(within, depth),
            false => Err((id, format!("{path} has no field {key}; it has {}", fields.join(", ")))),
        }
    }

    fn call(&mut self, call: &'a CallExpr, id: u64, depth: usize) -> Result<(), Mistake> {
        let (name, mut target) = (&*call.func_name, call.target.as_deref());
        match (name, &call.args[..]) {
            (operators::INDEX | operators::OPT_INDEX | operators::OPT_SELECT, [within, key])
            | (operators::IN, [key, within])
                if let Some(key) = text(key) =>
            {
                return self.look_up(within, key, id, depth);
            }
            (MATCHES, [.., pattern]) => {
                let problem = "the pattern of matches must be written out, in quotes";
                let source = text(pattern).ok_or((pattern.id, problem.into()))?;
                if source.contains('\u{8}') {
                    let problem = r"\b is a backspace here; double each backslash in a text";
                    return Err((pattern.id, problem.into()));
                }
                self.uses._patterns.push(keep_pattern(source).map_err(|it| (pattern.id, it))?);
            }
            (IS_UNDER, [folder]) if text(folder).is_some_and(|it| it.contains('*')) => {
                return Err((folder.id, "isUnder takes a folder, and no glob".into()));
            }
            (IS_UNDER, operands) if operands.len() != 1 || target.is_none() => {
                return Err((id, "write it as PATH.isUnder(FOLDER)".into()));
            }
            (_, [left, right]) if COMPARISONS.contains(&name) => {
                let types = self.known_type(left).zip(self.known_type(right));
                if let Some((one, other)) = types.filter(|it| it.0 != it.1) {
                    let hint = if one == "list" { "; write ITEM in LIST" } else { "" };
                    return Err((id, format!("it compares a {one} with a {other}{hint}")));
                }
            }
            (_, operands) if QUADRATIC.contains(&name) => {
                if let Some(it) = operands.iter().find(|it| !matches!(it.expr, Expr::Literal(_))) {
                    return Err((
                        it.id,
                        format!("what {name} is given must be written out, in quotes"),
                    ));
                }
            }
            _ => {}
        }
        let namespaced = target.and_then(|it| self.path(it)).map(|it| format!("{it}.{name}"));
        if namespaced.is_some_and(|it| self.env.function(&it).is_some()) {
            target = None;
        } else if name.starts_with(char::is_alphabetic) && self.env.function(name).is_none() {
            return Err((id, format!("there is no function {name}")));
        }
        target.into_iter().chain(&call.args).try_for_each(|it| self.visit(it, depth))
    }
}

#[cfg(test)]
mod fuzz {
    use crate::common::fuzz::*;

    #[test]
    fn fuzz_condition() {
        let example = br#"has(args.a) && args.b.exists(x, x in [1, 2.0]) || caller.subject.matches("^a") ? tool.name != "t" : !args["c"]"#;
        check(&[example], |input| {
            _ = crate::gateway::expression::Condition::compile(&texts::<1>(input)[0])
        });
    }
}
