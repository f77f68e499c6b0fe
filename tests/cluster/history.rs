//! What happened in a run under faults, and whether that keeps the rules.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use toolgate::proto::codes;

use super::subject_faults::BRIDGED;
use crate::harness::*;

const AGREEMENT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, PartialEq)]
pub enum Answer {
    Text(String),
    Code(String),
    /// The client's own word that it reached no node.
    NotSent,
}

#[derive(Debug, Clone, Default)]
pub struct History {
    /// By id: the tool, and the answers that the call got.
    pub calls: BTreeMap<u64, (String, Vec<Answer>)>,
    /// The id of each call that a provider started.
    pub runs: Vec<u64>,
    /// By revision.
    pub listings: BTreeMap<String, Vec<Tool>>,
    /// The pinned tools before the first fault.
    pub pinned: Vec<Tool>,
    /// After each round of faults, how long the nodes took to agree.
    pub recoveries: Vec<Duration>,
}

impl History {
    /// Each begins with the name of its rule.
    pub fn violations(&self) -> Vec<String> {
        let mut found = Vec::new();
        let mut runs = HashMap::<_, usize>::new();
        self.runs.iter().for_each(|id| *runs.entry(id).or_default() += 1);
        for (id, (tool, answers)) in &self.calls {
            let runs = runs.remove(id).unwrap_or_default();
            let rule = match &answers[..] {
                [] | [_, _, ..] => "one answer",
                _ if runs > 1 && !tool.ends_with("_again") => "at most once",
                [Answer::NotSent] if runs > 0 => "did not run",
                [Answer::Code(code)] if runs > 0 && codes::DID_NOT_RUN.contains(&&**code) => {
                    "did not run"
                }
                [Answer::Text(text)] if runs == 0 || *text != id.to_string() => "its own answer",
                _ => continue,
            };
            found.push(format!("{rule}: call {id} of {tool} ran {runs} times and got {answers:?}"));
        }
        found.extend(runs.keys().map(|id| format!("its own answer: nobody made call {id}")));

        for tools in self.listings.values() {
            let (pinned, offered): (Vec<_>, Vec<_>) = tools
                .iter()
                .filter(|it| it.name != BRIDGED)
                .cloned()
                .partition(|it| PINNED.contains(&&*it.name));
            if pinned != self.pinned {
                found.push(format!("pinned tools stay: {pinned:?}"));
            }
            let bundle = |tool: &Tool| tool.name.split('_').next().unwrap().to_owned();
            for tools in offered.chunk_by(|a, b| bundle(a) == bundle(b)) {
                let (bundle, edition) = (bundle(&tools[0]), &tools[0].description);
                let whole =
                    ["again", "once", edition].map(|it| (format!("{bundle}_{it}"), edition));
                if !tools.iter().map(|it| (it.name.clone(), &it.description)).eq(whole) {
                    found.push(format!("bundles move together: {tools:?}"));
                }
            }
        }
        let slow = self.recoveries.iter().filter(|&&took| took > AGREEMENT);
        found.extend(slow.map(|took| format!("nodes agree again: it took {took:?}")));
        found
    }

    pub fn summary(&self) -> String {
        let mut answers = BTreeMap::<_, usize>::new();
        for answer in self.calls.values().flat_map(|it| &it.1) {
            let kind = match answer {
                Answer::Text(_) => "ok",
                Answer::Code(code) => code,
                Answer::NotSent => "not sent",
            };
            *answers.entry(kind).or_default() += 1;
        }
        let mut recoveries = self.recoveries.clone();
        recoveries.sort();
        format!(
            "{} calls: {answers:?}. {} different listings. Agreement after {} rounds: median {:?}, longest {:?}",
            self.calls.len(),
            self.listings.len(),
            recoveries.len(),
            recoveries[recoveries.len() / 2],
            recoveries[recoveries.len() - 1],
        )
    }

    /// Shows that each check can fail, by planting its fault in a copy of this real history.
    pub fn assert_planted_faults_are_caught(&self) {
        let succeeded = |it: &&(String, Vec<Answer>)| {
            it.0.ends_with("_once") && matches!(it.1[0], Answer::Text(_))
        };
        let id = *self.calls.iter().find(|(_, it)| succeeded(it)).unwrap().0;
        let fullest = self.listings.iter().max_by_key(|it| it.1.len()).unwrap().0;
        let plant = |rule: &str, fault: &dyn Fn(&mut Self)| {
            let mut history = self.clone();
            fault(&mut history);
            let found = history.violations();
            assert!(found.len() == 1 && found[0].starts_with(rule), "{rule}: {found:?}");
        };
        let answered = |answers: Vec<Answer>| {
            move |it: &mut Self| it.calls.get_mut(&id).unwrap().1 = answers.clone()
        };
        let listed = |change: fn(&mut Vec<Tool>)| {
            move |it: &mut Self| change(it.listings.get_mut(fullest).unwrap())
        };
        plant("one answer", &answered(vec![]));
        plant("one answer", &answered(vec![Answer::NotSent; 2]));
        plant("at most once", &|it| it.runs.push(id));
        plant("did not run", &answered(vec![Answer::Code("UNKNOWN_TOOL".into())]));
        plant("did not run", &answered(vec![Answer::Code("OVERLOADED".into())]));
        plant("its own answer", &answered(vec![Answer::Text("another's".into())]));
        plant("bundles move together", &listed(|tools| _ = tools.remove(1)));
        plant("bundles move together", &listed(|tools| tools[1].description = "other".into()));
        plant("pinned tools stay", &listed(|tools| tools.retain(|it| it.name != "web_search")));
        plant("nodes agree again", &|it| it.recoveries.push(AGREEMENT * 2));
    }
}
