//! Allow and deny lists over tool names.

use glob::Pattern;
use http::HeaderMap;

use super::caller::{BadHeader, bad};
use crate::proto::{headers, text::quote};

const MOST_GLOBS: usize = 2048;
const LONGEST_GLOB: usize = 128;

#[derive(Debug, Clone, Default)]
pub(super) struct Restriction {
    /// None allows everything. An empty list allows nothing, so that a host which computes an
    /// empty list does not hand out every tool.
    allow: Option<Vec<Pattern>>,
    deny: Vec<Pattern>,
}

impl Restriction {
    pub(super) fn from_headers(map: &HeaderMap) -> Result<Self, BadHeader> {
        let allow = map.contains_key(headers::ALLOW).then(|| globs(map, headers::ALLOW));
        Ok(Self { allow: allow.transpose()?, deny: globs(map, headers::DENY)? })
    }

    pub(super) fn is_none(&self) -> bool {
        self.allow.is_none() && self.deny.is_empty()
    }

    pub(super) fn allows(&self, tool: &str) -> bool {
        self.allow.as_ref().is_none_or(|globs| globs.iter().any(|glob| glob.matches(tool)))
    }

    pub(super) fn denies(&self, tool: &str) -> bool {
        self.deny.iter().any(|glob| glob.matches(tool))
    }
}

/// Repeated headers are one list, as HTTP has it.
fn globs(map: &HeaderMap, header: &'static str) -> Result<Vec<Pattern>, BadHeader> {
    let mut globs = Vec::new();
    for value in map.get_all(header) {
        let list = value.to_str().map_err(|_| bad(header, "it is not ASCII"))?;
        for text in list.split(',').map(str::trim).filter(|text| !text.is_empty()) {
            if globs.len() == MOST_GLOBS {
                return Err(bad(header, format!("it has more than {MOST_GLOBS} globs")));
            }
            globs.push(glob(text).map_err(|why| bad(header, format!("{} {why}", quote(text))))?);
        }
    }
    Ok(globs)
}

/// A glob that can match no name is refused: in a deny list it would quietly deny nothing.
fn glob(text: &str) -> Result<Pattern, String> {
    if text.len() > LONGEST_GLOB {
        return Err(format!("is longer than {LONGEST_GLOB} characters"));
    }
    let negated_class_only = !text.replace("[!", "[").contains('!');
    let legal = |c: char| c.is_ascii_alphanumeric() || "_-*?[]!".contains(c);
    if !(negated_class_only && text.chars().all(legal)) {
        return Err(
            "can match no tool name: use letters, digits, _ and -, the wildcards *, ? and \
                    [a-z], and commas between globs"
                .into(),
        );
    }
    // The library reads ** as a path wildcard; names have no paths.
    let mut characters: Vec<char> = text.chars().collect();
    characters.dedup_by(|a, b| *a == '*' && *b == '*');
    Pattern::new(&String::from_iter(characters)).map_err(|e| format!("is not a glob: {}", e.msg))
}
