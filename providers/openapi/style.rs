//! Writes an argument as its parameter's style has it. Every value is percent-encoded where it
//! goes into a URL, a form or a cookie, so that none can end its place.

use std::collections::BTreeMap;

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::value::RawValue;

use super::operation::{Encoding, Style};

const ALL_BUT_UNRESERVED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const MAX_DEPTH: usize = 16;
const MAX_NAME_BYTES: usize = 1024;
const MAX_WRITTEN_BYTES: usize = 32 << 20;

pub(super) fn encode(text: &str) -> String {
    utf8_percent_encode(text, ALL_BUT_UNRESERVED).collect()
}

/// An object's fields, in their order. A null is left out.
pub(super) fn fields(json: &RawValue) -> Option<Vec<(String, &RawValue)>> {
    let all: BTreeMap<String, &RawValue> = serde_json::from_str(json.get()).ok()?;
    let mut all = Vec::from_iter(all.into_iter().filter(|it| it.1.get() != "null"));
    all.sort_by_key(|it| it.1.get().as_ptr());
    Some(all)
}

pub(super) fn items(json: &RawValue) -> Option<Vec<&RawValue>> {
    serde_json::from_str(json.get()).ok()
}

/// A string's text, and anything else as JSON, in which a number keeps its digits.
pub(super) fn text(json: &RawValue) -> String {
    serde_json::from_str(json.get()).unwrap_or_else(|_| match json.get() {
        "null" => String::new(),
        // To JSON Schema 5.0 is an integer, and to most servers it is not.
        other => other.strip_suffix(".0").unwrap_or(other).into(),
    })
}

/// For a path or a header. `escape` is applied to each name and value.
pub(super) fn joined(
    name: &str,
    json: &RawValue,
    encoding: Encoding,
    escape: fn(&str) -> String,
) -> String {
    let Encoding { style, explodes, delimiter } = encoding;
    if style == Style::Json {
        return escape(json.get());
    }
    let (name, object) = (escape(name), fields(json));
    let delimiter = if delimiter == ',' { ",".into() } else { escape(&delimiter.to_string()) };
    let parts: Vec<String> = match (&object, items(json)) {
        (Some(all), _) => {
            let between = if explodes { "=" } else { &delimiter };
            all.iter()
                .map(|(key, it)| format!("{}{between}{}", escape(key), escape(&text(it))))
                .collect()
        }
        (_, Some(all)) => all.into_iter().map(|it| escape(&text(it))).collect(),
        _ => vec![escape(&text(json))],
    };
    match (style, explodes) {
        (Style::Label, true) => format!(".{}", parts.join(".")),
        (Style::Label, false) => format!(".{}", parts.join(",")),
        (Style::Matrix, true) if object.is_some() => format!(";{}", parts.join(";")),
        (Style::Matrix, _) if parts.concat().is_empty() => format!(";{name}"),
        (Style::Matrix, true) => parts.iter().map(|it| format!(";{name}={it}")).collect(),
        (Style::Matrix, false) => format!(";{name}={}", parts.join(",")),
        _ => parts.join(&delimiter),
    }
}

/// Of a query, a form or cookies: each name as it is, and each value encoded.
pub(super) struct Pairs {
    escape: fn(&str) -> String,
    pub list: Vec<(String, String)>,
    /// A name is repeated for each item, so a small argument could make any amount.
    bytes: usize,
}

impl Default for Pairs {
    fn default() -> Self {
        Self { escape: encode, list: Vec::new(), bytes: 0 }
    }
}

impl Pairs {
    /// Many servers do not decode a cookie, so only what none can hold is encoded.
    pub(super) fn of_cookies() -> Self {
        const ILLEGAL: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b',').add(b';').add(b'\\');
        Self { escape: |it| utf8_percent_encode(it, ILLEGAL).collect(), ..Self::default() }
    }

    pub(super) fn push(&mut self, name: &str, encoded: String) -> Result<(), String> {
        self.bytes += size_of::<[String; 2]>() + name.len() + encoded.len();
        self.list.push((name.into(), encoded));
        check_size(self.bytes)
    }

    pub(super) fn add(
        &mut self,
        name: &str,
        json: &RawValue,
        encoding: Encoding,
    ) -> Result<(), String> {
        match (encoding.style, fields(json), items(json)) {
            (Style::DeepObject, ..) => self.add_nested(name, json, MAX_DEPTH),
            (Style::Form, Some(all), _) if encoding.explodes => {
                all.into_iter().try_for_each(|(key, value)| {
                    let values = items(value).unwrap_or(vec![value]);
                    values.into_iter().try_for_each(|it| self.push(&key, (self.escape)(&text(it))))
                })
            }
            (Style::Form, _, Some(all)) if encoding.explodes => {
                all.into_iter().try_for_each(|it| self.push(name, (self.escape)(&text(it))))
            }
            _ => self.push(name, joined(name, json, encoding, self.escape)),
        }
    }

    fn add_nested(&mut self, name: &str, json: &RawValue, depth: usize) -> Result<(), String> {
        let numbered = || {
            Some(
                items(json)?.into_iter().enumerate().map(|(at, it)| (at.to_string(), it)).collect(),
            )
        };
        let Some(inner) = fields(json).or_else(numbered) else {
            return self.push(name, (self.escape)(&text(json)));
        };
        let depth = depth
            .checked_sub(1)
            .filter(|_| name.len() <= MAX_NAME_BYTES)
            .ok_or("it is nested too deeply")?;
        inner.into_iter().try_for_each(|(key, value)| match key.contains(['[', ']']) {
            _ if key.len() > MAX_NAME_BYTES => {
                Err("the name of one of its fields is too long".into())
            }
            true => Err("the name of one of its fields has a bracket".into()),
            false => self.add_nested(&format!("{name}[{key}]"), value, depth),
        })
    }

    pub(super) fn join(&self, separator: &str) -> String {
        Vec::from_iter(self.list.iter().map(|(name, value)| format!("{}={value}", encode(name))))
            .join(separator)
    }
}

pub(super) fn check_size(bytes: usize) -> Result<(), String> {
    match bytes <= MAX_WRITTEN_BYTES {
        true => Ok(()),
        false => Err(format!("it would be written out as over {MAX_WRITTEN_BYTES} bytes")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::operation::Place, *};

    #[test]
    fn a_small_argument_cannot_make_a_huge_request() {
        let json =
            serde_json::value::to_raw_value(&json!({"k".repeat(10_000): vec![0; 10_000]})).unwrap();
        assert!(Pairs::default().add("p", &json, Encoding::FORM).is_err());
    }

    #[test]
    fn each_style_writes_a_text_a_list_and_an_object() {
        for (place, style, explode, expected) in [
            (Place::Path, "simple", false, "a%2Fb | 1,2.50 | y,1,x,%26"),
            (Place::Path, "simple", true, "a%2Fb | 1,2.50 | y=1,x=%26"),
            (Place::Path, "label", false, ".a%2Fb | .1,2.50 | .y,1,x,%26"),
            (Place::Path, "label", true, ".a%2Fb | .1.2.50 | .y=1.x=%26"),
            (Place::Path, "matrix", false, ";p=a%2Fb | ;p=1,2.50 | ;p=y,1,x,%26"),
            (Place::Path, "matrix", true, ";p=a%2Fb | ;p=1;p=2.50 | ;y=1;x=%26"),
            (Place::Query, "form", false, "p=a%2Fb | p=1,2.50 | p=y,1,x,%26"),
            (Place::Query, "form", true, "p=a%2Fb | p=1&p=2.50 | y=1&x=%26"),
            (Place::Query, "spaceDelimited", false, "p=a%2Fb | p=1%202.50 | p=y%201%20x%20%26"),
            (Place::Query, "pipeDelimited", false, "p=a%2Fb | p=1%7C2.50 | p=y%7C1%7Cx%7C%26"),
            (
                Place::Query,
                "deepObject",
                true,
                "p=a%2Fb | p%5B0%5D=1&p%5B1%5D=2.50 | p%5By%5D=1&p%5Bx%5D=%26",
            ),
        ] {
            let encoding = Encoding::of(&json!({"style": style, "explode": explode}), place, false);
            let written =
                [r#""a/b""#, "[1.0, 2.50]", r#"{"y": 1, "x": "&", "z": null}"#].map(|it| {
                    let json = serde_json::from_str(it).unwrap();
                    match place {
                        Place::Path => joined("p", json, encoding, encode),
                        _ => {
                            let mut pairs = Pairs::default();
                            pairs.add("p", json, encoding).map(|()| pairs.join("&")).unwrap()
                        }
                    }
                });
            assert_eq!(written.join(" | "), expected);
        }
    }
}
