//! `read_file`.

use std::fmt::Write;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Outcome,
    error::{About, Problem},
    folder::Folder,
    text,
};
use crate::{
    proto::text::counted,
    providers::sdk::{Context, Structured},
};

pub(super) const DESCRIPTION: &str = "Read a UTF-8 text file. Each line comes after its number \
    and a tab, which are not part of the file. Up to 2,000 lines and 100 KB are returned at a \
    time; the result says how to continue.";
const USUAL_LINES: usize = 2000;
const PAGE_BYTES: usize = 100_000;

#[derive(Deserialize, JsonSchema)]
pub(super) struct Arguments {
    /// The file, relative to the root folder.
    path: String,
    /// The number of the first line to read. Default 1.
    offset: Option<usize>,
    /// How many lines to read. Default 2000.
    #[schemars(range(min = 1))]
    limit: Option<usize>,
    /// The character of the first line to start at, to continue a very long line. Default 1.
    #[schemars(range(min = 1))]
    column: Option<usize>,
}

#[derive(Default, Serialize, JsonSchema)]
pub(super) struct Page {
    path: String,
    /// The lines without numbers, each ended by LF unless it is cut.
    content: String,
    first_line: usize,
    total_lines: usize,
    /// Present if there is more to read.
    #[serde(skip_serializing_if = "Option::is_none")]
    next_offset: Option<usize>,
    /// Present if the last line is cut.
    #[serde(skip_serializing_if = "Option::is_none")]
    next_column: Option<usize>,
}

pub(super) fn run(folder: &Folder, arguments: Arguments, _: &Context) -> Outcome<Page> {
    read(folder, &arguments).about(&arguments.path)
}

fn read(folder: &Folder, arguments: &Arguments) -> Result<Structured<Page>, Problem> {
    let path = folder.resolve(&arguments.path)?;
    let (whole, _) = folder.read_text(&path)?;
    let body = text::split_mark(&whole).1;
    let (first_line, total_lines) =
        (arguments.offset.unwrap_or(1).max(1), text::lines(body).count());
    if first_line > total_lines.max(1) {
        let has = counted(total_lines, "line");
        return Err(Problem::OutOfRange(format!(
            "has {has}, so offset {first_line} is past its end"
        )));
    }

    let mut page =
        Page { path: path.display().to_string(), first_line, total_lines, ..Page::default() };
    let mut numbered = String::new();
    let column = arguments.column.unwrap_or(1);
    for (number, mut line) in (1..).zip(text::lines(body)).skip(first_line - 1) {
        let is_first = number == first_line;
        if number - first_line == arguments.limit.unwrap_or(USUAL_LINES)
            || !is_first && numbered.len() + line.len() > PAGE_BYTES
        {
            page.next_offset = Some(number);
            break;
        }
        if is_first && column > 1 {
            let (start, _) = line.char_indices().nth(column - 1).ok_or_else(|| {
                Problem::OutOfRange(format!("has no column {column} in line {number}"))
            })?;
            line = &line[start..];
        }
        let shown = &line[..line.floor_char_boundary(PAGE_BYTES)];
        let _ = writeln!(numbered, "{number:>6}\t{shown}");
        page.content += shown;
        if shown.len() < line.len() {
            (page.next_offset, page.next_column) =
                (Some(number), Some(column + shown.chars().count()));
            break;
        }
        page.content.push('\n');
    }
    numbered += &match (page.next_offset, page.next_column) {
        (Some(line), Some(column)) => format!(
            "[Line {line} is cut at 100 KB. Continue with offset {line} and column {column}.]"
        ),
        (Some(next), None) => format!(
            "[Lines {first_line} to {} of {total_lines}. Continue with offset {next}.]",
            next - 1
        ),
        _ if total_lines == 0 => "[The file is empty.]".into(),
        _ => String::new(),
    };
    Ok(Structured { text: numbered, value: page })
}
