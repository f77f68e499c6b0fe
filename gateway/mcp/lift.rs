//! Takes a large message's arguments out of it, so that they are read once, and by the quicker parser.

use std::borrow::Cow;

use bytestring::ByteString;
use jiter::{Jiter, Peek};

use crate::gateway::json::{self, Tree};

const WORTH_LIFTING: usize = 1 << 10;

pub(super) struct Lifted<'a> {
    pub text: &'a str,
    pub tree: Option<Box<Tree>>,
}

/// `message` is `body`, or a part of it. What is wrong with it is for the later readers to say.
pub(super) fn lift_arguments<'a>(
    body: &ByteString,
    message: &'a str,
    deepest: usize,
) -> (Cow<'a, str>, Option<Lifted<'a>>) {
    let find = || {
        let mut parser = Jiter::new(message.as_bytes());
        for wanted in ["params", "arguments"] {
            let mut is_found = parser.next_object().ok()?? == wanted;
            while !is_found {
                parser.next_skip().ok()?;
                is_found = parser.next_key().ok()?? == wanted;
            }
        }
        let first = parser.peek().ok().filter(|it| *it == Peek::Object)?;
        let start = parser.current_index();
        match json::parse_if_sparse(&body.slice_ref(&message[start..]), deepest) {
            Some((tree, length)) => Some((start, start + length, Some(tree.into()))),
            None => parser.known_skip(first).ok().map(|()| (start, parser.current_index(), None)),
        }
    };
    match (message.len() > WORTH_LIFTING).then(find).flatten() {
        Some((start, end, tree)) => {
            let rest = [&message[..start], "{}", &message[end..]].concat();
            (rest.into(), Some(Lifted { text: &message[start..end], tree }))
        }
        None => (message.into(), None),
    }
}
