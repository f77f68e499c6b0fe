//! Tables, with every cell in its column.
//!
//! The converter's own drop a row's `<th>`, ignore spans, and pad each cell to its column's widest.

use dom_query::Document;
use htmd::{
    HtmlToMarkdownBuilder,
    element_handler::{Element, Handlers},
};

use super::squeeze;

/// Handlers pass text upwards, so these mark rows and cells until their table is put together.
const ROW: char = '\u{1e}';
const CELL: char = '\u{1f}';
/// A span becomes empty cells, so this bounds how much a row can grow.
const SPANNED_COLUMNS: usize = 32;

/// A table that holds whole blocks arranges the page, and is no table to its reader.
pub(super) fn unwrap_layouts(page: &Document) {
    let layouts =
        page.select("table[role=presentation], table:has(table, pre, h1, h2, h3, blockquote)");
    for table in layouts.iter() {
        let sections = table.children();
        let rows = sections.children();
        for parts in [rows.children(), rows, sections, table] {
            parts.rename("div");
        }
    }
}

pub(super) fn add_handlers(builder: HtmlToMarkdownBuilder) -> HtmlToMarkdownBuilder {
    let inner = |handlers: &dyn Handlers, element: &Element| {
        handlers.walk_children_content(element.node, element.context)
    };
    builder
        .add_handler(vec!["td", "th"], move |handlers: &dyn Handlers, element: &Element| {
            let span = |name: &str| {
                element.node.attr(name).and_then(|it| it.trim().parse::<u16>().ok()).unwrap_or(1)
            };
            let text =
                squeeze(&inner(handlers, element).replace([ROW, CELL], " ")).replace('|', "\\|");
            Some(format!("{CELL}{},{},{text}", span("colspan"), span("rowspan")).into())
        })
        .add_handler(vec!["tr"], move |handlers: &dyn Handlers, element: &Element| {
            Some(format!("{ROW}{}", inner(handlers, element)).into())
        })
        .add_handler(
            vec!["thead", "tbody", "tfoot"],
            move |handlers: &dyn Handlers, element: &Element| Some(inner(handlers, element).into()),
        )
        .add_handler(vec!["table"], move |handlers: &dyn Handlers, element: &Element| {
            Some(assemble(&inner(handlers, element)).into())
        })
}

fn assemble(marked: &str) -> String {
    let mut parts = marked.split(ROW);
    let caption = parts.next().unwrap_or_default().trim();
    // For each column, how many more rows a cell from above covers.
    let mut covered = [0usize; SPANNED_COLUMNS];
    let mut rows = Vec::new();
    for row in parts {
        let mut cells = Vec::new();
        for cell in row.split(CELL).skip(1) {
            let [columns, down, text] = cell.splitn(3, ',').collect::<Vec<_>>()[..] else {
                continue;
            };
            while covered.get(cells.len()).is_some_and(|&rows| rows > 0) {
                cells.push("");
            }
            let first = cells.len();
            let last = (first + columns.parse().unwrap_or(1)).min(SPANNED_COLUMNS);
            covered
                .iter_mut()
                .take(last)
                .skip(first)
                .for_each(|rows| *rows = down.parse().unwrap_or(1));
            cells.push(text.trim());
            cells.resize(last.max(first + 1), "");
        }
        covered.iter_mut().for_each(|rows| *rows = rows.saturating_sub(1));
        rows.push(cells);
    }
    let width = rows.iter().map(Vec::len).max().unwrap_or_default();
    let Some(first) = rows.first_mut() else { return caption.into() };
    first.resize(width, "");
    rows.insert(1, vec!["---"; width]);
    let lines: Vec<String> =
        rows.iter().map(|cells| format!("| {} |", cells.join(" | "))).collect();
    format!("\n\n{caption}\n\n{}\n\n", lines.join("\n"))
}
