//! A call as CEL's variables `args`, `tool` and `caller`.
//!
//! What a provider could read in another way than a condition does is an error, never a guess.

use std::collections::HashMap;

use cel::{
    common::{
        types::{
            CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString, CelUInt,
        },
        value::{CowVal, Val},
    },
    context::VariableResolver,
};

use super::check::{HINTS, Uses};
use crate::{
    common::text::quote,
    gateway::json::{Number, Tree},
    proto::v1::Hints,
};

pub(in crate::gateway) struct Inputs<'a> {
    pub arguments: &'a Tree,
    pub tool: &'a str,
    pub hints: Hints,
    pub subject: &'a str,
    pub workspace: &'a str,
    pub groups: &'a [String],
    pub chat: &'a str,
    pub model: &'a str,
}

#[cfg(test)]
impl<'a> Inputs<'a> {
    pub fn of(arguments: &'a Tree) -> Self {
        let (tool, hints, subject, workspace, groups, chat, model) = Default::default();
        Self { arguments, tool, hints, subject, workspace, groups, chat, model }
    }
}

type Boxed<'a> = Box<dyn Val + 'a>;

pub(super) struct Variables<'a> {
    inputs: &'a Inputs<'a>,
    arguments: Boxed<'a>,
}

fn map<'a>(entries: impl IntoIterator<Item = (&'a str, Boxed<'a>)>) -> Boxed<'a> {
    let entries = entries.into_iter().map(|(key, it)| (CelMapKey::from(key), it));
    Box::new(CelMap::from(HashMap::from_iter(entries)))
}

fn text(text: &str) -> Boxed<'_> {
    Box::new(CelString::from(text))
}

impl<'a> Variables<'a> {
    pub(super) fn new(inputs: &'a Inputs<'a>, uses: &Uses) -> Result<Self, String> {
        let is_read = |key: &str| uses.arguments.as_ref().is_none_or(|it| it.contains(key));
        Ok(Self { inputs, arguments: object(inputs.arguments, uses, is_read)? })
    }

    fn tool(&self) -> Boxed<'a> {
        let hints = self.inputs.hints;
        // An absent hint means what it does in MCP.
        let is_destructive = !hints.read_only() && hints.destructive.unwrap_or(true);
        let values = [
            hints.read_only(),
            hints.idempotent(),
            is_destructive,
            hints.open_world.unwrap_or(true),
        ];
        let hints =
            || HINTS.into_iter().zip(values.map(|it| Box::new(CelBool::from(it)) as Boxed<'a>));
        map(hints().chain([("name", text(self.inputs.tool)), ("hints", map(hints()))]))
    }

    fn caller(&self) -> Boxed<'a> {
        let &Inputs { subject, workspace, groups, chat, model, .. } = self.inputs;
        let groups = CelList::from(Vec::from_iter(groups.iter().map(|it| text(it))));
        let texts =
            [("subject", subject), ("workspace", workspace), ("chat", chat), ("model", model)];
        let texts = texts.map(|(key, it)| (key, text(it)));
        map(texts.into_iter().chain([("groups", Box::new(groups) as Boxed<'a>)]))
    }
}

impl VariableResolver for Variables<'_> {
    fn resolve<'b>(&'b self, name: &str) -> Option<CowVal<'b, 'b>> {
        match name {
            "args" => Some(CowVal::Borrowed(&*self.arguments)),
            "tool" => Some(CowVal::Owned(self.tool())),
            "caller" => Some(CowVal::Owned(self.caller())),
            _ => None,
        }
    }
}

fn value<'a>(tree: &'a Tree, uses: &Uses) -> Result<Boxed<'a>, String> {
    Ok(match tree {
        Tree::Null => Box::new(CelNull),
        Tree::Bool(it) => Box::new(CelBool::from(*it)),
        Tree::Number(it) => number(it)?,
        Tree::String(it) => text(it.as_str()),
        Tree::Array(items) => {
            let items: Result<Vec<_>, _> = items.iter().map(|it| value(it, uses)).collect();
            Box::new(CelList::from(items?))
        }
        Tree::Object(_) => object(tree, uses, |_| true)?,
    })
}

fn object<'a>(
    tree: &'a Tree,
    uses: &Uses,
    is_read: impl Fn(&str) -> bool,
) -> Result<Boxed<'a>, String> {
    let mut entries = HashMap::new();
    for (key, field) in tree.fields() {
        // Go's JSON decoder, among others, takes `TABLE` for `table`.
        if !uses.keys.contains(key)
            && let Some(read) = uses.keys.iter().find(|it| folded(it).eq(folded(key)))
        {
            return Err(format!("the key {} could pass for {}", quote(key), quote(read)));
        }
        if is_read(key) {
            entries.insert(CelMapKey::from(key), value(field, uses)?);
        }
    }
    Ok(Box::new(CelMap::from(entries)))
}

fn folded(text: &str) -> impl Iterator<Item = char> {
    text.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase)
}

fn number(number: &Number) -> Result<Boxed<'static>, String> {
    let whole = number.to_i128();
    if let Some(signed) = whole.and_then(|it| i64::try_from(it).ok()) {
        return Ok(Box::new(CelInt::from(signed)));
    }
    if let Some(unsigned) = whole.and_then(|it| u64::try_from(it).ok()) {
        return Ok(Box::new(CelUInt::from(unsigned)));
    }
    match number.unrounded().and_then(|it| it.as_f64()) {
        Some(float) => Ok(Box::new(CelDouble::from(float))),
        None => Err(format!("the number {} has too many digits", quote(number.as_str()))),
    }
}
