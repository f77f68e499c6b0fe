//! Patterns over the names of tools and workspaces.

use std::{fmt, str::FromStr};

use glob::{Pattern, PatternError};
use serde::{Deserialize, Serialize};

use crate::{common::text::quote, proto::Workspace};

const MAX_GLOB: usize = 128;

/// A pattern over tool names, with `*`, `?` and `[a-z]`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Glob {
    pub(in crate::gateway) pattern: Pattern,
    /// Every name that it matches has these. That rules most names out far sooner.
    required: Signature,
}

/// A Bloom filter of a text's characters, and of its pairs of adjacent characters.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
struct Signature {
    characters: u64,
    pairs: u64,
}

impl Signature {
    fn of(text: &str) -> Self {
        Self::default().with(text)
    }

    fn with(mut self, text: &str) -> Self {
        let mut previous = None;
        for byte in text.bytes() {
            self.characters |= 1 << (byte % 64);
            if let Some(previous) = previous.replace(byte) {
                let pair = u32::from(u16::from_be_bytes([previous, byte]));
                self.pairs |= 1 << (pair.wrapping_mul(0x9E37_79B9) >> 26);
            }
        }
        self
    }

    fn includes(self, part: Self) -> bool {
        (part.characters & !self.characters) | (part.pairs & !self.pairs) == 0
    }
}

pub(in crate::gateway) fn first_match<'a>(globs: &'a [Glob], name: &str) -> Option<&'a Glob> {
    if globs.is_empty() {
        return None;
    }
    let signature = Signature::of(name);
    globs.iter().find(|it| signature.includes(it.required) && it.pattern.matches(name))
}

/// The library reads `**` as a path wildcard, and names have no paths.
fn flat_pattern(text: &str) -> Result<Pattern, PatternError> {
    let mut characters = Vec::from_iter(text.chars());
    characters.dedup_by(|a, b| *a == '*' && *b == '*');
    Pattern::new(&String::from_iter(characters))
}

/// A glob that can match no name is refused: in a deny list it would quietly deny nothing.
impl FromStr for Glob {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let refuse = |why: &str| format!("{} {why}", quote(text));
        if text.len() > MAX_GLOB {
            return Err(refuse(&format!("is longer than {MAX_GLOB} characters")));
        }
        let negated_class_only = !text.replace("[!", "[").contains('!');
        let legal = |c: char| c.is_ascii_alphanumeric() || "_-*?[]!".contains(c);
        if text.is_empty() || !(negated_class_only && text.chars().all(legal)) {
            return Err(refuse(
                "can match no tool name: use letters, digits, _ and -, the wildcards *, ? and \
                 [a-z], and commas between globs",
            ));
        }
        let pattern =
            flat_pattern(text).map_err(|error| refuse(&format!("is not a glob: {}", error.msg)))?;
        let literals = text.split('[').next().unwrap_or_default().split(['*', '?']);
        Ok(Self { pattern, required: literals.fold(Signature::default(), Signature::with) })
    }
}

impl TryFrom<String> for Glob {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Glob> for String {
    fn from(glob: Glob) -> Self {
        glob.to_string()
    }
}

impl fmt::Display for Glob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.pattern.fmt(f)
    }
}

/// A workspace's name, in which `*` stands for any characters.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct WorkspaceGlob {
    pub(in crate::gateway) text: String,
    pub(in crate::gateway) pattern: Pattern,
}

impl WorkspaceGlob {
    /// One in which even a `*` is only itself.
    pub(in crate::gateway) fn exactly(workspace: &Workspace) -> Option<Self> {
        let pattern = Pattern::new(&Pattern::escape(workspace.as_str())).ok()?;
        Some(Self { text: workspace.to_string(), pattern })
    }
}

impl FromStr for WorkspaceGlob {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let refusal = || {
            format!(
                "{} can match no workspace: use visible ASCII characters other than comma, and * \
                 as the wildcard",
                quote(text)
            )
        };
        text.replace('*', "x").parse::<Workspace>().map_err(|_| refusal())?;
        // `?` and `[` can be part of a name.
        let escaped = Vec::from_iter(text.split('*').map(Pattern::escape)).join("*");
        Ok(Self { text: text.into(), pattern: flat_pattern(&escaped).map_err(|_| refusal())? })
    }
}

impl TryFrom<String> for WorkspaceGlob {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<WorkspaceGlob> for String {
    fn from(glob: WorkspaceGlob) -> Self {
        glob.text
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::gateway::seeded;

    proptest! {
        #![proptest_config(seeded(20_000))]

        #[test]
        fn a_signature_rules_out_no_name_that_matches(
            text in r"([ab1*?]|\[!?[ab*]\]){1,5}",
            name in "[ab1q]{1,5}",
        ) {
            let globs = [text.parse::<Glob>().unwrap()];
            prop_assert_eq!(first_match(&globs, &name).is_some(), globs[0].pattern.matches(&name));
        }
    }
}
