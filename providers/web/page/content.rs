//! Picks a page's main content. In doubt it keeps more: a reader can skip clutter, but cannot know
//! what was dropped.

use dom_query::{Document, Selection};
use dom_smoothie::{Config, Readability};

const CHROME: &str = "nav, body > header, body > footer, body > aside, [role=navigation], \
                      [role=banner], [role=contentinfo]";
const MOST_ELEMENTS_TO_SCORE: usize = 50_000;
/// With less text than this beside its navigation, the navigation may be the page.
const SUBSTANCE: usize = 200;

/// As HTML: what the page marks as its content, else the article that can be extracted, else the
/// page without its navigation, else all of it.
pub(super) fn main_part(whole: &Document) -> String {
    let core = whole.clone();
    core.select(CHROME).remove();
    let body = core.select("body");
    let part = match marked_part(&body) {
        Some(part) => part.html(),
        None if length(&body) < SUBSTANCE => whole.select("body").html(),
        None => article(whole, &body).unwrap_or_else(|| body.html()),
    };
    part.to_string()
}

fn marked_part<'a>(body: &Selection<'a>) -> Option<Selection<'a>> {
    let sole = |within: &Selection<'a>, selector, least_share: f64| {
        let found = within.select(selector);
        let least = (length(within) as f64 * least_share).max(1.0);
        (found.length() == 1 && length(&found) as f64 >= least).then_some(found)
    };
    let main = sole(body, "main, [role=main]", 0.1);
    sole(main.as_ref().unwrap_or(body), "article", 0.7).or(main)
}

/// The extractor is made for news. Elsewhere it drops answers, signatures and whole sections, so
/// its result counts only if what it dropped is little besides links.
fn article(whole: &Document, body: &Selection<'_>) -> Option<html5ever::tendril::StrTendril> {
    // Classes carry the language of code blocks.
    let config = Config {
        max_elements_to_parse: MOST_ELEMENTS_TO_SCORE,
        keep_classes: true,
        ..Config::default()
    };
    let mut reader = Readability::with_document(whole.clone(), None, Some(config)).ok()?;
    let html = reader.is_probably_readable().then(|| reader.parse().ok())??.content;
    let extracted = Document::from(html.clone());
    let kept = extracted.select("body");
    let prose = |part: &Selection<'_>| length(part).saturating_sub(length(&part.select("a")));
    let blocks = |part: &Selection<'_>| part.select("pre, table").length();
    let is_faithful = prose(&kept) * 10 >= prose(body) * 8
        && length(&kept) * 2 >= length(body)
        && blocks(&kept) >= blocks(body);
    is_faithful.then_some(html)
}

fn length(part: &Selection<'_>) -> usize {
    part.text().split_whitespace().map(str::len).sum()
}
