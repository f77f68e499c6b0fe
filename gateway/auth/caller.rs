//! The caller that a credential and a request's headers describe together.
//!
//! The credential fixes whatever it names. A header only fills in or narrows.

use std::sync::Arc;

use http::HeaderMap;

use super::{
    Credential,
    credential::Grant,
    error::{BadHeader, bad},
    extras_access::ExtrasAccess,
    restriction::Restriction,
    token_tools::RUN_CODE,
    workspaces::Workspaces,
};
use crate::{
    common::text::quote,
    gateway::{
        config::{Glob, Mode},
        transport::header::values,
    },
    proto::{Scope, Workspace, headers, v1},
};

const MAX_VALUE: usize = 256;

#[derive(Debug, Clone)]
pub(in crate::gateway) struct Caller {
    pub credential: Arc<Credential>,
    pub workspace: Workspace,
    /// Empty: none.
    pub chat: String,
    /// As named, and empty if none is. A default is never bound into a token.
    pub(super) model: String,
    /// Its client shows MCP Apps, and keeps the tools that are meant only for them from the model.
    pub shows_apps: bool,
    mode: Mode,
    /// In search mode: it is making the call that `call_tool` names.
    is_calling_through: bool,
    /// The headers' own.
    restriction: Restriction,
}

/// Why a caller cannot see a tool.
pub(in crate::gateway) enum Hidden<'a> {
    /// Only `run_code` exists in code mode, and only there.
    Mode {
        is_code_mode: bool,
    },
    NotAllowed {
        source: &'static str,
        allow: &'a [Glob],
    },
    Denied {
        source: &'static str,
        glob: &'a Glob,
    },
}

impl Caller {
    /// Of the globs and groups that its headers and its token bring along, beyond the settings' own.
    pub fn own_list_bytes(&self) -> usize {
        let grant = &self.credential.grant;
        let layers = grant.restrictions.iter().chain([&self.restriction]);
        let globs = layers.flat_map(|it| it.allow.iter().flatten().chain(&it.deny));
        globs
            .map(|it| it.pattern.as_str())
            .chain(grant.groups.iter().map(String::as_str))
            .map(str::len)
            .sum()
    }

    pub fn new(credential: Arc<Credential>, map: &HeaderMap) -> Result<Self, BadHeader> {
        let grant = &credential.grant;
        let named = |fixed: &Option<String>, header| {
            single(map, header).map(|asked| fixed.as_deref().unwrap_or(asked).to_owned())
        };
        let asked = check_workspace(&credential, map)?;
        let workspace = match (asked, credential.scope()) {
            ("", Some(Scope::Workspace(own))) => own.clone(),
            ("", _) => Workspace::default(),
            (name, _) => name.parse().map_err(|error| bad(headers::WORKSPACE, error))?,
        };
        let asked_mode = match single(map, headers::MODE)? {
            "" => Mode::Direct,
            word => word.parse().map_err(|why: String| bad(headers::MODE, why))?,
        };
        Ok(Self {
            workspace,
            chat: named(&grant.chat, headers::CHAT)?,
            model: named(&grant.model, headers::MODEL)?,
            shows_apps: false,
            mode: credential.fixed_mode().unwrap_or(asked_mode),
            is_calling_through: false,
            restriction: Restriction::from_headers(map)?,
            credential,
        })
    }

    /// The model that one call names for itself, in place of the header's.
    pub fn set_model(&mut self, model: &str) -> Result<(), BadHeader> {
        let asked = bounded("toolgate/model", model)?;
        self.model = self.credential.grant.model.as_deref().unwrap_or(asked).into();
        Ok(())
    }

    /// Empty: none.
    pub fn model(&self) -> &str {
        let default = self.credential.root.default_model.as_deref();
        default.filter(|_| self.model.is_empty()).unwrap_or(&self.model)
    }

    pub fn subject(&self) -> &str {
        self.credential.subject()
    }

    /// The one decision that listing and calling share.
    pub fn may_use(&self, tool: &str) -> bool {
        self.hidden(tool).is_none()
    }

    pub fn hidden(&self, tool: &str) -> Option<Hidden<'_>> {
        let is_code_mode = self.mode == Mode::Code;
        if is_code_mode != (tool == RUN_CODE) {
            return Some(Hidden::Mode { is_code_mode });
        }
        self.restrictions().find_map(|layer| match (layer.denial(tool), &layer.allow) {
            (Some(glob), _) => Some(Hidden::Denied { source: layer.source, glob }),
            // In code mode the allow lists are about the calls that the code makes.
            (None, Some(allow)) if !is_code_mode && !layer.allows(tool) => {
                Some(Hidden::NotAllowed { source: layer.source, allow })
            }
            (None, _) => None,
        })
    }

    /// The starts of the names about which its lists or its mode say anything, and whether it may
    /// use the tools of all other names.
    pub fn named_prefixes(&self) -> (Vec<&str>, bool) {
        let globs = self.restrictions().flat_map(|it| it.allow.iter().flatten().chain(&it.deny));
        let prefixes = globs.flat_map(|it| it.pattern.as_str().split(['*', '?', '[']).next());
        let has_allow_list = self.restrictions().any(|it| it.allow.is_some());
        (prefixes.chain([RUN_CODE]).collect(), self.mode != Mode::Code && !has_allow_list)
    }

    /// Whether an allow or deny list keeps this tool from it, whatever its mode.
    pub fn is_denied(&self, tool: &str) -> bool {
        self.restrictions().any(|layer| !layer.passes(tool))
    }

    /// What it may have of the extras of a bundle with these tools.
    pub fn access_beside(&self, tools: &[String]) -> ExtrasAccess<'_> {
        ExtrasAccess::new(self.restrictions(), tools)
    }

    /// Each with where it stands.
    pub fn deny_globs(&self) -> impl Iterator<Item = (String, &Glob)> {
        let layers = self.restrictions();
        layers.flat_map(|layer| {
            layer.deny.iter().map(|it| (format!("{} deny list", layer.source), it))
        })
    }

    pub fn has_restrictions(&self) -> bool {
        !self.restrictions().all(Restriction::is_none)
    }

    /// Itself as its scripts call.
    pub fn in_direct_mode(&self) -> Self {
        Self { mode: Mode::Direct, ..self.clone() }
    }

    /// Whether it is listed, and calls, the three tools of search mode in place of its own.
    pub fn sees_search_tools(&self) -> bool {
        self.mode == Mode::Search && !self.is_calling_through
    }

    /// The call is a model's, so it cannot be to a tool that is only for an app.
    pub fn call_through(&mut self) {
        (self.is_calling_through, self.shows_apps) = (true, false);
    }

    pub fn is_in_search_mode(&self) -> bool {
        self.mode == Mode::Search
    }

    /// Its allow and deny lists.
    pub fn lists(&self) -> impl serde::Serialize {
        Vec::from_iter(self.restrictions().filter(|it| !it.is_none()))
    }

    /// Callers of one workspace for whom this is equal are listed the same tools.
    pub fn listing_key(&self) -> String {
        let view = (self.mode, self.sees_search_tools(), self.shows_apps, self.lists());
        serde_json::to_string(&view).expect("all of it is JSON")
    }

    /// Whether it sees just what any other such caller of its workspace does.
    pub fn is_unrestricted(&self) -> bool {
        self.mode == Mode::Direct && !self.shows_apps && !self.has_restrictions()
    }

    pub fn to_wire(&self) -> v1::Caller {
        v1::Caller {
            subject: self.subject().into(),
            workspace: self.workspace.to_string(),
            chat_id: self.chat.clone(),
            model: self.model().into(),
        }
    }

    /// Itself as a token would fix it, with what the headers filled in and narrowed.
    pub(super) fn as_grant(&self) -> Grant {
        let mut grant = self.credential.grant.clone();
        let named = |value: &String| (!value.is_empty()).then(|| value.clone());
        grant.workspace = Some(self.workspace.to_string());
        (grant.chat, grant.model) =
            (named(&self.chat).or(grant.chat), named(&self.model).or(grant.model));
        let is_fixed = self.mode != Mode::Direct || self.credential.fixed_mode().is_some();
        grant.mode = is_fixed.then_some(self.mode);
        grant.restrictions.extend((!self.restriction.is_none()).then(|| self.restriction.clone()));
        grant
    }

    fn restrictions(&self) -> impl Iterator<Item = &Restriction> {
        let Credential { root, grant, membership, .. } = &*self.credential;
        [&root.restriction]
            .into_iter()
            .chain(membership.as_ref().map(|it| &it.restriction))
            .chain(&grant.restrictions)
            .chain([&self.restriction])
    }
}

/// Why the key does not grant the workspace that the request names.
pub(in crate::gateway) fn why_not_workspace(
    credential: &Credential,
    map: &HeaderMap,
) -> Option<String> {
    let can_object = matches!(credential.workspaces(), Workspaces::Listed { .. });
    let problem = can_object.then(|| check_workspace(credential, map))?.err()?;
    problem.is_forbidden.then(|| problem.to_string())
}

/// The workspace that a token or a header names, if the key grants it. Empty: the key's usual one.
fn check_workspace<'a>(
    credential: &'a Credential,
    map: &'a HeaderMap,
) -> Result<&'a str, BadHeader> {
    let in_header = single(map, headers::WORKSPACE)?;
    let asked = credential.grant.workspace.as_deref().unwrap_or(in_header);
    match credential.workspaces() {
        Workspaces::Fixed(_) => Ok(""),
        granted if asked.is_empty() || granted.include(asked) => Ok(asked),
        granted => {
            let (key, asked) = (quote(credential.subject()), quote(asked));
            let problem = match credential.membership {
                Some(_) => format!("the groups of {key} give only {granted}, and not {asked}"),
                None => format!(
                    "the key {key} may call only in {granted}; an operator can add {asked} to its \
                     workspaces"
                ),
            };
            Err(BadHeader { is_forbidden: true, ..bad(headers::WORKSPACE, problem) })
        }
    }
}

/// A header's one value, or "" if it is absent.
fn single<'a>(map: &'a HeaderMap, header: &'static str) -> Result<&'a str, BadHeader> {
    let mut all = values(map, header);
    let Some(first) = all.next() else { return Ok("") };
    if all.any(|other| other != first) {
        return Err(bad(header, "it is given twice, with different values"));
    }
    let text = str::from_utf8(first.as_bytes()).map_err(|_| bad(header, "it is not UTF-8"))?;
    bounded(header, text.trim())
}

pub(super) fn bounded<'a>(header: &'static str, value: &'a str) -> Result<&'a str, BadHeader> {
    if value.len() > MAX_VALUE {
        return Err(bad(header, format!("it is longer than {MAX_VALUE} bytes")));
    }
    Ok(value)
}
