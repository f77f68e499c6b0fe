//! The lines that have left the screen. They keep their numbers as older ones are dropped.

use std::collections::VecDeque;

const MOST_LINES: usize = 10_000;
const MOST_BYTES: usize = 4 << 20;
/// A longer line is broken, so that its end can be kept and paged to.
const LONGEST_LINE: usize = 16 << 10;

#[derive(Default)]
pub(super) struct Scrollback {
    lines: VecDeque<String>,
    bytes: usize,
    dropped: usize,
    /// The start of a line that goes on in the screen's first row.
    pub unfinished: String,
}

impl Scrollback {
    pub(super) fn add_row(&mut self, row: &str, goes_on: bool) {
        self.unfinished += row;
        if goes_on && self.unfinished.len() < LONGEST_LINE {
            return;
        }
        let line = if goes_on { &self.unfinished } else { self.unfinished.trim_end() };
        self.bytes += line.len();
        self.lines.push_back(line.into());
        self.unfinished.clear();
        while self.lines.len() > MOST_LINES || self.bytes > MOST_BYTES {
            self.bytes -= self.lines.pop_front().map_or(0, |it| it.len());
            self.dropped += 1;
        }
    }

    /// The number of the oldest line that is kept, counting from 0.
    pub(super) fn start(&self) -> usize {
        self.dropped
    }

    pub(super) fn end(&self) -> usize {
        self.dropped + self.lines.len()
    }

    pub(super) fn get(&self, number: usize) -> Option<&str> {
        self.lines.get(number.checked_sub(self.dropped)?).map(String::as_str)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_bounded_in_lines_and_in_bytes() {
        for (row, goes_on) in [("y".into(), false), ("é".repeat(200), true)] {
            let mut scrollback = Scrollback::default();
            (0..50_000).for_each(|_| scrollback.add_row(&row, goes_on));
            let bytes: usize = scrollback.lines.iter().map(String::len).sum();
            assert!(scrollback.start() > 0 && scrollback.lines.len() <= MOST_LINES);
            assert!(bytes <= MOST_BYTES && scrollback.unfinished.len() < LONGEST_LINE);
        }
    }
}
