//! Headers and variables that hold `${user:NAME}`, which each subject fills in with its own secret.

use std::{collections::BTreeSet, env, sync::LazyLock};

use regex::Regex;

use crate::{common::text::quote, proto::ToolName};

pub(in crate::providers) const MISPLACED: &str =
    "${user:NAME} can stand only in a header or in env, and not inside another ${…}";

#[derive(Debug, Clone, PartialEq)]
pub(in crate::providers) struct Template {
    /// Each secret's name, with the text before it.
    parts: Vec<(String, String)>,
    end: String,
}

/// By the name of the header or variable.
#[derive(Debug, Clone, Default, PartialEq)]
pub(in crate::providers) struct PersonalValues(pub Vec<(String, Template)>);

impl Template {
    /// `expand` fills in the text around the secrets. What it gives is not searched for more.
    pub(in crate::providers) fn parse(
        text: &str,
        expand: impl Fn(&str) -> Result<String, String>,
    ) -> Result<Self, String> {
        static SECRET: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"\$\{user:([^}]*)\}").expect("the pattern is valid"));
        let (mut parts, mut done) = (Vec::new(), 0);
        for found in SECRET.captures_iter(text) {
            let (before, name) = (&text[done..found.get_match().start()], found[1].trim());
            if name.parse::<ToolName>().is_err() {
                return Err("the NAME in ${user:NAME} has 1 to 64 letters, digits, _ and -".into());
            } else if before.rfind("${") > before.rfind('}') {
                return Err(MISPLACED.into());
            }
            parts.push((expand(before)?, name.into()));
            done = found.get_match().end();
        }
        Ok(Self { parts, end: expand(&text[done..])? })
    }

    pub(in crate::providers) fn after(mut self, prefix: &str) -> Self {
        self.parts.first_mut().map_or(&mut self.end, |it| &mut it.0).insert_str(0, prefix);
        self
    }

    pub(in crate::providers) fn names(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().map(|it| &*it.1)
    }

    /// None if `secret` lacks one.
    pub(in crate::providers) fn fill(
        &self,
        secret: impl Fn(&str) -> Option<String>,
    ) -> Option<String> {
        let parts = self.parts.iter().map(|(before, name)| Some(before.clone() + &secret(name)?));
        Some(parts.collect::<Option<String>>()? + &self.end)
    }
}

impl PersonalValues {
    /// Returns the value, unless it has a secret and is kept here.
    pub(in crate::providers) fn keep_if_personal(
        &mut self,
        name: &str,
        value: Template,
    ) -> Option<String> {
        let plain = value.fill(|_| None);
        self.0.extend(plain.is_none().then(|| (name.into(), value)));
        plain
    }

    pub(in crate::providers) fn names(&self) -> Vec<String> {
        let names = self.0.iter().flat_map(|it| it.1.names()).map(String::from);
        BTreeSet::from_iter(names).into_iter().collect()
    }

    /// For the report of a server that does not start.
    pub(in crate::providers) fn listing_hint(&self) -> String {
        let hint = |name: &String| match for_listing(name) {
            Some(_) => format!(
                " It is listed with {} as the secret {}.",
                listing_variable(name),
                quote(name)
            ),
            None => format!(
                " It is listed without the secret {}; if it needs one for that, set {} for the bridge.",
                quote(name),
                listing_variable(name)
            ),
        };
        self.names().iter().map(hint).collect()
    }
}

fn listing_variable(name: &str) -> String {
    format!("TOOLGATE_LIST_{}", name.replace('-', "_").to_ascii_uppercase())
}

/// What the connection that lists a server has in the place of a subject's secret or login.
pub(in crate::providers) fn for_listing(name: &str) -> Option<String> {
    env::var(listing_variable(name))
        .ok()
        .map(|it| it.trim().into())
        .filter(|it: &String| !it.is_empty())
}
