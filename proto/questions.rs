//! Questions during a call, and which of them a caller can answer.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use super::{
    codes,
    v1::{Capabilities, LogLevel, ToolError},
};
use crate::common::text::quote;

pub(crate) const ELICIT: &str = "elicitation/create";
pub(crate) const SAMPLE: &str = "sampling/createMessage";
pub(crate) const LIST_ROOTS: &str = "roots/list";
pub(crate) const MISSING_CAPABILITY: i64 = -32021;
#[cfg(any(feature = "gateway", feature = "mcp"))]
const APPS: &str = "io.modelcontextprotocol/ui";
pub(crate) const MAX_ASK_BYTES: usize = 8 << 20;
const MAX_PER_ASK: usize = 16;

/// One question, as MCP's `inputRequests` has it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct InputRequest {
    pub method: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub params: Option<Box<RawValue>>,
}

pub(crate) type InputRequests = BTreeMap<String, InputRequest>;
pub(crate) type InputResponses = BTreeMap<String, Box<RawValue>>;

impl InputRequest {
    pub(crate) fn params(&self) -> &str {
        self.params.as_deref().map_or("{}", RawValue::get)
    }
}

pub(crate) fn question_failed(message: impl Into<String>) -> ToolError {
    ToolError::new(codes::QUESTION_FAILED, message)
}

impl Capabilities {
    /// Whether it can answer any question.
    pub fn can_answer(self) -> bool {
        self.form || self.url || self.sampling || self.roots
    }

    /// Fails unless the caller can answer all of these.
    pub(crate) fn check(self, requests: &InputRequests) -> Result<(), ToolError> {
        #[derive(Deserialize)]
        struct Params {
            mode: Option<String>,
            tools: Option<serde::de::IgnoredAny>,
        }
        if !(1..=MAX_PER_ASK).contains(&requests.len()) {
            return Err(question_failed(format!(
                "From 1 to {MAX_PER_ASK} questions can be asked at once."
            )));
        }
        requests.values().try_for_each(|request| {
            let params = serde_json::from_str(request.params())
                .ok()
                .filter(|_| request.params().starts_with('{'));
            let Params { mode, tools } =
                params.ok_or_else(|| question_failed("A question's params are malformed."))?;
            let (is_able, what, required) = match (&*request.method, mode.as_deref(), tools) {
                (ELICIT, Some("url"), _) => {
                    (self.url, "its user to open a link", json!({"elicitation": {"url": {}}}))
                }
                (ELICIT, ..) => {
                    (self.form, "its user to fill in a form", json!({"elicitation": {}}))
                }
                (SAMPLE, _, None) => {
                    (self.sampling, "an answer from its model", json!({"sampling": {}}))
                }
                (SAMPLE, ..) => (
                    self.sampling_tools,
                    "its model to use tools",
                    json!({"sampling": {"tools": {}}}),
                ),
                (LIST_ROOTS, ..) => (self.roots, "its list of folders", json!({"roots": {}})),
                (other, ..) => {
                    return Err(question_failed(format!(
                        "{} is no kind of question.",
                        quote(other)
                    )));
                }
            };
            is_able.then_some(()).ok_or_else(|| missing_capability(what, &required))
        })
    }

    /// As MCP's `ClientCapabilities`.
    #[cfg(feature = "mcp")]
    pub(crate) fn to_mcp(self) -> Value {
        let mut all = json!({});
        let paths: [(bool, &[&str]); 6] = [
            (self.form, &["elicitation", "form"]),
            (self.url, &["elicitation", "url"]),
            (self.sampling, &["sampling"]),
            (self.sampling_tools, &["sampling", "tools"]),
            (self.sampling_context, &["sampling", "context"]),
            (self.roots, &["roots"]),
        ];
        for (_, path) in paths.into_iter().filter(|it| it.0) {
            *path.iter().fold(&mut all, |object, key| &mut object[key]) = json!({});
        }
        if self.apps {
            all["extensions"][APPS] = json!({"mimeTypes": ["text/html;profile=mcp-app"]});
        }
        all
    }

    #[cfg(feature = "gateway")]
    pub(crate) fn from_mcp(json: &str) -> Self {
        // Most requests say this, and every one of 2026 says something.
        if json == "{}" {
            return Self::default();
        }
        type Keys<'a> = Option<BTreeMap<std::borrow::Cow<'a, str>, serde::de::IgnoredAny>>;
        #[derive(Default, Deserialize)]
        struct Declared<'a> {
            elicitation: Keys<'a>,
            sampling: Keys<'a>,
            roots: Keys<'a>,
            extensions: Keys<'a>,
        }
        let Declared { elicitation, sampling, roots, extensions } =
            serde_json::from_str(json).unwrap_or_default();
        let has = |keys: &Keys<'_>, key| keys.as_ref().is_some_and(|it| it.contains_key(key));
        Self {
            // One that names no mode has forms.
            form: has(&elicitation, "form") || elicitation.is_some() && !has(&elicitation, "url"),
            url: has(&elicitation, "url"),
            sampling: sampling.is_some(),
            sampling_tools: has(&sampling, "tools"),
            sampling_context: has(&sampling, "context"),
            roots: roots.is_some(),
            apps: has(&extensions, APPS),
        }
    }
}

fn missing_capability(what: &str, required: &Value) -> ToolError {
    let message = format!(
        "The call needs {what}, and this client has not said that it can do that (MCP's capability \
         {required}). It did not finish."
    );
    let data = json!({"requiredCapabilities": required});
    let mcp_error_json =
        json!({"code": MISSING_CAPABILITY, "message": message, "data": data}).to_string();
    ToolError { mcp_error_json, ..ToolError::new(codes::MCP_INPUT_REQUIRED, message) }
}

impl LogLevel {
    const WORDS: [&str; 9] =
        ["", "debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];

    /// As MCP spells it, such as `warning`.
    pub fn word(self) -> &'static str {
        Self::WORDS[self as usize]
    }

    /// The level that MCP spells so.
    pub fn from_word(word: &str) -> Option<Self> {
        let place = Self::WORDS.iter().position(|it| *it == word).filter(|&it| it > 0)?;
        Self::try_from(place as i32).ok()
    }

    /// Whether one who asked for this level wants a message of that one.
    pub(crate) fn includes(self, message: Self) -> bool {
        self != Self::Unspecified && self <= message
    }
}
