//! What this node answers about when bundles were active or waited.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use crate::gateway::upstream::{Period, Registry};

#[derive(Clone, Default, Serialize, Deserialize)]
pub(in crate::gateway::api) struct PeriodFilter {
    pub since: u64,
    /// Only the tools whose names have this text, in lower case. None: no tool is named.
    pub tools: Option<String>,
    /// The ids of the nodes that answer.
    pub answering: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct NodePeriods {
    pub own: Vec<Period>,
    pub others: Vec<Period>,
}

pub(super) fn bundle_of(period: &Period) -> (&str, u64) {
    (&period.node, period.number)
}

impl PeriodFilter {
    pub(super) fn choose(&self, registry: &Registry) -> NodePeriods {
        let mut all = registry.availability.lock().all();
        all.retain(|it| it.period.to.is_none_or(|to| to >= self.since));
        let lost = HashSet::<_>::from_iter(
            all.iter().filter(|it| it.period.was_lost).map(|it| bundle_of(&it.period)),
        );
        let mut chosen = NodePeriods::default();
        for kept in &all {
            let (period, is_own) = (&kept.period, kept.period.node == registry.node_id);
            if !is_own
                && self.answering.contains(&period.node)
                && !lost.contains(&bundle_of(period))
            {
                continue;
            }
            let names = self.tools.iter().flat_map(|text| {
                kept.tools.iter().filter(move |it| it.as_str().to_ascii_lowercase().contains(text))
            });
            let tools = Vec::from_iter(names.map(ToString::to_string));
            if self.tools.is_none() || !tools.is_empty() {
                let list = if is_own { &mut chosen.own } else { &mut chosen.others };
                list.push(Period { tools, ..period.clone() });
            }
        }
        chosen
    }
}
