//! Code, line for line as it is shown, however a highlighter or an editor marked it up.

use std::ops::Range;

use dom_query::NodeRef;

use super::{
    collapse_whitespace,
    element::{Element, has_word},
};

/// CodeMirror 6 and 5, Monaco, Ace, GitHub and SyntaxHighlighter, which use no `<pre>`.
#[rustfmt::skip]
const CONTAINERS: &[&str] = &[
    "cm-content", "CodeMirror-code", "view-lines", "ace_text-layer", "react-code-lines",
    "syntaxhighlighter",
];
#[rustfmt::skip]
const LINES: &[&str] = &[
    "line", "code-line", "codeline", "token-line", "cm-line", "ec-line", "view-line", "ace_line",
    "giallo-l",
];
#[rustfmt::skip]
const GUTTER_WORDS: &[&str] = &[
    "gutter", "gutters", "linenumber", "linenumbers", "lineno", "linenos", "linenum", "linenodiv",
    "ln", "lnt", "lnr",
];
const REMOVED: &[&str] =
    &["del", "remove", "removed", "deleted", "diff-remove", "blob-code-deletion"];
const ADDED: &[&str] = &["ins", "add", "added", "inserted", "diff-add", "blob-code-addition"];

#[derive(Default)]
pub(super) struct Code {
    pub text: String,
    /// A file name or language that a bar above the code shows.
    pub caption: String,
    /// A line's element has ended, and no line break has come yet.
    line_ended: bool,
    /// Unlabelled numbers that open lines, and may turn out to count them.
    numbers: Vec<(Range<usize>, u64)>,
}

impl Code {
    pub(super) fn read(node: &NodeRef<'_>) -> Self {
        let mut code = Self::default();
        code.children(node, keeps_lines(node) || node.has_any_class(CONTAINERS));
        code.drop_line_numbers();
        code.caption = collapse_whitespace(&code.caption);
        code
    }

    fn children(&mut self, node: &NodeRef<'_>, keeps_lines: bool) {
        let mut children = node.children();
        // Monaco reuses its lines as one scrolls, and only their positions give the order.
        if node.has_class("view-lines") {
            children.sort_by_cached_key(|it| {
                it.style("top").trim_end_matches("px").parse::<u32>().ok()
            });
        }
        for child in &children {
            if child.is_element() {
                self.element(child, keeps_lines);
            } else if child.is_text() && !is_between_blocks(child) {
                self.source_text(&child.text(), keeps_lines);
            }
        }
    }

    fn source_text(&mut self, text: &str, keeps_lines: bool) {
        if keeps_lines {
            return self.push(text);
        }
        for (index, line) in text.split('\n').enumerate() {
            if index > 0 && !self.is_at_line_start() && !self.text.ends_with(' ') {
                self.push(" ");
            }
            self.push(if index > 0 { line.trim_ascii_start() } else { line });
        }
    }

    fn element(&mut self, node: &NodeRef<'_>, inherited: bool) {
        // Lean's manuals keep a tooltip beside each word.
        if is_gutter(node)
            || node.has_class("hover-container")
            || node.has_name("button") && !self.is_within_line(node)
        {
            return;
        }
        let is_bar =
            node.is_block() && node.has_class_word(&["header", "toolbar", "filename", "sticky"]);
        if is_bar
            && self.text.trim().is_empty()
            && !is_line(node)
            && !node.text().trim().contains('\n')
        {
            for text in node.descendants_it().filter(NodeRef::is_text) {
                self.caption.extend([" ", &text.text()]);
            }
            return;
        }
        let keeps_lines = inherited || keeps_lines(node);
        let is_line = is_line(node) || node.is_block();
        if is_line && (self.line_ended || !self.is_at_line_start() && !is_first_in_cell(node)) {
            self.push("\n");
        }
        if !is_line && follows_a_line(node) && !self.is_at_line_start() {
            self.line_ended = true;
        }
        let (start, opens_line) = (self.text.len(), self.is_at_line_start() && !self.line_ended);
        let (open, close) = match &*node.tag() {
            "br" => ("\n", ""),
            "sup" if is_one_term(node) => ("^", ""),
            "sub" if is_one_term(node) => ("_", ""),
            "sup" => ("^(", ")"),
            "sub" => ("_(", ")"),
            "del" | "s" | "strike" => ("[-", "-]"),
            "ins" => ("{+", "+}"),
            _ if is_line || node.has_name("td") => (diff_sign(node), ""),
            _ => ("", ""),
        };
        self.push(open);
        if node.has_name("img") {
            self.push(&node.attr_or("alt", ""));
        }
        self.children(node, keeps_lines);
        self.push(close);
        if node.is_one_of(&["td", "th"])
            && node.next_element_sibling().is_some()
            && !self.is_at_line_start()
        {
            self.push(" ");
        }
        if opens_line
            && may_count_lines(node)
            && let Ok(number) = self.text[start..].trim().parse()
        {
            // The line break before a block goes with the number.
            if node.next_element_sibling().is_some_and(|it| it.is_block()) {
                self.push("\n");
            }
            self.numbers.push((start..self.text.len(), number));
        }
        if is_line {
            self.line_ended |= self.text.len() == start || !self.text.ends_with('\n');
        }
    }

    /// A button there is a word that can be clicked, and no control.
    fn is_within_line(&self, button: &NodeRef<'_>) -> bool {
        !self.is_at_line_start() && button.next_sibling().is_some()
    }

    fn is_at_line_start(&self) -> bool {
        self.line_ended || self.text.is_empty() || self.text.ends_with('\n')
    }

    fn push(&mut self, text: &str) {
        if text.is_empty() {
            return;
        }
        if std::mem::take(&mut self.line_ended) && !text.starts_with('\n') {
            self.text.push('\n');
        }
        let shown = text.chars().filter(|c| !['\u{200b}', '\u{ad}', '\u{feff}'].contains(c));
        self.text.extend(shown.map(|c| if c == '\u{a0}' { ' ' } else { c }));
    }

    fn drop_line_numbers(&mut self) {
        let counts =
            self.numbers.windows(2).all(|pair| pair[0].1.checked_add(1) == Some(pair[1].1));
        // A gutter is set apart by its style. A number in the code is followed by a space.
        let are_words = self.numbers.iter().all(|(range, _)| {
            self.text[range.end..].strip_prefix(' ').is_some_and(|it| !it.starts_with(' '))
        });
        if self.numbers.len() < 2 || !counts || are_words {
            return;
        }
        let (mut rest, mut from) = (String::new(), 0);
        for (range, _) in &self.numbers {
            rest.push_str(&self.text[from..range.start.max(from)]);
            from = range.end;
        }
        rest.push_str(&self.text[from..]);
        if rest.lines().filter(|it| !it.trim().is_empty()).count() <= self.numbers.len() {
            self.text = rest;
        }
    }
}

/// Whether it is shown as a block of code.
pub(super) fn is_block(node: &NodeRef<'_>) -> bool {
    let holds = |test: fn(&NodeRef<'_>) -> bool| node.descendants_it().any(|it| test(&it));
    let has_lines = || {
        holds(|it| it.has_name("br") || it.is_element() && it.is_block())
            || node.children_it(false).filter(is_line).count() > 1
            || keeps_lines(node) && node.text().trim().contains('\n')
    };
    match &*node.tag() {
        "pre" | "listing" | "xmp" | "plaintext" | "textarea" => true,
        "table" => is_listing(node),
        _ if node.has_any_class(CONTAINERS) => true,
        "code" | "samp" | "tt" => has_lines(),
        "div" | "span" | "p" | "ol" => {
            let is_styled = node.style("white-space") == "pre"
                || is_bare_listing(node)
                || node.style("font-family").contains("monospace")
                || node.has_any_class(&["mw-geshi", "font-mono", "whitespace-pre", "hljs"]);
            let is_named = node.has_class_word(&["code", "codeblock", "fragment", "highlight"]);
            (is_styled && has_lines() || is_named && node.children_it(false).any(|it| is_line(&it)))
                && !holds(|it| it.is_one_of(&["pre", "table", "h1", "h2", "h3", "ul"]))
        }
        _ => false,
    }
}

pub(super) fn language(block: &NodeRef<'_>) -> Option<String> {
    let inner = block.descendants_it().filter(|it| it.is_one_of(&["code", "pre"])).take(4);
    let mut candidates = inner.chain([*block]).chain(block.ancestors_it(Some(2)));
    candidates.find_map(|node| {
        let classes = node.class().unwrap_or_default().replace("brush: ", "lang-");
        let in_class = classes.split_ascii_whitespace().find_map(|class| {
            let prefixes = ["language-", "lang-", "highlight-source-", "highlight-"];
            prefixes.into_iter().find_map(|prefix| class.strip_prefix(prefix))
        });
        let in_attribute = || node.attr("data-language").or_else(|| node.attr("data-lang"));
        let name = in_class.map(String::from).or_else(|| in_attribute().map(String::from))?;
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "+#-_.".contains(c));
        (is_plain && name.len() <= 30 && !["default", "none"].contains(&&*name)).then_some(name)
    })
}

/// A table that only sets line numbers beside code.
fn is_listing(table: &NodeRef<'_>) -> bool {
    if table.has_any_class(&["highlighttable", "lntable", "rouge-table", "hljs-ln"]) {
        return true;
    }
    let rows = table.element_children().into_iter().flat_map(|it| it.element_children());
    let Some(cells) = rows.map(|it| it.element_children()).next() else { return false };
    let [first, .., last] = &cells[..] else { return false };
    let holds_code = last.has_class_word(&["code", "content", "line"])
        || last.descendants_it().any(|it| it.is_one_of(&["pre", "code"]));
    first.has_name("td") && holds_code && is_gutter(first)
}

fn keeps_lines(node: &NodeRef<'_>) -> bool {
    node.is_one_of(&["pre", "listing", "xmp", "plaintext", "textarea"])
        || node.style("white-space").starts_with("pre")
        || node.has_any_class(&["whitespace-pre", "hljs"])
        || node.has_name("code") && node.has_class_word(&["language", "block"])
        || is_bare_listing(node)
}

/// Code that only its class marks as such: plain text, or a `<div>` for each line.
fn is_bare_listing(node: &NodeRef<'_>) -> bool {
    let is_plain_line =
        |it: &NodeRef<'_>| it.has_name("div") && !it.descendants_it().any(|it| it.is_block());
    node.has_name("div")
        && node.has_any_class(&["code", "code-block", "codeblock"])
        && node.element_children().iter().all(is_plain_line)
}

/// Code within a line that has no `<code>`: the signatures of Sphinx, rustdoc and Javadoc, and
/// MediaWiki's snippets. As text, their `*` and `_` would be lost among Markdown's.
pub(super) fn is_signature(node: &NodeRef<'_>) -> bool {
    let is_named = node.has_name("dt") && node.has_class("sig-object")
        || node.is_one_of(&["h3", "h4"]) && node.has_class("code-header")
        || node.has_any_class(&["member-signature", "type-signature"])
        || node.has_name("span") && node.has_class("mw-geshi");
    is_named && !node.descendants_it().any(|it| it.has_name("pre"))
}

fn is_line(node: &NodeRef<'_>) -> bool {
    // TextMate grammars class a comment as `comment line`.
    node.has_any_class(LINES) && !node.has_class("comment")
        || node.has_attr("data-line") && !node.has_name("pre")
}

/// Whether it and the element just before it are lines by a name of the site's own.
fn follows_a_line(node: &NodeRef<'_>) -> bool {
    let line_class = |it: &NodeRef<'_>| {
        let classes = it.class().filter(|_| !it.has_class("comment"))?;
        classes.split(' ').find(|it| has_word(it, &["line", "cl"])).map(String::from)
    };
    let Some(before) = node.prev_sibling() else { return false };
    line_class(node).is_some_and(|it| Some(it) == line_class(&before))
        || node.has_name("code")
            && before.has_name("code")
            && node.parent().is_some_and(|it| it.has_name("pre"))
}

fn is_first_in_cell(node: &NodeRef<'_>) -> bool {
    node.prev_sibling().is_none() && node.parent().is_some_and(|it| it.has_name("td"))
}

/// White space that only lays out the HTML.
fn is_between_blocks(text: &NodeRef<'_>) -> bool {
    let is_block =
        |it: &NodeRef<'_>| it.is_one_of(&["div", "p", "li", "td", "tr", "tbody", "table", "pre"]);
    let sides = [text.prev_sibling(), text.next_sibling()];
    sides.iter().any(Option::is_some)
        && sides.iter().flatten().all(is_block)
        && text.text().trim_ascii().is_empty()
}

/// Whatever it is called, it counts as one only if it holds nothing but numbers.
fn is_gutter(node: &NodeRef<'_>) -> bool {
    let classes = node.class().unwrap_or_default();
    let is_named = has_word(&classes, GUTTER_WORDS)
        || has_word(&classes, &["line", "blob"])
            && has_word(&classes, &["num", "number", "numbers", "no"]);
    let is_marked = node.has_attr("data-nosnippet")
        || node.attr_is("aria-hidden", "true")
        || node.has_class("select-none")
        || ["user-select", "-webkit-user-select"].iter().any(|it| node.style(it) == "none");
    let is_column = node.has_name("td") && node.prev_element_sibling().is_none();
    if !is_named && !is_marked && !is_column {
        return false;
    }
    let text = node.text();
    let numbers: Result<Vec<u64>, _> =
        text.split_whitespace().map(|it| it.trim_end_matches([':', '.']).parse()).collect();
    match numbers.as_deref() {
        // A line may carry its own number as a class, and be empty or be a number.
        Ok(_) if is_line(node) || node.is_one_of(&["code", "pre"]) && !node.has_class("lineno") => {
            false
        }
        Ok([]) => is_named || node.has_attr("data-line-number"),
        Ok(_) if is_named || is_marked => true,
        Ok(numbers) => {
            numbers.len() > 1
                && numbers.iter().zip(1..).all(|(&number, line)| number == line)
                && node.descendants_it().any(|it| it.has_name("pre"))
        }
        Err(_) => false,
    }
}

/// The first of a row's several parts.
fn may_count_lines(node: &NodeRef<'_>) -> bool {
    let is_token = node.has_class_word(&["token", "number", "hljs", "mi", "mtk", "cm"]);
    !is_token
        && node.prev_element_sibling().is_none()
        && node
            .next_element_sibling()
            .is_some_and(|next| !next.text().starts_with(['.', ',', ':', ';', ')']))
        && node.parent().is_some_and(|row| row.is_block() && !row.has_name("pre"))
}

fn is_one_term(node: &NodeRef<'_>) -> bool {
    node.text().chars().all(char::is_alphanumeric)
        && !node.next_sibling().is_some_and(|it| it.text().starts_with(char::is_alphanumeric))
}

/// A changed line often has its sign from a style sheet.
fn diff_sign(line: &NodeRef<'_>) -> &'static str {
    let sign = if line.has_any_class(REMOVED) {
        "-"
    } else if line.has_any_class(ADDED) {
        "+"
    } else {
        return "";
    };
    if line.text().starts_with(sign) { "" } else { sign }
}
