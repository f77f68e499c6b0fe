//! Writes for people and for programs. Providers' text never acts on the terminal.

use std::io::{self, IsTerminal, Write};

use clap::builder::BoolishValueParser;
use comfy_table::{ContentArrangement, Table, presets::NOTHING};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

#[derive(clap::Args)]
pub struct Format {
    /// Print JSON, for programs
    #[arg(long, env = "TOOLGATE_JSON", value_parser = BoolishValueParser::new())]
    pub json: bool,
}

/// Prints `text` and ends its last line. Into a pipe it goes unchanged.
pub fn print(text: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    let text = if out.is_terminal() { &escape_controls(text) } else { text };
    write!(out, "{text}{}", if text.ends_with('\n') { "" } else { "\n" })?;
    out.flush()
}

/// `text` with its control characters spelled out, but for line ends and tabs.
pub fn escape_controls(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.replace("\r\n", "\n").chars() {
        if character.is_control() && !matches!(character, '\n' | '\t') {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

pub fn one_line(text: &str) -> String {
    escape_controls(&Vec::from_iter(text.split_whitespace()).join(" "))
}

pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table
        .load_style(NOTHING)
        .set_header(header)
        .add_rows(rows.into_iter().map(|row| row.map(|it| one_line(&it))));
    let width = rustix::termios::tcgetwinsize(io::stdout()).map_or(0, |size| size.ws_col);
    if width > 0 {
        table.set_content_arrangement(ContentArrangement::Dynamic).set_width(width);
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// To the second, in UTC.
pub fn time(time: Option<prost_types::Timestamp>) -> Option<String> {
    time.map(|it| prost_types::Timestamp { nanos: 0, ..it }.to_string())
}

/// At most `width` characters of `text`.
pub fn clip(text: &str, width: usize) -> String {
    match text.chars().nth(width) {
        None => text.into(),
        Some(_) => text.chars().take(width - 1).chain(['…']).collect(),
    }
}

/// JSON text from the wire as a value: null if it is empty, and a string if it is broken.
pub fn embed_json(text: &str) -> Option<Box<RawValue>> {
    // Not parsed, which would round long numbers. Valid JSON has line breaks only between tokens.
    match serde_json::from_str::<&RawValue>(text) {
        Ok(json) => RawValue::from_string(json.get().replace(['\r', '\n'], "")).ok(),
        Err(_) => to_raw_value(text).ok().filter(|_| !text.is_empty()),
    }
}

/// Unlike `json!`, this leaves what is [`embed_json`] as it is.
pub fn json_line(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("all of it is JSON")
}
