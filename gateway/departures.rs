//! Remembers when each tool last lost a provider, for `toolgate why`.

use std::{collections::VecDeque, sync::Arc, time::SystemTime};

use super::catalog::Bundle;
use crate::proto::{Scope, ToolName};

/// Counted in tool names, so that it bounds memory.
const MOST_NAMES: usize = 100_000;

pub(super) struct Departure {
    pub scope: Scope,
    pub provider: String,
    pub tools: Vec<ToolName>,
    pub cause: String,
    pub at: SystemTime,
}

/// The newest come first.
#[derive(Default)]
pub(super) struct Departures {
    all: VecDeque<Arc<Departure>>,
    names: usize,
}

impl Departures {
    pub(super) fn record(&mut self, bundle: &Bundle, cause: &str) {
        if bundle.offers.is_empty() {
            return;
        }
        let departure = Departure {
            scope: bundle.source.scope.clone(),
            provider: bundle.source.provider.clone(),
            tools: bundle.names().cloned().collect(),
            cause: cause.into(),
            at: SystemTime::now(),
        };
        self.names += departure.tools.len();
        self.all.push_front(Arc::new(departure));
        while self.names > MOST_NAMES {
            self.names -= self.all.pop_back().map_or(self.names, |oldest| oldest.tools.len());
        }
    }

    pub(super) fn last(
        &self,
        tool: &str,
        counts: impl Fn(&Scope) -> bool,
    ) -> Option<Arc<Departure>> {
        let had_it = |it: &&Arc<Departure>| {
            counts(&it.scope) && it.tools.iter().any(|name| name.as_str() == tool)
        };
        self.all.iter().find(had_it).cloned()
    }
}
