//! What is wrong now.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::{
    common::text::{counted, quote},
    gateway::{
        api::admin::{Admin, Answers, NodeStatus},
        metrics::Minute,
        upstream::{Period, Standing},
    },
    proto::v1::{AttachedProvider, BundleState},
};

const MAX_OF_A_KIND: usize = 10;
/// How long a lost provider or node counts as news.
const LOSS_MICROS: u64 = 15 * Minute::MICROS;
/// Failures are a problem from this many in the last minutes, if they are this share of the calls.
const RECENT_MINUTES: usize = 5;
const MIN_FAILURES: u64 = 3;
const MIN_FAILED_PERCENT: u64 = 5;

pub(super) struct Evidence<'a> {
    pub admin: &'a Admin,
    pub nodes: &'a Answers<NodeStatus>,
    pub providers: &'a [AttachedProvider],
    pub periods: &'a [Period],
    pub minutes: &'a [Minute],
    /// How many wait for the viewer, and whether more do. None: the database did not say.
    pub approvals: Option<(usize, bool)>,
    pub now: u64,
}

#[derive(Serialize, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Problem {
    /// Calls are not failing for it yet.
    is_warning: bool,
    text: String,
    /// The console's page that says more, and its parameters.
    page: &'static str,
    query: BTreeMap<&'static str, String>,
}

fn problem(text: String, page: &'static str, query: &[(&'static str, &str)]) -> Problem {
    Problem {
        is_warning: false,
        text,
        page,
        query: query.iter().map(|&(name, it)| (name, it.into())).collect(),
    }
}

fn warning(text: String, page: &'static str, query: &[(&'static str, &str)]) -> Problem {
    Problem { is_warning: true, ..problem(text, page, query) }
}

pub(super) fn find(evidence: &Evidence<'_>) -> Vec<Problem> {
    let unmatched = evidence.admin.unmatched.found.lock().clone();
    let globs =
        unmatched.iter().map(|it| warning(format!("{} {}", it.fact, it.remedy), "", &[])).collect();
    let kinds = [
        of_nodes(evidence),
        of_pins(evidence),
        of_losses(evidence),
        of_providers(evidence),
        of_calls(evidence),
        globs,
    ];
    let mut all = Vec::new();
    for kind in kinds {
        // Replicas have the same problem.
        let mut kind = BTreeSet::from_iter(kind).into_iter();
        all.extend(kind.by_ref().take(MAX_OF_A_KIND));
        let more = kind.len();
        all.extend(kind.next().map(|it| Problem {
            text: format!("And {more} more like that."),
            query: BTreeMap::new(),
            page: if it.page == "tool" { "tools" } else { it.page },
            ..it
        }));
    }
    all.sort_by_key(|it| it.is_warning);
    all
}

fn of_nodes(Evidence { admin, nodes, now, .. }: &Evidence<'_>) -> Vec<Problem> {
    let mut all = Vec::new();
    for link in admin.cluster.iter().flat_map(|it| it.describe().0) {
        let (address, why) = (&link.address, &link.problem);
        all.extend(match link.linked {
            false => Some(format!(
                "The node at {address} is not linked, so its tools are missing: {why}."
            )),
            true if nodes.of_other_release.contains(address) => None,
            true if nodes.missing.contains(address) => {
                Some(format!("The node at {address} does not answer."))
            }
            true => (!why.is_empty())
                .then(|| format!("The node at {address} is set up differently: {why}.")),
        });
    }
    let is_listed = |address: &String| {
        nodes.missing.contains(address) || nodes.all.iter().any(|it| it.address == *address)
    };
    let lost = admin
        .gone_nodes()
        .into_iter()
        .filter(|it| it.was_lost && it.time + LOSS_MICROS > *now && !is_listed(&it.address));
    all.extend(lost.map(|it| format!("The node at {} was lost, and is not back.", it.address)));
    for NodeStatus { address, etcd_problem, is_audit_down, .. } in &nodes.all {
        let node = if address.is_empty() {
            "The gateway".into()
        } else {
            format!("The node at {address}")
        };
        all.extend(
            (!etcd_problem.is_empty())
                .then(|| format!("{node} cannot use etcd, so new names wait: {etcd_problem}.")),
        );
        all.extend(is_audit_down.then(|| format!("{node} cannot write its audit log.")));
    }
    let older = nodes
        .of_other_release
        .iter()
        .map(|it| format!("The node at {it} runs another release, so its calls are not shown."));
    let faults = all.into_iter().map(|it| problem(it, "providers", &[]));
    faults.chain(older.map(|it| warning(it, "providers", &[]))).collect()
}

/// A built-in one counts only once it has had a backend: an installation may never run `lsp`.
fn of_pins(Evidence { admin, .. }: &Evidence<'_>) -> Vec<Problem> {
    let snapshot = admin.registry.snapshot();
    let unserved = snapshot.backends().filter(|&(scope, name, backends)| {
        backends == 0
            && (scope.is_some() || admin.registry.last_departure(name.as_str(), |_| true).is_some())
    });
    let described = unserved.map(|(scope, name, _)| {
        let workspace = scope.map(ToString::to_string).filter(|it| it != "*").unwrap_or_default();
        let place = if workspace.is_empty() { "" } else { &format!(" in {workspace}") };
        let text = format!("{name} is pinned{place} and has no backend, so its calls are refused.");
        problem(text, "tool", &[("name", name.as_str()), ("workspace", &workspace)])
    });
    described.collect()
}

fn of_losses(Evidence { periods, providers, now, .. }: &Evidence<'_>) -> Vec<Problem> {
    let attached = BTreeSet::from_iter(providers.iter().map(|it| (&it.provider, &it.workspace)));
    let mut providers = BTreeMap::<_, Vec<&Period>>::new();
    for it in periods.iter().filter(|it| it.standing == Standing::Served) {
        providers.entry((&it.provider, &it.workspace)).or_default().push(it);
    }
    let lost = providers.into_iter().filter_map(|((name, workspace), periods)| {
        let last = periods.iter().max_by_key(|it| it.to.unwrap_or(u64::MAX))?;
        let text = format!(
            "The provider {} of the workspace {workspace} is gone, with its tools: {}.",
            quote(name),
            last.cause
        );
        let is_back = attached.contains(&(name, workspace));
        let is_news = last.was_lost && last.to? + LOSS_MICROS > *now && !is_back;
        is_news.then(|| problem(text, "availability", &[("by", "provider"), ("q", name)]))
    });
    lost.collect()
}

fn of_providers(Evidence { providers, .. }: &Evidence<'_>) -> Vec<Problem> {
    let mut all = Vec::new();
    for provider in *providers {
        let (name, query) = (quote(&provider.provider), [("q", &*provider.provider)]);
        let reported =
            provider.problem.as_ref().map(|it| it.text.lines().next().unwrap_or_default());
        all.extend(reported.map(|it| {
            problem(format!("The provider {name} is failing: {it}"), "providers", &query)
        }));
        if provider.queued_calls > 0 {
            let text = format!(
                "The provider {name} is full, with {} waiting.",
                counted(provider.queued_calls, "call")
            );
            all.push(warning(text, "providers", &query));
        }
        for status in provider
            .bundles
            .iter()
            .flat_map(|it| &it.status)
            .filter(|it| it.state() != BundleState::Active)
        {
            let Some(reason) = &status.reason else { continue };
            let state = if status.state() == BundleState::Standby {
                "on standby"
            } else {
                status.state().word()
            };
            let text =
                format!("The bundle {} of {name} is {state}. {reason}", quote(&status.bundle));
            all.push(Problem {
                is_warning: status.state() == BundleState::Standby,
                ..problem(text, "providers", &query)
            });
        }
    }
    all
}

fn of_calls(Evidence { minutes, nodes, approvals, .. }: &Evidence<'_>) -> Vec<Problem> {
    let (mut recent, mut all) = (Minute::default(), Vec::new());
    minutes.iter().rev().take(RECENT_MINUTES).for_each(|it| recent.add(it));
    let (failed, calls) = (recent.failed(), recent.calls);
    if let Some((code, _)) = recent.failures.iter().max_by_key(|it| it.1)
        && failed >= MIN_FAILURES
        && failed * 100 >= calls * MIN_FAILED_PERCENT
    {
        let text = format!(
            "{failed} of {calls} calls failed in the last {RECENT_MINUTES} minutes, most often with {code}."
        );
        all.push(problem(text, "calls", &[("failed", "true")]));
    }
    let held: usize = nodes.all.iter().map(|it| it.held).sum();
    let text = match *approvals {
        None => Some(
            "The database is slow or does not answer, so requests for approval cannot be read."
                .into(),
        ),
        Some((0, _)) => (held > 0).then(|| format!("Approvals hold up {}.", counted(held, "call"))),
        Some((count, false)) => {
            Some(format!("Your decision is awaited on {}.", counted(count, "request")))
        }
        Some((count, true)) => Some(format!("Your decision is awaited on over {count} requests.")),
    };
    all.extend(text.map(|it| warning(it, "approvals", &[])));
    all
}
