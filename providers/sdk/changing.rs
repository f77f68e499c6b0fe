//! A bundle whose tools change, and which becomes several if it outgrows the gateway's limits.

use std::{collections::HashMap, future::pending, sync::Arc};

use futures_util::{FutureExt, future::select_all};
use prost::Message as _;
use tokio::sync::watch;
use tracing::warn;

use super::{
    Extras,
    extras::OfferedExtras,
    registration::{Bundle, Tools},
};
use crate::proto::v1::Welcome;

#[derive(Debug, Clone)]
pub(super) struct ChangingBundle {
    name: String,
    pub tools: watch::Receiver<Tools>,
    extras: watch::Receiver<Extras>,
    /// The part that each tool is in. It stays there, since a move would withdraw it for a moment.
    part_by_tool: HashMap<String, usize>,
    parts: usize,
}

impl ChangingBundle {
    pub(super) fn new(
        name: &str,
        tools: watch::Receiver<Tools>,
        extras: watch::Receiver<Extras>,
    ) -> Self {
        Self { name: name.into(), tools, extras, part_by_tool: HashMap::new(), parts: 1 }
    }

    /// The current tools, as bundles named `name`, `name-2` and so on.
    pub(super) fn split(&mut self, limits: &Welcome) -> Vec<Bundle> {
        let tools = self.tools.borrow_and_update().clone();
        let mut sizes = vec![(0, 0); self.parts];
        let mut parts = vec![Vec::new(); self.parts];
        let earlier = std::mem::take(&mut self.part_by_tool);
        let (old, new): (Vec<_>, Vec<_>) =
            tools.iter().partition(|it| earlier.contains_key(&it.definition.name));
        for tool in old.into_iter().chain(new) {
            let (name, bytes) = (&tool.definition.name, tool.definition.encoded_len() as u64);
            // Half a message, so that definitions have room to grow.
            let has_room = |&(count, size): &(u32, u64)| {
                count < limits.max_tools_per_bundle && size + bytes <= limits.max_message_bytes / 2
            };
            let place = match limits.max_tools_per_bundle {
                0 => Some(0),
                _ => earlier.get(name).copied().or_else(|| sizes.iter().position(has_room)),
            };
            let place = place.unwrap_or(parts.len());
            sizes.resize(sizes.len().max(place + 1), (0, 0));
            parts.resize(sizes.len(), Vec::new());
            sizes[place] = (sizes[place].0 + 1, sizes[place].1 + bytes);
            parts[place].push(tool.clone());
            self.part_by_tool.insert(name.clone(), place);
        }
        self.parts = parts.len();
        let mut extras =
            self.extras.borrow_and_update().offer(&self.name).map(|it| fitted(it, limits));
        if let Some(extras) = extras.as_mut().filter(|_| self.parts > 1) {
            Arc::make_mut(&mut extras.wire).other_tools =
                parts[1..].iter().flatten().map(|it| it.definition.name.clone()).collect();
        }
        let bundles = parts.into_iter().zip(1..).map(|(tools, number)| Bundle {
            name: if number == 1 { self.name.clone() } else { format!("{}-{number}", self.name) },
            tools: tools.into(),
            extras: extras.take(),
            is_divisible: true,
            drops_drifted_tools: true,
        });
        bundles.collect()
    }
}

/// A message over the gateway's limit would end the stream, and the tools take up to half of one.
fn fitted(mut extras: OfferedExtras, limits: &Welcome) -> OfferedExtras {
    let fits = |it: &OfferedExtras| {
        limits.max_message_bytes == 0
            || it.wire.encoded_len() as u64 <= limits.max_message_bytes / 3
    };
    if !fits(&extras) {
        warn!(
            "the resources of {} are not listed: their list is too long for the gateway's limits.message_bytes",
            extras.wire.server
        );
        Arc::make_mut(&mut extras.wire).resources_json.clear();
    }
    if !fits(&extras) {
        warn!("the prompts, templates and instructions of {} are left out too", extras.wire.server);
        let wire = Arc::make_mut(&mut extras.wire);
        (wire.prompts_json, wire.templates_json, wire.instructions) = Default::default();
    }
    extras
}

/// The index of a bundle that has changed.
pub(super) async fn next_change(bundles: &mut [ChangingBundle]) -> usize {
    let mut changes = Vec::new();
    for (at, ChangingBundle { tools, extras, .. }) in bundles.iter_mut().enumerate() {
        changes
            .extend(tools.has_changed().is_ok().then(|| tools.changed().map(move |_| at).boxed()));
        changes.extend(
            extras.has_changed().is_ok().then(|| extras.changed().map(move |_| at).boxed()),
        );
    }
    if changes.is_empty() { pending().await } else { select_all(changes).await.0 }
}
