//! Fills in the references in an entry's values. What a variable holds is not expanded again.

use std::{path::Path, sync::LazyLock};

use regex::Regex;
use serde_json::Value;

use super::{
    dialect::Dialect,
    entry::{Entry, ValueKind},
};
use crate::{common::text::quote, providers::mcp::personal::MISPLACED};

const COPILOT_SECRET: &str = "COPILOT_MCP_";

static DOLLAR: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$\{(?<braced>(?:\$\{[^{}]*\}|[^}])*)\}|\$(?<bare>[A-Za-z_][A-Za-z0-9_]*)")
        .expect("a valid pattern")
});
static OPENCODE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\{(?<braced>(?:env|file):[^}]+)\}").expect("a valid pattern"));

impl Entry<'_> {
    pub(super) fn expand(&self, text: &str, kind: ValueKind) -> Result<String, String> {
        if text.contains("${user:") {
            return Err(MISPLACED.into());
        }
        let is_literal = matches!(self.dialect, Dialect::Codex | Dialect::Zed);
        let (mut expanded, mut text) = (String::new(), text);
        if text.starts_with("~/") && (kind == ValueKind::Program || !is_literal) {
            (expanded, text) = (self.file.required_variable("HOME")?, &text[1..]);
        }
        let names_secret = text.starts_with(COPILOT_SECRET) && is_name(text);
        if self.dialect == Dialect::Copilot && kind == ValueKind::Value && names_secret {
            return self.file.required_variable(text);
        }
        let syntax = if self.dialect == Dialect::Opencode { &OPENCODE } else { &DOLLAR };
        let (last_word, mut done) = (text.rsplit(' ').next().unwrap_or(text), 0);
        for found in syntax.captures_iter(text).filter(|_| !is_literal) {
            let value = match found.name("braced") {
                Some(reference) => self.braced(reference.as_str(), kind)?,
                None => self.bare(&found["bare"], last_word == &found[0], kind)?,
            };
            if let Some(value) = value {
                expanded.extend([&text[done..found.get_match().start()], &value]);
                done = found.get_match().end();
            }
        }
        let looks_like_reference = last_word
            .strip_prefix('$')
            .is_some_and(|it| is_usual_name(it) || it.starts_with('{') && it.ends_with('}'));
        if done == 0 && kind == ValueKind::Value && looks_like_reference {
            self.warn("a value that looks like a variable is passed as it is written, as its client would");
        }
        Ok(expanded + &text[done..])
    }

    /// `$NAME`. None leaves it as it is written.
    fn bare(
        &self,
        name: &str,
        stands_alone: bool,
        kind: ValueKind,
    ) -> Result<Option<String>, String> {
        let expands = match self.dialect {
            Dialect::Gemini => true,
            Dialect::Copilot => kind == ValueKind::Value || name.starts_with(COPILOT_SECRET),
            _ => false,
        };
        // `pa$word` is more likely a password than a variable that is not set.
        match expands
            && (stands_alone && is_usual_name(name) || self.file.variable(name)?.is_some())
        {
            true => self.inherited(name, kind),
            false => Ok(None),
        }
    }

    /// `${REFERENCE}`. None leaves it as it is written.
    fn braced(&self, reference: &str, kind: ValueKind) -> Result<Option<String>, String> {
        let (name, default) =
            reference.split_once(":-").map_or((reference, None), |it| (it.0, Some(it.1)));
        if let Some(value) = self.built_in(name) {
            return Ok(Some(value));
        }
        let variable = |name, default: Option<&str>| match default {
            None => self.file.required_variable(name).map(Some),
            Some(default) => match self.file.variable(name)?.filter(|it| !it.is_empty()) {
                None if kind == ValueKind::InputDefault => self.expand(default, kind).map(Some),
                None => self.expand(default, ValueKind::Other).map(Some),
                value => Ok(value),
            },
        };
        match name.split_once([':', '.']) {
            None if name == "userHome" => variable("HOME", default),
            None if name == "CLAUDE_PLUGIN_DATA" && self.file.layout.is_plugin => {
                self.file.make_plugin_data().map(Some)
            }
            None if is_name(name) && default.is_none() => self.inherited(name, kind),
            None if is_name(name) => variable(name, default),
            Some(("env", name))
                if self.dialect == Dialect::Opencode && self.file.variable(name)?.is_none() =>
            {
                self.warn(&format!("{} is not set, and is empty as in opencode", quote(name)));
                Ok(Some(String::new()))
            }
            Some(("env", name)) => variable(name, default),
            Some(("localEnv" | "containerEnv", name)) => match name.split_once(':') {
                Some((name, default)) => variable(name, Some(default)),
                None => variable(name, default),
            },
            Some(("input" | "user_config", id)) if kind != ValueKind::InputDefault => {
                self.input(id).map(Some)
            }
            Some(("file", path)) => self.content_of(path).map(Some),
            Some(("workspaceFolder", name)) => self.workspace_folder(name).map(Some),
            _ if kind == ValueKind::Script => Ok(None),
            _ => Err("it has a ${…} that only its client can fill in; use ${VARIABLE}, or ${user:NAME} for each person's own secret".into()),
        }
    }

    fn inherited(&self, name: &str, kind: ValueKind) -> Result<Option<String>, String> {
        // Servers such as mcp-remote fill their arguments in from their own environment.
        let is_own = matches!(kind, ValueKind::Argument | ValueKind::Script)
            && self.environment.get(name).is_some_and(Option::is_some);
        match self.file.variable(name)? {
            _ if is_own && self.personal.0.iter().any(|it| it.0 == name) => Ok(None),
            _ if is_own && self.dialect == Dialect::ClaudeDesktop => Ok(None),
            None if is_own || kind == ValueKind::Script => Ok(None),
            _ => self.file.required_variable(name).map(Some),
        }
    }

    pub(super) fn built_in(&self, name: &str) -> Option<String> {
        let layout = &self.file.layout;
        let path = match name {
            "workspaceFolder"
            | "workspaceRoot"
            | "localWorkspaceFolder"
            | "containerWorkspaceFolder" => {
                if layout.is_user_wide && layout.folder != self.file.context.project {
                    self.warn(&format!("${{{name}}} is {}", layout.folder.display()));
                }
                &layout.folder
            }
            "workspaceFolderBasename" | "localWorkspaceFolderBasename" => {
                Path::new(layout.folder.file_name().unwrap_or_default())
            }
            "CLAUDE_PLUGIN_ROOT" | "extensionPath" => &layout.folder,
            "CLAUDE_PROJECT_DIR" | "workspacePath" | "cwd" => self.file.project(),
            "pathSeparator" | "/" => Path::new("/"),
            _ => return None,
        };
        Some(path.display().to_string())
    }

    /// What the client would ask its user for.
    fn input(&self, id: &str) -> Result<String, String> {
        let name = id.replace(|it: char| !it.is_ascii_alphanumeric(), "_").to_ascii_uppercase();
        let name = format!("TOOLGATE_INPUT_{name}");
        let root = &self.file.root;
        let lists = ["", "/mcp", "/settings/mcp", "/customizations/vscode/mcp"];
        let inputs = lists.iter().filter_map(|it| root.pointer(it)?["inputs"].as_array()).flatten();
        let manifest = self.file.manifest()?;
        let of_plugin = [root, &manifest].map(|it| &it["userConfig"][id]);
        let declared = inputs.filter(|it| it["id"] == id).chain(of_plugin);
        let default = declared.map(|it| &it["default"]).find(|it| !it.is_null());
        match ((self.file.context.variables)(&name), default) {
            (Some(given), _) => Ok(given),
            (None, Some(Value::String(default))) => self.expand(default, ValueKind::InputDefault),
            (None, Some(default @ (Value::Number(_) | Value::Bool(_)))) => Ok(default.to_string()),
            _ => Err(format!("nobody can be asked for the input {}; set {name}", quote(id))),
        }
    }

    fn content_of(&self, path: &str) -> Result<String, String> {
        let path = match path.strip_prefix("~/") {
            Some(below) => Path::new(&self.file.required_variable("HOME")?).join(below),
            None => self.file.path.with_file_name("").join(path),
        };
        Ok(self.named_file(&path)?.trim().into())
    }

    pub(super) fn named_file(&self, path: &Path) -> Result<String, String> {
        let text =
            self.file.sources.text(path).map_err(|why| format!("{}: {why}", path.display()))?;
        text.ok_or_else(|| format!("cannot read {}: there is no such file", path.display()))
    }

    /// One of the folders of a `.code-workspace`, or the project by its own name.
    fn workspace_folder(&self, name: &str) -> Result<String, String> {
        let folders = self.file.root["folders"].as_array().into_iter().flatten();
        let folders = folders.filter_map(|it| {
            Some((
                it["name"].as_str(),
                self.file.path.with_file_name("").join(it["path"].as_str()?),
            ))
        });
        let mut folders = folders.chain([(None, self.file.layout.folder.clone())]);
        let found =
            folders.find(|(given, path)| given.map_or(path.ends_with(name), |it| it == name));
        let (_, path) =
            found.ok_or_else(|| format!("no workspace folder is named {}", quote(name)))?;
        Ok(path.components().as_path().display().to_string())
    }
}

fn is_name(text: &str) -> bool {
    text.starts_with(|it: char| !it.is_ascii_digit())
        && text.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
}

fn is_usual_name(text: &str) -> bool {
    is_name(text) && !text.contains(char::is_lowercase)
}
