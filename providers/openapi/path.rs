//! Fills in a path's template, so that each value stays in its segment.

use percent_encoding::percent_decode_str;

pub(super) fn variables(template: &str) -> impl Iterator<Item = &str> {
    template.split('{').skip(1).filter_map(|it| Some(it.split_once('}')?.0))
}

/// `value` gives each variable's text, encoded. `others` are the API's templates for this method.
pub(super) fn fill<'a>(
    template: &str,
    value: impl Fn(&str) -> String,
    mut others: impl Iterator<Item = &'a str>,
) -> Result<String, String> {
    let mut segments = Vec::new();
    for segment in template.split('/') {
        let filled = variables(segment)
            .fold(segment.to_owned(), |it, name| it.replace(&format!("{{{name}}}"), &value(name)));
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
    // Many servers decode a slash before they choose the operation.
    let decoded = path.replace("%2F", "/");
    match others.find(|it| decoded != path && *it != template && matches(it, &decoded)) {
        Some(other) => Err(format!("a slash in a value would make the path that of {other}")),
        None => Ok(path),
    }
}

fn matches(template: &str, path: &str) -> bool {
    let [wanted, given] = [template, path].map(|it| it.split('/').filter(|it| !it.is_empty()));
    wanted.clone().count() == given.clone().count()
        && wanted.zip(given).all(|(a, b)| a == b || a.contains('{'))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use url::Url;

    use super::{super::style::encode, *};

    fn filled(value: &str) -> Result<String, String> {
        fill("/users/{id}", |_| encode(value), ["/users/{id}", "/users/{id}/keys"].into_iter())
    }

    #[test]
    fn a_value_that_a_server_could_read_as_another_path_is_refused() {
        for value in ["", ".", "..", "../admin", "a/../../b", "..\\b", "..;", "7/keys", "7//keys/"]
        {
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
