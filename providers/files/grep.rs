//! `grep`.

use std::{
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

use globset::GlobMatcher;
use grep_matcher::{LineTerminator, Matcher};
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkMatch};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Outcome,
    error::{About, Problem},
    folder::{Folder, LARGEST_FILE},
    glob, text,
};
use crate::{
    proto::text::abridge,
    providers::sdk::{Context, Structured},
};

pub(super) const DESCRIPTION: &str = "Find the lines that match a regular expression, as \
    path:line:text. Begin the pattern with (?i) to ignore case. Binary files and files that \
    .gitignore names are left out. Up to 200 lines are returned, each cut to 400 bytes around \
    its match.";
const MOST_MATCHES: usize = 200;
const SHOWN_BYTES: usize = 400;
const REGEX_BYTES: usize = 16 << 20;
const FIRST_BLOCK: usize = 64 << 10;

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
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Matches {
    matches: Vec<Match>,
    /// Whether more lines match.
    truncated: bool,
}

#[derive(Serialize, JsonSchema)]
struct Match {
    /// Relative to the root folder.
    path: String,
    line: u64,
    text: String,
}

pub(super) fn run(folder: &Folder, arguments: Arguments, context: &Context) -> Outcome<Matches> {
    let asked = arguments.path.as_deref().unwrap_or(".");
    let start = folder.resolve(asked).about(asked)?;
    let regex = compile(&arguments.pattern).about(&arguments.pattern)?;
    let mut search = Search { folder, regex: &regex, context, matches: Vec::new() };
    let mut searcher = SearcherBuilder::new()
        .line_terminator(LineTerminator::crlf())
        .binary_detection(BinaryDetection::quit(0))
        .heap_limit(Some(LARGEST_FILE))
        .build();

    let (mut unreadable, mut searched) = (0, 0);
    if folder.is_folder(&start).about(asked)? {
        let include = arguments.include.as_deref().unwrap_or_default();
        let included = Include::compile(folder, &start, include).about(include)?;
        for file in folder.files_below(&start, context) {
            let outcome = file.map_err(Problem::from).and_then(|file| {
                let wanted = included.takes(&file, &start);
                searched += usize::from(wanted);
                if wanted { search.file(&mut searcher, &file) } else { Ok(()) }
            });
            unreadable += usize::from(!matches!(outcome, Ok(()) | Err(Problem::NotText(_))));
            if search.is_full() {
                break;
            }
        }
    } else {
        searched = 1;
        search.file(&mut searcher, &start).about(asked)?;
    }

    let (truncated, mut matches) = (search.is_full(), search.matches);
    matches.truncate(MOST_MATCHES);
    let mut lines: Vec<_> =
        matches.iter().map(|it| format!("{}:{}:{}", it.path, it.line, it.text)).collect();
    if truncated {
        lines.push(
            "[Cut at 200 lines. Narrow the pattern, path or include to see the rest.]".into(),
        );
    } else if searched == 0 {
        lines.push(
            "No file was searched: path and include name none that .gitignore leaves.".into(),
        );
    } else if matches.is_empty() {
        lines.push("No line matches.".into());
    }
    lines.extend(glob::unreadable_note(unreadable));
    Ok(Structured { text: lines.join("\n"), value: Matches { matches, truncated } })
}

/// The `include` argument, in the forms that people know from other tools.
struct Include {
    glob: GlobMatcher,
    negated: bool,
}

impl Include {
    fn compile(folder: &Folder, start: &Path, text: &str) -> Result<Self, Problem> {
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

fn compile(pattern: &str) -> Result<RegexMatcher, Problem> {
    let mut builder = RegexMatcherBuilder::new();
    builder.multi_line(true).crlf(true).size_limit(REGEX_BYTES).dfa_size_limit(REGEX_BYTES);
    builder.build(pattern).map_err(|error| {
        // The library draws the pattern with a caret above its last line, which is the finding.
        let drawing = error.to_string();
        let finding = drawing.lines().last().unwrap_or_default().trim_start_matches("error: ");
        Problem::BadPattern(format!(
            "{}. It is matched within single lines; put \\ before a character meant literally",
            abridge(finding, 200)
        ))
    })
}

struct Search<'a> {
    folder: &'a Folder,
    regex: &'a RegexMatcher,
    context: &'a Context,
    matches: Vec<Match>,
}

impl Search<'_> {
    fn is_full(&self) -> bool {
        self.matches.len() > MOST_MATCHES
    }

    fn file(&mut self, searcher: &mut Searcher, path: &Path) -> Result<(), Problem> {
        let (file, _) = self.folder.open_file(&self.folder.resolve(path)?)?;
        let mut file = BufReader::with_capacity(FIRST_BLOCK, file);
        let cr_only = text::ends_lines_with_cr(file.fill_buf()?);
        let source = Source { file, cr_only, context: self.context };
        let (regex, earlier) = (self.regex, self.matches.len());
        let mut sink = FileSink { search: self, path, is_binary: false };
        searcher.search_reader(regex, source, &mut sink)?;
        if sink.is_binary {
            self.matches.truncate(earlier);
            return Err(text::holds_nul());
        }
        Ok(())
    }
}

/// A file's bytes with the line ends that `read_file` sees, until the call is cancelled.
struct Source<'a, R> {
    file: R,
    cr_only: bool,
    context: &'a Context,
}

impl<R: Read> Read for Source<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let size = if self.context.is_cancelled() { 0 } else { self.file.read(buffer)? };
        if self.cr_only {
            buffer[..size].iter_mut().filter(|byte| **byte == b'\r').for_each(|cr| *cr = b'\n');
        }
        Ok(size)
    }
}

struct FileSink<'a, 'b> {
    search: &'a mut Search<'b>,
    path: &'a Path,
    is_binary: bool,
}

impl Sink for FileSink<'_, '_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, found: &SinkMatch<'_>) -> io::Result<bool> {
        let start = self.search.regex.find(found.bytes()).ok().flatten().map_or(0, |it| it.start());
        self.search.matches.push(Match {
            path: self.path.display().to_string(),
            line: found.line_number().unwrap_or_default(),
            text: excerpt(&String::from_utf8_lossy(found.bytes()), start),
        });
        Ok(!self.search.is_full())
    }

    fn binary_data(&mut self, _: &Searcher, _: u64) -> io::Result<bool> {
        self.is_binary = true;
        Ok(false)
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
