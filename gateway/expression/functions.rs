//! The functions that conditions can call: CEL's own, and `isUnder`.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock, Weak},
};

use cel::{
    DeclarationError, Env, ExecutionError,
    common::{
        types::{CelBool, CelString, STRING_TYPE},
        value::CowVal,
    },
    extensions,
};
use parking_lot::RwLock;
use regex::Regex;

pub(super) const MATCHES: &str = "matches";
pub(super) const IS_UNDER: &str = "isUnder";

/// Those of the loaded conditions. The library would compile a pattern anew for each call.
static PATTERNS: LazyLock<RwLock<HashMap<String, Weak<Regex>>>> = LazyLock::new(RwLock::default);

pub(super) fn environment() -> Result<Env, DeclarationError> {
    let mut env = Env::stdlib();
    env.add_extension(extensions::strings)?;
    env.add_member_overload(
        IS_UNDER,
        "string.isUnder",
        STRING_TYPE,
        vec![STRING_TYPE],
        call_is_under,
    )?;
    env.add_member_overload(
        MATCHES,
        "string.matches",
        STRING_TYPE,
        vec![STRING_TYPE],
        call_matches,
    )?;
    env.add_overload(MATCHES, MATCHES, vec![STRING_TYPE, STRING_TYPE], call_matches)?;
    Ok(env)
}

/// `matches` can use it for as long as it is kept.
pub(super) fn keep_pattern(source: &str) -> Result<Arc<Regex>, String> {
    let mut patterns = PATTERNS.write();
    if let Some(known) = patterns.get(source).and_then(Weak::upgrade) {
        return Ok(known);
    }
    let last_line =
        |error: regex::Error| error.to_string().lines().last().unwrap_or_default().into();
    let pattern = Arc::new(Regex::new(source).map_err::<String, _>(last_line)?);
    patterns.retain(|_, it| it.strong_count() > 0);
    patterns.insert(source.into(), Arc::downgrade(&pattern));
    Ok(pattern)
}

pub(super) type Outcome<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

fn on_texts<'b, 'v>(
    name: &str,
    arguments: &[CowVal<'b, 'v>],
    test: impl Fn(&str, &str) -> Result<bool, &'static str>,
) -> Outcome<'b, 'v> {
    let text = |at: usize| Some(arguments.get(at)?.downcast_ref::<CelString<'_>>()?.inner());
    let verdict = text(0).zip(text(1)).ok_or("it takes two texts").and_then(|(a, b)| test(a, b));
    verdict
        .map(|it| CowVal::owned(CelBool::from(it)))
        .map_err(|it| ExecutionError::function_error(name, it))
}

fn call_matches<'b, 'v>(arguments: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    on_texts(MATCHES, &arguments, |text, source| {
        let pattern = PATTERNS.read().get(source).and_then(Weak::upgrade);
        Ok(pattern.ok_or("its pattern is not written out")?.is_match(text))
    })
}

fn call_is_under<'b, 'v>(arguments: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    on_texts(IS_UNDER, &arguments, is_under)
}

/// Where the text alone does not tell, it fails. A "no" there would slip past a rule that guards
/// the folder, and a "yes" past one that confines to it.
fn is_under(path: &str, folder: &str) -> Result<bool, &'static str> {
    if path.starts_with('/') != folder.starts_with('/') {
        return Err(match folder.starts_with('/') {
            true => "it needs an absolute path",
            false => "it needs a relative path",
        });
    }
    Ok(segments(path)?.starts_with(&segments(folder)?))
}

fn segments(path: &str) -> Result<Vec<&str>, &'static str> {
    let first = path.split('/').next().unwrap_or_default();
    if path.contains(['\\', '\0'])
        || first.starts_with(['~', '$'])
        || first.contains(':')
        || path.trim() != path
    {
        return Err("providers read such a path in different ways");
    }
    let mut kept = Vec::new();
    for segment in path.split('/') {
        match segment {
            "" | "." => {}
            ".." if kept.pop().is_some() || path.starts_with('/') => {}
            ".." => return Err("the path leaves the folder that it starts in"),
            name => kept.push(name),
        }
    }
    Ok(kept)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_under_a_folder_once_it_is_normalised() {
        for (path, folder, expected) in [
            ("/srv/data/a", "/srv/data", Some(true)),
            ("/srv/data", "/srv/data/", Some(true)),
            ("//srv/./x/../data//a", "/srv/data", Some(true)),
            ("/../srv/data/a", "/srv/data", Some(true)),
            ("/srv/data-old/a", "/srv/data", Some(false)),
            ("/srv/data/../../etc/passwd", "/srv/data", Some(false)),
            ("./docs/..a", "docs", Some(true)),
            ("docs/../src", "docs", Some(false)),
            ("src", ".", Some(true)),
            ("../project/docs/a", "docs", None),
            ("/project/docs/a", "docs", None),
            ("docs/a", "/project/docs", None),
            ("docs/..\\..\\a", "docs", None),
            ("~/docs", "docs", None),
            ("file:///project/docs", "docs", None),
            (" docs/a", "docs", None),
        ] {
            assert_eq!(is_under(path, folder).ok(), expected, "{path} in {folder}");
        }
    }
}
