//! The extras of all active bundles, and what one caller finds among them.
//!
//! Their names are not contested, so a prompt never puts a bundle's tools on standby. Where two
//! bundles have one name or URI, the older one's is listed and served.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use rpds::RedBlackTreeMapSync;
use serde_json::value::RawValue;

use super::{
    Bundle, Extras, ReplicaSet, ResolvedTool, Route,
    changes::ChangeLog,
    extras::{Item, sum},
    replica_set::{ReplicaRoutes, scopes_of},
};
use crate::{
    gateway::auth::Caller,
    proto::{
        Scope,
        extras::{MAX_URI_BYTES, namespace},
        uri_template,
        v1::{ItemKind, Method, SecretNeeds, UnlistedResources},
    },
};

const PAGE_ITEMS: usize = 1000;
const PAGE_BYTES: usize = 2 << 20;
/// With the version of the format: the last key of a page follows, in Base64.
const CURSOR_PREFIX: &str = "1.";
const MAX_INSTRUCTIONS_BYTES: usize = 1 << 20;

/// The bundles whose extras are equal.
#[derive(Debug, Clone)]
struct Group {
    extras: Arc<Extras>,
    routes: ReplicaRoutes,
}

impl Group {
    fn age(&self) -> impl Ord {
        (self.routes.values().map(Route::age).min(), self.extras.digest)
    }
}

#[derive(Debug, Clone, Default)]
pub(in crate::gateway) struct ExtrasIndex {
    by_digest: RedBlackTreeMapSync<(Scope, u128), Group>,
    /// The groups that have come or gone.
    changes: ChangeLog<u128>,
}

/// Each changes when the caller's list does. Templates count as resources.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(in crate::gateway) struct ListSums {
    pub prompts: u64,
    pub resources: u64,
}

pub(in crate::gateway) struct Page<'a> {
    pub items: Vec<&'a RawValue>,
    pub next_cursor: Option<String>,
}

impl Page<'_> {
    pub fn bytes(&self) -> usize {
        self.items.iter().map(|it| it.get().len()).sum()
    }
}

/// Why a bundle would be sent a request. The first that any has decides.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    Listed,
    FitsTemplate,
    InNamespace,
    KnownScheme,
    Any,
}

impl ExtrasIndex {
    pub(super) fn add(&mut self, bundle: &Bundle) {
        self.change(bundle, |routes, route| routes.insert_mut(route.key(), route));
    }

    pub(super) fn remove(&mut self, bundle: &Bundle) {
        self.change(bundle, |routes, route| _ = routes.remove_mut(&route.key()));
    }

    pub(super) fn keep_during_handover(&mut self, bundle: &Bundle) {
        self.change(bundle, |routes, route| {
            if routes.is_empty() {
                routes.insert_mut(route.key(), Route { awaits_handover: true, ..route });
            }
        });
    }

    fn change(&mut self, bundle: &Bundle, change: impl FnOnce(&mut ReplicaRoutes, Route)) {
        let (Some(extras), source) = (&bundle.extras, &bundle.source) else { return };
        let key = (source.scope.clone(), extras.digest);
        let new = || Group { extras: extras.clone(), routes: ReplicaRoutes::default() };
        let mut group = self.by_digest.get(&key).cloned().unwrap_or_else(new);
        change(&mut group.routes, Route::new(bundle.id, source, &extras.offer, source.attached));
        if group.routes.is_empty() == self.by_digest.contains_key(&key) {
            self.changes.add(&key.0, &key.1);
        }
        match group.routes.is_empty() {
            true => _ = self.by_digest.remove_mut(&key),
            false => self.by_digest.insert_mut(key, group),
        }
    }

    /// As allow and deny lists name them.
    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.by_digest.values().flat_map(|Group { extras, .. }| {
            let prompts = extras.items(ItemKind::Prompt).iter().map(|it| &*it.key);
            prompts.chain([&*extras.resources_name])
        })
    }

    /// Whether nothing has changed between the two. It costs nothing.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.by_digest.ptr_eq(&other.by_digest)
    }

    /// The workspace's own, and then the shared ones.
    fn groups(&self, caller: &Caller) -> impl Iterator<Item = (&(Scope, u128), &Group)> + use<'_> {
        scopes_of(caller)
            .into_iter()
            .flat_map(|scope| self.by_digest.range((scope.clone(), 0)..=(scope, u128::MAX)))
    }

    /// Those that the caller's prompts and resources need, if it may use any.
    pub fn secret_needs(&self, caller: &Caller) -> impl Iterator<Item = &SecretNeeds> {
        let all = self.groups(caller).map(|(_, group)| &*group.extras);
        all.filter(|it| caller.access_beside(&it.tools).allows(&it.resources_name))
            .filter_map(|it| it.offer.terms.secrets.as_ref())
    }

    fn oldest_first(&self, caller: &Caller) -> Vec<&Extras> {
        let mut groups = Vec::from_iter(self.groups(caller));
        groups.sort_by_cached_key(|((scope, _), group)| (scope, group.age()));
        groups.into_iter().map(|(_, group)| &*group.extras).collect()
    }

    /// `sums` are the caller's as of `earlier`. Only the bundles that differ are looked into.
    pub fn sums_since(&self, earlier: &Self, mut sums: ListSums, caller: &Caller) -> ListSums {
        let scopes = scopes_of(caller);
        let changed = match self.changes.since(earlier.changes.end()) {
            Some(changes) => {
                BTreeSet::from_iter(changes.into_iter().filter(|it| scopes.contains(&it.0)))
            }
            None => {
                self.groups(caller).chain(earlier.groups(caller)).map(|it| it.0.clone()).collect()
            }
        };
        let add: fn(u64, u64) -> u64 = u64::wrapping_add;
        let steps = [(self, earlier, add), (earlier, self, u64::wrapping_sub)];
        for (with, without, step) in steps {
            let keys = changed.iter().filter(|it| !without.by_digest.contains_key(it));
            for Group { extras, .. } in keys.filter_map(|it| with.by_digest.get(it)) {
                let access = caller.access_beside(&extras.tools);
                let prompts =
                    extras.items(ItemKind::Prompt).iter().filter(|it| access.allows(&it.key));
                sums.prompts = step(sums.prompts, sum(prompts));
                if access.allows(&extras.resources_name) {
                    sums.resources = step(sums.resources, extras.resources_sum);
                }
            }
        }
        sums
    }

    pub fn sums(&self, caller: &Caller) -> ListSums {
        self.sums_since(&Self::default(), ListSums::default(), caller)
    }

    /// A cursor is a place in the order of keys, so it is good at any node and across any change.
    /// None if it is not one of ours.
    pub fn page(&self, caller: &Caller, kind: ItemKind, cursor: &str) -> Option<Page<'_>> {
        let after = match cursor {
            "" => String::new(),
            _ => String::from_utf8(
                BASE64_URL_SAFE_NO_PAD.decode(cursor.strip_prefix(CURSOR_PREFIX)?).ok()?,
            )
            .ok()?,
        };
        let mut first = BTreeMap::<&str, &Item>::new();
        for extras in self.oldest_first(caller) {
            let (items, access) = (extras.items(kind), caller.access_beside(&extras.tools));
            if kind != ItemKind::Prompt && !access.allows(&extras.resources_name) {
                continue;
            }
            let later = items[items.partition_point(|it| it.key <= after)..].iter();
            for item in later.filter(|it| kind != ItemKind::Prompt || access.allows(&it.key)) {
                if first.len() > PAGE_ITEMS
                    && first.last_key_value().is_some_and(|it| *it.0 < &*item.key)
                {
                    break;
                }
                first.entry(&item.key).or_insert(item);
                if first.len() > PAGE_ITEMS + 1 {
                    first.pop_last();
                }
            }
        }
        let mut bytes = 0;
        let has_room = |item: &&Item| {
            let has_room = bytes < PAGE_BYTES;
            bytes += item.json.get().len();
            has_room
        };
        let items = Vec::from_iter(first.values().copied().take(PAGE_ITEMS).take_while(has_room));
        let last = items.last().filter(|_| items.len() < first.len());
        let next_cursor =
            last.map(|it| format!("{CURSOR_PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(&it.key)));
        Some(Page { items: items.iter().map(|it| &*it.json).collect(), next_cursor })
    }

    /// Each server's under its name. Empty if none has any.
    pub fn instructions(&self, caller: &Caller) -> String {
        let mut by_server = BTreeMap::new();
        for extras in self.oldest_first(caller).into_iter().filter(|it| !it.instructions.is_empty())
        {
            if caller.access_beside(&extras.tools).allows_instructions(&extras.resources_name) {
                by_server.entry(extras.server.as_str()).or_insert(&extras.instructions);
            }
        }
        let mut text = String::new();
        for (server, instructions) in by_server {
            if text.len() > MAX_INSTRUCTIONS_BYTES {
                return text
                    + "The instructions of further servers are left out, for their length.";
            }
            text.extend(["# Server: ", server, "\n\n", instructions, "\n\n"]);
        }
        text.trim_end().into()
    }

    /// The server that gets a request about this prompt or URI, and its replicas.
    pub fn find(
        &self,
        caller: &Caller,
        method: Method,
        key: &str,
    ) -> Option<(Arc<Extras>, ResolvedTool)> {
        let is_prompt = matches!(method, Method::GetPrompt | Method::CompletePrompt);
        let namespace = namespace::unwrap(key).map(|it| it.0);
        let owns = |it: &Extras| {
            it.unlisted == UnlistedResources::InNamespace && Some(it.server.as_str()) == namespace
        };
        // No other server can take over a URI by listing it.
        let has_owner = self.groups(caller).any(|(_, it)| owns(&it.extras));
        let claims = self.groups(caller).filter(|_| key.len() <= MAX_URI_BYTES).filter_map(
            |((scope, _), group)| {
                let extras = &*group.extras;
                let (claim, name) = match is_prompt {
                    true => (extras.item(ItemKind::Prompt, key).map(|_| Claim::Listed)?, key),
                    false if has_owner && !owns(extras) => return None,
                    false => (
                        claim_to(extras, key).or(has_owner.then_some(Claim::InNamespace))?,
                        &*extras.resources_name,
                    ),
                };
                caller.access_beside(&extras.tools).allows(name).then_some(((claim, scope), group))
            },
        );
        let claims = Vec::from_iter(claims);
        let (rank, best) = claims.iter().min_by_key(|(rank, group)| (*rank, group.age()))?;
        // A prompt is served only by those who list it alike.
        let prompt = |it: &Group| it.extras.item(ItemKind::Prompt, key).map(|it| it.digest);
        let replicas = claims.iter().filter(|(its, it)| {
            its == rank && it.extras.server == best.extras.server && prompt(it) == prompt(best)
        });
        let mut routes = ReplicaRoutes::default();
        replicas
            .flat_map(|(_, it)| it.routes.values())
            .for_each(|it| routes.insert_mut(it.key(), it.clone()));
        let definition = best.extras.offer.definition.clone();
        let tiers = [Some(Arc::new(ReplicaSet::new(definition.clone(), routes))), None];
        Some((best.extras.clone(), ResolvedTool { definition, tiers }))
    }
}

fn claim_to(extras: &Extras, uri: &str) -> Option<Claim> {
    let (resources, templates) =
        (extras.items(ItemKind::Resource), extras.items(ItemKind::ResourceTemplate));
    let scheme = uri.split_inclusive(':').next().unwrap_or_default();
    if extras
        .item(ItemKind::Resource, uri)
        .or(extras.item(ItemKind::ResourceTemplate, uri))
        .is_some()
    {
        Some(Claim::Listed)
    } else if templates.iter().any(|it| uri_template::variables(&it.key, uri).is_some()) {
        Some(Claim::FitsTemplate)
    } else if extras.unlisted != UnlistedResources::Any {
        None
    } else if resources.iter().chain(templates).any(|it| it.key.starts_with(scheme)) {
        Some(Claim::KnownScheme)
    } else {
        Some(Claim::Any)
    }
}
