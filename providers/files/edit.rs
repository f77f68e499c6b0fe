//! `edit_file`.
//!
//! A model reads and writes LF whatever the file has. So the match is found in a view of the file
//! with LF ends, and only the part that differs is spliced into the real text.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Job, Outcome,
    error::{FsErrorKind, WithSubject},
    text::{self, Text},
    update::{Scope, update},
};
use crate::{common::text::counted, providers::sdk::Structured};

pub(super) const DESCRIPTION: &str = "Replace text in a file. old must occur exactly once, \
    unless replace_all is set. Copy it exactly, with its indentation and without line numbers. \
    Write line breaks as \\n: the file keeps its own kind. For several changes to one file, give \
    edits in place of old and new.";
const MAX_LINES_NAMED: usize = 10;

#[derive(Deserialize, JsonSchema)]
pub(super) struct Arguments {
    /// The file, relative to the root folder.
    pub path: String,
    /// The text to replace.
    #[schemars(length(min = 1))]
    old: Option<String>,
    /// What to put in its place.
    new: Option<String>,
    /// Replace every occurrence. Default false.
    replace_all: Option<bool>,
    /// Made in order, each on the result of the one before. If one fails, none is made.
    #[schemars(length(min = 1, max = 100))]
    edits: Option<Vec<Edit>>,
}

#[derive(Deserialize, JsonSchema)]
struct Edit {
    #[schemars(length(min = 1))]
    old: String,
    new: String,
    replace_all: Option<bool>,
}

impl Arguments {
    /// Each with its old text, its new text, and whether it replaces all.
    fn edits(&self) -> Result<Vec<(&str, &str, bool)>, FsErrorKind> {
        let is_set = |flag| flag == Some(true);
        match (&self.old, &self.new, &self.edits) {
            (Some(old), Some(new), None) => Ok(vec![(old, new, is_set(self.replace_all))]),
            (None, None, Some(all)) if !is_set(self.replace_all) => {
                Ok(all.iter().map(|it| (&*it.old, &*it.new, is_set(it.replace_all))).collect())
            }
            _ => Err(FsErrorKind::UnclearEdit),
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Edited {
    path: String,
    replacements: usize,
    /// The line of the first one.
    line: usize,
}

pub(super) fn run(job: Job<'_>, arguments: &Arguments) -> Outcome<Edited> {
    edit(job, arguments).with_subject(&arguments.path)
}

fn edit(job: Job<'_>, arguments: &Arguments) -> Result<Structured<Edited>, FsErrorKind> {
    let (edits, path) = (arguments.edits()?, job.folder.resolve(&arguments.path)?);
    if edits.iter().any(|it| it.1.contains('\0')) {
        return Err(FsErrorKind::NulInContent);
    }
    let Job { context, max_bytes, .. } = job;
    let check_length = |length| match () {
        () if length > max_bytes => Err(FsErrorKind::TooLarge),
        () if context.is_cancelled() => Err(FsErrorKind::Cancelled),
        () => Ok(()),
    };
    let change = |bytes: Option<&[u8]>| {
        let file = Text::decode(bytes.ok_or(FsErrorKind::NotFound)?)?;
        let mut so_far = None::<Change>;
        for (&(old, new, all), number) in edits.iter().zip(1..) {
            let body = so_far.as_ref().map_or(&*file.body, |it| &it.text);
            let mut next =
                apply(body, old, new, all, check_length).map_err(|error| match error {
                    FsErrorKind::TooLarge | FsErrorKind::Cancelled => error,
                    _ if arguments.edits.is_none() => error,
                    _ => FsErrorKind::InEdit(number, error.into()),
                })?;
            if let Some(Change { replacements, line, .. }) = so_far {
                (next.replacements, next.line) = (next.replacements + replacements, line);
            }
            so_far = Some(next);
        }
        let Change { text, replacements, line } = so_far.ok_or(FsErrorKind::UnclearEdit)?;
        let bytes = file.encode(text);
        if bytes.len() > max_bytes {
            Err(FsErrorKind::TooLarge)
        } else {
            Ok((bytes, (replacements, line)))
        }
    };
    let (replacements, line) = update(job, &path, Scope::Part, change)?;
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

/// `check_length` is told the new text's length after each replacement.
fn apply(
    body: &str,
    old: &str,
    new: &str,
    all: bool,
    check_length: impl Fn(usize) -> Result<(), FsErrorKind>,
) -> Result<Change, FsErrorKind> {
    if old == new {
        return Err(FsErrorKind::NoChange);
    }
    // A caller that writes CR means the very bytes.
    let view = if old.contains('\r') { View::exact(body) } else { View::with_lf_ends(body) };
    let first = view.text.find(old).ok_or_else(|| FsErrorKind::NoMatch(hint(&view.text, old)))?;
    if !all {
        require_one(&view, old, first)?;
    }

    let (kept_before, kept_after) = common_ends(old, new);
    let mut inserted = Insertion::new(&view, &new[kept_before..new.len() - kept_after]);
    let (mut text, mut copied, mut replacements) =
        (String::with_capacity(body.len() + new.len()), 0, 0);
    for (at, _) in view.text.match_indices(old) {
        let (start, end) = (at + kept_before, at + old.len() - kept_after);
        text += &body[copied..view.in_file(start)];
        text += inserted.at(start);
        copied = view.in_file(end);
        replacements += 1;
        check_length(text.len())?;
    }
    text += &body[copied..];
    Ok(Change { text, replacements, line: view.line_at(first) })
}

/// Overlapping occurrences count: "aa" in "aaa" could mean either.
fn require_one(view: &View<'_>, old: &str, first: usize) -> Result<(), FsErrorKind> {
    let next = |&at: &usize| {
        let from = view.text.ceil_char_boundary(at + 1);
        view.text[from..].find(old).map(|offset| from + offset)
    };
    let places: Vec<usize> =
        std::iter::successors(Some(first), next).take(MAX_LINES_NAMED + 1).collect();
    if places.len() == 1 {
        return Ok(());
    }
    let mut lines: Vec<_> =
        places.iter().take(MAX_LINES_NAMED).map(|&at| view.line_at(at).to_string()).collect();
    lines.dedup();
    let more = if places.len() > MAX_LINES_NAMED { " and more" } else { "" };
    Err(FsErrorKind::Ambiguous(lines.join(", ") + more))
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
    crlf: Vec<u32>,
    /// Every LF stands for a CR.
    cr_only: bool,
}

impl<'a> View<'a> {
    fn exact(body: &'a str) -> Self {
        Self { text: body.into(), crlf: Vec::new(), cr_only: false }
    }

    fn with_lf_ends(body: &'a str) -> Self {
        if text::ends_lines_with_cr(body) {
            return Self { text: body.replace('\r', "\n").into(), crlf: Vec::new(), cr_only: true };
        }
        let crlf = body.match_indices("\r\n").enumerate().map(|(earlier, (at, _))| at - earlier);
        match Vec::from_iter(crlf.map(|at| at as u32)) {
            crlf if crlf.is_empty() => Self::exact(body),
            crlf => Self { text: body.replace("\r\n", "\n").into(), crlf, cr_only: false },
        }
    }

    fn in_file(&self, at: usize) -> usize {
        at + self.crlf.partition_point(|&lf| (lf as usize) < at)
    }

    fn line_at(&self, at: usize) -> usize {
        text::count(&self.text[..at], b'\n') + 1
    }
}

/// The text to insert, with the kind of line end that each place has.
struct Insertion<'a> {
    view: &'a View<'a>,
    as_given: &'a str,
    /// With the file's CRLF or CR. None if it would be the same.
    converted: Option<String>,
    /// Where the last place's line ends, and whether with a bare LF. Without it, each of a long
    /// line's matches would search that line again.
    line: Option<(usize, bool)>,
}

impl<'a> Insertion<'a> {
    fn new(view: &'a View<'a>, as_given: &'a str) -> Self {
        let end = if view.cr_only { "\r" } else { "\r\n" };
        let differs = as_given.contains('\n') && (view.cr_only || !view.crlf.is_empty());
        let converted = differs.then(|| as_given.replace("\r\n", "\n").replace('\n', end));
        Self { view, as_given, converted, line: None }
    }

    /// Places must come in order. A last line that has no end goes by the one before.
    fn at(&mut self, place: usize) -> &str {
        let Some(converted) = &self.converted else { return self.as_given };
        let View { text, crlf, cr_only } = self.view;
        let (end, is_bare) = self.line.filter(|&(end, _)| place <= end).unwrap_or_else(|| {
            let next = text[place..].find('\n').map(|lf| place + lf);
            let nearest = next.or_else(|| text.rfind('\n'));
            let is_crlf = nearest.is_some_and(|lf| crlf.binary_search(&(lf as u32)).is_ok());
            (next.unwrap_or(text.len()), !is_crlf && !cr_only)
        });
        self.line = Some((end, is_bare));
        if is_bare { self.as_given } else { converted }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn apply(body: &str, old: &str, new: &str, all: bool) -> Result<Change, FsErrorKind> {
        super::apply(body, old, new, all, |_| Ok(()))
    }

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
            matches!(apply("x\naaa", "aa", "b", false), Err(FsErrorKind::Ambiguous(at)) if at == "2")
        );
    }
}
