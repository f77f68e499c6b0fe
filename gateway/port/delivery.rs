//! Follows a response until its last byte has left, to settle its tab and to notice a stall.
//!
//! hyper takes a body's frames long before it writes them, so the body's own end says nothing.
//! What does is the moment at which hyper drops a frame's bytes.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
};

use axum::{Extension, body::Body, extract::Request, middleware::Next, response::Response};
use bytes::Bytes;
use http_body::{Frame, SizeHint};

use crate::gateway::budget::{Account, Tab};

/// Small enough that a slow reader shows progress, large enough to cost nothing.
const PARCEL_BYTES: usize = 128 << 10;

/// Carries one connection's responses.
#[derive(Debug, Clone)]
pub(super) struct Courier(Arc<Counts>);

#[derive(Debug)]
struct Counts {
    account: Arc<Account>,
    handed_over: AtomicU64,
    delivered: AtomicU64,
}

impl Courier {
    pub(super) fn new(account: Arc<Account>) -> Self {
        Self(Arc::new(Counts { account, handed_over: 0.into(), delivered: 0.into() }))
    }

    pub(super) fn is_over_its_share(&self) -> bool {
        self.0.account.held() > PARCEL_BYTES && !self.0.account.has_room_for(0)
    }

    pub(super) fn stall_meter(&self) -> StallMeter {
        StallMeter { courier: self.clone(), stuck_at: None, checks: 0 }
    }
}

pub(super) struct StallMeter {
    courier: Courier,
    stuck_at: Option<u64>,
    checks: u32,
}

impl StallMeter {
    /// For how many checks in a row parcels have waited and none has left.
    pub(super) fn check(&mut self) -> u32 {
        let delivered = self.courier.0.delivered.load(Relaxed);
        let waiting = self.courier.0.handed_over.load(Relaxed) > delivered;
        self.checks = if self.stuck_at == Some(delivered) { self.checks + 1 } else { 0 };
        self.stuck_at = waiting.then_some(delivered);
        self.checks
    }
}

/// Gives a request its [`Tab`], and keeps that open until the response is delivered.
pub(super) async fn open_tab(
    Extension(courier): Extension<Courier>,
    mut request: Request,
    next: Next,
) -> Response {
    let tab = Tab::open(&courier.0.account);
    request.extensions_mut().insert(tab.clone());
    let response = next.run(request).await;
    response.map(|body| Body::new(Delivery { body, rest: Bytes::new(), tab, courier }))
}

struct Delivery {
    body: Body,
    rest: Bytes,
    tab: Tab,
    courier: Courier,
}

impl http_body::Body for Delivery {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        while self.rest.is_empty() {
            match ready!(Pin::new(&mut self.body).poll_frame(cx)) {
                Some(Ok(frame)) if frame.is_data() => {
                    self.rest = frame.into_data().unwrap_or_default();
                }
                other => return Poll::Ready(other),
            }
        }
        let size = self.rest.len().min(PARCEL_BYTES);
        self.courier.0.handed_over.fetch_add(1, Relaxed);
        let bytes = self.rest.split_to(size);
        let parcel = Parcel { bytes, _tab: self.tab.clone(), courier: self.courier.clone() };
        Poll::Ready(Some(Ok(Frame::data(Bytes::from_owner(parcel)))))
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let exact = self.body.size_hint().exact();
        exact.map_or_else(SizeHint::new, |size| SizeHint::with_exact(size + self.rest.len() as u64))
    }
}

struct Parcel {
    bytes: Bytes,
    _tab: Tab,
    courier: Courier,
}

impl AsRef<[u8]> for Parcel {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Parcel {
    fn drop(&mut self) {
        self.courier.0.delivered.fetch_add(1, Relaxed);
    }
}
