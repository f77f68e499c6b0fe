//! Reads the list of servers that a desktop client, an editor or a coding agent keeps.
//!
//! It yields descriptions of servers, and does not know how one is started or spoken to.

mod auth;
mod dialect;
mod entry;
mod env_file;
mod environment;
mod keys;
mod limits;
mod lists;
mod openapi;
mod policy;
mod sources;
#[cfg(test)]
mod tests;
mod variables;

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    time::Duration,
};

use serde_json::Value;

pub(super) use self::sources::Sources;
use self::{dialect::Layout, entry::Entry, policy::Policy};
use super::server::Desired;
use crate::common::text::quote;

/// What a file is read with.
pub(super) struct Context<'a> {
    /// Where a file that is for all of a user's projects is used. Absolute.
    pub project: &'a Path,
    pub variables: &'a dyn Fn(&str) -> Option<String>,
    /// The flag's.
    pub start_timeout: Duration,
}

pub(super) struct Contents {
    /// Each server that is not disabled, or why it is left out.
    pub servers: BTreeMap<String, Result<Desired, String>>,
    pub warnings: Vec<String>,
}

/// No message repeats a value from a file, which may be a key.
pub(super) fn read(
    path: &Path,
    context: &Context<'_>,
    sources: &Sources,
) -> Result<Contents, String> {
    let path = std::path::absolute(path).map_err(|error| error.to_string())?;
    let root = sources.document(&path)?.ok_or("cannot read it: there is no such file")?;
    let home = (context.variables)("HOME").map(PathBuf::from);
    let layout = Layout::of(&path, &root, home.as_deref(), context.project, sources);
    let (client_variables, warnings) = Default::default();
    let mut file = File { path, root, layout, home, context, sources, client_variables, warnings };
    file.client_variables = file.read_client_variables()?;
    let policy = Policy::of(&file)?;
    let (mut servers, mut ignored) = (BTreeMap::new(), BTreeMap::<_, BTreeSet<_>>::new());
    for (name, value) in &lists::entries(&file)? {
        match Entry::read(&file, name, value, &policy) {
            Ok(None) => {}
            Ok(Some((server, keys))) => {
                for key in keys {
                    ignored.entry(key).or_default().insert(quote(name));
                }
                servers.insert(name.clone(), Ok(server));
            }
            Err(why) => drop(servers.insert(name.clone(), Err(why))),
        }
    }
    for (key, names) in ignored {
        file.warn(format!(
            "the key {} of {} is ignored",
            quote(&key),
            Vec::from_iter(names).join(", ")
        ));
    }
    Ok(Contents { servers, warnings: file.warnings.into_inner() })
}

/// A file while it is read.
struct File<'a> {
    path: PathBuf,
    root: Value,
    layout: Layout,
    home: Option<PathBuf>,
    context: &'a Context<'a>,
    sources: &'a Sources,
    client_variables: BTreeMap<String, String>,
    warnings: RefCell<Vec<String>>,
}

impl File<'_> {
    fn warn(&self, warning: String) {
        self.warnings.borrow_mut().push(warning);
    }

    fn variable(&self, name: &str) -> Result<Option<String>, String> {
        match name.starts_with("TOOLGATE_") {
            true => Err(format!("{} is Toolgate's own, and no server gets it", quote(name))),
            false => {
                Ok(self.client_variables.get(name).cloned().or((self.context.variables)(name)))
            }
        }
    }

    fn required_variable(&self, name: &str) -> Result<String, String> {
        self.variable(name)?.ok_or_else(|| {
            format!(
                "the variable {} is not set; if the server can do without, set it to nothing",
                quote(name)
            )
        })
    }

    /// Where its servers are used.
    fn project(&self) -> &Path {
        self.layout.project.as_deref().unwrap_or(self.context.project)
    }

    /// A file of the same client that bears on this one. Null if there is none.
    fn related(&self, path: &Path) -> Result<Value, String> {
        self.sources.related(path).map_err(|problem| format!("{}: {problem}", path.display()))
    }
}
