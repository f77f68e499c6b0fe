//! Random sequences of attach, register and drop never break a rule of the catalog.
//!
//! The model knows only what providers sent and were told.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::FutureExt;
use proptest::{collection::vec, prelude::*};

use super::{BundleId, Differences, ResolvedTool, Revision, *};
use crate::{
    gateway::{
        auth::{Authority, Caller},
        config::Settings,
        seeded,
    },
    proto::v1,
};

const SCOPES: [&str; 3] = ["red", "blue", "*"];
const NAMES: [&str; 6] = ["a", "b", "c", "d", "lsp", "compact"];

/// Each name's version. Version 0 of `lsp` is its bare name, and any other is a conflict.
pub(super) type Tools = BTreeMap<&'static str, u8>;

#[derive(Debug, Clone)]
enum Step {
    Attach { scope: usize, instance: u8 },
    Register { stream: usize, bundle: u8, tools: Tools },
    Unregister { stream: usize, bundle: u8 },
    Drop { stream: usize },
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let name = prop_oneof![20 => 0..4usize, 2 => Just(4), 1 => Just(5)];
    let tools = vec((name.prop_map(|at| NAMES[at]), 0..2u8), 0..4).prop_map(Tools::from_iter);
    let step = prop_oneof![
        3 => (0..3usize, 0..3u8).prop_map(|(scope, instance)| Step::Attach { scope, instance }),
        8 => (0..8usize, 0..2u8, tools).prop_map(|(stream, bundle, tools)| Step::Register { stream, bundle, tools }),
        1 => (0..8usize, 0..2u8).prop_map(|(stream, bundle)| Step::Unregister { stream, bundle }),
        2 => (0..8usize).prop_map(|stream| Step::Drop { stream }),
    ];
    vec(step, 1..60)
}

#[derive(Debug, Clone)]
struct Told {
    scope: &'static str,
    tools: Tools,
    registered: usize,
    active: Option<BundleId>,
}

impl Told {
    fn clashes_with(&self, other: &Self) -> bool {
        self.tools.iter().filter(|(name, _)| **name != "lsp").any(|(name, version)| {
            other.tools.get(name).is_some_and(|theirs| match self.scope == other.scope {
                true => theirs != version,
                false => self.scope == "*" || other.scope == "*",
            })
        })
    }
}

struct World {
    admission: Admission,
    caller: Caller,
    catalog: Catalog,
    streams: Vec<(StreamId, &'static str)>,
    told: BTreeMap<(StreamId, String), Told>,
    /// What the queues would let through.
    live: BTreeSet<BundleId>,
}

impl World {
    fn take(&mut self, time: usize, step: Step) {
        let pick = |at: usize| self.streams.get(at % self.streams.len().max(1)).copied();
        let notices = match step {
            Step::Attach { scope, instance } => {
                let (id, scope) = (StreamId(NodeIndex::HERE, time as u64), SCOPES[scope]);
                self.catalog.attach(
                    id,
                    "p",
                    scope.parse().unwrap(),
                    Replica { owner: "".into(), instance: instance.to_string().into() },
                );
                return self.streams.push((id, scope));
            }
            Step::Register { stream, bundle, tools } => {
                let Some((id, scope)) = pick(stream) else { return };
                let checked =
                    self.admission.check(tools.iter().map(offer).collect(), None, |_| None);
                let notices = self.catalog.register(id, &bundle.to_string(), checked, None).notices;
                let (answer, told) = (
                    notices.iter().find(|it| it.status.is_some()).unwrap(),
                    Told { scope, tools, registered: time, active: None },
                );
                assert_eq!(answer.stream, id, "each Register is answered, and first");
                let forbidden = told.tools.contains_key("compact")
                    || told.tools.get("lsp") == Some(&1)
                    || self.active().any(|other| other.scope != scope && told.clashes_with(other));
                assert_eq!(
                    answer.status.as_ref().unwrap().state() == BundleState::Rejected,
                    forbidden
                );
                if !forbidden {
                    self.told.insert((id, bundle.to_string()), told);
                }
                notices
            }
            Step::Unregister { stream, bundle } => {
                let Some((id, _)) = pick(stream) else { return };
                self.told.remove(&(id, bundle.to_string()));
                self.catalog.unregister(id, &bundle.to_string()).notices
            }
            Step::Drop { stream } => {
                let Some((id, _)) = pick(stream) else { return };
                self.streams.retain(|stream| stream.0 != id);
                self.told.retain(|key, _| key.0 != id);
                self.catalog.detach(id).notices
            }
        };
        self.hear(time, notices);
    }

    fn hear(&mut self, time: usize, notices: Vec<Notice>) {
        for Notice { stream, retired, activated, status } in notices {
            assert!(retired.is_none_or(|old| self.live.remove(&old)));
            let Some(id) = activated else { continue };
            let status = status.unwrap();
            assert_eq!(status.state(), BundleState::Active);
            let key = (stream, status.bundle);
            let registered = self.told[&key].registered;
            if registered < time {
                self.assert_blocked(|standby| standby.registered < registered, "oldest first");
            }
            assert_eq!(self.told.get_mut(&key).unwrap().active.replace(id), None);
            self.live.insert(id);
        }
    }

    fn active(&self) -> impl Iterator<Item = &Told> {
        self.told.values().filter(|told| told.active.is_some())
    }

    fn assert_blocked(&self, among: impl Fn(&Told) -> bool, rule: &str) {
        for standby in self.told.values().filter(|told| told.active.is_none() && among(told)) {
            assert!(
                self.active().any(|holder| standby.clashes_with(holder)),
                "{rule}: {standby:?}"
            );
        }
    }

    fn check(&self, before: &Snapshot) {
        assert_eq!(self.live, self.active().filter_map(|told| told.active).collect());
        assert!(self.active().all(|a| self.active().all(|b| !a.clashes_with(b))), "one definition");
        self.assert_blocked(|_| true, "a standby that fits takes over");

        let now = self.catalog.snapshot();
        for workspace in ["red", "blue"] {
            let mut caller = self.caller.clone();
            caller.workspace = workspace.parse().unwrap();
            let visible = || self.active().filter(|told| [workspace, "*"].contains(&told.scope));
            let mut expected: Tools = visible().flat_map(|told| told.tools.clone()).collect();
            expected.extend([("lsp", 0), ("web_fetch", 0), ("web_search", 0)]);
            let listing = now.list(&caller);
            let listed =
                listing.0.iter().map(|it| (it.name.as_str(), u8::from(it.tool.title == "1")));
            assert_eq!(Vec::from_iter(listed), Vec::from_iter(expected.clone()));
            let known = Differences::default();
            let revision_after = |steps: &[&Snapshot]| {
                let mut revision = Revision::default();
                let each = steps.iter().map(|&snapshot| {
                    let update = revision.update_to(Arc::new(snapshot.clone()), &caller, &known);
                    revision.apply(update, &caller)
                });
                Vec::from_iter(each).pop()
            };
            let digests = |it: &Snapshot| {
                Vec::from_iter(it.list(&caller).0.iter().map(|it| it.tool.digest.clone()))
            };
            assert_eq!(revision_after(&[before, &now]), revision_after(&[&now]));
            assert_eq!(
                revision_after(&[before]) == revision_after(&[&now]),
                digests(before) == digests(&now)
            );

            for name in NAMES {
                let found = now.find(&caller, name);
                assert_eq!(
                    found.is_some(),
                    expected.contains_key(name),
                    "listing and calling agree"
                );
                let routes = found.iter().flat_map(ResolvedTool::routes).map(|route| route.bundle);
                let holders = visible().filter(|told| told.tools.contains_key(name));
                assert_eq!(
                    BTreeSet::from_iter(routes),
                    holders.filter_map(|told| told.active).collect()
                );
                for served in found.iter().flat_map(|found| found.tiers.iter().flatten()) {
                    for route in served.routes() {
                        let newer = |it: &Route| {
                            it.source.replica == route.source.replica
                                && it.source.stream > route.source.stream
                        };
                        assert_eq!(route.superseded, served.routes().iter().any(newer));
                    }
                }
            }
        }
    }
}

pub(super) fn offer((&name, &version): (&&str, &u8)) -> v1::Offer {
    let mut tool = v1::Tool { name: name.into(), ..v1::Tool::default() };
    if (name, version) != ("lsp", 0) {
        (tool.title, tool.input_schema_json) = (version.to_string(), "{}".into());
    }
    v1::Offer { tool: Some(tool), ..v1::Offer::default() }
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn no_sequence_breaks_a_rule(steps in steps()) {
        let admission = Admission::new(&Settings::default());
        let catalog = Catalog::new(&admission, None);
        let (authority, headers) = (Authority::new(&Settings::default()).unwrap(), Default::default());
        let anonymous = authority.identify(&headers).now_or_never().unwrap().unwrap();
        let caller = Caller::new(anonymous, &headers).unwrap();
        let (streams, told, live) = Default::default();
        let mut world = World { admission, caller, catalog, streams, told, live };
        let ending = std::iter::repeat_n(Step::Drop { stream: 0 }, steps.len());
        for (time, step) in steps.into_iter().chain(ending).enumerate() {
            let before = world.catalog.snapshot();
            world.take(time, step);
            world.check(&before);
        }
        prop_assert!(world.catalog.streams.is_empty() && world.catalog.bundles.is_empty());
    }
}
