//! Three nodes, 14 providers and steady callers, under a seeded schedule of faults.
//!
//! `docs/cluster.md` has its variables, such as for more faults and for a rolling upgrade.

use std::{
    collections::BTreeMap,
    env,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use fastrand::Rng;
use parking_lot::Mutex;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use toolgate::client::Client;

use super::{
    history::{Answer, History},
    *,
};
use crate::access::{key, secret};

const BUNDLES: [&str; 4] = ["a", "b", "c", "d"];
/// Of each bundle's three providers, the last has another definition.
const EDITIONS: [&str; 3] = ["x", "x", "y"];
const WITNESSES: usize = BUNDLES.len() * EDITIONS.len();
const BRIDGES: usize = 2;
const SUBJECTS: [&str; 2] = ["ada", "bob"];
const FAULTS_PER_ROUND: usize = 10;
/// Longer than a lease, and than any silence limit.
const LONG_PAUSE: Duration = Duration::from_secs(7);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillNode,
    FreezeNode,
    StopNode,
    KillProvider,
    FreezeProvider,
    StopProvider,
    CutLinks,
    StallLinks,
    CutFromEtcd,
    KillEtcd,
    FreezeEtcd,
    EmptyEtcd,
}

use Fault::*;

const FAULTS: [Fault; 12] = [
    KillNode,
    FreezeNode,
    StopNode,
    KillProvider,
    FreezeProvider,
    StopProvider,
    CutLinks,
    StallLinks,
    CutFromEtcd,
    KillEtcd,
    FreezeEtcd,
    EmptyEtcd,
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Victim {
    Node(usize),
    Provider(usize),
    Links(usize),
    WayToEtcd(usize),
    Etcd,
}

struct Rig {
    cluster: Cluster,
    /// The witnesses, and then the bridges.
    providers: Vec<Process>,
    server_folder: TempDir,
    /// What is not healed yet. A victim has one fault at a time.
    open: BTreeMap<Victim, Fault>,
    history: Arc<Mutex<History>>,
    /// As the providers printed them.
    guarded_runs: Vec<String>,
    /// How many nodes run this build. They are the first.
    upgraded: Arc<AtomicUsize>,
    upgraded_settings: String,
}

/// How the subjects reach the nodes.
#[derive(Clone)]
pub struct Entrances {
    /// By node, and then by subject.
    pub clients: Vec<[Client; 2]>,
    upgraded: Arc<AtomicUsize>,
}

impl Entrances {
    pub fn is_upgraded(&self, node: usize) -> bool {
        node < self.upgraded.load(SeqCst)
    }
}

fn number(variable: &str, usual: usize) -> usize {
    env::var(variable).map_or(usual, |it| it.parse().unwrap())
}

fn this_build() -> String {
    env::var("FAULT_BINARY").unwrap_or(env!("CARGO_BIN_EXE_toolgate").into())
}

impl Rig {
    async fn new(database: &str) -> Self {
        let keys = key("admin", "admin", "") + &SUBJECTS.map(|it| key(it, "caller", "")).concat();
        let upgraded_settings =
            format!("database = '{database}'\n{}{keys}", approval_faults::settings());
        let (program, settings, upgraded) = match env::var("FAULT_UPGRADE_FROM") {
            Ok(released) => (released, &keys, 0),
            Err(_) => (this_build(), &upgraded_settings, 3),
        };
        let cluster = Cluster::running(&program, Etcd::start(&[]).await, 3, settings).await;
        let history = History { pinned: cluster.nodes[0].list().await.tools, ..History::default() };
        let mut rig = Self {
            cluster,
            providers: Vec::new(),
            server_folder: subject_faults::server_folder(),
            open: BTreeMap::new(),
            history: Arc::new(history.into()),
            guarded_runs: Vec::new(),
            upgraded: Arc::new(upgraded.into()),
            upgraded_settings,
        };
        rig.providers = (0..WITNESSES + BRIDGES).map(|at| rig.start_provider(at)).collect();
        eventually("a whole cluster", async || rig.agree().await).await;
        rig
    }

    fn start_provider(&self, at: usize) -> Process {
        let mut urls = Vec::from_iter(self.cluster.nodes.iter().map(|node| node.address()));
        urls.rotate_left((at + at / 3) % 3);
        match BUNDLES.get(at / 3) {
            Some(bundle) => witness(bundle, EDITIONS[at % 3], &urls.join(",")),
            None => subject_faults::bridge(&this_build(), &self.server_folder, &urls.join(",")),
        }
    }

    fn entrances(&self) -> Entrances {
        let client = |node: &Member, name| {
            node.client_as(|it| (it.token, it.chat) = (Some(secret(name)), Some("chat".into())))
        };
        let clients = self.cluster.nodes.iter().map(|node| SUBJECTS.map(|it| client(node, it)));
        Entrances { clients: clients.collect(), upgraded: self.upgraded.clone() }
    }

    /// With whatever faults are open at the time.
    async fn upgrade_next_node(&mut self) {
        let at = self.upgraded.load(SeqCst);
        self.heal(Victim::Node(at)).await;
        let node = &mut self.cluster.nodes[at];
        node.process.signal(Signal::TERM);
        node.program = this_build();
        write(&node.folder, "t.toml", &self.upgraded_settings);
        self.open.insert(Victim::Node(at), StopNode);
        self.heal(Victim::Node(at)).await;
        self.upgraded.store(at + 1, SeqCst);
    }

    async fn run_schedule(&mut self, random: &mut Rng) {
        let (count, mut inflicted) = (number("FAULTS", 48), 0);
        println!("{count} faults from seed {}", number("FAULT_SEED", 7400));
        let mut schedule = Vec::from_iter(FAULTS.into_iter().cycle().take(count));
        random.shuffle(&mut schedule);
        for round in schedule.chunks(FAULTS_PER_ROUND) {
            for &fault in round {
                self.inflict(fault, random).await;
                inflicted += 1;
                // The last is upgraded halfway.
                if self.upgraded.load(SeqCst) < (inflicted * 6 / count).min(3) {
                    self.upgrade_next_node().await;
                }
                let is_long = random.usize(..20) == 0;
                sleep(if is_long { LONG_PAUSE } else { Duration::from_millis(random.u64(..500)) })
                    .await;
                if let Some(&victim) = random.choice(self.open.keys()).filter(|_| random.bool()) {
                    self.heal(victim).await;
                }
            }
            // Last the processes, which may need the rest in order to stop.
            for victim in Vec::from_iter(self.open.keys().rev().copied()) {
                self.heal(victim).await;
            }
            let healed = Instant::now();
            eventually("agreement", async || self.agree().await).await;
            self.history.lock().recoveries.push(healed.elapsed());
        }
    }

    async fn stop_providers(&mut self) {
        for at in 0..self.providers.len() {
            self.providers[at].signal(Signal::TERM);
            self.collect_runs(at).await;
        }
    }

    async fn inflict(&mut self, fault: Fault, random: &mut Rng) {
        let (node, provider) = (random.usize(..3), random.usize(..self.providers.len()));
        let victim = match fault {
            KillNode | FreezeNode | StopNode => Victim::Node(node),
            KillProvider | FreezeProvider | StopProvider => Victim::Provider(provider),
            CutLinks | StallLinks => Victim::Links(node),
            CutFromEtcd => Victim::WayToEtcd(node),
            KillEtcd | FreezeEtcd | EmptyEtcd => Victim::Etcd,
        };
        self.heal(victim).await;
        self.open.insert(victim, fault);
        let (node, provider) = (&self.cluster.nodes[node], &self.providers[provider]);
        match fault {
            KillNode => node.process.signal(Signal::KILL),
            FreezeNode => node.process.signal(Signal::STOP),
            StopNode => node.process.signal(Signal::TERM),
            KillProvider => provider.signal(Signal::KILL),
            FreezeProvider => provider.signal(Signal::STOP),
            StopProvider => provider.signal(Signal::TERM),
            CutLinks => node.inbound.cut(),
            StallLinks => node.inbound.stall(),
            CutFromEtcd => node.to_etcd.stall(),
            KillEtcd | EmptyEtcd => self.cluster.etcd.process.kill().await,
            FreezeEtcd => self.cluster.etcd.process.signal(Signal::STOP),
        }
    }

    async fn heal(&mut self, victim: Victim) {
        let Some(fault) = self.open.remove(&victim) else { return };
        let Cluster { etcd, nodes } = &mut self.cluster;
        match (victim, fault) {
            (Victim::Node(at), FreezeNode) => nodes[at].process.signal(Signal::CONT),
            (Victim::Node(at), _) => {
                assert!(!nodes[at].gateway.process.ended().await.err.contains("panicked"));
                nodes[at].start_again();
            }
            (Victim::Provider(at), FreezeProvider) => self.providers[at].signal(Signal::CONT),
            (Victim::Provider(at), _) => {
                self.collect_runs(at).await;
                self.providers[at] = self.start_provider(at);
            }
            (Victim::Links(at), _) => nodes[at].inbound.restore(),
            (Victim::WayToEtcd(at), _) => nodes[at].to_etcd.restore(),
            (Victim::Etcd, FreezeEtcd) => etcd.process.signal(Signal::CONT),
            (Victim::Etcd, _) => etcd.start_again(fault == KillEtcd).await,
        }
    }

    async fn collect_runs(&mut self, at: usize) {
        for line in self.providers[at].ended().await.out.lines() {
            match line.parse() {
                Ok(id) => self.history.lock().runs.push(id),
                Err(_) => self.guarded_runs.push(line.into()),
            }
        }
    }

    /// All nodes list every bundle alike, and see every provider active or on standby.
    async fn agree(&self) -> bool {
        let mut listings = Vec::new();
        for node in &self.cluster.nodes {
            let (Ok(listing), Ok(state)) =
                (node.client.list_tools().await, node.client.list_providers().await)
            else {
                return false;
            };
            let statuses =
                state.providers.iter().flat_map(|it| &it.bundles).flat_map(|it| &it.status);
            let decided = statuses.filter(|it| it.state() != BundleState::Pending).count();
            if listing.tools.len() < PINNED.len() + BUNDLES.len() * 3 + 1
                || decided != self.providers.len()
            {
                return false;
            }
            // The release has other revisions.
            let revision = Some(listing.revision).filter(|_| self.upgraded.load(SeqCst) == 3);
            listings.push((revision, listing.tools));
        }
        listings.iter().all(|it| *it == listings[0])
    }
}

async fn keep_calling(
    client: Client,
    history: Arc<Mutex<History>>,
    mut random: Rng,
    done: CancellationToken,
) {
    while !done.is_cancelled() {
        let tool =
            format!("{}_{}", BUNDLES[random.usize(..4)], ["once", "again"][random.usize(..2)]);
        let id = {
            let calls = &mut history.lock().calls;
            calls.insert(calls.len() as u64, (tool.clone(), Vec::new()));
            calls.len() as u64 - 1
        };
        let (asks, wait_ms) = (random.usize(..4) == 0, random.u64(..40));
        // Large enough to be sent in pieces.
        let padding = if !asks && random.usize(..50) == 0 { 300_000 } else { 0 };
        let call = Call::new(
            tool,
            json!({"id": id, "wait_ms": wait_ms, "asks": asks, "padding": padding}),
        );
        let person = Answering {
            delay: Duration::from_millis(5 * wait_ms),
            ..Answering::with(json!({"id": id}))
        };
        // With no deadline, so that a call which nobody answers shows.
        let call = async {
            if asks { client.call_with(call, &person).await } else { client.call(call).await }
        };
        let answer =
            timeout(Duration::from_secs(55), call).await.ok().map(|outcome| match outcome {
                Ok(result) => {
                    let text = result.text();
                    let text =
                        text.strip_suffix(&" ".repeat(padding)).unwrap_or("cut short").into();
                    result.code().map_or(Answer::Text(text), |it| Answer::Code(it.into()))
                }
                Err(_) => Answer::NotSent,
            });
        let pause = if answer == Some(Answer::NotSent) { 200 } else { 10 };
        history.lock().calls.get_mut(&id).unwrap().1.extend(answer);
        sleep(Duration::from_millis(pause)).await;
    }
}

async fn keep_listing(client: Client, history: Arc<Mutex<History>>) {
    loop {
        if let Ok(mut watch) = client.watch_tools().await {
            while watch.next().await.is_ok()
                && let Ok(listing) = client.list_tools().await
            {
                let earlier =
                    history.lock().listings.insert(listing.revision, listing.tools.clone());
                assert!(earlier.is_none_or(|it| it == listing.tools));
            }
        }
        sleep(Duration::from_millis(50)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_rules_hold_under_faults() {
    let (postgres, editions) = (Postgres::start().await, approval_faults::editions().await);
    let database = TcpProxy::to([postgres.address.clone()]).await;
    let mut rig = Rig::new(&Postgres::url(&database.address)).await;
    let mut random = Rng::with_seed(number("FAULT_SEED", 7400) as u64);

    let (done, approved) = (CancellationToken::new(), approval_faults::Approved::default());
    let (mut callers, mut subjects, mut endless) = (JoinSet::new(), JoinSet::new(), JoinSet::new());
    for (at, Member { gateway, .. }) in (0..).zip(&rig.cluster.nodes) {
        let (client, history) = (&gateway.client, &rig.history);
        endless.spawn(keep_listing(client.clone(), history.clone()));
        endless.spawn(approval_faults::keep_approving(
            client.clone(),
            editions.clone(),
            approved.clone(),
        ));
        callers.spawn(approval_faults::keep_calling(
            rig.entrances(),
            at << 32,
            random.fork(),
            done.clone(),
        ));
        for _ in 0..number("FAULT_CALLERS", 4) {
            callers.spawn(keep_calling(
                client.clone(),
                history.clone(),
                random.fork(),
                done.clone(),
            ));
        }
    }
    for subject in 0..SUBJECTS.len() {
        subjects.spawn(subject_faults::keep_calling(
            rig.entrances(),
            subject,
            random.fork(),
            done.clone(),
        ));
    }
    let mut outages = random.fork();
    endless.spawn(async move {
        loop {
            sleep(Duration::from_millis(outages.u64(..4000))).await;
            database.cut();
            sleep(Duration::from_millis(outages.u64(..300))).await;
            database.restore();
        }
    });
    rig.run_schedule(&mut random).await;
    done.cancel();
    let (_, subjects) = tokio::join!(callers.join_all(), subjects.join_all());
    assert!(endless.try_join_next().is_none());
    rig.stop_providers().await;

    let history = rig.history.lock();
    println!("{}", history.summary());
    assert_eq!(history.violations(), [""; 0]);
    history.assert_planted_faults_are_caught();
    approval_faults::check(&approved, &rig.guarded_runs);
    subject_faults::check(&subjects);
}
