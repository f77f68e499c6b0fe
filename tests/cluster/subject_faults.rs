//! Under the schedule of `faults.rs`, no subject gets another's process of a bridged server, and
//! none gets a different one of its own without being told.

use std::{collections::HashMap, time::Duration};

use fastrand::Rng;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{faults::Entrances, *};
use crate::{
    access::secret,
    bridge::{Unruly, listed},
};

pub const BRIDGED: &str = "s__t";

pub fn server_folder() -> TempDir {
    folder(&[("tools.json", &json!([listed("t")]).to_string())])
}

pub fn bridge(program: &str, folder: &TempDir, urls: &str) -> Process {
    let mut command =
        toolgate_at(program, ["provide", "mcp", "--name", "s", "--gateway", urls, "--"]);
    command.env("TOOLGATE_TOKEN", secret("admin")).args(Unruly::command());
    Process::start(command.current_dir(folder.path()))
}

#[derive(Debug)]
pub struct Answer {
    /// The name of the process, or a code.
    outcome: Result<String, String>,
    /// The released nodes know nothing of where a subject's state is.
    were_all_upgraded: bool,
}

pub async fn keep_calling(
    nodes: Entrances,
    subject: usize,
    mut random: Rng,
    done: CancellationToken,
) -> Vec<Answer> {
    let mut answers = Vec::new();
    while !done.is_cancelled() {
        let were_all_upgraded = (0..3).all(|it| nodes.is_upgraded(it));
        let call =
            Call::new(BRIDGED, json!({"do": "name the run"})).timeout(Duration::from_secs(10));
        if let Ok(result) = nodes.clients[random.usize(..3)][subject].call(call).await {
            let outcome = result.code().map_or(Ok(result.text()), |it| Err(it.into()));
            answers.push(Answer { outcome, were_all_upgraded });
        }
        sleep(Duration::from_millis(100)).await;
    }
    answers
}

/// Takes each subject's answers.
pub fn check(subjects: &[Vec<Answer>]) {
    let (mut owners, mut told) = (HashMap::new(), 0);
    for (subject, answers) in subjects.iter().enumerate() {
        let mut known = None;
        for (at, answer) in answers.iter().enumerate() {
            match answer.outcome.as_deref().map_err(String::as_str) {
                Ok(process) => {
                    assert_eq!(
                        *owners.entry(process).or_insert(subject),
                        subject,
                        "{process} is shared"
                    );
                    let around = &answers[at.saturating_sub(12)..=at];
                    assert!(known.is_none_or(|it| it == process), "moved untold: {around:#?}");
                    known = Some(process).filter(|_| answer.were_all_upgraded);
                }
                // The notice can be the very answer that is lost.
                Err(code @ ("MCP_STATE_LOST" | "OUTCOME_UNKNOWN" | "TOOL_TIMEOUT")) => {
                    (known, told) = (None, told + usize::from(code == "MCP_STATE_LOST"));
                }
                Err(_) => {}
            }
        }
    }
    let is_refused = |it: &&Answer| it.outcome == Err("CLUSTER_UNAVAILABLE".into());
    let refused = subjects.iter().flatten().filter(is_refused).count();
    let calls: usize = subjects.iter().map(Vec::len).sum();
    println!(
        "{calls} bridged calls, {} processes, {told} notices of lost state, {refused} with CLUSTER_UNAVAILABLE",
        owners.len()
    );
    assert!(owners.len() >= subjects.len());
}
