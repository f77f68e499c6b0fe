//! An OpenAPI document, and the files that it refers to.
//!
//! It stays JSON text, and only the parts that are asked for are parsed. Most of a large one is
//! responses and examples, which no tool needs.

use std::{
    collections::{BTreeMap, HashMap},
    rc::Rc,
};

use bytes::Bytes;
use percent_encoding::percent_decode_str;
use serde_json::{Value, value::RawValue};
use url::Url;

use crate::common::text::{abridge, quote};

const MAX_FILES: usize = 10_000;
pub(super) const MAX_BYTES: usize = 256 << 20;
/// Of references that lead to references.
const MAX_HOPS: usize = 32;
const MAX_YAML_NODES: usize = 20_000_000;

/// Gives a file's bytes, and its URL after any redirects.
type Fetch<'a> = &'a dyn Fn(&Url) -> Result<(Vec<u8>, Url), String>;
pub(super) type Members = BTreeMap<String, Bytes>;

pub(super) struct Document<'a> {
    pub url: Url,
    fetch: Fetch<'a>,
    files: HashMap<Url, Result<Bytes, String>>,
    bytes: usize,
    /// Of each object or list that a pointer has led through, by where its text lies.
    members: HashMap<*const u8, Rc<Members>>,
    parsed: HashMap<String, Rc<Value>>,
}

/// Of an object, or of a list by their indexes.
pub(super) fn members(json: &Bytes) -> Members {
    let own = |it: &RawValue| json.slice_ref(it.get().as_bytes());
    if json.trim_ascii_start().starts_with(b"[") {
        let items: Vec<&RawValue> = serde_json::from_slice(json).unwrap_or_default();
        return items.into_iter().enumerate().map(|(at, it)| (at.to_string(), own(it))).collect();
    }
    let fields: BTreeMap<String, &RawValue> = serde_json::from_slice(json).unwrap_or_default();
    fields.into_iter().map(|(name, it)| (name, own(it))).collect()
}

/// Parses a part of `file`, and makes its references absolute.
pub(super) fn parse(json: &[u8], file: &Url) -> Result<Value, String> {
    fn anchor(value: &mut Value, file: &Url) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|it| anchor(it, file)),
            Value::Object(fields) => {
                if let Some(Value::String(target)) = fields.get_mut("$ref")
                    && let Ok(whole) = file.join(target)
                {
                    *target = whole.into();
                }
                fields.values_mut().for_each(|it| anchor(it, file));
            }
            _ => {}
        }
    }
    let mut value =
        serde_json::from_slice(json).map_err(|it| format!("it cannot be read: {it}"))?;
    anchor(&mut value, file);
    Ok(value)
}

fn as_json(bytes: Vec<u8>) -> Result<Bytes, String> {
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    if text.trim_start().starts_with('<') {
        return Err("it is a web page; name the JSON or YAML document behind it".into());
    }
    let problem = match serde_json::from_str::<&RawValue>(&text) {
        Ok(_) if text.len() == bytes.len() && str::from_utf8(&bytes).is_ok() => {
            return Ok(bytes.into());
        }
        Ok(_) => return Ok(text.into_owned().into()),
        Err(problem) => problem,
    };
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_events: 2 * MAX_YAML_NODES,
            max_nodes: MAX_YAML_NODES,
            max_depth: 128,
            max_total_scalar_bytes: MAX_BYTES,
            enforce_alias_anchor_ratio: false,
        },
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::AsString,
        with_snippet: false,
    };
    match serde_saphyr::from_str_with_options::<Value>(&text, options) {
        Ok(value) => Ok(value.to_string().into()),
        Err(_) if text.trim_start().starts_with('{') => {
            Err(format!("it is not valid JSON: {problem}"))
        }
        Err(problem) => {
            Err(format!("it is not valid YAML: {}", abridge(&problem.to_string(), 300)))
        }
    }
}

impl<'a> Document<'a> {
    pub(super) fn new(url: Url, fetch: Fetch<'a>) -> Self {
        let (files, members, parsed) = Default::default();
        Self { url, fetch, files, bytes: 0, members, parsed }
    }

    pub(super) fn root(&mut self) -> Result<Members, String> {
        let bytes;
        (bytes, self.url) = (self.fetch)(&self.url)?;
        let json = as_json(bytes)?;
        self.files.insert(self.url.clone(), Ok(json.clone()));
        Ok(members(&json))
    }

    fn file(&mut self, url: &Url) -> Result<Bytes, String> {
        if let Some(known) = self.files.get(url) {
            return known.clone();
        }
        let is_beside =
            url.scheme() == self.url.scheme() && url.authority() == self.url.authority();
        let json = match self.files.len() < MAX_FILES && self.bytes < MAX_BYTES {
            _ if !is_beside => Err("it is on another host than the document".into()),
            true => (self.fetch)(url).and_then(|it| as_json(it.0)),
            false => Err("the document has too many other files".into()),
        };
        self.bytes += json.as_ref().map_or(0, Bytes::len);
        self.files.entry(url.clone()).or_insert(json).clone()
    }

    /// The text that an absolute reference leads to, and its file.
    pub(super) fn locate(&mut self, reference: &str) -> Result<(Bytes, Url), String> {
        let (file, pointer) = reference.split_once('#').unwrap_or((reference, ""));
        // The rest of the document's own URL may hold a key.
        let name =
            file.rsplit('/').next().filter(|_| self.url.as_str() != file).unwrap_or_default();
        let shown = quote(&format!("{name}#{pointer}"));
        let broken = |why: &str| format!("the reference {shown} is broken: {why}");
        let file = Url::parse(file).map_err(|_| broken("it is no URL"))?;
        let mut json = self.file(&file).map_err(|it| broken(&it))?;
        let pointer = percent_decode_str(pointer).decode_utf8_lossy();
        let mut steps = pointer.split('/');
        if steps.next() != Some("") {
            return Err(broken("it is no JSON pointer"));
        }
        for step in steps {
            let inner = self.members.entry(json.as_ptr()).or_insert_with(|| members(&json).into());
            let next = inner.get(&step.replace("~1", "/").replace("~0", "~")).cloned();
            json = next.ok_or_else(|| broken("nothing is there"))?;
        }
        Ok((json, file))
    }

    pub(super) fn resolve(&mut self, reference: &str) -> Result<Rc<Value>, String> {
        if let Some(known) = self.parsed.get(reference) {
            return Ok(known.clone());
        }
        let (json, file) = self.locate(reference)?;
        let value = Rc::new(parse(&json, &file)?);
        Ok(self.parsed.entry(reference.into()).or_insert(value).clone())
    }

    /// What it refers to, or else itself.
    pub(super) fn follow(&mut self, value: Value) -> Result<Rc<Value>, String> {
        let mut value = Rc::new(value);
        for _ in 0..MAX_HOPS {
            let Some(reference) = value["$ref"].as_str() else { return Ok(value) };
            value = self.resolve(reference)?;
        }
        Err("its references lead in a circle".into())
    }

    /// The same for an object that is too large to parse whole. Also gives its file.
    pub(super) fn open(&mut self, json: &Bytes, file: &Url) -> Result<(Members, Url), String> {
        let (mut fields, mut file) = (members(json), file.clone());
        for _ in 0..MAX_HOPS {
            let Some(target) = fields.remove("$ref") else { return Ok((fields, file)) };
            let target =
                serde_json::from_slice::<String>(&target).ok().and_then(|it| file.join(&it).ok());
            let json;
            (json, file) = self.locate(target.as_ref().map_or("", Url::as_str))?;
            fields = members(&json).into_iter().chain(fields).collect();
        }
        Err("its references lead in a circle".into())
    }
}
