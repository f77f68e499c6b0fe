//! Fills in a path's template, so that each value stays in its segment.

use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::providers::bridging::tool_filter;

pub(super) fn variables(template: &str) -> impl Iterator<Item = &str> {
    template.split('{').skip(1).filter_map(|it| Some(it.split_once('}')?.0))
}

pub(super) fn substitute(template: &str, value: impl Fn(&str) -> String) -> String {
    variables(template)
        .fold(template.to_owned(), |it, name| it.replace(&format!("{{{name}}}"), &value(name)))
}

/// Whether a parameter's description says that its values have slashes.
pub(super) fn takes_slashes(parameter: &Value) -> bool {
    parameter["x-multi-segment"] == true
        || parameter["allowReserved"] == true
        || [parameter, &parameter["schema"]].iter().any(|it| it["format"] == "path")
}

/// Many servers decode `%2F` before they route, and may have paths that their document lacks.
pub(super) fn has_slash(encoded: &str) -> bool {
    percent_decode_str(encoded).any(|it| matches!(it, b'/' | b'\\'))
}

/// `value` gives each variable's text, encoded. `others` are the API's templates for this method.
pub(super) fn fill<'a>(
    template: &str,
    value: impl Fn(&str) -> String,
    mut others: impl Iterator<Item = &'a str>,
) -> Result<String, String> {
    if !template.contains('{') {
        return Ok(template.into());
    }
    let mut segments = Vec::new();
    for segment in template.split('/') {
        let filled = substitute(segment, &value);
        let decoded = percent_decode_str(&filled).decode_utf8_lossy();
        // Some servers drop what follows a semicolon before they look for dots.
        let has_dots =
            decoded.split(['/', '\\']).any(|it| matches!(it.split(';').next(), Some("." | "..")));
        if let Some(name) = variables(segment).next().filter(|_| filled.is_empty() || has_dots) {
            return Err(format!("{name} is empty, or has . or .. as a part of a path"));
        }
        segments.push(filled);
    }
    let path = segments.join("/");
    // Many servers decode a path before they choose the operation, and then take the most literal.
    let decoded = percent_decode_str(&path).decode_utf8_lossy();
    let has_more_segments = decoded.split('/').count() > segments.len();
    let literal_bytes = |it: &str| pattern(it).replace('*', "").len();
    let own_length = segments.iter().filter(|it| !it.is_empty()).count();
    let is_rival = |other: &&str| {
        *other != template
            && matches(other, &decoded, own_length)
            && (has_more_segments || literal_bytes(other) > literal_bytes(template))
    };
    match others.find(is_rival) {
        Some(other) => {
            Err(format!("with these values the path would be that of another operation, {other}"))
        }
        None => Ok(path),
    }
}

fn pattern(template: &str) -> String {
    substitute(template, |_| "*".into())
}

/// `own_length` is in segments.
fn matches(template: &str, path: &str, own_length: usize) -> bool {
    let [wanted, given] = [template, path].map(|it| it.split('/').filter(|it| !it.is_empty()));
    let fits = |(a, b): (&str, &str)| {
        a == b || a.contains('{') && (pattern(a) == "*" || tool_filter::matches(&pattern(a), b))
    };
    let more = given.clone().count().checked_sub(wanted.clone().count());
    // A last variable often takes the rest of the path.
    let takes_rest = template.ends_with('}') && wanted.clone().count() > own_length;
    more.is_some_and(|it| it == 0 || takes_rest) && wanted.zip(given).all(fits)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use url::Url;

    use super::{super::style::encode, *};

    fn filled(value: &str) -> Result<String, String> {
        fill(
            "/users/{id}",
            |_| encode(value),
            [
                "/users/{id}",
                "/users/{id}/keys",
                "/users/all",
                "/users/{id}:wipe",
                "/{kind}/{id}",
                "/users/{id}/files/{path}",
            ]
            .into_iter(),
        )
    }

    #[test]
    fn a_value_that_a_server_could_read_as_another_path_is_refused() {
        for value in [
            "",
            ".",
            "..",
            "../admin",
            "a/../../b",
            "..\\b",
            "..;",
            "7/keys",
            "7//keys/",
            "all",
            "7:wipe",
            "7/files/a/b",
        ] {
            assert!(filled(value).is_err(), "{value}");
        }
        assert_eq!(filled("team/a..b").unwrap(), "/users/team%2Fa..b");
    }

    proptest! {
        #[test]
        fn any_other_is_the_last_segment_and_nothing_else(value in r"[a./\\?#%2eE;@:{}\x00 é]{0,8}") {
            let Ok(path) = filled(&value) else { return Ok(()) };
            let url = Url::parse(&format!("http://a.test{path}")).unwrap();
            let segments = Vec::from_iter(url.path_segments().unwrap().map(|it| percent_decode_str(it).decode_utf8_lossy()));
            prop_assert_eq!(segments, ["users", &*value]);
            prop_assert_eq!((url.query(), url.fragment(), url.host_str()), (None, None, Some("a.test")));
        }
    }
}
