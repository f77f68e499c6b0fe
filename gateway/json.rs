//! The JSON on a call's path, read and written many bytes at a step.
//!
//! Text passes on unchanged after we check it. With a repeated key, the receiver's parser could
//! keep the value that ours threw away, so repeats are refused.

use jiter::{Jiter, JiterError, Peek};
use serde_json::{Map, Value, map::Entry};

use crate::proto::text::quote;

/// The escaper wants room for six times what it is given, so it is given pieces.
const PIECE_BYTES: usize = 2 << 10;

/// Parses `text`, which may nest `deepest` objects and arrays.
pub(super) fn parse(text: &str, deepest: usize) -> Result<Value, String> {
    let mut reader = Reader { parser: Jiter::new(text.as_bytes()), text, deepest };
    reader
        .whole()
        .map_err(|Flaw(problem, at)| format!("{problem} at {}", reader.parser.error_position(at)))
}

/// What is wrong, and at which byte.
struct Flaw(String, usize);

impl From<JiterError> for Flaw {
    fn from(error: JiterError) -> Self {
        Self(error.error_type.to_string(), error.index)
    }
}

struct Reader<'a> {
    parser: Jiter<'a>,
    text: &'a str,
    deepest: usize,
}

impl Reader<'_> {
    fn whole(&mut self) -> Result<Value, Flaw> {
        let first = self.parser.peek()?;
        let value = self.value(first, 0)?;
        self.parser.finish()?;
        Ok(value)
    }

    fn value(&mut self, first: Peek, depth: usize) -> Result<Value, Flaw> {
        let start = self.parser.current_index();
        Ok(match first {
            Peek::Null => self.parser.known_null().map(|()| Value::Null)?,
            Peek::True | Peek::False => self.parser.known_bool(first)?.into(),
            Peek::String => self.parser.known_str()?.into(),
            Peek::Array | Peek::Object if depth == self.deepest => {
                return Err(Flaw(format!("it nests more than {depth} levels deep"), start));
            }
            Peek::Array => self.array(depth + 1)?,
            Peek::Object => self.object(depth + 1)?,
            _ => {
                self.parser.known_number_bytes(first)?;
                let number = self.text[start..self.parser.current_index()].parse();
                Value::Number(number.map_err(|_| Flaw("number out of range".into(), start))?)
            }
        })
    }

    fn array(&mut self, depth: usize) -> Result<Value, Flaw> {
        let (mut items, mut next) = (Vec::new(), self.parser.known_array()?);
        while let Some(first) = next {
            items.push(self.value(first, depth)?);
            next = self.parser.array_step()?;
        }
        Ok(Value::Array(items))
    }

    fn object(&mut self, depth: usize) -> Result<Value, Flaw> {
        let (mut fields, mut next) = (Map::new(), self.parser.known_object()?.map(String::from));
        while let Some(key) = next {
            let first = self.parser.peek()?;
            match fields.entry(key) {
                Entry::Vacant(slot) => slot.insert(self.value(first, depth)?),
                Entry::Occupied(taken) => {
                    let problem = format!("the key {} appears twice", quote(taken.key()));
                    return Err(Flaw(problem, self.parser.current_index()));
                }
            };
            next = self.parser.next_key()?.map(String::from);
        }
        Ok(Value::Object(fields))
    }
}

/// The capacity with which [`write_string`] writes this many plain bytes and moves none.
pub(super) fn room_to_write(bytes: usize) -> usize {
    bytes + 6 * bytes.min(PIECE_BYTES)
}

/// Appends `text` as a JSON string.
pub(super) fn write_string(mut text: &str, json: &mut Vec<u8>) {
    json.push(b'"');
    while !text.is_empty() {
        let (piece, rest) = text.split_at(text.floor_char_boundary(PIECE_BYTES));
        // A piece comes in quotes. The first takes the place of our last byte for a moment.
        let seam = json.len() - 1;
        let last = json.remove(seam);
        json_escape_simd::escape_into(piece, json);
        json[seam] = last;
        json.pop();
        text = rest;
    }
    json.push(b'"');
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::select};

    use super::*;
    use crate::gateway::seeded;

    const TOKENS: &str = r#"{ } [ ] , : " "a" "b": {"c": \ \u d83d \ude00 \n \" é 0 1 - . e E + -0 1e400
        18446744073709551616 9007199254740993 0.1 null true false NaN Infinity xxxxxxxxxxxxxxxxx"#;

    fn near_json() -> impl Strategy<Value = String> {
        let tokens =
            Vec::from_iter(TOKENS.split_whitespace().chain([" ", "\n", "\u{1}", "\u{feff}"]));
        let (ends, middle) = (
            select(vec![("", ""), ("[", "]"), ("\"", "\""), ("{\"k\":", "}")]),
            vec(select(tokens), 0..6),
        );
        (ends, middle)
            .prop_map(|((open, close), middle)| format!("{open}{}{close}", middle.concat()))
    }

    proptest! {
        #![proptest_config(seeded(20_000))]

        #[test]
        fn it_reads_what_serde_reads(text in near_json()) {
            match parse(&text, 128) {
                Err(problem) if problem.contains("appears twice") => {}
                ours => prop_assert_eq!(ours.ok(), serde_json::from_str::<Value>(&text).ok()),
            }
        }
    }

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn it_writes_what_serde_writes(unit in "(?s)[\\x00-\\x22\\\\a-c]{0,3}.{0,4}", times in 0..2000usize) {
            let (text, mut json) = (unit.repeat(times), Vec::new());
            write_string(&text, &mut json);
            prop_assert_eq!(json, serde_json::to_vec(&text).unwrap());
        }
    }
}
