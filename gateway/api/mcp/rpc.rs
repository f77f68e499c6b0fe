//! JSON-RPC 2.0, read without touching the arguments' text.

use std::{borrow::Cow, collections::BTreeMap, fmt};

use http::StatusCode;
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{self, IgnoredAny, MapAccess, Visitor, value::MapAccessDeserializer},
};
use serde_json::{Value, json, value::RawValue};

use super::extract_arguments::Arguments;
use crate::{
    common::text::abridge,
    proto::v1::{AnswerQuestionRequest, answer_question_request::Answer},
};

const MAX_META_KEYS: usize = 1024;

/// A failure of the protocol, as opposed to one of a tool.
#[derive(Debug, Serialize)]
pub(super) struct RpcError {
    #[serde(skip)]
    pub status: StatusCode,
    code: i32,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<Value>,
}

impl RpcError {
    fn new(code: i32, message: impl ToString) -> Self {
        let message = abridge(&message.to_string(), 1000).into_owned();
        Self { status: StatusCode::BAD_REQUEST, code, message, data: None }
    }

    pub(super) fn parse(problem: impl ToString) -> Self {
        Self::new(-32700, format!("The body is not JSON: {}", problem.to_string()))
    }

    pub(super) fn invalid_request(message: impl ToString) -> Self {
        Self::new(-32600, message)
    }

    pub(super) fn method_not_found(message: impl ToString) -> Self {
        Self::new(-32601, message).with_status(StatusCode::NOT_FOUND)
    }

    pub(super) fn invalid_params(message: impl ToString) -> Self {
        Self::new(-32602, message)
    }

    pub(super) fn internal(message: impl ToString) -> Self {
        Self::new(-32603, message).with_status(StatusCode::INTERNAL_SERVER_ERROR)
    }

    /// How the 2025 versions say it. Later ones use [`invalid_params`](Self::invalid_params).
    pub(super) fn resource_not_found(message: impl ToString) -> Self {
        Self::new(-32002, message)
    }

    pub(super) fn header_mismatch(message: impl ToString) -> Self {
        Self::new(-32020, message)
    }

    pub(super) fn unsupported_version(requested: &str, supported: &[&str]) -> Self {
        let data = json!({"supported": supported, "requested": abridge(requested, 100)});
        Self::new(-32022, "Unsupported protocol version").with_data(data)
    }

    pub(super) fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    pub(super) fn with_data(self, data: Value) -> Self {
        Self { data: Some(data), ..self }
    }

    pub(super) fn to_json(&self, id: Option<&RawValue>) -> String {
        // Unlike JSON-RPC, MCP has no null id, and its clients cannot parse one.
        let id = id.map(|id| format!(r#""id":{id},"#)).unwrap_or_default();
        format!(r#"{{"jsonrpc":"2.0",{id}"error":{}}}"#, json!(self))
    }
}

/// One message, of which nothing is known yet but that it is an object.
#[derive(Deserialize)]
pub(super) struct Envelope<'a, P = Parameters<'a>> {
    #[serde(borrow)]
    jsonrpc: Option<&'a RawValue>,
    #[serde(borrow, default, deserialize_with = "even_if_null")]
    id: Option<&'a RawValue>,
    #[serde(borrow)]
    method: Option<&'a RawValue>,
    params: Option<P>,
    #[serde(borrow, default, deserialize_with = "even_if_null")]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

#[expect(clippy::large_enum_variant, reason = "the large one is the usual one")]
pub(super) enum Parameters<'a> {
    Read(Params<'a>),
    /// The message would not be read in one pass, and these may be why.
    Raw(&'a RawValue),
}

/// Takes an object alone, where serde would also read an array as a struct's fields in order.
impl<'de: 'a, 'a> Deserialize<'de> for Parameters<'a> {
    fn deserialize<D: Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
        struct Object;
        impl<'de> Visitor<'de> for Object {
            type Value = Params<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<Params<'de>, A::Error> {
                Params::deserialize(MapAccessDeserializer::new(fields))
            }
        }
        parser.deserialize_map(Object).map(Self::Read)
    }
}

pub(super) struct Message<'a> {
    /// None for a notification.
    pub id: Option<&'a RawValue>,
    pub method: Cow<'a, str>,
    pub params: Params<'a>,
    pub extracted: Option<Arguments<'a>>,
}

/// The fields of every method that we serve.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Params<'a> {
    #[serde(borrow, rename = "_meta")]
    pub meta: Option<Meta<'a>>,
    #[serde(borrow)]
    pub name: Option<Cow<'a, str>>,
    #[serde(borrow)]
    pub arguments: Option<&'a RawValue>,
    pub cursor: Option<String>,
    pub protocol_version: Option<String>,
    #[serde(borrow)]
    pub request_id: Option<&'a RawValue>,
    pub notifications: Option<Subscriptions>,
    pub uri: Option<String>,
    pub level: Option<String>,
    #[serde(borrow)]
    pub capabilities: Option<&'a RawValue>,
    #[serde(rename = "ref")]
    pub reference: Option<Box<Reference>>,
    #[serde(borrow)]
    pub argument: Option<&'a RawValue>,
    #[serde(borrow)]
    pub context: Option<&'a RawValue>,
    #[serde(borrow)]
    pub input_responses: Option<&'a RawValue>,
    pub request_state: Option<String>,
}

/// What a completion is for: a prompt or a template.
#[derive(Deserialize)]
pub(super) struct Reference {
    pub r#type: String,
    pub name: Option<String>,
    pub uri: Option<String>,
}

#[derive(Default)]
pub(super) struct Meta<'a> {
    pub version: Option<String>,
    pub capabilities: Option<&'a RawValue>,
    pub log_level: Option<String>,
    pub progress_token: Option<&'a RawValue>,
    pub model: Option<String>,
    pub digest: Option<String>,
    pub traceparent: Option<&'a RawValue>,
    pub tracestate: Option<&'a RawValue>,
    pub rest: BTreeMap<String, &'a RawValue>,
}

/// By hand, since serde cannot keep the unknown fields as text.
impl<'de: 'a, 'a> Deserialize<'de> for Meta<'a> {
    fn deserialize<D: Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
        struct Object;
        impl<'de> Visitor<'de> for Object {
            type Value = Meta<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Meta<'de>, A::Error> {
                let mut meta = Meta::default();
                while let Some(Text(key)) = fields.next_key()? {
                    match &*key {
                        "io.modelcontextprotocol/protocolVersion" => {
                            meta.version = fields.next_value()?
                        }
                        "io.modelcontextprotocol/clientCapabilities" => {
                            meta.capabilities = fields.next_value()?
                        }
                        "io.modelcontextprotocol/clientInfo" => {
                            _ = fields.next_value::<IgnoredAny>()?
                        }
                        "io.modelcontextprotocol/logLevel" => {
                            meta.log_level = fields.next_value()?
                        }
                        "progressToken" => meta.progress_token = fields.next_value()?,
                        "toolgate/model" => meta.model = fields.next_value()?,
                        "toolgate/digest" => meta.digest = fields.next_value()?,
                        "traceparent" => meta.traceparent = fields.next_value()?,
                        "tracestate" => meta.tracestate = fields.next_value()?,
                        _ if meta.rest.len() >= MAX_META_KEYS => {
                            return Err(de::Error::custom("it has too many keys"));
                        }
                        _ => _ = meta.rest.insert(key.into_owned(), fields.next_value()?),
                    }
                }
                Ok(meta)
            }
        }
        parser.deserialize_map(Object)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Subscriptions {
    pub tools_list_changed: Option<bool>,
    pub prompts_list_changed: Option<bool>,
    pub resources_list_changed: Option<bool>,
    pub resource_subscriptions: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Envelope<'a> {
    pub(super) fn read(text: &'a str) -> Result<Self, RpcError> {
        // serde would also read an array as a struct's fields in order.
        if !text.trim_start().starts_with('{') {
            serde_json::from_str::<&RawValue>(text).map_err(RpcError::parse)?;
            return Err(RpcError::invalid_request("A JSON-RPC message is an object."));
        }
        // A fault in the params is answered with the message's id, so that is read without them.
        let without_params = |_| {
            let Envelope { jsonrpc, id, method, params, result, error } =
                serde_json::from_str(text)?;
            Ok(Self { jsonrpc, id, method, params: params.map(Parameters::Raw), result, error })
        };
        serde_json::from_str(text).or_else(without_params).map_err(|error: serde_json::Error| {
            match error.is_data() {
                true => RpcError::invalid_request(error),
                false => RpcError::parse(error),
            }
        })
    }

    /// The id to answer with, if it is a legal one.
    pub(super) fn id(&self) -> Option<&'a RawValue> {
        self.id.filter(|id| is_token(id))
    }

    /// Some if it is a response that may answer one of our questions.
    pub(super) fn answer(&self) -> Option<AnswerQuestionRequest> {
        let id = self.id().filter(|_| self.method.is_none()).and_then(string)?.into_owned();
        let answer = match (self.error, self.result) {
            (Some(error), _) => Answer::Error(abridge(error.get(), 1000).into_owned()),
            (None, result) => Answer::ResultJson(result?.get().into()),
        };
        Some(AnswerQuestionRequest { id, answer: Some(answer) })
    }

    /// None for a response.
    pub(super) fn open(self) -> Result<Option<Message<'a>>, RpcError> {
        if self.jsonrpc.and_then(string).as_deref() != Some("2.0") {
            return Err(RpcError::invalid_request(r#"A message needs "jsonrpc": "2.0"."#));
        }
        let Some(method) = self.method.and_then(string) else {
            let is_response = self.method.is_none() && self.result.or(self.error).is_some();
            return match is_response {
                true => Ok(None),
                false => Err(RpcError::invalid_request("A request needs a method, as a string.")),
            };
        };
        if self.id.is_some() && self.id().is_none() {
            return Err(RpcError::invalid_request("An id is a short string or a number."));
        }
        let params = match self.params {
            None => Params::default(),
            Some(Parameters::Read(params)) => params,
            Some(Parameters::Raw(params)) if is_object(params) => {
                let mut parser = serde_json::Deserializer::from_str(params.get());
                serde_path_to_error::deserialize(&mut parser)
                    .map_err(|error| RpcError::invalid_params(format!("In params: {error}")))?
            }
            Some(_) => return Err(RpcError::invalid_params("params must be an object.")),
        };
        Ok(Some(Message { id: self.id, method, params, extracted: None }))
    }
}

pub(super) fn string(json: &RawValue) -> Option<Cow<'_, str>> {
    serde_json::from_str(json.get()).ok().map(|Text(text)| text)
}

pub(super) fn is_object(json: &RawValue) -> bool {
    json.get().starts_with('{')
}

/// Whether this can be a request id or a progress token. We repeat those, so they are bounded.
pub(super) fn is_token(json: &RawValue) -> bool {
    json.get().len() <= 1024 && matches!(json.get().as_bytes(), [b'"' | b'-' | b'0'..=b'9', ..])
}

pub(super) fn response(id: &RawValue, result: &impl Serialize) -> String {
    #[derive(Serialize)]
    struct Response<'a, T> {
        jsonrpc: &'static str,
        id: &'a RawValue,
        result: T,
    }
    serde_json::to_string(&Response { jsonrpc: "2.0", id, result })
        .unwrap_or_else(|error| RpcError::internal(error).to_json(Some(id)))
}

pub(super) fn notification(method: &'static str, params: &impl Serialize) -> String {
    let params = serde_json::to_string(params).unwrap_or_else(|_| "{}".into());
    format!(r#"{{"jsonrpc":"2.0","method":"{method}","params":{params}}}"#)
}

fn even_if_null<'de, D: Deserializer<'de>>(parser: D) -> Result<Option<&'de RawValue>, D::Error> {
    <&RawValue>::deserialize(parser).map(Some)
}
