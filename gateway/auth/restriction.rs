//! Allow and deny lists over tool names.

use http::HeaderMap;
use serde::{Deserialize, Serialize};

use super::error::{BadHeader, bad};
use crate::{
    gateway::{
        config::{Glob, first_match},
        transport::header::values,
    },
    proto::headers,
};

const MAX_GLOBS: usize = 2048;

/// One layer of limits. A tool must pass every layer that a caller has.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Restriction {
    /// Where it comes from, for `toolgate why`.
    #[serde(skip)]
    pub source: &'static str,
    /// None allows everything. An empty list allows nothing, so that a host which computes an
    /// empty list does not hand out every tool.
    pub allow: Option<Vec<Glob>>,
    pub deny: Vec<Glob>,
}

impl Restriction {
    pub(super) fn from_headers(map: &HeaderMap) -> Result<Self, BadHeader> {
        // Repeated headers are one list, as HTTP has it.
        let list = |header| {
            let mut lists =
                values(map, header).map(|value| value.to_str().unwrap_or("é")).peekable();
            lists.peek()?;
            Some(globs(lists.flat_map(|list| list.split(','))).map_err(|why| bad(header, why)))
        };
        let (allow, deny) = (list(headers::ALLOW).transpose()?, list(headers::DENY).transpose()?);
        Ok(Self { source: "the request's", allow, deny: deny.unwrap_or_default() })
    }

    pub(super) fn is_none(&self) -> bool {
        self.allow.is_none() && self.deny.is_empty()
    }

    pub(super) fn allows(&self, tool: &str) -> bool {
        self.allow.as_ref().is_none_or(|globs| first_match(globs, tool).is_some())
    }

    pub(super) fn passes(&self, tool: &str) -> bool {
        self.allows(tool) && self.denial(tool).is_none()
    }

    /// Whether the allow list has this very name.
    pub(super) fn spells_out(&self, name: &str) -> bool {
        self.allow.iter().flatten().any(|glob| glob.pattern.as_str() == name)
    }

    /// Whether an allowing glob spells out `start`, rather than covering it with a wildcard.
    pub(super) fn allows_expressly(&self, tool: &str, start: &str) -> bool {
        let mut globs = self.allow.iter().flatten();
        globs.any(|glob| glob.pattern.as_str().starts_with(start) && glob.pattern.matches(tool))
    }

    pub(super) fn denial(&self, tool: &str) -> Option<&Glob> {
        first_match(&self.deny, tool)
    }
}

pub(super) fn globs<'a>(texts: impl Iterator<Item = &'a str>) -> Result<Vec<Glob>, String> {
    let texts = texts.map(str::trim).filter(|text| !text.is_empty()).take(MAX_GLOBS + 1);
    let globs: Vec<Glob> = texts.map(str::parse).collect::<Result<_, _>>()?;
    if globs.len() > MAX_GLOBS {
        return Err(format!("it has more than {MAX_GLOBS} globs"));
    }
    Ok(globs)
}
