//! Matches a URI against a template of RFC 6570, in time linear in both.

enum Part<'a> {
    Literal(&'a str),
    /// With its operator, if it has one.
    Expression(Option<u8>, &'a str),
}

fn parts(template: &str) -> Vec<Part<'_>> {
    let (mut parts, mut rest) = (Vec::new(), template);
    while let Some((literal, after)) = rest.split_once('{')
        && let Some((inside, after)) = after.split_once('}')
    {
        let operator = inside.bytes().next().filter(|it| b"+#./;?&".contains(it));
        let names = &inside[usize::from(operator.is_some())..];
        parts.extend([Part::Literal(literal), Part::Expression(operator, names)]);
        rest = after;
    }
    parts.push(Part::Literal(rest));
    parts
}

impl Part<'_> {
    /// For each offset at which it can end, the latest of `starts` from which it gets there.
    fn ends(&self, uri: &str, starts: &[Option<usize>]) -> Vec<Option<usize>> {
        let (bytes, mut ends) = (uri.as_bytes(), vec![None; starts.len()]);
        let is_start = |at: usize| starts[at].is_some();
        match *self {
            Self::Literal(text) => {
                let fits = |&at: &usize| is_start(at) && bytes[at..].starts_with(text.as_bytes());
                (0..starts.len()).filter(fits).for_each(|at| ends[at + text.len()] = Some(at));
            }
            Self::Expression(operator, names) => {
                let lead = operator.filter(|&it| it != b'+');
                let is_simple = operator.is_none() && !names.ends_with('*');
                let mut open = None;
                for (at, end) in ends.iter_mut().enumerate() {
                    if uri.is_char_boundary(at) {
                        // One that has a lead, such as `{?page}`, may be left out.
                        *end = open.or(Some(at).filter(|_| lead.is_some() && is_start(at)));
                    }
                    let next = bytes.get(at).copied();
                    if is_start(at) && (lead.is_none() || open.is_none() && next == lead) {
                        open = Some(at);
                    }
                    let stops = is_simple && next == Some(b'/')
                        || lead != Some(b'#')
                            && lead != Some(b'?')
                            && lead != Some(b'&')
                            && operator != Some(b'+')
                            && next == Some(b'?');
                    open = open.filter(|_| !stops);
                }
            }
        }
        ends
    }
}

/// The variables, still percent-encoded, if `uri` fits `template`.
pub(crate) fn variables<'a>(template: &'a str, uri: &'a str) -> Option<Vec<(&'a str, &'a str)>> {
    if !uri.starts_with(template.split('{').next()?) {
        return None;
    }
    let (parts, mut steps) = (parts(template), vec![vec![None; uri.len() + 1]]);
    steps[0][0] = Some(0);
    for part in &parts {
        steps.push(part.ends(uri, steps.last()?));
    }
    let (mut end, mut found) = (uri.len(), Vec::new());
    for (part, ends) in parts.iter().zip(&steps[1..]).rev() {
        let start = ends[end]?;
        if let (Part::Expression(operator, names), false) = (part, start == end) {
            found.extend(values(*operator, names, &uri[start..end]));
        }
        end = start;
    }
    Some(found)
}

fn values<'a>(operator: Option<u8>, names: &'a str, text: &'a str) -> Vec<(&'a str, &'a str)> {
    let names = Vec::from_iter(names.split(',').filter_map(|it| it.split(['*', ':']).next()));
    let text = &text[usize::from(operator.is_some_and(|it| it != b'+'))..];
    let separator = match operator {
        Some(b'?' | b'&' | b';') => {
            let pairs = text.split(['&', ';']).filter_map(|it| it.split_once('='));
            return pairs.filter(|(name, _)| names.contains(name)).collect();
        }
        Some(lead @ (b'/' | b'.')) => char::from(lead),
        _ => ',',
    };
    names.iter().copied().zip(text.splitn(names.len(), separator)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uri_gives_the_variables_that_would_expand_to_it() {
        for (template, uri, expected) in [
            ("a://{id}/data", "a://12/data", Some("id=12")),
            ("a://{id}/data", "a://1/2/data", None),
            ("a://{id}/data", "a:///data", None),
            ("a://{id}", "b://1", None),
            ("file:///{+path}", "file:///a/b c?", Some("path=a/b c?")),
            ("a://r{/path*}", "a://r/x/y", Some("path=x/y")),
            ("a://r{/path*}", "a://r", Some("")),
            ("a://{x}-{y}", "a://é-ü", Some("y=ü x=é")),
            ("a://{q}{?page,size}", "a://x?size=2&page=1", Some("size=2 page=1 q=x")),
            ("a://{q}{?page}", "a://x", Some("q=x")),
            ("a://{x,y}", "a://1,2", Some("x=1 y=2")),
            ("a://{open", "a://{open", Some("")),
        ] {
            let pairs =
                |all: Vec<_>| Vec::from_iter(all.iter().map(|(k, v)| format!("{k}={v}"))).join(" ");
            assert_eq!(
                variables(template, uri).map(pairs).as_deref(),
                expected,
                "{template} {uri}"
            );
        }
        assert_eq!(variables(&("{+a}".repeat(50) + "!"), &"x".repeat(4000)), None);
    }
}

#[cfg(test)]
mod fuzz {
    use super::*;
    use crate::common::fuzz::*;

    #[test]
    fn fuzz_uri_template() {
        check(&[b"a://{b}/{+c}{/d*}{?e,f}{#g}\0a://1/2/3?e=%20&f=4#5"], |input| {
            let [template, uri] = texts(input);
            assert!(variables(&template, &uri).iter().flatten().all(|it| uri.contains(it.1)));
        });
    }
}
