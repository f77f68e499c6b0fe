//! An operation, in one form for Swagger 2.0 and OpenAPI 3.

use http::Method;
use serde_json::Value;
use url::Url;

pub(super) const BODY: &str = "body";

pub(super) struct Operation {
    pub method: Method,
    /// With its `{variables}`.
    pub path: String,
    /// None if the document names no server that can be reached.
    pub base_url: Option<Url>,
    pub parameters: Vec<Parameter>,
    pub body: Option<Body>,
    /// Alternatives, each the names of schemes that are needed together.
    pub security: Vec<Vec<String>>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Place {
    Path,
    Query,
    Header,
    Cookie,
}

impl Place {
    pub(super) fn of(word: &str) -> Option<Self> {
        [Self::Path, Self::Query, Self::Header, Self::Cookie]
            .into_iter()
            .find(|it| it.word() == word)
    }

    pub(super) fn word(self) -> &'static str {
        match self {
            Self::Path => "path",
            Self::Query => "query",
            Self::Header => "header",
            Self::Cookie => "cookie",
        }
    }
}

pub(super) struct Parameter {
    pub name: String,
    /// Its name, unless another has that too.
    pub argument: String,
    pub place: Place,
    pub encoding: Encoding,
    pub is_required: bool,
    /// For one in the path.
    pub takes_slashes: bool,
    /// For an object whose fields become parameters: those that it may have. None: any.
    pub fields: Option<Vec<String>>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Style {
    Simple,
    Label,
    Matrix,
    Form,
    DeepObject,
    /// As one JSON text.
    Json,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Encoding {
    pub style: Style,
    pub explodes: bool,
    /// Between the items of one that does not explode.
    pub delimiter: char,
}

impl Encoding {
    pub(super) const FORM: Self = Self { style: Style::Form, explodes: true, delimiter: ',' };

    /// Of a parameter, or of an entry of a form's `encoding`.
    pub(super) fn of(object: &Value, place: Place, is_swagger: bool) -> Self {
        let word = object[if is_swagger { "collectionFormat" } else { "style" }].as_str();
        let is_json = |it: &String| it.contains("json");
        let style = match (word, place) {
            _ if object["content"].as_object().is_some_and(|it| it.keys().any(is_json)) => {
                Style::Json
            }
            (None, _) if object["contentType"].as_str().is_some_and(|it| it.contains("json")) => {
                Style::Json
            }
            (Some("label"), Place::Path) => Style::Label,
            (Some("matrix"), Place::Path) => Style::Matrix,
            (Some("deepObject"), Place::Query) => Style::DeepObject,
            (_, Place::Path | Place::Header) => Style::Simple,
            (_, Place::Query | Place::Cookie) => Style::Form,
        };
        let delimiter = match word {
            Some("spaceDelimited" | "ssv") => ' ',
            Some("pipeDelimited" | "pipes") => '|',
            Some("tsv") => '\t',
            _ => ',',
        };
        let usual = if is_swagger {
            word == Some("multi")
        } else {
            style == Style::Form && delimiter == ','
        };
        Self { style, explodes: object["explode"].as_bool().unwrap_or(usual), delimiter }
    }
}

pub(super) struct Body {
    pub media_type: String,
    pub kind: BodyKind,
    pub is_required: bool,
    /// Of a form.
    pub fields: Vec<Field>,
}

/// In the order of preference.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum BodyKind {
    Json,
    Form,
    Multipart,
    Text,
    Binary,
}

impl BodyKind {
    pub(super) fn of(media_type: &str) -> Self {
        let essence = media_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        match &*essence {
            "application/x-www-form-urlencoded" => Self::Form,
            "multipart/form-data" => Self::Multipart,
            it if it.ends_with("/json") || it.ends_with("+json") || it == "*/*" => Self::Json,
            it if it.starts_with("text/")
                || ["xml", "yaml", "json", "jsonl", "graphql"]
                    .iter()
                    .any(|end| it.ends_with(end)) =>
            {
                Self::Text
            }
            _ => Self::Binary,
        }
    }
}

pub(super) struct Field {
    pub name: String,
    pub encoding: Encoding,
    pub is_file: bool,
    pub content_type: Option<String>,
}
