//! Asks every node about its own calls, figures and history, and answers for this one.

use std::{sync::Arc, time::SystemTime};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tonic::Status;

use super::{Admin, periods::PeriodFilter};
use crate::gateway::metrics::{CallFilter, ClusterEvent, Minute, micros_since_1970};

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::gateway::api) enum Query {
    /// Gives `()`, and so only who answers.
    Presence,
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
    pub known_since: u64,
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
}

pub(in crate::gateway::api) fn now() -> u64 {
    micros_since_1970(SystemTime::now())
}

fn internal(why: impl ToString) -> Status {
    Status::internal(why.to_string())
}

impl Admin {
    pub(in crate::gateway::api) async fn gather<T: DeserializeOwned>(
        &self,
        query: Query,
    ) -> Result<Answers<T>, Status> {
        let text = &json!(query).to_string();
        let others = async {
            let Some(cluster) = &self.cluster else { return Default::default() };
            let answers = cluster.ask_all(|peer| async move {
                let answer = serde_json::from_str::<T>(&peer.inspect(text.clone()).await?);
                Ok((peer.address.clone(), answer.map_err(internal)?))
            });
            let (answered, all): (Vec<_>, Vec<_>) = answers.await.into_iter().unzip();
            let nodes = cluster.describe().0.into_iter().skip(1).map(|it| it.address);
            (all, Vec::from_iter(nodes.filter(|it| !answered.contains(it))))
        };
        let (own, (mut all, missing)) = tokio::join!(self.answer(query), others);
        all.insert(0, serde_json::from_value(own?).map_err(internal)?);
        Ok(Answers { all, missing })
    }

    pub async fn answer_peer(self: Arc<Self>, query: String) -> Result<String, Status> {
        Ok(self.answer(serde_json::from_str(&query).map_err(internal)?).await?.to_string())
    }

    async fn answer(&self, query: Query) -> Result<Value, Status> {
        Ok(match query {
            Query::Presence => Value::Null,
            Query::Status => json!(self.own_status()),
            Query::Calls(filter) => json!(self.own_calls(&filter)?),
            Query::Call(id) => json!(self.own_call(&id).await),
            Query::InnerCalls(tokens) => json!(self.own_inner_calls(&tokens)),
            Query::Cancel { id, by } => json!(self.cancel_own_call(&id, &by).await),
            Query::Usage(tools) => json!(self.monitor.history.usage(&tools, now())),
            Query::Periods(filter) => {
                let registry = self.registry.clone();
                // There can be 100,000 names.
                let choosing = tokio::task::spawn_blocking(move || json!(filter.choose(&registry)));
                choosing.await.map_err(internal)?
            }
        })
    }

    fn own_status(&self) -> NodeStatus {
        let known_since = self.registry.availability.lock().known_since;
        NodeStatus {
            id: self.registry.node_id.clone(),
            address: self.registry.node_address.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            started: self.registry.started,
            known_since,
            etcd_problem: self.cluster.as_ref().map(|it| it.describe().1).unwrap_or_default(),
            is_audit_down: self.monitor.audit.as_ref().is_some_and(|it| !it.is_up()),
            running: self.running.count(),
            held: self.approvals.held_calls(),
            minutes: self.monitor.history.minutes(),
            events: self.monitor.events.lock().clone().into(),
        }
    }
}
