//! When bundles were active or waited, put together from every node.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tonic::Status;

use super::{Admin, Answers, NodeStatus, Query};
use crate::gateway::upstream::{Period, Registry};

#[derive(Clone, Default, Serialize, Deserialize)]
pub(in crate::gateway::api) struct PeriodFilter {
    pub since: u64,
    /// Only the tools whose names have this text, in lower case. None: no tool is named.
    pub tools: Option<String>,
    /// These speak for their own providers, and know better why one left.
    pub answering: Vec<String>,
}

impl PeriodFilter {
    pub(super) fn choose(&self, registry: &Registry) -> Vec<Period> {
        let all = registry.availability.lock().all();
        let chosen = all.iter().filter_map(|entry| {
            let Period { node, to, .. } = &entry.period;
            if *node != registry.node_id && self.answering.contains(node)
                || to.is_some_and(|it| it < self.since)
            {
                return None;
            }
            let Some(text) = &self.tools else { return Some(entry.period.clone()) };
            let names =
                entry.tools.iter().filter(|it| it.as_str().to_ascii_lowercase().contains(text));
            let tools = Vec::from_iter(names.map(ToString::to_string));
            (!tools.is_empty()).then(|| Period { tools, ..entry.period.clone() })
        });
        chosen.collect()
    }
}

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
        let Answers { all, missing } = self.gather::<Vec<Period>>(Query::Periods(filter)).await?;
        let (mut all, mut of_lost): (Vec<_>, Vec<_>) =
            all.into_iter().flatten().partition(|it| answering.contains(&it.node));
        // Each node has seen those of a lost one. The one that saw it first is kept.
        of_lost.sort_by_key(|it| std::cmp::Reverse(it.from));
        let keyed =
            of_lost.into_iter().map(|it| ((it.node.clone(), it.number, it.to.is_some()), it));
        all.extend(BTreeMap::from_iter(keyed).into_values());
        Ok(Answers { all, missing })
    }
}
