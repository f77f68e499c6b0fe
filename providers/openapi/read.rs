//! Reads a document's operations, each with its description and the schema of its arguments.

use std::rc::Rc;

use http::Method;
use serde_json::{Map, Value, json};
use url::Url;

use super::{
    arguments::{Oversized, body_kind, input_schema},
    document::{Document, Members, members, parse},
    operation::{BODY, Encoding, Operation, Parameter, Place},
    path::variables,
};
use crate::common::text::{abridge, quote};

const METHODS: [Method; 8] = [
    Method::GET,
    Method::PUT,
    Method::POST,
    Method::DELETE,
    Method::OPTIONS,
    Method::HEAD,
    Method::PATCH,
    Method::TRACE,
];
/// No argument may set these, which say where a request goes, where it ends, or who sends it.
const OWN_HEADERS: [&str; 16] = [
    "accept",
    "accept-encoding",
    "authorization",
    "connection",
    "content-length",
    "content-type",
    "cookie",
    "expect",
    "host",
    "keep-alive",
    "proxy-authorization",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "x-http-method-override",
];
const MAX_DESCRIPTION_BYTES: usize = 1000;

/// An operation whose parameters have not been read yet.
pub(super) struct Entry {
    pub method: Method,
    pub path: String,
    pub id: Option<String>,
    pub tags: Vec<String>,
    /// Those of its path's item, and its own, each with their file.
    parts: Result<[(Members, Url); 2], String>,
}

pub(super) struct Described {
    pub operation: Operation,
    pub title: String,
    pub description: String,
    pub schema: String,
    /// What its schema lacks.
    pub note: String,
}

pub(super) struct Reader<'a> {
    document: Document<'a>,
    /// The document's small top-level fields.
    top: Value,
    paths: (Members, Url),
    is_swagger: bool,
    oversized: Oversized,
}

/// The first of these objects that has the field. Null if none does.
fn field<'a>(
    parts: impl IntoIterator<Item = &'a (Members, Url)>,
    name: &str,
) -> Result<Value, String> {
    let mut found =
        parts.into_iter().filter_map(|(fields, file)| Some(parse(fields.get(name)?, file)));
    found.next().unwrap_or(Ok(Value::Null))
}

/// Among the kinds of JSON. A document often gives a patch the schema of an object, whatever its kind.
fn unusualness(media_type: &str) -> u8 {
    match media_type {
        it if it.contains('*') || it.contains("json-patch") => 3,
        it if it.starts_with("application/json") => 0,
        it if it.contains("/merge-patch") => 1,
        _ => 2,
    }
}

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

impl<'a> Reader<'a> {
    pub(super) fn new(mut document: Document<'a>) -> Result<Self, String> {
        let (root, mut top) = ((document.root()?, document.url.clone()), json!({}));
        for name in [
            "openapi",
            "swagger",
            "servers",
            "security",
            "host",
            "basePath",
            "schemes",
            "consumes",
            "securityDefinitions",
        ] {
            top[name] = field([&root], name)?;
        }
        let version = |name: &str| top[name].to_string().trim_matches('"').to_owned();
        let is_swagger = version("swagger").starts_with('2');
        if !is_swagger && !version("openapi").starts_with('3') {
            return Err(r#"it is no OpenAPI document: it has neither "openapi": "3.x" nor "swagger": "2.0""#.into());
        }
        let paths = root.0.get("paths").map(|it| document.open(it, &root.1)).transpose()?;
        if let Some(components) = root.0.get("components") {
            top["securityDefinitions"] =
                field([&(members(components), root.1)], "securitySchemes")?;
        }
        let paths = paths.unwrap_or((Members::new(), document.url.clone()));
        Ok(Self { document, top, paths, is_swagger, oversized: Oversized::new() })
    }

    pub(super) fn security_schemes(&mut self) -> Vec<(String, Rc<Value>)> {
        let all = self.top["securityDefinitions"].as_object().cloned().unwrap_or_default();
        all.into_iter()
            .filter_map(|(name, it)| Some((name, self.document.follow(it).ok()?)))
            .collect()
    }

    /// Sorted by path.
    pub(super) fn entries(&mut self) -> Vec<Entry> {
        let ((paths, file), mut entries) = (self.paths.clone(), Vec::new());
        for (path, item) in paths.into_iter().filter(|it| !it.0.starts_with("x-")) {
            let item = self.document.open(&item, &file);
            for method in METHODS {
                let parts = match &item {
                    Ok(item) => match item.0.get(&method.as_str().to_ascii_lowercase()) {
                        Some(own) => self.document.open(own, &item.1).map(|it| [item.clone(), it]),
                        None => continue,
                    },
                    // What methods it has is not known.
                    Err(why) if method == Method::GET => Err(why.clone()),
                    Err(_) => continue,
                };
                let own = |name| field(parts.iter().map(|it| &it[1]), name).unwrap_or_default();
                let id = own("operationId")
                    .as_str()
                    .map(str::trim)
                    .filter(|it| !it.is_empty())
                    .map(String::from);
                let tags = texts(&own("tags")).map(String::from).collect();
                entries.push(Entry { method, path: path.clone(), id, tags, parts });
            }
        }
        entries
    }

    /// `is_taken` tells of a parameter whether an operator gives its value.
    pub(super) fn describe(
        &mut self,
        entry: &Entry,
        is_taken: impl Fn(Place, &str) -> bool,
    ) -> Result<Described, String> {
        let [item, own] = entry.parts.as_ref().map_err(String::clone)?;
        let mut declared: Vec<Rc<Value>> = Vec::new();
        for part in [item, own] {
            let Value::Array(list) = field([part], "parameters")? else { continue };
            for parameter in list {
                let new = self
                    .document
                    .follow(parameter)
                    .map_err(|it| format!("of a parameter, {it}"))?;
                declared.retain(|old| (&old["name"], &old["in"]) != (&new["name"], &new["in"]));
                declared.push(new);
            }
        }
        // Some documents tell operations of one path apart by a fragment.
        let path = entry.path.split('#').next().unwrap_or_default();
        for name in variables(path) {
            if !declared.iter().any(|it| it["in"] == "path" && it["name"] == name) {
                declared
                    .push(json!({"in": "path", "name": name, "schema": {"type": "string"}}).into());
            }
        }
        let body = match self.is_swagger {
            true => {
                Rc::new(swagger_body(&declared, &field([own], "consumes")?, &self.top["consumes"]))
            }
            false => self
                .document
                .follow(field([own], "requestBody")?)
                .map_err(|it| format!("of its body, {it}"))?,
        };
        let content = body["content"].as_object().into_iter().flatten();
        let content = content.min_by_key(|(kind, it)| (body_kind(kind, it), unusualness(kind)));
        let parameters = self.parameters(path, &declared, content.is_some(), is_taken)?;
        let security = Some(field([own], "security")?)
            .filter(|it| !it.is_null())
            .unwrap_or(self.top["security"].clone());
        let security = security.as_array().into_iter().flatten().filter_map(Value::as_object);
        let (parameters, sources): (_, Vec<_>) = parameters.into_iter().unzip();
        let mut operation = Operation {
            method: entry.method.clone(),
            path: path.into(),
            base_url: self.base_url(&field([own, item], "servers")?),
            parameters,
            body: None,
            security: security.map(|it| it.keys().cloned().collect()).collect(),
        };
        let (schema, mut note) = input_schema(
            (&mut self.document, &mut self.oversized),
            self.is_swagger,
            &mut operation,
            &sources,
            &body,
            content,
        );
        let wants_authorization = |it: &Rc<Value>| {
            it["required"] == true
                && it["name"].as_str().is_some_and(|it| it.eq_ignore_ascii_case("authorization"))
        };
        if note.is_empty() && declared.iter().any(wants_authorization) {
            note = "it needs an Authorization header, which only the provider's headers can give"
                .into();
        }
        let text = |name| {
            field([own, item], name)
                .ok()
                .and_then(|it| Some(it.as_str()?.trim().to_owned()))
                .unwrap_or_default()
        };
        let (summary, details) = (text("summary"), text("description"));
        let mut lines = vec![summary.clone(), abridge(&details, MAX_DESCRIPTION_BYTES).into()];
        lines.dedup();
        let state = if field([own], "deprecated")? == true { ", deprecated" } else { "" };
        lines.push(format!("({} {path}{state})", entry.method));
        lines.retain(|it| !it.is_empty());
        let (title, description) = (
            abridge(&summary, 100).into(),
            abridge(&lines.join("\n"), 2 * MAX_DESCRIPTION_BYTES).into(),
        );
        Ok(Described { operation, title, description, schema, note })
    }

    fn parameters(
        &self,
        path: &str,
        declared: &[Rc<Value>],
        has_body: bool,
        is_taken: impl Fn(Place, &str) -> bool,
    ) -> Result<Vec<(Parameter, Rc<Value>)>, String> {
        let mut all = Vec::new();
        for source in declared.iter().filter(|it| it["in"] != "body" && it["in"] != "formData") {
            let name = source["name"].as_str().ok_or("a parameter has no name")?;
            let place = source["in"].as_str().and_then(Place::of);
            let place = place.ok_or_else(|| {
                format!("its parameter {} is not in the path, query, header or cookie", quote(name))
            })?;
            let is_left_out = match place {
                Place::Path => !variables(path).any(|it| it == name),
                _ if is_taken(place, name) => true,
                Place::Header if OWN_HEADERS.contains(&&*name.to_ascii_lowercase()) => true,
                Place::Header if name.parse::<http::HeaderName>().is_err() => {
                    return Err(format!("{} cannot be the name of a header", quote(name)));
                }
                _ => false,
            };
            if !is_left_out {
                let parameter = Parameter {
                    name: name.into(),
                    argument: name.into(),
                    place,
                    encoding: Encoding::of(source, place, self.is_swagger),
                    is_required: place == Place::Path || source["required"] == true,
                    takes_slashes: super::path::takes_slashes(source),
                    fields: None,
                };
                all.push((parameter, source.clone()));
            }
        }
        all.sort_by_key(|it| it.0.place as u8);
        for at in 0..all.len() {
            let (earlier, [(own, _), ..]) = all.split_at_mut(at) else { continue };
            while has_body && own.argument == BODY
                || earlier.iter().any(|it| it.0.argument == own.argument)
            {
                own.argument = format!("{}_{}", own.argument, own.place.word());
            }
        }
        Ok(all)
    }

    fn base_url(&self, own_servers: &Value) -> Option<Url> {
        let (top, document) = (&self.top, &self.document.url);
        let text = if self.is_swagger {
            let usual = if document.scheme() == "http" { "http" } else { "https" };
            let scheme =
                texts(&top["schemes"]).filter(|it| it.starts_with("http")).max().unwrap_or(usual);
            let origin =
                top["host"].as_str().map(|it| format!("{scheme}://{it}")).unwrap_or_default();
            format!(
                "{origin}/{}",
                top["basePath"].as_str().unwrap_or_default().trim_start_matches('/')
            )
        } else {
            let server = own_servers.get(0).unwrap_or(&top["servers"][0]);
            let template = server["url"].as_str().unwrap_or("/");
            variables(template).try_fold(template.to_owned(), |url, name| {
                let default = &server["variables"][name]["default"];
                let default = default
                    .as_str()
                    .map(String::from)
                    .or(default.as_u64().map(|it| it.to_string()));
                Some(url.replace(&format!("{{{name}}}"), &default?))
            })?
        };
        document.join(&text).ok().filter(|it| ["http", "https"].contains(&it.scheme()))
    }
}

/// The `requestBody` that Swagger's `body` or `formData` parameters stand for.
fn swagger_body(declared: &[Rc<Value>], own: &Value, usual: &Value) -> Value {
    let consumed = Vec::from_iter(texts(if own.is_null() { usual } else { own }));
    if let Some(body) = declared.iter().find(|it| it["in"] == "body") {
        let kinds = if consumed.is_empty() { vec!["application/json"] } else { consumed };
        let content = Map::from_iter(
            kinds.into_iter().map(|it| (it.into(), json!({"schema": body["schema"]}))),
        );
        return json!({"content": content, "required": body["required"], "description": body["description"]});
    }
    let fields = Vec::from_iter(
        declared
            .iter()
            .filter(|it| it["in"] == "formData")
            .filter_map(|it| Some((it["name"].as_str()?, &**it))),
    );
    if fields.is_empty() {
        return Value::Null;
    }
    let (form, multipart) = ("application/x-www-form-urlencoded", "multipart/form-data");
    let is_multipart = fields.iter().any(|it| it.1["type"] == "file")
        || consumed.contains(&multipart) && !consumed.contains(&form);
    let required =
        Vec::from_iter(fields.iter().filter(|it| it.1["required"] == true).map(|it| it.0));
    let properties = Map::from_iter(fields.iter().map(|it| (it.0.into(), it.1.clone())));
    let content =
        json!({"schema": {"properties": properties, "required": required}, "encoding": properties});
    json!({"content": {if is_multipart { multipart } else { form }: content}, "required": !required.is_empty()})
}
