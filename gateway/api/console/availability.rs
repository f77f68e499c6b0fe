//! The page of timelines: for each tool or provider, when it was served, and why that changed.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use axum::extract::{Query, State};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::json::{Answer, failure, reply_off_thread};
use crate::{
    common::text::quote,
    gateway::{
        api::admin::{self, Admin, NodeStatus, now},
        upstream::{Period, Standing},
    },
};

const MAX_ROWS: usize = 100;
const MAX_SEGMENTS: usize = 200;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Filter {
    by: String,
    q: String,
    minutes: u64,
}

/// It lasts until the next begins.
#[derive(Debug, PartialEq, Serialize)]
struct Segment {
    from: u64,
    /// None: absent.
    standing: Option<Standing>,
    why: String,
    was_lost: bool,
}

#[derive(Serialize)]
struct Row<'a> {
    name: &'a str,
    workspace: &'a str,
    segments: Vec<Segment>,
}

pub(super) async fn show(State(admin): State<Arc<Admin>>, Query(filter): Query<Filter>) -> Answer {
    let (text, is_by_tool) = (filter.q.trim().to_lowercase(), filter.by != "provider");
    let nodes = admin.gather::<NodeStatus>(admin::Query::Status).await.map_err(failure)?.all;
    let started = nodes.iter().map(|it| it.started).min().unwrap_or_default();
    let known_since = nodes.iter().map(|it| it.forgotten_until).fold(started, u64::max);
    let minutes = if filter.minutes == 0 { 60 } else { filter.minutes };
    let since = now().saturating_sub(minutes.saturating_mul(60_000_000)).max(known_since);
    let periods =
        admin.periods(&nodes, since, is_by_tool.then(|| text.clone())).await.map_err(failure)?;
    let until = now();
    reply_off_thread(move || {
        let groups = if is_by_tool { by_tool(&periods.all) } else { by_provider(&periods.all, &text) };
        let rows = groups.into_iter().map(|((name, workspace), periods)| Row { name, workspace, segments: segments(&periods, since) });
        let mut rows = Vec::from_iter(rows);
        // What has had trouble comes first, the latest first.
        rows.sort_by_key(|Row { segments, .. }| {
            let mut from_first_serving = segments.iter().skip_while(|it| it.standing != Some(Standing::Served));
            let is_served = segments.last().is_some_and(|it| it.standing == Some(Standing::Served));
            let was_lost = from_first_serving.nth(1).is_some();
            (!was_lost, is_served, Reverse(segments.last().filter(|_| was_lost).map(|it| it.from)))
        });
        let matched = rows.len();
        rows.truncate(MAX_ROWS);
        json!({"missing": periods.missing, "rows": rows, "matched": matched, "since": since, "until": until})
    })
    .await
}

type Groups<'a> = BTreeMap<(&'a str, &'a str), Vec<&'a Period>>;

fn by_provider<'a>(periods: &'a [Period], text: &str) -> Groups<'a> {
    let mut groups = Groups::new();
    for it in periods
        .iter()
        .filter(|it| it.standing != Standing::Pinned && it.provider.to_lowercase().contains(text))
    {
        groups.entry((&it.provider, &it.workspace)).or_default().push(it);
    }
    groups
}

fn by_tool(periods: &[Period]) -> Groups<'_> {
    let mut groups = Groups::new();
    for period in periods {
        for name in &period.tools {
            groups.entry((name, &period.workspace)).or_default().push(period);
        }
    }
    // A pin for every workspace holds in each, and then needs no row of its own.
    for period in periods.iter().filter(|it| it.standing == Standing::Pinned && it.workspace == "*")
    {
        for name in &period.tools {
            let others = groups
                .range_mut((&**name, "")..)
                .take_while(|it| it.0.0 == name)
                .filter(|it| it.0.1 != "*");
            let has_others = others.map(|it| it.1.push(period)).count() > 0;
            let is_bare = |all: &Vec<&Period>| all.iter().all(|it| it.standing == Standing::Pinned);
            if has_others && groups.get(&(&**name, "*")).is_some_and(is_bare) {
                groups.remove(&(&**name, "*"));
            }
        }
    }
    groups
}

fn segments(periods: &[&Period], since: u64) -> Vec<Segment> {
    let starts = periods.iter().enumerate().map(|(at, it)| (it.from.max(since), false, at));
    let ends = periods
        .iter()
        .enumerate()
        .filter_map(|(at, it)| Some((it.to?.max(it.from).max(since), true, at)));
    let mut events = Vec::from_iter(starts.chain(ends));
    events.sort();
    let (mut open, mut all) = (
        BTreeMap::new(),
        vec![Segment { from: since, standing: None, why: String::new(), was_lost: false }],
    );
    for together in events.chunk_by(|a, b| a.0 == b.0) {
        for &(_, is_end, at) in together {
            match is_end {
                true => open.remove(&(periods[at].standing, at)),
                false => open.insert((periods[at].standing, at), periods[at]),
            };
        }
        let (from, best) = (together[0].0, open.values().next());
        let standing = best.map(|it| it.standing);
        if all.last().is_some_and(|it| it.standing == standing) {
            continue;
        }
        let ended =
            together.iter().filter(|it| it.1).map(|it| periods[it.2]).min_by_key(|it| it.standing);
        let why = match (best, ended) {
            (Some(it), _) if it.standing == Standing::Served => format!("{} serves it.", who(it)),
            (_, ended) => {
                let left = ended.filter(|it| !it.cause.is_empty()).map(|it| {
                    format!(
                        "{} {}: {}.",
                        who(it),
                        if it.was_lost { "was lost" } else { "stopped offering it" },
                        it.cause
                    )
                });
                let waiting = open
                    .values()
                    .find(|it| !it.reason.is_empty())
                    .map(|it| format!("{} is kept out. {}", who(it), it.reason));
                Vec::from_iter(left.into_iter().chain(waiting)).join(" ")
            }
        };
        all.pop_if(|it| it.from == from);
        all.push(Segment { from, standing, why, was_lost: ended.is_some_and(|it| it.was_lost) });
    }
    all.split_off(all.len().saturating_sub(MAX_SEGMENTS))
}

fn who(period: &Period) -> String {
    format!("The provider {} ({:.8})", quote(&period.provider), period.instance)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeline_has_the_best_standing_at_every_moment() {
        let mut random = fastrand::Rng::with_seed(1);
        let standings = [Standing::Served, Standing::Pinned, Standing::Standby, Standing::Rejected];
        for _ in 0..500 {
            let periods = Vec::from_iter((0..random.usize(..6)).map(|_| {
                let (from, standing) = (random.u64(..20), standings[random.usize(..4)]);
                let to = random.bool().then(|| from + random.u64(..10));
                Period { from, to, standing, ..Period::default() }
            }));
            let all = segments(&Vec::from_iter(&periods), 5);
            assert!(
                all.windows(2)
                    .all(|it| it[0].from < it[1].from && it[0].standing != it[1].standing)
            );
            for time in 5..40 {
                let open =
                    periods.iter().filter(|it| it.from <= time && it.to.is_none_or(|to| time < to));
                let shown = all.iter().rfind(|it| it.from <= time).unwrap();
                assert_eq!(shown.standing, open.map(|it| it.standing).min());
            }
        }
    }
}
