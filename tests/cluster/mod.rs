//! Real nodes on a real etcd.

mod approval_faults;
mod broken_stream;
mod calls;
mod catalog;
mod deploy;
mod etcd_auth;
mod etcd_outage;
mod everything;
mod faults;
mod governing;
mod history;
mod joining;
mod leaving;
mod logins;
mod placement;
mod questions;
mod subject_faults;

use std::ops::Deref;

use futures_util::future::join_all;
use tempfile::TempDir;
use tokio::process::Command;

use crate::harness::*;

const SECRET: &str = "the tests' cluster secret";

pub struct Cluster {
    etcd: Etcd,
    nodes: Vec<Member>,
}

/// A node, with the wires by which the others reach it and it reaches etcd.
struct Member {
    gateway: Gateway,
    inbound: TcpProxy,
    to_etcd: TcpProxy,
    folder: TempDir,
    program: String,
}

fn node(listen: &str, etcd: &str) -> Command {
    node_of(env!("CARGO_BIN_EXE_toolgate"), listen, etcd)
}

fn node_of(program: &str, listen: &str, etcd: &str) -> Command {
    let mut command = toolgate_at(program, ["serve", "--listen", listen, "--etcd", etcd]);
    command.env("TOOLGATE_CLUSTER_SECRET", SECRET);
    command
}

impl Cluster {
    async fn of(size: usize) -> Self {
        Self::on(Etcd::start(&[]).await, size, "").await
    }

    pub async fn on(etcd: Etcd, size: usize, settings: &str) -> Self {
        Self::running(env!("CARGO_BIN_EXE_toolgate"), etcd, size, settings).await
    }

    async fn running(program: &str, etcd: Etcd, size: usize, settings: &str) -> Self {
        let start =
            |listen: String| Member::start_as(program, &etcd, settings, listen.clone(), listen);
        let nodes = join_all((0..size).map(|_| start(own_address()))).await;
        let cluster = Self { etcd, nodes };
        cluster.until_linked().await;
        cluster
    }

    /// Each node is linked to every other, and can use etcd.
    async fn until_linked(&self) {
        for node in &self.nodes {
            node.until_linked(self.nodes.len() - 1).await;
            node.until_etcd(true).await;
        }
    }

    async fn until_offered(&self, names: &[&str]) {
        join_all(self.nodes.iter().map(|node| node.until_offered(names))).await;
    }

    /// Every node knows of this many active providers of a tool.
    pub async fn until_replicas(&self, tool: &str, count: usize) {
        for node in &self.nodes {
            let why = async || format!("{:?}", node.client.explain_tool(tool, None).await);
            eventually("replicas", async || why().await.contains(&format!("by {count} provider")))
                .await;
        }
    }

    /// One after the other, as an upgrade does.
    pub async fn restart_each(&mut self) {
        for at in 0..self.nodes.len() {
            self.nodes[at].process.signal(Signal::TERM);
            assert_eq!(self.nodes[at].gateway.process.ended().await.code, Some(0));
            self.nodes[at].start_again();
            self.until_linked().await;
        }
    }

    /// Kills all nodes, and then starts them again.
    async fn restart_all(&mut self) {
        join_all(self.nodes.iter_mut().map(|it| it.gateway.process.kill())).await;
        self.nodes.iter_mut().for_each(Member::start_again);
        self.until_linked().await;
    }

    pub fn urls(&self) -> String {
        Vec::from_iter(self.nodes.iter().map(|node| node.address())).join(",")
    }
}

impl Member {
    async fn start(etcd: &Etcd, settings: &str) -> Self {
        let listen = own_address();
        Self::start_behind(etcd, settings, listen.clone(), listen).await
    }

    /// The others reach it by way of `proxy`.
    async fn start_behind(etcd: &Etcd, settings: &str, listen: String, proxy: String) -> Self {
        Self::start_as(env!("CARGO_BIN_EXE_toolgate"), etcd, settings, listen, proxy).await
    }

    async fn start_as(
        program: &str,
        etcd: &Etcd,
        settings: &str,
        listen: String,
        proxy: String,
    ) -> Self {
        let folder = folder(&[("t.toml", settings)]);
        let (inbound, to_etcd) =
            (TcpProxy::to([proxy]).await, TcpProxy::to([etcd.address.clone()]).await);
        let mut gateway = Gateway::from_command(&mut Self::command(
            program, &listen, &inbound, &to_etcd, &folder,
        ))
        .await;
        gateway.client = gateway.client_as(|it| it.token = Some(crate::access::secret("admin")));
        Self { gateway, inbound, to_etcd, folder, program: program.into() }
    }

    fn command(
        program: &str,
        listen: &str,
        inbound: &TcpProxy,
        to_etcd: &TcpProxy,
        folder: &TempDir,
    ) -> Command {
        let mut command = node_of(program, listen, &to_etcd.address);
        command
            .args(["--advertise", &inbound.address, "--config", "t.toml"])
            .current_dir(folder.path());
        command
    }

    /// After its process has ended.
    fn start_again(&mut self) {
        let mut command = Self::command(
            &self.program,
            &self.address(),
            &self.inbound,
            &self.to_etcd,
            &self.folder,
        );
        self.gateway.process = Process::start(&mut command);
    }

    async fn until_linked(&self, others: usize) {
        let is_so = |it: ListProvidersResponse| {
            it.nodes.iter().filter(|it| it.linked).count() == others + 1
        };
        eventually("links", async || self.client.list_providers().await.is_ok_and(is_so)).await;
    }

    async fn until_etcd(&self, is_usable: bool) {
        let is_so = |it: ListProvidersResponse| it.etcd_problem.is_empty() == is_usable;
        eventually("etcd", async || self.client.list_providers().await.is_ok_and(is_so)).await;
    }
}

impl Deref for Member {
    type Target = Gateway;

    fn deref(&self) -> &Gateway {
        &self.gateway
    }
}

/// One of several definitions of a name.
fn edition(name: &str, edition: &str) -> Offer {
    offer_with(name, |it| it.title = edition.into())
}

/// Attached, with one bundle that is told this state.
async fn told(
    node: &Gateway,
    state: BundleState,
    offers: impl IntoIterator<Item = Offer>,
) -> Scripted {
    let mut provider = Scripted::attach(node, hello()).await;
    let status = provider.register("main", offers).await;
    assert_eq!(status.state(), state, "{status:?}");
    provider
}

fn witness(bundle: &str, edition: &str, urls: &str) -> Process {
    let token = crate::access::secret("admin");
    Process::start(example("witness").args([bundle, edition, "--gateway", urls, "--token", &token]))
}
