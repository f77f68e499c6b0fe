//! Orders the tools of a view: by BM25, blended with the cosine of embeddings if there are any.

use indexmap::IndexSet;

use super::{
    document::{DESCRIPTION_WEIGHT, Weight, start_of},
    index::Index,
    vector::Vector,
    view::View,
    words::{Term, terms},
};
use crate::proto::ToolName;

/// BM25's usual values.
const K1: f32 = 1.2;
const B: f32 = 0.75;
/// The share of the words in a blend. It is small, since most tools score 0 by words and the best 1,
/// so that the same share moves a tool much further than one of cosines does.
const WORDS_SHARE: f32 = 0.3;
const USUAL_TITLE_LENGTH: f32 = 4.0;
const MAX_QUERY_BYTES: usize = 4096;
const MAX_TERMS: usize = 128;

pub(super) struct Query {
    terms: Vec<Term>,
    names: [Term; 3],
    title: Option<Term>,
    pub vector: Option<Vector>,
}

impl Query {
    pub(super) fn new(text: &str) -> Self {
        let text = start_of(text, MAX_QUERY_BYTES);
        let name = text.trim_matches(|it: char| it.is_whitespace() || "\"'`".contains(it));
        let terms = terms(text);
        let distinct = IndexSet::<_>::from_iter(terms.iter().copied());
        Self {
            terms: distinct.into_iter().take(MAX_TERMS).collect(),
            title: Term::of_phrase(&terms),
            names: Term::of_names(name, name),
            vector: None,
        }
    }
}

pub(super) struct Ranking {
    /// The best first.
    pub names: Vec<ToolName>,
    /// How many tools were ranked by words alone, though the query has a vector.
    pub without_vector: usize,
}

pub(super) fn rank(index: &Index, view: &View, query: &Query, limit: usize) -> Ranking {
    let mut scores = bm25(index, view, &query.terms);
    // Scaled to at most 1, so that a match of the name or the title outweighs any words.
    let best = scores.iter().fold(f32::MIN_POSITIVE, |most, &it| most.max(it));
    scores.iter_mut().for_each(|it| *it /= best);
    let without_vector = query.vector.as_ref().map_or(0, |it| blend(index, view, it, &mut scores));
    for (term, lead) in
        query.names.map(|it| (it, 4.0)).into_iter().chain(query.title.map(|it| (it, 2.0)))
    {
        index.postings(term).iter().for_each(|it| scores[it.slot as usize] += lead);
    }
    let mut best = Vec::<(f32, &ToolName)>::new();
    for slot in view.slots() {
        let score = scores[slot as usize];
        if score > 0.0
            && (best.len() < limit || best.last().is_some_and(|it| score >= it.0))
            && let Some(entry) = index.entry(slot)
        {
            // Equal scores go by name, so that every node answers alike.
            let at = best.partition_point(|it| it.0 > score || it.0 == score && *it.1 < entry.name);
            best.insert(at, (score, &entry.name));
            best.truncate(limit);
        }
    }
    Ranking { names: best.into_iter().map(|it| it.1.clone()).collect(), without_vector }
}

fn saturated(frequency: f32, relative_length: f32) -> f32 {
    frequency / (frequency + K1 * (1.0 - B + B * relative_length))
}

fn bm25(index: &Index, view: &View, terms: &[Term]) -> Vec<f32> {
    let mut scores = vec![0.0; index.slots()];
    for &term in terms {
        let visible = || index.postings(term).iter().filter(|it| view.has(it.slot));
        let holders = visible().count() as f32;
        let rarity = ((view.count as f32 - holders + 0.5) / (holders + 0.5)).ln_1p();
        for posting in visible() {
            let Weight { sum, title_length } = posting.weight;
            let mut score = saturated(
                f32::from(sum) / f32::from(DESCRIPTION_WEIGHT),
                view.relative_length(posting.slot),
            );
            // By itself, or a tool with many arguments would lose to its neighbours that have few.
            if title_length > 0 {
                score += saturated(1.0, f32::from(title_length) / USUAL_TITLE_LENGTH);
            }
            scores[posting.slot as usize] += rarity * score;
        }
    }
    scores
}

/// Cosines are scaled to run from 0 to 1 too, since each model has a range of its own. Returns how
/// many have no vector, and keep their score.
fn blend(index: &Index, view: &View, query: &Vector, scores: &mut [f32]) -> usize {
    let cosines = index.vectors.cosines(query, view.slots());
    let (least, most) =
        cosines.iter().fold((1_f32, -1_f32), |(a, b), it| (a.min(it.1), b.max(it.1)));
    for &(slot, cosine) in &cosines {
        let meaning = (cosine - least + f32::EPSILON) / (most - least + f32::EPSILON);
        let score = &mut scores[slot as usize];
        *score = WORDS_SHARE * *score + (1.0 - WORDS_SHARE) * meaning;
    }
    view.count - cosines.len()
}
