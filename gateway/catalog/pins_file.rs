//! `toolgate.pins.json`, which `toolgate pin` writes and a gateway reads.

use std::{collections::BTreeMap, fs, path::Path};

use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

use super::Pins;
use crate::{
    common::text::quote,
    gateway::{
        config::{Settings, SettingsError},
        json::{self, Tree},
        schema::{self, Notes, Side},
    },
    proto::{
        Scope,
        v1::{Hints, Tool},
    },
};

/// Its numbers have 64 bits: a longer one stands for the nearest float.
const ROUNDED: u64 = 1;
/// The same, with numbers of any length. It is written only where a schema has such a number.
const EXACT: u64 = 2;
/// The same, with tools' metadata. It is written only where a tool has some.
const WITH_METADATA: u64 = 3;
/// A schema's own limit, and room for an entry around it.
const MAX_DEPTH: usize = 130;

/// Pinned definitions, each checked, in the order of their workspaces and names.
#[derive(Debug, Clone, Default)]
pub struct PinsFile(pub(in crate::gateway) Pins);

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Contents<Schema> {
    version: u64,
    tools: Vec<Entry<Schema>>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry<Schema> {
    workspace: String,
    name: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    title: String,
    #[serde(default)]
    description: String,
    input_schema: Schema,
    #[serde(skip_serializing_if = "Option::is_none")]
    output_schema: Option<Schema>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    hints: BTreeMap<Hint, bool>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    required_model_inputs: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    metadata: Option<Schema>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Hint {
    ReadOnly,
    Idempotent,
    Destructive,
    OpenWorld,
}

impl Settings {
    /// The tools in the pins file, if there is one.
    pub fn load_pins(&self) -> Result<PinsFile, SettingsError> {
        Ok(self.pins.as_deref().map(PinsFile::load).transpose()?.unwrap_or_default())
    }
}

impl PinsFile {
    /// The name that `toolgate pin` gives it.
    pub const USUAL_NAME: &str = "toolgate.pins.json";

    /// Reads and checks a file.
    pub fn load(path: &Path) -> Result<Self, SettingsError> {
        let text = fs::read_to_string(path).map_err(|error| format!("cannot read it: {error}"));
        text.and_then(|text| Self::parse(text.trim_start_matches('\u{feff}')))
            .map_err(|problem| SettingsError::Malformed { path: path.into(), problem })
    }

    fn parse(text: &str) -> Result<Self, String> {
        let outline: Value =
            serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))?;
        if let Some(later) =
            outline["version"].as_u64().filter(|it| !(ROUNDED..=WITH_METADATA).contains(it))
        {
            return Err(format!(
                "its version is {later}, and this Toolgate reads versions {ROUNDED} to {WITH_METADATA}"
            ));
        }
        let contents: Contents<Box<RawValue>> =
            serde_json::from_str(text).map_err(|error| error.to_string())?;
        let compact = |schema: Box<RawValue>| match contents.version {
            ROUNDED => serde_json::from_str::<Value>(schema.get())
                .map(|it| it.to_string())
                .map_err(|it| it.to_string()),
            _ => json::parse(&schema.get().into(), MAX_DEPTH).map(|it| it.to_string()),
        };
        let mut file = Self::default();
        for entry in contents.tools {
            let (workspace, name) =
                (entry.workspace.parse().map_err(|it| format!("{it}"))?, quote(&entry.name));
            let tool = entry
                .into_tool(compact)
                .map_err(|why| format!("a schema of {name} is not JSON: {why}"))?;
            if file.pin(workspace, tool)?.is_some() {
                return Err(format!("{name} is pinned twice"));
            }
        }
        Ok(file)
    }

    /// Returns the definition that it replaces, or why this one cannot be pinned.
    pub fn pin(&mut self, workspace: Scope, tool: Tool) -> Result<Option<Tool>, String> {
        let name = quote(&tool.name);
        let earlier = self
            .0
            .insert(workspace, tool)
            .map_err(|why| format!("{name} cannot be pinned: {why}"))?;
        Ok(earlier.map(|it| it.as_offered().clone()))
    }

    /// Returns whether it was pinned.
    pub fn unpin(&mut self, workspace: &Scope, name: &str) -> bool {
        self.0.remove(workspace, name)
    }

    /// Why no tool of this name can be pinned.
    pub fn check_name(name: &str) -> Result<(), String> {
        Pins::check_name(name)
            .map(drop)
            .map_err(|why| format!("{} cannot be pinned: {why}", quote(name)))
    }

    /// Each definition has its digest.
    pub fn tools(&self) -> impl Iterator<Item = (&Scope, &Tool)> {
        self.0.all().map(|(scope, it)| (scope, it.as_offered()))
    }

    /// The file's text.
    pub fn to_json(&self) -> String {
        let tools =
            Vec::from_iter(self.tools().map(|(workspace, tool)| Entry::new(workspace, tool)));
        let schemas = tools.iter().flat_map(|it| it.output_schema.iter().chain([&it.input_schema]));
        let fits = schemas.flat_map(Tree::numbers).all(|it| it.unrounded().is_some());
        let version = match tools.iter().any(|it| it.metadata.is_some()) {
            true => WITH_METADATA,
            false if fits => ROUNDED,
            false => EXACT,
        };
        pretty(&Contents { version, tools })
    }

    /// One tool's text, with its keys in order, so that a diff of two shows only what matters.
    pub fn comparable(workspace: &Scope, tool: &Tool) -> String {
        let mut entry = tree(&pretty(&Entry { metadata: None, ..Entry::new(workspace, tool) }))
            .unwrap_or(Tree::Null);
        entry.canonicalize();
        pretty(&entry)
    }

    /// How a provider's offer differs from a pin, as a unified diff.
    pub fn diff(workspace: &Scope, pinned: &Tool, offered: &Tool, provider: &str) -> String {
        // An operator must see the invisible characters that they are asked to accept.
        let spelled =
            |it: char| if it.is_ascii() { it.into() } else { it.escape_debug().to_string() };
        let [old, new] = [pinned, offered]
            .map(|it| String::from_iter(Self::comparable(workspace, it).chars().map(spelled)));
        let names = [
            format!("{} as pinned", offered.name),
            format!("{} as {provider:?} offers it", offered.name),
        ];
        similar::TextDiff::from_lines(&old, &new)
            .unified_diff()
            .header(&names[0], &names[1])
            .to_string()
    }
}

fn tree(text: &str) -> Option<Tree> {
    json::parse(&text.into(), MAX_DEPTH).ok()
}

fn pretty(value: &impl Serialize) -> String {
    serde_json::to_string_pretty(value).expect("all of it is JSON") + "\n"
}

impl Entry<Tree> {
    fn new(workspace: &Scope, tool: &Tool) -> Self {
        let Hints { read_only, idempotent, destructive, open_world } =
            tool.hints.unwrap_or_default();
        let hints = [
            (Hint::ReadOnly, read_only),
            (Hint::Idempotent, idempotent),
            (Hint::Destructive, destructive),
            (Hint::OpenWorld, open_world),
        ];
        let read = |text: &str, side| schema::read(text, side, &mut Notes::default());
        Self {
            workspace: workspace.to_string(),
            name: tool.name.clone(),
            title: tool.title.clone(),
            description: tool.description.clone(),
            input_schema: read(&tool.input_schema_json, Side::Input).unwrap_or(Tree::object([])),
            output_schema: read(&tool.output_schema_json, Side::Output),
            hints: hints.into_iter().filter_map(|(hint, value)| Some((hint, value?))).collect(),
            required_model_inputs: tool.required_model_inputs.clone(),
            metadata: tree(&tool.metadata_json),
        }
    }
}

impl<Schema> Entry<Schema> {
    fn into_tool(self, text_of: impl Fn(Schema) -> Result<String, String>) -> Result<Tool, String> {
        let hint = |which| self.hints.get(&which).copied();
        Ok(Tool {
            hints: Some(Hints {
                read_only: hint(Hint::ReadOnly),
                idempotent: hint(Hint::Idempotent),
                destructive: hint(Hint::Destructive),
                open_world: hint(Hint::OpenWorld),
            }),
            name: self.name,
            title: self.title,
            description: self.description,
            input_schema_json: text_of(self.input_schema)?,
            output_schema_json: self.output_schema.map(&text_of).transpose()?.unwrap_or_default(),
            required_model_inputs: self.required_model_inputs,
            digest: String::new(),
            metadata_json: self.metadata.map(text_of).transpose()?.unwrap_or_default(),
        })
    }
}

#[cfg(test)]
mod fuzz {
    use super::*;
    use crate::common::fuzz::*;

    #[test]
    fn fuzz_pins_file() {
        check(&[include_bytes!("../../tests/released/0.1.0/toolgate.pins.json")], |input| {
            let Ok(file) = PinsFile::parse(&texts::<1>(input)[0]) else { return };
            assert_eq!(PinsFile::parse(&file.to_json()).unwrap().to_json(), file.to_json());
        });
    }
}
