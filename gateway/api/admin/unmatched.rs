//! Finds the globs in deny lists, rules and rates that match nothing, and so guard nothing.

use std::{
    collections::{BTreeSet, HashSet},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use indexmap::IndexSet;
use parking_lot::Mutex;
use tokio::{task::spawn_blocking, time::sleep};
use tracing::warn;

use crate::gateway::{auth::Authority, config::Glob, upstream::Registry};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// Providers get this many checks to attach, or to come back, before a glob is logged.
const CHECKS_BEFORE_LOGGING: u32 = 2;
const MAX_REPORTS: usize = 50;
const MAX_NEAR_NAMES: usize = 3;
const MIN_SIMILARITY: f64 = 0.75;
const MAX_HEADERS: usize = 32;
const MAX_HEADER_BYTES: usize = 1024;
/// It spends at most one part in this many of a core.
const REST_FACTOR: u32 = 20;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(in crate::gateway) struct Unmatched {
    pub fact: String,
    pub remedy: String,
    has_near_names: bool,
}

#[derive(Default)]
pub(in crate::gateway) struct UnmatchedGlobs {
    /// The latest different values of `toolgate-deny`.
    headers: Mutex<IndexSet<Vec<u8>>>,
    pub(in crate::gateway::api) found: Mutex<Vec<Unmatched>>,
}

/// `names` are all that the globs could be about.
pub(super) fn among<'a>(
    globs: impl IntoIterator<Item = (String, &'a Glob)>,
    names: &BTreeSet<String>,
) -> Vec<Unmatched> {
    let mut matching = HashSet::new();
    let unmatched = globs.into_iter().filter(|(_, glob)| {
        let pattern = &glob.pattern;
        let matches =
            matching.contains(pattern.as_str()) || names.iter().any(|it| pattern.matches(it));
        matching.extend(matches.then_some(pattern.as_str()));
        !matches
    });
    let reports = unmatched.take(MAX_REPORTS).map(|(place, glob)| {
        let near = near_names(glob, names);
        Unmatched {
            fact: format!("\"{glob}\" in {place} matches no offered tool, so it has no effect."),
            remedy: match &near[..] {
                [] => "Check its spelling, unless that tool's provider is just away.".into(),
                near => format!("Did you mean {}?", near.join(" or ")),
            },
            has_near_names: !near.is_empty(),
        }
    });
    reports.collect()
}

/// The usual mistake is to leave out the server's prefix, and the next a typo.
fn near_names<'a>(glob: &Glob, names: &'a BTreeSet<String>) -> Vec<&'a str> {
    let text = glob.to_string().to_lowercase();
    let (literal, lowercase) = (text.replace(['*', '?'], ""), text.parse::<Glob>().ok());
    let similarity = |name: &str| {
        let name = name.to_lowercase();
        let short = name.split_once("__").map_or(&*name, |it| it.1);
        let of = |it: &str| match lowercase.as_ref().is_some_and(|glob| glob.pattern.matches(it)) {
            true => 1.0,
            false if text.ends_with('*') => strsim::normalized_damerau_levenshtein(
                &literal,
                it.get(..literal.len()).unwrap_or(it),
            ),
            false => strsim::normalized_damerau_levenshtein(&literal, it),
        };
        of(&name).max(of(short))
    };
    let mut near = Vec::from_iter(
        names.iter().map(|it| (similarity(it), &**it)).filter(|it| it.0 >= MIN_SIMILARITY),
    );
    near.sort_by(|a, b| b.0.total_cmp(&a.0));
    near.into_iter().take(MAX_NEAR_NAMES).map(|it| it.1).collect()
}

impl UnmatchedGlobs {
    pub(in crate::gateway::api) fn note_header(&self, value: &[u8]) {
        // No request waits for another's note.
        let Some(mut headers) = self.headers.try_lock() else { return };
        if value.len() <= MAX_HEADER_BYTES && !headers.contains(value) {
            if headers.len() >= MAX_HEADERS {
                headers.shift_remove_index(0);
            }
            headers.insert(value.into());
        }
    }

    /// Never ends. Logs each once, until it has matched again.
    pub async fn keep_checking(&self, authority: Arc<Authority>, registry: Arc<Registry>) {
        let (mut checked, mut logged, mut quiet_checks) = (None, HashSet::new(), 0);
        loop {
            sleep(CHECK_INTERVAL).await;
            let (policy, headers) = (Arc::clone(&authority.policy()), self.headers.lock().clone());
            let state = Some((
                registry.changes.load(Relaxed),
                Arc::as_ptr(&policy).addr(),
                headers.clone(),
            ));
            if state != checked.as_ref().map(|it: &(_, _)| &it.0).cloned() {
                checked = state.map(|it| (it, policy.clone()));
                let (snapshot, began) = (registry.snapshot(), tokio::time::Instant::now());
                let checking = spawn_blocking(move || {
                    let lists = headers.iter().map(|it| String::from_utf8_lossy(it).into_owned());
                    let sent: Vec<Glob> = lists
                        .flat_map(|it| {
                            Vec::from_iter(it.split(',').flat_map(|it| it.trim().parse()))
                        })
                        .collect();
                    let mut configured = policy.guarding_globs();
                    configured.sort_by(|a, b| a.0.cmp(&b.0));
                    let names = if configured.is_empty() && sent.is_empty() {
                        BTreeSet::new()
                    } else {
                        snapshot.all_names()
                    };
                    let sent = among(
                        sent.iter().map(|it| ("a caller's toolgate-deny header".into(), it)),
                        &names,
                    );
                    // Hosts send one list to any gateway, so only a likely mistake counts there.
                    Vec::from_iter(
                        among(configured, &names)
                            .into_iter()
                            .chain(sent.into_iter().filter(|it| it.has_near_names)),
                    )
                });
                let found = checking.await.unwrap_or_default();
                if std::mem::replace(&mut *self.found.lock(), found.clone()) != found {
                    quiet_checks = 0;
                }
                sleep(began.elapsed() * REST_FACTOR).await;
            }
            quiet_checks += 1;
            if quiet_checks == CHECKS_BEFORE_LOGGING {
                let now = HashSet::from_iter(self.found.lock().iter().cloned());
                now.difference(&logged)
                    .for_each(|it: &Unmatched| warn!("{} {}", it.fact, it.remedy));
                logged = now;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_prefix_a_wrong_case_and_a_typo_each_find_their_tool() {
        let names = ["own__drop_table", "own__list_tables", "grep"].map(String::from).into();
        for (glob, expected) in [
            ("drop_table", &["own__drop_table"][..]),
            ("drop_*", &["own__drop_table"]),
            ("GREP", &["grep"]),
            ("own__drop_tabel", &["own__drop_table"]),
            ("onw__*", &["own__drop_table", "own__list_tables"]),
            ("send_mail", &[]),
        ] {
            assert_eq!(near_names(&glob.parse().unwrap(), &names), expected, "{glob}");
        }
    }
}
