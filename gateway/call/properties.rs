//! The retry state and the choice of replica, on generated cases.

use std::collections::BTreeSet;

use std::{sync::Arc, time::Duration};

use futures_util::FutureExt;
use proptest::{collection::vec, prelude::*};

use super::{
    Refusal,
    arguments::RoutingArguments,
    retry::{AttemptError, RetryState},
    route::{Choice, FullReplicas, RouteQuery, choose},
};
use crate::{
    gateway::{
        auth::{Authority, Caller},
        catalog::{Admission, Catalog, NodeIndex, Replica, ResolvedTool, StreamId},
        config::Settings,
        seeded,
    },
    proto::{
        Scope, codes,
        v1::{self, Routing, ToolError, ToolResult},
    },
};

fn caller(chat: &str) -> Caller {
    let (authority, headers) = (Authority::new(&Settings::default()).unwrap(), Default::default());
    let credential = authority.identify(&headers).now_or_never().unwrap().unwrap();
    let mut caller = Caller::new(credential, &headers).unwrap();
    caller.chat = chat.into();
    caller
}

/// A tool with one replica for each priority. The streams are numbered from 0, oldest first.
fn tool(routing: Routing, priorities: &[u8], is_read_only: bool) -> ResolvedTool {
    let admission = Admission::new(&Settings::default());
    let mut catalog = Catalog::new(&admission, None);
    for (&priority, number) in priorities.iter().zip(0..) {
        let tool = v1::Tool {
            name: "t".into(),
            input_schema_json: "{}".into(),
            hints: Some(v1::Hints { read_only: Some(is_read_only), ..v1::Hints::default() }),
            ..v1::Tool::default()
        };
        let (tool, routing, priority) = (Some(tool), routing.into(), priority.into());
        let offer = v1::Offer { tool, routing, priority, ..v1::Offer::default() };
        let replica = Replica { owner: "o".into(), instance: number.to_string().into() };
        let stream = StreamId(NodeIndex::HERE, number);
        catalog.attach(stream, "p", Scope::Everyone, replica);
        catalog.register(stream, "b", admission.check(vec![offer], None, |_| None), None);
    }
    catalog.snapshot().find(&caller(""), "t").unwrap()
}

fn chosen(tool: &ResolvedTool, caller: &Caller, avoid: &[u64], loads: &[u8]) -> Option<u64> {
    let avoid = BTreeSet::from_iter(avoid.iter().map(|&it| StreamId(NodeIndex::HERE, it)));
    let query =
        RouteQuery { caller, arguments: &RoutingArguments::default(), avoid: &avoid, turn: 3 };
    let choice = choose(tool, &query, |it| loads[it.source.stream.1 as usize].into());
    choice.map(|it| it.route.source.stream.1)
}

#[test]
fn a_call_tries_a_few_full_replicas_of_each_priority_however_many_there_are() {
    let priorities = [vec![0; 1000], vec![1; 3], vec![2; 20]].concat();
    let (tool, caller) = (tool(Routing::Unspecified, &priorities, false), caller(""));
    let (mut full, mut avoid, mut tried) = (FullReplicas::default(), BTreeSet::new(), Vec::new());
    let arguments = &RoutingArguments::default();
    while let Some(Choice { route, .. }) =
        choose(&tool, &RouteQuery { caller: &caller, arguments, avoid: &avoid, turn: 3 }, |_| 1.0)
    {
        tried.push(route.terms.priority);
        full.add(route, &tool, &mut avoid);
    }
    assert_eq!(tried, [vec![0; 8], vec![1; 3], vec![2; 8]].concat());
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_call_goes_to_the_least_loaded_or_oldest_of_the_best_priority(
        priorities in vec(0..3u8, 1..8), loads in vec(any::<u8>(), 8), avoid in vec(0..8u64, 0..4),
    ) {
        let able = Vec::from_iter((0..priorities.len()).filter(|&it| !avoid.contains(&(it as u64))));
        let caller = caller("");
        let balanced = chosen(&tool(Routing::Unspecified, &priorities, false), &caller, &avoid, &loads);
        let rank = |it: usize| (priorities[it], loads[it]);
        prop_assert!(balanced.is_none_or(|it| !avoid.contains(&it)));
        prop_assert_eq!(balanced.map(|it| rank(it as usize)), able.iter().map(|&it| rank(it)).min());
        let single = chosen(&tool(Routing::Single, &priorities, false), &caller, &avoid, &loads);
        prop_assert_eq!(single.map(|it| it as usize), able.into_iter().min_by_key(|&it| priorities[it]));
    }

    #[test]
    fn a_chat_moves_only_when_its_own_replica_goes(chat in "[a-z]{1,4}", gone in 0..5u64, loads in vec(any::<u8>(), 5)) {
        let (tool, caller) = (tool(Routing::ByChat, &[0; 5], false), caller(&chat));
        let before = chosen(&tool, &caller, &[], &[0; 5]);
        prop_assert_eq!(chosen(&tool, &caller, &[gone], &loads) == before, before != Some(gone));
    }

    #[test]
    fn a_remembered_replica_is_the_one_that_its_chat_would_choose_anew(chats in vec("[a-c]{1,2}", 1..20)) {
        let tool = tool(Routing::ByChat, &[0; 12], false);
        for caller in chats.iter().map(|it| caller(it)) {
            let avoiding_nothing_real = chosen(&tool, &caller, &[99], &[0; 12]);
            prop_assert_eq!(chosen(&tool, &caller, &[], &[0; 12]), avoiding_nothing_real);
        }
    }

    #[test]
    fn a_call_that_may_have_run_is_repeated_only_if_safe_and_never_said_not_to_have(
        is_read_only: bool, attempts in vec(0..7u8, 0..10),
    ) {
        let definition = tool(Routing::Unspecified, &[0], is_read_only).definition;
        let (mut retry, mut losses) = (RetryState::new("t"), 0);
        for attempt in attempts.into_iter().chain([6]) {
            prop_assert!(losses == 0 || is_read_only && losses < 3);
            losses += usize::from(matches!(attempt, 2 | 3));
            let attempt = match attempt {
                0 => Err(AttemptError::Stale),
                1 => Err(AttemptError::Declined(StreamId(NodeIndex::HERE, 0), None)),
                2 | 3 => Err(AttemptError::Lost { definition: Arc::clone(&definition), is_node_stopping: false }),
                4 => Err(Refusal::TimedOutWaiting(Duration::ZERO).into()),
                5 => Ok(ToolResult::from(ToolError::invalid_args("no"))),
                _ => Err(Refusal::Unknown(Default::default()).into()),
            };
            if let Some(result) = retry.judge(attempt) {
                let error = result.error.unwrap();
                prop_assert_eq!(error.code == codes::OUTCOME_UNKNOWN, losses > 0);
                prop_assert!(losses == 0 || error.retryable == is_read_only);
                return Ok(());
            }
        }
        prop_assert!(false, "a refusal ends every call");
    }
}
