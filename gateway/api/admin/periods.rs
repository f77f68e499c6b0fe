//! When bundles were active or waited, put together from every node.
//!
//! A node speaks for its own providers, since it knows why one left. The others' word counts for
//! a node that does not answer, and for a time in which they had lost it.

use std::collections::HashMap;

use tonic::Status;

use super::{
    Admin, Answers, NodeStatus, Query, off_thread,
    own_periods::{NodePeriods, PeriodFilter, bundle_of},
};
use crate::gateway::upstream::Period;

impl Admin {
    /// `nodes` are those that answer.
    pub(in crate::gateway::api) async fn periods(
        &self,
        nodes: &[NodeStatus],
        since: u64,
        tools: Option<String>,
    ) -> Result<Answers<Period>, Status> {
        let answering = Vec::from_iter(nodes.iter().map(|it| it.id.clone()));
        let filter = PeriodFilter { since, tools, answering: answering.clone() };
        let Answers { all, missing, of_other_release } =
            self.gather(Query::Periods(filter)).await?;
        Ok(Answers {
            all: off_thread(move || merge(all, &answering)).await?,
            missing,
            of_other_release,
        })
    }
}

fn merge(nodes: Vec<NodePeriods>, answering: &[String]) -> Vec<Period> {
    let (own, seen): (Vec<_>, Vec<_>) = nodes.into_iter().map(|it| (it.own, it.others)).unzip();
    let mut seen = seen.concat();
    seen.sort_by_cached_key(|it| (it.node.clone(), it.number, it.from));
    // Several nodes have seen the same.
    seen.dedup_by(|later, first| {
        let is_same =
            bundle_of(later) == bundle_of(first) && first.to.is_none_or(|it| later.from <= it);
        if is_same && later.to.unwrap_or(u64::MAX) > first.to.unwrap_or(u64::MAX) {
            *first = Period { from: first.from, ..later.clone() };
        }
        is_same
    });
    let (seen, mut all): (Vec<_>, Vec<_>) =
        seen.into_iter().partition(|it| answering.contains(&it.node));
    let by_bundle = seen.chunk_by(|a, b| bundle_of(a) == bundle_of(b));
    let by_bundle = HashMap::<_, _>::from_iter(by_bundle.map(|it| (bundle_of(&it[0]), it)));
    for period in own.into_iter().flatten() {
        let seen = by_bundle.get(&bundle_of(&period)).copied().unwrap_or_default();
        all.extend(without_outages(period, seen));
    }
    all
}

/// A node that was frozen or cut off thinks that it served all along. `seen` is what others saw.
fn without_outages(mut rest: Period, seen: &[Period]) -> Vec<Period> {
    let (mut parts, end) = (Vec::new(), rest.to.unwrap_or(u64::MAX));
    for (at, outage) in seen.iter().enumerate().filter(|it| it.1.was_lost) {
        let Some(lost) = outage.to.filter(|it| (rest.from..end).contains(it)) else { continue };
        parts.push(Period {
            to: Some(lost),
            cause: outage.cause.clone(),
            was_lost: true,
            ..rest.clone()
        });
        match seen.get(at + 1).filter(|it| it.from < end) {
            Some(back) => rest.from = back.from,
            None => return parts,
        }
    }
    parts.push(rest);
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frozen_node_s_bundle_is_out_for_as_long_as_the_others_had_lost_it() {
        let period = |from, to: Option<u64>| Period {
            node: "a".into(),
            from,
            to,
            was_lost: to.is_some(),
            ..Period::default()
        };
        let seen = |lost, back| NodePeriods {
            own: Vec::new(),
            others: vec![period(2, Some(lost)), period(back, None)],
        };
        let own = NodePeriods { own: vec![period(1, None)], others: Vec::new() };
        let times = |nodes, answering| {
            Vec::from_iter(merge(nodes, answering).iter().map(|it| (it.from, it.to)))
        };
        let answering = ["a".into()];
        assert_eq!(
            times(vec![own, seen(10, 30), seen(11, 31)], &answering),
            [(1, Some(11)), (30, None)]
        );
        assert_eq!(times(vec![seen(10, 30), seen(11, 31)], &[]), [(2, Some(11)), (30, None)]);
    }
}
