//! How a tool's calls are going: whether they wait or fail, and where their time goes.

use std::time::Duration;

use glob::Pattern;

use super::{Admin, explain::finding};
use crate::{
    common::text::counted,
    gateway::metrics::{CallFilter, CallRecord, Parts, Totals},
    proto::{Workspace, v1::Finding},
};

const MORE_ROOM: &str = "Raise the provider's --max-concurrent-calls, or start a replica.";

/// A tool is slow by its mean, or by its longest call.
const SLOW_MEAN_MICROS: u64 = 250_000;
const SLOW_CALL_MICROS: u64 = 1_000_000;

/// A tool is failing from this many failures, if they are half of its calls.
const MIN_FAILURES: u64 = 3;

pub(super) async fn findings(admin: &Admin, workspace: &Workspace, tool: &str) -> Vec<Finding> {
    let running = CallFilter {
        tool: Pattern::escape(tool),
        workspace: workspace.to_string(),
        running: true,
        limit: usize::MAX,
        ..CallFilter::default()
    };
    let (running, totals) = tokio::join!(admin.calls(running), admin.totals(tool, workspace));
    let (running, (totals, _)) = (running.unwrap_or_default(), totals.unwrap_or_default());
    [waiting(&running.calls), failing(&totals, tool), slowness(&totals)]
        .into_iter()
        .flatten()
        .collect()
}

fn waiting(running: &[CallRecord]) -> Option<Finding> {
    let oldest = Duration::from_micros(running.iter().map(|it| it.parts.unheld()).max()?);
    let queued = running.iter().filter(|it| it.state == "queued").count();
    let fact =
        format!("It has {} under way, the oldest for {oldest:.1?}", counted(running.len(), "call"));
    match queued {
        0 if oldest.as_micros() < SLOW_CALL_MICROS.into() => None,
        0 => Some(finding("busy", format!("{fact}."), "`toolgate calls --running` lists them.")),
        _ => Some(finding(
            "busy",
            format!("{fact}. Its provider is full, so {queued} of them must wait."),
            MORE_ROOM,
        )),
    }
}

fn failing(&Totals { calls, failures, .. }: &Totals, tool: &str) -> Option<Finding> {
    (failures >= MIN_FAILURES && failures * 2 >= calls).then(|| {
        let fact = format!("In the last hour {failures} of its {calls} calls failed.");
        finding(
            "failing",
            fact,
            format!("`toolgate calls --failed --tool {tool}` has their messages."),
        )
    })
}

fn slowness(&Totals { served, longest, parts, .. }: &Totals) -> Option<Finding> {
    let (whole, mean) = (parts.unheld(), parts.unheld().checked_div(served)?);
    if mean < SLOW_MEAN_MICROS && longest < SLOW_CALL_MICROS {
        return None;
    }
    let Parts { gateway, hop, queue, provider, .. } = parts;
    let mut shares = [
        (provider, "in the provider", "The tool itself is slow. Read its provider's log."),
        (queue, "waiting for the provider to take them", MORE_ROOM),
        (hop, "between nodes", "Check the network between the nodes, and their load."),
        (gateway, "in the gateway", "Check the node's load, and the size of the arguments."),
    ];
    shares.sort_by_key(|it| std::cmp::Reverse(it.0));
    let percents = shares.iter().map(|(time, place, _)| ((time * 100 + whole / 2) / whole, place));
    let places =
        percents.filter(|it| it.0 > 0).map(|(percent, place)| format!("{percent}% {place}"));
    let [mean, longest] = [mean, longest].map(Duration::from_micros);
    let fact = format!(
        "In the last hour {} ran. The mean time is {mean:.1?} and the longest {longest:.1?}, spent {}.",
        counted(served, "call"),
        Vec::from_iter(places).join(", ")
    );
    Some(finding(
        "slow",
        fact,
        format!("{} `toolgate calls --slow 1s` lists the slow calls.", shares[0].2),
    ))
}
