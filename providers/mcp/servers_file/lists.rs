//! Finds the entries in a file.

use serde_json::{Map, Value};

use super::{File, dialect::Dialect};
use crate::common::text::{counted, quote};

const LISTS: [&str; 11] = [
    "/mcpServers",
    "/servers",
    "/mcp_servers",
    "/context_servers",
    "/mcp/servers",
    "/mcp.servers",
    "/settings/mcp/servers",
    "/settings/mcp.servers",
    "/customizations/vscode/mcp/servers",
    "/customizations/vscode/settings/mcp/servers",
    "/customizations/vscode/settings/mcp.servers",
];

type Entries = Map<String, Value>;

pub(super) fn entries(file: &File<'_>) -> Result<Entries, String> {
    let mut lists = Vec::new();
    for pointer in LISTS {
        match file.root.pointer(pointer) {
            None | Some(Value::Null) => {}
            Some(Value::Object(list)) => lists.push(list.clone()),
            Some(paths) if file.layout.is_plugin => lists.extend(named_by_plugin(file, paths)?),
            Some(_) => return Err(format!("its {} is not an object", quote(&pointer[1..]))),
        }
    }
    if lists.is_empty() {
        lists.extend(match file.layout.dialect {
            Dialect::Opencode => file.root["mcp"].as_object().cloned(),
            _ => unwrapped(file),
        });
    }
    let of_project = of_project(file);
    if lists.is_empty() && of_project.is_none() && !file.layout.may_lack_list {
        return Err(r#"it has no "mcpServers" object, nor another client's list of servers"#.into());
    }
    let mut entries = Entries::new();
    for (name, entry) in lists.into_iter().flatten() {
        if entries.get(&name).is_some_and(|first| *first != entry) {
            file.warn(format!("two lists have a server {}; the first is used", quote(&name)));
        }
        entries.entry(name).or_insert(entry);
    }
    entries.extend(of_project.into_iter().flatten());
    entries.retain(|name, entry| entry.is_object() || !is_comment(name));
    Ok(entries)
}

pub(super) fn is_comment(key: &str) -> bool {
    key.starts_with(['_', '$', '#', '/']) || key == "comment"
}

/// A plugin's file is the list itself. Other settings may hold a `command` too, which must not run.
fn unwrapped(file: &File<'_>) -> Option<Entries> {
    let is_entry = |it: &Value| {
        ["command", "url", "serverUrl", "httpUrl", "transport", "openapi"]
            .iter()
            .any(|key| it.get(key).is_some())
    };
    let name = file.path.file_name()?.to_string_lossy();
    let mut list = file.root.as_object()?.clone();
    list.retain(|key, value| !is_comment(key) && key != "inputs" || is_entry(value));
    let is_list = match name.contains("mcp") {
        true => list.values().any(is_entry),
        false => !list.is_empty() && list.values().all(is_entry) && name != "settings.json",
    };
    is_list.then_some(list)
}

/// A plugin's manifest may name the files that hold its servers.
fn named_by_plugin(file: &File<'_>, paths: &Value) -> Result<Vec<Entries>, String> {
    let paths = paths.as_array().map_or(std::slice::from_ref(paths), Vec::as_slice);
    let list = |path: &Value| {
        let root = match path.as_str() {
            Some(path) => file.related(&file.layout.folder.join(path))?,
            None => path.clone(),
        };
        let list = root.get("mcpServers").unwrap_or(&root).as_object().cloned();
        list.ok_or_else(|| {
            r#"its "mcpServers" names a file that is missing or has no servers"#.into()
        })
    };
    paths.iter().map(list).collect()
}

/// `~/.claude.json` has servers for each project, which replace the user's of the same name.
fn of_project(file: &File<'_>) -> Option<Entries> {
    let projects = file.root["projects"].as_object()?;
    let own = claude_project(file, &file.root);
    let has_servers = |it: &Value| it["mcpServers"].as_object().is_some_and(|it| !it.is_empty());
    let others = projects.values().filter(|it| has_servers(it) && !std::ptr::eq(*it, own)).count();
    if others > 0 {
        let others = counted(others, "other project");
        file.warn(format!("it also has servers of {others}, which --project would choose"));
    }
    own["mcpServers"].as_object().cloned()
}

/// What `~/.claude.json` says of the project, which it knows by its own path or its repository's.
pub(super) fn claude_project<'a>(file: &File<'_>, state: &'a Value) -> &'a Value {
    let project = file.project().canonicalize().unwrap_or_else(|_| file.project().into());
    let repository = project.ancestors().find(|it| file.sources.kind(&it.join(".git")).is_some());
    let paths = [Some(&*project), repository].into_iter().flatten();
    paths.filter_map(|it| state["projects"].get(it.to_str()?)).next().unwrap_or(&Value::Null)
}
