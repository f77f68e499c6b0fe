//! Sessions of the 2025 versions.
//!
//! An id holds what `initialize` settled, so any node accepts it, also after a restart. It grants
//! nothing: every request describes its own caller.

use std::{array::from_fn, ops::Range, sync::Arc};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use dashmap::DashMap;
use http::{HeaderMap, StatusCode};
use serde_json::{Value, value::RawValue};
use tokio_util::sync::CancellationToken;

use super::{rpc::RpcError, version::Version};
use crate::{
    gateway::{
        auth::Caller,
        catalog::ListSums,
        cluster::wire::{CancelRequestRequest, UpdateSessionRequest},
        transport::header,
    },
    proto::v1::Capabilities,
};

pub(super) const HEADER: &str = "mcp-session-id";
/// The version of the id's format.
const FORMAT: &str = "1";
/// Begins a last part of the second format: the client's capabilities, the first sums of its prompts
/// and resources, and random text. It is as long as one of the first, which is all random hex, so
/// nodes of an earlier release accept it.
const TAIL_FORMAT: &str = "v2";
/// The bits of a sum that an id holds.
pub(super) const SUM_MASK: u64 = 0xff_ffff;

pub(super) struct Session<'a> {
    id: &'a str,
    pub version: Version,
    /// The revision of the caller's list at `initialize`.
    pub first_revision: &'a str,
    tail: &'a str,
}

impl<'a> Session<'a> {
    pub(super) fn mint(
        version: Version,
        revision: &str,
        capabilities: Capabilities,
        sums: ListSums,
    ) -> String {
        let Capabilities { form, url, sampling, sampling_tools, sampling_context, roots, apps } =
            capabilities;
        let flags = [form, url, sampling, sampling_tools, sampling_context, roots, apps];
        let flags = flags.iter().rev().fold(0u8, |all, &flag| all << 1 | u8::from(flag));
        let (prompts, resources) = (sums.prompts & SUM_MASK, sums.resources & SUM_MASK);
        let random = BASE64_URL_SAFE_NO_PAD.encode(&uuid::Uuid::new_v4().as_bytes()[4..]);
        format!(
            "{FORMAT}.{}.{revision}.{TAIL_FORMAT}{flags:02x}{prompts:06x}{resources:06x}{random}",
            version.as_str()
        )
    }

    /// Zero in the first format.
    fn number(&self, digits: Range<usize>) -> u64 {
        let text = self.tail.strip_prefix(TAIL_FORMAT).and_then(|it| it.get(digits));
        text.and_then(|it| u64::from_str_radix(it, 16).ok()).unwrap_or(0)
    }

    pub(super) fn capabilities(&self) -> Capabilities {
        let flags = self.number(0..2);
        let [form, url, sampling, sampling_tools, sampling_context, roots, apps] =
            from_fn(|at| flags >> at & 1 == 1);
        Capabilities { form, url, sampling, sampling_tools, sampling_context, roots, apps }
    }

    pub(super) fn first_sums(&self) -> ListSums {
        ListSums { prompts: self.number(2..8), resources: self.number(8..14) }
    }

    /// A request that changes nothing yet.
    pub(super) fn update(&self, caller: &Caller) -> UpdateSessionRequest {
        UpdateSessionRequest {
            subject: caller.subject().into(),
            session: self.id.into(),
            change: None,
        }
    }

    /// The request's session. One that we cannot have minted gets 404, on which a client starts
    /// a new one.
    pub(super) fn of(headers: &'a HeaderMap) -> Result<Option<Self>, RpcError> {
        let Some(id) = header::values(headers, HEADER).next() else { return Ok(None) };
        let session = id.to_str().ok().and_then(Self::parse).ok_or_else(|| {
            RpcError::invalid_request("This session is unknown. Send initialize again.")
                .with_status(StatusCode::NOT_FOUND)
        })?;
        Ok(Some(session))
    }

    fn parse(id: &'a str) -> Option<Self> {
        let mut parts = id.split(['.']);
        let [Some(format), Some(version), Some(first_revision), Some(tail), None] =
            from_fn(|_| parts.next())
        else {
            return None;
        };
        let version = Version::parse(version).ok().filter(|version| !version.is_modern())?;
        let ours = format == FORMAT && first_revision.len() == 32 && tail.len() == 32;
        ours.then_some(Self { id, version, first_revision, tail })
    }

    pub(super) fn request(&self, caller: &Caller, id: &RawValue) -> Key {
        // A cancellation may spell the id with other escapes than the request did.
        let plain = serde_json::from_str::<Value>(id.get()).map(|id| id.to_string());
        Key {
            request: Some(plain.unwrap_or_else(|_| id.get().into())),
            ..self.change_stream(caller)
        }
    }

    pub(super) fn change_stream(&self, caller: &Caller) -> Key {
        Key { subject: caller.subject().into(), session: self.id.into(), request: None }
    }
}

/// A session's request, or its GET stream.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(in crate::gateway) struct Key {
    /// So that knowing a session's id does not let another subject end its requests.
    subject: String,
    session: String,
    request: Option<String>,
}

impl From<Key> for CancelRequestRequest {
    fn from(Key { subject, session, request }: Key) -> Self {
        Self { subject, session, request: request.unwrap_or_default() }
    }
}

impl From<CancelRequestRequest> for Key {
    fn from(CancelRequestRequest { subject, session, request }: CancelRequestRequest) -> Self {
        Self { subject, session, request: Some(request) }
    }
}

/// What is under way in all sessions, so that a later HTTP request can end it.
#[derive(Clone, Default)]
pub(in crate::gateway) struct InFlightRequests(Arc<DashMap<Key, Arc<CancellationToken>>>);

impl InFlightRequests {
    pub(super) fn enter(&self, key: Key) -> InFlightGuard {
        let token = self.0.entry(key.clone()).or_default().clone();
        InFlightGuard { table: self.clone(), key, token: Some(token) }
    }

    /// Returns whether it was under way.
    pub fn cancel(&self, key: &Key) -> bool {
        self.0.remove(key).inspect(|(_, token)| token.cancel()).is_some()
    }
}

pub(super) struct InFlightGuard {
    table: InFlightRequests,
    key: Key,
    /// Shared by all requests that reuse one id. None only while dropping.
    token: Option<Arc<CancellationToken>>,
}

impl InFlightGuard {
    pub(super) async fn cancelled(self) {
        if let Some(token) = &self.token {
            token.cancelled().await;
        }
    }
}

impl Drop for InFlightGuard {
    fn drop(&mut self) {
        self.token = None;
        self.table.0.remove_if(&self.key, |_, token| Arc::strong_count(token) == 1);
    }
}
