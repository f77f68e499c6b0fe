//! What no gateway can leave out of an MCP call, each with one call of a library: the message and
//! its headers agree, the arguments fit the schema, and the call is counted and timed.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use http::HeaderMap;
use jsonschema::Validator;
use prometheus::{Histogram, HistogramOpts};
use serde::Deserialize;
use serde_json::{json, value::RawValue};

pub const TIME_LIMIT: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
struct Envelope<'a> {
    jsonrpc: &'a str,
    method: &'a str,
    #[serde(borrow)]
    params: Params<'a>,
}

#[derive(Deserialize)]
struct Params<'a> {
    name: &'a str,
    #[serde(borrow)]
    arguments: &'a RawValue,
    #[serde(borrow, rename = "_meta")]
    meta: Meta<'a>,
}

#[derive(Deserialize)]
struct Meta<'a> {
    #[serde(rename = "io.modelcontextprotocol/protocolVersion")]
    version: &'a str,
}

pub struct Checks {
    schema: Validator,
    times: Histogram,
}

impl Checks {
    pub fn new() -> Result<Self> {
        let properties = json!({"text": {"type": "string"}});
        let schema = json!({"type": "object", "properties": properties, "required": ["text"]});
        let times = Histogram::with_opts(HistogramOpts::new("call_seconds", "Of calls."))?;
        Ok(Self { schema: jsonschema::validator_for(&schema)?, times })
    }

    /// Returns the arguments.
    pub fn read<'a>(&self, headers: &HeaderMap, body: &'a [u8]) -> Result<&'a str> {
        let Envelope { jsonrpc, method, params } = serde_json::from_str(str::from_utf8(body)?)?;
        let mirrored = [
            ("mcp-protocol-version", params.meta.version),
            ("mcp-method", method),
            ("mcp-name", params.name),
            ("content-type", "application/json"),
        ];
        let agrees = |(name, value): (&str, &str)| headers.get(name).is_some_and(|it| it == value);
        ensure!(jsonrpc == "2.0" && mirrored.into_iter().all(agrees), "it is no MCP call");
        let arguments = params.arguments.get();
        ensure!(self.schema.is_valid(&serde_json::from_str(arguments)?), "bad arguments");
        Ok(arguments)
    }

    pub fn note_end(&self, began: Instant) {
        self.times.observe(began.elapsed().as_secs_f64());
    }
}
