//! The replicas among which a call chooses.

use foldhash::HashMap;
use parking_lot::RwLock;

use super::Route;

/// Among so few, choosing again is as quick as remembering the choice.
const FEW_REPLICAS: usize = 8;
/// So that the choices take about as much memory as the routes do.
const REMEMBERED_PER_REPLICA: usize = 8;

/// The able routes of the best priority, by their places in a replica set. There is at least one.
#[derive(Debug)]
pub(in crate::gateway) struct Candidates {
    pub oldest: usize,
    pub here: Vec<usize>,
    pub elsewhere: Vec<usize>,
    remembered: RwLock<HashMap<u64, usize>>,
}

impl Candidates {
    pub fn among(routes: &[Route], is_able: impl Fn(&Route) -> bool) -> Option<Self> {
        let able = (0..routes.len()).filter(|&it| !routes[it].superseded && is_able(&routes[it]));
        let mut best = Vec::from_iter(able);
        let priority = best.iter().map(|&it| routes[it].terms.priority).min()?;
        best.retain(|&it| routes[it].terms.priority == priority);
        let oldest = *best.iter().min_by_key(|&&it| routes[it].age())?;
        let (here, elsewhere) = best.into_iter().partition(|&it| routes[it].is_here());
        Some(Self { oldest, here, elsewhere, remembered: RwLock::default() })
    }

    pub fn count(&self) -> usize {
        self.here.len() + self.elsewhere.len()
    }

    /// The one with the highest score. Calls with the same key must score each alike.
    pub fn highest<S: Ord>(&self, key: impl FnOnce() -> u64, score: impl Fn(usize) -> S) -> usize {
        let all = self.here.iter().chain(&self.elsewhere).copied();
        let choose = || all.max_by_key(|&it| score(it)).unwrap_or(self.oldest);
        if self.count() <= FEW_REPLICAS {
            return choose();
        }
        let key = key();
        if let Some(&known) = self.remembered.read().get(&key) {
            return known;
        }
        let (chosen, mut remembered) = (choose(), self.remembered.write());
        if remembered.len() >= REMEMBERED_PER_REPLICA * self.count() {
            remembered.clear();
        }
        remembered.insert(key, chosen);
        chosen
    }
}
