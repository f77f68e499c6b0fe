//! The last hour's calls of each tool, by the caller's workspace.

use std::collections::VecDeque;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::{CallReport, Parts};
use crate::proto::{ToolName, Workspace};

/// The hour moves on in steps of five minutes.
const SLOT_MICROS: u64 = 300_000_000;
const SLOTS: u64 = 12;
/// Beyond these, a pair of tool and workspace is not counted until others have gone quiet.
const MAX_PAIRS: usize = 30_000;
const MAX_WORKSPACES_OF_A_TOOL: usize = 1000;

#[derive(Default, Clone, Copy, Serialize, Deserialize)]
pub(in crate::gateway) struct Totals {
    pub calls: u64,
    pub failures: u64,
    /// Those that were not refused. The times are theirs alone.
    pub served: u64,
    pub longest: u64,
    pub parts: Parts,
}

impl Totals {
    pub fn add(&mut self, other: &Self) {
        self.calls += other.calls;
        self.failures += other.failures;
        self.served += other.served;
        self.longest = self.longest.max(other.longest);
        self.parts.add(&other.parts);
    }
}

#[derive(Serialize, Deserialize)]
pub(in crate::gateway) struct ToolUsage {
    pub tool: String,
    pub workspace: String,
    pub totals: Totals,
}

type Slots = VecDeque<(u64, Totals)>;

#[derive(Default)]
pub(super) struct Usage {
    tools: HashMap<ToolName, HashMap<Workspace, Slots>>,
    pairs: usize,
    slot: u64,
}

impl Usage {
    pub(super) fn add(&mut self, report: &CallReport, end: u64) {
        let Some(tool) = &report.stats.tool else { return };
        let (slot, is_served) = (end / SLOT_MICROS, report.stats.was_queued);
        if slot != self.slot && slot + 1 != self.slot {
            self.move_to(slot);
        }
        let parts = if is_served { Parts::of(report) } else { Parts::default() };
        let (failures, served) = (report.has_failed().into(), is_served.into());
        let totals = Totals { calls: 1, failures, served, longest: parts.unheld(), parts };
        match self.tools.get_mut(tool).and_then(|it| it.get_mut(&report.workspace)) {
            Some(slots) => match slots.back_mut() {
                Some((last, sum)) if *last == self.slot => sum.add(&totals),
                _ => slots.push_back((self.slot, totals)),
            },
            None if self.pairs < MAX_PAIRS => {
                let workspaces = self.tools.entry(tool.clone()).or_default();
                if workspaces.len() < MAX_WORKSPACES_OF_A_TOOL {
                    self.pairs += 1;
                    workspaces.insert(report.workspace.clone(), [(self.slot, totals)].into());
                }
            }
            None => {}
        }
    }

    fn move_to(&mut self, slot: u64) {
        (self.slot, self.pairs) = (slot, 0);
        self.tools.retain(|_, workspaces| {
            workspaces.retain(|_, slots| {
                slots.retain(|it| it.0 < slot && it.0 + SLOTS > slot);
                !slots.is_empty()
            });
            self.pairs += workspaces.len();
            !workspaces.is_empty()
        });
    }

    pub(super) fn of(&self, tool: &str, now: u64) -> Vec<ToolUsage> {
        let all = self.tools.get(tool).into_iter().flatten().map(|(workspace, slots)| {
            let mut totals = Totals::default();
            let recent = slots.iter().filter(|it| it.0 + SLOTS > now / SLOT_MICROS);
            recent.for_each(|it| totals.add(&it.1));
            ToolUsage { tool: tool.into(), workspace: workspace.to_string(), totals }
        });
        all.collect()
    }
}
