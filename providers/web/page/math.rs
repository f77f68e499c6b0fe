//! Formulas, as TeX between dollar signs.
//!
//! A typeset formula is often in a page three times over, and its text alone reads 1/2 as 12.

use dom_query::{Document, NodeRef};

use super::{
    collapse_whitespace,
    element::{Element, new_element, walk},
};

/// The element that takes a formula's place. Its text is written as it is.
pub(super) const FORMULA: &str = "toolgate-formula";
/// What MathJax 2 puts beside the script that holds the source.
const RENDERINGS: &str = ".MathJax_Preview, .MathJax_Display, .MathJax_SVG_Display, .MathJax_SVG, \
    .MathJax_CHTML, .MJXc-display, span.MathJax";

pub(super) fn replace_formulas(page: &Document) {
    if page.select("script[type^='math/tex']").exists() {
        page.select(RENDERINGS).remove();
    }
    walk(&page.root(), |node| {
        let Some(tex) = formula(node) else { return true };
        let tex = collapse_whitespace(&tex);
        let plain = tex.strip_prefix("{\\displaystyle ").and_then(|it| it.strip_suffix('}'));
        let fence = if is_display(node) { "$$" } else { "$" };
        let text = match plain.unwrap_or(&tex).trim() {
            "" => String::new(),
            tex => format!("{fence}{tex}{fence}"),
        };
        node.replace_with(&new_element(node, FORMULA, &text));
        false
    });
}

/// Whether TeX in the page's text is meant for a script to typeset.
pub(super) fn is_typeset_by_script(page: &Document) -> bool {
    page.select("script").nodes().iter().any(|script| {
        let source = script.attr("src").unwrap_or_else(|| script.text()).to_ascii_lowercase();
        source.contains("mathjax") || source.contains("katex")
    })
}

fn formula(node: &NodeRef<'_>) -> Option<String> {
    if node.has_name("script") {
        return node.attr("type")?.starts_with("math/tex").then(|| without_comments(&node.text()));
    }
    let is_formula = node.is_one_of(&["math", "mjx-container"])
        || node.has_any_class(&["katex", "katex-display", "mwe-math-element", "MathJax"])
        || node.has_name("img") && node.has_any_class(&["math", "latex", "tex"]);
    if !is_formula {
        return None;
    }
    let parts = Vec::from_iter([*node].into_iter().chain(node.descendants_it()));
    let find = |tag| parts.iter().find(|it| it.has_name(tag));
    let annotation = parts
        .iter()
        .find(|it| it.has_name("annotation") && it.attr_is("encoding", "application/x-tex"));
    let source = (annotation.map(NodeRef::text))
        .or_else(|| find("math")?.attr("alttext").filter(|_| find("mi").or(find("mn")).is_none()))
        .or_else(|| {
            [*node]
                .into_iter()
                .chain(node.ancestors_it(Some(2)))
                .find_map(|it| it.attr("data-math"))
        });
    let drawn = || Some(to_tex(find("math").unwrap_or(node))).filter(|it| !it.trim().is_empty());
    let described =
        || find("img").and_then(|it| it.attr("alt")).or_else(|| node.attr("aria-label"));
    let outlined = || find("svg").map(|_| "\\text{[a formula that is only drawn]}".into());
    (source.map(|it| without_comments(&it)))
        .or_else(drawn)
        .or_else(|| described().map(String::from))
        .or_else(outlined)
}

/// A formula is put on one line, where a comment would take in all the rest.
fn without_comments(tex: &str) -> String {
    let lines = tex.split_inclusive('\n').map(|line| {
        let comment = line.match_indices('%').find(|&(at, _)| !line[..at].ends_with('\\'));
        comment.filter(|_| line.ends_with('\n')).map_or(line, |(at, _)| &line[..at])
    });
    lines.collect()
}

fn is_display(node: &NodeRef<'_>) -> bool {
    let says_so = |it: NodeRef<'_>| it.attr_is("display", "block") || it.attr_is("display", "true");
    node.has_class("katex-display")
        || node.has_name("div")
        || node.attr("type").is_some_and(|it| it.contains("mode=display"))
        || says_so(*node)
        || node.descendants_it().any(says_so)
}

/// From MathML, or from the HTML that MathJax or KaTeX drew when they left nothing else.
fn to_tex(node: &NodeRef<'_>) -> String {
    if node.is_text() {
        // Invisible operators and spacers.
        let text = node.text().replace(['\u{2061}', '\u{2062}', '\u{2063}', '\u{200b}'], "");
        return text.trim().replace('{', "\\{").replace('}', "\\}");
    }
    if node.has_any_class(&["mfrac", "msupsub"]) {
        return katex_stack(node);
    }
    let tag = node.tag();
    if ["annotation", "annotation-xml", "mphantom", "svg"].contains(&&*tag) {
        return String::new();
    }
    let children = node.children_it(false).filter(|it| it.is_element() || it.is_nonempty_text());
    let parts = Vec::from_iter(children.map(|it| to_tex(&it)));
    let all = parts.concat();
    if let Some(font) = font(node) {
        return format!("\\{font}{{{all}}}");
    }
    match (&*tag, &parts[..]) {
        ("mfrac", [top, bottom])
            if node
                .attr("linethickness")
                .is_some_and(|it| it.trim_end_matches(char::is_alphabetic) == "0") =>
        {
            format!("{{{top} \\atop {bottom}}}")
        }
        ("mfrac", [top, bottom]) => format!("\\frac{{{top}}}{{{bottom}}}"),
        ("msup" | "mjx-msup", [base, power]) => format!("{}^{}", group(base), group(power)),
        ("msub" | "mjx-msub" | "munder", [base, index]) => {
            format!("{}_{}", group(base), group(index))
        }
        ("mover", [base, over]) => format!("\\overset{{{over}}}{{{base}}}"),
        ("msubsup" | "munderover", [base, index, power]) => {
            format!("{}_{}^{}", group(base), group(index), group(power))
        }
        ("mjx-script", [power, _, index]) => format!("_{}^{}", group(index), group(power)),
        ("mjx-munderover", [over, rest]) => format!("{rest}{over}"),
        ("mjx-over", _) => format!("^{}", group(&all)),
        ("mjx-under", _) => format!("_{}", group(&all)),
        ("mjx-num", _) => format!("\\frac{{{all}}}"),
        ("mjx-den", _) => format!("{{{all}}}"),
        ("mjx-surd", _) => String::new(),
        ("mjx-c", []) => drawn_character(node).map(String::from).unwrap_or_default(),
        ("msqrt" | "mjx-sqrt", _) => format!("\\sqrt{{{all}}}"),
        ("mroot", [base, index]) => format!("\\sqrt[{index}]{{{base}}}"),
        ("mfenced", _) => {
            format!(
                "{}{}{}",
                node.attr_or("open", "("),
                parts.join(","),
                node.attr_or("close", ")")
            )
        }
        ("mtable" | "mjx-itable", _) => {
            format!("\\begin{{matrix}}{}\\end{{matrix}}", parts.join(" \\\\ "))
        }
        ("mtr" | "mlabeledtr" | "mjx-mtr", _) => parts.join(" & "),
        ("mmultiscripts", _) => multiscripts(node, &parts),
        ("mtext", _) if !all.is_empty() => format!("\\text{{{}}}", node.text()),
        ("mi", _) if all.chars().count() > 1 => format!(" {all} "),
        ("menclose", _) if node.attr_is("notation", "top") => format!("\\overline{{{all}}}"),
        ("menclose", _) => format!("\\enclose{{{}}}{{{all}}}", node.attr_or("notation", "longdiv")),
        ("mspace", _) => " ".into(),
        _ if node.has_class("sqrt") => format!("\\sqrt{{{all}}}"),
        _ => all,
    }
}

/// These make a letter another symbol, such as the set ℝ or a vector.
fn font(node: &NodeRef<'_>) -> Option<&'static str> {
    match &*node.attr("mathvariant")? {
        "double-struck" => Some("mathbb"),
        "bold" | "bold-italic" => Some("mathbf"),
        "script" => Some("mathcal"),
        "fraktur" => Some("mathfrak"),
        _ => None,
    }
}

fn group(tex: &str) -> String {
    let tex = tex.trim();
    if tex.chars().count() == 1 { tex.into() } else { format!("{{{tex}}}") }
}

/// Pairs of an index and a power follow the base. Those after `<mprescripts>` stand before it.
fn multiscripts(node: &NodeRef<'_>, parts: &[String]) -> String {
    let split = node.element_children().iter().position(|it| it.has_name("mprescripts"));
    let (after, before) = parts.split_at(split.unwrap_or(parts.len()));
    let scripts = |parts: &[String]| -> String {
        let signed = parts.iter().skip(1).zip(['_', '^'].into_iter().cycle());
        signed
            .filter(|(it, _)| !it.is_empty())
            .map(|(it, sign)| format!("{sign}{}", group(it)))
            .collect()
    };
    let base = after.first().map(|it| group(it)).unwrap_or_default();
    format!("{{}}{}{base}{}", scripts(before), scripts(after))
}

/// MathJax 3 names a character in a class, as `mjx-c3D` for `=`.
fn drawn_character(node: &NodeRef<'_>) -> Option<char> {
    let classes = node.class()?;
    let code = classes.split(' ').find_map(|it| it.strip_prefix("mjx-c"))?;
    char::from_u32(u32::from_str_radix(code, 16).ok()?)
}

/// KaTeX stacks parts from the bottom up.
fn katex_stack(node: &NodeRef<'_>) -> String {
    let stack = node.descendants_it().find(|it| it.has_class("vlist"));
    let parts = stack.iter().flat_map(NodeRef::element_children).map(|it| to_tex(&it));
    let is_lowered = node.first_element_child().is_some_and(|it| it.has_class("vlist-t2"));
    match &Vec::from_iter(parts.filter(|it| !it.is_empty()))[..] {
        [bottom, top] if node.has_class("mfrac") => format!("\\frac{{{top}}}{{{bottom}}}"),
        [index, power] => format!("_{}^{}", group(index), group(power)),
        [index] if is_lowered => format!("_{}", group(index)),
        [power] => format!("^{}", group(power)),
        [] => node.text().into(),
        parts => parts.join(" "),
    }
}
