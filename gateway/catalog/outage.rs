//! What a node goes by while it cannot reach etcd.

use std::collections::{HashMap, HashSet};

use super::{Bundle, NodeIndex, Offer};
use crate::proto::{Scope, ToolName};

/// Microseconds. Longer than it takes to notice that etcd is gone.
const REMEMBERED_FOR: u64 = 10_000_000;

#[derive(Debug, Default)]
pub(super) struct Fallback {
    /// The nodes that do reach etcd. They can give a free name away at any time.
    pub nodes_with_etcd: HashSet<NodeIndex>,
    /// The digest that last held each name, and until when.
    last_holders: HashMap<(Scope, ToolName), (String, u64)>,
    swept: u64,
}

impl Fallback {
    pub(super) fn note_departure(&mut self, bundle: &Bundle, now: u64) {
        for Offer { definition, .. } in bundle.contested() {
            let name = (bundle.source.scope.clone(), definition.name.clone());
            self.last_holders.insert(name, (definition.digest().into(), now));
        }
    }

    /// Only while etcd is there. Without it no name is new, so the map cannot grow.
    pub(super) fn sweep(&mut self, now: u64) {
        if now > self.swept + REMEMBERED_FOR {
            self.swept = now;
            self.last_holders.retain(|_, (_, left)| *left + REMEMBERED_FOR > now);
        }
    }

    /// Whether its names were last its own, and nobody can have been given them since.
    pub(super) fn lets_return(&self, bundle: &Bundle) -> bool {
        let was_its = |Offer { definition, .. }: &Offer| {
            let name = (bundle.source.scope.clone(), definition.name.clone());
            self.last_holders.get(&name).is_some_and(|(digest, _)| digest == definition.digest())
        };
        self.nodes_with_etcd.is_empty() && bundle.contested().all(was_its)
    }
}
