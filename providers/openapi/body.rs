//! Writes the argument `body` as its operation's media type has it.

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    operation::{Body, BodyKind, Encoding, Style},
    style::{self, fields, items, text},
};
use crate::common::text::quote;

const ANY_BYTES: &str = "application/octet-stream";

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    filename: Option<String>,
    content_type: Option<String>,
    text: Option<String>,
    base64: Option<String>,
}

impl File {
    fn read(json: &RawValue) -> Result<(Self, Vec<u8>), String> {
        const FORM: &str = "a file is its text, or an object with either text or base64, and perhaps filename and content_type";
        let plain =
            serde_json::from_str(json.get()).map(|it| Self { text: Some(it), ..Self::default() });
        let mut file: Self =
            plain.or_else(|_| serde_json::from_str(json.get())).map_err(|_| FORM)?;
        let bytes = match (file.text.take(), file.base64.take()) {
            (Some(text), None) => text.into_bytes(),
            (None, Some(code)) => BASE64_STANDARD
                .decode(code.replace(char::is_whitespace, ""))
                .map_err(|_| "a file's base64 is not valid")?,
            _ => return Err(FORM.into()),
        };
        match file.content_type.as_ref().is_some_and(|it| it.contains(char::is_control)) {
            true => Err("a file's content_type has a control character".into()),
            false => Ok((file, bytes)),
        }
    }
}

impl Body {
    /// Its content type, and its bytes.
    pub(super) fn write(&self, json: &RawValue) -> Result<(String, Bytes), String> {
        let bytes = match self.kind {
            BodyKind::Json => json.get().into(),
            BodyKind::Text => text(json).into_bytes(),
            BodyKind::Binary => File::read(json)?.1,
            BodyKind::Form => {
                let mut pairs = style::Pairs::default();
                for (name, value) in fields(json).ok_or("it is not an object")? {
                    let encoding = self
                        .fields
                        .iter()
                        .find(|it| it.name == name)
                        .map_or(Encoding::FORM, |it| it.encoding);
                    pairs
                        .add(&name, value, encoding)
                        .map_err(|why| format!("of its {}, {why}", quote(&name)))?;
                }
                pairs.join("&").into_bytes()
            }
            BodyKind::Multipart => return self.write_parts(json),
        };
        Ok((self.media_type.clone(), bytes.into()))
    }

    /// In one buffer, since a redirect sends it again.
    fn write_parts(&self, json: &RawValue) -> Result<(String, Bytes), String> {
        let (boundary, mut all) = (uuid::Uuid::new_v4().simple().to_string(), Vec::new());
        // As browsers do.
        let escape = |name: &str| {
            name.replace('"', "%22").replace('\\', "%5C").replace('\r', "%0D").replace('\n', "%0A")
        };
        for (name, value) in fields(json).ok_or("it is not an object")? {
            let field = self.fields.iter().find(|it| it.name == name);
            let (encoding, declared) =
                field.map_or((Encoding::FORM, None), |it| (it.encoding, it.content_type.clone()));
            let is_file = field.is_some_and(|it| it.is_file);
            let is_split = is_file || encoding.explodes && encoding.style != Style::Json;
            for part in items(value).filter(|_| is_split).unwrap_or(vec![value]) {
                let mut head = format!(
                    "--{boundary}\r\nContent-Disposition: form-data; name=\"{}\"",
                    escape(&name)
                );
                // A document need not say which fields are files.
                let looks_like_file = || {
                    part.get().starts_with('{')
                        && File::read(part).is_ok_and(|it| it.0.filename.is_some())
                };
                let (content_type, bytes) = if is_file || looks_like_file() {
                    let (file, bytes) = File::read(part)?;
                    head += &format!(
                        "; filename=\"{}\"",
                        escape(file.filename.as_ref().unwrap_or(&name))
                    );
                    (file.content_type.or(declared.clone()).or(Some(ANY_BYTES.into())), bytes)
                } else if part.get().starts_with('{') {
                    (declared.clone().or(Some("application/json".into())), part.get().into())
                } else if is_split {
                    (declared.clone(), text(part).into())
                } else {
                    (declared.clone(), style::joined(&name, part, encoding, str::to_owned).into())
                };
                head.extend(content_type.map(|it| format!("\r\nContent-Type: {it}")));
                all.extend([head.as_bytes(), b"\r\n\r\n", &bytes, b"\r\n"].concat());
                style::check_size(all.len())?;
            }
        }
        all.extend(format!("--{boundary}--\r\n").bytes());
        Ok((format!("multipart/form-data; boundary={boundary}"), all.into()))
    }
}
