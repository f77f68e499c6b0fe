//! `edit_file`.
//!
//! A model reads and writes LF whatever the file has. So the match is found in a view of the file
//! with LF ends, and only the part that differs is spliced into the real text.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Outcome,
    error::{About, Problem},
    folder::{Folder, LARGEST_FILE},
    text,
};
use crate::{
    proto::text::counted,
    providers::sdk::{Context, Structured},
};

pub(super) const DESCRIPTION: &str = "Replace text in a file. old must occur exactly once, \
    unless replace_all is set. Copy it exactly, with its indentation and without line numbers. \
    Write line breaks as \\n: the file keeps its own kind.";
const LINES_NAMED: usize = 10;

#[derive(Deserialize, JsonSchema)]
pub(super) struct Arguments {
    /// The file, relative to the root folder.
    path: String,
    /// The text to replace.
    #[schemars(length(min = 1))]
    old: String,
    /// What to put in its place.
    new: String,
    /// Replace every occurrence. Default false.
    replace_all: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Edited {
    path: String,
    replacements: usize,
    /// The line of the first one.
    line: usize,
}

pub(super) fn run(folder: &Folder, arguments: Arguments, _: &Context) -> Outcome<Edited> {
    edit(folder, &arguments).about(&arguments.path)
}

fn edit(folder: &Folder, arguments: &Arguments) -> Result<Structured<Edited>, Problem> {
    let path = folder.resolve(&arguments.path)?;
    let _alone = folder.lock_for_writing();
    let (whole, metadata) = folder.read_text(&path)?;
    let Change { text, replacements, line } =
        apply(&whole, &arguments.old, &arguments.new, arguments.replace_all == Some(true))?;
    folder.replace(&path, &text, Some(&metadata))?;
    let path = path.display().to_string();
    let text =
        format!("Made {} in {path}, from line {line}.", counted(replacements, "replacement"));
    Ok(Structured { text, value: Edited { path, replacements, line } })
}

#[derive(Debug)]
struct Change {
    text: String,
    replacements: usize,
    line: usize,
}

fn apply(whole: &str, old: &str, new: &str, all: bool) -> Result<Change, Problem> {
    if old == new {
        return Err(Problem::NoChange);
    }
    let (mark, body) = text::split_mark(whole);
    // A caller that writes CR means the very bytes.
    let view = if old.contains('\r') { View::exact(body) } else { View::with_lf_ends(body) };
    let first = view.text.find(old).ok_or_else(|| Problem::NoMatch(hint(&view.text, old)))?;
    if !all {
        require_one(&view, old, first)?;
    }

    let (kept_before, kept_after) = common_ends(old, new);
    let inserted = &new[kept_before..new.len() - kept_after];
    let (mut text, mut copied, mut replacements) = (mark.to_owned(), 0, 0);
    for (at, _) in view.text.match_indices(old) {
        let (start, end) = (at + kept_before, at + old.len() - kept_after);
        text += &body[copied..view.in_file(start)];
        text += &view.with_local_ends(inserted, start);
        copied = view.in_file(end);
        replacements += 1;
        if text.len() > LARGEST_FILE {
            return Err(Problem::TooLarge(LARGEST_FILE >> 20));
        }
    }
    text += &body[copied..];
    Ok(Change { text, replacements, line: view.line_at(first) })
}

/// Overlapping occurrences count: "aa" in "aaa" could mean either.
fn require_one(view: &View<'_>, old: &str, first: usize) -> Result<(), Problem> {
    let next = |&at: &usize| {
        let from = view.text.ceil_char_boundary(at + 1);
        view.text[from..].find(old).map(|offset| from + offset)
    };
    let places: Vec<usize> =
        std::iter::successors(Some(first), next).take(LINES_NAMED + 1).collect();
    if places.len() == 1 {
        return Ok(());
    }
    let mut lines: Vec<_> =
        places.iter().take(LINES_NAMED).map(|&at| view.line_at(at).to_string()).collect();
    lines.dedup();
    let more = if places.len() > LINES_NAMED { " and more" } else { "" };
    Err(Problem::Ambiguous(lines.join(", ") + more))
}

fn hint(text: &str, old: &str) -> &'static str {
    let squeeze = |text: &str| text.split_whitespace().collect::<String>();
    let wanted = squeeze(old);
    match !wanted.is_empty() && squeeze(text).contains(&wanted) {
        true => "; it is there with other spaces, tabs or line breaks",
        false => "",
    }
}

/// How many bytes the two share at their start, and then at their end.
fn common_ends(old: &str, new: &str) -> (usize, usize) {
    fn shared(pairs: impl Iterator<Item = (char, char)>) -> usize {
        pairs.take_while(|(a, b)| a == b).map(|(a, _)| a.len_utf8()).sum()
    }
    // Splitting a CRLF of `new` would leave its LF to be mistaken for a bare one.
    if new.contains('\r') {
        return (0, 0);
    }
    let before = shared(old.chars().zip(new.chars()));
    (before, shared(old[before..].chars().rev().zip(new[before..].chars().rev())))
}

/// A file's text as it is searched, and the way back to the real one.
struct View<'a> {
    text: Cow<'a, str>,
    /// The places in `text` of the LFs that stand for CRLF.
    crlf: Vec<usize>,
    /// Every LF stands for a CR.
    cr_only: bool,
}

impl<'a> View<'a> {
    fn exact(body: &'a str) -> Self {
        Self { text: body.into(), crlf: Vec::new(), cr_only: false }
    }

    fn with_lf_ends(body: &'a str) -> Self {
        if text::ends_lines_with_cr(body.as_bytes()) {
            return Self { text: body.replace('\r', "\n").into(), crlf: Vec::new(), cr_only: true };
        }
        let crlf = body.match_indices("\r\n").enumerate().map(|(earlier, (at, _))| at - earlier);
        Self { text: body.replace("\r\n", "\n").into(), crlf: crlf.collect(), cr_only: false }
    }

    fn in_file(&self, at: usize) -> usize {
        at + self.crlf.partition_point(|&lf| lf < at)
    }

    fn line_at(&self, at: usize) -> usize {
        self.text[..at].matches('\n').count() + 1
    }

    /// `inserted`, with the kind of line end that the line at `at` has, or else the one before.
    fn with_local_ends<'t>(&self, inserted: &'t str, at: usize) -> Cow<'t, str> {
        if !inserted.contains('\n') || self.crlf.is_empty() && !self.cr_only {
            return inserted.into();
        }
        let nearest =
            self.text[at..].find('\n').map(|lf| at + lf).or_else(|| self.text.rfind('\n'));
        let end = match nearest.is_some_and(|lf| self.crlf.binary_search(&lf).is_ok()) {
            true => "\r\n",
            false if self.cr_only => "\r",
            false => return inserted.into(),
        };
        inserted.replace("\r\n", "\n").replace('\n', end).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_changes_only_what_was_asked() {
        for (file, old, new, expected) in [
            ("a\nb\n", "b", "c\nd", "a\nc\nd\n"),
            ("a\r\nb\r\nc", "a\nb", "a\nx\nb", "a\r\nx\r\nb\r\nc"),
            ("a\r\nb", "b", "b\nc", "a\r\nb\r\nc"),
            ("a\r\nb\r\n", "\nb", "", "a\r\n"),
            ("a\r\nb\r\n", "a\n", "x\r\ny\n", "x\r\ny\r\nb\r\n"),
            ("a\rb\r", "a\nb", "b\na", "b\ra\r"),
            ("a\r\nb\nc\r\nd\n", "a\nb\nc\nd", "a\nb\nC\nd", "a\r\nb\nC\r\nd\n"),
            ("\u{feff}é = 1\r\n", "é", "è", "\u{feff}è = 1\r\n"),
            ("a\r\nb\r\n", "a\r\n", "a\n", "a\nb\r\n"),
            ("x $1 \\0", "$1", "$2\\1", "x $2\\1 \\0"),
        ] {
            assert_eq!(apply(file, old, new, false).unwrap().text, expected, "{file:?}");
        }
    }

    #[test]
    fn each_replacement_takes_its_own_line_end() {
        let change = apply("k\r\nk\nk", "k", "k\nv", true).unwrap();
        assert_eq!((change.text.as_str(), change.replacements), ("k\r\nv\r\nk\nv\nk\nv", 3));
    }

    #[test]
    fn overlapping_occurrences_are_ambiguous() {
        assert!(
            matches!(apply("x\naaa", "aa", "b", false), Err(Problem::Ambiguous(at)) if at == "2")
        );
    }
}
