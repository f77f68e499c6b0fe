//! Splits names and sentences into the terms that a search matches.

use std::{
    collections::HashSet,
    hash::{BuildHasher, Hash, RandomState},
    sync::LazyLock,
};

use heck::ToSnakeCase;
use rust_stemmers::{Algorithm, Stemmer};
use unicode_normalization::{UnicodeNormalization, char::is_combining_mark};

const MAX_WORD_BYTES: usize = 64;
/// English function words. Those that can tell two tools apart, such as "off" and "not", are left out.
const STOP_WORDS: &str = "a about also am an and any are as at be because been being but by can could \
    d did do does doing for from had has have having he her here him his how i if in into is it its \
    just ll m may me might more most must my myself of or other our ours please re s shall she should \
    so some such t than that the their them then there these they this those through to too ve very \
    was we were what when where which while who whom why will with would you your yours";

/// A hash of a stem, of characters, or of a whole name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Term(u64);

impl Term {
    fn of(kind: u8, text: &(impl Hash + ?Sized)) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self(HASHER.hash_one((kind, text)))
    }

    /// From the loosest to the strictest: a name without its server, in any case, and as written.
    pub(super) fn of_names(short: &str, whole: &str) -> [Self; 3] {
        let words = short.to_snake_case();
        [Self::of(1, words.as_str()), Self::of(2, &whole.to_ascii_lowercase()), Self::of(3, whole)]
    }

    /// For just these terms in this order. None if there are none.
    pub(super) fn of_phrase(terms: &[Self]) -> Option<Self> {
        (!terms.is_empty()).then(|| Self::of(4, terms))
    }
}

/// Thai, Chinese and Japanese have no spaces between words, and Korean joins particles to them.
fn is_unspaced(character: char) -> bool {
    matches!(u32::from(character), 0xe00..=0xe7f | 0x3040..=0x9fff | 0xac00..=0xd7af | 0x20000..=0x3ffff)
}

pub(super) fn terms(text: &str) -> Vec<Term> {
    let (characters, mut terms) = (Vec::from_iter(text.nfkc()), Vec::new());
    let is_letter = |it: char| it.is_alphanumeric() || is_combining_mark(it);
    let runs = characters.split(|&it| !is_letter(it));
    for run in runs.flat_map(|it| it.chunk_by(|&a, &b| is_unspaced(a) == is_unspaced(b))) {
        if is_unspaced(run[0]) {
            // Most of their words have one or two characters, and pairs stand for the longer ones.
            let pieces = run.windows(1).chain(run.windows(2));
            terms.extend(pieces.map(|it| Term::of(0, String::from_iter(it).as_str())));
            continue;
        }
        let is_accent = |it: &char| matches!(it, '\u{300}'..='\u{36f}');
        let word = String::from_iter(run.iter().copied().nfd().filter(|it| !is_accent(it)));
        // So that "github" finds GitHub, and "pull request" finds pullRequest.
        let (whole, parts) = (word.to_lowercase(), word.to_snake_case());
        let is_plural_acronym =
            word.strip_suffix('s').is_some_and(|it| !it.contains(char::is_lowercase));
        let parts = parts.split('_').filter(|it| *it != whole && !is_plural_acronym);
        terms.extend(parts.chain([&*whole]).filter_map(stem));
    }
    terms
}

fn stem(word: &str) -> Option<Term> {
    static STOPPED: LazyLock<HashSet<&str>> = LazyLock::new(|| STOP_WORDS.split(' ').collect());
    let is_kept = (1..=MAX_WORD_BYTES).contains(&word.len()) && !STOPPED.contains(word);
    // The stemmer leaves the plural of a word that has no vowel, such as "pdfs".
    let singular = word
        .strip_suffix('s')
        .filter(|it| it.len() > 1 && !it.contains(['a', 'e', 'i', 'o', 'u', 'y']));
    let word = singular.unwrap_or(word);
    is_kept.then(|| Term::of(0, &*Stemmer::create(Algorithm::English).stem(word)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::common::fuzz::{check, texts};

    #[test]
    fn fuzz_search_words() {
        check(
            &["listPDFs Résumé\0ﾌｧｲﾙを検索 날씨 HTTPServer_start".as_bytes()],
            |input| {
                let [first, second] = texts(input);
                assert_eq!(
                    terms(&format!("{first} . {second}")),
                    [terms(&first), terms(&second)].concat()
                );
            },
        );
    }

    #[test]
    fn a_text_has_every_term_of_the_ways_to_ask_for_it() {
        for (text, query) in [
            ("listPullRequests", "listing the pull request"),
            ("HTTPServer_start-now", "starts http servers now"),
            ("GitHub", "github"),
            ("Résumé ＰＤＦ", "resume PDFs"),
            ("获取城市的天气预报", "天气"),
            ("ﾌｧｲﾙを検索するAPI", "ファイル 検索 api"),
            ("날씨를 조회", "날씨"),
        ] {
            let (has, wanted) = (terms(text), terms(query));
            assert!(!wanted.is_empty() && wanted.iter().all(|it| has.contains(it)), "{text}");
        }
        assert_eq!(terms("What is it? ¿— 🙂"), []);
    }
}
