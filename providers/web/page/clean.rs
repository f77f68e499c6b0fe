//! Removes what a reader would not see as text, and writes out what is shown without any: icons,
//! the label of a tab, the kind of a warning.

use std::collections::{HashMap, HashSet};

use dom_query::{Document, NodeRef};

use super::{
    collapse_whitespace,
    element::{Element, has_word, length, new_element, walk},
};

const NEVER_TEXT: &[&str] = &["script", "style", "template", "link", "datalist", "rp", "noembed"];
#[rustfmt::skip]
const HIDDEN_CLASSES: &[&str] = &[
    "sortkey", "mw-editsection", "editsection", "twoslash-popup-container", "CodeMirror-measure",
    "viewcode-link",
];
/// Class words of what a click would show.
#[rustfmt::skip]
const EXPANDABLE: &[&str] = &[
    "accordion", "answer", "collapse", "collapsed", "collapsible", "faq", "footnote", "footnotes",
    "pane", "panel", "solution", "spoiler", "tab", "tabbed", "tabcontent", "tabs",
];
const CROSSES: &[&str] = &["octicon-x", "lucide-x", "bi-x", "icon-x", "fa-close", "icon-close"];
const PANELS: &str = "[role=tabpanel], .tabbed-block, .tab-pane, .vp-code-group > .blocks > div";
const TABS: &str =
    "[role=tab], .tabbed-labels > label, .nav-tabs > li, .vp-code-group > .tabs > label";
const MAX_LABEL_BYTES: usize = 200;

pub(super) fn clean(page: &Document) {
    let Some(body) = page.body() else { return };
    page.select(&NEVER_TEXT.join(",")).remove();
    label_tabs(page);
    let controls = page.select("[aria-controls]");
    let controls = controls.nodes().iter().filter_map(|it| it.attr("aria-controls"));
    let controlled: HashSet<String> = controls.map(String::from).collect();
    let page_length = length(&body);
    walk(&body, |node| {
        let is_unseen = is_hidden(node) && !can_be_shown(node, &controlled, page_length);
        // It still takes up its place in the row.
        if is_unseen && node.is_cell() && node.style("visibility") == "hidden" {
            node.remove_children();
            return false;
        }
        if is_unseen || is_copy_button(node) || is_permalink(node) {
            node.remove_from_parent();
            return false;
        }
        if let Some(label) = icon_label(node) {
            let label = new_element(node, "label", &label);
            if node.is_one_of(&["td", "th", "a"]) {
                node.remove_children();
                node.append_child(&label);
            } else {
                node.replace_with(&label);
            }
            return false;
        }
        if let Some(kind) = unstated_warning(node) {
            node.prepend_child(&new_element(node, "strong", &format!("{kind} ")));
        }
        true
    });
}

fn is_hidden(node: &NodeRef<'_>) -> bool {
    node.has_attr("hidden")
        || node.style("display") == "none"
        || node.style("visibility") == "hidden"
        || node.has_any_class(HIDDEN_CLASSES)
}

/// Tabs, folded sections and pages that a script reveals are content. Sort keys, tooltips and
/// messages for other occasions are not.
fn can_be_shown(node: &NodeRef<'_>, controlled: &HashSet<String>, page_length: usize) -> bool {
    let id = node.id_attr().unwrap_or_default();
    if node.attr_is("hidden", "until-found")
        || node.attr_is("role", "tabpanel")
        || node.has_name("aside")
        || node.has_class_word(&["footnote", "sidenote"])
        || controlled.contains(&*id)
        // React streams parts of a page in these.
        || id.starts_with("S:")
    {
        return true;
    }
    let is_folded_row = || {
        node.has_name("tr") && node.ancestors_it(Some(2)).any(|it| it.has_class_word(EXPANDABLE))
    };
    node.is_block()
        && (node.has_class_word(EXPANDABLE)
            || has_word(&id, EXPANDABLE)
            || node.parent().is_some_and(|it| it.has_class_word(EXPANDABLE))
            || is_folded_row()
            || node.descendants_it().any(|it| it.is_one_of(&["main", "pre"]))
            || length(node) * 2 > page_length.max(MAX_LABEL_BYTES))
}

fn is_copy_button(node: &NodeRef<'_>) -> bool {
    let is_named = node.has_class_word(&["copy", "copybtn", "copybutton", "clipboard"]);
    let is_button = node.is_one_of(&["button", "clipboard-copy"]) || node.attr_is("role", "button");
    if !is_named && !is_button {
        return false;
    }
    let text = node.text().to_lowercase().replace("copy", " copy ").replace("copied", " copy ");
    let words =
        Vec::from_iter(text.split(|c: char| !c.is_alphanumeric()).filter(|it| !it.is_empty()));
    let is_usual =
        |word: &&str| ["copy", "code", "to", "clipboard", "snippet", "item", "path"].contains(word);
    words.iter().all(is_usual) && (words.contains(&"copy") || is_named && text.trim().is_empty())
}

fn is_permalink(node: &NodeRef<'_>) -> bool {
    let numbers_a_section = || {
        let after = node.next_sibling().map(|it| it.text()).unwrap_or_default();
        node.text().trim() == "§"
            && node.class().is_none()
            && after.trim_start().starts_with(char::is_numeric)
    };
    node.has_name("a")
        && node.attr("href").is_some_and(|it| it.starts_with('#'))
        && ["", "¶", "§", "#", "🔗", "\u{200b}", "\u{f0c1}"].contains(&node.text().trim())
        && !node.descendants_it().any(|it| it.has_name("img"))
        && !numbers_a_section()
        && (node.has_class_word(&["anchor", "hash", "headerlink", "permalink"])
            || node
                .ancestors_it(Some(2))
                .any(|it| it.is_one_of(&["h1", "h2", "h3", "h4", "h5", "h6"])))
}

/// The text that stands for a drawing or an icon.
fn icon_label(node: &NodeRef<'_>) -> Option<String> {
    // rustdoc says with this that an example panics or does not compile.
    if node.has_class("tooltip") && node.has_attr("title") && node.text().trim() == "ⓘ" {
        return Some(collapse_whitespace(&node.attr_or("title", "")));
    }
    let is_drawing = node.has_name("svg");
    let is_in_cell = || node.ancestors_it(Some(4)).any(|it| it.is_one_of(&["td", "th"]));
    let may_be_icon = node.is_one_of(&["i", "span", "abbr", "td", "th"])
        || node.attr_is("role", "img")
        || node.is_one_of(&["a", "div"]) && is_in_cell();
    let is_empty = || {
        !node.descendants_it().any(|it| it.is_nonempty_text() || it.is_one_of(&["img", "input"]))
    };
    if !(is_drawing || may_be_icon && is_empty()) {
        return None;
    }
    let named = ["aria-label", "title"].into_iter().find_map(|name| node.attr(name));
    let mut parts = Vec::from_iter(named.map(|it| collapse_whitespace(&it)));
    if is_drawing {
        walk(node, |inner| {
            let is_text = inner.is_one_of(&["title", "text", "foreignObject"]);
            if is_text {
                let texts = inner.descendants_it().filter(NodeRef::is_text);
                parts.extend(texts.map(|it| collapse_whitespace(&it.text())));
            }
            !is_text
        });
    }
    parts.retain(|it| !it.is_empty());
    parts.dedup();
    // The labels of a diagram are no sentence.
    if parts.len() > 2 {
        return Some(format!("[Drawing: {}]", parts.join(" · ")));
    }
    let opens_item = || {
        let item = node.ancestors_it(Some(2)).find(|it| it.has_name("li"));
        let mut content = item.iter().flat_map(NodeRef::descendants_it);
        content
            .find(|it| it.id == node.id || it.is_nonempty_text())
            .is_some_and(|it| it.is_element())
    };
    if parts.is_empty() && (is_in_cell() || opens_item()) {
        let is_icon = is_drawing || node.has_name("i") || node.has_class_word(&["icon"]);
        if is_icon && node.has_class_word(&["check", "checkmark", "tick", "yes"]) {
            parts.push("✓".into());
        } else if is_icon
            && (node.has_class_word(&["xmark", "times", "cross"]) || node.has_any_class(CROSSES))
        {
            parts.push("✗".into());
        }
    }
    (is_drawing || !parts.is_empty()).then(|| parts.join(" "))
}

/// The kind of a box that only its colour marks as a warning.
fn unstated_warning(node: &NodeRef<'_>) -> Option<&'static str> {
    if !node.is_one_of(&["div", "aside", "blockquote", "p"]) {
        return None;
    }
    let classes = node.class()?;
    let is_box = node.has_class_word(&["admonition", "alert", "callout", "notecard"]);
    let (word, kind) = [("warning", "Warning:"), ("danger", "Danger:"), ("caution", "Caution:")]
        .into_iter()
        .find(|(word, _)| node.has_class(word) || is_box && has_word(&classes, &[word]))?;
    let text = node.text();
    let text = text.trim_start();
    let is_stated = text[..text.floor_char_boundary(40)].to_lowercase().contains(word);
    (!is_stated && !text.is_empty()).then_some(kind)
}

/// Every panel is kept, so each needs to say which tab it belongs to.
fn label_tabs(page: &Document) {
    let (tabs, panels) = (page.select(TABS), page.select(PANELS));
    let is_tab: HashSet<_> = tabs.nodes().iter().map(|it| it.id).collect();
    let label = |tab: &NodeRef<'_>| {
        let text = collapse_whitespace(&tab.text());
        text[..text.floor_char_boundary(MAX_LABEL_BYTES)].to_owned()
    };
    let by_attribute = |name: &str| -> HashMap<String, String> {
        tabs.nodes().iter().filter_map(|it| Some((it.attr(name)?.into(), label(it)))).collect()
    };
    let (by_id, by_panel) = (by_attribute("id"), by_attribute("aria-controls"));
    let parent = |node: &NodeRef<'_>| node.parent().map(|it| it.id);
    for group in panels.nodes().chunk_by(|a, b| parent(a) == parent(b)) {
        // The tabs stand just before the first panel, or before what holds the panels.
        let starts = [group[0]].into_iter().chain(group[0].ancestors_it(Some(2)));
        let in_order = starts.filter_map(|it| it.prev_element_sibling()).find_map(|before| {
            let mut found = Vec::new();
            walk(&before, |it| {
                found.extend(is_tab.contains(&it.id).then(|| label(it)));
                !is_tab.contains(&it.id)
            });
            (found.len() == group.len()).then_some(found)
        });
        for (index, panel) in group.iter().enumerate() {
            let text = (panel.attr("aria-labelledby").and_then(|id| by_id.get(&*id)))
                .or_else(|| by_panel.get(&*panel.id_attr()?))
                .or_else(|| in_order.as_ref()?.get(index));
            if let Some(text) = text {
                let heading = panel.tree.new_element("p");
                heading.append_child(&new_element(panel, "strong", text));
                panel.insert_before(&heading);
            }
        }
    }
}
