//! Notices that two processes of one server list a tool differently, as they do after an upgrade.
//!
//! A subject's process must not run a new tool under the listed one's digest, which may be pinned.

use std::sync::Arc;

use super::listing::Listing;

/// What the listing connection has said.
#[derive(Default)]
pub(super) struct Listed {
    first: Arc<Listing>,
    latest: Arc<Listing>,
    starts: u64,
    /// The start that a subject's process has last disagreed with, if none has agreed since.
    disputed: Option<u64>,
    /// Each process words its tools anew, so a difference says nothing.
    varies: bool,
}

impl Listed {
    /// Returns whether it has tools that the start before it did not.
    pub(super) fn note_start(&mut self, listing: &Arc<Listing>) -> bool {
        let is_new = listing.iter().any(|it| !self.first.contains(it) && !self.latest.contains(it));
        (self.first, self.latest) = (listing.clone(), listing.clone());
        self.starts += 1;
        is_new && !self.varies
    }

    pub(super) fn note_change(&mut self, listing: &Arc<Listing>) {
        self.latest = listing.clone();
    }

    pub(super) fn is_worth_comparing(&self) -> bool {
        !self.varies && !self.latest.is_empty()
    }

    /// Whether the listing connection must start again before a process with `own` may serve.
    pub(super) fn is_outdated_by(&mut self, own: &Listing) -> bool {
        let listed = || self.latest.iter().chain(&*self.first).flatten();
        let differs = own
            .iter()
            .flatten()
            .any(|tool| listed().any(|it| it.name == tool.name) && !listed().any(|it| it == tool));
        self.varies |= differs && self.disputed.is_some_and(|it| it < self.starts);
        self.disputed = differs.then_some(self.starts);
        differs && !self.varies
    }

    pub(super) fn is_outdated(&self) -> bool {
        self.disputed == Some(self.starts) && !self.varies
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::providers::mcp::listing::ListedTool;

    fn listing(name: &str, description: &str) -> Arc<Listing> {
        let (name, description) = (name.into(), description.into());
        Arc::new(vec![Ok(ListedTool { name, description, ..ListedTool::default() })])
    }

    #[test]
    fn an_upgrade_costs_one_restart_and_so_does_a_server_whose_every_process_differs() {
        let mut listed = Listed::default();
        listed.note_start(&listing("t", "1"));
        assert!(!listed.is_outdated_by(&listing("added in a session", "")));
        for edition in ["2", "3"].map(|it| listing("t", it)) {
            assert!(listed.is_outdated_by(&edition) && listed.is_outdated_by(&edition));
            assert!(listed.is_outdated() && listed.note_start(&edition) && !listed.is_outdated());
            assert!(!listed.is_outdated_by(&edition));
        }
        assert!(listed.is_outdated_by(&listing("t", "process 4")));
        listed.note_start(&listing("t", "process 5"));
        assert!(!listed.is_outdated_by(&listing("t", "process 6")));
        assert!(!listed.is_outdated() && !listed.is_worth_comparing());
    }
}
