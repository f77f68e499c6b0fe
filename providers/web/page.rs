//! Turns a web page into the Markdown that a reader needs.

use dom_query::{Document, NodeRef};
use dom_smoothie::{Config, Readability};
use htmd::{
    HtmlToMarkdown,
    options::{BulletListMarker, Options},
};
use html5ever::{ParseOpts, tendril::TendrilSink, tree_builder::TreeBuilderOpts};
use url::Url;

const UNREADABLE: &str = "script, style, template, svg, iframe, link, img[src^='data:']";
const CHROME: &str = "nav, body > header, body > footer, body > aside, [role=navigation], \
                      [role=banner], [role=contentinfo]";
/// The converters recurse, and the parser slows with the square of the depth.
const DEEPEST: usize = 150;
const MOST_ELEMENTS_TO_SCORE: usize = 50_000;
const PARSE_STEP: usize = 4096;
/// With less text than this beside its navigation, the navigation is the page.
const SUBSTANCE: usize = 200;

pub(super) struct Page {
    pub title: String,
    pub markdown: String,
}

/// None if `give_up` turned true first.
pub(super) fn read(html: &str, url: &Url, give_up: impl Fn() -> bool) -> Option<Page> {
    let whole = parse(html, give_up)?;
    let title = squeeze(&whole.select_single("head > title").text());
    whole.select(UNREADABLE).remove();
    let markdown = if is_too_deep(&whole) {
        plain_text(&whole)
    } else {
        make_links_absolute(&whole, url);
        to_markdown(&main_content(&whole)).unwrap_or_else(|_| plain_text(&whole))
    };
    let opening = &markdown[..markdown.floor_char_boundary(title.len() + 200)];
    let heading = if opening.contains(&title) { String::new() } else { format!("# {title}\n\n") };
    Some(Page { markdown: heading + markdown.trim(), title })
}

/// Text that may hold tags and entities, without them.
pub(super) fn strip_markup(html: &str) -> String {
    squeeze(&Document::fragment(&html[..html.floor_char_boundary(PARSE_STEP)]).text())
}

fn parse(mut html: &str, give_up: impl Fn() -> bool) -> Option<Document> {
    // We run no scripts, so what <noscript> holds is part of the page.
    let tree_builder = TreeBuilderOpts { scripting_enabled: false, ..Default::default() };
    let options = ParseOpts { tree_builder, ..Default::default() };
    let mut parser = html5ever::parse_document(Document::default(), options);
    while !html.is_empty() {
        if give_up() {
            return None;
        }
        let (step, rest) = html.split_at(html.floor_char_boundary(PARSE_STEP));
        parser.process(step.into());
        html = rest;
    }
    Some(parser.finish())
}

/// The article if there is one; else the page without its navigation; else all of it.
fn main_content(whole: &Document) -> String {
    let core = whole.clone();
    core.select(CHROME).remove();
    let substance = visible_length(&core.select("body").text());
    if substance < SUBSTANCE {
        return whole.select("body").html().to_string();
    }
    // On a listing or a reference page the extractor can seize on one paragraph.
    let article = article(whole).filter(|it| visible_length(&it.text_content) * 3 >= substance);
    article.map_or_else(|| core.select("body").html(), |article| article.content).to_string()
}

fn article(whole: &Document) -> Option<dom_smoothie::Article> {
    // Classes carry the language of code blocks.
    let config = Config {
        max_elements_to_parse: MOST_ELEMENTS_TO_SCORE,
        keep_classes: true,
        ..Config::default()
    };
    let mut reader = Readability::with_document(whole.clone(), None, Some(config)).ok()?;
    reader.is_probably_readable().then(|| reader.parse().ok())?
}

fn make_links_absolute(page: &Document, url: &Url) {
    let base = page.select_single("base[href]").attr("href").and_then(|base| url.join(&base).ok());
    let base = base.as_ref().unwrap_or(url);
    for (selector, attribute) in [("a[href]", "href"), ("img[src]", "src")] {
        for element in page.select(selector).nodes() {
            match element.attr(attribute).and_then(|link| base.join(&link).ok()) {
                Some(link) if !["javascript", "data"].contains(&link.scheme()) => {
                    element.set_attr(attribute, link.as_str());
                }
                _ => element.remove_attr(attribute),
            }
        }
    }
}

fn to_markdown(html: &str) -> std::io::Result<String> {
    let options = Options {
        bullet_list_marker: BulletListMarker::Dash,
        ul_bullet_spacing: 1,
        ol_number_spacing: 1,
        ..Options::default()
    };
    HtmlToMarkdown::builder().options(options).scripting_enabled(false).build().convert(html)
}

fn is_too_deep(page: &Document) -> bool {
    let mut level = vec![page.root()];
    for _ in 0..DEEPEST {
        level = level.iter().flat_map(NodeRef::element_children).collect();
    }
    !level.is_empty()
}

fn plain_text(page: &Document) -> String {
    let nodes = page.body().into_iter().flat_map(|body| body.descendants());
    let pieces = nodes.filter(NodeRef::is_text).map(|node| squeeze(&node.text()));
    pieces.filter(|piece| !piece.is_empty()).collect::<Vec<_>>().join("\n")
}

pub(super) fn squeeze(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn visible_length(text: &str) -> usize {
    text.split_whitespace().map(str::len).sum()
}
