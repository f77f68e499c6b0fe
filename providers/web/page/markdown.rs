//! HTML to Markdown, without losing what changes the meaning.

use std::mem::{replace, take};

use dom_query::NodeRef;

use super::{
    code::{self, Code},
    collapse_whitespace,
    element::Element,
    escape::{destination, escape, fence},
    list::Markers,
    marks::{cell_marks, is_within_struck, marks},
    math::FORMULA,
    spacing,
    table::{self, Content, Rows, Table},
    writer::Writer,
};

/// Spans would otherwise let a small table fill the memory.
const MAX_REPEATED_CELL_BYTES: usize = 2_000_000;
const TEX_DELIMITERS: [(&str, &str); 4] =
    [("$$", "$$"), ("$", "$"), ("\\(", "\\)"), ("\\[", "\\]")];

/// `has_tex` says that the page's text has formulas in TeX, which must not be escaped.
pub(super) fn convert(body: &NodeRef<'_>, has_tex: bool) -> String {
    let mut converter =
        Converter { has_tex, repeat_budget: MAX_REPEATED_CELL_BYTES, ..Default::default() };
    converter.children(body);
    converter.writer.finish()
}

#[derive(Default)]
struct Converter {
    writer: Writer,
    has_tex: bool,
    /// Line breaks in the text are shown.
    keeps_lines: bool,
    is_in_heading: bool,
    /// What the innermost table cell has held so far, if there is one.
    cell: Option<CellState>,
    repeat_budget: usize,
}

#[derive(Default)]
struct CellState {
    needs_lines: bool,
    has_headings: bool,
}

impl Converter {
    fn children(&mut self, node: &NodeRef<'_>) {
        if code::is_signature(node) {
            return self.inline_code(node);
        }
        let is_row = spacing::is_row(node);
        for child in node.children_it(false) {
            if is_row {
                self.writer.separate();
            }
            self.node(&child);
        }
    }

    fn node(&mut self, node: &NodeRef<'_>) {
        if node.is_text() {
            return self.text(&node.text());
        }
        if !node.is_element() {
            return;
        }
        if code::is_block(node) {
            return self.code_block(node);
        }
        let is_block = node.is_block() && !node.has_name("li");
        let is_box = is_block || spacing::is_box(node);
        if is_block && !self.is_in_heading && !node.is_one_of(&["ul", "ol", "dd"]) {
            self.writer.break_lines(2);
        }
        if is_box || self.writer.last_character().is_some_and(|it| spacing::begins_word(node, it)) {
            self.writer.separate();
        }
        // There a dot opens a name or a number, and does not end what came before.
        if (is_block && self.is_in_heading || node.has_name("button"))
            && node.text().starts_with('.')
        {
            self.writer.text(" ");
        }
        let keeps_lines = self.keeps_lines
            || ["pre", "pre-wrap", "pre-line", "break-spaces"]
                .contains(&&*node.style("white-space"))
            || node.has_any_class(&["whitespace-pre-wrap", "whitespace-pre-line"]);
        let has_tex = self.has_tex || node.has_any_class(&["math", "arithmatex"]);
        let outer =
            (replace(&mut self.keeps_lines, keeps_lines), replace(&mut self.has_tex, has_tex));
        let marked = marks(node).map(|(open, close)| self.writer.mark(open, close));
        self.element(node);
        marked.inspect(|&level| self.writer.unmark(level));
        (self.keeps_lines, self.has_tex) = outer;
        if is_box {
            self.writer.separate();
        }
        if is_block && !self.is_in_heading && !node.is_one_of(&["ul", "ol"]) {
            self.writer.break_lines(2);
        }
    }

    fn element(&mut self, node: &NodeRef<'_>) {
        match &*node.tag() {
            tag @ ("h1" | "h2" | "h3" | "h4" | "h5" | "h6") if !self.is_in_heading => {
                self.heading(node, usize::from(tag.as_bytes()[1] - b'0'));
            }
            "ul" | "ol" | "menu" | "dir" => self.list(node),
            "li" => self.item(node, "- "),
            "dd" => {
                if node.prev_element_sibling().is_some_and(|it| it.has_name("dt")) {
                    self.writer.limit_breaks(1);
                }
                // With no term, it only indents.
                let first = node.parent().and_then(|it| it.first_element_child());
                self.item(
                    node,
                    if first.is_some_and(|it| it.has_name("dd")) { "  " } else { ": " },
                );
            }
            "blockquote" => {
                let level = self.writer.indent("> ", "> ");
                self.children(node);
                self.writer.outdent(level);
            }
            "table" => self.table(node, &table::rows(node)),
            "hr" => self.writer.block("* * *"),
            "br" if self.is_in_heading => self.writer.text(" "),
            // It stacks a power above an index.
            "br" if node.prev_sibling().is_some_and(|it| it.has_name("sup"))
                && node.next_sibling().is_some_and(|it| it.has_name("sub")) => {}
            "br" => self.writer.line_break(),
            "a" => self.link(node, |this| this.children(node)),
            "img" => self.image(node),
            "kbd" if node.descendants_it().any(|it| it.has_name("kbd")) => self.children(node),
            "code" | "kbd" | "samp" | "tt" => self.inline_code(node),
            "q" => self.between("“", node, "”"),
            "rt" => self.between("(", node, ")"),
            "input" => self.input(node),
            "select" => {
                let options = node.descendants_it().filter(|it| it.has_name("option"));
                self.writer.text(
                    &Vec::from_iter(options.map(|it| collapse_whitespace(&it.text()))).join(" / "),
                );
            }
            "progress" | "meter" if node.text().trim().is_empty() && node.has_attr("value") => {
                self.writer.text(&format!(
                    " {}/{} ",
                    node.attr_or("value", ""),
                    node.attr_or("max", "1")
                ));
            }
            FORMULA if node.text().starts_with("$$") && !self.is_in_heading => {
                self.writer.block(&node.text())
            }
            FORMULA => self.writer.verbatim(&node.text()),
            "iframe" if node.ancestors_it(None).any(|it| it.is_one_of(&["main", "article"])) => {
                if let Some(source) = node.attr("src") {
                    self.writer.block(&format!("[Embedded page]({})", destination(&source)));
                }
            }
            "iframe" | "title" | "noframes" => {}
            _ => match table::rows_by_style(node) {
                Some(rows) => self.table(node, &[rows]),
                None => self.children(node),
            },
        }
    }

    fn text(&mut self, text: &str) {
        if !self.keeps_lines {
            return self.text_with_formulas(text);
        }
        for (index, line) in text.split('\n').enumerate() {
            if index == 0 {
                self.text_with_formulas(line);
                continue;
            }
            self.writer.line_break();
            let rest = line.trim_ascii_start();
            self.text_with_formulas(&("\u{a0}".repeat(line.len() - rest.len()) + rest));
        }
    }

    fn text_with_formulas(&mut self, mut text: &str) {
        while self.has_tex
            && let Some((before, formula, after)) = split_at_formula(text)
        {
            self.writer.text(before);
            self.writer.verbatim(formula);
            text = after;
        }
        self.writer.text(text);
    }

    fn between(&mut self, open: &str, node: &NodeRef<'_>, close: &str) {
        self.writer.verbatim(open);
        self.children(node);
        self.writer.verbatim(close);
    }

    fn heading(&mut self, node: &NodeRef<'_>, rank: usize) {
        self.writer.break_lines(2);
        let level = self.writer.indent(&format!("{} ", "#".repeat(rank)), "");
        self.is_in_heading = true;
        self.children(node);
        self.is_in_heading = false;
        self.writer.outdent(level);
        self.writer.break_lines(2);
        self.cell.iter_mut().for_each(|cell| cell.has_headings = true);
    }

    fn list(&mut self, list: &NodeRef<'_>) {
        let is_nested = list.parent().is_some_and(|it| it.is_one_of(&["li", "ul", "ol"]));
        let breaks = if is_nested { 1 } else { 2 };
        self.writer.break_lines(breaks);
        let mut markers = Markers::of(list);
        for child in list.children_it(false) {
            if child.has_name("li") {
                self.item(&child, &markers.next(&child));
            } else if child.is_one_of(&["ul", "ol"]) {
                // Editors nest a list beside the item that it belongs to.
                self.writer.break_lines(1);
                let level = self.writer.indent("   ", "   ");
                self.node(&child);
                self.writer.outdent(level);
            } else {
                self.node(&child);
            }
        }
        self.writer.break_lines(breaks);
    }

    fn item(&mut self, node: &NodeRef<'_>, marker: &str) {
        self.writer.break_lines(1);
        let level = self.writer.indent(marker, &" ".repeat(marker.len()));
        let marked = marks(node).map(|(open, close)| self.writer.mark(open, close));
        self.children(node);
        marked.inspect(|&level| self.writer.unmark(level));
        self.writer.outdent(level);
        self.writer.break_lines(1);
    }

    fn link(&mut self, link: &NodeRef<'_>, content: impl FnOnce(&mut Self)) {
        let target = link.attr("href").filter(|it| !["", "#"].contains(&it.trim()));
        let marked = target.map(|it| self.writer.mark("[", &format!("]({})", destination(&it))));
        content(self);
        marked.inspect(|&level| self.writer.unmark(level));
    }

    fn image(&mut self, image: &NodeRef<'_>) {
        let names = ["alt", "aria-label", "title"].into_iter().filter_map(|it| image.attr(it));
        let name =
            names.map(|it| collapse_whitespace(&it)).find(|it| !it.is_empty()).unwrap_or_default();
        match image.attr("src").filter(|_| !image.has_class("emoji")) {
            Some(source) => {
                self.writer
                    .write(&format!("![{}]({})", escape(&name, false), destination(&source)), "_");
            }
            None => {
                self.writer.separate();
                self.writer.text(&name);
                self.writer.separate();
            }
        }
    }

    fn input(&mut self, input: &NodeRef<'_>) {
        match input.attr_or("type", "text").to_ascii_lowercase().as_str() {
            // Style sheets open menus and tabs with these.
            "checkbox" if input.has_class_word(&["toggle"]) => {}
            "radio"
                if input
                    .parent()
                    .is_some_and(|it| it.has_class_word(&["tab", "tabbed", "tabs"])) => {}
            "checkbox" | "radio" => {
                self.writer.verbatim(if input.has_attr("checked") { "[x] " } else { "[ ] " });
            }
            "hidden" | "password" => {}
            _ => self.writer.text(&input.attr_or("value", "")),
        }
    }

    fn inline_code(&mut self, node: &NodeRef<'_>) {
        let mut text = Code::read(node).text.replace('\n', " ");
        if code::is_signature(node) {
            text = collapse_whitespace(&text);
        }
        let link = node.descendants_it().find(|it| it.has_name("a"));
        match link.filter(|it| it.text().trim() == text.trim()) {
            Some(link) => self.link(&link, |this| this.code_span(&text)),
            None => self.code_span(&text),
        }
    }

    fn code_span(&mut self, text: &str) {
        let code = text.trim();
        if code.is_empty() {
            // A space in code is a value, such as a separator.
            if !text.is_empty() {
                self.writer.write("` `", "_");
            }
            return;
        }
        self.writer.text(if text.starts_with(' ') { " " } else { "" });
        let (ticks, pad) = (fence(code, 1), if code.contains('`') { " " } else { "" });
        self.writer.write(&format!("{ticks}{pad}{code}{pad}{ticks}"), code);
        self.writer.text(if text.ends_with(' ') { " " } else { "" });
    }

    fn code_block(&mut self, node: &NodeRef<'_>) {
        let Code { text, caption, .. } = Code::read(node);
        let text = text.trim_start_matches('\n').trim_end();
        self.writer.block(&escape(&caption, true));
        if text.is_empty() {
            return;
        }
        if let Some(cell) = &mut self.cell {
            if !text.contains('\n') && !text.starts_with([' ', '\t']) {
                self.writer.break_lines(2);
                self.code_span(text);
                return self.writer.break_lines(2);
            }
            cell.needs_lines = true;
        }
        if is_within_struck(node) {
            self.writer.block("[Struck out:]");
        }
        let (fence, language) = (fence(text, 3), code::language(node).unwrap_or_default());
        self.writer.block(&format!("{fence}{language}\n{text}\n{fence}"));
    }

    fn table(&mut self, node: &NodeRef<'_>, sections: &[Rows<'_>]) {
        node.children_it(false).filter(|it| it.has_name("caption")).for_each(|it| self.node(&it));
        let is_struck = is_within_struck(node);
        let table = Table::read(node, sections, |cell| {
            let outer = (take(&mut self.writer), self.cell.replace(CellState::default()));
            let marked =
                cell_marks(cell, is_struck).map(|(open, close)| self.writer.mark(open, close));
            self.children(cell);
            marked.inspect(|&level| self.writer.unmark(level));
            let markdown = replace(&mut self.writer, outer.0).finish();
            let CellState { needs_lines, has_headings } =
                replace(&mut self.cell, outer.1).unwrap_or_default();
            Content { markdown, needs_lines, has_headings }
        });
        let markdown = table.to_markdown(&mut self.repeat_budget);
        self.cell.iter_mut().for_each(|cell| cell.needs_lines |= !markdown.is_empty());
        self.writer.block(&markdown);
    }
}

/// The text before the first formula, the formula with its delimiters, and the text after it.
fn split_at_formula(text: &str) -> Option<(&str, &str, &str)> {
    let (start, (open, close)) = text.match_indices(['$', '\\']).find_map(|(at, _)| {
        Some((at, TEX_DELIMITERS.into_iter().find(|(open, _)| text[at..].starts_with(open))?))
    })?;
    let inside = start + open.len();
    let end = inside + text[inside..].find(close)? + close.len();
    Some((&text[..start], &text[start..end], &text[end..]))
}
