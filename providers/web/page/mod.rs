//! Turns a web page into the Markdown that a reader needs.
//!
//! It is handed the page's text, and knows nothing of the network.

mod clean;
mod code;
mod content;
mod element;
mod escape;
mod list;
mod markdown;
mod marks;
mod math;
mod spacing;
mod style_sheet;
mod table;
#[cfg(test)]
mod tests;
mod writer;

use std::collections::HashMap;

use dom_query::{Document, NodeRef};
use html5ever::{ParseOpts, tendril::TendrilSink, tree_builder::TreeBuilderOpts};
use url::Url;

use self::element::Element;

/// The converters recurse, so a page keeps this many levels from its root down,
const MAX_OUTER_DEPTH: usize = 100;
/// and this many from its leaves up.
const MAX_INNER_DEPTH: usize = 20;
/// A long page URL would otherwise be repeated in every link.
const MAX_ADDED_LINK_BYTES: usize = 5_000_000;
const PARSE_STEP: usize = 4096;

#[derive(serde::Serialize, serde::Deserialize)]
pub(super) struct Page {
    pub title: String,
    pub markdown: String,
}

/// None if `give_up` turned true first.
pub(super) fn read(html: &str, url: &Url, give_up: impl Fn() -> bool) -> Option<Page> {
    let whole = parse(html, give_up)?;
    let title = collapse_whitespace(&whole.select_single("head > title").text());
    limit_depth(&whole);
    let has_tex = math::is_typeset_by_script(&whole);
    math::replace_formulas(&whole);
    style_sheet::inline_meaningful_rules(&whole);
    clean::clean(&whole);
    content::keep_main_part(&whole);
    make_links_absolute(&whole, url);
    let mut text = whole.body().map(|body| markdown::convert(&body, has_tex)).unwrap_or_default();
    if text.trim().is_empty() {
        text = explain_emptiness(&whole, url);
    }
    let name = escape::escape(&title, false);
    let opening = &text[..text.floor_char_boundary(name.len() + 200)];
    let heading = if opening.contains(&name) { String::new() } else { format!("# {name}\n\n") };
    Some(Page { markdown: heading + &text, title })
}

/// XHTML closes empty elements with `/>`. Read as HTML, these would swallow the rest of the page.
pub(super) fn close_empty_elements(xhtml: &str) -> String {
    let tags = xhtml.split_inclusive('>').map(|piece| {
        let tag = piece.rsplit('<').next().unwrap_or_default();
        let name = tag.split([' ', '\t', '\r', '\n', '/']).next().unwrap_or_default();
        let is_name = name.starts_with(|c: char| c.is_ascii_alphabetic()) && piece.contains('<');
        match piece.strip_suffix("/>") {
            // HTML reads `</br>` as another line break, and ignores the end of other empty elements.
            Some(open) if is_name && name != "br" => format!("{open}></{name}>"),
            _ => piece.into(),
        }
    });
    tags.collect()
}

/// Text that may hold tags and entities, without them.
pub(super) fn strip_markup(html: &str) -> String {
    collapse_whitespace(&Document::fragment(&html[..html.floor_char_boundary(PARSE_STEP)]).text())
}

pub(super) fn collapse_whitespace(text: &str) -> String {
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
    page.select("img[src^='data:']").remove_attr("src");
    let elements = page.select("a[href]:not([href^='#']), img[src], iframe[src]");
    for element in elements.nodes().iter().take(MAX_ADDED_LINK_BYTES / base.as_str().len()) {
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

/// Puts the children of an element that is nested too deeply in its place. Unclosed tags nest the
/// whole rest of a page, which so keeps its paragraphs, code and tables.
fn limit_depth(page: &Document) {
    let mut heights = HashMap::new();
    for node in page.root().descendants().iter().rev() {
        let height = heights.get(&node.id).map_or(1, |height| height + 1);
        if let Some(parent) = node.parent() {
            let tallest = heights.entry(parent.id).or_insert(height);
            *tallest = height.max(*tallest);
        }
    }
    let mut unvisited = vec![(page.root(), 0)];
    while let Some((node, depth)) = unvisited.pop() {
        if heights.get(&node.id).is_none_or(|&height| height <= MAX_INNER_DEPTH) {
            continue;
        }
        let children = node.children();
        // A table that stays needs its rows and cells.
        let holds_cells =
            |it: NodeRef<'_>| it.is_one_of(&["table", "thead", "tbody", "tfoot", "tr"]);
        if depth >= MAX_OUTER_DEPTH && !node.parent().is_some_and(holds_cells) {
            let boundary = if node.is_block() { "div" } else { "span" };
            node.insert_before(&page.tree.new_element(boundary));
            children.iter().for_each(|child| node.insert_before(child));
            node.replace_with(&page.tree.new_element(boundary));
        }
        unvisited.extend(children.into_iter().map(|child| (child, depth + 1)));
    }
}
