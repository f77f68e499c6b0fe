//! What a person would have seen: the scrollback and then the screen, as numbered lines. No I/O.

use std::{num::NonZeroU16, ops::Range};

use vt100::{
    Callbacks, Parser, Screen,
    capture::{BasicFormattedCaptureState, RowContents},
};

use super::{
    pty::{COLUMNS, ROWS},
    scrollback::Scrollback,
    shell::{ENDED, STARTED},
};

const SIZE: [NonZeroU16; 2] = [NonZeroU16::new(ROWS).unwrap(), NonZeroU16::new(COLUMNS).unwrap()];
/// The parser would keep all of a control string that never ends, as in a binary file.
const MAX_CONTROL_BYTES: usize = 64 << 10;
const CANCEL: u8 = 0x18;
const MAX_REPLY_BYTES: usize = 256;

pub(super) struct Transcript {
    parser: Parser<ParserState>,
    /// Bytes since one that ends any control string.
    unbroken: usize,
}

#[derive(Default)]
pub(super) struct ParserState {
    secret: String,
    scrollback: Scrollback,
    /// How many prompts the shell has shown, and the status at the last.
    pub prompts: u64,
    pub status: i32,
    /// The line of the last prompt, until a command starts.
    pub prompt_line: Option<usize>,
    /// The lines that the last command, or the first of several, was typed on.
    pub echo: Range<usize>,
    /// To a program's questions about the terminal.
    replies: String,
}

/// How far a caller has read.
#[derive(Default, Clone)]
pub(super) struct ReadPosition {
    /// The screen's first line then, and its lines above the cursor, which a program may redraw.
    top: usize,
    above_cursor: Vec<String>,
}

/// Some lines, each numbered from 0 by its place among all.
pub(super) struct View<'a> {
    scrollback: &'a Scrollback,
    screen: Vec<String>,
    /// The cursor's line among those of the screen.
    cursor: usize,
}

impl Transcript {
    pub(super) fn new(secret: &str) -> Self {
        let record = ParserState { secret: secret.into(), ..ParserState::default() };
        Self { parser: Parser::new_with_callbacks(SIZE[0], SIZE[1], 0, record), unbroken: 0 }
    }

    /// Returns what to answer.
    pub(super) fn take(&mut self, output: &[u8]) -> String {
        let since_break = output.iter().rev().position(|byte| b"\x1b\x07".contains(byte));
        self.unbroken = since_break.unwrap_or(self.unbroken + output.len());
        let between_characters = || output.iter().position(|byte| byte & 0xc0 != 0x80).unwrap_or(0);
        match (self.unbroken > MAX_CONTROL_BYTES).then(between_characters) {
            Some(at) => {
                [&output[..at], &[CANCEL], &output[at..]]
                    .into_iter()
                    .for_each(|it| self.parser.process(it));
                self.unbroken = 0;
            }
            None => self.parser.process(output),
        }
        std::mem::take(&mut self.parser.callbacks_mut().replies)
    }

    pub(super) fn record(&self) -> &ParserState {
        self.parser.callbacks()
    }

    pub(super) fn screen(&self) -> &Screen {
        self.parser.screen()
    }

    /// The line of the shell's prompt, if that is the last, and nothing else stands on it.
    pub(super) fn bare_prompt(&self) -> Option<usize> {
        let view = self.view();
        let is_bare =
            view.cursor + 1 == view.screen.len() && view.screen[view.cursor].ends_with(' ');
        self.record().prompt_line.filter(|_| is_bare).map(|_| view.lines().end - 1)
    }

    pub(super) fn view(&self) -> View<'_> {
        View::new(&self.record().scrollback, self.screen())
    }
}

impl<'a> View<'a> {
    fn new(scrollback: &'a Scrollback, screen: &Screen) -> Self {
        let (mut lines, mut line, mut cursor) = (Vec::new(), scrollback.unfinished.clone(), 0);
        for (number, row) in (0..).zip(screen.rows(0, COLUMNS)) {
            line += &row;
            if number == screen.cursor_position().0 {
                cursor = lines.len();
            }
            if !screen.row_wrapped(number) {
                // The space after a program's prompt is worth keeping.
                let kept =
                    if number == screen.cursor_position().0 { &line } else { line.trim_end() };
                lines.push(kept.to_owned());
                line.clear();
            }
        }
        lines.push(line);
        let used = lines.iter().rposition(|it| !it.is_empty()).map_or(0, |last| last + 1);
        lines.truncate(used.max(cursor));
        Self { scrollback, screen: lines, cursor }
    }

    pub(super) fn lines(&self) -> Range<usize> {
        self.scrollback.start()..self.scrollback.end() + self.screen.len()
    }

    pub(super) fn get(&self, number: usize) -> Option<&str> {
        let on_screen = || self.screen.get(number.checked_sub(self.scrollback.end())?);
        self.scrollback.get(number).or_else(|| on_screen().map(String::as_str))
    }

    pub(super) fn mark(&self) -> ReadPosition {
        ReadPosition { top: self.scrollback.end(), above_cursor: self.screen[..self.cursor].into() }
    }

    /// The first line that is new, or has changed, since `mark`.
    pub(super) fn first_after(&self, ReadPosition { top, above_cursor }: &ReadPosition) -> usize {
        let same = (*top..).zip(above_cursor).take_while(|&(at, it)| self.get(at) == Some(it));
        top + same.count()
    }
}

impl Callbacks for ParserState {
    fn on_scroll(&mut self, row: RowContents<'_>, is_alternate: bool) {
        if is_alternate {
            return;
        }
        // The library gives a row only with its colours, and its end only as the next one's start.
        let (mut text, mut state) = (String::new(), BasicFormattedCaptureState::default());
        let _ = row.write_formatted_basic(&mut text, &mut state);
        let is_wrapped = row.write_formatted_basic(&mut StopsAtLineEnd, &mut state).is_ok();
        let mut parts = text.split('\x1b');
        let first = parts.next().unwrap_or_default().to_owned();
        let plain = parts.fold(first, |all, it| all + it.split_once('m').unwrap_or_default().1);
        self.scrollback.add_row(&plain, is_wrapped);
    }

    /// At each mark the screen is moved to the scrollback, so that no later `clear` can take it.
    fn unhandled_osc(&mut self, screen: &mut Screen, parts: &[&[u8]]) {
        let [secret, kind, status @ ..] = parts else { return };
        if *secret != self.secret.as_bytes() {
            return;
        }
        let mut lines = View::new(&self.scrollback, screen).screen;
        if screen.alternate_screen() {
            let mut below = Parser::new(SIZE[0], SIZE[1], 0);
            *below.screen_mut() = screen.clone();
            below.process(b"\x1b[?1049l");
            lines.splice(..0, View::new(&self.scrollback, below.screen()).screen);
        }
        self.scrollback.unfinished.clear();
        lines.iter().for_each(|line| self.scrollback.add_row(line, false));
        let mut blank = Parser::new(SIZE[0], SIZE[1], 0);
        blank.process(screen.input_mode_formatted().as_ref());
        *screen = blank.screen().clone();

        let next = self.scrollback.end();
        if *kind == ENDED.as_bytes() {
            let status = status.first().and_then(|it| str::from_utf8(it).ok()?.parse().ok());
            (self.prompts, self.status) = (self.prompts + 1, status.unwrap_or_default());
            self.prompt_line = Some(next);
        } else if let Some(prompt) = self.prompt_line.take_if(|_| *kind == STARTED.as_bytes()) {
            self.echo = prompt..next;
        }
    }

    /// Some programs wait for these answers.
    fn unhandled_csi(
        &mut self,
        screen: &mut Screen,
        private: Option<u8>,
        _: Option<u8>,
        numbers: &[&[u16]],
        action: char,
    ) {
        let (row, column) = screen.cursor_position();
        match (private, numbers, action) {
            _ if self.replies.len() > MAX_REPLY_BYTES => {}
            (None, [[6]], 'n') => self.replies += &format!("\x1b[{};{}R", row + 1, column + 1),
            (None, [] | [[0]], 'c') => self.replies += "\x1b[?1;2c",
            _ => {}
        }
    }
}

struct StopsAtLineEnd;

impl std::fmt::Write for StopsAtLineEnd {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        if text == "\n" { Err(std::fmt::Error) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A byte at a time, and with enough after it to push it off the screen, and without.
    fn seen(output: &str) -> String {
        let [on_screen, scrolled] = [0, 100].map(|further| {
            let mut transcript = Transcript::new("s");
            let all = output.replace('\n', "\r\n") + &"\r\n".repeat(further);
            all.bytes().for_each(|byte| _ = transcript.take(&[byte]));
            let view = transcript.view();
            Vec::from_iter(view.lines().flat_map(|it| view.get(it)))
                .join("\n")
                .trim_end()
                .to_owned()
        });
        assert_eq!(on_screen, scrolled);
        on_screen
    }

    #[test]
    fn output_is_what_a_person_would_see() {
        let long = "日本 é".repeat(150);
        for (output, expected) in [
            ("\x1b[1;31mred\x1b[0m m\x1b]0;title\x07", "red m"),
            ("10%\r 99%\r\x1b[Kdone", "done"),
            ("a 1\nb 1\n\x1b[2Aa 2\nb 2\n", "a 2\nb 2"),
            ("ab\x08c", "ac"),
            ("kept\n\x1b[?1049heditor\x1b[?1049lafter", "kept\nafter"),
            ("kept\n\x1b[?1049hkilled\x1b]s;ended;0\x07", "kept\nkilled"),
            ("\x1b]other;ended;0\x07a\x1b]s;ended;0\x07b", "a\nb"),
            (&long, &long),
        ] {
            assert_eq!(seen(output), expected);
        }
    }

    #[test]
    fn a_control_string_that_never_ends_is_given_up() {
        let mut transcript = Transcript::new("s");
        transcript.take(b"\x1b]0;");
        (0..20).for_each(|_| _ = transcript.take("é".repeat(2048).as_bytes()));
        assert!(transcript.view().get(0).is_some());
    }
}

#[cfg(test)]
mod fuzz {
    use super::*;
    use crate::common::fuzz::*;

    #[test]
    fn fuzz_terminal_output() {
        check(
            &["a\r\n語\x1b[2J\x1b[3;1H\x1b[6n\x1b]133;A;s\x07$ \x1b[?1049h\x1b[5L\x1b[?1049l"
                .as_bytes()],
            |input| {
                let mut transcript = Transcript::new("s");
                let mark = transcript.view().mark();
                input.chunks(1 + input.len() % 61).for_each(|it| _ = transcript.take(it));
                let view = transcript.view();
                assert!(view.lines().all(|it| view.get(it).is_some()));
                _ = (view.first_after(&mark), transcript.bare_prompt());
            },
        );
    }
}
