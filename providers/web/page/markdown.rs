//! HTML to Markdown, without losing what changes the meaning.

use std::io;

use dom_query::Document;
use htmd::{
    HtmlToMarkdown,
    element_handler::{Element, Handlers},
    options::{BulletListMarker, Options},
};

use super::table;

/// Rewrites what the converter would get wrong.
pub(super) fn prepare(page: &Document) {
    table::unwrap_layouts(page);
    // Highlighters fill code with links and spans, and only a <code> in a <pre> gets a fence.
    for block in page.select("pre").iter() {
        let class = block.select("code[class]").attr("class").unwrap_or_default();
        block.select("br").replace_with_html("\n");
        let text = block.text();
        block.set_html("<code></code>");
        let code = block.select("code");
        code.set_attr("class", &class);
        code.set_text(&text);
    }
}

pub(super) fn convert(html: &str) -> io::Result<String> {
    let options = Options {
        bullet_list_marker: BulletListMarker::Dash,
        ul_bullet_spacing: 1,
        ol_number_spacing: 1,
        ..Options::default()
    };
    let mut builder = HtmlToMarkdown::builder().options(options).scripting_enabled(false);
    for (tags, open, close) in [
        (vec!["sup"], "<sup>", "</sup>"),
        (vec!["sub"], "<sub>", "</sub>"),
        (vec!["del", "s", "strike"], "~~", "~~"),
    ] {
        builder = builder.add_handler(tags, move |handlers: &dyn Handlers, element: &Element| {
            let inner = handlers.walk_children_content(element.node, element.context);
            (!inner.trim().is_empty()).then(|| format!("{open}{}{close}", inner.trim()).into())
        });
    }
    table::add_handlers(builder.skip_tags(vec!["iframe"])).build().convert(html)
}
