//! Three catalogs and a model of etcd, with every message delayed at random.
//!
//! Without faults, two definitions of a name are never active at once. With them, each node still
//! has one, and all agree once the faults are over.

use std::collections::BTreeMap;

use proptest::{collection::vec, prelude::*};

use super::{
    claims::exclude_each_other,
    properties::{Tools, offer},
    *,
};
use crate::gateway::{config::Settings, seeded};

const NODES: usize = 3;

#[derive(Debug, Clone)]
enum Step {
    Register {
        stream: u64,
        tools: Tools,
    },
    Drop {
        stream: u64,
    },
    /// Sends its next write, or has etcd carry that out, or hears etcd's next news.
    Plan,
    Commit,
    Hear,
    Follow(usize),
    // The rest are faults, and their ends.
    Unlink(usize),
    LoseEtcd {
        lease_expires: bool,
    },
    ReachEtcd,
    EmptyEtcd,
}

fn steps(fault_weight: u32) -> impl Strategy<Value = Vec<(usize, Step)>> {
    let name = proptest::sample::select(vec!["a", "b", "c"]);
    let tools = vec((name, 0..2u8), 1..3).prop_map(Tools::from_iter);
    let fault = prop_oneof![
        (0..NODES).prop_map(Step::Unlink),
        any::<bool>().prop_map(|lease_expires| Step::LoseEtcd { lease_expires }),
        Just(Step::ReachEtcd),
        Just(Step::EmptyEtcd),
    ];
    let usual = prop_oneof![
        3 => (0..3u64, tools).prop_map(|(stream, tools)| Step::Register { stream, tools }),
        1 => (0..3u64).prop_map(|stream| Step::Drop { stream }),
        4 => Just(Step::Plan),
        4 => Just(Step::Commit),
        6 => Just(Step::Hear),
        4 => (0..NODES).prop_map(Step::Follow),
    ];
    let step = (0..20u32, fault, usual)
        .prop_map(move |(die, fault, usual)| if die < fault_weight { fault } else { usual });
    vec((0..NODES, step), 1..200)
}

struct Member {
    catalog: Catalog,
    /// How much of etcd's log it has heard. None: it has no session.
    heard: Option<usize>,
    /// On its way to etcd, with the turn that it saw.
    write: Option<(Plan, usize)>,
    awaits_turn: bool,
    links: BTreeMap<usize, (NodeIndex, Exports)>,
}

struct World {
    admission: Admission,
    members: Vec<Member>,
    /// Each change of etcd, and whether it took a turn.
    log: Vec<(Vec<ClaimNews>, bool)>,
    links_made: u64,
}

impl World {
    fn new() -> Self {
        let admission = Admission::new(&Settings::default());
        let member = |at: usize| {
            let mut catalog = Catalog::new(&admission, Some(&at.to_string()));
            catalog.set_etcd_state(EtcdState::Open);
            Member { catalog, heard: Some(0), write: None, awaits_turn: false, links: [].into() }
        };
        Self { members: (0..NODES).map(member).collect(), admission, log: vec![], links_made: 0 }
    }

    fn stored(&self) -> Vec<ClaimNews> {
        let all = self.log.iter().flat_map(|it| &it.0);
        let last = BTreeMap::from_iter(all.map(|it| ((&it.node, &it.id), it)));
        last.into_values().filter(|it| it.claim.is_some()).cloned().collect()
    }

    fn delete(&mut self, doomed: impl Fn(&str) -> bool) {
        let gone = self.stored().into_iter().filter(|it| doomed(&it.node));
        self.log.push((gone.map(|it| ClaimNews { claim: None, ..it }).collect(), false));
    }

    fn take(&mut self, at: usize, step: Step) {
        let turns = |log: &[(_, bool)]| log.iter().filter(|it| it.1).count();
        let member = &mut self.members[at];
        match (step, member.heard) {
            (Step::Register { stream, tools }, _) => {
                let id = StreamId(NodeIndex::HERE, stream);
                if !member.catalog.streams.contains_key(&id) {
                    let replica =
                        Replica { owner: "".into(), instance: format!("{at}{stream}").into() };
                    member.catalog.attach(id, "p", Scope::Everyone, replica);
                }
                let checked =
                    self.admission.check(tools.iter().map(offer).collect(), None, |_| None);
                member.catalog.register(id, "main", checked, None);
            }
            (Step::Drop { stream }, _) => {
                _ = member.catalog.detach(StreamId(NodeIndex::HERE, stream))
            }
            (Step::Plan, Some(heard)) if !member.awaits_turn => {
                let expected = member.catalog.plan_after_reviewing_all(2);
                let plan = member.catalog.plan(2);
                assert_eq!(format!("{plan:?}"), format!("{expected:?}"));
                member.awaits_turn = !(plan.claim.is_empty() && plan.release.is_empty());
                member.write = member.awaits_turn.then(|| (plan, turns(&self.log[..heard])));
            }
            (Step::Commit, _) => {
                let Some((plan, _)) = member.write.take().filter(|it| it.1 == turns(&self.log))
                else {
                    return;
                };
                let news = |id, claim| ClaimNews { node: at.to_string().into(), id, claim };
                let claims = plan.claim.into_iter().map(|it| news(it.id.clone(), Some(it)));
                let releases = plan.release.into_iter().map(|id| news(id, None));
                self.log.push((claims.chain(releases).collect(), true));
            }
            (Step::Hear, Some(heard)) if member.write.is_none() && heard < self.log.len() => {
                let (news, is_turn) = self.log[heard].clone();
                member.catalog.note_claims(news, is_turn);
                member.awaits_turn &= !is_turn;
                member.heard = Some(heard + 1);
            }
            (Step::Follow(other), _) if other != at => self.follow(at, other),
            (Step::Unlink(other), _) => {
                member.links.remove(&other).map(|(node, _)| member.catalog.forget(node));
            }
            (Step::LoseEtcd { lease_expires }, _) => {
                member.heard = None;
                member.catalog.set_etcd_state(EtcdState::Unreachable);
                self.delete(|node| lease_expires && node == at.to_string());
            }
            (Step::ReachEtcd, None) => {
                self.log.push((Vec::new(), true));
                let (stored, member) = (self.stored(), &mut self.members[at]);
                (member.heard, member.write, member.awaits_turn) =
                    (Some(self.log.len()), None, false);
                member.catalog.load_claims(stored);
                member.catalog.set_etcd_state(EtcdState::Open);
            }
            (Step::EmptyEtcd, _) => {
                (0..NODES).for_each(|at| self.take(at, Step::LoseEtcd { lease_expires: true }));
            }
            _ => {}
        }
    }

    fn follow(&mut self, at: usize, other: usize) {
        let now = self.members[other].catalog.exports().unwrap().clone();
        self.links_made += 1;
        let Member { catalog, links, .. } = &mut self.members[at];
        let (node, sent) =
            links.entry(other).or_insert((NodeIndex(self.links_made), Exports::default()));
        let changes = now.since(sent);
        let changed = changes.changed.iter().map(|(it, _)| {
            let id = BundleId(*node, it.id.1);
            Bundle { id, claims: Vec::new(), is_claiming: false, ..Bundle::clone(it) }
        });
        let gone = changes.gone.iter().map(|id| BundleId(*node, id.1)).collect();
        catalog.import(Import { changed: changed.collect(), gone });
        catalog.set_reaches_etcd(*node, !now.lacks_etcd);
        *sent = now;
    }

    fn own_bundles(&self) -> impl Iterator<Item = &Bundle> + Clone {
        self.members.iter().flat_map(|it| it.catalog.bundles.values()).filter(|it| it.is_here())
    }

    fn assert_one_definition(&self) {
        let active = self.own_bundles().filter(|it| it.state == BundleState::Active);
        assert!(active.clone().all(|a| active.clone().all(|b| !exclude_each_other(a, b))));
    }

    fn assert_bundles_are_whole(&self) {
        for Member { catalog, .. } in &self.members {
            let holders =
                catalog.bundles.values().filter(|it| !catalog.waiting.contains(&(it.rank, it.id)));
            for Offer { definition, .. } in holders.flat_map(|it| &*it.offers) {
                let listed = catalog.shown.served(&Scope::Everyone, definition.name.as_str());
                assert_eq!(listed.unwrap().definition.digest(), definition.digest());
            }
        }
    }

    fn settle_and_compare(&mut self) {
        for _ in 0..40 {
            for at in 0..NODES {
                let hearing = std::iter::repeat_n(Step::Hear, self.log.len() + 2);
                let steps = [Step::ReachEtcd, Step::Plan, Step::Commit].into_iter().chain(hearing);
                steps.chain((0..NODES).map(Step::Follow)).for_each(|step| self.take(at, step));
            }
        }
        self.assert_one_definition();
        let active = self.own_bundles().filter(|it| it.state == BundleState::Active);
        for waiting in self.own_bundles().filter(|it| it.state != BundleState::Active) {
            assert_eq!(waiting.state, BundleState::Standby);
            assert!(active.clone().any(|it| exclude_each_other(it, waiting)), "{waiting:?} fits");
        }
        let needed = active.flat_map(|it| &it.claims).map(|it| it.id.clone());
        let stored = self.stored().into_iter().map(|it| it.id);
        assert_eq!(BTreeSet::from_iter(stored), BTreeSet::from_iter(needed));
        let view = |member: &Member| {
            ["a", "b", "c"].map(|name| {
                let served = member.catalog.shown.served(&Scope::Everyone, name)?;
                let oldest =
                    served.routes().iter().min_by_key(|it| it.age())?.source.replica.clone();
                Some((served.definition.digest().to_owned(), served.routes().len(), oldest))
            })
        };
        assert!(self.members.iter().all(|it| view(it) == view(&self.members[0])));
    }
}

fn offer_at(world: &mut World, at: usize, stream: u64, edition: u8) {
    world.take(at, Step::Register { stream, tools: Tools::from_iter([("a", edition)]) });
}

fn states(world: &World) -> Vec<BundleState> {
    world.own_bundles().map(|it| it.state).collect()
}

#[test]
fn a_takeover_has_no_gap_when_the_link_is_quicker_than_etcd() {
    let mut world = World::new();
    for at in [0, 1] {
        offer_at(&mut world, at, 0, at as u8);
        world.settle_and_compare();
    }
    world.take(0, Step::Drop { stream: 0 });
    (1..NODES).for_each(|at| world.take(at, Step::Follow(0)));
    assert!(
        world.members.iter().all(|it| it.catalog.shown.served(&Scope::Everyone, "a").is_some())
    );
}

#[test]
fn a_name_s_last_holder_returns_without_etcd_only_if_no_node_has_it() {
    let mut world = World::new();
    offer_at(&mut world, 1, 0, 0);
    world.settle_and_compare();
    world.take(0, Step::LoseEtcd { lease_expires: true });
    world.take(1, Step::Drop { stream: 0 });
    world.take(0, Step::Follow(1));
    offer_at(&mut world, 0, 0, 0);
    assert_eq!(states(&world), [BundleState::Pending]);
    world.take(0, Step::EmptyEtcd);
    (1..NODES).for_each(|other| world.take(0, Step::Follow(other)));
    assert_eq!(states(&world), [BundleState::Active]);
}

#[test]
fn a_node_that_has_withdrawn_gives_up_its_claims() {
    let mut world = World::new();
    offer_at(&mut world, 0, 0, 0);
    world.settle_and_compare();
    world.members[0].catalog.withdraw_exports();
    assert_eq!(world.members[0].catalog.plan(2).release.len(), 1);
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn of_racing_definitions_only_one_is_ever_active(steps in steps(0)) {
        let mut world = World::new();
        for (at, step) in steps {
            world.take(at, step);
            world.assert_one_definition();
            world.assert_bundles_are_whole();
        }
        world.settle_and_compare();
    }

    #[test]
    fn nodes_agree_again_after_any_faults(steps in steps(3)) {
        let mut world = World::new();
        for (at, step) in steps {
            let before = world.members[at].catalog.snapshot();
            world.take(at, step);
            world.assert_bundles_are_whole();
            let now = world.members[at].catalog.snapshot();
            let logged = now.changes.since(before.changes.end()).expect("the log goes on through handovers");
            for name in ["a", "b", "c"].into_iter().filter(|name| logged.iter().all(|it| it.1.as_str() != *name)) {
                let [before, now] = [&before, &now].map(|it| it.served_definition(&Scope::Everyone, name));
                assert_eq!(before.map(Definition::digest), now.map(Definition::digest));
            }
        }
        world.settle_and_compare();
    }
}
