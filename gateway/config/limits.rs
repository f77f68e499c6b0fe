//! The `[limits]` table.

use std::time::Duration;

use bytesize::ByteSize;
use serde::{Deserialize, Deserializer, de};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
/// Room for the fields around a message's arguments or result.
const ENVELOPE: usize = 4 * KIB;
/// Checking arguments recurses once or more per level, on a thread's stack.
const MAX_DEPTH: usize = 256;

/// The bound on every size, count and wait.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Limits {
    /// One call's arguments.
    #[serde(deserialize_with = "bytes")]
    pub argument_bytes: usize,
    /// How deeply arguments may nest.
    pub argument_depth: usize,
    /// One call's result.
    #[serde(deserialize_with = "bytes")]
    pub result_bytes: usize,
    /// One gRPC message or MCP request.
    #[serde(deserialize_with = "bytes")]
    pub message_bytes: usize,
    /// Each schema of a tool, and the rest of its offer.
    #[serde(deserialize_with = "bytes")]
    pub schema_bytes: usize,
    /// The requests and results that the node holds at once.
    #[serde(deserialize_with = "bytes")]
    pub bytes_in_flight: usize,
    /// The memory of the definitions that this node's providers offer.
    #[serde(deserialize_with = "bytes")]
    pub catalog_bytes: usize,
    /// Tools in one bundle.
    pub tools_per_bundle: usize,
    /// Prompts, resources and templates in one bundle.
    pub items_per_bundle: usize,
    /// Bundles on one stream.
    pub bundles_per_provider: usize,
    /// Attached streams.
    pub providers: usize,
    /// Calls at once on a provider that names no number.
    pub calls_per_provider: usize,
    /// The most calls at once that a provider may ask for.
    pub max_calls_per_provider: usize,
    /// Calls that may wait for a busy provider.
    pub queue_per_provider: usize,
    /// Open TCP connections.
    pub connections: usize,
    /// Requests at once on one HTTP/2 connection.
    pub streams_per_connection: u32,
    /// A call whose offer names no timeout.
    #[serde(deserialize_with = "time")]
    pub call_timeout: Duration,
    /// How long a call waits for its caller's answer to a question.
    #[serde(deserialize_with = "time")]
    pub question_timeout: Duration,
    /// The time between pings to a provider.
    #[serde(deserialize_with = "time")]
    pub ping_interval: Duration,
    /// A provider that sends no byte for this long is dropped.
    #[serde(deserialize_with = "time")]
    pub silence_limit: Duration,
    /// How long a cancelled call keeps its place if the provider does not confirm its end.
    #[serde(deserialize_with = "time")]
    pub cancel_grace: Duration,
    /// How long a caller may pause while sending a request or reading a response.
    #[serde(deserialize_with = "time")]
    pub stall_limit: Duration,
    /// How long running calls get to finish after SIGTERM.
    #[serde(deserialize_with = "time")]
    pub shutdown_grace: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            argument_bytes: 8 * MIB,
            argument_depth: 128,
            result_bytes: 16 * MIB,
            message_bytes: 32 * MIB,
            schema_bytes: 256 * KIB,
            bytes_in_flight: 512 * MIB,
            catalog_bytes: 768 * MIB,
            tools_per_bundle: 2000,
            items_per_bundle: 100_000,
            bundles_per_provider: 256,
            providers: 10_000,
            calls_per_provider: 256,
            max_calls_per_provider: 16_384,
            queue_per_provider: 1024,
            connections: 20_000,
            streams_per_connection: 4096,
            call_timeout: Duration::from_secs(60),
            question_timeout: Duration::from_secs(600),
            ping_interval: Duration::from_secs(2),
            silence_limit: Duration::from_secs(6),
            cancel_grace: Duration::from_secs(1),
            stall_limit: Duration::from_secs(30),
            shutdown_grace: Duration::from_secs(30),
        }
    }
}

impl Limits {
    pub(super) fn validate(&self) -> Result<(), String> {
        let million = 1_000_000;
        for (key, value, least, most) in [
            ("argument_bytes", self.argument_bytes, 2, 1024 * MIB),
            ("argument_depth", self.argument_depth, 1, MAX_DEPTH),
            ("result_bytes", self.result_bytes, KIB, 1024 * MIB),
            ("message_bytes", self.message_bytes, 16 * KIB, 1024 * MIB),
            ("schema_bytes", self.schema_bytes, 2, 1024 * MIB),
            ("catalog_bytes", self.catalog_bytes, MIB, 1024 * 1024 * MIB),
            ("tools_per_bundle", self.tools_per_bundle, 1, million),
            ("items_per_bundle", self.items_per_bundle, 0, million),
            ("bundles_per_provider", self.bundles_per_provider, 1, million),
            ("providers", self.providers, 1, million),
            ("calls_per_provider", self.calls_per_provider, 1, million),
            ("max_calls_per_provider", self.max_calls_per_provider, 1, million),
            ("queue_per_provider", self.queue_per_provider, 0, million),
            ("connections", self.connections, 1, million),
            ("streams_per_connection", self.streams_per_connection as usize, 1, million),
        ] {
            if !(least..=most).contains(&value) {
                return Err(format!("{key} is {value}, and must be from {least} to {most}"));
            }
        }
        let (moment, week) = (Duration::from_millis(10), Duration::from_secs(7 * 24 * 3600));
        for (key, value, least) in [
            ("call_timeout", self.call_timeout, moment),
            ("question_timeout", self.question_timeout, moment),
            ("ping_interval", self.ping_interval, moment),
            ("silence_limit", self.silence_limit, moment),
            ("stall_limit", self.stall_limit, moment),
            ("cancel_grace", self.cancel_grace, Duration::ZERO),
            ("shutdown_grace", self.shutdown_grace, Duration::ZERO),
        ] {
            if !(least..=week).contains(&value) {
                return Err(format!("{key} is {value:?}, and must be from {least:?} to 7 days"));
            }
        }
        let needed = self.argument_bytes.max(self.result_bytes) + ENVELOPE;
        let Self { message_bytes, bytes_in_flight, calls_per_provider, .. } = *self;
        Err(if message_bytes < needed {
            format!(
                "message_bytes must be at least {needed}: 4 KiB above argument_bytes and result_bytes"
            )
        } else if bytes_in_flight / 4 < message_bytes {
            format!("bytes_in_flight must be at least {}: 4 times message_bytes", message_bytes * 4)
        } else if self.silence_limit < self.ping_interval * 2 {
            format!(
                "silence_limit must be at least {:?}: twice ping_interval",
                self.ping_interval * 2
            )
        } else if self.max_calls_per_provider < calls_per_provider {
            format!(
                "max_calls_per_provider must be at least calls_per_provider, {calls_per_provider}"
            )
        } else {
            return Ok(());
        })
    }
}

pub(super) fn time<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let text = String::deserialize(deserializer).ok();
    let time = text.and_then(|text| humantime::parse_duration(&text).ok());
    time.ok_or_else(|| {
        de::Error::custom(r#"write a time in quotes with its unit, like "60s" or "500ms""#)
    })
}

pub(super) fn bytes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    let size = ByteSize::deserialize(deserializer).ok().and_then(|it| it.as_u64().try_into().ok());
    size.ok_or_else(|| de::Error::custom(r#"write a number of bytes, or a size like "8 MiB""#))
}
