//! Checks JSON text, and gives its tree.
//!
//! Text passes on unchanged after we check it. With a repeated key, the receiver's parser could
//! keep the value that ours threw away, so repeats are refused. So are the keys that make
//! serde_json read an object as some other value.

use bytestring::ByteString;
use indexmap::map::Entry;
use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};

use super::{
    number::Number,
    tree::{Fields, Text, Tree, share},
};
use crate::common::text::quote;

/// About the most that a value and its key take in a tree.
const BYTES_PER_VALUE: usize = 256;
const SERDE_KEYS: &str = "$serde_json::private::";

/// Parses `text`, which may nest `max_depth` objects and arrays.
pub(in crate::gateway) fn parse(text: &ByteString, max_depth: usize) -> Result<Tree, String> {
    let mut reader = Reader::new(text, max_depth, usize::MAX);
    let whole = reader.first().and_then(|tree| Ok(reader.parser.finish().map(|()| tree)?));
    whole.map_err(|ParseError(problem, at)| {
        format!("{problem} at {}", reader.parser.error_position(at))
    })
}

/// Takes more than [`parse`], for a tree that is written anew. The last of a repeated key counts, a
/// reserved key is left out, and a value that is too deep or too large is null.
pub(in crate::gateway) fn parse_mending(text: &ByteString, max_depth: usize) -> Option<Tree> {
    let mut reader = Reader { mends: true, ..Reader::new(text, max_depth, usize::MAX) };
    reader.first().ok().filter(|_| reader.parser.finish().is_ok())
}

/// The value with which `text` begins, and where it ends. None if [`parse`] would refuse that
/// value, or if its tree would take more memory than about what `text` does.
pub(in crate::gateway) fn parse_if_sparse(
    text: &ByteString,
    max_depth: usize,
) -> Option<(Tree, usize)> {
    let mut reader = Reader::new(text, max_depth, text.len() / BYTES_PER_VALUE);
    Some((reader.first().ok()?, reader.parser.current_index()))
}

/// Likewise, for a text that has nothing after its value.
pub(in crate::gateway) fn parse_whole_if_sparse(
    text: &ByteString,
    max_depth: usize,
) -> Option<Tree> {
    let mut reader = Reader::new(text, max_depth, text.len() / BYTES_PER_VALUE);
    reader.first().ok().filter(|_| reader.parser.finish().is_ok())
}

/// What is wrong, and at which byte.
struct ParseError(String, usize);

impl From<JiterError> for ParseError {
    fn from(error: JiterError) -> Self {
        let problem = match error.error_type {
            JiterErrorType::JsonError(
                JsonErrorType::LoneLeadingSurrogateInHexEscape
                | JsonErrorType::UnexpectedEndOfHexEscape,
            ) => "an escape is half of a surrogate pair".into(),
            other => other.to_string(),
        };
        Self(problem, error.index)
    }
}

struct Reader<'a> {
    parser: Jiter<'a>,
    text: &'a ByteString,
    max_depth: usize,
    values_left: usize,
    mends: bool,
}

impl<'a> Reader<'a> {
    fn new(text: &'a ByteString, max_depth: usize, values_left: usize) -> Self {
        Self { parser: Jiter::new(text.as_bytes()), text, max_depth, values_left, mends: false }
    }

    fn first(&mut self) -> Result<Tree, ParseError> {
        let first = self.parser.peek()?;
        self.value(first, 0)
    }

    fn value(&mut self, first: Peek, depth: usize) -> Result<Tree, ParseError> {
        let start = self.parser.current_index();
        self.values_left = self
            .values_left
            .checked_sub(1)
            .ok_or_else(|| ParseError("too many values".into(), start))?;
        Ok(match first {
            Peek::Null => self.parser.known_null().map(|()| Tree::Null)?,
            Peek::True | Peek::False => Tree::Bool(self.parser.known_bool(first)?),
            Peek::String => {
                self.parser.known_bytes()?;
                Tree::String(Text::quoted(self.text.slice_ref(self.since(start))))
            }
            Peek::Array | Peek::Object if depth == self.max_depth && self.mends => {
                self.parser.known_skip(first).map(|()| Tree::Null)?
            }
            Peek::Array | Peek::Object if depth == self.max_depth => {
                return Err(ParseError(format!("it nests more than {depth} levels deep"), start));
            }
            Peek::Array => self.array(depth + 1)?,
            Peek::Object => self.object(depth + 1)?,
            _ => {
                self.parser.known_number_bytes(first)?;
                let number = Number::new(self.text.slice_ref(self.since(start)));
                match number {
                    Some(number) => Tree::Number(number),
                    None if self.mends => Tree::Null,
                    None => return Err(ParseError("number out of range".into(), start)),
                }
            }
        })
    }

    fn since(&self, start: usize) -> &'a str {
        &self.text[start..self.parser.current_index()]
    }

    fn array(&mut self, depth: usize) -> Result<Tree, ParseError> {
        let (mut items, mut next) = (Vec::new(), self.parser.known_array()?);
        while let Some(first) = next {
            items.push(self.value(first, depth)?);
            next = self.parser.array_step()?;
        }
        Ok(Tree::Array(items.into()))
    }

    fn object(&mut self, depth: usize) -> Result<Tree, ParseError> {
        // Spare room in many small objects would be most of a tree.
        let (text, mut fields) = (self.text, Fields::with_capacity(1));
        let mut next = self.parser.known_object()?.map(|key| share(text, key));
        while let Some(key) = next {
            if key.starts_with(SERDE_KEYS) && !self.mends {
                let problem = format!("the key {} is reserved", quote(&key));
                return Err(ParseError(problem, self.parser.current_index()));
            }
            let first = self.parser.peek()?;
            match fields.entry(key) {
                Entry::Vacant(slot) => slot.insert(self.value(first, depth)?),
                Entry::Occupied(taken) if self.mends => {
                    let slot = taken.into_mut();
                    *slot = self.value(first, depth)?;
                    slot
                }
                Entry::Occupied(taken) => {
                    let problem = format!("the key {} appears twice", quote(taken.key()));
                    return Err(ParseError(problem, self.parser.current_index()));
                }
            };
            next = self.parser.next_key()?.map(|key| share(text, key));
        }
        if self.mends {
            fields.retain(|key, _| !key.starts_with(SERDE_KEYS));
        }
        Ok(Tree::Object(fields))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::select};
    use serde_json::Value;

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
            match parse(&text.as_str().into(), 128).map(|tree| tree.to_value(&mut Number::rounded)) {
                Err(problem) if problem.contains("appears twice") => {}
                Err(problem) if problem.contains("out of range") && text.contains('e') => {}
                ours => prop_assert_eq!(ours.ok(), serde_json::from_str::<Value>(&text).ok()),
            }
        }
    }

    #[test]
    fn a_tree_is_sparse_only_if_long_strings_are_most_of_it() {
        let end = |text: String| parse_if_sparse(&text.into(), 128).map(|(_, end)| end);
        let long = "x".repeat(1000);
        assert_eq!(end(format!(r#"{{"a":"{long}"}}, "more"]"#)), Some(1008));
        assert_eq!(end(format!(r#"{{"a":"{long}","a":1}}"#)), None);
        assert_eq!(end(format!("{:?}", [0; 1000])), None);
    }
}
