//! Asks every node about its own calls, figures and history, and answers for this one.

use std::{sync::Arc, time::SystemTime};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tonic::Status;

use super::{Admin, own_calls::OwnCalls, own_periods::PeriodFilter};
use crate::{
    gateway::metrics::{
        CallFilter, ClusterEvent, GoneNode, Minute, ToolUsage, Totals, micros_since_1970,
    },
    proto::Workspace,
};

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::gateway::api) enum Query {
    Status,
    Calls(CallFilter),
    /// By its id, or that of its token.
    Call(String),
    /// The calls that were made with these tokens.
    InnerCalls(Vec<String>),
    Cancel {
        id: String,
        by: String,
    },
    Usage(Vec<String>),
    Periods(PeriodFilter),
}

#[derive(Serialize, Deserialize)]
pub(in crate::gateway::api) struct NodeStatus {
    pub id: String,
    pub address: String,
    pub version: String,
    pub started: u64,
    /// Of its timelines.
    pub forgotten_until: u64,
    pub etcd_problem: String,
    pub is_audit_down: bool,
    pub running: usize,
    pub held: usize,
    pub minutes: Vec<Minute>,
    pub events: Vec<ClusterEvent>,
}

pub(in crate::gateway::api) struct Answers<T> {
    /// This node's is first.
    pub all: Vec<T>,
    /// The addresses of the nodes that gave none.
    pub missing: Vec<String>,
    /// Those of them that gave one which cannot be read.
    pub of_other_release: Vec<String>,
}

pub(in crate::gateway::api) fn now() -> u64 {
    micros_since_1970(SystemTime::now())
}

fn internal(why: impl ToString) -> Status {
    Status::internal(why.to_string())
}

/// For work that is too much for a thread that serves calls.
pub(in crate::gateway::api) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Status> {
    tokio::task::spawn_blocking(work).await.map_err(internal)
}

fn to_text(answer: impl Serialize) -> Result<String, Status> {
    serde_json::to_string(&answer).map_err(internal)
}

impl Admin {
    pub(in crate::gateway::api) async fn gather<T: DeserializeOwned + Send + 'static>(
        &self,
        query: Query,
    ) -> Result<Answers<T>, Status> {
        let text = &to_text(&query)?;
        let others = async {
            let Some(cluster) = &self.cluster else { return Default::default() };
            let answers = cluster.ask_all(|peer| async move {
                Ok((peer.address.clone(), peer.activity(text.clone()).await?))
            });
            (
                answers.await,
                Vec::from_iter(cluster.describe().0.into_iter().skip(1).map(|it| it.address)),
            )
        };
        let (own, (others, mut missing)) = tokio::join!(self.answer(query), others);
        let parse = move || {
            let (mut all, mut of_other_release) =
                (vec![serde_json::from_str(&own?).map_err(internal)?], Vec::new());
            for (address, answer) in others {
                match serde_json::from_str(&answer) {
                    Ok(answer) => {
                        all.push(answer);
                        missing.retain(|it| *it != address);
                    }
                    Err(_) => of_other_release.push(address),
                }
            }
            Ok(Answers { all, missing, of_other_release })
        };
        off_thread(parse).await?
    }

    pub async fn answer_peer(self: Arc<Self>, query: String) -> Result<String, Status> {
        self.answer(serde_json::from_str(&query).map_err(internal)?).await
    }

    async fn answer(&self, query: Query) -> Result<String, Status> {
        let (node, registry) = (self.registry.node_id.clone(), self.registry.clone());
        let own = OwnCalls { node, running: self.running.clone(), monitor: self.monitor.clone() };
        match query {
            Query::Status => to_text(self.own_status()),
            Query::Calls(filter) => off_thread(move || to_text(own.list(&filter)?)).await?,
            Query::Call(id) => match off_thread(move || own.find(&id)).await? {
                Some((state, report)) => to_text(self.own_trace(state, report).await),
                None => to_text(()),
            },
            Query::InnerCalls(tokens) => off_thread(move || to_text(own.made_with(tokens))).await?,
            Query::Cancel { id, by } => to_text(self.cancel_own_call(&id, &by).await),
            Query::Usage(tools) => {
                off_thread(move || to_text(own.monitor.history().usage(&tools, now()))).await?
            }
            Query::Periods(filter) => off_thread(move || to_text(filter.choose(&registry))).await?,
        }
    }

    /// Of one tool's calls from one workspace.
    pub(in crate::gateway::api) async fn totals(
        &self,
        tool: &str,
        workspace: &Workspace,
    ) -> Result<(Totals, Vec<String>), Status> {
        let answers = self.gather::<Vec<ToolUsage>>(Query::Usage(vec![tool.into()])).await?;
        let (all, mut totals) = (answers.all.iter().flatten(), Totals::default());
        all.filter(|it| it.workspace == workspace.as_str()).for_each(|it| totals.add(&it.totals));
        Ok((totals, answers.missing))
    }

    /// In the last hour. One whose link has come back has lost nothing.
    pub(in crate::gateway::api) fn gone_nodes(&self) -> Vec<GoneNode> {
        let (peers, since) = (
            self.cluster.iter().flat_map(|it| it.peers()),
            now().saturating_sub(Minute::KEPT * Minute::MICROS),
        );
        let linked = Vec::from_iter(peers.map(|it| it.id.clone()));
        let all = self.monitor.gone_nodes.lock();
        all.iter().filter(|it| it.time > since && !linked.contains(&it.id)).cloned().collect()
    }

    fn own_status(&self) -> NodeStatus {
        let forgotten_until = self.registry.availability.lock().forgotten_until;
        NodeStatus {
            id: self.registry.node_id.clone(),
            address: self.registry.node_address.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            started: self.registry.started,
            forgotten_until,
            etcd_problem: self.cluster.as_ref().map(|it| it.describe().1).unwrap_or_default(),
            is_audit_down: self.monitor.audit.as_ref().is_some_and(|it| !it.is_up()),
            running: self.running.count(),
            held: self.approvals.held_calls(),
            minutes: self.monitor.history().minutes(),
            events: self.monitor.events.lock().clone().into(),
        }
    }
}
