//! Modes, and the `[profiles.NAME]` tables.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::{Glob, Settings};
use crate::{common::text::quote, proto::ToolName};

/// How a caller is shown its tools.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Mode {
    /// Each is listed.
    #[default]
    Direct,
    /// Only `run_code` is, whose scripts call them.
    Code,
    /// Three tools are, which find and call them.
    Search,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for Mode {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        match word {
            "direct" => Ok(Self::Direct),
            "code" => Ok(Self::Code),
            "search" => Ok(Self::Search),
            _ => Err(format!("{} is not direct, code or search", quote(word))),
        }
    }
}

/// A view of the tools that is served at `/mcp/NAME`. It only narrows.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Profile {
    /// None: every tool that the credential allows.
    pub allow: Option<Vec<Glob>>,
    /// The tools that it hides.
    pub deny: Vec<Glob>,
    /// It holds unless the credential fixes another.
    pub mode: Option<Mode>,
    /// It holds unless a token fixes another.
    pub model: Option<String>,
}

impl Settings {
    pub(super) fn validate_profiles(&self) -> Result<(), String> {
        for (name, profile) in &self.profiles {
            let problem = match profile.model.as_deref() {
                _ if name.parse::<ToolName>().is_err() => {
                    "needs a name of 1 to 64 letters, digits, _ and -".into()
                }
                Some(model) if !self.models.contains_key(model) => format!(
                    "has a model that is not declared; add [models.{}] with its input",
                    quote(model)
                ),
                _ => continue,
            };
            return Err(format!("the profile {} {problem}", quote(name)));
        }
        Ok(())
    }
}
