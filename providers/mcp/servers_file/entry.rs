//! Turns one entry into a server.

use std::{collections::BTreeMap, path::PathBuf};

use serde_json::Value;

use super::{
    File,
    dialect::Dialect,
    env_file,
    keys::{Key, Keys},
    policy::Policy,
};
use crate::{
    common::text::quote,
    providers::mcp::{
        personal::{PersonalValues, Template},
        server::{Desired, Server, Target},
        tool_filter::{ToolFilter, without_arguments},
    },
};

const OFF: [&str; 2] = ["disabled", "disable"];
const ON: [&str; 4] = ["enabled", "enable", "active", "isActive"];
const URLS: [&str; 3] = ["httpUrl", "serverUrl", "url"];
pub(super) const HEADERS: [&str; 2] = ["headers", "http_headers"];
const SHELLS: [&str; 5] = ["sh", "bash", "dash", "zsh", "fish"];

pub(super) struct Entry<'a> {
    pub file: &'a File<'a>,
    pub name: &'a str,
    pub dialect: Dialect,
    pub keys: Keys<'a>,
    /// What it sets for its process. None removes a variable.
    pub environment: BTreeMap<String, Option<String>>,
    /// Keys to warn of, beside those that are left over.
    pub ignored: Vec<String>,
    pub personal: PersonalValues,
}

/// Where a text stands in its entry.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ValueKind {
    /// The command, or another path.
    Program,
    Argument,
    /// What a shell is given to run, which has variables of its own.
    Script,
    /// That of a header or a variable.
    Value,
    /// The default of an input, which may name no input.
    InputDefault,
    Other,
}

impl<'a> Entry<'a> {
    /// The server, and its keys that are ignored. None if it is disabled.
    pub(super) fn read(
        file: &'a File<'a>,
        name: &'a str,
        value: &'a Value,
        policy: &Policy,
    ) -> Result<Option<(Desired, Vec<String>)>, String> {
        let keys =
            Keys::of(value.as_object().ok_or("it is not an object with a command or a url")?);
        let dialect = file.layout.dialect.of_entry(value);
        let mut entry = Self {
            file,
            name,
            dialect,
            keys,
            environment: BTreeMap::new(),
            ignored: Vec::new(),
            personal: PersonalValues::default(),
        };
        if is_switched_off(&mut entry.keys)? {
            return Ok(None);
        }
        if name.is_empty() {
            return Err("its name is empty".into());
        }
        policy.check_name(name)?;
        if let Some(spec) = entry.keys.first(&["openapi", "spec"]) {
            let api = entry.api(spec, policy)?;
            entry.ignored.extend(entry.keys.finish()?);
            return Ok(Some((Desired::Api(api.into()), entry.ignored)));
        }
        let target = entry.target()?;
        policy.check_target(name, &target)?;
        let mut tool_filter = entry.tool_filter()?;
        policy.restrict(name, &mut tool_filter);
        let (call_timeout, start_timeout) = entry.limits()?;
        let is_shared = entry.keys.first(&["shared"]).map(Key::flag).transpose()?;
        let auth = entry.auth()?;
        entry.ignored.extend(entry.keys.finish()?);
        let server = Server {
            is_isolated: false,
            name: name.into(),
            target,
            personal: entry.personal,
            auth,
            tool_filter,
            is_shared,
            call_timeout,
            start_timeout,
        };
        Ok(Some((Desired::Server(server.checked()?.into()), entry.ignored)))
    }

    pub(super) fn warn(&self, what: &str) {
        self.file.warn(format!("server {}: {what}", quote(self.name)));
    }

    fn target(&mut self) -> Result<Target, String> {
        let mut is_remote = None;
        for key in self.keys.all(&["type", "transport", "transportType"]) {
            match &*key.text()?.replace(['_', '-'], "").to_ascii_lowercase() {
                "stdio" | "local" => is_remote = is_remote.or(Some(false)),
                "http" | "https" | "streamablehttp" | "sse" | "remote" | "url" => {
                    is_remote = is_remote.or(Some(true));
                }
                "ws" | "websocket" => return Err("the bridge does not speak WebSocket".into()),
                _ => self.ignored.push(key.name.into()),
            }
        }
        if self
            .keys
            .all(&["environment_id", "experimental_environment"])
            .iter()
            .any(|it| *it.value != "local")
        {
            return Err("it is to run on another machine".into());
        }
        let is_set = |key: &Key<'_>| *key.value != "";
        let command = self.keys.first(&["command", "path"]).filter(is_set);
        let url = self.keys.first(&URLS).filter(is_set);
        let prefers_url = is_remote.unwrap_or(self.dialect == Dialect::Gemini);
        match (command, url) {
            (_, Some(url)) if prefers_url || command.is_none() => {
                self.ignored.extend(command.map(|it| it.name.into()));
                self.ignore(&["args", "env", "environment", "envFile", "cwd"]);
                self.http(url)
            }
            (Some(command), _) => {
                self.ignored.extend(url.map(|it| it.name.into()));
                self.ignore(&HEADERS);
                self.stdio(command)
            }
            _ if self.dialect == Dialect::Zed => {
                Err("a Zed extension starts it; give it a command".into())
            }
            _ => Err("it has neither a command nor a url".into()),
        }
    }

    /// For keys of the other transport. Clients write empty ones by themselves.
    fn ignore(&mut self, names: &[&str]) {
        let is_empty = |it: &Value| {
            it.as_array().is_some_and(Vec::is_empty)
                || it.as_object().is_some_and(|it| it.is_empty())
        };
        let keys = self.keys.all(names).into_iter().filter(|it| !is_empty(it.value));
        self.ignored.extend(keys.map(|it| it.name.into()));
    }

    fn http(&mut self, url: Key<'_>) -> Result<Target, String> {
        let url = self.expand(url.text()?, ValueKind::Other)?;
        let mut headers = Vec::new();
        for key in self.keys.all(&HEADERS) {
            for (name, value) in key.pairs()? {
                if let Some(value) = value {
                    headers.extend(self.value_of(name, "", &value)?.map(|it| (name, it)));
                }
            }
        }
        for key in self.keys.all(&["env_http_headers"]) {
            for (name, variable) in key.pairs()? {
                let variable = variable.unwrap_or_default();
                match self.file.variable(&variable)?.filter(|it| !it.trim().is_empty()) {
                    Some(value) => headers.push((name, value)),
                    // As in Codex. The name may be a key that was put there by mistake.
                    None => {
                        self.warn(&format!("{} is not sent: its variable is not set", quote(name)))
                    }
                }
            }
        }
        if let Some(key) = self.keys.first(&["bearer_token"]) {
            let value = self.value_of("authorization", "Bearer ", key.text()?)?;
            headers.extend(value.map(|it| ("authorization", it)));
        }
        if let Some(key) = self.keys.first(&["bearer_token_env_var"]) {
            let name = key.text()?;
            let token =
                self.file.variable(name)?.filter(|it| !it.is_empty()).ok_or_else(|| match name
                    .contains(char::is_lowercase)
                {
                    true => format!("the variable that {} names is not set", quote(key.name)),
                    false => format!("the variable {} is not set", quote(name)),
                })?;
            headers.push(("authorization", format!("Bearer {token}")));
        }
        // A client logs in only if the server refuses this header.
        let mut names =
            headers.iter().map(|it| it.0).chain(self.personal.0.iter().map(|it| &*it.0));
        if names.any(|it| it.eq_ignore_ascii_case("authorization")) {
            self.ignore(&["oauth"]);
        }
        Target::http(&url, headers.iter().map(|(name, value)| (*name, &**value)))
    }

    /// Of a header or a variable. None if each subject has its own.
    fn value_of(&mut self, name: &str, prefix: &str, text: &str) -> Result<Option<String>, String> {
        let value = Template::parse(text, |it| self.expand(it, ValueKind::Value))?;
        Ok(self.personal.keep_if_personal(name, value.after(prefix)))
    }

    fn stdio(&mut self, command: Key<'_>) -> Result<Target, String> {
        self.read_environment()?;
        let folder = match self.keys.first(&["cwd", "workingDirectory"]) {
            Some(key) => Some(self.path(key.text()?)?),
            None => self.file.layout.project.clone(),
        };
        let mut arguments = Vec::new();
        if let Some(key) = self.keys.first(&["args"]) {
            arguments = key.list()?.iter().map(|it| key.scalar(it)).collect::<Result<_, _>>()?;
        }
        let mut words = match command.value {
            Value::Array(words) => {
                words.iter().map(|it| command.scalar(it)).collect::<Result<_, _>>()?
            }
            _ => vec![command.text()?.to_owned()],
        };
        // Some clients take a whole command line here.
        if let (Value::String(line), []) = (command.value, &arguments[..]) {
            let whole = self.expand(line, ValueKind::Program).unwrap_or_default();
            let kind = self.file.sources.kind(&folder.clone().unwrap_or_default().join(&whole));
            if whole.is_empty() || !kind.is_some_and(|it| it.is_file()) {
                words = shlex::split(line).ok_or("its command has an unclosed quote")?;
            }
        }
        words.extend(arguments);
        let (program, arguments) = words.split_first().ok_or("its command is empty")?;
        let is_shell = |word: &String| SHELLS.contains(&word.rsplit('/').next().unwrap_or(word));
        let arguments = arguments.iter().enumerate().map(|(index, argument)| {
            let flag = words[index].strip_prefix('-').filter(|it| !it.starts_with('-'));
            let is_script =
                flag.is_some_and(|it| it.ends_with('c')) && words[..index].iter().any(is_shell);
            self.expand(argument, if is_script { ValueKind::Script } else { ValueKind::Argument })
        });
        Ok(Target::Stdio {
            program: self.expand(program, ValueKind::Program)?,
            arguments: arguments.collect::<Result<_, _>>()?,
            variables: self.environment.clone().into_iter().collect(),
            folder,
        })
    }

    fn read_environment(&mut self) -> Result<(), String> {
        let (file, layout) = (self.file, &self.file.layout);
        if layout.dialect == Dialect::ClaudeCode {
            let own = file.client_variables.iter().filter(|it| !it.0.starts_with("TOOLGATE_"));
            self.environment.extend(own.map(|(name, it)| (name.clone(), Some(it.clone()))));
            let plugin = layout.is_plugin.then_some("CLAUDE_PLUGIN_ROOT");
            for name in plugin.into_iter().chain(["CLAUDE_PROJECT_DIR"]) {
                self.environment.insert(name.into(), self.built_in(name));
            }
        }
        for key in self.keys.all(&["env_vars"]) {
            if key.list()?.iter().any(|it| it["source"] == "remote") {
                return Err("it is to run on another machine".into());
            }
            for name in key.names()? {
                self.environment.insert(name.into(), file.variable(name)?);
            }
        }
        for key in self.keys.all(&["envFile"]) {
            let path = self.path(key.text()?)?;
            let (variables, warnings) = env_file::parse(&self.named_file(&path)?);
            self.environment.extend(variables.into_iter().map(|(name, it)| (name, Some(it))));
            warnings.into_iter().for_each(|it| file.warn(format!("{}: {it}", path.display())));
        }
        for key in self.keys.all(&["env", "environment"]) {
            for (name, value) in key.pairs()? {
                if name.is_empty() || name.contains(['=', '\0']) {
                    return Err(format!("its {} has an illegal name", quote(key.name)));
                }
                // A personal one counts as set, for the arguments that name it.
                let value = value.map(|it| self.value_of(name, "", &it)).transpose()?;
                self.environment.insert(name.into(), value.map(Option::unwrap_or_default));
            }
        }
        Ok(())
    }

    fn path(&self, text: &str) -> Result<PathBuf, String> {
        Ok(self
            .file
            .layout
            .folder
            .join(self.expand(text, ValueKind::Program)?)
            .components()
            .collect())
    }

    pub(super) fn tool_filter(&mut self) -> Result<ToolFilter, String> {
        let mut tool_filter = ToolFilter::default();
        for key in self.keys.all(&["tools", "includeTools", "enabledTools", "allowedTools"]) {
            let Value::Object(tools) = key.value else {
                let names = key.names()?.into_iter().map(without_arguments);
                tool_filter.named.extend(names.clone().map(String::from));
                tool_filter.add("", [("*", false)].into_iter().chain(names.map(|it| (it, true))));
                continue;
            };
            if key.name != "tools" {
                return Err(key.wrong_type());
            }
            // Codex has a table for each tool, which says when its user is asked.
            for (tool, value) in tools {
                let is_on = if let Value::Object(table) = value {
                    let mut keys = Keys::of(table);
                    let is_off = is_switched_off(&mut keys)?;
                    self.ignored.extend(keys.finish()?);
                    !is_off
                } else {
                    Key { name: key.name, value }.flag()?
                };
                tool_filter.add("", [(&**tool, is_on)]);
            }
        }
        let denying =
            ["excludeTools", "disabledTools", "blockedTools", "deniedTools", "disallowedTools"];
        for key in self.keys.all(&denying) {
            for written in key.names()? {
                // A deny list may name a tool as a client or the gateway lists it.
                let (name, tool) = (self.name, without_arguments(written));
                let short = [format!("{name}__"), format!("mcp__{name}__")];
                let short = short.iter().find_map(|it| tool.strip_prefix(it)).unwrap_or(tool);
                tool_filter.add("", [(tool, false), (short, false)]);
                tool_filter.named.push(short.into());
            }
        }
        Ok(tool_filter)
    }
}

fn is_switched_off(keys: &mut Keys<'_>) -> Result<bool, String> {
    for (names, off) in [(&OFF[..], true), (&ON, false)] {
        for key in keys.all(names) {
            if key.flag()? == off {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
