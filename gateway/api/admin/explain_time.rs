//! Where a slow tool's time goes.

use std::time::Duration;

use super::{Admin, Query, explain::finding};
use crate::{
    common::text::counted,
    gateway::metrics::{Parts, ToolUsage, Totals},
    proto::{Workspace, v1::Finding},
};

/// A tool is slow by its mean, or by its longest call.
const SLOW_MEAN_MICROS: u64 = 250_000;
const SLOW_CALL_MICROS: u64 = 1_000_000;

pub(super) async fn slowness(admin: &Admin, workspace: &Workspace, tool: &str) -> Option<Finding> {
    let answers = admin.gather::<Vec<ToolUsage>>(Query::Usage(vec![tool.into()])).await.ok()?;
    let mut totals = Totals::default();
    let all = answers.all.iter().flatten().filter(|it| it.workspace == workspace.as_str());
    all.for_each(|it| totals.add(&it.totals));
    describe(&totals)
}

fn describe(&Totals { served, longest, parts, .. }: &Totals) -> Option<Finding> {
    let (whole, mean) = (parts.unheld(), parts.unheld().checked_div(served)?);
    if mean < SLOW_MEAN_MICROS && longest < SLOW_CALL_MICROS {
        return None;
    }
    let Parts { gateway, hop, queue, provider, .. } = parts;
    let mut shares = [
        (provider, "in the provider", "The tool itself is slow. Read its provider's log."),
        (
            queue,
            "waiting for the provider to take them",
            "Raise the provider's --max-concurrent-calls, or start a replica.",
        ),
        (hop, "between nodes", "Check the network between the nodes, and their load."),
        (gateway, "in the gateway", "Check the node's load, and the size of the arguments."),
    ];
    shares.sort_by_key(|it| std::cmp::Reverse(it.0));
    let percents = shares.iter().map(|(time, place, _)| ((time * 100 + whole / 2) / whole, place));
    let places =
        percents.filter(|it| it.0 > 0).map(|(percent, place)| format!("{percent}% {place}"));
    let [mean, longest] = [mean, longest].map(Duration::from_micros);
    let fact = format!(
        "In the last hour it was given {}. The mean time is {mean:.1?} and the longest {longest:.1?}, spent {}.",
        counted(served, "call"),
        Vec::from_iter(places).join(", ")
    );
    Some(finding(
        "slow",
        fact,
        format!("{} `toolgate calls --slow 1s` lists the slow calls.", shares[0].2),
    ))
}
