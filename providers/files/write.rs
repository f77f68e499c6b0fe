//! `write_file`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Outcome,
    error::{About, Problem},
    folder::Folder,
};
use crate::{
    proto::text::counted,
    providers::sdk::{Context, Structured},
};

pub(super) const DESCRIPTION: &str = "Create a text file, with any missing folders, or replace \
    one whole. The content is written exactly as given. To change part of a file, use edit_file.";

#[derive(Deserialize, JsonSchema)]
pub(super) struct Arguments {
    /// The file, relative to the root folder.
    path: String,
    /// The file's whole new text.
    content: String,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Written {
    path: String,
    bytes: usize,
    /// Whether the file is new.
    created: bool,
}

pub(super) fn run(folder: &Folder, arguments: Arguments, _: &Context) -> Outcome<Written> {
    write(folder, &arguments).about(&arguments.path)
}

fn write(folder: &Folder, arguments: &Arguments) -> Result<Structured<Written>, Problem> {
    let Arguments { path, content } = arguments;
    if path.ends_with('/') {
        return Err(Problem::NotAFile("a folder's name"));
    }
    let path = folder.resolve(path)?;
    let _alone = folder.lock_for_writing();
    // Read, so that a file which is not text is refused rather than lost.
    let earlier = match folder.read_text(&path) {
        Ok((_, metadata)) => Some(metadata),
        Err(Problem::NotFound) => None,
        Err(problem) => return Err(problem),
    };
    folder.replace(&path, content, earlier.as_ref())?;
    let value = Written {
        path: path.display().to_string(),
        bytes: content.len(),
        created: earlier.is_none(),
    };
    let verb = if value.created { "Created" } else { "Replaced" };
    Ok(Structured {
        text: format!("{verb} {} ({}).", value.path, counted(value.bytes, "byte")),
        value,
    })
}
