//! Writes Markdown. Spaces, line breaks and marks wait for the next text, so that an empty element
//! leaves nothing behind.

use std::mem::take;

use super::escape::escape;

/// Each level of quote or list is repeated before every line within it.
const MAX_INDENTS: usize = 12;
/// Each mark is repeated on every line within it.
const MAX_MARKS: usize = 8;

#[derive(Default)]
pub(super) struct Writer {
    out: String,
    indents: Vec<Indent>,
    marks: Vec<Mark>,
    /// Line breaks that are due: 2 leaves an empty line.
    breaks: usize,
    gap: Gap,
    /// No-break spaces that opened the line.
    leading: usize,
    is_within_line: bool,
    /// The last character of text, not of markup.
    last: Option<char>,
    /// The mark that was closed last, and where it ends.
    closed: Option<(&'static str, usize)>,
}

#[derive(Default, Clone, Copy, PartialEq, PartialOrd)]
enum Gap {
    #[default]
    None,
    /// A space, unless punctuation parts the two sides already.
    Soft,
    Space,
}

struct Indent {
    /// For the first line, such as a bullet.
    first: Option<String>,
    rest: String,
}

struct Mark {
    open: &'static str,
    close: String,
    is_open: bool,
}

impl Writer {
    pub(super) fn finish(self) -> String {
        self.out
    }

    pub(super) fn last_character(&self) -> Option<char> {
        self.last.filter(|_| self.breaks == 0 && self.gap == Gap::None)
    }

    pub(super) fn break_lines(&mut self, count: usize) {
        // What opens a list item stays on the line of its bullet.
        if self.indents.last().is_none_or(|it| it.first.is_none()) {
            self.breaks = self.breaks.max(count);
        }
        self.leading = 0;
    }

    /// Two in a row leave an empty line.
    pub(super) fn line_break(&mut self) {
        self.break_lines((self.breaks + 1).min(2));
    }

    /// Sets how many line breaks are due, whatever was asked for before.
    pub(super) fn limit_breaks(&mut self, count: usize) {
        self.breaks = self.breaks.min(count);
    }

    pub(super) fn separate(&mut self) {
        if self.gap == Gap::None {
            self.gap = Gap::Soft;
        }
    }

    /// Text of the page, with its white space collapsed as a browser does.
    pub(super) fn text(&mut self, text: &str) {
        self.words(text, escape);
    }

    /// The same, for text that is markup already.
    pub(super) fn verbatim(&mut self, text: &str) {
        self.words(text, |text, _| text.into());
    }

    fn words(&mut self, text: &str, encode: fn(&str, bool) -> String) {
        let text = text.replace(['\u{ad}', '\u{200b}', '\u{2060}', '\u{feff}'], "");
        let is_line_start = self.breaks > 0 || !self.is_within_line;
        let lead = &text[..text.len() - text.trim_start().len()];
        if !lead.is_empty() {
            self.gap = Gap::Space;
        }
        if is_line_start && let Some(first) = lead.find('\u{a0}') {
            self.leading += lead[first..].chars().filter(|&it| it != '\n').count();
        }
        let words = super::collapse_whitespace(&text);
        if !words.is_empty() {
            self.write(&encode(&words, is_line_start), &words);
            if text.ends_with(char::is_whitespace) {
                self.gap = Gap::Space;
            }
        }
    }

    /// Markup within a line, which shows as `shown`.
    pub(super) fn write(&mut self, markup: &str, shown: &str) {
        if self.breaks > 0 || !self.is_within_line {
            self.start_line();
            // A single one is a spacer more often than an indent.
            let leading = Some(take(&mut self.leading)).filter(|&it| it > 1);
            self.out.push_str(&" ".repeat(leading.unwrap_or_default()));
        } else {
            let is_parted = self.last.is_some_and(|it| "([{“‘\"/".contains(it))
                || shown.starts_with(|it| ")]}”’\".,;:!?/".contains(it));
            let would_fuse = self.out.ends_with('`') && markup.starts_with('`');
            if self.gap == Gap::Space || self.gap == Gap::Soft && !is_parted || would_fuse {
                self.out.push(' ');
            }
        }
        for mark in self.marks.iter_mut().filter(|it| !it.is_open && !it.open.is_empty()) {
            mark.is_open = true;
            if self.closed == Some((mark.open, self.out.len())) && mark.open == mark.close {
                self.out.truncate(self.out.len() - mark.close.len());
                self.closed = None;
                continue;
            }
            if mark.open == "[" && self.out.ends_with('!') {
                self.out.insert(self.out.len() - 1, '\\');
            }
            self.out.push_str(mark.open);
        }
        if markup.starts_with('(') && self.out.ends_with(']') && !self.out.ends_with("\\]") {
            self.out.push('\\');
        }
        self.out.push_str(markup);
        (self.gap, self.last) = (Gap::None, shown.chars().next_back());
    }

    /// Whole lines of Markdown, as a block of their own.
    pub(super) fn block(&mut self, lines: &str) {
        if lines.is_empty() {
            return;
        }
        self.break_lines(2);
        for line in lines.split('\n') {
            self.start_line();
            if line.is_empty() {
                self.out.truncate(self.out.trim_end_matches(' ').len());
            }
            self.out.push_str(line);
            self.breaks = 1;
        }
        self.breaks = 2;
    }

    fn start_line(&mut self) {
        for mark in self.marks.iter_mut().rev().filter(|it| it.is_open) {
            self.out.push_str(&mark.close);
            mark.is_open = false;
            // A link around several blocks is given once, with the first.
            if mark.open == "[" {
                mark.open = "";
            }
        }
        if !self.out.is_empty() {
            if self.breaks > 1 {
                let begun = self.indents.iter().filter(|it| it.first.is_none());
                let prefix = String::from_iter(begun.map(|it| it.rest.as_str()));
                self.out.push('\n');
                self.out.push_str(prefix.trim_end());
            }
            self.out.push('\n');
        }
        for indent in &mut self.indents {
            self.out.push_str(indent.first.take().as_ref().unwrap_or(&indent.rest));
        }
        (self.breaks, self.is_within_line) = (0, true);
    }

    /// Returns what [`Self::outdent`] takes.
    pub(super) fn indent(&mut self, first: &str, rest: &str) -> usize {
        let level = self.indents.len();
        let rest = if level < MAX_INDENTS { rest } else { "" };
        self.indents.push(Indent { first: Some(first.into()), rest: rest.into() });
        level
    }

    pub(super) fn outdent(&mut self, level: usize) {
        self.indents.truncate(level);
    }

    /// Returns what [`Self::unmark`] takes.
    pub(super) fn mark(&mut self, open: &'static str, close: &str) -> usize {
        let level = self.marks.len();
        let is_repeat =
            !open.starts_with(['<', '(']) && self.marks.iter().any(|it| it.open == open);
        if !is_repeat && level < MAX_MARKS {
            self.marks.push(Mark { open, close: close.into(), is_open: false });
        }
        level
    }

    pub(super) fn unmark(&mut self, level: usize) {
        for mark in self.marks.drain(level..).rev().filter(|it| it.is_open) {
            self.out.push_str(&mark.close);
            self.closed = Some((mark.open, self.out.len()));
        }
    }
}
