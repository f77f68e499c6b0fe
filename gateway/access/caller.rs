//! The caller that a request's headers describe.

use http::HeaderMap;

use super::restriction::Restriction;
use crate::proto::{Workspace, headers, text::quote, v1};

/// With no credentials, all callers are this one subject.
const ANONYMOUS: &str = "anonymous";
const RUN_CODE: &str = "run_code";
const LONGEST_VALUE: usize = 256;

#[derive(Debug, thiserror::Error)]
#[error("{header}: {problem}")]
pub(in crate::gateway) struct BadHeader {
    pub(super) header: &'static str,
    pub(super) problem: String,
}

#[derive(Debug, Clone, Default)]
pub(in crate::gateway) struct Caller {
    pub workspace: Workspace,
    /// Empty: none.
    pub chat: String,
    /// Empty: none.
    pub model: String,
    code_mode: bool,
    restriction: Restriction,
}

impl Caller {
    pub fn from_headers(map: &HeaderMap) -> Result<Self, BadHeader> {
        let workspace = match single(map, headers::WORKSPACE)? {
            "" => Workspace::default(),
            name => name.parse().map_err(|error| bad(headers::WORKSPACE, error))?,
        };
        let code_mode = match single(map, headers::MODE)? {
            "" | "direct" => false,
            "code" => true,
            mode => {
                return Err(bad(headers::MODE, format!("{} is not direct or code", quote(mode))));
            }
        };
        Ok(Self {
            workspace,
            chat: single(map, headers::CHAT)?.into(),
            model: single(map, headers::MODEL)?.into(),
            code_mode,
            restriction: Restriction::from_headers(map)?,
        })
    }

    /// The model that one call names for itself, in place of the header's.
    pub fn set_model(&mut self, model: &str) -> Result<(), BadHeader> {
        self.model = bounded("toolgate/model", model)?.into();
        Ok(())
    }

    pub fn subject(&self) -> &str {
        ANONYMOUS
    }

    /// The one decision that listing and calling share.
    pub fn may_use(&self, tool: &str) -> bool {
        match (self.code_mode, tool == RUN_CODE) {
            (false, false) => self.restriction.allows(tool) && !self.restriction.denies(tool),
            // The allow-list is about the calls that the code makes.
            (true, true) => !self.restriction.denies(tool),
            _ => false,
        }
    }

    /// Whether it sees just what any other such caller of its workspace does.
    pub fn is_unrestricted(&self) -> bool {
        !self.code_mode && self.restriction.is_none()
    }

    pub fn to_wire(&self) -> v1::Caller {
        v1::Caller {
            subject: self.subject().into(),
            workspace: self.workspace.to_string(),
            chat_id: self.chat.clone(),
            model: self.model.clone(),
        }
    }
}

pub(super) fn bad(header: &'static str, problem: impl ToString) -> BadHeader {
    BadHeader { header, problem: problem.to_string() }
}

/// A header's one value, or "" if it is absent.
fn single<'a>(map: &'a HeaderMap, header: &'static str) -> Result<&'a str, BadHeader> {
    let mut values = map.get_all(header).iter();
    let Some(first) = values.next() else { return Ok("") };
    if values.any(|other| other != first) {
        return Err(bad(header, "it is given twice, with different values"));
    }
    let text = str::from_utf8(first.as_bytes()).map_err(|_| bad(header, "it is not UTF-8"))?;
    bounded(header, text.trim())
}

fn bounded<'a>(header: &'static str, value: &'a str) -> Result<&'a str, BadHeader> {
    if value.len() > LONGEST_VALUE {
        return Err(bad(header, format!("it is longer than {LONGEST_VALUE} bytes")));
    }
    Ok(value)
}
