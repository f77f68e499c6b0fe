//! `grep`.

use std::{
    fs::File,
    io::{self, Cursor, Read},
    path::Path,
    time::Duration,
};

use globset::GlobMatcher;
use grep_matcher::{LineTerminator, Matcher};
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Outcome,
    error::{FsErrorKind, WithSubject},
    folder::{Access, Folder},
    glob,
    limits::{MAX_FILE_BYTES, SMALL_JOB_BYTES},
    skipped::{Reason, Skipped},
    text::{self, TextReader},
};
use crate::{
    common::text::{abridge, counted},
    providers::sdk::{Context, Structured},
};

pub(super) const DESCRIPTION: &str = "Find the lines that match a regular expression, as \
    path:line:text. Binary files and files that .gitignore names are left out. Up to 200 lines \
    are returned, each cut to 400 bytes around its match.";
const MAX_MATCHES: usize = 200;
/// With their context.
const MAX_LINES: usize = 600;
const MAX_FILES: usize = 1000;
const SHOWN_BYTES: usize = 400;
const REGEX_BYTES: usize = 16 << 20;
const CANCEL_CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// A line is searched whole, so files with very long ones take turns at the memory.
static LONG_LINES: Mutex<()> = Mutex::new(());

#[derive(Deserialize, JsonSchema)]
pub(super) struct Arguments {
    /// A regular expression, without look-around or back-references.
    #[schemars(length(min = 1, max = 10_000))]
    pattern: String,
    /// The file or folder to search. Default: the root folder.
    path: Option<String>,
    /// Search only files that match this glob, such as *.py or src/*.{c,h}. A leading ! excludes.
    /// Commas separate several.
    include: Option<String>,
    /// Match letters in either case. Default false.
    ignore_case: Option<bool>,
    /// How many lines to show before and after each match, as path-line-text. Default 0.
    #[schemars(range(max = 50))]
    context: Option<usize>,
    /// Give only the paths of the files that match, up to 1,000. Default false.
    files_only: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Matches {
    matches: Vec<Line>,
    /// The lines around them, if context is set.
    #[serde(skip_serializing_if = "Option::is_none")]
    context: Option<Vec<Line>>,
    /// In place of matches, if files_only is set.
    #[serde(skip_serializing_if = "Option::is_none")]
    files: Option<Vec<String>>,
    /// Whether there are more.
    truncated: bool,
    // The text says the same, and the schema would cost every listing.
    #[schemars(skip)]
    #[serde(skip_serializing_if = "Skipped::is_empty")]
    skipped: Skipped,
}

#[derive(Serialize, JsonSchema)]
struct Line {
    /// Relative to the root folder.
    path: String,
    line: u64,
    text: String,
    #[serde(skip)]
    is_context: bool,
}

pub(super) fn run(folder: &Folder, arguments: Arguments, context: &Context) -> Outcome<Matches> {
    let asked = arguments.path.as_deref().unwrap_or(".");
    let start = folder.resolve(asked).with_subject(asked)?;
    let regex = compile(&arguments.pattern, arguments.ignore_case == Some(true));
    let regex = regex.with_subject(&arguments.pattern)?;
    let files_only = arguments.files_only == Some(true);
    let around = arguments.context.filter(|_| !files_only).unwrap_or(0);
    let (lines, skipped) = Default::default();
    let mut search = Search { folder, regex: &regex, context, around, files_only, lines, skipped };

    let mut searched = 0;
    if folder.is_folder(&start).with_subject(asked)? {
        let include = arguments.include.as_deref().unwrap_or_default();
        let included = Include::compile(folder, &start, include).with_subject(include)?;
        for file in folder.files_below(&start, context) {
            match file {
                Ok(file) if included.takes(&file, &start) => {
                    searched += 1;
                    search.file_or_skip(&file);
                }
                Ok(_) => {}
                Err((place, reason)) => search.skipped.add(&place, reason),
            }
            if search.is_full() {
                break;
            }
        }
    } else {
        searched = 1;
        search.file(&start).with_subject(asked)?;
    }

    let truncated = search.is_full();
    search.cut();
    let Search { lines: found, skipped, .. } = search;
    let mut lines = show(&found, around, files_only);
    let (around_matches, mut matches): (Vec<_>, Vec<_>) =
        found.into_iter().partition(|it| it.is_context);
    if truncated {
        let shown = counted(matches.len(), if files_only { "file" } else { "matching line" });
        lines.push(format!(
            "[Cut at {shown}. Narrow the pattern, path or include to see the rest.]"
        ));
    } else if searched == 0 {
        lines.push(
            "No file was searched: path and include name none that .gitignore leaves.".into(),
        );
    } else if matches.is_empty() && skipped.is_empty() {
        lines.push("No line matches.".into());
    } else if matches.is_empty() {
        lines.push("Nothing was found, but not everything could be searched.".into());
    }
    lines.extend(skipped.notes());
    let files = files_only.then(|| matches.drain(..).map(|it| it.path).collect());
    let context = (around > 0).then_some(around_matches);
    let value = Matches { matches, context, files, truncated, skipped };
    Ok(Structured { text: lines.join("\n"), value })
}

/// As the program grep does.
fn show(found: &[Line], around: usize, files_only: bool) -> Vec<String> {
    let (mut lines, mut last) = (Vec::new(), None::<&Line>);
    for it @ Line { path, line, text, is_context } in found {
        if around > 0 && last.replace(it).is_some_and(|it| (&it.path, it.line + 1) != (path, *line))
        {
            lines.push("--".into());
        }
        let mark = if *is_context { '-' } else { ':' };
        lines.push(if files_only {
            path.clone()
        } else {
            format!("{path}{mark}{line}{mark}{text}")
        });
    }
    lines
}

/// The `include` argument, in the forms that people know from other tools.
struct Include {
    glob: GlobMatcher,
    negated: bool,
}

impl Include {
    fn compile(folder: &Folder, start: &Path, text: &str) -> Result<Self, FsErrorKind> {
        let (negated, text) = text.strip_prefix('!').map_or((false, text), |rest| (true, rest));
        let anywhere = if text.contains('/') { "" } else { "**/" };
        let pattern = match text {
            "" => "**".into(),
            list if list.contains(',') && !list.contains('{') => {
                format!("{anywhere}{{{}}}", list.replace(", ", ","))
            }
            one => format!("{anywhere}{one}"),
        };
        Ok(Self { glob: glob::compile(folder, start, &pattern)?, negated })
    }

    fn takes(&self, file: &Path, start: &Path) -> bool {
        let from_start = file.strip_prefix(start).is_ok_and(|file| self.glob.is_match(file));
        (from_start || self.glob.is_match(file)) != self.negated
    }
}

fn compile(pattern: &str, ignores_case: bool) -> Result<RegexMatcher, FsErrorKind> {
    let mut builder = RegexMatcherBuilder::new();
    builder.multi_line(true).crlf(true).size_limit(REGEX_BYTES).dfa_size_limit(REGEX_BYTES);
    builder.case_insensitive(ignores_case).build(pattern).map_err(|error| {
        // The library draws the pattern with a caret above its last line, which is the finding.
        let drawing = error.to_string();
        let finding = drawing.lines().last().unwrap_or_default().trim_start_matches("error: ");
        FsErrorKind::BadPattern(format!(
            "{}. It is matched within single lines; put \\ before a character meant literally",
            abridge(finding, 200)
        ))
    })
}

struct Search<'a> {
    folder: &'a Folder,
    regex: &'a RegexMatcher,
    context: &'a Context,
    /// How many lines of context a match has on each side.
    around: usize,
    files_only: bool,
    lines: Vec<Line>,
    skipped: Skipped,
}

impl Search<'_> {
    fn is_full(&self) -> bool {
        self.first_left_out().is_some()
    }

    /// The place of the first match that there is no room for.
    fn first_left_out(&self) -> Option<usize> {
        if self.files_only {
            return Some(MAX_FILES).filter(|&it| it < self.lines.len());
        }
        let (mut matches, mut bytes) = (0, 0);
        self.lines.iter().enumerate().position(|(at, it)| {
            (matches, bytes) =
                (matches + usize::from(!it.is_context), bytes + it.text.len().min(SHOWN_BYTES));
            let is_over =
                matches > MAX_MATCHES || at >= MAX_LINES || bytes > MAX_MATCHES * SHOWN_BYTES;
            is_over && !it.is_context
        })
    }

    /// Leaves no context of a match that is left out.
    fn cut(&mut self) {
        let Some(end) = self.first_left_out() else { return };
        let Some(last) = self.lines[..end].iter().rposition(|it| !it.is_context) else { return };
        let Line { path, line, .. } = &self.lines[last];
        let is_near = |it: &&Line| it.path == *path && it.line <= line + self.around as u64;
        self.lines.truncate(last + self.lines[last..end].iter().take_while(is_near).count());
    }

    fn file_or_skip(&mut self, path: &Path) {
        let reason = match self.file(path) {
            // It has been deleted since it was listed.
            Ok(()) | Err(FsErrorKind::NotFound) => return,
            Err(FsErrorKind::NotText(..)) => Reason::Binary,
            Err(FsErrorKind::LineTooLong) => Reason::LineTooLong,
            Err(_) => Reason::Unreadable,
        };
        self.skipped.add(path, reason);
    }

    fn file(&mut self, path: &Path) -> Result<(), FsErrorKind> {
        let earlier = self.lines.len();
        match self.lines(path, SMALL_JOB_BYTES) {
            Err(FsErrorKind::LineTooLong) => self.lines.truncate(earlier),
            outcome => return outcome,
        }
        while !self.context.is_cancelled() {
            if let Some(_turn) = LONG_LINES.try_lock_for(CANCEL_CHECK_INTERVAL) {
                return self.lines(path, MAX_FILE_BYTES);
            }
        }
        Err(FsErrorKind::Cancelled)
    }

    fn lines(&mut self, path: &Path, max_line_bytes: usize) -> Result<(), FsErrorKind> {
        let Self { folder, regex, context, .. } = *self;
        let (file, _) = folder.open_file(&folder.resolve(path)?, Access::Read)?;
        let cr_only = text::line_end_of(&file, context)? == b'\r';
        let reader = TextReader::new(file, context);
        let mut source = Source {
            reader,
            cr_only,
            unread: Cursor::default(),
            is_malformed: false,
            has_failed: false,
        };
        let outcome = SearcherBuilder::new()
            .line_terminator(LineTerminator::crlf())
            .bom_sniffing(false)
            .before_context(self.around)
            .after_context(self.around)
            .heap_limit(Some(max_line_bytes))
            .build()
            .search_reader(regex, &mut source, FileSink { search: self, path });
        // The searcher's one error of its own is its heap limit.
        outcome.map_err(
            |error| if source.has_failed { error.into() } else { FsErrorKind::LineTooLong },
        )?;
        if source.is_malformed {
            self.skipped.add(path, Reason::OtherEncoding);
        }
        Ok(())
    }
}

/// A file as UTF-8, with the line ends that `read_file` sees.
struct Source<'a> {
    reader: TextReader<'a, File>,
    cr_only: bool,
    unread: Cursor<Vec<u8>>,
    is_malformed: bool,
    has_failed: bool,
}

impl Read for Source<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.position() == self.unread.get_ref().len() as u64 {
            let next = self.reader.next_chunk().inspect_err(|_| self.has_failed = true)?;
            let Some(chunk) = next else { return Ok(0) };
            self.is_malformed |= chunk.is_malformed;
            let text =
                if self.cr_only { chunk.text.replace('\r', "\n") } else { chunk.text.into() };
            self.unread = Cursor::new(text.into_bytes());
        }
        self.unread.read(buffer)
    }
}

struct FileSink<'a, 'b> {
    search: &'a mut Search<'b>,
    path: &'a Path,
}

impl Sink for FileSink<'_, '_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, found: &SinkMatch<'_>) -> io::Result<bool> {
        let start = self.search.regex.find(found.bytes()).ok().flatten().map_or(0, |it| it.start());
        self.add(found.line_number(), found.bytes(), Some(start));
        Ok(!self.search.files_only && !self.search.is_full())
    }

    fn context(&mut self, _: &Searcher, near: &SinkContext<'_>) -> io::Result<bool> {
        self.add(near.line_number(), near.bytes(), None);
        Ok(true)
    }
}

impl FileSink<'_, '_> {
    fn add(&mut self, line: Option<u64>, bytes: &[u8], match_start: Option<usize>) {
        let text = excerpt(&String::from_utf8_lossy(bytes), match_start.unwrap_or(0));
        self.search.lines.push(Line {
            path: self.path.display().to_string(),
            line: line.unwrap_or_default(),
            text: text.replace('\0', "␀"),
            is_context: match_start.is_none(),
        });
    }
}

fn excerpt(line: &str, match_start: usize) -> String {
    let line = line.trim_end_matches(['\r', '\n']);
    if line.len() <= SHOWN_BYTES {
        return line.into();
    }
    let from = line.floor_char_boundary(match_start.saturating_sub(SHOWN_BYTES / 4));
    format!("{}{}", if from > 0 { "…" } else { "" }, abridge(&line[from..], SHOWN_BYTES))
}
