//! Puts a checked call on a provider's stream, here or one hop away, and waits for it.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, timeout_at};

use super::{
    Call, CallService, Refusal,
    arguments::RoutingArguments,
    placement::is_followed,
    retry::{Attempt, AttemptError},
    route::{self, Choice, FullReplicas, Holders, RouteQuery},
};
use crate::{
    gateway::{
        catalog::{ResolvedTool, Route},
        shutdown::Phase,
        upstream::{AttemptOutcome, QueuedCall},
    },
    proto::v1::ToolResult,
};

/// Short, since a relay stream can also break while its route stays.
const LOSS_NOTICE_TIMEOUT: Duration = Duration::from_millis(250);

impl CallService {
    pub(super) async fn dispatch(
        &self,
        call: &Arc<Call>,
        found: &ResolvedTool,
        arguments: &RoutingArguments,
        attempt: &Attempt,
    ) -> Result<ToolResult, AttemptError> {
        if call.is_of_tool() && call.caller.sees_search_tools() {
            return Ok(Box::pin(self.answer_search_tool(call)).await?);
        }
        // Scrambled, or two tools called in alternation would each keep to one replica.
        let turn = (call.number.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 40) as usize;
        let (definition, mut avoid) = (&found.definition, attempt.avoid.clone());
        let mut full = FullReplicas::default();
        if !call.token.is_empty() {
            self.secrets.prepare_delegation(&call.caller.credential).await;
        }
        loop {
            let query = RouteQuery { caller: &call.caller, arguments, avoid: &avoid, turn };
            let Some(Choice { route, binding }) = route::choose(found, &query, |it| self.load(it))
            else {
                return Err(if !full.is_empty() {
                    Refusal::ProviderFull
                } else {
                    why_no_route(found, arguments)
                }
                .into());
            };
            let (route, outcome) = match &*route.terms {
                terms
                    if terms.holds_subject_state
                        && (is_followed(call) || found.routes().nth(1).is_some()) =>
                {
                    let holders = Holders { found, chosen: route, query: &query };
                    Box::pin(self.send_to_holder(call, holders, attempt.may_have_run.is_some()))
                        .await?
                }
                terms if terms.secrets.is_some() => {
                    (route, Box::pin(self.send_with_secrets(call, route, None)).await?)
                }
                _ => (route, self.send(call, call.clone(), route).await),
            };
            let allowed = call.allowance(route.terms.timeout);
            return match outcome {
                AttemptOutcome::Finished(result) => Ok(result),
                AttemptOutcome::Declined(_, why)
                    if why.token_refusal.is_some()
                        && Box::pin(self.awaits_reoffer(call, route)).await =>
                {
                    Err(AttemptError::Stale)
                }
                AttemptOutcome::Declined(result, _) => {
                    Err(AttemptError::Declined(route.source.stream, result.error))
                }
                AttemptOutcome::NeverSent => Err(AttemptError::Stale),
                AttemptOutcome::Full if binding => Err(Refusal::ProviderFull.into()),
                AttemptOutcome::Full => {
                    full.add(route, found, &mut avoid);
                    continue;
                }
                AttemptOutcome::Expired => Err(Refusal::TimedOutWaiting(allowed).into()),
                AttemptOutcome::TimedOut => {
                    let setting = match allowed < route.terms.timeout {
                        true => "the caller's deadline".into(),
                        false => route.terms.timeout_setting.clone(),
                    };
                    Err(AttemptError::TimedOut {
                        allowed,
                        setting,
                        repeatable: definition.is_repeatable(),
                    })
                }
                AttemptOutcome::Lost => Err(AttemptError::Lost {
                    definition: definition.clone(),
                    is_node_stopping: self.shutdown.has_begun(Phase::Closing),
                }),
            };
        }
    }

    /// `sent` is the call as this route gets it.
    pub(super) async fn send(
        &self,
        call: &Call,
        sent: Arc<dyn QueuedCall>,
        route: &Route,
    ) -> AttemptOutcome {
        let (stream, deadline) =
            (route.source.stream, call.deadline(call.allowance(route.terms.timeout)));
        if deadline <= Instant::now() {
            return AttemptOutcome::Expired;
        }
        if route.is_here() && !route.awaits_handover {
            let Some(handle) = self.registry.handle(stream) else {
                return AttemptOutcome::NeverSent;
            };
            call.timer.begin(&call.trace, Some(&route.source), None);
            let reply = handle.serve(sent, route.bundle, deadline).await;
            call.timer.end(Some(&reply));
            return reply;
        }
        Box::pin(self.hop(call, sent, route, deadline)).await
    }

    async fn hop(
        &self,
        call: &Call,
        sent: Arc<dyn QueuedCall>,
        route: &Route,
        deadline: Instant,
    ) -> AttemptOutcome {
        let stream = route.source.stream;
        let peer = self.cluster.as_ref().and_then(|it| Some((it, it.peer(stream.0)?)));
        let reply = match peer.filter(|_| !route.awaits_handover) {
            Some((cluster, peer)) => {
                call.timer.begin(&call.trace, Some(&route.source), Some(&peer.address));
                let reply = peer.relay(cluster, sent, route, deadline).await;
                call.timer.end(Some(&reply));
                reply
            }
            None => AttemptOutcome::NeverSent,
        };
        // The news of why is still on its way, and another try now would take the same route.
        let Some(until) = next_try(&reply, route.awaits_handover, Instant::now(), deadline) else {
            return reply;
        };
        let news = self.registry.until_gone(|it| call.look_up(it), route.bundle);
        let _ = timeout_at(until, self.shutdown[Phase::Closing].run_until_cancelled(news)).await;
        reply
    }

    /// Another node's replica counts as a full one of ours, so it is used once calls would queue here.
    fn load(&self, route: &Route) -> f64 {
        let stream = route.source.stream;
        let far = || {
            let calls = self.cluster.as_ref()?.peer(stream.0)?.calls_on(route.bundle);
            Some(1.0 + calls as f64 / self.limits.calls_per_provider as f64)
        };
        self.registry
            .handle(stream)
            .map(|handle| handle.load())
            .or_else(far)
            .unwrap_or(f64::INFINITY)
    }
}

fn why_no_route(found: &ResolvedTool, arguments: &RoutingArguments) -> Refusal {
    let mut addressed = found.routes().filter_map(|route| route.terms.instance_argument.as_ref());
    match (found.definition.pinned, addressed.find(|it| arguments.get(it).is_some())) {
        (None, Some(argument)) => Refusal::InstanceGone(argument.clone()),
        (None, None) if found.routes().next().is_none() => Refusal::Unserved,
        (built_in, _) => Refusal::NoProvider(built_in),
    }
}

/// When to stop waiting for the route to go. None if there is nothing to wait for.
fn next_try(
    reply: &AttemptOutcome,
    awaits_handover: bool,
    now: Instant,
    deadline: Instant,
) -> Option<Instant> {
    match reply {
        AttemptOutcome::NeverSent if awaits_handover => Some(deadline),
        AttemptOutcome::NeverSent | AttemptOutcome::Lost => {
            Some(deadline.min(now + LOSS_NOTICE_TIMEOUT))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_a_broken_lane_never_sent_is_tried_again_long_before_its_deadline() {
        let now = Instant::now();
        let deadline = now + Duration::from_secs(60);
        assert_eq!(
            next_try(&AttemptOutcome::NeverSent, false, now, deadline),
            Some(now + LOSS_NOTICE_TIMEOUT)
        );
    }
}
