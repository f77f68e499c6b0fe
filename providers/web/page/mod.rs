//! Turns a web page into the Markdown that a reader needs.

mod content;
mod markdown;
mod table;

use dom_query::{Document, NodeRef};
use html5ever::{ParseOpts, tendril::TendrilSink, tree_builder::TreeBuilderOpts};
use url::Url;

const UNREADABLE: &str = "script, style, template, svg, link, img[src^='data:']";
/// The converters recurse.
const DEEPEST: usize = 150;
/// Each level of quote or list is repeated before every line within it.
const DEEPEST_INDENT: usize = 12;
/// A long page URL would otherwise be repeated in every link.
const MOST_ADDED_LINK_BYTES: usize = 5_000_000;
const PARSE_STEP: usize = 4096;

pub(super) struct Page {
    pub title: String,
    pub markdown: String,
}

/// None if `give_up` turned true first.
pub(super) fn read(html: &str, url: &Url, give_up: impl Fn() -> bool) -> Option<Page> {
    let whole = parse(html, give_up)?;
    let title = squeeze(&whole.select_single("head > title").text());
    whole.select(UNREADABLE).remove();
    let mut text = if is_too_deep(&whole) {
        plain_text(&whole)
    } else {
        make_links_absolute(&whole, url);
        markdown::prepare(&whole);
        markdown::convert(&content::main_part(&whole)).unwrap_or_else(|_| plain_text(&whole))
    };
    if text.trim().is_empty() {
        text = explain_emptiness(&whole, url);
    }
    let opening = &text[..text.floor_char_boundary(title.len() + 200)];
    let heading = if opening.contains(&title) { String::new() } else { format!("# {title}\n\n") };
    Some(Page { markdown: heading + text.trim(), title })
}

/// XHTML closes empty elements with `/>`. Read as HTML, these would swallow the rest of the page.
pub(super) fn close_empty_elements(xhtml: &str) -> String {
    let tags = xhtml.split_inclusive('>').map(|piece| {
        let tag = piece.rsplit('<').next().unwrap_or_default();
        let name = tag.split([' ', '\t', '\r', '\n', '/']).next().unwrap_or_default();
        let swallows = ["script", "style", "title", "textarea", "iframe", "a"].contains(&name);
        if swallows && piece.ends_with("/>") { format!("{piece}</{name}>") } else { piece.into() }
    });
    tags.collect()
}

/// Text that may hold tags and entities, without them.
pub(super) fn strip_markup(html: &str) -> String {
    squeeze(&Document::fragment(&html[..html.floor_char_boundary(PARSE_STEP)]).text())
}

pub(super) fn squeeze(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// In steps, since the parser slows with the square of the depth.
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

fn make_links_absolute(page: &Document, url: &Url) {
    let base = page.select_single("base[href]").attr("href").and_then(|base| url.join(&base).ok());
    let base = base.as_ref().unwrap_or(url);
    let elements = page.select("a[href]:not([href^='#']), img[src]");
    for element in elements.nodes().iter().take(MOST_ADDED_LINK_BYTES / base.as_str().len()) {
        let attribute = if element.has_name("a") { "href" } else { "src" };
        match element.attr(attribute).and_then(|link| base.join(&link).ok()) {
            Some(link) if !["javascript", "data"].contains(&link.scheme()) => {
                element.set_attr(attribute, link.as_str());
            }
            _ => element.remove_attr(attribute),
        }
    }
}

fn explain_emptiness(page: &Document, url: &Url) -> String {
    let pointers = page.select("frame[src], iframe[src], meta[http-equiv=refresh i]");
    let targets = pointers.nodes().iter().take(10).filter_map(|pointer| {
        let refresh = pointer.attr("content").unwrap_or_default();
        let (source, refreshed) = (pointer.attr("src"), refresh.split_once('=').map(|it| it.1));
        url.join(source.as_deref().or(refreshed)?.trim_matches([' ', '\'', '"']))
            .ok()
            .map(String::from)
    });
    match targets.collect::<Vec<_>>().join(" and ").as_str() {
        "" => {
            "[The page has no text. It may need JavaScript, which web_fetch does not run.]".into()
        }
        targets => format!("[The page has no text of its own. It leads to {targets} ]"),
    }
}

fn is_too_deep(page: &Document) -> bool {
    let mut unvisited = vec![(page.root(), 0, 0)];
    while let Some((node, depth, indent)) = unvisited.pop() {
        if depth > DEEPEST || indent > DEEPEST_INDENT {
            return true;
        }
        let indent = indent + usize::from(node.has_name("blockquote") || node.has_name("li"));
        unvisited.extend(node.element_children().into_iter().map(|it| (it, depth + 1, indent)));
    }
    false
}

fn plain_text(page: &Document) -> String {
    let nodes = page.body().into_iter().flat_map(|body| body.descendants());
    let pieces = nodes.filter(NodeRef::is_text).map(|node| squeeze(&node.text()));
    pieces.filter(|piece| !piece.is_empty()).collect::<Vec<_>>().join("\n")
}
