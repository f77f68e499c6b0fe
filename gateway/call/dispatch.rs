//! Puts a checked call on a provider's stream, and waits for it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    task::{Context, Poll},
};

use futures_util::future::BoxFuture;
use tokio::time::{Instant, timeout_at};
use tower::Service;

use super::{
    Refusal,
    at_most_once::Miss,
    check::Checked,
    route::{self, Choice, Wish},
};
use crate::{
    gateway::{
        Node,
        attach::{Rebuff, Reply},
    },
    proto::v1::ToolResult,
};

#[derive(Clone)]
pub(super) struct Dispatch {
    node: Arc<Node>,
    turns: Arc<AtomicUsize>,
}

impl Dispatch {
    pub(super) fn new(node: Arc<Node>) -> Self {
        Self { node, turns: Arc::default() }
    }
}

impl Service<Checked> for Dispatch {
    type Response = ToolResult;
    type Error = Miss;
    type Future = BoxFuture<'static, Result<ToolResult, Miss>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Miss>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, checked: Checked) -> Self::Future {
        // Scrambled, or two tools called in alternation would each keep to one replica.
        let count = self.turns.fetch_add(1, Ordering::Relaxed) as u64;
        let turn = (count.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 40) as usize;
        Box::pin(dispatch(self.node.clone(), checked, turn))
    }
}

async fn dispatch(node: Arc<Node>, checked: Checked, turn: usize) -> Result<ToolResult, Miss> {
    let Checked { attempt, found, arguments } = checked;
    let (call, mut avoid) = (attempt.call, attempt.avoid);
    let definition = &found.definition;
    let load = |stream| node.registry.link(stream).map_or(f64::INFINITY, |link| link.load());
    let mut without_route = Refusal::NoProvider(definition.pinned);
    let (mut ticket, stream, allowed) = loop {
        let wish = Wish { caller: &call.caller, arguments: &arguments, avoid: &avoid, turn };
        let Some(Choice { route, binding }) = route::choose(&found, &wish, load) else {
            return Err(without_route.into());
        };
        let allowed = call.allowance(route.terms.timeout);
        if call.received + allowed <= Instant::now() {
            return Err(Refusal::TimedOutWaiting(allowed).into());
        }
        let link = node.registry.link(route.stream).ok_or(Miss::Stale)?;
        match link.submit(&call, route.bundle, call.received + allowed) {
            Ok(ticket) => break (ticket, route.stream, allowed),
            Err(Rebuff::Stale) => return Err(Miss::Stale),
            Err(Rebuff::Full) if binding => return Err(Refusal::ProviderFull.into()),
            Err(Rebuff::Full) => {
                avoid.push(route.stream);
                without_route = Refusal::ProviderFull;
            }
        }
    };
    match timeout_at(call.received + allowed, ticket.reply()).await {
        Ok(Reply::Finished(result)) => Ok(result),
        Ok(Reply::Declined(result)) => Err(Miss::Declined(stream, result.error)),
        Ok(Reply::NeverSent) => Err(Miss::Stale),
        Ok(Reply::Lost) => Err(Miss::Lost(definition.clone())),
        Err(_) if ticket.withdraw() => Err(Refusal::TimedOutWaiting(allowed).into()),
        Err(_) => Err(Miss::TimedOut { allowed, repeatable: definition.is_repeatable() }),
    }
}
